//! Decides what becomes of each entry in one config, and edits the text. Nothing is written here.

use std::collections::HashMap;
use std::path::Path;

use super::backup::{Former, Record};
use super::change::{self, Change, Changes};
use super::checks::Checks;
use super::needs::{Needs, plugin_grant};
use crate::clients::config;
use crate::clients::config::entry::{self, Entry, Launch};
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::places::Place;
use crate::clients::config::plugins::{CLAUDE_DATA, CLAUDE_ROOT, GEMINI_ROOT};
use crate::clients::config::tree::Document;
use crate::clients::config::wrapper::{Wrapper, is_only_inspecting, starts_mcpbox};

const NOT_SAFE: &str = "its command cannot be edited without changing something else, as when \
    entries share it through a YAML anchor: edit it by hand";
const TWIN_INSPECTED: &str = "it is wrapped like your own entry, which has `--engine none`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition {
    Confined,
    OnlyInspected,
    AlreadyWrapped,
    Updated,
    Unwrapped,
    LeftAlone,
}

pub struct Outcome {
    /// The entry's position in the file.
    pub index: usize,
    pub name: String,
    pub disposition: Disposition,
    pub reason: Option<String>,
    pub notes: Vec<String>,
}

pub struct Plan {
    /// `None` if nothing changes.
    pub edited: Option<Document>,
    pub record: Record,
    pub outcomes: Vec<Outcome>,
}

pub struct Planner<'a> {
    pub document: &'a Document,
    pub record: &'a Record,
    pub place: &'a Place,
    pub home: &'a Path,
    pub checks: &'a Checks,
}

/// What to do with one entry.
struct Step {
    disposition: Disposition,
    reason: Option<String>,
    notes: Vec<String>,
    change: Option<Change>,
    /// What to remember of it once the change is made.
    former: Option<Former>,
}

impl Step {
    fn new(disposition: Disposition) -> Self {
        Self { disposition, reason: None, notes: Vec::new(), change: None, former: None }
    }

    fn left_alone(reason: &str) -> Self {
        Self { reason: Some(reason.into()), ..Self::new(Disposition::LeftAlone) }
    }
}

impl Planner<'_> {
    /// `mcpbox` is the path to write. `names` has an ID for each second entry of a package.
    pub fn install(&self, mcpbox: &str, names: &HashMap<String, String>) -> Plan {
        let entries = entry::all(self.document);
        let mut plan = self.plan(&entries, |entry| {
            self.place.has(entry).then(|| self.wrap(entry, &entries, mcpbox, names.get(&entry.key)))
        });
        // Later, an unknown wrapped entry is more likely a copy of one that `install` wrapped.
        if self.record.wrapped.is_empty() {
            let wrapped = entries.iter().filter(|entry| wrapper_of(entry).is_some());
            plan.record.by_hand = wrapped.map(|entry| entry.key.clone()).collect();
        }
        plan
    }

    pub fn uninstall(&self) -> Plan {
        let entries = entry::all(self.document);
        let mut plan = self.plan(&entries, |entry| self.unwrap(entry, &entries));
        let after = entry::all(plan.edited.as_ref().unwrap_or(self.document));
        let wrapped: Vec<_> = after.iter().filter(|entry| wrapper_of(entry).is_some()).collect();
        plan.record.wrapped.retain(|former| wrapped.iter().any(|entry| entry.key == former.entry));
        plan
    }

    fn plan(&self, entries: &[Entry], decide: impl Fn(&Entry) -> Option<Step>) -> Plan {
        let steps = entries.iter().enumerate().filter_map(|(at, entry)| Some((at, decide(entry)?)));
        let steps: Vec<_> = steps.collect();
        let mut changes: Changes =
            steps.iter().filter_map(|(index, step)| Some((*index, step.change.clone()?))).collect();
        let edited = change::apply(self.document, &mut changes);
        let (mut record, mut outcomes) = (self.record.clone(), Vec::new());
        for (index, mut step) in steps {
            if step.change.is_some() && !changes.contains_key(&index) {
                step = Step::left_alone(NOT_SAFE);
            }
            if let Some(former) = step.former {
                record.by_hand.retain(|key| *key != former.entry);
                match record.wrapped.iter_mut().find(|known| known.entry == former.entry) {
                    Some(known) => *known = former,
                    None => record.wrapped.push(former),
                }
            }
            let Step { disposition, reason, notes, .. } = step;
            outcomes.push(Outcome {
                index,
                name: entries[index].title(self.place),
                disposition,
                reason,
                notes,
            });
        }
        Plan { edited, record, outcomes }
    }

    fn wrap(
        &self,
        entry: &Entry,
        entries: &[Entry],
        mcpbox: &str,
        own_name: Option<&String>,
    ) -> Step {
        let Some(launch) = &entry.launch else {
            return Step::left_alone(match entry.url {
                Some(_) => "it is a remote server",
                None if !entry.node.is_map() => "it is a bundle, which the client unpacks",
                None => "it has no command, as when the client provides it",
            });
        };
        let placeholders = Placeholders::of(entry, self.place, self.home);
        let command = config::describe(entry, self.place, self.home).command;
        let (losses, twins) = (
            self.checks.losses(self.place, &command),
            self.checks.twins_wrapper(self.place, &command),
        );
        if starts_mcpbox(&launch.words) {
            let mut step = self.refresh(entry, entries, &placeholders, mcpbox, twins, own_name);
            step.notes.extend(losses);
            return step;
        }
        let refused = self.place.refusal.or(self.checks.denial(&command));
        if let Some(reason) = refused.or_else(|| refusal(entry, launch, &placeholders)) {
            return Step::left_alone(reason);
        }
        let words = launch.split_words(&placeholders);
        let Needs { name, mut variables, grants, mut obstacle, mut notes } =
            Needs::of(entry, &words, &placeholders);
        notes.extend(losses);
        let mut wrapper = vec![mcpbox.into(), "exec".into()];
        wrapper.extend(flags("--name", own_name.or(name.as_ref())));
        wrapper.extend(flags("--engine", obstacle.as_ref().map(|_| "none")));
        wrapper.extend(flags("--env", &variables));
        wrapper.extend(grants);
        wrapper.push("--".into());
        if let Some(twins) = twins {
            wrapper.clone_from(twins);
            variables.retain(|name| wrapper.contains(name));
            obstacle =
                is_only_inspecting(&wrapper).then(|| obstacle.unwrap_or(TWIN_INSPECTED.into()));
        }
        let only_inspected = obstacle.is_some();
        let former = Former {
            variables,
            only_inspected,
            ..Former::of(self.document, entry, launch, &words)
        };
        Step {
            disposition: if only_inspected {
                Disposition::OnlyInspected
            } else {
                Disposition::Confined
            },
            reason: obstacle,
            notes,
            change: Some(Change::Wrap { wrapper, former: former.clone() }),
            former: Some(former),
        }
    }

    /// Brings an entry that `install` wrapped up to date with what has changed around it.
    fn refresh(
        &self,
        entry: &Entry,
        entries: &[Entry],
        holders: &Placeholders,
        mcpbox: &str,
        twins: Option<&Vec<String>>,
        own_name: Option<&String>,
    ) -> Step {
        let mut step = Step::new(Disposition::AlreadyWrapped);
        let Some((wrapper, words)) = wrapper_of(entry) else { return step };
        let needs = Needs::of(entry, &words[wrapper.length..], holders);
        let is_gone = wrapper.program.starts_with('/') && !Path::new(wrapper.program).exists();
        let mut is_only_inspected = wrapper.is_only_inspected();
        if let Some(former) = self.former(entry, entries) {
            let mut former = Former { entry: entry.key.clone(), ..former.clone() };
            let mut options = wrapper.options.to_vec();
            let engine = options.windows(2).position(|pair| pair == ["--engine", "none"]);
            if let Some(at) = engine.filter(|_| former.only_inspected && needs.obstacle.is_none()) {
                options.splice(at..at + 2, needs.grants);
                former.only_inspected = false;
            }
            options.extend(flags("--name", own_name));
            step.notes.extend(own_name.map(|name| {
                format!(
                    "it shared a home and pins with another entry, and gets new ones as `{name}`"
                )
            }));
            let mut added = needs.variables;
            added.retain(|name| !former.variables.contains(name) && !options.contains(name));
            options.extend(flags("--env", &added));
            former.variables.extend(added);
            let program = if is_gone { mcpbox } else { wrapper.program };
            let mut new =
                [vec![program.into(), "exec".into()], options, vec!["--".into()]].concat();
            if let Some(twins) = twins {
                new.clone_from(twins);
                former.variables.retain(|name| new.contains(name));
            }
            is_only_inspected = is_only_inspecting(&new);
            if new != words[..wrapper.length] {
                step.change = Some(Change::Rewrap { length: wrapper.length, wrapper: new });
                step.disposition = Disposition::Updated;
            }
            step.former = Some(former);
        } else if is_gone {
            step.notes.push(format!("{} does not exist: write {mcpbox} there", wrapper.program));
        }
        match (is_only_inspected, needs.obstacle) {
            (true, Some(why)) => step.reason = Some(format!("only inspected, not confined: {why}")),
            (true, None) => step.reason = Some("only inspected: it has `--engine none`".into()),
            (false, obstacle) => step.notes.extend(obstacle),
        }
        step
    }

    fn unwrap(&self, entry: &Entry, entries: &[Entry]) -> Option<Step> {
        let by_hand = || Step::left_alone("`mcpbox install` did not wrap it");
        let Some((wrapper, _)) = wrapper_of(entry) else {
            return starts_mcpbox(&entry.launch.as_ref()?.words).then(by_hand);
        };
        let (former, added) = (self.former(entry, entries), users_options(wrapper.options));
        let looks_installed = wrapper.program.starts_with('/') && added.is_empty();
        if former.is_none() && (!looks_installed || self.record.by_hand.contains(&entry.key)) {
            return Some(by_hand());
        }
        let mut step = Step::new(Disposition::Unwrapped);
        if !added.is_empty() {
            step.notes.push(format!("your options for mcpbox go with it: {}", added.join(" ")));
        }
        step.change = Some(Change::Unwrap { length: wrapper.length, former: former.cloned() });
        Some(step)
    }

    /// What is remembered of a wrapped entry, under its name or one that is gone.
    fn former(&self, entry: &Entry, entries: &[Entry]) -> Option<&Former> {
        let (wrapper, words) = wrapper_of(entry)?;
        let was_renamed = |former: &&Former| {
            words[wrapper.length..].starts_with(&former.words)
                && !self.record.by_hand.contains(&entry.key)
                && entries.iter().all(|other| other.key != former.entry)
        };
        let mut all = self.record.wrapped.iter();
        all.clone().find(|former| former.entry == entry.key).or_else(|| all.find(was_renamed))
    }
}

fn wrapper_of<'a>(entry: &'a Entry) -> Option<(Wrapper<'a>, &'a [String])> {
    let words = &entry.launch.as_ref()?.words;
    Some((Wrapper::of(words)?, words))
}

fn refusal(entry: &Entry, launch: &Launch, placeholders: &Placeholders) -> Option<&'static str> {
    if entry.node.text_at("sandboxEnabled") == Some("true") {
        return Some("the client's own sandbox holds it, and mcpbox would be inside that");
    }
    if launch.is_command_line(placeholders) {
        let line = &launch.words[0];
        let program = shlex::split(line).and_then(|words| words.into_iter().next());
        let needs_shell = line.contains(|c| "|&;<>`(\\#".contains(c)) || line.contains("{{");
        if needs_shell || program.is_none_or(|program| program.contains('=')) {
            return Some("its command is a line for a shell: split it into a command and `args`");
        }
    }
    launch.flaw()
}

fn flags(flag: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    values.into_iter().flat_map(|value| [flag.into(), value.as_ref().into()]).collect()
}

/// The options that `install` never writes.
fn users_options(mut options: &[String]) -> Vec<&str> {
    let (mut added, grants) =
        (Vec::new(), [CLAUDE_ROOT, CLAUDE_DATA, GEMINI_ROOT].map(plugin_grant));
    while let [flag, rest @ ..] = options {
        options = match (flag.as_str(), rest) {
            ("--name" | "--env", [_, rest @ ..]) => rest,
            ("--engine", [engine, rest @ ..]) if engine == "none" => rest,
            (_, [_, rest @ ..]) if grants.iter().any(|grant| options.starts_with(grant)) => rest,
            (other, _) => {
                added.push(other);
                rest
            }
        };
    }
    added
}
