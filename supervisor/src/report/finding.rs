//! What in a record needs a person's attention, and what to do about it.

use std::fmt;

use mcpbox_base::text::cut;
use mcpbox_records::evicted;
use mcpbox_records::jobs::Pinning;
use mcpbox_records::record::{CallStart, Detection, Event, Operation, RunStart, Verdict};
use mcpbox_records::words::{command_line, evicted_runs, eviction, name};
use serde::Serialize;

const MAX_TEXT: usize = 1024;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    /// An operation or a call was refused
    Blocked,
    /// Audit mode let through what the policy denies
    Audited,
    /// A definition looks poisoned
    Poisoned,
    /// A tool differs from its pin, or has none
    Changed,
    /// Records are missing
    Lost,
    /// A server ran outside the sandbox
    Unconfined,
    #[value(skip)]
    Warned,
}

impl Concern {
    pub const ALL: [Self; 7] = [
        Self::Blocked,
        Self::Audited,
        Self::Poisoned,
        Self::Changed,
        Self::Lost,
        Self::Unconfined,
        Self::Warned,
    ];

    pub(super) fn meaning(self) -> &'static str {
        match self {
            Self::Blocked => "An MCP server was refused an operation or a call",
            Self::Audited => "Audit mode let through what the policy denies",
            Self::Poisoned => "A definition that an MCP server gave looks poisoned",
            Self::Changed => "A tool's definition differs from its pin, or has none",
            Self::Lost => "Records are missing, so the report may be incomplete",
            Self::Unconfined => "An MCP server ran outside the sandbox",
            Self::Warned => "Something was let through with a warning",
        }
    }

    fn of(verdict: Verdict) -> Option<Self> {
        match verdict {
            Verdict::Blocked => Some(Self::Blocked),
            Verdict::Audited => Some(Self::Audited),
            Verdict::Warned => Some(Self::Warned),
            Verdict::Allowed | Verdict::Failed | Verdict::Quiet => None,
        }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// It reads "`action` `subject`: `detail`". Only `action` and `advice` are mcpbox's own words.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub concern: Concern,
    /// Empty if it is about the whole job.
    pub server: String,
    pub action: String,
    pub subject: String,
    pub detail: Option<String>,
    /// The tool whose call it happened in, if only one can have.
    pub tool: Option<String>,
    pub rule: Option<String>,
    pub advice: &'static str,
    /// The policy lines or the command that `advice` ends by pointing to.
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(concern: Concern, action: &str, subject: &str, advice: &'static str) -> Self {
        let (action, subject) = (action.into(), cut(subject, MAX_TEXT).into());
        let (detail, tool, rule, fix) = (None, None, None, None);
        Self { concern, server: String::new(), action, subject, detail, tool, rule, advice, fix }
    }

    pub fn detail(self, detail: &str) -> Self {
        Self { detail: short(detail), ..self }
    }

    /// A fix is whole or absent, since a part of a path could grant more than the path.
    pub fn fix(self, fix: &str) -> Self {
        Self { fix: (fix.len() <= 16 * MAX_TEXT).then(|| fix.into()), ..self }
    }

    pub fn unconfined(command: &[String], why: &str) -> Self {
        let advice = "Its files, programs and hosts were neither limited nor recorded. Start it \
            directly, on a host where mcpbox can confine it:";
        Self::new(Concern::Unconfined, "command", &command_line(command), advice)
            .detail(why)
            .fix("mcpbox doctor")
    }

    pub fn unwatched(why: &str) -> Self {
        let advice = "Run the job where it can be traced, or start its servers with mcpbox exec.";
        Self::new(Concern::Unconfined, "servers, perhaps:", why, advice)
    }

    pub fn missing(server: &str) -> Self {
        let advice = "If it ran, it was not detected. Give its script or program with --server.";
        Self::new(Concern::Unconfined, "expected server", server, advice)
            .detail("did not run under guard")
    }

    /// Gives the advice for a tool that differs from its pin.
    fn with_review_advice(self, server: &str, tool: &str, pinning: &Pinning) -> Self {
        if pinning.has_file {
            return self.with_pin_advice(pinning);
        }
        let advice = "Review the change before you approve it:";
        Self { advice, ..self }.fix(&shell(&["mcpbox", "tools", "diff", server, tool]))
    }

    fn with_pin_advice(self, pinning: &Pinning) -> Self {
        let advice = "Run the job with --update-pins, review the pins file, and commit it:";
        let words = Vec::from_iter(pinning.update.iter().map(String::as_str));
        Self { advice, ..self }.fix(&shell(&words))
    }

    pub fn of_log(run: &str, problem: &str) -> Self {
        Self::new(Concern::Lost, "log of run", run, "Check the log with:")
            .detail(problem)
            .fix(&format!("mcpbox log verify --run {run}"))
    }

    pub fn unenforced(warning: &str) -> Self {
        Self::new(Concern::Warned, "at the start,", warning, "See what this host can enforce:")
            .fix("mcpbox doctor")
    }

    /// The loss of these logs, and the denials that are still known of.
    pub fn in_evicted(summary: &evicted::Summary) -> Vec<(Self, u64)> {
        let (runs, evicted) = (&summary.runs, &summary.runs.contents);
        let advice = "Check the free space on the disk, and max_total_size.";
        let loss = Self::new(Concern::Lost, "log of", &evicted_runs(evicted, &runs.run), advice);
        let denials = summary.denials.iter().filter_map(|kept| {
            let evicted::Repeated { denial, count } = &kept.contents;
            let concern = match &*denial.op {
                "tool_changed" => Concern::Changed,
                "tool_seen" if denial.rule.as_deref() == Some("poisoned") => Concern::Poisoned,
                "tool_seen" => return None,
                _ => Concern::of(denial.verdict)?,
            };
            let advice = "Its log was evicted, and only this is left.";
            let finding = Self::new(concern, &denial.op, &denial.target, advice);
            Some((Self { tool: denial.tool.clone(), rule: denial.rule.clone(), ..finding }, *count))
        });
        denials.chain([(loss.detail(&eviction(evicted)), 1)]).collect()
    }

    /// Each finding in a record, with how many times it counts.
    pub fn in_event(event: &Event, server: &str, pinning: &Pinning) -> Vec<(Self, u64)> {
        let once = |finding: Option<Self>| Vec::from_iter(finding.map(|it| (it, 1)));
        match event {
            Event::RunStart(start) => of_start(start).map(|it| (it, 1)).collect(),
            Event::File(it) | Event::Exec(it) | Event::Net(it) | Event::Http(it) => {
                Vec::from_iter(of_operation(it).map(|finding| (finding, it.count)))
            }
            Event::Call(call) => once(of_call(call, server, pinning)),
            Event::Detection(detection) => once(of_detection(detection, server)),
            Event::ToolChanged(change) => {
                let (verdict, fields) = (name(change.verdict), change.fields.join(", "));
                let finding = Self::new(Concern::Changed, "tool", &change.tool, "")
                    .detail(&format!("{verdict}, differs in {fields}"));
                once(Some(finding.with_review_advice(server, &change.tool, pinning)))
            }
            Event::ToolSeen(seen) if pinning.is_required && seen.status == "new" => {
                let finding = Self::new(Concern::Changed, "tool", &seen.tool, "");
                once(Some(finding.detail("has no pin").with_pin_advice(pinning)))
            }
            Event::Lost(lost) => {
                let advice = "Check the free space on the disk, and the log's size limit.";
                let finding = Self::new(Concern::Lost, "records, to", &lost.reason, advice);
                vec![(finding, lost.count)]
            }
            Event::RunEnd(end) => once(end.error.as_ref().map(|error| {
                let advice = "The server was stopped, or never started.";
                Self::new(Concern::Warned, "mcpbox failed with", error, advice)
            })),
            Event::Syscall(it) if it.verdict == Verdict::Blocked => {
                let advice =
                    "If the server needs more processes, raise max_processes in its policy.";
                vec![(Self::new(Concern::Blocked, "syscall", &it.target, advice), it.count)]
            }
            Event::Result(_)
            | Event::ToolSeen(_)
            | Event::Syscall(_)
            | Event::Change(_)
            | Event::Package(_)
            | Event::Peer(_) => Vec::new(),
        }
    }
}

fn short(text: &str) -> Option<String> {
    Some(cut(text, MAX_TEXT).into())
}

/// A command that is safe to paste, whatever a server has put in its words.
fn shell(words: &[&str]) -> String {
    shlex::try_join(words.iter().copied()).unwrap_or_default()
}

fn of_start(start: &RunStart) -> impl Iterator<Item = Finding> {
    let unconfined = (start.landlock_abi == 0)
        .then(|| Finding::unconfined(&start.command, "only its messages were inspected"));
    let unrecorded = (start.landlock_abi > 0 && start.recorder == "none")
        .then(|| Finding::unenforced("no recorder: files, programs and hosts are not in the log"));
    let warnings = start.warnings.iter().map(|warning| Finding::unenforced(warning));
    unconfined.into_iter().chain(unrecorded).chain(warnings)
}

fn of_operation(operation: &Operation) -> Option<Finding> {
    let concern = Concern::of(operation.verdict)?;
    let command = operation.denial.as_ref().map(|id| shell(&["mcpbox", "allow", id]));
    let fix = command.as_ref().or(operation.fix.as_ref());
    let advice = match (operation.rule.as_deref().unwrap_or_default(), fix) {
        ("secrets", Some(_)) => "This path holds secrets. Only if the server must have them:",
        ("runs-code", Some(_)) => {
            "Writing here can run code outside the sandbox. Only if the server must:"
        }
        ("not-named", Some(_)) => {
            "Only a call that names this file may write it. If the server must do so unasked:"
        }
        ("home-link", _) => "A new file here would hide the user's own. Grant the real path.",
        _ if command.is_some() => "To allow it, run:",
        (_, Some(_)) => "To allow it, add to the policy:",
        ("mcpbox", None) => "No policy opens mcpbox's own files. Find out why the server tried.",
        ("mask" | "malformed" | "credential", None) => {
            "No policy allows such a request. Find out why the server made it."
        }
        ("grant-root", None) => "No policy lets a server redirect a path that the policy names.",
        ("landlock", None) => "This engine cannot hold that grant. Grant it in the server section.",
        _ if operation.truncated => "The path is too long to judge. Use a shorter one.",
        ("no-grant", None) if operation.has_raw_bytes() => {
            "No policy can spell a name that is not UTF-8. Rename it, or grant a folder above it."
        }
        (
            "no-grant" | "private-address" | "secrets" | "runs-code" | "not-named" | "unix-socket"
            | "",
            None,
        ) => "To allow it, name it in the policy.",
        _ => "That rule beats every grant. To allow this, narrow the rule or remove it.",
    };
    let to: String = operation.to.iter().map(|to| format!(" -> {to}")).collect();
    let subject = format!("{}{to}", operation.subject());
    let mut finding = Finding::new(concern, &name(operation.op), &subject, advice);
    finding.rule = operation.rule.as_deref().and_then(short);
    let tool = operation.calls.first().map(|call| &call.tool);
    let is_certain = |tool: &&String| operation.calls.iter().all(|call| call.tool == **tool);
    finding.tool = tool.filter(is_certain).and_then(|tool| short(tool));
    Some(match fix {
        Some(fix) => finding.fix(fix),
        None => finding,
    })
}

fn of_call(call: &CallStart, server: &str, pinning: &Pinning) -> Option<Finding> {
    let (ruling, tool) = (call.ruling.as_ref()?, &call.calls.first()?.tool);
    let concern = Concern::of(ruling.verdict)?;
    let new = |advice| Finding::new(concern, "call to", tool, advice);
    let finding = match &*ruling.rule {
        "poisoned" => new("See what the scan found:").fix(&sightings(server)),
        "changed" => new("").with_review_advice(server, tool, pinning),
        "tool-name" => new("No policy allows this name. Correct the caller."),
        "mask" => new("Its arguments held a mask in place of a secret. Correct the caller."),
        "unlisted" => new("Find out why the server does not list its tools."),
        _ => new("If this call should go through, change the rule that decided."),
    };
    // The rest of a reason is advice, in words for the model.
    let reason = ruling.reason.split(". The user can").next().unwrap_or_default();
    Some(Finding { rule: short(&ruling.rule), ..finding.detail(&reason.replace('`', "'")) })
}

fn of_detection(detection: &Detection, server: &str) -> Option<Finding> {
    let Detection { category, detail, tool, severity, field, excerpt, verdict, .. } = detection;
    let Some(severity) = severity else {
        let advice = match &**category {
            "trust" => "Its calls are often refused. Look at what was blocked.",
            "policy" => "If the server should be able to ask this, change the policy.",
            _ => "The server's list breaks the protocol's rules or a limit. Tell its makers.",
        };
        let finding = Finding::new(Concern::of((*verdict)?)?, "message,", detail, advice);
        return Some(Finding { rule: short(category), ..finding });
    };
    let (action, subject) = match tool {
        Some(tool) => ("tool", &**tool),
        None => ("definition of", detail.strip_prefix("found in ").unwrap_or(detail)),
    };
    let advice = "Stop using the server, unless this text is harmless. Read every finding with:";
    let [field, excerpt] = [field, excerpt].map(|it| it.as_deref().unwrap_or_default());
    let disposition = if *verdict == Some(Verdict::Blocked) { "hidden" } else { "let through" };
    let finding = Finding::new(Concern::Poisoned, action, subject, advice)
        .detail(&format!("{disposition}; {} {category} in {field}: {excerpt}", name(severity)));
    Some(finding.fix(&sightings(server)))
}

fn sightings(server: &str) -> String {
    shell(&["mcpbox", "log", "--server", server, "--type", "detection"])
}
