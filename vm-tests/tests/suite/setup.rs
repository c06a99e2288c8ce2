//! The ways in which a server can be confined, and what each must turn out to be.

use std::env;
use std::io::{self, Write};
use std::os::unix::fs::lchown;
use std::path::Path;

use mcpbox_testkit::{Daemon, Launch, Log, User, World, did_not_run};

/// Under the eBPF gate Landlock would have to leave every file writable, so the broker is the gate.
pub const WRITES_ROOTS: &str = "version = 1\n[server]\nwrite = ['${roots}']";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    EbpfRoot,
    /// mcpbox runs as root, and the server as an ordinary user.
    EbpfUser,
    /// An ordinary user, with the daemon's probes.
    DaemonUser,
    BrokerRoot,
    BrokerUser,
    /// The same, as on a kernel before 5.19.
    BrokerOld,
    LandlockUser,
}

impl Setup {
    pub fn run(self, test: impl FnOnce(Self, &World)) {
        let ordinary = matches!(self, Self::BrokerUser | Self::BrokerOld | Self::LandlockUser);
        if !ordinary && User::current() != User::Root {
            return did_not_run("it needs root");
        }
        let daemon = (self == Self::DaemonUser).then(|| Daemon::start(&[]));
        let own = || World::new(if ordinary { User::Ordinary } else { User::Root });
        test(self, &daemon.as_ref().map_or_else(own, Daemon::user));
    }

    pub fn engine(self) -> &'static str {
        match self {
            Self::EbpfRoot | Self::EbpfUser | Self::DaemonUser => "ebpf",
            Self::BrokerRoot | Self::BrokerUser | Self::BrokerOld => "broker",
            Self::LandlockUser => "landlock",
        }
    }

    pub fn has_gate(self) -> bool {
        self != Self::LandlockUser
    }

    pub fn server_user(self) -> User {
        if matches!(self, Self::EbpfRoot | Self::BrokerRoot) { User::Root } else { User::Ordinary }
    }

    pub fn exec(self, world: &World) -> Launch<'_> {
        self.exec_on(self.engine(), world)
    }

    /// As this setup's user, on any engine.
    pub fn exec_on<'a>(self, engine: &str, world: &'a World) -> Launch<'a> {
        let launch = world.exec().engine(engine);
        match self {
            Self::EbpfUser => launch.flag("--user", "nobody"),
            Self::BrokerOld => launch.through(&[world.fixture.to_str().unwrap(), "--before-5.19"]),
            _ => launch,
        }
    }

    /// Makes a file and its parents the server's own, so that only mcpbox can refuse it.
    pub fn give_to_server(self, world: &World, path: &Path) {
        let (user, top) = (self.server_user(), world.path(""));
        for path in path.ancestors().take_while(|path| *path != top) {
            lchown(path, Some(user.uid()), Some(user.gid())).unwrap();
        }
    }

    /// The latest run's log, which must show that nothing fell back.
    #[track_caller]
    pub fn log(self, world: &World) -> Log {
        let log = world.log();
        let start = log.start();
        assert_eq!(start["engine"], self.engine(), "{start}");
        let recorder = if self.has_gate() { self.engine() } else { "none" };
        assert_eq!(start["recorder"], recorder, "{start}");
        let policy = std::fs::read_to_string(world.path("policy.toml")).unwrap_or_default();
        match (recorder, expected("GATE")) {
            ("ebpf", _) if policy == WRITES_ROOTS => assert_eq!(start["gate"], "broker", "{start}"),
            ("ebpf", Some(gate)) => assert_eq!(start["gate"], gate, "{start}"),
            // Some kernels allow the recorder's programs and refuse the gate's.
            ("ebpf", None) => assert_ne!(start["gate"], "none", "{start}"),
            _ => assert_eq!(start["gate"], recorder, "{start}"),
        }
        if let Some(abi) = expected("ABI") {
            assert_eq!(start["landlock_abi"].to_string(), abi, "{start}");
        }
        log
    }
}

/// What `cargo xtask vm` says that this kernel has.
pub fn expected(what: &str) -> Option<String> {
    let value = env::var(format!("MCPBOX_EXPECT_{what}")).ok();
    assert!(value.is_some() || !in_guest(), "the guest was not told its {what}");
    value
}

pub fn is_emulated() -> bool {
    env::var_os("MCPBOX_VM").is_some_and(|accelerator| accelerator != "kvm")
}

/// Prints a figure past the test runner's capture of output. `cargo xtask vm` repeats it.
pub fn note(text: &str) {
    io::stderr().write_all(format!("NOTE: {text}\n").as_bytes()).unwrap();
}

pub fn in_guest() -> bool {
    env::var_os("MCPBOX_VM").is_some()
}
