//! The process groups that a server makes. The reaper ends them all, but it may be killed together
//! with mcpbox, as by `pkill mcpbox`. So each gets a tripwire before it exists.

use std::collections::HashMap;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getsid};
use parking_lot::Mutex;

use super::listener::Reply;
use super::{Answer, Trap};
use crate::tree::Tripwire;

/// Spent tripwires are closed once there are this many more than twice those last in use.
const SLACK: usize = 8;

#[derive(Default)]
pub struct Groups(Mutex<Wires>);

#[derive(Default)]
struct Wires {
    by_group: HashMap<Pid, Tripwire>,
    last_in_use: usize,
}

impl Groups {
    /// Whether the server made this group, and it has members.
    pub fn contains(&self, group: Pid) -> bool {
        self.0.lock().by_group.get(&group).is_some_and(Tripwire::has_target)
    }

    fn add(&self, group: Pid) -> nix::Result<()> {
        let Wires { by_group, last_in_use } = &mut *self.0.lock();
        if let Some(wire) = by_group.get(&group) {
            return wire.aim(group);
        }
        if by_group.len() >= 2 * *last_in_use + SLACK {
            // A process that lives may not have made its group yet.
            by_group.retain(|&id, wire| kill(id, None) != Err(Errno::ESRCH) || wire.has_target());
            *last_in_use = by_group.len();
        }
        by_group.insert(group, Tripwire::new(group)?);
        Ok(())
    }
}

impl Trap<'_> {
    pub fn new_session(&self) -> Answer {
        self.new_group(Pid::from_raw(self.caller.process() as i32))
    }

    pub fn set_group(&self, process: i32, group: i32) -> Answer {
        let own = self.caller.process() as i32;
        let process = if process == 0 { own } else { process };
        // The kernel refuses these, or has the process join a group of its session.
        if process < 0 || (group != 0 && group != process) {
            return Ok(Reply::Continue);
        }
        let (process, own) = (Pid::from_raw(process), Pid::from_raw(own));
        if getsid(Some(process))? != getsid(Some(own))? {
            return Err(if self.in_tree(process)? { Errno::EPERM } else { Errno::ESRCH });
        }
        self.new_group(process)
    }

    fn new_group(&self, group: Pid) -> Answer {
        self.caller.waiting()?;
        self.broker.groups.add(group).map(|()| Reply::Continue)
    }
}
