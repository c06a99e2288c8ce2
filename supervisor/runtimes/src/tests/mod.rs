//! Discovery against made-up trees. Nothing in them is ever run.

mod identity;
mod launchers;
mod programs;
mod shell;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;

/// Enough of a binary to be taken for a static one.
const BINARY: &str = "\x7fELF";

/// A home folder with `bin` on `PATH`, and `work` as the working directory.
struct World {
    _root: TempDir,
    inv: Invocation,
    private: Private,
}

impl World {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let folder = |name: &str| {
            let path = root.path().canonicalize().unwrap().join(name);
            fs::create_dir_all(&path).unwrap();
            path
        };
        let inv = Invocation {
            command: Vec::new(),
            cwd: folder("home/work"),
            env: [("PATH".into(), folder("home/bin").into())].into(),
            home: folder("home"),
        };
        let private = Private {
            home: folder("private"),
            launcher: folder("launcher"),
            tmp: folder("tmp"),
            is_trial: false,
        };
        let world = Self { _root: root, inv, private };
        world.program("bin/node", BINARY);
        world
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.inv.home.join(name)
    }

    /// `@HOME` in any text stands for the home folder.
    fn expand(&self, text: &str) -> String {
        text.replace("@HOME", self.inv.home.to_str().unwrap())
    }

    fn file(&self, name: impl AsRef<Path>, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.expand(text)).unwrap();
    }

    fn files(&self, names: &str) {
        names.split_whitespace().for_each(|name| self.file(name, ""));
    }

    fn program(&self, name: impl AsRef<Path>, text: &str) {
        self.file(&name, text);
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(self.path(target), path).unwrap();
    }

    fn python(&self, prefix: &str) {
        self.program(format!("{prefix}/bin/python3.12"), BINARY);
        self.link(format!("{prefix}/bin/python3"), format!("{prefix}/bin/python3.12"));
        self.file(format!("{prefix}/lib/python3.12/os.py"), "");
    }

    /// A virtualenv, and a Python for it in `py`. Returns its `site-packages`.
    fn venv(&self, folder: &str) -> String {
        self.python("py");
        self.link(format!("{folder}/bin/python"), "py/bin/python3");
        self.file(format!("{folder}/pyvenv.cfg"), "home = @HOME/py/bin\nversion = 3.12.1\n");
        self.file(format!("{folder}/lib/python3.12/site-packages/six.py"), "");
        format!("{folder}/lib/python3.12/site-packages")
    }

    fn set(&mut self, name: &str, value: &str) {
        self.inv.env.insert(name.into(), self.expand(value).into());
    }

    fn command(&self, line: &str) -> Invocation {
        let words = shlex::split(&self.expand(line)).unwrap();
        Invocation { command: words.into_iter().map(OsString::from).collect(), ..self.inv.clone() }
    }

    fn discover(&self, line: &str) -> Runtime {
        discover(&self.command(line), &self.private).unwrap()
    }

    fn identify(&self, line: &str) -> Identity {
        identify(&self.command(line), None).unwrap()
    }

    /// Checks existing files against the grants, with links resolved as the launch resolves them.
    #[track_caller]
    fn assert_reads(&self, runtime: &Runtime, readable: &str, hidden: &str) {
        let grants = runtime.read.iter().chain(&runtime.exec);
        let grants: Vec<_> = grants.filter_map(|path| files::real(path)).collect();
        for (names, expected) in [(readable, true), (hidden, false)] {
            for name in names.split_whitespace() {
                let path = self.path(name).canonicalize().unwrap();
                assert_eq!(grants.iter().any(|grant| path.starts_with(grant)), expected, "{name}");
            }
        }
    }
}

fn variable<'a>(runtime: &'a Runtime, name: &str) -> Option<&'a str> {
    runtime.env.get(OsStr::new(name))?.to_str()
}
