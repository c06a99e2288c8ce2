//! Real programs, bare and then confined: the same output, exit status and files.
//!
//! A case is a script in `cases`. Its `prepare` runs bare, and its `run` as a server's child in a
//! call. A test's name is its setup and then its case, as in `parity::broker_user::tar`.

mod files;
#[allow(dead_code, reason = "the behavioural suite uses the rest")]
#[path = "../suite/setup.rs"]
mod setup;

use std::fs;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, SYSTEM_PATH, Session, Value, World, json};

use setup::Setup;

/// git puts the time into each commit.
const DATES: [(&str, &str); 2] =
    [("GIT_AUTHOR_DATE", "1000000000 +0000"), ("GIT_COMMITTER_DATE", "1000000000 +0000")];

/// The eBPF gate can hold this one, so each gate is compared with the bare kernel.
const POLICY: &str = "version = 1
[server]
write = ['${args}']
exec = ['/bin', '/usr/bin', '/usr/local/bin', '/usr/lib', '/usr/libexec', '/usr/local/libexec']";

macro_rules! cases {
    ($($module:ident: $setup:ident)*; $cases:tt) => {
        mod parity {
            $(mod $module { cases!(@tests $setup $cases); })*
        }
    };
    (@tests $setup:ident [$($case:ident: $argument:literal),* $(,)?]) => {
        $(#[test]
        fn $case() {
            let script = include_str!(concat!("cases/", stringify!($case), ".sh"));
            crate::Setup::$setup.run(|setup, world| crate::compare(setup, world, script, $argument));
        })*
    };
}

// Each case is given one path, as the server's argument.
cases! {
    ebpf_root: EbpfRoot
    daemon_user: DaemonUser
    broker_user: BrokerUser;
    [
        git_settings: "project",
        git_lfs: "project",
        git_hooks: "project",
        git_work_tree: "project",
        sqlite: "project/notes.db",
        duckdb: "project/notes.duckdb",
        tar: "project",
        rsync: "project",
        make: "project",
        timeout: "project",
        job_control: "project",
        python_pools: "project",
        java: "project",
    ]
}

fn compare(setup: Setup, world: &World, script: &str, argument: &str) {
    let duckdb = installed("duckdb/bin/duckdb");
    let path = format!("{SYSTEM_PATH}:{}", duckdb.with_file_name("").display());
    let server = [world.fixture.clone(), world.path(argument)];
    let outcome = |mut command: std::process::Command| {
        for folder in ["home", "project", "outside"] {
            fs::remove_dir_all(world.path(folder)).unwrap();
            world.mkdir(folder);
        }
        let mut prepare = world.command("sh");
        Exit::of(prepare.args(["-c", script, "sh", "prepare"]).env("PATH", &path).envs(DATES))
            .success();
        command.env("PATH", &path).envs(DATES);
        let mut session = Session::spawn(command);
        session.initialize();
        let reply = session.call("exec", json!({ "argv": ["sh", "-c", script, "sh", "run"] }));
        assert_eq!(reply.blocked(), None, "{}", reply.0);
        session.finish();
        (reply.value().clone(), files::left_in(world))
    };

    let (bare, bare_files) = outcome(world.command(&world.fixture));
    assert_eq!(bare["status"], 0, "the case fails without mcpbox:\n{}", shown(&bare));
    let launch = setup.exec(world).policy(POLICY).flag("--exec", &duckdb);
    let (confined, confined_files) = outcome(launch.command(&server));
    assert!(bare == confined, "bare:\n{}\nconfined:\n{}", shown(&bare), shown(&confined));
    files::assert_same(&bare_files, &confined_files);
    setup.log(world).assert_nothing_blocked_or_lost();
}

fn shown(outcome: &Value) -> String {
    let [stdout, stderr] = ["stdout", "stderr"].map(|it| outcome[it].as_str().unwrap_or_default());
    format!("{stdout}{stderr}status {}, signal {}", outcome["status"], outcome["signal"])
}
