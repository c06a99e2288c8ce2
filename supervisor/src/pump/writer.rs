//! Writes whole lines to a descriptor, for a task that is one end of a conversation.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Poll, ready};

use mcpbox_mcp::Outbox;

use super::channel::{Receiver, Sender};
use super::port::{Port, Sink};

pub struct Writer(Sink);

impl Writer {
    pub fn stdout() -> io::Result<Self> {
        Ok(Self(Sink::new(Port::shared(io::stdout().as_fd().try_clone_to_owned()?, true)?)))
    }

    /// Our end of a child's stdin.
    pub fn to_child(pipe: OwnedFd) -> io::Result<Self> {
        Ok(Self(Sink::new(Port::private(pipe)?)))
    }

    /// Ends when the senders are gone and all is written, or when the reader has gone.
    pub async fn write_all(mut self, mut messages: Receiver) {
        let mut unwritten = Outbox::default();
        poll_fn(|context| {
            while self.0.flush(&mut unwritten, context).is_ok() {
                if !unwritten.is_empty() {
                    return Poll::Pending;
                }
                match ready!(messages.poll_next(context)).filter(|it| !it.is_empty()) {
                    Some(message) => unwritten.push((message + "\n").into_bytes().into()),
                    None => break,
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Has the writer end after what is queued now, and waits for that.
    pub async fn finish(out: &Sender) {
        out.send(String::new());
        out.closed().await;
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_line_that_does_not_fit_is_finished_before_any_other() {
    let (mut far_end, pipe) = io::pipe().unwrap();
    let (writer, (out, messages)) = (Writer::to_child(pipe.into()).unwrap(), super::channel());
    let long = "é".repeat(200_000);
    let reading = std::thread::spawn(move || io::read_to_string(&mut far_end).unwrap());
    [&long, "second", &long, "last"].into_iter().for_each(|line| out.send(line.into()));
    tokio::join!(writer.write_all(messages), Writer::finish(&out));
    assert!(reading.join().unwrap() == format!("{long}\nsecond\n{long}\nlast\n"));
}
