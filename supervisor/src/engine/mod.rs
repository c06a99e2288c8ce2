//! The recorder and the gate: which ones this host has, and their part in one sandbox.

mod broker;
mod ceiling;
mod holder;
mod kernel_gate;
mod merge;
mod plan;
mod probes;
mod recorder;
mod session;
pub mod trial;
mod ungated;

use anyhow::{Result, anyhow, bail};
use mcpbox_policy::baseline;

use crate::control::Daemon;
use crate::sandbox::landlock;
pub use holder::Holder;
use kernel_gate::KernelGate;
pub use kernel_gate::tried_gate;
pub use plan::Plan;
use probes::Probes;
pub use session::Session;

/// `--engine`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// The best that works on this host
    #[default]
    Auto,
    /// eBPF records, and gates where the kernel allows; needs root or the daemon
    Ebpf,
    /// seccomp notification records and gates; needs no privileges
    Broker,
    /// Landlock and seccomp alone; operations are not recorded
    Landlock,
    /// Relay and log the calls, but confine nothing
    None,
}

pub struct Engine {
    /// Absent when nothing is confined.
    pub landlock_abi: Option<u32>,
    probes: Option<Probes>,
    pub has_broker: bool,
    /// Why the files are not the eBPF gate's job, if they are not.
    kernel_gate: Result<()>,
    /// What this host lacks, and how to get it.
    pub missing: Option<String>,
}

impl Engine {
    /// Picks by trying. A choice other than `auto` that does not work is an error.
    pub fn select(choice: Choice, daemon: Option<&Daemon>) -> Result<Self> {
        let mut engine = Self {
            landlock_abi: None,
            probes: None,
            has_broker: false,
            kernel_gate: Err(anyhow!("it works only beside the eBPF recorder and the broker")),
            missing: None,
        };
        if choice == Choice::None {
            return Ok(engine);
        }
        let abi = landlock::kernel_abi()
            .map_err(|cause| anyhow!("cannot confine the server without Landlock: {cause}"))?;
        engine.landlock_abi = Some(abi);
        if choice == Choice::Landlock {
            return Ok(engine);
        }
        let (mut lacks, listener) = (Vec::new(), trial::listener());
        // The daemon's gate cannot be declined, and works only beside the broker.
        let daemon = daemon.filter(|it| listener.is_ok() || it.welcome.no_gate.is_some());
        if choice != Choice::Broker {
            let probes = match daemon.map(Probes::lent_by) {
                Some(Err(error)) => Probes::own().or(Err(error)),
                lent => lent.unwrap_or_else(Probes::own),
            };
            match probes {
                Ok(probes) => engine.probes = Some(probes),
                Err(error) if choice == Choice::Ebpf => bail!("--engine ebpf: {error:#}"),
                Err(error) => lacks.push(format!("{error:#}")),
            }
        }
        match listener {
            Ok(()) => {
                engine.has_broker = true;
                engine.missing = lacks.pop().map(|lack| format!("the broker records: {lack}"));
                match &mut engine.probes {
                    Some(Probes::Own { gate, .. }) => {
                        engine.kernel_gate = KernelGate::load().map(|loaded| *gate = Some(loaded));
                    }
                    Some(Probes::Lent { .. }) => {
                        let lack = daemon.and_then(|daemon| daemon.welcome.no_gate.clone());
                        engine.kernel_gate = lack.map_or(Ok(()), |why| Err(anyhow!(why)));
                    }
                    None => {}
                }
            }
            Err(error) if choice == Choice::Broker => bail!("--engine broker: {error:#}"),
            Err(error) => {
                let lost = if lacks.is_empty() { "" } else { " and operations are not recorded" };
                lacks.insert(0, format!("{error:#}"));
                engine.missing = Some(format!("there is no gate{lost}: {}", lacks.join("; ")));
            }
        }
        Ok(engine)
    }

    pub fn name(&self) -> &'static str {
        match (self.landlock_abi, self.recorder()) {
            (None, _) => "none",
            (_, "none") => "landlock",
            (_, recorder) => recorder,
        }
    }

    pub fn recorder(&self) -> &'static str {
        match (&self.probes, self.has_broker) {
            (Some(_), _) => "ebpf",
            (None, true) => "broker",
            (None, false) => "none",
        }
    }

    pub fn gate(&self) -> &'static str {
        match (&self.kernel_gate, self.has_broker) {
            (Ok(_), _) => "ebpf",
            (Err(_), true) => "broker",
            (Err(_), false) => "none",
        }
    }

    /// Why the gate is not the eBPF one.
    pub fn kernel_gate_error(&self) -> Option<&anyhow::Error> {
        self.kernel_gate.as_ref().err()
    }

    /// As a baseline ranks it. A recorder alone enforces nothing.
    pub fn rank(&self) -> baseline::Engine {
        match (self.landlock_abi, self.is_gated(), &self.probes) {
            (None, ..) => baseline::Engine::None,
            (_, false, _) => baseline::Engine::Landlock,
            (_, true, None) => baseline::Engine::Broker,
            (_, true, Some(_)) => baseline::Engine::Ebpf,
        }
    }

    pub fn is_gated(&self) -> bool {
        self.gate() != "none"
    }
}
