//! Checks each built-in policy against its real server.

pub mod case;
mod mocks;
mod page;
mod trial;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use mcpbox_testkit::{User, lab};

use crate::cargo;
use case::Case;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Only these policies
    pub names: Vec<String>,
    /// Only the ten that CI runs
    #[arg(long)]
    pub ci: bool,
    /// Write docs/policy/catalog.md, and run nothing
    #[arg(long)]
    pub docs: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cases = Case::all()?;
    if options.docs {
        return page::write(&cases);
    }
    ensure!(User::current() == User::Root, "making a network namespace needs root");
    cases.retain(|it| {
        (it.ci || !options.ci) && (options.names.is_empty() || options.names.contains(&it.name))
    });
    ensure!(cases.len() >= options.names.len(), "vm-tests/catalog lacks one of those names");
    crate::set_up_tests()?;
    cases.iter().try_for_each(Case::install)?;
    let binaries = cargo::build_debug()?;

    let (queue, failed) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no worker panics").next();
    let work = || {
        for case in std::iter::from_fn(next) {
            let started = Instant::now();
            let trial = AssertUnwindSafe(|| lab::run(|lab| trial::run(case, lab, &binaries)));
            let passes = catch_unwind(trial).is_ok();
            let verdict = if passes { "ok" } else { "FAILED" };
            eprintln!("{}: {verdict} in {} s", case.name, started.elapsed().as_secs());
            failed.lock().expect("no worker panics").extend((!passes).then_some(&*case.name));
        }
    };
    let workers = thread::available_parallelism()?.get();
    thread::scope(|scope| (0..workers).for_each(|_| _ = scope.spawn(work)));
    let failed = failed.into_inner().expect("no worker panics");
    eprintln!("{} of {} servers pass", cases.len() - failed.len(), cases.len());
    ensure!(failed.is_empty(), "these fail: {}", failed.join(" "));
    Ok(())
}
