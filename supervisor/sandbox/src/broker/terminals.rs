//! The pseudo-terminals that a server makes.
//!
//! They share `/dev/pts` with the user's own, so neither Landlock nor the eBPF gate can hold them by
//! name. The broker opens each master, and afterwards the slave of that very pair.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use mcpbox_decide::files::Access;
use mcpbox_decide::{Decision, Denial, Judgement};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{fstat, makedev, minor};
use nix::unistd::{Pid, getsid};
use parking_lot::Mutex;

use super::listener::Reply;
use super::resolve::{Last, Named, Object, need};
use super::{Answer, Trap};
use crate::classify_open;
use crate::procfs::Stat;

const PTMX: u64 = makedev(5, 2);

/// A handle on each slave. It does not keep the terminal open, and it loses its link with the master,
/// after which the number may go to a terminal of the user's.
#[derive(Default)]
pub struct Terminals(Mutex<Vec<Object>>);

impl Terminals {
    fn add(&self, master: &OwnedFd) -> nix::Result<()> {
        let handle = libc::O_PATH | libc::O_CLOEXEC;
        // SAFETY: this request takes flags by value, and returns a descriptor that nothing else owns.
        let fd = unsafe {
            let slave = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, handle);
            OwnedFd::from_raw_fd(Errno::result(slave)?)
        };
        let mut slaves = self.0.lock();
        slaves.retain(is_linked);
        slaves.push(Object { stat: fstat(&fd)?, fd });
        Ok(())
    }

    fn has(&self, object: &Object) -> bool {
        object.is(libc::S_IFCHR)
            && self.0.lock().iter().any(|slave| slave.is_same(&object.stat) && is_linked(slave))
    }

    fn numbered(&self, number: u64) -> Option<Object> {
        let slaves = self.0.lock();
        let slave = slaves.iter().find(|it| minor(it.stat.st_rdev) == number && is_linked(it))?;
        Some(Object { fd: slave.fd.try_clone().ok()?, stat: slave.stat })
    }
}

fn is_linked(slave: &Object) -> bool {
    fstat(&slave.fd).is_ok_and(|now| now.st_nlink > 0)
}

impl Trap<'_> {
    /// Judges an object that exists. The server's own terminals need no grant.
    pub fn judge_object(&self, path: &Path, object: &Object, access: Access) -> Judgement {
        let (mut judgement, _) = self.judge().objects(&[need(path, access, Some(object))], None);
        if matches!(judgement.decision, Decision::Denied(Denial::Quiet | Denial::NoGrant))
            && self.broker.terminals.has(object)
        {
            (judgement.decision, judgement.is_users) = (Decision::Runtime, false);
        }
        judgement
    }

    /// All that is done with an open where the eBPF gate has the files.
    pub fn open_if_terminal(&self, named: Named, flags: i32) -> Answer {
        let last = if flags & libc::O_NOFOLLOW == 0 { Last::Follow } else { Last::Keep };
        let answer = self.find(Named { last, ..named }).ok().and_then(|found| {
            self.open_terminal(&found.path, found.existing().ok()?, OFlag::from_bits_retain(flags))
        });
        answer.unwrap_or(Ok(Reply::Continue))
    }

    /// `None` unless the object makes terminals, or is one that the server made.
    pub fn open_terminal(&self, path: &Path, object: &Object, flags: OFlag) -> Option<Answer> {
        let makes_one = object.is(libc::S_IFCHR) && object.stat.st_rdev == PTMX;
        if !makes_one && !self.broker.terminals.has(object) {
            return None;
        }
        let (op, access) = classify_open(flags.bits(), false, false);
        let seen = self.seen(op, path, self.judge_object(path, object, access));
        let answer = self.settle(seen, || {
            let reply = self.reopen(object, flags)?;
            if let (true, Reply::Descriptor { fd, .. }) = (makes_one, &reply) {
                self.broker.terminals.add(fd)?;
            }
            Ok(reply)
        });
        Some(match answer {
            Ok(Reply::Descriptor { fd, close_on_exec }) if !makes_one && self.acquires(flags) => {
                self.give_controlling(fd, close_on_exec)
            }
            other => other,
        })
    }

    /// `TIOCGPTPEER`, which opens a master's slave.
    pub fn open_peer(&self, master: i32, flags: i32) -> Answer {
        let number = self.caller.terminal_number(master);
        let slave = number.and_then(|number| self.broker.terminals.numbered(number));
        let answer = slave.filter(|_| flags & libc::O_PATH == 0).and_then(|slave| {
            let path = std::fs::read_link(slave.pinned_path()).ok()?;
            self.open_terminal(&path, &slave, OFlag::from_bits_retain(flags))
        });
        answer.unwrap_or(Ok(Reply::Continue))
    }

    /// Whether the kernel would make a terminal that is opened so the caller's controlling one.
    fn acquires(&self, flags: OFlag) -> bool {
        let process = Pid::from_raw(self.caller.process() as i32);
        !flags.intersects(OFlag::O_NOCTTY | OFlag::O_WRONLY)
            && getsid(Some(process)) == Ok(process)
            && Stat::read(process).is_some_and(|stat| !stat.has_terminal)
    }

    /// Only a process itself can take a controlling terminal, so the caller is made to ask for it.
    /// A shell that is started in a new session counts on this.
    fn give_controlling(&self, slave: OwnedFd, close_on_exec: bool) -> Answer {
        let number = self.caller.give(slave.as_fd(), close_on_exec)?;
        drop(slave);
        let request = [number as u64, libc::TIOCSCTTY, 0];
        self.caller.finish(number.into(), Some((libc::SYS_ioctl, request)));
        Ok(Reply::Sent)
    }
}
