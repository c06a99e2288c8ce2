//! Confines a process and its descendants to a [`Spec`].
//!
//! [`Sandbox`] is the interface: start, grant, revoke, replace the rules, drain and wait. This crate
//! knows nothing of what the process is, or of why a grant is given. `docs/audit/architecture.md` has a
//! reading order.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

pub mod account;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
pub mod arch;
mod broker;
pub mod ceiling;
mod judge;
pub mod keeper;
pub mod landlock;
mod launch;
pub mod linking;
pub mod made;
pub mod packet;
pub mod paths;
pub mod procfs;
pub mod ptrace;
mod seccomp;
mod spec;
mod taint;
pub mod tree;
pub mod trial;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpbox_decide::files::Rights;
use mcpbox_decide::net::{Endpoint, Permit, Usage};
use mcpbox_decide::{Held, Holder, Mirror, Rules};
use mcpbox_egress::Egress;

pub use broker::Report;
use broker::{Duties, FileDuty, Reports};
pub use judge::{Judge, Need, classify_open, moves_folder_or_link, now};
use landlock::{Ruleset, SocketLimits};
pub use launch::Program;
use seccomp::Filter;
pub use seccomp::Sockets;
pub use spec::{Gate, Layers, Spec};
pub use taint::TaintFile;
use tree::Tree;

pub struct Sandbox {
    pub judge: Arc<Judge>,
    /// For signals, and to wait for the end.
    pub tree: Tree,
    reports: Arc<Reports>,
    egress: Option<Arc<Egress>>,
    /// What the ceiling was made from. Absent if nothing is confined.
    launched: Option<(Gate, Arc<Rules>)>,
}

/// What eBPF probes have taken on, for a tree that has not run its program yet.
#[derive(Default)]
pub struct Attached {
    /// They see how a syscall that continues ends, so the broker need not predict it.
    pub records: bool,
    /// The eBPF gate's copy of the grants.
    pub mirror: Option<Arc<dyn Mirror>>,
}

impl Sandbox {
    /// The program runs only once every layer is in force. `attach` comes between the two, and `wake`
    /// is called when [`Self::drain`] is due. The second value is execve's error, if it failed.
    pub fn start(
        Spec { program, rules, startup, markers, taint, layers, proxies, interceptor }: Spec<'_>,
        attach: impl FnOnce(&mut Tree, &Rules) -> Result<Attached>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Self, Option<io::Error>)> {
        // 1. Landlock's ruleset and the seccomp filter are built here, where errors can be told.
        let (mut confinement, mut brokered) = (None, None);
        if let Some(Layers { abi, gate }) = &layers {
            let (duties, sockets, limits) = duties(gate, *abi, &rules);
            let ceiling = ceiling::of(&rules, gate);
            let (ruleset, enforced) =
                Ruleset::build(*abi, &ceiling.rules, &limits).context("Landlock")?;
            let filter = Filter::new(
                *abi,
                sockets,
                duties.is_some_and(|it| it.namespaces),
                duties.map(Duties::trapped).unwrap_or_default(),
            )?;
            brokered = duties.map(|duties| (duties.files, enforced, filter.refusals.clone()));
            confinement = Some((ruleset, filter));
        }

        // 2. The new process confines itself, and waits.
        let credentials = (program.account.cloned(), program.capabilities);
        let mut paused = program.start(confinement, rules.limits.data)?;

        // 3. The probes attach. Without its gate, the wide ceiling of that engine would be all.
        let Attached { records, mirror } = attach(&mut paused.tree, &rules)?;
        let needs_mirror = matches!(layers, Some(Layers { gate: Gate::Ebpf, .. }));
        ensure!(mirror.is_some() == needs_mirror, "the eBPF gate is not as it was planned");
        let judge = Arc::new(Judge::new(rules, markers, mirror, taint));
        judge.grant(Holder::Startup, startup);

        // 4. The broker and egress start to answer.
        let reports = Arc::new(Reports::new(wake));
        let mut egress = None;
        if let Some((files, landlock, refusals)) = brokered {
            let listener = paused.listener.take().context("there is no seccomp listener")?;
            let queue = reports.clone();
            let report = move |seen| queue.push(Report { seen, syscall: None });
            let sandbox = broker::Sandbox {
                judge: judge.clone(),
                egress: egress
                    .insert(Egress::new(judge.clock.clone(), proxies, interceptor, report))
                    .clone(),
                landlock,
                refusals,
                files,
                leader: paused.tree.leader(),
                reaper: paused.tree.reaper(),
                reports: reports.clone(),
                probes_record: records,
            };
            broker::start(listener, sandbox, credentials)?;
        }

        // 5. The program runs.
        let (tree, failure) = paused.release()?;
        let launched = layers.map(|layers| (layers.gate, judge.clock.rules()));
        Ok((Self { judge, tree, reports, egress, launched }, failure))
    }

    /// The grants are in force, in every gate, when this returns.
    pub fn grant(&self, holder: Holder, held: Held) {
        self.judge.grant(holder, held);
    }

    /// No operation that begins after this has them, and no connection sends under them.
    pub fn revoke(&self, holder: Holder) {
        self.judge.clock.revoke(holder);
    }

    /// Puts as much of `rules` in force as the kernel lets a running sandbox have. Gives whether that
    /// is all of them. The rest takes a new sandbox.
    pub fn replace_rules(&self, mut rules: Rules) -> bool {
        let Some((gate, launched)) = &self.launched else { return true };
        let fixed = |rules: &Rules| (rules.mode, rules.has_namespaces, rules.limits);
        let mut is_whole = fixed(&rules) == fixed(launched);
        (rules.has_namespaces, rules.limits) = (launched.has_namespaces, launched.limits);
        (rules.mode, rules.is_revocable) = (launched.mode, launched.is_revocable);
        if rules.needs_every_read() && !launched.needs_every_read() {
            // Landlock may hold files of the user's, which the sandbox could read unseen.
            (is_whole, rules.network.until_tainted) = (false, Vec::new());
        }
        // The private folders differ by the links that the real home has gained, and by no grant.
        let is_shared = |path: &Path| !launched.files.is_private(path);
        let [held, wanted] = [&**launched, &rules].map(|rules| {
            let mut ceiling = ceiling::of(rules, gate);
            ceiling.rules.retain(|path, _| is_shared(path));
            ceiling
        });
        match gate {
            Gate::None { .. } => return false,
            // It can do all but run a program in the sandbox's place. Where Landlock holds more than
            // is now wanted, a racing thread could still have that.
            Gate::Broker => {
                is_whole &=
                    wanted.has_all(&held, Rights::ALL) && held.has_all(&wanted, Rights::EXEC)
            }
            Gate::Ebpf => {
                let [old, new] = [&**launched, &rules].map(|rules| {
                    rules.files.marks().into_iter().filter(|(path, _)| is_shared(path))
                });
                is_whole &= old.eq(new) && held.has_all(&wanted, Rights::ALL);
                (rules.files, rules.targets) = (launched.files.clone(), launched.targets.clone());
            }
        }
        // A Unix connection or a listener that was granted for life is the sandbox's alone.
        let is_kept =
            |old: &Permit| rules.network.permits.iter().any(|new| new.endpoint == old.endpoint);
        let is_relayed = |old: &Permit| {
            old.usage != Usage::Listen && matches!(old.endpoint, Endpoint::Inet { .. })
        };
        is_whole &= launched.network.permits.iter().all(|old| is_relayed(old) || is_kept(old));
        self.judge.clock.replace(rules, || self.judge.made.inherited());
        is_whole
    }

    /// What the broker and egress have seen so far, and how many reports were lost to a full queue.
    pub fn drain(&self) -> (Vec<Report>, u64) {
        if let Some(egress) = &self.egress {
            egress.end_abandoned();
        }
        self.reports.take()
    }

    /// Has the next report call `wake`. Otherwise only a queue that fills does.
    pub fn wake_on_next(&self) {
        self.reports.wake_on_next();
    }

    /// Whether the broker makes its connections, and so reports them.
    pub fn has_egress(&self) -> bool {
        self.egress.is_some()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(egress) = &self.egress {
            egress.flush();
        }
    }
}

/// What the broker does, if there is one, and which sockets seccomp and Landlock leave open.
fn duties(gate: &Gate, abi: u32, rules: &Rules) -> (Option<Duties>, Sockets, SocketLimits) {
    let files = match gate {
        Gate::None { sockets, limits } => return (None, *sockets, limits.clone()),
        Gate::Broker => FileDuty::All,
        Gate::Ebpf => FileDuty::None,
    };
    // The broker connects and binds for the sandbox, so an attempt of its own has got round it.
    let limits = SocketLimits { connect: Some(Vec::new()), bind: Some(Vec::new()), unix: false };
    let namespaces = rules.has_namespaces && files == FileDuty::All;
    (
        Some(Duties { files, signals: abi < 6, namespaces, limits: rules.limits }),
        Sockets::ALL,
        limits,
    )
}
