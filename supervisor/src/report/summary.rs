//! A job's totals and findings, in memory that does not grow with its logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::{fmt, io};

use anyhow::Result;
use jiff::Timestamp;
use mcpbox_base::text::{cut, plural, printable};
use mcpbox_inspect::pins::catalogue::Catalogue;
use mcpbox_records::jobs::{Job, Pinning, Unconfined};
use mcpbox_records::record::{Event, Op, Phase, Verdict};
use mcpbox_records::words::command_line;
use serde::Serialize;

use super::finding::{Concern, Finding};
use super::runs::{Flaw, Runs};

/// For each concern, so that a flood of one hides no other. Code scanning shows 5,000 results.
const MAX_FINDINGS: usize = 500;
const MAX_NAMES: usize = 12;
const MAX_NAME: usize = 256;
const ONCE_ENDED: &str = "Report again once it has ended.";

#[derive(Default, Serialize)]
pub struct Summary {
    /// Its ID, or unless `is_job`, the servers and the period that were chosen.
    pub(super) job: String,
    pub(super) is_job: bool,
    /// These two are known only of a guarded job.
    pub(super) command: Option<String>,
    pub(super) status: Option<i32>,
    pub(super) started: Option<String>,
    pub(super) servers: BTreeMap<String, Server>,
    pub(super) counts: Counts,
    /// The gravest concern first, and then the earliest.
    pub(super) findings: Vec<Listed>,
    /// What is counted, but had no room in `findings`.
    pub(super) unlisted: Counts,
    /// What guard has to say as the job ends.
    #[serde(skip)]
    notices: Vec<String>,
    #[serde(skip)]
    pinning: Pinning,
    #[serde(skip)]
    places: HashMap<Concern, HashMap<Finding, usize>>,
}

#[derive(Serialize)]
pub(super) struct Listed {
    #[serde(flatten)]
    pub finding: Finding,
    pub count: u64,
}

#[derive(Default, Serialize)]
pub(super) struct Server {
    pub runs: u64,
    pub calls: u64,
    /// Of its latest run.
    pub policy: Option<String>,
    pub trust: Option<u16>,
    /// The programs that ran under its ID.
    #[serde(skip)]
    keys: BTreeSet<String>,
    pub counts: Counts,
    pub tools: Names,
    /// These three are what it was not refused.
    pub changed_files: Names,
    pub programs: Names,
    pub hosts: Names,
}

#[derive(Default, Serialize)]
pub(super) struct Counts(pub BTreeMap<Concern, u64>);

impl Counts {
    fn add(&mut self, concern: Concern, count: u64) {
        let total = self.0.entry(concern).or_default();
        *total = total.saturating_add(count);
    }

    pub fn of(&self, concern: Concern) -> u64 {
        self.0.get(&concern).copied().unwrap_or_default()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(concern, n)| format!("{n} {concern}")).collect();
        formatter.write_str(&if counts.is_empty() {
            "no findings".into()
        } else {
            counts.join(", ")
        })
    }
}

/// The first few different names.
#[derive(Default, Serialize)]
pub(super) struct Names {
    pub first: Vec<String>,
    pub has_more: bool,
}

impl Names {
    fn add(&mut self, name: &str) {
        let name = cut(name, MAX_NAME);
        if !self.first.iter().any(|known| *known == name) {
            self.has_more = self.first.len() == MAX_NAMES;
            self.first.extend((!self.has_more).then(|| name.into()));
        }
    }
}

/// One record, with the finding that it gave, if any.
pub(super) struct Seen<'a> {
    pub run: &'a str,
    pub server: &'a str,
    pub time: Timestamp,
    pub event: &'a Event,
    pub finding: Option<&'a Finding>,
}

impl Summary {
    pub fn of_job(state: &Path, job: &str) -> Result<Self> {
        Self::of(&Runs::of(state, &super::of_job(job))?)
    }

    pub fn count(&self, concern: Concern) -> u64 {
        self.counts.of(concern)
    }

    pub(super) fn of(job: &Runs) -> Result<Self> {
        Self::watching(job, &mut |_| Ok(()))
    }

    pub(super) fn watching(
        job: &Runs,
        watch: &mut dyn FnMut(Seen) -> io::Result<()>,
    ) -> Result<Self> {
        let mut summary = Self { job: job.id.clone(), is_job: job.is_job, ..Self::default() };
        if let Some(guarded) = &job.guarded {
            summary.add_guarded(guarded);
        }
        for evicted in &job.evicted {
            summary.server(&evicted.server).runs += evicted.runs.contents.runs;
            for (finding, count) in Finding::in_evicted(evicted) {
                summary.add(&evicted.server, finding, count);
            }
        }
        for (run, server) in &job.runs {
            summary.add_run(job, run, server, watch)?;
        }
        for (run, why) in &job.unreadable {
            summary.add(
                "",
                Finding::of_log(
                    run,
                    &format!(
                        "may be {}, and {why}",
                        if job.is_job { "this job's" } else { "one of these" }
                    ),
                ),
                1,
            );
        }
        summary.add_trust(job.state);
        if summary.count(Concern::Changed) > 0 && summary.pinning.has_file {
            let notice = "to accept the tools as they are, run the job again with --update-pins";
            summary.notices.push(notice.into());
        }
        summary.findings.sort_by_key(|listed| listed.finding.concern);
        Ok(summary)
    }

    fn add_guarded(&mut self, job: &Job) {
        self.command = Some(command_line(&job.command));
        (self.started, self.status) = (Some(in_utc(job.started)), job.status);
        self.pinning = job.pinning.clone();
        if job.status.is_none() {
            let finding = Finding::new(Concern::Warned, "job", &job.id, ONCE_ENDED);
            self.add("", finding.detail("is still running, or guard was killed"), 1);
        }
        for warning in &job.warnings {
            self.notices.push(format!("warning: {warning}"));
            let advice = "Check that every server of the job is in this report.";
            self.add("", Finding::new(Concern::Warned, "guard says", warning, advice), 1);
        }
        for server in &job.missing {
            self.notices.push(format!("unconfined, or never started: {server}"));
            self.add("", Finding::missing(server), 1);
        }
        for Unconfined { server, command, reason } in &job.unconfined {
            // `*` stands for any server that guard could not watch for.
            let (server, colon) = if server == "*" { ("", "") } else { (&**server, ": ") };
            let notice = format!("unconfined: {server}{colon}{reason}");
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
            let finding = match server {
                "" => Finding::unwatched(reason),
                _ => Finding::unconfined(command, reason),
            };
            self.add(server, finding, 1);
        }
    }

    fn add_run(
        &mut self,
        job: &Runs,
        run: &str,
        server: &str,
        watch: &mut dyn FnMut(Seen) -> io::Result<()>,
    ) -> io::Result<()> {
        self.server(server).runs += 1;
        let mut poisoned = None;
        let flaws = job.read(run, &mut |time, event| {
            self.started.get_or_insert_with(|| in_utc(time));
            self.server(server).add(event);
            let findings = Finding::in_event(event, server, &self.pinning);
            let finding = findings.first().map(|(finding, _)| finding);
            watch(Seen { run, server, time, event, finding })?;
            for (finding, count) in findings {
                // A poisoned definition has a record for each finding, the gravest first.
                let subject = || Some(finding.subject.clone());
                if finding.concern != Concern::Poisoned
                    || std::mem::replace(&mut poisoned, subject()) != subject()
                {
                    self.add(server, finding, count);
                }
            }
            Ok(())
        })?;
        for flaw in flaws {
            let finding = match flaw {
                Flaw::Incomplete(problem) => Finding::of_log(run, &problem),
                Flaw::StillRunning => {
                    Finding::new(Concern::Warned, "run", run, ONCE_ENDED).detail("is still running")
                }
            };
            self.add(server, finding, 1);
        }
        Ok(())
    }

    /// Programs that share an ID get the lowest of their scores.
    fn add_trust(&mut self, state: &Path) {
        let Ok(catalogue) = Catalogue::read(state) else { return };
        for (id, server) in &mut self.servers {
            let mut namesakes = catalogue.servers(Some(id)).unwrap_or_default();
            namesakes.retain(|it| server.keys.contains(&it.key));
            server.trust =
                namesakes.iter().map(|it| it.score.as_ref().ok().copied()).min().flatten();
        }
    }

    fn server(&mut self, id: &str) -> &mut Server {
        self.servers.entry(id.into()).or_default()
    }

    fn add(&mut self, server: &str, finding: Finding, count: u64) {
        let finding = Finding { server: server.into(), ..finding };
        self.counts.add(finding.concern, count);
        if !server.is_empty() {
            self.server(server).counts.add(finding.concern, count);
        }
        let places = self.places.entry(finding.concern).or_default();
        if let Some(&place) = places.get(&finding) {
            self.findings[place].count = self.findings[place].count.saturating_add(count);
        } else if places.len() < MAX_FINDINGS {
            places.insert(finding.clone(), self.findings.len());
            self.findings.push(Listed { finding, count });
        } else {
            self.unlisted.add(finding.concern, count);
        }
    }

    /// Such as "2 servers, 5 calls, 1 blocked".
    pub(super) fn headline(&self) -> String {
        let calls = self.servers.values().map(|server| server.calls).sum();
        let servers = plural(self.servers.len() as u64, "server");
        format!("{servers}, {}, {}", plural(calls, "call"), self.counts)
    }
}

fn in_utc(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

impl Server {
    fn add(&mut self, event: &Event) {
        match event {
            Event::RunStart(start) => {
                self.policy = Some(start.policy.clone());
                self.keys.insert(start.given.server_key.clone());
            }
            Event::Call(call) => {
                self.calls += 1;
                call.calls.iter().for_each(|call| self.tools.add(&call.tool));
            }
            Event::File(it) | Event::Exec(it) | Event::Net(it) | Event::Http(it) => {
                match (it.verdict, it.op) {
                    (Verdict::Blocked | Verdict::Failed | Verdict::Quiet, _) => {}
                    (_, Op::Read | Op::Resolve | Op::Listen) => {}
                    // The server itself, and its launchers.
                    (Verdict::Allowed, Op::Exec) if it.phase == Phase::Startup => {}
                    (_, Op::Exec) => self.programs.add(&it.target),
                    (_, Op::Connect | Op::Send) => self.hosts.add(&it.target),
                    (_, Op::Request) => {
                        self.hosts.add(it.target.split('/').next().unwrap_or_default())
                    }
                    _ => self.changed_files.add(it.to.as_ref().unwrap_or(&it.target)),
                }
            }
            _ => {}
        }
    }
}

/// Lines for a terminal or a CI log. They hold no text that a server chose.
impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "job {}: {}", printable(&self.job), self.headline())?;
        for (id, Server { runs, calls, counts, .. }) in &self.servers {
            let (runs, calls) = (plural(*runs, "run"), plural(*calls, "call"));
            write!(formatter, "\n  {}: {runs}, {calls}, {counts}", printable(id))?;
        }
        self.notices.iter().try_for_each(|notice| write!(formatter, "\n  {}", printable(notice)))
    }
}
