//! Streams the logs as batches of operations, each with the calls that may have made them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use mcpbox_records::reader::{Envelope, Line};
use mcpbox_records::record::{CallRef, CallStart, Lost, Op, Operation, Phase, Verdict};
use serde_json::Value;

use super::history::{self, History, Run};
use super::machine::Machine;
use super::need::Need;
use super::requests::Request;

/// These bound the memory that a log of any length takes.
const MAX_WAITING: usize = 8192;
const MAX_OPEN: usize = 2048;
const MAX_TOOLS: usize = 4096;
const MAX_REGISTRIES: usize = 256;
/// An operation can follow its call's result.
const ENDED_KEPT: usize = 128;

pub struct Call {
    pub tool: String,
    pub args: Value,
    overlapped: Cell<bool>,
}

pub struct Work<'a> {
    pub run: &'a Run,
    pub phase: Phase,
    /// Several if the recorder could not tell which of them it was.
    pub calls: Vec<Rc<Call>>,
    pub needs: BTreeSet<Need>,
    pub requests: BTreeSet<Request>,
}

impl Work<'_> {
    /// The names that it created.
    pub fn made(&self) -> impl Iterator<Item = &Path> {
        self.needs.iter().filter(|need| need.op == Op::Create && need.is_done()).map(Need::path)
    }

    pub fn has_overlap(&self) -> bool {
        self.calls.iter().any(|call| call.overlapped.get())
    }
}

#[derive(Default)]
pub struct Tally {
    pub tools: BTreeMap<String, ToolTally>,
    pub has_shared_work: bool,
    pub lost: u64,
    pub damaged: u64,
}

#[derive(Default)]
pub struct ToolTally {
    pub calls: u64,
    pub refused: u64,
    /// Whether one of its calls overlapped no other.
    pub ran_alone: bool,
}

pub fn read(history: &History, machine: &Machine, mut each: impl FnMut(&Work)) -> Result<Tally> {
    let mut tally = Tally::default();
    for run in &history.runs {
        let Some(mut reader) = history::open(&run.log)? else { continue };
        let (open, ended, waiting, registries) = Default::default();
        let (tally, each) = (&mut tally, &mut each);
        let mut batches =
            Batches { run, machine, open, ended, waiting, needs: 0, registries, tally, each };
        let failure = || format!("cannot read {}", run.log.display());
        while let Some(line) = reader.next_line().with_context(failure)? {
            let is_sound = match line {
                Line::Record(envelope, bytes) => batches.add(&envelope, bytes).is_ok(),
                Line::Newer(_) | Line::Damaged => false,
                Line::Torn => break,
            };
            batches.tally.damaged += u64::from(!is_sound);
        }
        batches.hand_over(|_| true);
    }
    Ok(tally)
}

struct Batches<'a> {
    run: &'a Run,
    machine: &'a Machine,
    open: BTreeMap<u64, Rc<Call>>,
    ended: VecDeque<(u64, Rc<Call>)>,
    /// By whether it is start-up, and by the calls' numbers.
    waiting: BTreeMap<(bool, Vec<u64>), Work<'a>>,
    needs: usize,
    /// The hosts that the installer was let reach.
    registries: BTreeSet<String>,
    tally: &'a mut Tally,
    each: &'a mut dyn FnMut(&Work),
}

impl Batches<'_> {
    fn add(&mut self, envelope: &Envelope, bytes: &[u8]) -> serde_json::Result<()> {
        match (&*envelope.kind, envelope.calls.first()) {
            ("call", Some(call)) => self.begin(call, serde_json::from_slice(bytes)?),
            ("result", Some(call)) => self.end(call.n),
            ("file" | "exec" | "net" | "http", _) => self.operation(serde_json::from_slice(bytes)?),
            ("lost", _) => {
                let Lost { count, .. } = serde_json::from_slice(bytes)?;
                self.tally.lost = self.tally.lost.saturating_add(count);
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, call: &CallRef, start: CallStart) {
        let is_refused = start.ruling.is_some_and(|ruling| ruling.verdict == Verdict::Blocked);
        let tools = &mut self.tally.tools;
        if tools.len() < MAX_TOOLS || tools.contains_key(&call.tool) {
            let tool = tools.entry(call.tool.clone()).or_default();
            *(if is_refused { &mut tool.refused } else { &mut tool.calls }) += 1;
        }
        if is_refused {
            return;
        }
        // Any but the oldest has overlapped already.
        let oldest = self.open.values().next().inspect(|other| other.overlapped.set(true));
        let overlapped = Cell::new(oldest.is_some());
        let opened = Call { tool: call.tool.clone(), args: start.args, overlapped };
        self.open.insert(call.n, Rc::new(opened));
        if self.open.len() > MAX_OPEN {
            self.open.pop_first();
        }
    }

    fn end(&mut self, n: u64) {
        let Some(call) = self.open.remove(&n) else { return };
        if let Some(tool) = self.tally.tools.get_mut(&call.tool) {
            tool.ran_alone |= !call.overlapped.get();
        }
        self.ended.push_front((n, call));
        self.ended.truncate(ENDED_KEPT);
        self.hand_over(|calls| calls.contains(&n));
    }

    /// A failure has no rule, so an installer's is known only by its host.
    fn is_installers(&mut self, operation: &Operation) -> bool {
        let target = operation.target_by_name();
        let host = host_of(&target);
        let is_registry = operation.rule.as_deref() == Some("registry");
        if is_registry && self.registries.len() < MAX_REGISTRIES {
            self.registries.insert(host.into());
        }
        let has_failed = operation.verdict == Verdict::Failed && operation.phase == Phase::Startup;
        is_registry || (has_failed && self.registries.contains(host))
    }

    fn operation(&mut self, mut operation: Operation) {
        if self.is_installers(&operation) {
            return;
        }
        for name in [&mut operation.target].into_iter().chain(&mut operation.to) {
            self.machine.move_to_latest_package(name, self.run);
        }
        let (phase, named) = (operation.phase, std::mem::take(&mut operation.calls));
        let is_crowded = operation.more_calls > 0;
        let request = Request::of(&operation);
        let needs = if operation.op == Op::Request { Vec::new() } else { Need::of(operation) };
        if needs.is_empty() && request.is_none() {
            return;
        }
        let mut calls: BTreeMap<_, _> = named.iter().map(|call| (call.n, &call.tool)).collect();
        if is_crowded {
            // The record names a call of each tool, and the others are still open.
            let is_alike = |call: &Call| named.iter().any(|named| named.tool == call.tool);
            let others = self.open.iter().filter(|(_, call)| is_alike(call));
            calls.extend(others.map(|(n, call)| (*n, &call.tool)));
        }
        self.tally.has_shared_work |= calls.len() > 1;
        let find = |(n, tool): (&u64, &&String)| {
            let ended = || self.ended.iter().find(|(its, _)| its == n).map(|(_, call)| call);
            self.open.get(n).or_else(ended).cloned().unwrap_or_else(|| {
                let tool = (*tool).clone();
                Rc::new(Call { tool, args: Value::Null, overlapped: Cell::new(true) })
            })
        };
        let key = (phase == Phase::Startup, calls.keys().copied().collect());
        let work = self.waiting.entry(key).or_insert_with(|| {
            self.needs += calls.len();
            let calls = calls.iter().map(find).collect();
            Work { run: self.run, phase, calls, needs: BTreeSet::new(), requests: BTreeSet::new() }
        });
        self.needs += needs.into_iter().filter(|need| work.needs.insert(need.clone())).count();
        self.needs += usize::from(request.is_some_and(|it| work.requests.insert(it)));
        if self.needs > MAX_WAITING {
            self.hand_over(|_| true);
        }
    }

    fn hand_over(&mut self, is_due: impl Fn(&[u64]) -> bool) {
        self.waiting.retain(|(_, calls), work| {
            let is_due = is_due(calls);
            if is_due {
                self.needs -= work.needs.len() + work.requests.len() + work.calls.len();
                drop_look_ups(&mut work.needs);
                (self.each)(work);
            }
            !is_due
        });
    }
}

/// A look-up that led to a connection shares its disposition, so a blocked one earns the name nothing.
fn drop_look_ups(needs: &mut BTreeSet<Need>) {
    let connections = needs.iter().filter(|need| matches!(need.op, Op::Connect | Op::Send));
    let hosts: BTreeSet<_> = connections.map(|need| host_of(&need.target).to_owned()).collect();
    needs.retain(|need| need.op != Op::Resolve || !hosts.contains(&need.target));
}

fn host_of(target: &str) -> &str {
    target.rsplit_once(':').map_or(target, |(host, _)| host)
}
