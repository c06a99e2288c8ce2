//! All that mcpbox prints on stderr. A process that serves others puts a queue in front of it, so
//! that a stalled reader stalls nothing else.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex};

use crate::text::printable;

const BUFFER_BYTES: usize = 1 << 20;
/// Room beyond that for mcpbox's own lines, so that a server's flood does not crowd them out.
const RESERVE_BYTES: usize = 64 << 10;
pub const PIECE_BYTES: usize = 16 << 10;
/// A reader that takes nothing for this long has stalled.
const STALL_LIMIT: Duration = Duration::from_millis(250);
/// The longest wait for output at the end of a run.
const LAST_WAIT: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Stderr> = OnceLock::new();
static COPY: OnceLock<Listener> = OnceLock::new();

type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// Tells the user one line. Whatever it holds stays text, on that line.
pub fn say(message: impl Display) {
    let line = format!("mcpbox: {message}");
    if let Some(copy) = COPY.get() {
        copy(&line);
    }
    show(&line);
}

/// For a message whose line breaks are all mcpbox's own.
pub fn say_lines(message: impl Display) {
    let message = format!("{message:#}");
    let mut lines = message.lines();
    say(lines.next().unwrap_or_default());
    lines.for_each(show);
}

/// As [`say`], without mcpbox's name in front.
pub fn show(line: &str) {
    let line = printable(line);
    match QUEUE.get() {
        Some(queue) => queue.own_line(&line),
        None => drop(io::stderr().write_all(format!("{line}\n").as_bytes())),
    }
}

/// Gives `copy` each line that is said from now on.
pub fn copy_to(copy: impl Fn(&str) + Send + Sync + 'static) {
    let _ = COPY.set(Box::new(copy));
}

/// From the first call on, printing never blocks. That call starts a thread.
pub fn queue() -> &'static Stderr {
    QUEUE.get_or_init(|| Stderr::new(io::stderr()))
}

pub fn flush() {
    QUEUE.get().into_iter().for_each(Stderr::flush);
}

#[derive(Clone)]
pub struct Stderr(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    is_terminal: bool,
}

#[derive(Default)]
struct Queue {
    /// Bytes stay here until they have been written.
    bytes: VecDeque<u8>,
    mid_line: bool,
    stalled: bool,
    dropped: u64,
}

impl Queue {
    fn has_room(&self, count: usize) -> bool {
        self.dropped == 0 && self.bytes.len() + count <= BUFFER_BYTES
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.mid_line = bytes.last().map_or(self.mid_line, |last| *last != b'\n');
    }

    fn push_line(&mut self, line: &str) {
        let start = if self.mid_line { "\n" } else { "" };
        self.push(format!("{start}{line}\n").as_bytes());
    }
}

/// Stands for a process's output that is being passed on.
pub struct Passing(mpsc::Receiver<()>);

impl Passing {
    /// Blocks, for a second at most, until that output has ended and all of it is queued.
    pub fn wait(self) {
        let _ = self.0.recv_timeout(LAST_WAIT);
    }
}

impl Stderr {
    pub fn new(output: impl AsFd + Send + 'static) -> Self {
        let is_terminal = output.as_fd().is_terminal();
        let this = Self(Arc::new(Shared {
            queue: Mutex::default(),
            changed: Condvar::new(),
            is_terminal,
        }));
        let writer = this.clone();
        // Without the thread, this is a stderr that has stalled.
        let _ = thread::Builder::new()
            .name("stderr".into())
            .spawn(move || writer.write_all(output.as_fd()));
        this
    }

    fn own_line(&self, line: &str) {
        self.queue_line(line, |queue| {
            queue.bytes.len() + line.len() <= BUFFER_BYTES + RESERVE_BYTES
        });
    }

    /// Queues a server's line that is already escaped. Never blocks.
    pub fn quote(&self, line: &str) {
        self.queue_line(line, |queue| queue.has_room(line.len()));
    }

    fn queue_line(&self, line: &str, fits: impl Fn(&Queue) -> bool) {
        let mut queue = self.0.queue.lock();
        if fits(&queue) {
            queue.push_line(line);
        } else {
            queue.dropped += line.len() as u64 + 1;
        }
        self.0.changed.notify_all();
    }

    /// Runs `drain` in the background, and queues what it hands over. On a terminal that is escaped.
    pub fn pass_on(
        &self,
        drain: impl FnOnce(&mut dyn FnMut(&[u8])) + Send + 'static,
    ) -> io::Result<Passing> {
        let (running, ended) = mpsc::channel();
        let this = self.clone();
        thread::Builder::new().name("drain".into()).spawn(move || {
            let mut unfinished = Vec::new();
            drain(&mut |bytes| {
                for piece in bytes.chunks(PIECE_BYTES) {
                    if this.0.is_terminal {
                        unfinished.extend_from_slice(piece);
                        this.queue_output(take_printable(&mut unfinished).as_bytes());
                    } else {
                        this.queue_output(piece);
                    }
                }
            });
            drop(running);
        })?;
        Ok(Passing(ended))
    }

    /// Blocks, for a second at most, until what is queued has been written. Call it before exit.
    pub fn flush(&self) {
        let is_busy = |queue: &mut Queue| !queue.bytes.is_empty() && !queue.stalled;
        self.0.changed.wait_while_for(&mut self.0.queue.lock(), is_busy, LAST_WAIT);
    }

    /// Waits for a reader that is merely slower than the server, and drops for one that stalls.
    fn queue_output(&self, bytes: &[u8]) {
        let must_wait = |queue: &mut Queue| !queue.has_room(bytes.len()) && !queue.stalled;
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while_for(&mut queue, must_wait, STALL_LIMIT);
        if queue.has_room(bytes.len()) {
            queue.push(bytes);
        } else {
            queue.stalled = true;
            queue.dropped += bytes.len() as u64;
        }
        self.0.changed.notify_all();
    }

    fn write_all(&self, output: BorrowedFd<'_>) {
        let mut piece = Vec::new();
        loop {
            let mut queue = self.0.queue.lock();
            if queue.dropped > 0 && queue.bytes.len() < BUFFER_BYTES / 2 {
                let count = std::mem::take(&mut queue.dropped);
                queue.push_line(&format!(
                    "mcpbox: dropped {count} bytes of stderr that were not read in time"
                ));
            }
            if queue.bytes.is_empty() {
                queue.bytes.shrink_to(PIECE_BYTES);
                self.0.changed.wait(&mut queue);
                continue;
            }
            let (front, _) = queue.bytes.as_slices();
            piece.clear();
            piece.extend_from_slice(&front[..front.len().min(PIECE_BYTES)]);
            drop(queue);

            let written = match nix::unistd::write(output, &piece) {
                Ok(count) => count,
                Err(Errno::EINTR) => continue,
                Err(Errno::EAGAIN) => {
                    wait_for(output, PollFlags::POLLOUT);
                    continue;
                }
                // Closed: nobody is left to tell.
                Err(_) => piece.len(),
            };
            let mut queue = self.0.queue.lock();
            queue.bytes.drain(..written);
            queue.stalled &= queue.dropped > 0 && queue.bytes.len() >= BUFFER_BYTES / 2;
            self.0.changed.notify_all();
        }
    }
}

fn wait_for(descriptor: BorrowedFd<'_>, events: PollFlags) {
    let _ = poll(&mut [PollFd::new(descriptor, events)], PollTimeout::NONE);
}

/// Escapes all but line ends and tabs, and leaves behind a character that is not yet whole.
fn take_printable(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let whole: Vec<u8> = bytes.drain(..bytes.len() - unfinished).collect();
    let text = String::from_utf8_lossy(&whole).replace("\r\n", "\n");
    let mut escaped = String::with_capacity(text.len());
    for piece in text.split_inclusive(['\n', '\t']) {
        let words = piece.trim_end_matches(['\n', '\t']);
        escaped += &printable(words);
        escaped += &piece[words.len()..];
    }
    escaped
}

#[test]
fn an_own_line_gets_through_a_flood_and_starts_a_line() {
    let (mut shown, output) = io::pipe().unwrap();
    let stderr = Stderr::new(output);
    let flood = stderr.pass_on(|output| output(&vec![b'#'; 2 * BUFFER_BYTES])).unwrap();
    let _ = flood.0.recv();
    stderr.own_line("mine");
    let mut text = Vec::new();
    while !text.windows(7).any(|part| part == b"#\nmine\n") {
        let mut buffer = vec![0; BUFFER_BYTES];
        let count = io::Read::read(&mut shown, &mut buffer).unwrap();
        text = [&text[text.len().saturating_sub(7)..], &buffer[..count]].concat();
    }
}
