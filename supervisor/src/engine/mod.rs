//! The recorder and the gate: which ones this host has, and their part in one sandbox.

mod broker;
mod kernel_gate;
mod merge;
pub mod observation;
mod plan;
mod recorder;
mod session;
pub mod trial;
mod ungated;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use mcpbox_ebpf::Probes;

use crate::sandbox::landlock;
use kernel_gate::KernelGate;
pub use plan::Plan;
pub use session::Session;

/// `--engine`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// The best that works on this host
    #[default]
    Auto,
    /// eBPF records, and gates where the kernel allows; needs root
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
    /// The eBPF gate, or why the files are not its job.
    kernel_gate: Result<Arc<KernelGate>>,
    /// What this host lacks, and how to get it.
    pub missing: Option<String>,
}

impl Engine {
    /// Picks by trying. A choice other than `auto` that does not work is an error.
    pub fn select(choice: Choice) -> Result<Self> {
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
        let mut lacks = Vec::new();
        if choice != Choice::Broker {
            match Probes::load() {
                Ok(probes) => engine.probes = Some(probes),
                Err(error) if choice == Choice::Ebpf => bail!("--engine ebpf: {error}"),
                Err(error) => lacks.push(error.to_string()),
            }
        }
        match trial::listener() {
            Ok(()) => {
                engine.has_broker = true;
                engine.missing = lacks.pop().map(|lack| format!("the broker records: {lack}"));
                if engine.probes.is_some() {
                    engine.kernel_gate = KernelGate::load();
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

    pub fn is_gated(&self) -> bool {
        self.gate() != "none"
    }
}
