//! One user's Podman, with its storage in that user's world.

use std::ffi::OsStr;
use std::process::Command;

use mcpbox_testkit::lab::{self, Lab};
use mcpbox_testkit::{Exit, Launch, Session, User, World, json, servers, static_mcpbox};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vm-tests/testkit/clients");
const SETTINGS: &str = "[containers]
default_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']
[engine]
runtime = 'runc'
cgroup_manager = 'cgroupfs'
events_logger = 'none'
lock_type = 'file'";

/// Only a static shell and its tools. The script is the server.
pub const SHELL: &str = r#"mkdir bin tmp etc; cp /bin/busybox bin; cp "$CLIENTS/shell_server.sh" server.sh
    for name in sh sed tr cat ls mv id touch sleep; do ln -s busybox bin/$name; done"#;
/// Node.js, the real filesystem server, and a server that fetches.
pub const NODE: &str = r#"mkdir -p app tmp; cp -r "$MODULES" "$CLIENTS/web/server.mjs" app; cp -L "$(command -v node)" .
    cp -L --parents $(ldd node | grep -o '/[^ ]*') .; [ ! -d /usr/share/nodejs ] || ! ldd node | grep -q libnode || cp -rL --parents /usr/share/nodejs ."#;

pub struct Podman {
    pub world: World,
}

pub fn with_podman(user: User, test: impl FnOnce(&Lab, &Podman) + Send) {
    let Some(mcpbox) = static_mcpbox() else { return };
    lab::run(|lab| {
        let world = World::with_binaries(user, &mcpbox, &World::new(user).fixture);
        let (layers, running) = (world.path("layers"), world.path("running"));
        let storage = format!(
            "[storage]\ndriver = 'overlay'\ngraphroot = {layers:?}\nrootless_storage_path = {layers:?}\n\
             runroot = {running:?}\n[storage.options.overlay]\nskip_mount_home = 'true'\nignore_chown_errors = 'true'"
        );
        world.write("storage.conf", storage);
        world.write("containers.conf", SETTINGS);
        Exit::of(world.command("mkdir").arg("-m700").arg(world.path("run"))).success();
        test(lab, &Podman { world });
    });
}

impl Podman {
    pub fn variables(&self) -> [(&'static str, std::path::PathBuf); 4] {
        [
            ("CONTAINERS_CONF", self.world.path("containers.conf")),
            ("CONTAINERS_STORAGE_CONF", self.world.path("storage.conf")),
            ("XDG_RUNTIME_DIR", self.world.path("run")),
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin".into()),
        ]
    }

    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.world.command("podman");
        command.envs(self.variables()).args(args);
        command
    }

    /// `script` fills the image's root. Each change is a line of a Containerfile.
    pub fn build(&self, name: &str, script: &str, changes: &[&str]) {
        let mut shell = Command::new("sh");
        shell.env("CLIENTS", CLIENTS).env("MODULES", servers::installed("node/node_modules"));
        let script = format!(
            "{script}\nchmod -R a+rX .; tar -cf ../image.tar --owner=0 --group=0 .; rm -r ./*"
        );
        Exit::of(
            shell
                .env("PATH", mcpbox_testkit::SYSTEM_PATH)
                .args(["-ec", &script])
                .current_dir(self.world.mkdir("image")),
        )
        .success();
        let mut import = self.command(&["import", "--quiet"]);
        import.args(changes.iter().map(|change| format!("--change={change}")));
        Exit::of(import.arg(self.world.path("image.tar")).arg(name)).success();
    }

    pub fn exec(&self) -> Launch<'_> {
        self.variables()
            .into_iter()
            .fold(self.world.exec(), |it, (name, value)| it.env(name, value))
    }

    /// `words` follow `podman run -i --rm`. `@` stands for the world's folder.
    pub fn run(&self, words: &str) -> Vec<String> {
        let top = self.world.path("").display().to_string();
        let words = format!("podman run -i --rm {words}").replace('@', &top);
        words.split(' ').map(Into::into).collect()
    }

    pub fn running(&self) -> String {
        Exit::of(&mut self.command(&["ps", "--quiet"])).success().stdout
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        // The last ends the process that keeps a rootless Podman's namespace.
        for args in
            [&["pod", "rm", "-fa", "-t0"][..], &["rm", "-fa", "-t0"], &["system", "migrate"]]
        {
            let _ = self.command(args).output();
        }
    }
}

/// Has the shell server run a line, in a call of this tool's that names `path`.
pub fn shell(session: &mut Session, tool: &str, path: &str, line: &str) -> String {
    session.call(tool, json!({ "path": path, "line": line })).text()
}
