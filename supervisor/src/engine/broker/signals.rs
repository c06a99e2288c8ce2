//! Signals. Their targets are in registers, so one that has been checked can continue.
//!
//! The tree is one process group, whatever its processes ask for. A server that means to kill a
//! child's own group therefore gets what it meant: that child and its descendants.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getsid};

use super::listener::Reply;
use super::{Answer, Trap};

impl Trap<'_> {
    pub fn kill(&self, target: i32, signal: i32) -> Answer {
        let leader = self.broker.sandbox.leader.as_raw();
        match target {
            1.. => self.signal_one(target),
            -1 => Err(Errno::EPERM),
            _ if target == 0 || target == -leader => Ok(Reply::Continue),
            _ => {
                let root = target.checked_neg().ok_or(Errno::ESRCH)?;
                self.signal_one(root)?;
                let signal = (signal != 0).then(|| Signal::try_from(signal)).transpose()?;
                for process in self.family(root) {
                    let _ = kill(Pid::from_raw(process), signal);
                }
                Ok(Reply::DONE)
            }
        }
    }

    pub fn signal_one(&self, target: i32) -> Answer {
        if self.in_tree(target)? { Ok(Reply::Continue) } else { Err(Errno::EPERM) }
    }

    /// Shows each other process of the tree as a group of its own.
    pub fn process_group(&self, target: i32) -> Answer {
        let is_other = !self.caller.is_own(target as u32) && self.in_tree(target)?;
        Ok(if is_other { Reply::Value(target.into()) } else { Reply::Continue })
    }

    /// Nothing in the tree can leave its session.
    fn in_tree(&self, process: i32) -> nix::Result<bool> {
        Ok(process > 0 && getsid(Some(Pid::from_raw(process)))? == self.broker.sandbox.leader)
    }

    fn family(&self, root: i32) -> Vec<i32> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let members = ids.filter(|&id| self.in_tree(id) == Ok(true));
        let mut others: Vec<_> = members.filter_map(|id| Some((id, parent_of(id)?))).collect();
        let mut family = vec![root];
        loop {
            let children = others.extract_if(.., |(_, parent)| family.contains(parent));
            let children: Vec<_> = children.map(|(id, _)| id).collect();
            if children.is_empty() {
                return family;
            }
            family.extend(children);
        }
    }
}

fn parent_of(process: i32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    // The command's name, in brackets, may hold anything.
    let after_name = std::str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    after_name.split_whitespace().nth(1)?.parse().ok()
}
