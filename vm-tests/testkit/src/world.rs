//! A temporary folder that stands for one user's machine.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{getegid, geteuid};
use tempfile::TempDir;

use crate::{Exit, Launch, Log, Session, binaries, did_not_run};

const NOBODY: u32 = 65534;

/// The `PATH` in a world: what every user can run.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    /// `nobody` when the tests run as root, else whoever runs them.
    Ordinary,
}

impl User {
    /// The most privileged user that this process can start programs as.
    pub fn current() -> Self {
        if geteuid().is_root() { Self::Root } else { Self::Ordinary }
    }

    pub fn uid(self) -> u32 {
        if self == Self::current() { geteuid().as_raw() } else { NOBODY }
    }

    pub fn gid(self) -> u32 {
        if self == Self::current() { getegid().as_raw() } else { NOBODY }
    }
}

/// Runs `test` as root and as an ordinary user, each in a new world.
pub fn for_each_user(test: impl Fn(&World)) {
    as_root(&test);
    println!("as an ordinary user");
    test(&World::new(User::Ordinary));
}

pub fn as_root(test: impl FnOnce(&World)) {
    if User::current() == User::Root {
        println!("as root");
        test(&World::new(User::Root));
    } else {
        did_not_run("the part that needs root");
    }
}

/// Every path is canonical, and every file belongs to the user, so that only mcpbox refuses it.
pub struct World {
    pub user: User,
    /// `home`, which holds `state` in its usual place.
    pub home: PathBuf,
    pub state: PathBuf,
    /// `project`, the working directory.
    pub project: PathBuf,
    /// `outside`, for what no policy grants.
    pub outside: PathBuf,
    pub mcpbox: PathBuf,
    pub fixture: PathBuf,
    /// Where its commands look for a daemon: never the host's own.
    pub socket: PathBuf,
    root: TempDir,
}

impl World {
    pub fn new(user: User) -> Self {
        Self::with_binaries(user, &binaries::MCPBOX, &binaries::FIXTURE)
    }

    pub fn with_binaries(user: User, mcpbox: &Path, fixture: &Path) -> Self {
        assert!(user == User::Ordinary || User::current() == User::Root, "this needs root");
        let parent = std::env::temp_dir().canonicalize().expect("there is a temporary folder");
        let root = TempDir::with_prefix_in("mcpbox-", parent).expect("it is writable");
        fs::set_permissions(&root, Permissions::from_mode(0o755)).expect("the folder is ours");
        let path = |path| root.path().join(path);
        let world = Self {
            user,
            home: path("home"),
            state: path("home/.local/state/mcpbox"),
            project: path("project"),
            outside: path("outside"),
            mcpbox: path("bin/mcpbox"),
            fixture: path("server/fixture"),
            socket: path("no-daemon.sock"),
            root,
        };
        world.give_to_user(world.root.path());
        for folder in ["home", "project", "outside", "bin", "server"] {
            world.mkdir(folder);
        }
        binaries::install(mcpbox, &world.mcpbox);
        binaries::install(fixture, &world.fixture);
        world
    }

    /// The absolute form of a path such as `project/a.txt`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(path)
    }

    /// Makes a folder and its parents.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().expect("the root exists"));
            fs::create_dir(&path).unwrap_or_else(|error| panic!("cannot make {path:?}: {error}"));
            self.give_to_user(&path);
        }
        path
    }

    /// Makes a file and its parents.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().expect("a file has a parent"));
        fs::write(&path, contents).unwrap_or_else(|error| panic!("cannot write {path:?}: {error}"));
        self.give_to_user(&path);
        path
    }

    /// Makes an executable file. A child writes it, for the reason in `binaries::install`.
    pub fn program(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.write("draft", contents), self.path(path));
        self.mkdir(path.parent().expect("a file has a parent"));
        Exit::of(self.command("cp").arg(draft).arg(&path)).success();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("the file is ours");
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
    }

    pub fn give_to_user(&self, path: &Path) {
        lchown(path, Some(self.user.uid()), Some(self.user.gid())).expect("the file is ours");
    }

    /// A command of this user's, in the project, with as little environment as a client gives.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("PATH", SYSTEM_PATH);
        command.env("MCPBOX_SOCKET", &self.socket);
        command.current_dir(&self.project).stdin(Stdio::null());
        if self.user != User::current() {
            command.uid(self.user.uid()).gid(self.user.gid());
        }
        command
    }

    /// Runs mcpbox to its end, with no input.
    pub fn run(&self, args: &[&str]) -> Exit {
        Exit::of(self.command(&self.mcpbox).args(args))
    }

    /// Runs mcpbox on a terminal, at which `typed` is typed. All that it shows is in `stdout`.
    pub fn on_terminal(&self, args: &[&str], typed: &str) -> Exit {
        let line = format!("{} '{}'", self.mcpbox.display(), args.join("' '"));
        let mut script = self.command("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        let mut terminal = Session::spawn(script);
        terminal.send_bytes(typed.as_bytes());
        terminal.wait()
    }

    /// Begins an `mcpbox exec` command.
    pub fn exec(&self) -> Launch<'_> {
        Launch::new(self)
    }

    /// The records of the latest run.
    #[track_caller]
    pub fn log(&self) -> Log {
        Log::latest(&self.run(&["log", "--json"]).success().stdout)
    }

    /// The records of the latest run, if it had a recorder. Root always must.
    #[track_caller]
    pub fn recorded(&self) -> Option<Log> {
        let log = self.log();
        let has_recorder = log.start()["recorder"] != "none";
        assert!(has_recorder || self.user != User::Root, "root has no recorder: {}", log.start());
        has_recorder.then_some(log)
    }
}
