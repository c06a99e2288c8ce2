//! The latest denials that no call's note has named, for when a call fails or the server dies.

use std::collections::VecDeque;

use mcpbox_records::record::{Op, Operation};

use crate::run::advice::shown;

/// Of each kind, so that a traceback's own probes do not push out the syscall that caused it.
const KEPT: usize = 3;

#[derive(Default)]
pub struct Recent {
    outside_calls: Lines,
    syscalls: Lines,
    quiet: Lines,
}

/// Each with the time at which it last happened.
#[derive(Default)]
struct Lines(VecDeque<(u64, String)>);

impl Recent {
    pub fn add_quiet(&mut self, time: u64, operation: &Operation) {
        let (op, target) = (operation.op, shown(&operation.target));
        match op {
            Op::Syscall => {
                self.syscalls.add(time, format!("syscall {target}: the sandbox refuses it"))
            }
            _ => self.quiet.add(time, format!("{op} {target}: programs seldom need it")),
        }
    }

    pub fn add_outside_calls(&mut self, time: u64, line: &str) {
        self.outside_calls.add(time, line.into());
    }

    /// For a call that began at `start`, and failed.
    pub fn during(&self, start: u64) -> Option<String> {
        let heading = "mcpbox denied these during this call, which may be why it failed:";
        list(heading, &[&self.syscalls, &self.quiet], start)
    }

    pub fn before_exit(&self) -> Option<String> {
        let heading = "The last that it was denied, which may be the cause:";
        list(heading, &[&self.outside_calls, &self.syscalls, &self.quiet], 0)
    }
}

impl Lines {
    fn add(&mut self, time: u64, line: String) {
        self.0.retain(|(_, known)| *known != line);
        self.0.push_back((time, line));
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }
}

fn list(heading: &str, kinds: &[&Lines], since: u64) -> Option<String> {
    let lines = kinds.iter().flat_map(|lines| &lines.0).filter(|(time, _)| *time >= since);
    let lines: String = lines.map(|(_, line)| format!("\n- {line}")).collect();
    (!lines.is_empty()).then(|| format!("{heading}{lines}"))
}
