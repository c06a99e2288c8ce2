//! mcpbox's stderr, written by a thread of its own so that a stalled reader stalls nothing else.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::redact::{Piece, Redactor, Stream};
use crate::text::printable;

const BUFFER_BYTES: usize = 1 << 20;
/// Room beyond that for mcpbox's own lines, so that a server's flood does not crowd them out.
const RESERVE_BYTES: usize = 64 << 10;
const PIECE_BYTES: usize = 16 << 10;
/// A reader that takes nothing for this long has stalled.
const PATIENCE: Duration = Duration::from_millis(250);
/// The longest wait for output at the end of a run.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// How long an unfinished line waits for its end before it is masked as it stands.
const LINE_WAIT_MS: u8 = 50;

static STDERR: OnceLock<Stderr> = OnceLock::new();

/// The queue in front of this process's stderr.
pub fn stderr() -> &'static Stderr {
    STDERR.get_or_init(|| Stderr::new(io::stderr()))
}

/// Starts no thread if nothing was ever said.
pub fn flush_stderr() {
    STDERR.get().into_iter().for_each(Stderr::flush);
}

#[derive(Clone)]
pub struct Stderr(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    is_terminal: bool,
    /// Those of the servers whose stderr is masked, for the lines that are quoted from their stdout.
    redactors: Mutex<Vec<Weak<Redactor>>>,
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
    pub(super) fn new(output: impl AsFd + Send + 'static) -> Self {
        let is_terminal = output.as_fd().is_terminal();
        let this = Self(Arc::new(Shared {
            queue: Mutex::default(),
            changed: Condvar::new(),
            is_terminal,
            redactors: Mutex::default(),
        }));
        let writer = this.clone();
        // Without the thread, this is a stderr that has stalled.
        let _ = thread::Builder::new()
            .name("stderr".into())
            .spawn(move || writer.write_all(output.as_fd()));
        this
    }

    /// Queues one of mcpbox's own lines, escaped. Never blocks.
    pub fn say(&self, line: &str) {
        let line = printable(line);
        self.queue_line(&line, |queue| {
            queue.bytes.len() + line.len() <= BUFFER_BYTES + RESERVE_BYTES
        });
    }

    /// Queues a server's line that is already escaped. Never blocks.
    pub(super) fn quote(&self, line: &str) {
        let mut line = line.to_owned();
        for redactor in self.redactors().iter().filter_map(Weak::upgrade) {
            line = redactor.text(&line).unwrap_or(line);
        }
        self.queue_line(&line, |queue| queue.has_room(line.len()));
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

    /// Drains a pipe until its end, in the background. On a terminal the text is escaped.
    #[cfg(test)]
    pub fn pass_on(&self, pipe: OwnedFd) -> io::Result<Passing> {
        self.drain_in_background(File::from(pipe))
    }

    /// As `pass_on`, with secrets masked. `on_masked` gets the kinds and the count for each piece
    /// that had any, on the draining thread.
    pub fn pass_on_masked(
        &self,
        pipe: OwnedFd,
        redactor: Arc<Redactor>,
        on_masked: impl FnMut(Vec<String>, usize) + Send + 'static,
    ) -> io::Result<Passing> {
        self.redactors().retain(|known| known.strong_count() > 0);
        self.redactors().push(Arc::downgrade(&redactor));
        let (pipe, stream) = (pipe.into(), Stream::new(redactor));
        self.drain_in_background(Masking { pipe, stream, on_masked })
    }

    fn drain_in_background(&self, source: impl Source) -> io::Result<Passing> {
        let (running, ended) = mpsc::channel();
        let this = self.clone();
        thread::Builder::new().name("drain".into()).spawn(move || {
            let mut unfinished = Vec::new();
            source.drain(|bytes| {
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

    fn redactors(&self) -> MutexGuard<'_, Vec<Weak<Redactor>>> {
        self.0.redactors.lock()
    }

    /// Waits for a reader that is merely slower than the server, and drops for one that stalls.
    fn queue_output(&self, bytes: &[u8]) {
        let must_wait = |queue: &mut Queue| !queue.has_room(bytes.len()) && !queue.stalled;
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while_for(&mut queue, must_wait, PATIENCE);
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

trait Source: Send + 'static {
    /// Hands over the output piece by piece, until its end.
    fn drain(self, output: impl FnMut(&[u8]));
}

impl Source for File {
    fn drain(self, mut output: impl FnMut(&[u8])) {
        let mut buffer = vec![0; PIECE_BYTES];
        while let Some(piece) = read_piece(&self, &mut buffer) {
            output(piece);
        }
    }
}

struct Masking<F> {
    pipe: File,
    stream: Stream,
    on_masked: F,
}

impl<F: FnMut(Vec<String>, usize) + Send + 'static> Source for Masking<F> {
    fn drain(mut self, mut output: impl FnMut(&[u8])) {
        let mut pass = |piece: Piece| {
            if piece.count > 0 {
                (self.on_masked)(piece.kinds, piece.count);
            }
            output(&piece.bytes);
        };
        let mut buffer = vec![0; PIECE_BYTES];
        while let Some(bytes) = read_piece(&self.pipe, &mut buffer) {
            pass(self.stream.push(bytes));
            let mut readable = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)];
            if self.stream.is_holding() && poll(&mut readable, LINE_WAIT_MS) == Ok(0) {
                pass(self.stream.pause());
            }
        }
        pass(self.stream.end());
    }
}

/// `None` at the end of the pipe.
fn read_piece<'a>(mut pipe: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    loop {
        match pipe.read(buffer) {
            Ok(count) => return (count > 0).then_some(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                wait_for(pipe.as_fd(), PollFlags::POLLIN);
            }
            Err(_) => return None,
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_split_secret_is_masked_and_a_prompt_gets_through() {
        let ((mut shown, output), (pipe, mut server)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let (report, reports) = mpsc::channel();
        let on_masked = move |kinds, count| report.send((kinds, count)).unwrap();
        let redactor = Arc::new(Redactor::new(vec![("KEY".into(), "open sesame".into())]));
        Stderr::new(output).pass_on_masked(pipe.into(), redactor, on_masked).unwrap();
        for (written, expected) in [("go? open se", "go? "), ("same", "[masked]")] {
            server.write_all(written.as_bytes()).unwrap();
            let mut read = vec![0; expected.len()];
            shown.read_exact(&mut read).unwrap();
            assert_eq!(read, expected.as_bytes());
        }
        assert_eq!(reports.recv().unwrap(), (vec!["KEY".into()], 1));
    }
}
