//! Holds a sandbox to its number of processes.

use std::time::Instant;

use mcpbox_decide::{Decision, Denial, Ending, Observation, Op};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::listener::Reply;
use super::{Answer, Trap};
use crate::procfs::descendants_of;

/// At least as many as there are, and when they were last counted.
pub struct Census(Mutex<(usize, Option<Instant>)>);

impl Default for Census {
    fn default() -> Self {
        Self(Mutex::new((1, None)))
    }
}

impl Trap<'_> {
    pub fn fork(&self) -> Answer {
        if self.has_room(0) { Ok(Reply::Continue) } else { Err(self.over_limit()) }
    }

    /// glibc makes this syscall first in each new process, thread and program.
    pub fn born(&self) -> Answer {
        if self.caller.tid == self.caller.process() && !self.has_room(1) {
            self.over_limit();
            self.caller.waiting()?;
            kill(Pid::from_raw(self.caller.tid.cast_signed()), Signal::SIGKILL)?;
        }
        Ok(Reply::Continue)
    }

    /// `seen` is 1 if `/proc` shows the new process already. Counting is slow, so it is done only
    /// once the limit may be near, and one count serves all who waited for it.
    fn has_room(&self, seen: usize) -> bool {
        let (asked, reaper) = (Instant::now(), self.broker.sandbox.reaper);
        let Some((limit, reaper)) = self.clock().rules().limits.processes.zip(reaper) else {
            return true;
        };
        let (count, counted) = &mut *self.broker.census.0.lock();
        if *count >= limit && *counted < Some(asked) {
            (*counted, *count) =
                (Some(Instant::now()), descendants_of(reaper).len().saturating_sub(seen));
        }
        let has_room = *count < limit;
        *count += usize::from(has_room);
        has_room
    }

    fn over_limit(&self) -> Errno {
        let denied = self.clock().place(Decision::Denied(Denial::Processes), None);
        self.record(Observation {
            ending: Ending::Blocked,
            ..self.seen(Op::Syscall, "fork", denied)
        });
        Errno::EAGAIN
    }
}
