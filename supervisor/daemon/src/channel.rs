//! Messages on a Unix stream: four bytes of length, big-endian, then protobuf, with descriptors.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use prost::Message;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// For a whole message, once it has begun.
pub const MESSAGE_LIMIT: Duration = Duration::from_secs(5);
const MAX_DESCRIPTORS: usize = 5;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Message, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut bytes = (message.encoded_len() as u32).to_be_bytes().to_vec();
        message.encode(&mut bytes)?;
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let (deadline, mut rest) = (Instant::now() + MESSAGE_LIMIT, &bytes[..]);
        while !rest.is_empty() {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            match sendmsg(&self.0, &[IoSlice::new(rest)], &mut control, flags) {
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::POLLOUT, Some(deadline))?,
                sent => {
                    rest = &rest[sent?..];
                    control.clear();
                }
            }
        }
        Ok(())
    }

    /// Waits for a message to begin for as long as `wait`, or for ever.
    pub fn receive<M: Message + Default>(
        &self,
        limit: usize,
        wait: Option<Duration>,
    ) -> io::Result<(M, Vec<OwnedFd>)> {
        self.wait(PollFlags::POLLIN, wait.map(|wait| Instant::now() + wait))?;
        let (deadline, mut descriptors) = (Instant::now() + MESSAGE_LIMIT, Vec::new());
        let mut length = [0; 4];
        self.fill(&mut length, &mut descriptors, deadline)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > limit {
            return Err(invalid(format!("the message is longer than the limit of {limit} bytes")));
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, &mut descriptors, deadline)?;
        let message = M::decode(&*bytes).map_err(|_| invalid("the message is malformed".into()))?;
        Ok((message, descriptors))
    }

    fn fill(
        &self,
        mut rest: &mut [u8],
        descriptors: &mut Vec<OwnedFd>,
        deadline: Instant,
    ) -> io::Result<()> {
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
            let count = match recvmsg(&self.0, &mut [IoSliceMut::new(rest)], &mut control, flags) {
                Err(Errno::AGAIN | Errno::INTR) => {
                    self.wait(PollFlags::POLLIN, Some(deadline))?;
                    continue;
                }
                received => received?.bytes,
            };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(received) = message {
                    descriptors.extend(received);
                }
            }
            if count == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection has closed"));
            } else if descriptors.len() > MAX_DESCRIPTORS {
                return Err(invalid("the message has too many descriptors".into()));
            }
            rest = &mut rest[count..];
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| left.try_into().ok()).unwrap_or(PollTimeout::NONE);
            match poll(&mut [PollFd::new(self.0.as_fd(), event)], left) {
                Ok(0) => return Err(io::Error::new(ErrorKind::TimedOut, "the other side stalled")),
                Err(nix::errno::Errno::EINTR) => {}
                ready => return Ok(ready.map(drop)?),
            }
        }
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
