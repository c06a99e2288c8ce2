//! Finds the runs of a job or a period, and reads their records one at a time.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpbox_base::text::{plural, printable};
use mcpbox_records::evicted;
use mcpbox_records::filter::Filter;
use mcpbox_records::jobs::{self, Job};
use mcpbox_records::reader::{Envelope, Line, Position, Reader};
use mcpbox_records::record::Event;
use mcpbox_records::store::Store;
use mcpbox_records::verify::{Finding as Check, Verifier};
use serde_json::from_slice;
use ulid::Ulid;

const HOW_TO_RECORD: &str =
    "Run one with `mcpbox guard -- COMMAND`, or set MCPBOX_JOB for `mcpbox exec`";

pub struct Runs<'a> {
    pub state: &'a Path,
    /// A job's ID, or what else was chosen.
    pub id: String,
    pub is_job: bool,
    filter: &'a Filter,
    store: Store,
    /// Absent for a job that was named by hand.
    pub guarded: Option<Job>,
    /// Oldest first: each run's ID and its server's.
    pub runs: Vec<(String, String)>,
    /// Logs that may be this job's, and why they do not say.
    pub unreadable: Vec<(String, String)>,
    /// What is left of its runs whose logs were evicted.
    pub evicted: Vec<evicted::Summary>,
}

/// What keeps a log from being the whole story of its run.
pub enum Flaw {
    StillRunning,
    Incomplete(String),
}

/// The job that began or started a server last.
pub fn latest_job(state: &Path) -> Result<String> {
    let store = Store::new(state);
    let mut unreadable = None;
    let of_last_run = store.runs()?.iter().rev().find_map(|run| match first_record(&store, run) {
        Ok(first) => first.and_then(|first| Some((first.time, first.job?))),
        Err(why) => {
            unreadable.get_or_insert(format!(". {} {why}", store.log(run).display()));
            None
        }
    });
    let guarded = jobs::latest(state)?.map(|job| (job.started, job.id));
    of_last_run.max(guarded).map(|(_, job)| job).with_context(|| {
        let unreadable = unreadable.unwrap_or_default();
        format!("no job is recorded in {}. {HOW_TO_RECORD}{unreadable}", state.display())
    })
}

/// The IDs of the servers that have a log in the job, or had one.
pub fn servers_of(state: &Path, job: &str) -> Result<BTreeSet<String>> {
    let filter = of_job(job);
    let Runs { runs, evicted, .. } = Runs::of(state, &filter)?;
    let evicted = evicted.into_iter().map(|summary| summary.server);
    Ok(runs.into_iter().map(|(_, server)| server).chain(evicted).collect())
}

pub fn of_job(job: &str) -> Filter {
    Filter { job: Some(job.into()), ..Filter::default() }
}

fn describe(Filter { server, since, until, .. }: &Filter) -> String {
    let mut text = server.as_ref().map_or("Every server".into(), |id| format!("Server {id}"));
    text.extend(since.map(|time| format!(" since {time:.0}")));
    text.extend(until.map(|time| format!(" until {time:.0}")));
    text
}

impl<'a> Runs<'a> {
    /// By the filter's job, server and period.
    pub fn of(state: &'a Path, filter: &'a Filter) -> Result<Self> {
        let (store, is_job) = (Store::new(state), filter.job.is_some());
        let id = filter.job.clone().unwrap_or_else(|| describe(filter));
        let guarded = filter.job.as_ref().map(|job| jobs::read(state, job)).transpose()?.flatten();
        let since = guarded.as_ref().map(|job| job.started).or(filter.since);
        let since = since.map_or(0, Timestamp::as_millisecond);
        let overlaps = |first: &Envelope| {
            let written = store.log(&first.run).metadata().and_then(|it| it.modified()).ok();
            let written = written.and_then(|it| Timestamp::try_from(it).ok());
            let is_over = |since| written.is_some_and(|it| it < since);
            filter.until.is_none_or(|until| first.time < until)
                && !filter.since.is_some_and(is_over)
        };
        let is_earlier =
            |run: &str| Ulid::from_string(run).is_ok_and(|it| (it.timestamp_ms() as i64) < since);
        let (mut runs, mut unreadable) = (Vec::new(), Vec::new());
        for run in store.known_runs()? {
            match first_record(&store, &run) {
                Ok(Some(first)) if filter.admits_run(&first) && overlaps(&first) => {
                    runs.push((run, first.server))
                }
                Err(why) if !is_earlier(&run) => unreadable.push((run, why)),
                _ => {}
            }
        }
        let summaries = evicted::files(&store).into_iter();
        let mut evicted: Vec<_> = summaries.flat_map(|it| evicted::Summary::read(&it)).collect();
        evicted.retain(|summary| {
            (!is_job || summary.runs.contents.job == filter.job)
                && filter.server.as_ref().is_none_or(|server| *server == summary.server)
                && filter.is_in_period(summary.runs.time)
        });
        let is_found = is_job || !runs.is_empty() || !evicted.is_empty();
        ensure!(is_found, "no run in {} matches", store.logs.display());
        ensure!(
            guarded.is_some() || !runs.is_empty() || !evicted.is_empty(),
            "no job named \"{}\" is recorded in {}. {HOW_TO_RECORD}{}",
            printable(&id),
            state.display(),
            unreadable
                .last()
                .map(|(run, why)| format!(". {} {why}", store.log(run).display()))
                .unwrap_or_default(),
        );
        Ok(Self { state, id, is_job, filter, store, guarded, runs, unreadable, evicted })
    }

    /// Only `visit` can fail: what is wrong with the log is the result.
    pub fn read(
        &self,
        run: &str,
        visit: &mut dyn FnMut(Timestamp, &Event) -> io::Result<()>,
    ) -> io::Result<Vec<Flaw>> {
        let unreadable = |error| vec![Flaw::Incomplete(format!("cannot be read: {error}"))];
        let mut log = match Reader::open(&self.store.log(run), Position::default()) {
            Ok(log) => log.showing_progress("reading"),
            Err(error) => return Ok(unreadable(error)),
        };
        let (mut damaged, mut newer) = (Lines::default(), Lines::default());
        let (mut is_torn, mut has_ended) = (false, false);
        loop {
            let n = log.position.line + 1;
            match log.next_line() {
                Ok(Some(Line::Record(record, line))) => match event(&record.kind, line) {
                    Some(Ok(event)) => {
                        has_ended |= matches!(event, Event::RunEnd(_));
                        if record.seq == 1 || self.filter.is_in_period(record.time) {
                            visit(record.time, &event)?;
                        }
                    }
                    Some(Err(_)) => damaged.add(n),
                    None => {}
                },
                Ok(Some(Line::Damaged)) => damaged.add(n),
                Ok(Some(Line::Newer(_))) => newer.add(n),
                Ok(Some(Line::Torn)) => break is_torn = true,
                Ok(None) => break,
                Err(error) => return Ok(unreadable(error)),
            }
        }
        let mut problems = Vec::from_iter(damaged.describe("damaged line"));
        problems.extend(newer.describe("line").map(|it| format!("needs a newer mcpbox: it {it}")));
        // A line that cannot be read breaks the chain too.
        if problems.is_empty() {
            problems.extend(self.verify(run));
        }
        if !log.live {
            problems.extend(is_torn.then(|| "has a torn last line".into()));
            problems
                .extend((!has_ended).then(|| "has no end: mcpbox crashed or was killed".into()));
        }
        let running = (log.live && !has_ended).then_some(Flaw::StillRunning);
        Ok(problems.into_iter().map(Flaw::Incomplete).chain(running).collect())
    }

    fn verify(&self, run: &str) -> Option<String> {
        match Verifier::new(&self.store).map(|it| it.check(run, &self.store.log(run))) {
            Ok(Check::Intact(_)) => None,
            Ok(Check::Tampered(problem)) => Some(format!("was tampered with: {problem}")),
            Ok(Check::Unchecked(why)) => Some(format!("could not be verified: {why}")),
            Err(error) => Some(format!("could not be verified: {error:#}")),
        }
    }
}

#[derive(Default)]
struct Lines {
    first: Option<u64>,
    count: u64,
}

impl Lines {
    fn add(&mut self, n: u64) {
        self.first.get_or_insert(n);
        self.count += 1;
    }

    fn describe(&self, noun: &str) -> Option<String> {
        let (count, first) = (plural(self.count, noun), self.first?);
        Some(format!("has {count} that could not be read, from line {first}"))
    }
}

/// Nothing for a run that is only starting, or has just been removed.
fn first_record(store: &Store, run: &str) -> Result<Option<Envelope>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let mut log = match Reader::open(&store.log(run), Position::default()) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return match Verifier::new(store).map(|it| it.check(run, &store.log(run))) {
                Ok(Check::Tampered(_)) => Err("is missing, and its head is still there".into()),
                _ => Ok(None),
            };
        }
        log => log.map_err(unreadable)?,
    };
    let is_live = log.live;
    match log.next_line().map_err(unreadable)? {
        Some(Line::Record(first, _)) if first.kind == "run_start" => Ok(Some(first)),
        Some(Line::Record(first, _)) if first.stands_alone() => Ok(None),
        Some(Line::Newer(version)) => Err(format!("has version {version}: use a newer mcpbox")),
        Some(Line::Torn) | None if is_live => Ok(None),
        Some(Line::Torn) | None => Err("has no whole record".into()),
        Some(_) => Err("has a damaged first line".into()),
    }
}

/// Nothing for a type that a later mcpbox has added.
fn event(kind: &str, line: &[u8]) -> Option<serde_json::Result<Event>> {
    Some(match kind {
        "run_start" => from_slice(line).map(Event::RunStart),
        "run_end" => from_slice(line).map(Event::RunEnd),
        "call" => from_slice(line).map(Event::Call),
        "result" => from_slice(line).map(Event::Result),
        "file" => from_slice(line).map(Event::File),
        "exec" => from_slice(line).map(Event::Exec),
        "net" => from_slice(line).map(Event::Net),
        "http" => from_slice(line).map(Event::Http),
        "syscall" => from_slice(line).map(Event::Syscall),
        "tool_seen" => from_slice(line).map(Event::ToolSeen),
        "tool_changed" => from_slice(line).map(Event::ToolChanged),
        "detection" => from_slice(line).map(Event::Detection),
        "change" => from_slice(line).map(Event::Change),
        "package" => from_slice(line).map(Event::Package),
        "peer" => from_slice(line).map(Event::Peer),
        "lost" => from_slice(line).map(Event::Lost),
        _ => return None,
    })
}
