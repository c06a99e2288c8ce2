//! A cgroup for one run, as a scope of systemd's. The run moves itself there, so that all that it
//! starts is inside from the first instruction.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mcpbox_base::text::size;
use nix::unistd::geteuid;

use super::Wanted;

const BUSCTL: &str = "/usr/bin/busctl";
const CGROUPS: &str = "/sys/fs/cgroup";
const PREFIX: &str = "mcpbox-";
/// The move is a job of systemd's, which ends a moment after its answer.
const MOVE_LIMIT: Duration = Duration::from_secs(3);
/// A cgroup counts threads, so this only stands behind the broker's count of processes.
const THREADS_EACH: u64 = 16;

pub struct Scope {
    name: String,
    folder: PathBuf,
    /// Its limits, as they were last set: bytes of memory, and threads.
    limits: Cell<(u64, u64)>,
    /// How often each had been met when that was last told.
    told: Cell<[u64; 2]>,
}

pub(super) fn tasks(wanted: Wanted<'_>) -> u64 {
    wanted.process_count().max(super::PROCESSES).saturating_mul(THREADS_EACH)
}

impl Scope {
    /// Says why this process can have none, as far as that shows without trying.
    pub fn is_possible() -> Result<()> {
        let own = own_cgroup()?;
        let leaf = own.file_name().unwrap_or_default().to_string_lossy();
        // Leaving a service or a container would free the server of that unit's own restrictions.
        let is_of_session = own.starts_with(Path::new(CGROUPS).join("user.slice"))
            && (leaf.ends_with(".scope") || leaf.starts_with("app-"));
        ensure!(
            is_of_session,
            "it was not started from a login session, and stays in its unit's cgroup"
        );
        let is_set = |file| fs::read(own.join(file)).is_ok_and(|it| !it.starts_with(b"max"));
        ensure!(
            leaf.starts_with(PREFIX) || !["memory.max", "cpu.max"].into_iter().any(is_set),
            "it stays in the cgroup that it was started in, which has limits of its own"
        );
        let has_bus = geteuid().is_root() || runtime_folder().join("bus").exists();
        ensure!(has_bus && Path::new(BUSCTL).exists(), "this user has no systemd and session bus");
        Ok(())
    }

    /// With the default limits, which are also an installer's.
    pub fn enter() -> Result<Self> {
        Self::is_possible()?;
        let (name, pid) = (format!("{PREFIX}{}.scope", ulid::Ulid::generate()), std::process::id());
        let limits = (Wanted::default().memory_of_tree(), tasks(Wanted::default()));
        // With `Delegate`, systemd does not end the whole scope when one process is out of memory.
        let mut properties = vec![
            format!("PIDs au 1 {pid}"),
            "Delegate b true".into(),
            "CollectMode s inactive-or-failed".into(),
            format!("MemoryMax t {}", limits.0),
            format!("TasksMax t {}", limits.1),
        ];
        let own = own_cgroup()?;
        let slice = own.iter().nth(5).filter(|_| geteuid().is_root());
        properties.extend(slice.map(|slice| format!("Slice s {}", slice.display())));
        call(&format!(
            "StartTransientUnit ssa(sv)a(sa(sv)) {name} fail {} 0",
            listed(&properties)
        ))?;
        let began = Instant::now();
        while !own_cgroup()?.ends_with(&name) {
            ensure!(began.elapsed() < MOVE_LIMIT, "systemd did not move it into a scope");
            std::thread::sleep(Duration::from_millis(1));
        }
        let folder = own_cgroup()?;
        ensure!(folder.join("memory.max").exists(), "systemd gives this user no memory controller");
        Ok(Self { name, folder, limits: limits.into(), told: Cell::default() })
    }

    pub fn limit(&self, wanted: Wanted<'_>) -> Result<()> {
        let limits @ (memory, tasks) = (wanted.memory_of_tree(), tasks(wanted));
        if limits != self.limits.get() {
            // Otherwise what is past the limit would go to swap.
            let swap = if wanted.memory.is_some() { 0 } else { u64::MAX };
            let all = [("MemoryMax", memory), ("MemorySwapMax", swap), ("TasksMax", tasks)];
            let all = listed(&all.map(|(name, value)| format!("{name} t {value}")));
            call(&format!("SetUnitProperties sba(sv) {} true {all}", self.name))
                .context("cannot set the server's limits")?;
            self.limits.set(limits);
        }
        Ok(())
    }

    /// Says so if a limit has been met since this was last asked.
    pub fn news(&self) -> Option<String> {
        let now = [("memory.events", "oom_kill "), ("pids.events", "max ")].map(|(file, key)| {
            let text = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        });
        let (before, (memory, tasks)) = (self.told.replace(now), self.limits.get());
        if now[0] > before[0] {
            let memory = size(memory);
            return Some(format!(
                "a process of the server was killed for want of memory: max_memory is {memory}"
            ));
        }
        (now[1] > before[1])
            .then(|| format!("the server was refused a thread: max_processes allows it {tasks}"))
    }
}

fn own_cgroup() -> Result<PathBuf> {
    let text = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = text.strip_prefix("0::/").filter(|_| Path::new("/run/systemd/system").exists());
    Ok(Path::new(CGROUPS).join(group.context("this host has no systemd on cgroup v2")?.trim_end()))
}

/// Many clients do not pass on the variable that names it.
fn runtime_folder() -> PathBuf {
    format!("/run/user/{}", geteuid()).into()
}

fn listed(properties: &[String]) -> String {
    format!("{} {}", properties.len(), properties.join(" "))
}

/// Takes a method of systemd's manager, its signature and its arguments, none of which has a space.
fn call(words: &str) -> Result<()> {
    let output = Command::new(BUSCTL)
        .env_clear()
        .env("XDG_RUNTIME_DIR", runtime_folder())
        .args([if geteuid().is_root() { "--system" } else { "--user" }, "--timeout=5", "call"])
        .args([
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(words.split(' '))
        .stdin(Stdio::null())
        .output()?;
    ensure!(
        output.status.success(),
        "systemd refused: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
