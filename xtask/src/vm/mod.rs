//! Runs the behavioural suite and the probes' tests on stock kernels, in qemu.

pub mod arm64;
mod initramfs;
mod kernel;
mod parity;
mod qemu;
mod systemd;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::{cache, cargo, system};
use initramfs::Programs;
use kernel::{Kernel, SERIES};
use qemu::Boot;
pub use systemd::run_guest;

const AT_ONCE: usize = 2;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Boot only this kernel
    #[arg(long, value_parser = SERIES.map(|series| series.name))]
    kernel: Option<String>,
    /// Take that kernel from this Debian package, where apt does not have it
    #[arg(long, value_name = "FILE.deb", requires = "kernel")]
    package: Option<PathBuf>,
    /// Boot only with, or only without, `bpf` in the LSM list
    #[arg(long, value_parser = ["with", "without"])]
    lsm: Option<String>,
    /// Use the release build, run every test in every boot, and race the eBPF gate for longer
    #[arg(long)]
    full: bool,
    /// As in CI: the two kernels share most of the suite out, and each tries the eBPF gate with its other LSM list
    #[arg(long, conflicts_with = "full")]
    quick: bool,
    /// Run only the tests whose names contain one of these
    filter: Vec<String>,
}

impl Options {
    pub fn quick() -> Self {
        Self { quick: true, ..Self::default() }
    }
}

pub fn run(options: &Options) -> Result<()> {
    system::require(&[system::BUILD, system::VM, system::PARITY])?;
    cache::duckdb()?;
    let wanted = |choice: &Option<String>, name| choice.as_ref().is_none_or(|it| it == name);
    let series = SERIES.iter().filter(|series| wanted(&options.kernel, series.name));
    let kernels = series.map(|series| Kernel::fetch(series, options.package.as_deref()));
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    let programs = Programs::build(options.full)?;

    let folder = cargo::target_folder()?.join("vm");
    fs::create_dir_all(&folder)?;
    let accelerator = qemu::accelerator(&kernels[0].image);
    let gate = env::var("MCPBOX_EXPECT_GATE").unwrap_or("ebpf".into());
    let mut boots = Vec::new();
    for kernel in &kernels {
        let initramfs = initramfs::pack(&folder, kernel, &programs)?;
        for lsm in ["with", "without"].into_iter().filter(|lsm| wanted(&options.lsm, lsm)) {
            boots.push(Boot {
                arch: Arch::X86,
                kernel,
                initramfs: initramfs.clone(),
                accelerator,
                bpf_lsm: lsm == "with",
                gate: &gate,
                is_full: options.full,
                filter: filter(options, kernel.series.name, lsm),
                console: folder.join(format!("{}-{lsm}-bpf-lsm.log", kernel.series.name)),
            });
        }
    }

    // The long ones first, so that they run side by side.
    boots.sort_by_key(|boot| std::cmp::Reverse(boot.filter.len()));
    let queue = Mutex::new(boots.iter());
    let next = || queue.lock().expect("no boot panics").next();
    let failures = || std::iter::from_fn(next).filter(|boot| !passes(boot)).count();
    let failed: usize = thread::scope(|scope| {
        let workers = [(); AT_ONCE].map(|()| scope.spawn(failures));
        workers.into_iter().map(|worker| worker.join().expect("no boot panics")).sum()
    });
    ensure!(failed == 0, "{failed} of {} boots failed", boots.len());
    Ok(())
}

/// Each kernel runs the whole suite once, and the eBPF gate is tested with either LSM list.
fn filter(options: &Options, series: &str, lsm: &str) -> Vec<String> {
    if options.full || options.lsm.is_some() || !options.filter.is_empty() {
        return options.filter.clone();
    }
    if options.quick && (series == SERIES[0].name) != (lsm == "with") {
        return ["hosts::auto", "ebpf_root::guards"].map(Into::into).into();
    }
    let in_the_other_boot = match lsm {
        "with" => "ebpf_root:: broker_root:: broker_old:: parity::",
        _ => {
            "ebpf_user:: daemon_user:: faults:: broker_old:: broker_user:: landlock_user:: keeper_ delivery:: files:: programs:: sockets:: trees::"
        }
    };
    // The host runs these, and the guests the same gates under another setup.
    let on_the_host = if options.quick { "broker_root:: ebpf_user::" } else { "" };
    let skipped = in_the_other_boot.split(' ').chain(on_the_host.split_whitespace());
    skipped.map(|name| format!("--skip={name}")).collect()
}

fn passes(boot: &Boot) -> bool {
    eprintln!("Booting {boot}; its console is {}", boot.console.display());
    let started = Instant::now();
    let verdict = boot.run();
    let seconds = started.elapsed().as_secs();
    let console = fs::read(&boot.console).unwrap_or_default();
    let console = String::from_utf8_lossy(&console).replace('\r', "");
    match &verdict {
        Ok(tests) => {
            let notes = console.lines().filter_map(|line| Some(line.split_once("NOTE: ")?.1));
            let notes: String = notes.map(|note| format!("\n  {note}")).collect();
            eprintln!("{boot}: {tests} tests passed in {seconds} s{notes}");
        }
        Err(error) => eprintln!("{console}\n{boot}: FAILED after {seconds} s: {error:#}"),
    }
    verdict.is_ok()
}
