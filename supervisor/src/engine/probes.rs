//! Where a run's eBPF probes come from: its own process, or the daemon.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpbox_daemon::{Daemon, Slot};
use mcpbox_ebpf::gate::{Confined, Gate, Mirrored, Rules};
use mcpbox_ebpf::{Kind, Watch};
use mcpbox_sandbox::keeper::Keeper;
use mcpbox_sandbox::tree::Tree;
use mcpbox_sandbox::trial;

/// One that is ending, and the next.
const TREES: u16 = 2;

pub const NEEDS_BROKER: &str = "it works only beside the eBPF recorder and the broker";

pub enum Probes {
    Own {
        recorder: mcpbox_ebpf::Probes,
        /// The keeper is dropped last, so that it is the one that waits for the kernel to detach it.
        gate: Result<(Gate, Keeper), String>,
    },
    Lent {
        socket: PathBuf,
        /// Taken at once, so that a daemon without room is known before anything is planned.
        first: Cell<Option<Slot>>,
        no_gate: Option<String>,
    },
}

/// One tree under the probes.
pub struct Probed {
    pub watch: Watch,
    pub gate: Option<Arc<Mirrored>>,
    /// Last, since the daemon lends its maps again once it is gone.
    _slot: Option<Slot>,
}

impl Probes {
    /// The daemon's, or else its own. The gate works only beside the broker.
    pub(super) fn find(daemon: Option<&Daemon>, has_broker: bool) -> Result<Self> {
        match daemon.map(Self::lent_by) {
            Some(Err(error)) => Self::own(has_broker).or(Err(error)),
            lent => lent.unwrap_or_else(|| Self::own(has_broker)),
        }
    }

    fn own(has_broker: bool) -> Result<Self> {
        let recorder = mcpbox_ebpf::Probes::load()?;
        let load_gate = || {
            ensure!(has_broker, NEEDS_BROKER);
            let gate = Gate::load_and_try(TREES)?;
            let keeper = Keeper::start(gate.links(), TREES).context("cannot start its keeper")?;
            Ok((gate, keeper))
        };
        Ok(Self::Own { recorder, gate: load_gate().map_err(|error| format!("{error:#}")) })
    }

    fn lent_by(Daemon { socket, welcome }: &Daemon) -> Result<Self> {
        if let Some(why) = &welcome.no_recorder {
            bail!("the daemon has no probes: {why}");
        }
        let first = Some(Daemon::reserve(socket)?).into();
        Ok(Self::Lent { socket: socket.clone(), first, no_gate: welcome.no_gate.clone() })
    }

    pub(super) fn gate(&self) -> Result<(), &str> {
        match self {
            Self::Own { gate: Err(why), .. } | Self::Lent { no_gate: Some(why), .. } => Err(why),
            _ => Ok(()),
        }
    }

    /// With `rules`, the tree comes under the gate too.
    pub(super) fn attach(&self, tree: &mut Tree, rules: Option<Rules>) -> Result<Probed> {
        let (leader, mirrored) = (tree.leader(), |confined| Arc::new(Mirrored::new(confined)));
        match self {
            Self::Own { recorder, gate } => {
                let pid = leader.as_raw().cast_unsigned();
                let mut probed = Probed { watch: recorder.watch(pid)?, gate: None, _slot: None };
                if let (Ok((gate, keeper)), Some(rules)) = (gate, rules) {
                    probed.gate = Some(mirrored(gate.confine(pid, &rules)?));
                    // A run has one tree at a time, so each takes the place of the one before.
                    let tripwires = keeper.keep(0, [leader, tree.reaper().unwrap_or(leader)])?;
                    tree.tie_to(tripwires).context("cannot tie the server's life to the gate")?;
                }
                Ok(probed)
            }
            Self::Lent { socket, first, .. } => {
                let take_in =
                    |slot: Slot| slot.attach(leader, rules.is_some()).map(|it| (slot, it));
                // The daemon may have been restarted since the first slot was taken.
                let (mut slot, (generation, tripwires)) = match first.take().map(take_in) {
                    Some(Ok(taken)) => taken,
                    _ => take_in(Daemon::reserve(socket)?)?,
                };
                tree.tie_to(tripwires)
                    .context("cannot tie the server's life to the daemon's probes")?;
                let mut maps = std::mem::take(&mut slot.maps);
                let changed =
                    |_| anyhow!("the daemon's probes changed while the server was starting");
                let gate_maps = maps.split_off(maps.len().min(2));
                let watch = Watch::from_descriptors(maps.try_into().map_err(changed)?)?;
                let confine = |rules| {
                    let maps = gate_maps.try_into().map_err(changed)?;
                    anyhow::Ok(mirrored(Confined::from_descriptors(maps, generation, &rules)?))
                };
                Ok(Probed { watch, gate: rules.map(confine).transpose()?, _slot: Some(slot) })
            }
        }
    }
}

pub fn try_recorder() -> Result<()> {
    let probes = mcpbox_ebpf::Probes::load()?;
    let mut watch = trial::watched_exec(|child| Ok(probes.watch(child.as_raw().cast_unsigned())?))?;
    let mut seen = false;
    watch.drain(|event| seen |= matches!(event.kind, Kind::Exec { .. }));
    ensure!(seen, "the probes loaded but reported nothing");
    Ok(())
}
