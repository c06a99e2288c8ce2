//! One sandbox at work: starts its first process, and collects what the tree does.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use mcpbox_ebpf::Watch;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::broker::{self, Report, Reports, Sandbox};
use super::kernel_gate::Gated;
use super::merge::Answered;
use super::probes::Attached;
use super::recorder::{Recorder, is_network};
use super::{Engine, Plan};
use crate::control::Berth;
use crate::egress::{Egress, Proxies};
use crate::engine::ceiling::Ceiling;
use crate::grants::live::Live;
use crate::observation::Observation;
use crate::sandbox::landlock::Ruleset;
use crate::sandbox::launch::Launch;
use crate::sandbox::seccomp::Filter;
use crate::sandbox::tree::Tree;

pub struct Session {
    pub live: Arc<Live>,
    pub activity: Arc<Activity>,
    /// Set when Landlock is all there is, so that a refusal can be traced to it.
    ceiling: Option<Ceiling>,
    watch: Option<Watch>,
    gated: Option<Arc<Gated>>,
    reported_lost: u64,
    reports: Arc<Reports>,
    answered: Answered,
    egress: Option<Arc<Egress>>,
    /// Last, since the daemon lends its maps again once it is gone.
    _berth: Option<Berth>,
}

/// Tells when a session has something to drain.
pub struct Activity {
    ring: Option<AsyncFd<OwnedFd>>,
    pub nudge: Arc<Notify>,
}

impl Session {
    /// The last value is execve's error, if the program could not be run.
    pub fn start(
        engine: &Engine,
        plan: Plan,
        proxies: &Proxies,
        mut launch: Launch<'_>,
    ) -> Result<(Self, Tree, Option<io::Error>)> {
        let mut enforced = None;
        if let Some(abi) = engine.landlock_abi {
            let (ruleset, rules) =
                Ruleset::build(abi, &plan.ceiling.rules, &plan.limits).context("Landlock")?;
            let trapped = plan.duties.map(broker::Duties::trapped).unwrap_or_default();
            let mut filter = Filter::new(abi, plan.sockets, trapped)?;
            enforced = Some((rules, std::mem::take(&mut filter.refusals)));
            launch.layers = Some((ruleset, filter));
        }
        let account = launch.account.cloned();
        let mut held = launch.start()?.confined()?;
        let (leader, reaper) = (held.tree.leader(), held.tree.reaper());

        let wants_gate = engine.kernel_gate.is_ok();
        let attached =
            engine.probes.as_ref().map(|it| it.attach(&mut held.tree, &plan.grants, wants_gate));
        let (watch, gated, berth) = match attached.transpose()? {
            Some(Attached { watch, gated, berth }) => (Some(watch), gated, berth),
            None => (None, None, None),
        };
        let activity = Arc::new(Activity::new(watch.as_ref())?);
        let live = Arc::new(Live::new(plan.grants, gated.as_ref().map(Gated::mirror)));
        let reports = Arc::new(Reports::new(activity.nudge.clone()));
        let mut egress = None;
        if let (Some(listener), Some((landlock, refusals)), Some(duties)) =
            (held.listener.take(), enforced, plan.duties)
        {
            let (live, reports, probes_record) = (live.clone(), reports.clone(), watch.is_some());
            let queue = reports.clone();
            let report = move |seen| queue.push(Report { seen, syscall: None });
            let egress = egress.insert(Egress::new(live.clone(), proxies.clone(), report)).clone();
            broker::start(
                listener,
                Sandbox {
                    live,
                    egress,
                    landlock,
                    refusals,
                    files: duties.files,
                    leader,
                    reaper,
                    reports,
                    probes_record,
                },
                account,
            )?;
        }

        let (tree, failure) = held.release()?;
        let ceiling = (!engine.is_gated()).then_some(plan.ceiling);
        let answered = Answered::default();
        let session = Self {
            live,
            activity,
            ceiling,
            watch,
            gated,
            reported_lost: 0,
            reports,
            answered,
            egress,
            _berth: berth,
        };
        Ok((session, tree, failure))
    }

    /// Hands over everything that has happened so far. Returns how many records were lost.
    pub fn drain(&mut self, mut each: impl FnMut(Observation)) -> u64 {
        // Events first: by the time there is one, any report on the same syscall is there too.
        let mut events = Vec::new();
        self.watch.iter_mut().for_each(|watch| watch.drain(|event| events.push(event)));
        self.gated.iter().for_each(|gated| gated.correct(&mut events));
        self.egress.iter().for_each(|egress| egress.end_abandoned());
        let (reports, lost_reports) = self.reports.take();
        for report in reports {
            if self.watch.is_some() {
                self.answered.expect(&report);
            }
            each(report.seen);
        }
        let recorder = Recorder { live: &self.live, ceiling: self.ceiling.as_ref() };
        let own = events.iter().filter(|event| !self.answered.is_repeat(event));
        // Egress knows the names, and the probes only the addresses.
        let own = own.filter(|event| self.egress.is_none() || !is_network(event));
        own.filter_map(|event| recorder.observe(event)).for_each(each);
        self.live.grants.made.save();

        let lost = self.watch.as_ref().map_or(0, Watch::lost);
        lost_reports + lost - std::mem::replace(&mut self.reported_lost, lost)
    }

    /// Asks for the next operation to wake [`Activity`]. Otherwise only a filling buffer does.
    pub fn wake_on_next(&self) {
        self.watch.iter().for_each(Watch::wake_on_next);
        self.reports.wake_on_next();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.egress.iter().for_each(|egress| egress.flush());
    }
}

impl Activity {
    fn new(watch: Option<&Watch>) -> io::Result<Self> {
        let ring = watch.map(|watch| {
            let fd = watch.as_fd().try_clone_to_owned()?;
            // SAFETY: the AsyncFd owns the descriptor, and nothing closes or replaces it.
            unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }
                .map_err(io::Error::from)
        });
        Ok(Self { ring: ring.transpose()?, nudge: Arc::default() })
    }

    pub async fn next(&self) {
        let Some(ring) = &self.ring else { return self.nudge.notified().await };
        tokio::select! {
            () = self.nudge.notified() => {}
            Ok(mut ready) = ring.readable() => ready.clear_ready(),
        }
    }
}
