//! The maps that sandboxes borrow.
//!
//! A user can keep the descriptors that they were given. So a berth is only ever lent again to the
//! same user, which also bounds the kernel memory that one user can pin, and makes a start quick.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Result, ensure};
use mcpbox_ebpf::gate::{Cell, Gate};
use mcpbox_ebpf::{Probes, Station};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::control::messages::Welcome;
use crate::engine::{Holder, tried_gate};

/// The recorder has as many slots.
const MAX_BERTHS: u16 = 1024;

pub struct Berths {
    pub holder: Holder,
    probes: Probes,
    gate: Option<Gate>,
    per_user: usize,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    /// The longest idle first.
    idle: Vec<Berth>,
    lent: HashMap<u32, usize>,
    made: u32,
}

struct Berth {
    number: u32,
    user: u32,
    station: Station,
    cell: Option<Cell>,
}

/// Dropping it stops its tree's recording, and has the gate refuse that tree everything.
pub struct Loan<'a> {
    berths: &'a Berths,
    user: u32,
    berth: Option<Berth>,
    is_used: bool,
}

impl Berths {
    /// `None` on a host without eBPF. `welcome` gets the reasons for what is missing.
    pub fn load(per_user: usize, welcome: &mut Welcome) -> Result<Option<Self>> {
        let probes = Probes::load().inspect_err(|why| welcome.no_recorder = Some(why.to_string()));
        let Ok(probes) = probes else { return Ok(None) };
        let gate = tried_gate(MAX_BERTHS)
            .inspect_err(|why| welcome.no_gate = Some(format!("{why:#}")))
            .ok();
        let holder = Holder::start(probes.links().chain(gate.iter().flat_map(Gate::links)))?;
        Ok(Some(Self { holder, probes, gate, per_user, pool: Mutex::default() }))
    }

    pub fn lend(&self, user: u32) -> Result<Loan<'_>> {
        let mut pool = self.pool.lock();
        let (lent, limit) = (pool.lent.values().sum::<usize>(), self.per_user);
        ensure!(lent < MAX_BERTHS.into(), "this host has its limit of {MAX_BERTHS} sandboxes");
        let own = pool.lent.entry(user).or_default();
        ensure!(*own < limit, "this user has their limit of {limit} sandboxes");
        *own += 1;
        let berth =
            pool.idle.iter().rposition(|berth| berth.user == user).map(|at| pool.idle.remove(at));
        let is_full = berth.is_none() && lent + pool.idle.len() >= MAX_BERTHS.into();
        let evicted = is_full.then(|| pool.idle.remove(0));
        pool.made = pool.made.wrapping_add(1);
        let number = pool.made;
        drop(pool);
        drop(evicted);

        let mut loan = Loan { berths: self, user, berth, is_used: false };
        if loan.berth.is_none() {
            let cell = self.gate.as_ref().map(Gate::reserve).transpose()?;
            loan.berth = Some(Berth { number, user, station: self.probes.reserve()?, cell });
        }
        Ok(loan)
    }
}

impl Loan<'_> {
    pub fn maps(&self) -> Vec<BorrowedFd<'_>> {
        let of_gate = self.berth.iter().flat_map(|berth| &berth.cell).flat_map(Cell::descriptors);
        self.berth.iter().flat_map(|berth| berth.station.descriptors()).chain(of_gate).collect()
    }

    /// Gives the gate's generation and the tree's tripwires.
    pub fn attach(&mut self, child: BorrowedFd<'_>, group: Pid) -> Result<(u64, [OwnedFd; 2])> {
        let is_new = !std::mem::replace(&mut self.is_used, true);
        let Some(berth) = self.berth.as_ref().filter(|_| is_new) else {
            anyhow::bail!("this sandbox has had its process");
        };
        let generation = berth.cell.as_ref().map(|cell| cell.admit(child)).transpose()?;
        berth.station.follow(child)?;
        Ok((generation.unwrap_or(0), self.berths.holder.hold(berth.number, group)?))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let is_clean = |berth: &Berth| {
            berth.cell.iter().for_each(Cell::shut);
            self.berths.holder.release(berth.number).is_ok() && berth.station.stop().is_ok()
        };
        let berth = self.berth.take().filter(|berth| !self.is_used || is_clean(berth));
        let mut pool = self.berths.pool.lock();
        pool.idle.extend(berth);
        pool.lent.entry(self.user).and_modify(|count| *count -= 1);
    }
}
