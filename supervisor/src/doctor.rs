//! Finds out what this host can enforce and record, by using each feature.

use anyhow::anyhow;
use mcpbox_base::dirs::{Dirs, state_folder};
use mcpbox_daemon::Daemon;
use mcpbox_sandbox::{landlock, trial};
use serde::Serialize;

use crate::clients::unconfined::{self, Unconfined};
use crate::engine::{Choice, Engine, try_recorder};
use crate::limits::{Scope, Wanted};

#[derive(Serialize)]
pub struct Report {
    v: u32,
    pub kernel: String,
    pub uid: u32,
    pub can_confine: bool,
    landlock_abi: u32,
    pub engine: &'static str,
    pub recorder: &'static str,
    pub gate: &'static str,
    pub checks: Vec<Check>,
    pub enforced: Vec<&'static str>,
    pub not_enforced: Vec<&'static str>,
    /// What a server with no limits of its own is held to.
    pub limits: [String; 2],
    pub unconfined: Vec<Unconfined>,
    /// What is wrong with each client's config that could not be read.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// What was seen, or what is missing and how to get it.
    pub detail: String,
}

pub fn examine() -> Report {
    let abi = landlock::kernel_abi().unwrap_or(0);
    let mut checks = vec![
        check("landlock", trial::landlock(), &format!("ABI {abi}; it refused a file")),
        check("seccomp", trial::seccomp(), "it refused a syscall"),
    ];
    let can_confine = checks.iter().all(|check| check.ok);
    checks.push(check("broker", trial::listener(), "it answered a trapped syscall"));
    let found = Daemon::find();
    let daemon = found.as_ref().ok().and_then(Option::as_ref);
    checks.push(match daemon.filter(|daemon| daemon.welcome.no_recorder.is_none()) {
        Some(it) => check(
            "ebpf-recorder",
            Daemon::reserve(&it.socket).map(drop),
            "the daemon lent its probes",
        ),
        None => check("ebpf-recorder", try_recorder(), "the probes saw a program start"),
    });
    checks.extend(
        daemon.map(|it| check("daemon", Ok(()), &format!("mcpbox {}", it.welcome.version))),
    );
    checks.extend(found.as_ref().err().map(|error| check("daemon", Err(anyhow!("{error:#}")), "")));
    let engine = Engine::select(Choice::Auto, daemon).ok().filter(|_| can_confine).map(|it| it.0);
    if let Some(engine) = &engine {
        let gate = engine.ebpf_gate().map_err(|why| anyhow!("{why}"));
        checks.push(check("ebpf-gate", gate, "it refused one file and allowed another"));
    }
    let scope = Scope::enter().map(drop);
    let has_scope = scope.is_ok();
    checks.push(check("cgroup", scope, "systemd gave a scope"));
    let missed = mcpbox_sandbox::linking::missed_name_services().join(", ");
    let names =
        anyhow!("a static build finds hosts and users only in files and DNS, and not by {missed}");
    checks.extend((!missed.is_empty()).then(|| check("name-services", Err(names), "")));
    let state = Dirs::from_env().and_then(|dirs| state_folder(&dirs.state));
    let place = state.as_ref().map(|state| state.display().to_string()).unwrap_or_default();
    checks.push(check("state", state.map(drop), &place));

    let gated = engine.as_ref().is_some_and(|engine| engine.is_gated());
    let abilities = [
        (true, "reading, writing and running files"),
        (true, "the environment, privileges, and the life of the process tree"),
        (gated, "grants that follow the tool call, the client's roots, and audit mode"),
        (gated, "changes to a file's mode, owner, times and attributes"),
        (gated, "writes to .git/config, .git/hooks and client configs inside a grant"),
        (gated, "host names and addresses"),
        (gated || abi >= 4, "TCP ports"),
        (gated || abi >= 6, "signals to other processes"),
    ];
    let those = |wanted: bool| {
        let matching = abilities.iter().filter(|(held, _)| (can_confine && *held) == wanted);
        matching.map(|(_, what)| *what).collect()
    };
    let named = |name: fn(&Engine) -> &'static str| engine.as_ref().map_or("none", name);
    let kernel = nix::sys::utsname::uname().map(|system| system.release().display().to_string());
    let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let (unconfined, errors) =
        Dirs::from_env().map(|dirs| unconfined::find(&dirs, &cwd)).unwrap_or_default();
    Report {
        v: 1,
        kernel: kernel.unwrap_or_default(),
        uid: nix::unistd::geteuid().as_raw(),
        can_confine,
        landlock_abi: abi,
        engine: named(Engine::name),
        recorder: named(Engine::recorder),
        gate: named(Engine::gate),
        checks,
        enforced: those(true),
        not_enforced: those(false),
        limits: Wanted::default().in_words(gated, has_scope),
        unconfined,
        unreadable: errors.iter().map(|error| format!("{error:#}")).collect(),
    }
}

fn check(name: &'static str, outcome: anyhow::Result<()>, seen: &str) -> Check {
    let ok = outcome.is_ok();
    Check { name, ok, detail: outcome.map_or_else(|error| format!("{error:#}"), |()| seen.into()) }
}
