//! Adds to the draft what it still denies: first what is certain, and last what nothing explains.

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::slice;

use anyhow::Result;
use mcpbox_records::record::{Op, Phase};

use super::draft::{Draft, Scope};
use super::judge::Judge;
use super::machine::Machine;
use super::naming::{self, Binding, Under};
use super::need::{Key, Need, Outcome};
use super::work::{Tally, Work};

/// SQLite keeps these beside a database, and any of them may have to outlast a call.
const JOURNALS: [&str; 3] = ["-journal", "-wal", "-shm"];
/// Short-lived files that have the same name each time.
const STEADY_ENDINGS: [&str; 2] = [".lock", ".pid"];
/// Where Linux by default begins to look for a free port.
const FIRST_PICKED_PORT: u16 = 32768;

pub struct Inference<'a> {
    machine: &'a Machine,
    draft: &'a mut Draft,
    /// For the draft as it was when this reading began.
    judge: Judge,
}

impl<'a> Inference<'a> {
    pub fn new(machine: &'a Machine, draft: &'a mut Draft) -> Result<Self> {
        Ok(Self { judge: draft.settle(machine)?, machine, draft })
    }

    /// What an argument named, and the grants that bring others with them.
    pub fn what_is_certain(&mut self, work: &Work) {
        super::requests::learn(work, self.draft);
        for need in work.needs.iter().filter(|need| need.op == Op::Rename && need.is_done()) {
            self.draft.note_arrival(need.path());
        }
        for need in work.needs.iter().filter(|need| need.is_done() && has_random_name(need, work)) {
            self.draft.note_random_name(need.path());
        }
        let (scope, bindings) = match &work.calls[..] {
            [] => (scopes(work).remove(0), vec![None; work.needs.len()]),
            [call] => (Scope::Tool(call.tool.clone()), naming::bind(call, work, self.machine)),
            _ => return,
        };
        for (need, binding) in work.needs.iter().zip(bindings) {
            // A look-up has no port, and usually comes with a connection that has.
            if need.is_done() && need.op != Op::Resolve && self.is_grantable(need) {
                match binding {
                    Some(binding) => self.bound(&scope, need, &binding),
                    None if brings_others(need, work) => self.plain(&scope, need, work),
                    None => {}
                }
            }
        }
    }

    /// What one of several overlapping calls did. It goes to those that named it, or else to all.
    /// If one of them has it already, a tool that has been seen alone is taken not to need it.
    pub fn what_is_shared(&mut self, work: &Work, tally: &Tally) {
        if work.calls.len() < 2 {
            return;
        }
        let held = self.judge.held(work);
        let bind = |call: &Rc<_>| naming::bind(call, work, self.machine);
        let bindings: Vec<_> = work.calls.iter().map(bind).collect();
        for (at, need) in work.needs.iter().enumerate() {
            if !need.is_done() || need.op == Op::Resolve || !self.is_grantable(need) {
                continue;
            }
            let is_named = bindings.iter().any(|of_call| of_call[at].is_some());
            let takers = (0..held.len()).filter(|&call| !is_named || bindings[call][at].is_some());
            let (having, lacking): (Vec<_>, Vec<_>) = takers
                .partition(|&call| self.judge.denial(need, slice::from_ref(&held[call])).is_none());
            let tool = |call: usize| &work.calls[call].tool;
            for &call in &lacking {
                let ran_alone = tally.tools.get(tool(call)).is_some_and(|it| it.ran_alone);
                if ran_alone && !having.is_empty() {
                    continue;
                }
                let scope = Scope::Tool(tool(call).clone());
                match &bindings[call][at] {
                    Some(binding) => self.bound(&scope, need, binding),
                    None if need.key() == Key::Read || brings_others(need, work) => {
                        self.plain(&scope, need, work);
                    }
                    None => continue,
                }
                if let Some(section) = self.draft.sections.get_mut(&scope) {
                    let mut takers = having.iter().chain(&lacking);
                    section.is_guessed |= takers.any(|&other| tool(other) != tool(call));
                }
            }
        }
    }

    pub fn what_is_left(&mut self, work: &Work) {
        let held = self.judge.held(work);
        let mut bindings = None;
        for (at, need) in work.needs.iter().enumerate() {
            // A file that the server makes later will be there the next time that it looks.
            let will_exist = || need.op == Op::Read && self.draft.keeps(need.path());
            let counts = match need.outcome {
                Outcome::Missing => will_exist() && need.path().is_file(),
                _ => need.is_done(),
            };
            if !counts || self.judge.denial(need, &held).is_none() || !self.is_grantable(need) {
                continue;
            }
            let bindings: &Vec<_> = bindings.get_or_insert_with(|| {
                work.calls.iter().map(|call| naming::bind(call, work, self.machine)).collect()
            });
            let named = |call: usize| bindings.get(call).and_then(|all| all[at].as_ref());
            let is_named = (0..bindings.len()).any(|call| named(call).is_some());
            for (call, scope) in scopes(work).iter().enumerate() {
                match named(call) {
                    Some(binding) if need.op == Op::Resolve => self.bound(scope, need, binding),
                    Some(binding) if !binding.is_checkable => {}
                    None if is_named => {}
                    _ => self.plain(scope, need, work),
                }
            }
        }
    }

    /// Whether it is denied for want of a grant, which leaves out the runtime and the secrets.
    fn is_grantable(&self, need: &Need) -> bool {
        self.machine.bare_denial(need).is_some_and(|denial| !denial.holds_in_audit())
    }

    fn bound(&mut self, scope: &Scope, need: &Need, binding: &Binding) {
        self.draft.grant(scope, need, (Some(&binding.arg), &binding.under), self.machine);
    }

    fn plain(&mut self, scope: &Scope, need: &Need, work: &Work) {
        let path = need.path();
        let random = self.draft.random_part(path).or(is_scratch(need, work).then_some(path));
        let mut grant =
            |scope, need, under| self.draft.grant(scope, need, (None, &under), self.machine);
        if need.is_network() {
            // A listener, or a pooled connection, goes on being used with no further record.
            let port = if need.op == Op::Resolve { ":443" } else { "" };
            let endpoint = Under::Endpoint(format!("{}{port}", need.target));
            grant(&Scope::Server, need, endpoint);
            // The log has the port that a listener got, which the kernel may have picked.
            if let (Op::Listen, Ok(at)) = (need.op, need.target.parse::<SocketAddr>())
                && at.port() >= FIRST_PICKED_PORT
            {
                grant(
                    &Scope::Server,
                    need,
                    Under::Endpoint(SocketAddr::new(at.ip(), 0).to_string()),
                );
            }
        } else if let Some(database) = database_of(need) {
            for ending in [""].iter().chain(&JOURNALS) {
                grant(&Scope::Server, need, Under::Base(format!("{database}{ending}").into()));
            }
        } else if let Some(random) = random.filter(|_| need.key() != Key::Exec) {
            let folder = self.machine.widen(random, need.key());
            if folder != random {
                grant(scope, need, Under::Path(folder.into()));
            }
        } else {
            grant(scope, need, Under::Path(path.into()));
            // A search at start-up for a file that is not there yet leaves no record.
            if need.makes_name() && path.is_file() {
                let read = Need { op: Op::Read, ..need.clone() };
                self.draft.grant(
                    &Scope::Startup,
                    &read,
                    (None, &Under::Path(path.into())),
                    self.machine,
                );
            }
        }
    }
}

/// The section for each of the work's calls, or the one for its time outside calls.
pub fn scopes(work: &Work) -> Vec<Scope> {
    match work.phase {
        Phase::Startup if work.calls.is_empty() => vec![Scope::Startup],
        _ if work.calls.is_empty() => vec![Scope::Server],
        _ => work.calls.iter().map(|call| Scope::Tool(call.tool.clone())).collect(),
    }
}

/// A program brings its libraries, and a written file its reads and temporary siblings.
fn brings_others(need: &Need, work: &Work) -> bool {
    need.key() != Key::Read && (!has_random_name(need, work) || database_of(need).is_some())
}

fn database_of(need: &Need) -> Option<&str> {
    let database = JOURNALS.iter().find_map(|ending| need.target.strip_suffix(ending));
    database.filter(|database| need.key() == Key::Write && Path::new(database).is_file())
}

/// A scratch file, or a new one with a serial number, a date or a hash in its name.
fn has_random_name(need: &Need, work: &Work) -> bool {
    let name = need.target.rsplit('/').next().unwrap_or_default();
    let is_random = |word: &str| {
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let inner = word.trim_end_matches(|it: char| it.is_ascii_digit());
        digits >= 4 || (word.len() >= 6 && inner.contains(|it: char| it.is_ascii_digit()))
    };
    is_scratch(need, work)
        || (need.makes_name() && name.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random))
}

/// Whether the work made and removed this file, whose name may differ the next time.
fn is_scratch(need: &Need, work: &Work) -> bool {
    let did = |op| work.needs.contains(&Need { op, ..need.clone() });
    need.key() == Key::Write
        && did(Op::Create)
        && did(Op::Delete)
        && !STEADY_ENDINGS.iter().any(|ending| need.target.ends_with(ending))
}
