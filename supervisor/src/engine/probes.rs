//! Where a run's eBPF probes come from: its own process, or the daemon.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use mcpbox_ebpf::Watch;
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::kernel_gate::{Gated, KernelGate};
use crate::control::{Berth, Daemon};
use crate::grants::Grants;
use crate::sandbox::tree::Tree;

pub enum Probes {
    Own {
        recorder: mcpbox_ebpf::Probes,
        gate: Option<Arc<KernelGate>>,
    },
    Lent {
        socket: PathBuf,
        /// Taken at once, so that a daemon without room is known before anything is planned.
        first: Mutex<Option<Berth>>,
    },
}

/// One tree under the probes.
pub struct Attached {
    pub watch: Watch,
    pub gated: Option<Arc<Gated>>,
    pub berth: Option<Berth>,
}

impl Probes {
    pub fn own() -> Result<Self> {
        Ok(Self::Own { recorder: mcpbox_ebpf::Probes::load()?, gate: None })
    }

    pub fn lent_by(daemon: &Daemon) -> Result<Self> {
        if let Some(why) = &daemon.welcome.no_recorder {
            bail!("the daemon has no probes: {why}");
        }
        let first = Mutex::new(Some(Daemon::reserve(&daemon.socket)?));
        Ok(Self::Lent { socket: daemon.socket.clone(), first })
    }

    /// `grants` are for the gate, which a daemon that has one always applies.
    pub fn attach(&self, tree: &mut Tree, grants: &Grants, wants_gate: bool) -> Result<Attached> {
        let leader = tree.leader();
        let (socket, first) = match self {
            Self::Own { recorder, gate } => {
                let watch = recorder.watch(leader.as_raw() as u32)?;
                let gated = gate.as_ref().map(|gate| gate.confine(leader, grants)).transpose()?;
                return Ok(Attached { watch, gated, berth: None });
            }
            Self::Lent { socket, first } => (socket, first.lock().take()),
        };
        // The daemon may have been restarted since the first berth was taken.
        let (mut berth, (generation, tripwires)) = match first.map(|berth| take_in(berth, leader)) {
            Some(Ok(taken)) => taken,
            _ => take_in(Daemon::reserve(socket)?, leader)?,
        };
        tree.tie_to(tripwires).context("cannot tie the server's life to the daemon's probes")?;
        let mut maps = std::mem::take(&mut berth.maps);
        let changed = |_| anyhow!("the daemon's probes changed while the server was starting");
        let gate_maps = maps.split_off(maps.len().min(2));
        let watch = Watch::from_descriptors(maps.try_into().map_err(changed)?)?;
        let gated = match wants_gate || !gate_maps.is_empty() {
            true => Some(Gated::lent(gate_maps.try_into().map_err(changed)?, generation, grants)?),
            false => None,
        };
        Ok(Attached { watch, gated, berth: Some(berth) })
    }
}

fn take_in(berth: Berth, leader: Pid) -> Result<(Berth, (u64, [std::os::fd::OwnedFd; 2]))> {
    berth.attach(leader).map(|attached| (berth, attached))
}
