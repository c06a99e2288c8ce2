//! Explains denials: the policy line that would allow one, and the text added to a call's result.

use std::fmt::Write;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use mcpbox_base::text::{exact_glob, printable};
use mcpbox_decide::net::IpNet;
use mcpbox_decide::{Decision, Denial, Observation, Op};
use mcpbox_policy::{Policy, Scope, ToolPattern};
use mcpbox_records::record::{Attribution, CallRef, Operation, by_name};

use crate::grants::RESOLVE_LIMIT;

/// How many denials a result spells out, and how many characters of each path.
const SHOWN: usize = 5;
const SHOWN_LENGTH: usize = 300;

pub struct Advice {
    /// Without a gate, making or removing a file takes a grant on its folder.
    gated: bool,
    tools: Vec<ToolPattern>,
    has_other_tools: bool,
}

impl Advice {
    pub fn new(policy: &Policy, gated: bool) -> Self {
        let scopes = || policy.sections.iter().map(|section| &section.scope);
        let tools = scopes().filter_map(|scope| match scope {
            Scope::Tool(pattern) => Some(pattern.clone()),
            _ => None,
        });
        let has_other_tools = scopes().any(|scope| *scope == Scope::OtherTools);
        Self { gated, tools: tools.collect(), has_other_tools }
    }

    /// The narrowest section that the policy already uses for what was running.
    fn section(&self, in_flight: &[Arc<CallRef>]) -> String {
        match in_flight {
            [call] if self.gated && self.tools.iter().any(|tool| tool.matches(&call.tool)) => {
                let plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
                let tool = &call.tool;
                format!(
                    "tools.{}",
                    if tool.chars().all(plain) { tool.clone() } else { quoted(&exact_glob(tool)) }
                )
            }
            [_] if self.gated && self.has_other_tools => "other_tools".into(),
            _ => "server".into(),
        }
    }

    /// No line lifts a `deny`, or opens mcpbox's own files.
    pub fn fix(&self, seen: &Observation, in_flight: &[Arc<CallRef>]) -> Option<String> {
        if seen.judgement.decision == Decision::Denied(Denial::PrivateAddress) {
            let range = IpNet::from(seen.addr.as_ref()?.parse::<IpAddr>().ok()?);
            return Some(format!("[server] private_ranges = [\"{range}\"]"));
        }
        let denial = match &seen.judgement.decision {
            Decision::Denied(it)
                if matches!(it, Denial::NoGrant | Denial::Socket) || it.lift().is_some() =>
            {
                it
            }
            _ => return None,
        };
        let key = match seen.op {
            _ if seen.truncated => return None,
            Op::Read => "read",
            Op::Exec => "exec",
            Op::Resolve | Op::Connect | Op::Send => "connect",
            Op::Listen => "listen",
            _ => "write",
        };
        let changes_folder = matches!(seen.op, Op::Create | Op::Delete | Op::Rename | Op::Link);
        let widen = changes_folder && !self.gated && *denial == Denial::NoGrant;
        let mut values = Vec::new();
        for target in [&seen.target].into_iter().chain(&seen.to).map(Path::new) {
            let target = target.parent().filter(|_| widen).unwrap_or(target);
            let port =
                (seen.op == Op::Resolve).then(|| format!(":{}", seen.likely_port.unwrap_or(443)));
            // `$` starts a placeholder.
            let target =
                by_name(target.to_str()?, seen.resolved_from.as_deref()).replace('$', "$$");
            values.push(quoted(&(target + &port.unwrap_or_default())));
        }
        values.dedup();
        let section = self.section(in_flight);
        Some(format!("[{section}] {key} = [{}]", values.join(", ")))
    }
}

/// A JSON string is also a TOML string, and always stays on one line.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// What was blocked during one call.
#[derive(Default)]
pub struct Denials {
    count: u64,
    lines: Vec<Rc<str>>,
    more: bool,
    records_lost: bool,
}

impl Denials {
    pub fn add(&mut self, line: &Rc<str>) {
        self.count += 1;
        if self.more || self.lines.contains(line) {
            return;
        }
        self.more = self.lines.len() == SHOWN;
        self.lines.extend((!self.more).then(|| line.clone()));
    }

    pub fn note_loss(&mut self) {
        self.records_lost = true;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn text(&self) -> Option<String> {
        let plural = match self.count {
            0 => return None,
            1 => "",
            _ => "s",
        };
        let mut text = format!("mcpbox blocked {} operation{plural} during this call:", self.count);
        for line in &self.lines {
            let _ = write!(text, "\n- {line}");
        }
        if self.more {
            text.push_str("\n- and others: see `mcpbox log --verdict blocked`");
        }
        if self.records_lost {
            text.push_str("\nSome records were lost, so this list may be incomplete.");
        }
        Some(text)
    }
}

/// The server chose the name, so it is quoted, escaped and cut.
pub fn shown(name: &str) -> String {
    let cut: String = name.chars().take(SHOWN_LENGTH).collect();
    let ellipsis = if cut.len() < name.len() { "..." } else { "" };
    format!("{}{ellipsis}", printable(&quoted(&cut)))
}

pub fn too_wide(root: &Path) -> String {
    format!(
        "the client's root {} grants nothing, because it is the home folder or holds it. Open a \
         project's folder, or pass --read or --write",
        shown(&root.to_string_lossy())
    )
}

pub fn unresolved(whose: &str) -> String {
    format!(
        "the file system did not answer within {} s, so the paths of {whose} grant nothing",
        RESOLVE_LIMIT.as_secs()
    )
}

pub fn describe(operation: &Operation, denial: Option<&Denial>) -> String {
    let mut line = format!("{} {}", operation.op, shown(&operation.target));
    if let Some(to) = &operation.to {
        let _ = write!(line, " to {}", shown(to));
    }
    let reason = denial.map_or("this engine cannot hold that grant", Denial::reason);
    let _ = write!(line, ": {reason} (rule {})", operation.rule.as_deref().unwrap_or_default());
    if operation.attribution == Some(Attribution::Ambiguous) {
        line.push_str(", perhaps for another call that ran at the same time");
    }
    // A model is not invited to ask for the user's secrets; the log still has that line.
    let fix = operation.fix.as_ref().filter(|fix| fix.len() <= 2 * SHOWN_LENGTH);
    let is_ordinary = denial <= Some(&Denial::PrivateAddress) || denial == Some(&Denial::Socket);
    if let Some(fix) = fix.filter(|_| is_ordinary) {
        let _ = write!(line, ". The user can allow it with: {}", printable(fix));
    } else if denial == Some(&Denial::NoGrant) && operation.has_raw_bytes() {
        line.push_str(". The name is not UTF-8, so the user can only grant a folder above it");
    }
    line
}
