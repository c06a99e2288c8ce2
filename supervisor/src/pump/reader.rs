//! Reads whole lines from a descriptor, for a task that is one end of a conversation.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;

use mcpbox_mcp::{Frame, Framer};

use super::READ_BYTES;
use super::port::{Port, Source};

pub struct Reader {
    /// `None` once it has ended.
    source: Option<Source>,
    framer: Framer,
    buffer: Vec<u8>,
    ready: VecDeque<Frame<'static>>,
}

impl Reader {
    pub fn stdin() -> io::Result<Self> {
        Self::new(Port::shared(io::stdin().as_fd().try_clone_to_owned()?, false)?)
    }

    /// Our end of a child's stdout.
    pub fn of_child(pipe: OwnedFd) -> io::Result<Self> {
        Self::new(Port::private(pipe)?)
    }

    fn new(port: Port) -> io::Result<Self> {
        let (source, buffer) = (Some(Source::new(port)?), vec![0; READ_BYTES]);
        Ok(Self { source, framer: Framer::default(), buffer, ready: VecDeque::new() })
    }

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

    /// Ends once the writer has closed its end, so that only what is in the pipe can still come.
    pub async fn hung_up(&mut self) {
        poll_fn(|context| {
            let Some(source) = &mut self.source else { return Poll::Ready(()) };
            source.watch(context);
            if source.hung_up { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
