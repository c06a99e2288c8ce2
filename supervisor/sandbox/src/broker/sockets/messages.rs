//! Sending and receiving with an address. On any socket but a datagram stand-in, these continue.

use std::os::fd::AsFd;
use std::time::Instant;

use mcpbox_decide::Op;
use mcpbox_egress::{Address, Datagram, MAX_DATAGRAM};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::super::listener::Reply;
use super::super::{Answer, Trap};
use super::errno;

/// The sizes and offsets of `struct msghdr` and `struct mmsghdr`.
const NAME_LENGTH_AT: u64 = 8;
const CONTROL_LENGTH_AT: u64 = 40;
const FLAGS_AT: u64 = 48;
const COUNT_AT: u64 = 56;
const STRIDE: u64 = 64;

const MAX_PARTS: u64 = 1024;

/// How often a waiting receiver is checked for a signal.
const SIGNAL_CHECK_MS: u8 = 100;

/// One message in the caller's memory. Control data is not carried.
struct Message {
    name: u64,
    name_length: i32,
    /// The address and length of each buffer.
    parts: Vec<[u64; 2]>,
}

impl Trap<'_> {
    pub fn send_to(&self, [fd, buffer, length, _, name, name_length]: [u64; 6]) -> Answer {
        let message =
            Message { name, name_length: name_length as i32, parts: vec![[buffer, length]] };
        self.on_datagram(fd, |socket| self.send(socket, &message))
    }

    pub fn send_message(&self, fd: u64, header: u64) -> Answer {
        self.on_datagram(fd, |socket| self.send(socket, &self.read_header(header)?))
    }

    pub fn send_messages(&self, fd: u64, headers: u64, count: u64) -> Answer {
        self.on_datagram(fd, |socket| {
            self.each_header(headers, count, |header, _| {
                self.send(socket, &self.read_header(header)?)
            })
        })
    }

    pub fn receive_from(&self, [fd, buffer, length, flags, name, name_length]: [u64; 6]) -> Answer {
        self.on_datagram(fd, |socket| {
            let (received, source) = self.receive(socket, &[[buffer, length]], flags as i32)?;
            self.write_address(source.as_ref(), name, name_length)?;
            Ok(received.reported)
        })
    }

    pub fn receive_message(&self, fd: u64, header: u64, flags: i32) -> Answer {
        self.on_datagram(fd, |socket| self.receive_into(socket, header, flags))
    }

    /// Waits for the first datagram only.
    pub fn receive_messages(&self, fd: u64, headers: u64, count: u64, flags: i32) -> Answer {
        self.on_datagram(fd, |socket| {
            self.each_header(headers, count, |header, is_first| {
                self.receive_into(
                    socket,
                    header,
                    if is_first { flags } else { flags | libc::MSG_DONTWAIT },
                )
            })
        })
    }

    fn on_datagram(&self, fd: u64, act: impl FnOnce(&Datagram) -> nix::Result<usize>) -> Answer {
        let kept = self.kept(fd as i32).ok().and_then(|(_, kept)| kept);
        match kept.as_ref().and_then(|kept| kept.datagram()) {
            Some(socket) => act(socket).map(|count| Reply::Value(count as i64)),
            None => Ok(Reply::Continue),
        }
    }

    /// An error counts only if it is the first message's.
    fn each_header(
        &self,
        headers: u64,
        count: u64,
        act: impl Fn(u64, bool) -> nix::Result<usize>,
    ) -> nix::Result<usize> {
        let count = u64::from(count as u32).min(MAX_PARTS);
        for index in 0..count {
            let header = headers.wrapping_add(index * STRIDE);
            match act(header, index == 0) {
                Ok(length) => self
                    .caller
                    .write(header.wrapping_add(COUNT_AT), &(length as u32).to_ne_bytes())?,
                Err(errno) if index == 0 => return Err(errno),
                Err(_) => return Ok(index as usize),
            }
        }
        Ok(count as usize)
    }

    fn send(&self, socket: &Datagram, message: &Message) -> nix::Result<usize> {
        let mut payload = Vec::new();
        for &[address, length] in &message.parts {
            if length > (MAX_DATAGRAM - payload.len()) as u64 {
                return Err(Errno::EMSGSIZE);
            }
            payload.extend(self.caller.read(address, length as usize)?);
        }
        let name = (message.name != 0 && message.name_length != 0).then(|| {
            let bytes = self.read_address(message.name, message.name_length)?;
            self.destination(&socket.real(), &bytes, Op::Send)
        });
        let name = name.transpose()?;
        self.caller.waiting()?;
        match &name {
            Some(to) => socket.send(to.address.clone(), Some(&to.via), &payload),
            None => socket.send_to_peer(&payload),
        }
        .map_err(errno)?;
        Ok(payload.len())
    }

    fn receive_into(&self, socket: &Datagram, header: u64, flags: i32) -> nix::Result<usize> {
        let message = self.read_header(header)?;
        let (received, source) = self.receive(socket, &message.parts, flags)?;
        let field = |offset| header.wrapping_add(offset);
        if message.name != 0 {
            self.write_address(source.as_ref(), message.name, field(NAME_LENGTH_AT))?;
        }
        let flags = if received.was_cut { libc::MSG_TRUNC } else { 0 };
        self.caller.write(field(CONTROL_LENGTH_AT), &0u64.to_ne_bytes())?;
        self.caller.write(field(FLAGS_AT), &flags.to_ne_bytes())?;
        Ok(received.reported)
    }

    fn receive(
        &self,
        socket: &Datagram,
        parts: &[[u64; 2]],
        flags: i32,
    ) -> nix::Result<(Received, Option<Address>)> {
        if flags & libc::MSG_ERRQUEUE != 0 {
            return Err(Errno::EAGAIN);
        }
        let end = &socket.servers_end;
        let waits = flags & libc::MSG_DONTWAIT == 0 && !end.nonblocking().map_err(errno)?;
        let (limit, since) = (end.read_timeout().map_err(errno)?, Instant::now());
        let mut payload = vec![0; MAX_DATAGRAM];
        let (length, source) = loop {
            self.caller.waiting()?;
            match socket.receive(&mut payload, flags & libc::MSG_PEEK != 0) {
                Err(Errno::EAGAIN)
                    if waits && limit.is_none_or(|limit| since.elapsed() < limit) => {}
                received => break received?,
            }
            let quiet =
                poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], SIGNAL_CHECK_MS)? == 0;
            if quiet && self.caller.has_signal() {
                return Err(Errno::EINTR);
            }
        };
        let mut rest = &payload[..length.min(MAX_DATAGRAM)];
        for &[address, room] in parts {
            let part;
            (part, rest) = rest.split_at(rest.len().min(room as usize));
            self.caller.write(address, part)?;
        }
        let reported = if flags & libc::MSG_TRUNC == 0 { length - rest.len() } else { length };
        Ok((Received { reported, was_cut: !rest.is_empty() }, source))
    }

    fn read_header(&self, header: u64) -> nix::Result<Message> {
        let [name, name_length, vector, count] = self.caller.read_words(header)?;
        if count > MAX_PARTS {
            return Err(Errno::EMSGSIZE);
        }
        let parts = (0..count).map(|index| self.caller.read_words(vector.wrapping_add(index * 16)));
        Ok(Message {
            name,
            name_length: name_length as i32,
            parts: parts.collect::<Result<_, _>>()?,
        })
    }
}

struct Received {
    /// What the syscall returns.
    reported: usize,
    was_cut: bool,
}
