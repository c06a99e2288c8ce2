//! Whole lines from and to a descriptor, for tasks that are one end of a conversation.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;

use super::READ_BYTES;
use super::outlet::{Drain, Outlet};
use super::port::{Port, Sink, Source};
use crate::protocol::{Frame, Framer, Outbox};

pub struct Reader {
    source: Option<Source>,
    framer: Framer,
    buffer: Vec<u8>,
    ready: VecDeque<Frame<'static>>,
}

pub struct Writer(Sink);

/// This process's stdin and stdout.
pub fn standard() -> io::Result<(Reader, Writer)> {
    let input = Port::shared(io::stdin().as_fd().try_clone_to_owned()?, false)?;
    ends(input, Port::shared(io::stdout().as_fd().try_clone_to_owned()?, true)?)
}

/// Our ends of a child's stdout and stdin.
pub fn of_child(stdout: OwnedFd, stdin: OwnedFd) -> io::Result<(Reader, Writer)> {
    ends(Port::private(stdout)?, Port::private(stdin)?)
}

fn ends(input: Port, output: Port) -> io::Result<(Reader, Writer)> {
    let reader = Reader {
        source: Some(Source::new(input)?),
        framer: Framer::default(),
        buffer: vec![0; READ_BYTES],
        ready: VecDeque::new(),
    };
    Ok((reader, Writer(Sink::new(output))))
}

impl Reader {
    /// Cancel-safe. It lets other tasks run, however fast lines come.
    pub async fn next(&mut self) -> Option<Frame<'static>> {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some(frame) = self.ready.pop_front() {
                return Some(frame);
            }
            let source = self.source.as_mut()?;
            let count = poll_fn(|context| match source.watch(context) {
                true => source.read(&mut self.buffer),
                false => Poll::Pending,
            })
            .await;
            let mut input = &self.buffer[..count];
            while let Some(frame) = self.framer.next(&mut input) {
                self.ready.push_back(match frame {
                    Frame::Line(line) => Frame::Line(line.into_owned().into()),
                    Frame::TooLong(remains) => Frame::TooLong(remains),
                });
            }
            if count == 0 {
                self.source = None;
                self.ready.extend(self.framer.end());
            }
        }
    }
}

/// Has the writer end after what is queued now, and waits for that.
pub async fn finish(out: &Outlet) {
    out.send(String::new());
    out.closed().await;
}

impl Writer {
    /// Ends when the outlets are gone and all is written, or when the reader has gone.
    pub async fn write_all(mut self, mut messages: Drain) {
        let mut outbox = Outbox::default();
        while let Some(message) = messages.next().await.filter(|it| !it.is_empty()) {
            outbox.push((message + "\n").into_bytes().into());
            let flush = poll_fn(|context| match self.0.flush(&mut outbox, context) {
                Ok(_) if !outbox.is_empty() => Poll::Pending,
                outcome => Poll::Ready(outcome),
            });
            if flush.await.is_err() {
                return;
            }
        }
    }
}
