//! Which calls of which tools a policy lets through.

mod names;
mod rate;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use self::rate::Windows;
use crate::condition::{Evaluator, Fault};
use crate::{Action, Origin, Policy, Rate, Rule, Scope, Section, Sourced};

#[derive(Clone, Copy, Debug)]
pub struct ToolCall<'a> {
    pub tool: &'a str,
    /// False for `resources/read` and `prompts/get`, whose name is the method.
    pub is_tool: bool,
    /// JSON as the client sent it. Empty text and `null` mean no arguments.
    pub args: &'a str,
    pub server: &'a str,
    pub identity: Option<&'a str>,
    pub trust: u16,
    pub hints: Hints,
}

/// A tool's annotations, as the server gave them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    pub read_only: Option<bool>,
    pub destructive: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolRuling {
    pub action: Action,
    /// The name of one of the `[[rules]]`, or else where the key was written.
    pub rule: String,
    /// One clause, for the model and the user. It never quotes the call.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateLimited {
    pub rule: String,
    pub reason: String,
    pub retry_after: Duration,
}

#[derive(Debug)]
pub struct ToolRules {
    /// The tool sections, or none if they only grant.
    sections: Vec<Section>,
    /// In the order in which they are tried.
    rules: Vec<Rule>,
    /// Where `read_only` was turned on.
    read_only: Option<Origin>,
    windows: Windows,
}

impl ToolRules {
    pub fn new(policy: &Policy) -> Self {
        let has_rules = policy.sections.iter().any(|section| {
            section.action.is_some()
                || section.rate.is_some()
                || section.redact.is_some()
                || !section.accept.is_empty()
        });
        let sections = policy.sections.iter().filter(|section| {
            has_rules && matches!(section.scope, Scope::Tool(_) | Scope::OtherTools)
        });
        let mut rules: Vec<_> = policy.rules.iter().map(|rule| rule.value.clone()).collect();
        rules.sort_by_key(|rule| Reverse(rule.priority));
        let read_only = policy.read_only.as_ref().filter(|key| key.value);
        Self {
            sections: sections.cloned().collect(),
            rules,
            read_only: read_only.map(|key| key.origin.clone()),
            windows: Windows::default(),
        }
    }

    /// `None` if no rule has anything to say, which allows the call.
    pub fn decide(&self, call: &ToolCall<'_>) -> Option<ToolRuling> {
        let fixed = self.by_name(call.tool, call.is_tool.then_some(call.hints));
        if fixed.as_ref().is_some_and(is_denial) {
            return fixed;
        }
        let mut evaluator = Evaluator::new(call.tool, Some(call));
        let matched = self.rules.iter().find_map(|rule| ruling(rule, evaluator.holds(&rule.when)));
        fixed.into_iter().chain(matched).max_by_key(|ruling| ruling.action)
    }

    /// The ruling that denies every call of the tool, if there is one.
    pub fn hides(&self, tool: &str, hints: Hints) -> Option<ToolRuling> {
        if let Some(denial) = self.by_name(tool, Some(hints)).filter(is_denial) {
            return Some(denial);
        }
        let mut evaluator = Evaluator::new(tool, None);
        for rule in &self.rules {
            match evaluator.holds(&rule.when) {
                Err(Fault::Unknown) if rule.action == Action::Deny => {}
                // Some call may get past the denials that follow.
                Err(Fault::Unknown) => return None,
                Ok(false) | Err(Fault::Absent) => {}
                outcome => return ruling(rule, outcome).filter(is_denial),
            }
        }
        None
    }

    /// Counts a call against every `rate` that applies, unless one of them refuses it.
    pub fn admit(&mut self, tool: &str, now: Instant) -> Result<(), RateLimited> {
        self.windows.admit(tool, &rates(&self.sections, tool).collect::<Vec<_>>(), now)
    }

    /// How long a call of the tool counts against a `rate`, if one applies.
    pub fn longest_window(&self, tool: &str) -> Option<Duration> {
        rates(&self.sections, tool).map(|rate| rate.value.per).max()
    }

    /// Like `admit`, for a caller that keeps count itself: `ages` are those of the earlier calls.
    pub fn limit_after(&self, tool: &str, ages: &[Duration]) -> Option<RateLimited> {
        let limits = rates(&self.sections, tool).filter_map(|rate| rate::limit_after(rate, ages));
        limits.max_by_key(|limit| limit.retry_after)
    }

    /// Whether every call of the tool that is not denied needs approval.
    pub fn always_asks(&self, tool: &str, hints: Hints) -> bool {
        self.by_name(tool, Some(hints)).is_some_and(|ruling| ruling.action == Action::Ask)
    }

    /// Whether secrets are masked in the tool's results. Where sections disagree, they are.
    pub fn redacts(&self, tool: &str) -> bool {
        let keys = matching(&self.sections, tool).filter_map(|section| section.redact.as_ref());
        keys.map(|key| key.value).max().unwrap_or(true)
    }

    /// Whether findings of this category are accepted in the tool's definition.
    pub fn accepts(&self, tool: &str, category: &str) -> bool {
        let mut accepted = matching(&self.sections, tool).flat_map(|section| &section.accept);
        accepted.any(|entry| entry.value == category)
    }

    /// What the sections and `read_only` say. Only a tool has `hints`.
    fn by_name(&self, tool: &str, hints: Option<Hints>) -> Option<ToolRuling> {
        let keys = matching(&self.sections, tool).filter_map(|section| section.action.as_ref());
        let strictest = keys.max_by_key(|key| key.value).map(|key| ToolRuling {
            action: key.value,
            rule: key.origin.to_string(),
            reason: format!("the policy {} this tool", verb(key.value)),
        });
        let writing = self.read_only.as_ref().zip(hints).and_then(|(origin, hints)| {
            let reason = format!("the policy is read-only and {}", sign_of_writing(tool, hints)?);
            Some(ToolRuling { action: Action::Deny, rule: origin.to_string(), reason })
        });
        writing.into_iter().chain(strictest).max_by_key(|ruling| ruling.action)
    }
}

fn matching<'a>(sections: &'a [Section], tool: &'a str) -> impl Iterator<Item = &'a Section> {
    let is_named =
        move |section: &&Section| matches!(&section.scope, Scope::Tool(name) if name.matches(tool));
    let mut named = sections.iter().filter(is_named).peekable();
    let others = if named.peek().is_none() { sections } else { &[] };
    named.chain(others.iter().filter(|section| section.scope == Scope::OtherTools))
}

fn rates<'a>(sections: &'a [Section], tool: &'a str) -> impl Iterator<Item = &'a Sourced<Rate>> {
    matching(sections, tool).filter_map(|section| section.rate.as_ref())
}

fn ruling(rule: &Rule, outcome: Result<bool, Fault>) -> Option<ToolRuling> {
    let (action, reason) = match outcome {
        Ok(false) | Err(Fault::Absent) => return None,
        Ok(true) => {
            (rule.action, format!("the rule `{}` {} this call", rule.name, verb(rule.action)))
        }
        Err(fault) => {
            (Action::Deny, format!("the rule `{}` cannot be evaluated because {fault}", rule.name))
        }
    };
    Some(ToolRuling { action, rule: rule.name.clone(), reason })
}

fn is_denial(ruling: &ToolRuling) -> bool {
    ruling.action == Action::Deny
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Allow => "allows",
        Action::Warn => "warns of",
        Action::Ask => "requires approval for",
        Action::Deny => "denies",
    }
}

/// The server writes the annotations, so they can count only against a tool.
fn sign_of_writing(tool: &str, hints: Hints) -> Option<String> {
    if let Some(word) = names::writing_word(tool) {
        Some(format!("the tool's name says `{word}`"))
    } else if hints.destructive == Some(true) {
        Some("the server marks the tool as destructive".to_owned())
    } else if hints.read_only == Some(false) {
        Some("the server marks the tool as not read-only".to_owned())
    } else {
        None
    }
}
