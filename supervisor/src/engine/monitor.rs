//! One sandbox at work, with the probes that watch it. It collects what the tree does.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use mcpbox_base::stderr::say;
use mcpbox_decide::{Ending, Held, Holder, Limits, Observation, Rules};
use mcpbox_ebpf::Watch;
use mcpbox_ebpf::gate::translate;
use mcpbox_egress::Proxies;
use mcpbox_sandbox::ceiling::{self, Ceiling};
use mcpbox_sandbox::tree::Tree;
use mcpbox_sandbox::{Attached, Gate, Program, Sandbox, Spec, TaintFile};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::merge::Answered;
use super::probes::Probed;
use super::recorder::{Recorder, is_network};
use super::{Engine, Plan};
use crate::api::{Hidden, Interception};
use crate::container::{Guest, Link};
use crate::grants::{Granter, Grants};

pub struct Monitor {
    pub sandbox: Sandbox,
    pub interception: Arc<Interception>,
    pub activity: Arc<Activity>,
    /// execve's error, if the program could not be run.
    pub failure: Option<io::Error>,
    /// Set when Landlock is all there is, so that a refusal can be traced to it.
    ceiling: Option<Ceiling>,
    probed: Option<Probed>,
    /// For a server in a container. `sandbox` then confines nothing, and has the engine's client.
    link: Option<Link>,
    reported_lost: u64,
    answered: Answered,
}

/// Tells when a monitor has something to drain.
pub struct Activity {
    ring: Option<AsyncFd<OwnedFd>>,
    pub nudge: Arc<Notify>,
}

impl Monitor {
    pub fn start(
        engine: &Engine,
        Plan { grants, layers, .. }: Plan,
        proxies: Proxies,
        (program, hidden, guest): (Program<'_>, Hidden, Option<Guest>),
        taint: Arc<TaintFile>,
    ) -> Result<(Self, Granter)> {
        let gate = layers.as_ref().map(|layers| &layers.gate);
        let wants_gate = matches!(gate, Some(Gate::Ebpf));
        let is_alone = |_: &&Gate| matches!(engine, Engine::Recorder { .. });
        let ceiling = gate.filter(is_alone).map(|gate| ceiling::of(&grants.rules, gate));
        let (mut probed, mut link, nudge) = (None, None, Arc::new(Notify::new()));
        let attach = |tree: &mut Tree, rules: &Rules| {
            let Some(probes) = engine.probes() else { return Ok(Attached::default()) };
            let rules = wants_gate.then(|| translate::rules(&rules.files, rules.mode));
            let gate = probed.insert(probes.attach(tree, rules)?).gate.clone();
            Ok(Attached { records: true, mirror: gate.map(|gate| gate as _) })
        };
        let interception = Interception::new(grants.api.clone(), hidden, nudge.clone());
        let (woken, interceptor) = (nudge.clone(), Some(interception.clone() as _));
        let ((sandbox, failure), granter) = grants.start(|rules, startup, markers| {
            let given =
                guest.map(|it| (it, (rules.clone(), startup.clone(), proxies.0.variables())));
            let (layers, rules) = match given {
                Some(_) => (None, Rules { limits: Limits::default(), ..rules }),
                None => (layers, rules),
            };
            let spec = Spec {
                program,
                rules,
                startup,
                markers,
                taint: taint.clone(),
                layers,
                proxies,
                interceptor,
            };
            let mut started = Sandbox::start(spec, attach, move || woken.notify_one())?;
            if let Some((guest, given)) = given.filter(|_| started.1.is_none()) {
                let outside = (interception.clone() as _, nudge.clone());
                let (made, errno) = Link::start(guest, given, &mut started.0, &taint, outside)
                    .context("cannot confine the container")?;
                (link, started.1) = (Some(made), errno.map(io::Error::from_raw_os_error));
            }
            let clock = started.0.judge.clock.clone();
            Ok((started, clock))
        })?;
        let activity = Arc::new(Activity::new(probed.as_ref().map(|it| &it.watch), nudge)?);
        let (reported_lost, answered) = Default::default();
        let this = Self {
            sandbox,
            interception,
            activity,
            failure,
            ceiling,
            probed,
            link,
            reported_lost,
            answered,
        };
        this.warn_if_full(Holder::Startup);
        Ok((this, granter))
    }

    pub fn grant(&self, holder: Holder, held: Held) {
        let inside = self.link.as_ref().map(|link| (link, held.clone()));
        self.sandbox.grant(holder, held);
        inside.inspect(|(link, held)| link.grant(holder, held));
        self.warn_if_full(holder);
    }

    pub fn revoke(&self, holder: Holder) {
        self.link.iter().for_each(|link| link.revoke(holder));
        self.sandbox.revoke(holder);
    }

    /// Also gives whether all of them are in force, without a new sandbox.
    pub fn replace_grants(&self, grants: Grants) -> Result<(bool, Granter)> {
        let clock = self.sandbox.judge.clock.clone();
        // First, so that no host is open before its rules hold.
        let is_whole = self.interception.replace(grants.api.clone());
        grants.start(|rules, _, _| {
            let Some(link) = &self.link else {
                return Ok((self.sandbox.replace_rules(rules) && is_whole, clock));
            };
            // The interceptor judges by this copy.
            let launched = clock.rules();
            clock.replace(
                Rules { mode: launched.mode, limits: launched.limits, ..rules.clone() },
                Vec::new,
            );
            Ok((link.replace_rules(rules) && is_whole, clock))
        })
    }

    fn warn_if_full(&self, holder: Holder) {
        let gate = self.probed.as_ref().and_then(|probed| probed.gate.as_ref());
        let Some(count @ 1..) = gate.map(|gate| gate.take_left_out()) else { return };
        let whose = match holder {
            Holder::Life | Holder::Startup => "start-up".to_owned(),
            Holder::Standing(_) => "the client's roots".to_owned(),
            Holder::Call(n) => format!("call {n}"),
        };
        say(format!(
            "the eBPF gate is full, so {count} of the grants for {whose} are not held; \
             --engine broker has no such limit"
        ));
    }

    /// Hands over everything that has happened so far. Returns how many records were lost, and
    /// the cause of a taint that a container has set.
    pub fn drain(&mut self, mut each: impl FnMut(Observation)) -> (u64, Option<String>) {
        if let Some(drained) = self.link.as_ref().map(Link::drain) {
            drained.seen.into_iter().for_each(each);
            return (drained.lost, drained.taint);
        }
        // Events first: by the time there is one, any report on the same syscall is there too.
        let mut events = Vec::new();
        if let Some(Probed { watch, gate, .. }) = &mut self.probed {
            watch.drain(|event| events.push(event));
            if let Some(gate) = gate {
                events.iter_mut().for_each(|event| gate.confined.correct(event));
            }
        }
        let (reports, lost_reports) = self.sandbox.drain();
        for report in reports {
            if self.probed.is_some() {
                self.answered.expect(&report);
            }
            each(report.seen);
        }
        let recorder = Recorder { judge: &self.sandbox.judge, ceiling: self.ceiling.as_ref() };
        let own = events.iter().filter(|event| !self.answered.is_repeat(event));
        // Egress knows the names, and the probes only the addresses.
        let own = own.filter(|event| !self.sandbox.has_egress() || !is_network(event));
        for seen in own.filter_map(|event| recorder.observe(event)) {
            // Too late to stop a send, but these rules have no permit that depends on it.
            if seen.taints() && seen.ending == Ending::Done {
                self.sandbox.judge.clock.taint(&seen);
            }
            each(seen);
        }
        if let Err(error) = self.sandbox.judge.made.save() {
            say(format!(
                "cannot remember which files the server made, so later runs are denied them: {error}"
            ));
        }

        let lost = self.probed.as_ref().map_or(0, |probed| probed.watch.lost());
        (lost_reports + lost - std::mem::replace(&mut self.reported_lost, lost), None)
    }

    /// Asks for the next operation to wake [`Activity`]. Otherwise only a filling buffer does.
    pub fn wake_on_next(&self) {
        self.probed.iter().for_each(|probed| probed.watch.wake_on_next());
        self.link.iter().for_each(Link::wake_on_next);
        self.sandbox.wake_on_next();
    }
}

impl Activity {
    fn new(watch: Option<&Watch>, nudge: Arc<Notify>) -> io::Result<Self> {
        let ring = watch.map(|watch| {
            let fd = watch.as_fd().try_clone_to_owned()?;
            // SAFETY: the AsyncFd owns the descriptor, and nothing closes or replaces it.
            unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }
                .map_err(io::Error::from)
        });
        Ok(Self { ring: ring.transpose()?, nudge })
    }

    pub async fn next(&self) {
        let Some(ring) = &self.ring else { return self.nudge.notified().await };
        tokio::select! {
            () = self.nudge.notified() => {}
            Ok(mut ready) = ring.readable() => ready.clear_ready(),
        }
    }
}
