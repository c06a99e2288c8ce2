//! Reads whole lines from a descriptor, for a task that is one end of a conversation.

use std::collections::VecDeque;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::READ_BYTES;
use super::port::{Port, Source};
use crate::protocol::{Frame, Framer};

/// Sees a line on the reading thread, and gives whether it has dealt with it. It is asked only of
/// a line that came in one read, once the task has had all before it.
pub type FirstLook = Box<dyn FnMut(&[u8]) -> bool + Send>;

pub struct Reader {
    /// `None` once it has ended.
    input: Option<Input>,
    framer: Framer,
    buffer: Vec<u8>,
    ready: VecDeque<Frame<'static>>,
}

enum Input {
    Polled(Source),
    Thread(Receiver<Vec<u8>>),
}

impl Reader {
    pub fn stdin(first_look: Option<FirstLook>) -> io::Result<Self> {
        Self::new(io::stdin().as_fd().try_clone_to_owned()?, first_look, |it| {
            Port::shared(it, false)
        })
    }

    /// Our end of a child's stdout.
    pub fn of_child(pipe: OwnedFd, first_look: Option<FirstLook>) -> io::Result<Self> {
        Self::new(pipe, first_look, Port::private)
    }

    fn new(
        from: OwnedFd,
        first_look: Option<FirstLook>,
        port: fn(OwnedFd) -> io::Result<Port>,
    ) -> io::Result<Self> {
        let (input, buffer) = match first_look {
            None => (Input::Polled(Source::new(port(from)?)?), vec![0; READ_BYTES]),
            Some(first_look) => {
                let (chunks, receiver) = channel(2);
                let read = move || read_blocking(from.into(), first_look, &chunks);
                std::thread::Builder::new().name("reader".into()).spawn(read)?;
                (Input::Thread(receiver), Vec::new())
            }
        };
        Ok(Self { input: Some(input), framer: Framer::default(), buffer, ready: VecDeque::new() })
    }

    /// Cancel-safe. It lets other tasks run, however fast lines come.
    pub async fn next(&mut self) -> Option<Frame<'static>> {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some(frame) = self.ready.pop_front() {
                return Some(frame);
            }
            let count = match self.input.as_mut()? {
                Input::Polled(source) => {
                    poll_fn(|context| match source.watch(context) {
                        true => source.read(&mut self.buffer),
                        false => Poll::Pending,
                    })
                    .await
                }
                Input::Thread(chunks) => {
                    self.buffer = chunks.recv().await.unwrap_or_default();
                    self.buffer.len()
                }
            };
            let mut input = &self.buffer[..count];
            while let Some(frame) = self.framer.next(&mut input) {
                self.ready.push_back(match frame {
                    Frame::Line(line) => Frame::Line(line.into_owned().into()),
                    Frame::TooLong(remains) => Frame::TooLong(remains),
                });
            }
            if count == 0 {
                self.input = None;
                self.ready.extend(self.framer.end());
            }
        }
    }
}

fn read_blocking(mut from: File, mut first_look: FirstLook, chunks: &Sender<Vec<u8>>) {
    let (mut buffer, mut starts_a_line) = (vec![0; READ_BYTES], true);
    loop {
        let chunk = match from.read(&mut buffer) {
            Ok(count @ 1..) => &buffer[..count],
            // Whoever shares our stdin may have made it non-blocking.
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let _ =
                    poll(&mut [PollFd::new(from.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                continue;
            }
            _ => return,
        };
        let is_one_line = starts_a_line && memchr::memchr(b'\n', chunk) == Some(chunk.len() - 1);
        let is_next = chunks.capacity() == chunks.max_capacity();
        starts_a_line = chunk.ends_with(b"\n");
        if !(is_one_line && is_next && first_look(chunk))
            && chunks.blocking_send(chunk.to_vec()).is_err()
        {
            return;
        }
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_first_look_never_overtakes_the_task_even_on_a_non_blocking_socket() {
    use std::io::Write;
    use std::sync::mpsc;

    let (mut far_end, socket) = std::os::unix::net::UnixDatagram::pair()
        .map(|(far, near)| (File::from(OwnedFd::from(far)), near))
        .unwrap();
    socket.set_nonblocking(true).unwrap();
    let (looks, looked_at) = mpsc::channel();
    let first_look = move |line: &[u8]| looks.send(line.to_vec()).is_ok() && line == b"take\n";
    let mut reader = Reader::of_child(socket.into(), Some(Box::new(first_look))).unwrap();
    // Each datagram is one read. The third is read only after the second has been queued.
    for read in ["take\n", "leave\n", "take\n", "two\nlines\n"] {
        far_end.write_all(read.as_bytes()).unwrap();
    }
    let Some(Input::Thread(chunks)) = &reader.input else { panic!("it has no thread") };
    mcpbox_testkit::wait_until("two reads are queued", || chunks.len() == 2);
    for line in ["leave\n", "take\n", "two\n", "lines\n"] {
        assert_eq!(reader.next().await, Some(Frame::Line(line.as_bytes().into())));
    }
    assert_eq!(Vec::from_iter(looked_at.try_iter()), [&b"take\n"[..], b"leave\n"]);
}
