//! How many processes and how much memory a server may have, and what holds it to that.

mod scope;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use mcpbox_base::text::size;
use mcpbox_decide::Limits;
use mcpbox_policy::{Policy, Sourced};

pub use scope::Scope;

/// Far more than a browser or a build has, on a host of any size.
const PROCESSES: u64 = 512;
const PROCESSES_PER_CPU: u64 = 8;

/// What a policy sets. The last section that speaks of a limit decides.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub processes: Option<&'a Sourced<u64>>,
    pub memory: Option<&'a Sourced<u64>>,
}

impl<'a> Wanted<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let sections = || policy.sections.iter().rev();
        Self {
            processes: sections().find_map(|section| section.max_processes.as_ref()),
            memory: sections().find_map(|section| section.max_memory.as_ref()),
        }
    }

    pub fn process_count(self) -> u64 {
        let cpus = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
        let usual =
            PROCESSES.max(PROCESSES_PER_CPU * cpus.ok().flatten().unwrap_or(1).unsigned_abs());
        self.processes.map_or(usual, |key| key.value)
    }

    /// Where a cgroup holds it.
    fn memory_of_tree(self) -> u64 {
        let all = rustix::system::sysinfo();
        self.memory.map_or(all.totalram * u64::from(all.mem_unit) / 4 * 3, |key| key.value)
    }

    /// What the sandbox itself holds, where there is no cgroup.
    pub fn for_sandbox(self, is_gated: bool) -> Limits {
        Limits {
            processes: is_gated.then(|| self.process_count().try_into().unwrap_or(usize::MAX)),
            refuses_forks: is_gated && self.processes.is_some(),
            data: self.memory.map(|key| key.value),
        }
    }

    /// What is really enforced: of processes, and of memory.
    pub fn in_words(self, is_gated: bool, has_scope: bool) -> [String; 2] {
        let processes = match (is_gated, has_scope) {
            (true, _) => format!("{} processes, counted by the broker", self.process_count()),
            (false, true) => format!("{} threads, by a cgroup", scope::tasks(self)),
            (false, false) => "processes are not counted, since there is no gate".into(),
        };
        let memory = match (has_scope, self.memory) {
            (true, _) => format!("{} of memory in all, by a cgroup", size(self.memory_of_tree())),
            (false, Some(key)) => format!(
                "{} of private memory for each process, and no total, since there is no cgroup",
                size(key.value)
            ),
            (false, None) => {
                "memory is not limited, since there is no cgroup and no max_memory".into()
            }
        };
        [processes, memory]
    }
}

/// Tells a fork bomb from a program that has met its limit and gives up.
#[derive(Default)]
pub struct Refusals {
    since: Option<Instant>,
    count: u64,
    by: HashSet<u32>,
}

impl Refusals {
    const WINDOW: Duration = Duration::from_secs(10);
    const MAX_COUNT: u64 = 10_000;
    const MAX_PROCESSES: usize = 64;

    pub fn add(&mut self, pid: u32) {
        if !self.are_a_bombs() && self.since.is_none_or(|since| since.elapsed() > Self::WINDOW) {
            *self = Self { since: Some(Instant::now()), ..Self::default() };
        }
        self.count += 1;
        self.by.extend((self.by.len() < Self::MAX_PROCESSES).then_some(pid));
    }

    pub fn are_a_bombs(&self) -> bool {
        self.count >= Self::MAX_COUNT || self.by.len() >= Self::MAX_PROCESSES
    }
}
