//! The recorder and the gate: which ones this host has, and their part in one sandbox.

mod merge;
mod monitor;
mod plan;
mod probes;
mod recorder;
mod ungated;

use anyhow::{Result, anyhow, bail, ensure};
use mcpbox_daemon::Daemon;
use mcpbox_policy::baseline;
use mcpbox_sandbox::{landlock, trial};

pub use monitor::Monitor;
pub use plan::Plan;
use probes::Probes;
pub use probes::try_recorder;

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

/// Every variant but the first has Landlock, at this ABI, and seccomp.
pub enum Engine {
    None,
    Landlock {
        abi: u32,
    },
    /// The probes record, and there is no gate, since the kernel gives no seccomp listener.
    Recorder {
        abi: u32,
        probes: Probes,
    },
    Broker {
        abi: u32,
    },
    /// The broker, inside the server's container.
    Container {
        abi: u32,
    },
    /// The probes record, and may have a gate for files. The broker has the rest.
    Ebpf {
        abi: u32,
        probes: Probes,
    },
}

impl Engine {
    /// Picks by trying. A choice other than `auto` that does not work is an error. The text says what
    /// this host lacks, and how to get it.
    pub fn select(choice: Choice, daemon: Option<&Daemon>) -> Result<(Self, Option<String>)> {
        if choice == Choice::None {
            return Ok((Self::None, None));
        }
        let abi = landlock::kernel_abi()
            .map_err(|cause| anyhow!("cannot confine the server without Landlock: {cause}"))?;
        if choice == Choice::Landlock {
            return Ok((Self::Landlock { abi }, None));
        }
        let listener = trial::listener();
        if choice == Choice::Broker {
            listener.map_err(|error| anyhow!("--engine broker: {error:#}"))?;
            return Ok((Self::Broker { abi }, None));
        }
        Ok(match (Probes::find(daemon, listener.is_ok()), listener) {
            (Err(error), _) if choice == Choice::Ebpf => bail!("--engine ebpf: {error:#}"),
            (Ok(probes), Ok(())) => (Self::Ebpf { abi, probes }, None),
            // The broker enforces all the same, so only a daemon's failure is news.
            (Err(why), Ok(())) => {
                (Self::Broker { abi }, daemon.map(|_| format!("the broker records: {why:#}")))
            }
            (Ok(probes), Err(why)) => {
                (Self::Recorder { abi, probes }, Some(format!("there is no gate: {why:#}")))
            }
            (Err(second), Err(first)) => {
                let lack = format!(
                    "there is no gate and operations are not recorded: {first:#}; {second:#}"
                );
                (Self::Landlock { abi }, Some(lack))
            }
        })
    }

    pub fn for_container(choice: Choice) -> Result<Self> {
        ensure!(
            matches!(choice, Choice::Auto | Choice::Broker),
            "only the broker can confine a container"
        );
        let abi = landlock::kernel_abi()
            .map_err(|cause| anyhow!("cannot confine the server without Landlock: {cause}"))?;
        Ok(Self::Container { abi })
    }

    /// Whether the server is confined among this host's own files.
    pub fn is_native(&self) -> bool {
        !matches!(self, Self::None | Self::Container { .. })
    }

    /// `None` when nothing is confined.
    pub fn landlock_abi(&self) -> Option<u32> {
        match *self {
            Self::None => None,
            Self::Landlock { abi }
            | Self::Recorder { abi, .. }
            | Self::Broker { abi }
            | Self::Container { abi }
            | Self::Ebpf { abi, .. } => Some(abi),
        }
    }

    fn probes(&self) -> Option<&Probes> {
        match self {
            Self::Recorder { probes, .. } | Self::Ebpf { probes, .. } => Some(probes),
            _ => None,
        }
    }

    pub fn has_own_probes(&self) -> bool {
        matches!(self.probes(), Some(Probes::Own { .. }))
    }

    pub fn is_gated(&self) -> bool {
        matches!(self, Self::Broker { .. } | Self::Container { .. } | Self::Ebpf { .. })
    }

    /// An error says why files cannot be the eBPF gate's job.
    pub fn ebpf_gate(&self) -> Result<(), &str> {
        match self {
            Self::Ebpf { probes, .. } => probes.gate(),
            _ => Err(probes::NEEDS_BROKER),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Landlock { .. } => "landlock",
            Self::Broker { .. } | Self::Container { .. } => "broker",
            Self::Recorder { .. } | Self::Ebpf { .. } => "ebpf",
        }
    }

    pub fn recorder(&self) -> &'static str {
        if matches!(self, Self::Landlock { .. }) { "none" } else { self.name() }
    }

    /// The best that it has. A plan may take the broker's all the same.
    pub fn gate(&self) -> &'static str {
        match (self.ebpf_gate(), self.is_gated()) {
            (Ok(()), _) => "ebpf",
            (Err(_), true) => "broker",
            (Err(_), false) => "none",
        }
    }

    /// As a baseline ranks it. A recorder alone enforces nothing.
    pub fn rank(&self) -> baseline::Engine {
        match self {
            Self::None => baseline::Engine::None,
            Self::Landlock { .. } | Self::Recorder { .. } => baseline::Engine::Landlock,
            Self::Broker { .. } | Self::Container { .. } => baseline::Engine::Broker,
            Self::Ebpf { .. } => baseline::Engine::Ebpf,
        }
    }
}
