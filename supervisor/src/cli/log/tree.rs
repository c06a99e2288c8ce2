//! Gathers a run's records into branches, holding only a bounded window of them.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mcpbox_records::filter::Filter;
use mcpbox_records::reader::Envelope;
use mcpbox_records::record::{
    CallRef, CallStart, Detection, Op, Operation, Phase, ToolSeen, Verdict,
};
use serde_json::from_slice;

use super::describe;
use super::inspected::{self, Sightings};
use crate::cli::terminal::{BOLD, DIM, PLAIN, Span, Terminal, WARNING};

/// How long `--follow` waits for a call's result before it shows the call without one.
pub const WAIT_LIMIT: Duration = Duration::from_millis(500);
const MAX_BRANCHES: usize = 1024;
const MAX_BYTES: usize = 4 << 20;
const MAX_HOSTS: usize = 64;
/// In one branch, unless quiet denials were asked for.
const QUIET_SHOWN: usize = 3;

pub struct Screen {
    pub terminal: Terminal,
    zone: TimeZone,
    /// The run whose heading was printed last.
    run: Option<String>,
    is_blank: bool,
}

impl Screen {
    pub fn new() -> Self {
        Self { terminal: Terminal::new(), zone: TimeZone::system(), run: None, is_blank: true }
    }

    /// Sets what follows apart from what came before.
    pub fn begin_block(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_blank) { Ok(()) } else { self.terminal.line("", &[]) }
    }

    pub fn date_and_time(&self, time: Timestamp) -> Span {
        (DIM, self.zone.to_datetime(time).strftime("%F %T ").to_string())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Call(u64),
    Phase(Phase),
    Installer,
    Tools,
    Nobody,
}

struct Branch {
    owner: Owner,
    time: Timestamp,
    title: Vec<Span>,
    outcome: Option<Span>,
    /// A call whose result has not been read.
    open: bool,
    leaves: Vec<Span>,
    /// How many of its quiet denials came up for folding.
    quiet: usize,
    /// The filter chose one of its records. The others only give that one its context.
    chosen: bool,
    since: Instant,
}

impl Branch {
    /// Adds the lines of a chosen record, and returns the memory that they take.
    fn grow(&mut self, leaves: &[Span]) -> usize {
        self.chosen = true;
        self.leaves.extend_from_slice(leaves);
        bytes(leaves)
    }

    fn grow_unless_folded(&mut self, leaves: &[Span], may_fold: bool) -> usize {
        self.quiet += usize::from(may_fold);
        self.grow(if may_fold && self.quiet > QUIET_SHOWN { &[] } else { leaves })
    }
}

pub struct Tree {
    run: String,
    heading: Span,
    /// The command, the policy and the warnings.
    preamble: Vec<Span>,
    chosen: bool,
    printed: bool,
    day: jiff::civil::Date,
    branches: VecDeque<Branch>,
    leaf_bytes: usize,
    /// What the latest branch of tools stands for.
    sightings: Sightings,
    /// How many operations the latest branch of an installer stands for, and the hosts among them.
    installer: (u64, BTreeSet<String>),
    end: Option<(Timestamp, Span)>,
}

impl Tree {
    pub fn new(first: &Envelope, screen: &Screen) -> Self {
        let start = screen.zone.to_datetime(first.time);
        let time = start.strftime("%F %T");
        Self {
            run: first.run.clone(),
            heading: (BOLD, format!("{}  run {}  {time}", first.server, first.run)),
            preamble: Vec::new(),
            chosen: false,
            printed: false,
            day: start.date(),
            branches: VecDeque::new(),
            leaf_bytes: 0,
            sightings: Sightings::default(),
            installer: Default::default(),
            end: first.stands_alone().then(|| (first.time, (DIM, "outside any run".into()))),
        }
    }

    /// With `--tool`, an operation that several calls share shows only under that tool's.
    pub fn add(
        &mut self,
        record: &Envelope,
        line: &[u8],
        chosen: bool,
        filter: &Filter,
    ) -> serde_json::Result<()> {
        let time = record.time;
        match (record.kind.as_str(), record.calls.first()) {
            ("run_start", _) => self.preamble = describe::run_start(&from_slice(line)?),
            ("run_end", _) => self.end = Some((time, describe::run_end(&from_slice(line)?))),
            ("call", Some(call)) => {
                let CallStart { args, ruling, .. } = from_slice(line)?;
                let args = describe::arguments(&args);
                let branch = self.push(Owner::Call(call.n), time, call_title(call, args));
                (branch.open, branch.chosen) = (true, chosen);
                // Also as context: it is why the result says `refused`.
                branch.leaves.extend(ruling.as_ref().map(inspected::ruling));
                self.leaf_bytes += bytes(&branch.leaves);
            }
            ("result", Some(call)) => {
                let outcome = describe::outcome(&from_slice(line)?);
                let branch = self.branch_of(call, time);
                (branch.open, branch.outcome) = (false, Some(outcome));
                branch.chosen |= chosen;
            }
            ("file" | "exec" | "net" | "http" | "syscall", _) if chosen => {
                self.operation(time, &from_slice(line)?, filter)
            }
            ("tool_seen", _) if chosen => self.tool_seen(time, &from_slice(line)?),
            ("tool_changed", _) if chosen => {
                self.notice(time, inspected::tool_changed(&from_slice(line)?, &record.server))
            }
            ("detection", _) if chosen => self.detection(time, &from_slice(line)?),
            ("change", _) if chosen => {
                self.notice(time, vec![describe::change(&from_slice(line)?)])
            }
            ("package", _) if chosen && !filter.types.is_empty() => {
                self.notice(time, describe::package(&from_slice(line)?))
            }
            ("peer", _) if chosen => self.peer(time, describe::peer(&from_slice(line)?)),
            ("lost", _) if chosen => self.notice(time, vec![describe::lost(&from_slice(line)?)]),
            _ => return Ok(()),
        }
        self.chosen |= chosen;
        Ok(())
    }

    fn operation(&mut self, time: Timestamp, operation: &Operation, filter: &Filter) {
        let (leaves, tool) = (describe::operation(operation), filter.tool.as_deref());
        let is_harmless =
            matches!(operation.verdict, Verdict::Allowed | Verdict::Failed | Verdict::Quiet);
        let is_asked_for =
            filter.target.is_some() || filter.rule.is_some() || !filter.verdicts.is_empty();
        if operation.installer {
            return self.installer(
                time,
                operation,
                if is_harmless && !is_asked_for { &[] } else { &leaves },
            );
        }
        let is_probe = operation.verdict == Verdict::Quiet && operation.op != Op::Syscall;
        let may_fold = is_probe && filter.verdicts.is_empty();
        for call in operation.calls.iter().filter(|call| tool.is_none_or(|it| it == call.tool)) {
            self.leaf_bytes += self.branch_of(call, time).grow_unless_folded(&leaves, may_fold);
        }
        if operation.calls.is_empty() {
            let owner = Owner::Phase(operation.phase);
            let title = || vec![(BOLD, describe::name(operation.phase))];
            self.leaf_bytes += match self.branches.back_mut().filter(|last| last.owner == owner) {
                Some(last) => last.grow_unless_folded(&leaves, may_fold),
                None => self.push(owner, time, title()).grow_unless_folded(&leaves, may_fold),
            };
        }
    }

    /// An installer's work is one line, with what was denied beneath it.
    fn installer(&mut self, time: Timestamp, operation: &Operation, leaves: &[Span]) {
        let index =
            self.branches.iter().rposition(|it| it.owner == Owner::Installer).unwrap_or_else(
                || {
                    self.installer = Default::default();
                    self.push(Owner::Installer, time, Vec::new());
                    self.branches.len() - 1
                },
            );
        let (count, hosts) = &mut self.installer;
        *count = count.saturating_add(operation.count);
        let is_reached = operation.op == Op::Connect && operation.verdict == Verdict::Allowed;
        hosts.extend((is_reached && hosts.len() < MAX_HOSTS).then(|| operation.target_by_name()));
        self.branches[index].title = describe::installer(*count, hosts);
        self.leaf_bytes += self.branches[index].grow(leaves);
    }

    /// It goes under the heading, unless that is out.
    fn peer(&mut self, time: Timestamp, line: Span) {
        match self.printed || self.preamble.len() > MAX_BRANCHES {
            true => self.notice(time, vec![line]),
            false => self.preamble.push(line),
        }
    }

    /// The tools seen between two calls share one branch.
    fn tool_seen(&mut self, time: Timestamp, seen: &ToolSeen) {
        let is_bound = |it: &Branch| matches!(it.owner, Owner::Tools | Owner::Call(_));
        let last = self.branches.iter().rposition(is_bound);
        let index =
            last.filter(|&it| self.branches[it].owner == Owner::Tools).unwrap_or_else(|| {
                self.sightings = Sightings::default();
                self.push(Owner::Tools, time, Vec::new());
                self.branches.len() - 1
            });
        self.sightings.add(seen);
        self.branches[index].title = self.sightings.title();
        self.leaf_bytes += self.branches[index].grow(&inspected::tool_seen(seen));
    }

    fn detection(&mut self, time: Timestamp, detection: &Detection) {
        let lines = inspected::detection(detection);
        match detection.calls.first() {
            Some(call) => self.leaf_bytes += self.branch_of(call, time).grow(&lines),
            None => self.notice(time, lines),
        }
    }

    /// The first line is the title.
    fn notice(&mut self, time: Timestamp, mut lines: Vec<Span>) {
        let title = lines.drain(..1).collect();
        self.leaf_bytes += self.push(Owner::Nobody, time, title).grow(&lines);
    }

    /// A call that has left the window gets a second branch.
    fn branch_of(&mut self, call: &CallRef, time: Timestamp) -> &mut Branch {
        let owner = Owner::Call(call.n);
        match self.branches.iter().rposition(|branch| branch.owner == owner) {
            Some(index) => &mut self.branches[index],
            None => self.push(owner, time, call_title(call, " (continued)".into())),
        }
    }

    fn push(&mut self, owner: Owner, time: Timestamp, title: Vec<Span>) -> &mut Branch {
        self.branches.push_back_mut(Branch {
            owner,
            time,
            title,
            outcome: None,
            open: false,
            leaves: Vec::new(),
            quiet: 0,
            chosen: false,
            since: Instant::now(),
        })
    }

    pub fn print_overflow(&mut self, screen: &mut Screen) -> io::Result<()> {
        while self.branches.len() > MAX_BRANCHES || self.leaf_bytes > MAX_BYTES {
            self.print_oldest("…", screen)?;
        }
        Ok(())
    }

    /// Prints all but recent open calls and what follows them. Returns whether any are left.
    pub fn print_ready(&mut self, screen: &mut Screen) -> io::Result<bool> {
        if self.chosen && !self.printed {
            self.print_heading(screen)?;
        }
        while self.branches.front().is_some_and(|it| !it.open || it.since.elapsed() >= WAIT_LIMIT) {
            self.print_oldest("running", screen)?;
        }
        Ok(!self.branches.is_empty())
    }

    pub fn finish(mut self, live: bool, screen: &mut Screen) -> io::Result<()> {
        while !self.branches.is_empty() {
            self.print_oldest(if live { "running" } else { "no result" }, screen)?;
        }
        if !self.chosen {
            return Ok(());
        }
        self.print_heading(screen)?;
        let last = match self.end.take() {
            Some((time, end)) => vec![self.clock(time, screen), end],
            None if live => vec![(DIM, "still running".into())],
            None => vec![(WARNING, "no end was recorded: mcpbox crashed or was killed".into())],
        };
        screen.terminal.line("└─ ", &last)
    }

    fn print_heading(&mut self, screen: &mut Screen) -> io::Result<()> {
        if screen.run.as_ref() == Some(&self.run) {
            return Ok(());
        }
        screen.run = Some(self.run.clone());
        screen.begin_block()?;
        let again = if self.printed { " (continued)" } else { "" };
        self.printed = true;
        screen.terminal.line("", &[self.heading.clone(), (DIM, again.into())])?;
        self.preamble.drain(..).try_for_each(|line| screen.terminal.line("│  ", &[line]))
    }

    fn print_oldest(&mut self, if_open: &str, screen: &mut Screen) -> io::Result<()> {
        let Some(branch) = self.branches.pop_front() else { return Ok(()) };
        self.leaf_bytes -= bytes(&branch.leaves);
        if !branch.chosen {
            return Ok(());
        }
        self.print_heading(screen)?;
        let mut title = vec![self.clock(branch.time, screen)];
        title.extend(branch.title);
        let outcome = branch.outcome.or_else(|| branch.open.then(|| (DIM, if_open.into())));
        title.extend(outcome.map(|(style, text)| (style, format!("  {text}"))));
        screen.terminal.line("├─ ", &title)?;
        let folded = branch.quiet.saturating_sub(QUIET_SHOWN);
        let rest = format!("quiet   and {folded} more, which --verdict quiet shows");
        let mut leaves = branch.leaves.into_iter().chain((folded > 0).then_some((DIM, rest)));
        leaves.try_for_each(|leaf| screen.terminal.line("│    ", &[leaf]))
    }

    /// Has the date too, once the run has outlasted its first day.
    fn clock(&self, time: Timestamp, screen: &Screen) -> Span {
        let time = screen.zone.to_datetime(time);
        (DIM, time.strftime(if time.date() == self.day { "%T " } else { "%F %T " }).to_string())
    }
}

fn call_title(call: &CallRef, detail: String) -> Vec<Span> {
    vec![(PLAIN, format!("call {} ", call.n)), (BOLD, call.tool.clone()), (PLAIN, detail)]
}

fn bytes(spans: &[Span]) -> usize {
    spans.iter().map(|span| size_of::<Span>() + span.1.len()).sum()
}
