//! Keeps signals inside the tree, where Landlock cannot. Their targets are in registers, so one that
//! has been checked can continue.

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::{Pid, getsid};

use super::listener::Reply;
use super::{Answer, Trap};
use crate::procfs::parent_of;

impl Trap<'_> {
    pub fn kill(&self, target: i32) -> Answer {
        let group = match target {
            1.. => return self.signal_one(target),
            0 => return Ok(Reply::Continue),
            -1 => return self.refuse("kill(every process)", Errno::EPERM),
            _ => Pid::from_raw(target.checked_neg().ok_or(Errno::ESRCH)?),
        };
        if group == self.broker.sandbox.leader || self.broker.groups.contains(group) {
            return Ok(Reply::Continue);
        }
        killpg(group, None)?;
        self.refuse_outsider()
    }

    pub fn signal_one(&self, target: i32) -> Answer {
        match target > 0 && !self.in_tree(Pid::from_raw(target))? {
            true => self.refuse_outsider(),
            false => Ok(Reply::Continue),
        }
    }

    /// Every session of the tree began with the first process, or with a trapped `setsid`.
    pub fn in_tree(&self, process: Pid) -> nix::Result<bool> {
        let sandbox = &self.broker.sandbox;
        let session = getsid(Some(process))?;
        if session == sandbox.leader || self.broker.groups.contains(session) {
            return Ok(true);
        }
        // A session can outlast its first group.
        let mut ancestors = std::iter::successors(parent_of(process), |&it| parent_of(it));
        Ok(ancestors.any(|ancestor| Some(ancestor) == sandbox.reaper))
    }

    fn refuse_outsider(&self) -> Answer {
        self.refuse("kill(a process outside the sandbox)", Errno::EPERM)
    }
}
