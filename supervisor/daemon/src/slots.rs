//! The maps that sandboxes borrow.
//!
//! A user can keep the descriptors that they were given. So a slot is only ever lent again to the
//! same user, which also bounds the kernel memory that one user can pin, and makes a start quick.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Result, ensure};
use mcpbox_ebpf::gate::{Gate, GateMaps};
use mcpbox_ebpf::{Probes, RecorderMaps};
use mcpbox_sandbox::keeper::Keeper;
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::messages::Welcome;

/// The recorder has as many slots.
const MAX_SLOTS: u16 = 1024;

pub struct Slots {
    pub keeper: Keeper,
    probes: Probes,
    gate: Option<Gate>,
    per_user: usize,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    /// The longest idle first.
    idle: Vec<Slot>,
    lent: HashMap<u32, usize>,
    made: u32,
}

struct Slot {
    number: u32,
    user: u32,
    recorder_maps: RecorderMaps,
    gate_maps: Option<GateMaps>,
}

/// Dropping it stops its tree's recording, and has the gate refuse that tree everything.
pub struct Reservation<'a> {
    slots: &'a Slots,
    user: u32,
    slot: Option<Slot>,
    is_used: bool,
}

impl Slots {
    /// `None` on a host without eBPF. `welcome` gets the reasons for what is missing.
    pub fn load(per_user: usize, welcome: &mut Welcome) -> Result<Option<Self>> {
        let probes = Probes::load().inspect_err(|why| welcome.no_recorder = Some(why.to_string()));
        let Ok(probes) = probes else { return Ok(None) };
        let gate = Gate::load_and_try(MAX_SLOTS)
            .inspect_err(|why| welcome.no_gate = Some(format!("{why:#}")))
            .ok();
        let keeper =
            Keeper::start(probes.links().chain(gate.iter().flat_map(Gate::links)), MAX_SLOTS)?;
        Ok(Some(Self { keeper, probes, gate, per_user, pool: Mutex::default() }))
    }

    pub fn lend(&self, user: u32) -> Result<Reservation<'_>> {
        let mut pool = self.pool.lock();
        let (lent, limit) = (pool.lent.values().sum::<usize>(), self.per_user);
        ensure!(lent < MAX_SLOTS.into(), "this host has its limit of {MAX_SLOTS} sandboxes");
        let own = pool.lent.entry(user).or_default();
        ensure!(*own < limit, "this user has their limit of {limit} sandboxes");
        *own += 1;
        let slot =
            pool.idle.iter().rposition(|slot| slot.user == user).map(|at| pool.idle.remove(at));
        let is_full = slot.is_none() && lent + pool.idle.len() >= MAX_SLOTS.into();
        let evicted = is_full.then(|| pool.idle.remove(0));
        pool.made = pool.made.wrapping_add(1);
        let number = pool.made;
        drop(pool);
        drop(evicted);

        let mut reservation = Reservation { slots: self, user, slot, is_used: false };
        if reservation.slot.is_none() {
            let gate_maps = self.gate.as_ref().map(Gate::reserve).transpose()?;
            reservation.slot =
                Some(Slot { number, user, recorder_maps: self.probes.reserve()?, gate_maps });
        }
        Ok(reservation)
    }
}

impl Reservation<'_> {
    pub fn maps(&self) -> Vec<BorrowedFd<'_>> {
        let of_gate =
            self.slot.iter().flat_map(|slot| &slot.gate_maps).flat_map(GateMaps::descriptors);
        self.slot.iter().flat_map(|slot| slot.recorder_maps.descriptors()).chain(of_gate).collect()
    }

    /// Gives the gate's generation and the tree's tripwires.
    pub fn attach(
        &mut self,
        child: BorrowedFd<'_>,
        groups: [Pid; 2],
        wants_gate: bool,
    ) -> Result<(u64, [OwnedFd; 2])> {
        let is_new = !std::mem::replace(&mut self.is_used, true);
        let Some(slot) = self.slot.as_ref().filter(|_| is_new) else {
            anyhow::bail!("this sandbox has had its process");
        };
        let generation = slot
            .gate_maps
            .as_ref()
            .filter(|_| wants_gate)
            .map(|gate_maps| gate_maps.admit(child))
            .transpose()?;
        slot.recorder_maps.follow(child)?;
        Ok((generation.unwrap_or(0), self.slots.keeper.keep(slot.number, groups)?))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let is_clean = |slot: &Slot| {
            slot.gate_maps.iter().for_each(GateMaps::shut);
            self.slots.keeper.release(slot.number).is_ok() && slot.recorder_maps.stop().is_ok()
        };
        let slot = self.slot.take().filter(|slot| !self.is_used || is_clean(slot));
        let mut pool = self.slots.pool.lock();
        pool.idle.extend(slot);
        pool.lent.entry(self.user).and_modify(|count| *count -= 1);
    }
}
