//! Holds the finished draft against the logs: lists what it denies, and keeps blocked files closed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mcpbox_decide::Denial;
use mcpbox_records::record::Op;

use super::draft::{Draft, Scope, spell_endpoint};
use super::infer::scopes;
use super::judge::Judge;
use super::machine::Machine;
use super::naming::{self, Binding, Under};
use super::need::{Key, Need, Outcome};
use super::render::{self, shown};
use super::work::Work;

const SHOWN: usize = 8;
const MAX_REFUSED: usize = 4096;
const MAX_DENIED: usize = 256;

const BLOCKED: &str = "Not granted, because it was blocked or denied in these runs";
const REOPENED: &str = "Blocked in these runs, but a grant above covers it";

#[derive(Default)]
pub struct Review {
    /// By heading.
    pub lists: BTreeMap<String, List>,
    /// Each file that was refused, with the most that the server was let do there at other times.
    refused: BTreeMap<PathBuf, Option<Key>>,
}

#[derive(Default)]
pub struct List {
    pub lines: BTreeSet<String>,
    pub has_more: bool,
}

impl Review {
    pub fn note_refusals(&mut self, work: &Work) {
        for need in work.needs.iter().filter(|need| !need.is_network()) {
            if matches!(need.outcome, Outcome::Refused { .. }) && self.refused.len() < MAX_REFUSED {
                self.refused.insert(need.path().into(), None);
            }
        }
    }

    pub fn note_uses(&mut self, work: &Work) {
        for need in work.needs.iter().filter(|need| need.is_done() && !need.is_network()) {
            for path in need.path().ancestors() {
                if let Some(used) = self.refused.get_mut(path) {
                    *used = (*used).max(Some(need.key()));
                }
            }
        }
    }

    pub fn check(&mut self, work: &Work, judge: &mut Judge, draft: &mut Draft, machine: &Machine) {
        let (held, scopes) = (judge.held(work), scopes(work));
        let mut bindings = None;
        for (at, need) in work.needs.iter().enumerate() {
            let denial = judge.denial(need, &held);
            match (&need.outcome, denial) {
                (Outcome::Missing, _) | (Outcome::Done, None) => {}
                (Outcome::Done, Some(denial)) => {
                    let bindings: &Vec<_> = bindings.get_or_insert_with(|| {
                        work.calls.iter().map(|call| naming::bind(call, work, machine)).collect()
                    });
                    let named = || {
                        let pairs = scopes.iter().zip(bindings);
                        pairs.filter_map(|(scope, all)| Some((scope, all[at].as_ref()?)))
                    };
                    let is_presumed = named().any(|(scope, binding)| {
                        !binding.is_checkable && draft.has_binding(scope, need.key(), binding)
                    });
                    if denial != Denial::NoGrant || !is_presumed {
                        let binding = named().next().map(|(_, binding)| binding);
                        let why = why_not(need, &denial, binding, &scopes[0], machine);
                        self.list(&format!("Not granted, because {why}"), need, &scopes, machine);
                    }
                }
                (Outcome::Refused { to, .. }, denial) => {
                    let arrival = to.clone().map(|target| Need { target, ..need.clone() });
                    let denial = denial.or_else(|| judge.denial(&arrival?, &held));
                    let heading =
                        denial.map_or_else(|| self.close(need, draft, machine), |_| Some(BLOCKED));
                    heading.inspect(|heading| self.list(heading, need, &scopes, machine));
                }
            }
        }
    }

    /// Excepts a refused file from the grant that has come to cover it. `None` means that the
    /// server was let do the same at another time, so that the grant is earned.
    fn close(&self, need: &Need, draft: &mut Draft, machine: &Machine) -> Option<&'static str> {
        let path = need.path();
        match self.refused.get(path) {
            _ if need.is_network() => None,
            _ if machine.bare_denial(need).is_none() => Some(BLOCKED),
            Some(Some(used)) if *used >= need.key() => None,
            Some(None) if draft.deny.len() < MAX_DENIED && machine.spell(path).is_some() => {
                draft.deny.insert(path.into());
                Some(BLOCKED)
            }
            _ => Some(REOPENED),
        }
    }

    fn list(&mut self, heading: &str, need: &Need, scopes: &[Scope], machine: &Machine) {
        let name = |target: &str| match Path::new(target).strip_prefix(&machine.dirs.home) {
            Ok(rest) => shown(&format!("~/{}", rest.display())),
            Err(_) => shown(target),
        };
        let mut line = format!("{} {}", need.op, name(&need.target));
        if let Outcome::Refused { to: Some(to), .. } = &need.outcome {
            line += &format!(" to {}", name(to));
        }
        line += &match scopes {
            [Scope::Startup] => " at start-up".into(),
            [Scope::Server] => " between calls".into(),
            [Scope::Tool(tool)] => format!(" in {}", shown(tool)),
            _ => " in overlapping calls".to_owned(),
        };
        if let Outcome::Refused { rule, .. } = &need.outcome {
            line += &format!(", rule {}", shown(rule));
        }
        let list = self.lists.entry(heading.into()).or_default();
        list.lines.insert(line);
        if list.lines.len() > SHOWN {
            list.lines.pop_last();
            list.has_more = true;
        }
    }
}

fn why_not(
    need: &Need,
    denial: &Denial,
    binding: Option<&Binding>,
    scope: &Scope,
    machine: &Machine,
) -> &'static str {
    let objection = match (need.op, binding.map(|binding| &binding.under)) {
        _ if denial.holds_in_audit() => Some(denial.reason()),
        _ if matches!(scope, Scope::Tool(tool) if !render::can_name(tool)) => {
            Some("a policy cannot spell the tool's name")
        }
        (Op::Resolve, _) => spell_endpoint(&format!("{}:443", need.target), need, machine).err(),
        _ if need.is_network() => spell_endpoint(&need.target, need, machine).err(),
        (_, Some(Under::Path(path))) if machine.holds_a_home(path) => {
            Some("the call named a home folder, or one that holds a home")
        }
        _ => machine.objection(need.path(), need.key()),
    };
    objection.unwrap_or("no grant within the limits of a learned policy covers it")
}
