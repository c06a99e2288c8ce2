//! `--events-socket`: a copy of the log's lines for a listener that may be slow or absent.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use super::Tap;

const MAX_BUFFERED: usize = 4 << 20;
/// The kernel takes a write of this size whole or not at all, so an exit tears no line in it.
const WRITE_SIZE: usize = 16 << 10;
const LAST_WAIT: Duration = Duration::from_millis(250);

pub struct Sink {
    lines: Sender<Vec<u8>>,
    buffered: Arc<AtomicUsize>,
    /// Disconnects when the thread has sent everything.
    done: Receiver<()>,
}

impl Sink {
    /// Only the sink's own thread ever waits for the listener.
    pub fn start(path: PathBuf) -> Option<Self> {
        let (lines, queued) = mpsc::channel::<Vec<u8>>();
        let (running, done) = mpsc::channel();
        let buffered = Arc::new(AtomicUsize::new(0));
        let backlog = Arc::clone(&buffered);
        let thread = thread::Builder::new().name("events".into()).spawn(move || {
            let _running = running;
            let mut stream = None;
            for lines in queued {
                deliver(&path, &mut stream, &lines);
                backlog.fetch_sub(lines.len(), Ordering::Relaxed);
            }
        });
        thread.ok().map(|_| Self { lines, buffered, done })
    }
}

impl Tap for Sink {
    /// Drops the lines if the listener is too far behind. It sees that as a gap in `seq`.
    fn send(&mut self, lines: &[u8]) {
        if !lines.is_empty() && self.buffered.load(Ordering::Relaxed) < MAX_BUFFERED {
            self.buffered.fetch_add(lines.len(), Ordering::Relaxed);
            let _ = self.lines.send(lines.to_vec());
        }
    }

    fn finish(self: Box<Self>) -> Option<String> {
        drop(self.lines);
        let _ = self.done.recv_timeout(LAST_WAIT);
        None
    }
}

fn deliver(path: &Path, stream: &mut Option<UnixStream>, mut lines: &[u8]) {
    while !lines.is_empty() {
        let window = &lines[..lines.len().min(WRITE_SIZE)];
        let newline = memchr::memrchr(b'\n', window).or_else(|| memchr::memchr(b'\n', lines));
        let (piece, rest) = lines.split_at(newline.map_or(lines.len(), |at| at + 1));
        let write = |stream: &mut UnixStream| stream.write_all(piece).is_ok();
        if !stream.as_mut().is_some_and(write) {
            *stream = UnixStream::connect(path).ok();
            if !stream.as_mut().is_some_and(write) {
                return;
            }
        }
        lines = rest;
    }
}
