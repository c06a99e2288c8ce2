mod data;

use super::super::launcher::{Install, Installation};
use super::*;
use crate::launcher::{Occasion, Terms};

fn terms(is_gated: bool) -> Terms {
    Terms { occasion: Occasion::Background, settings: Default::default(), is_gated }
}

impl World {
    fn with_launchers() -> Self {
        let world = Self::new();
        for name in ["npx", "npm", "uvx", "uv"] {
            world.program(format!("bin/{name}"), BINARY);
        }
        world
    }

    /// What is due once the launcher has said that the user has no copy.
    fn installation(&self, line: &str) -> Option<Installation> {
        let mut due =
            Installation::due(&self.command(line), &self.private, terms(true)).unwrap()?;
        if !due.is_question() {
            return Some(due);
        }
        assert!(due.ended(true, "").unwrap());
        self.installation(line)
    }

    fn download(&self, line: &str) -> Install {
        self.installation(line).unwrap().prepare().unwrap().unwrap()
    }

    fn finish(&self, line: &str) -> Result<(), Error> {
        self.installation(line).unwrap().finish().map(drop)
    }

    /// Leaves in `project` what npm would leave there for the package `db`.
    fn npm_package(&self, project: &Path, version: &str) {
        let modules = self.path(project).join("node_modules");
        let bin = r#"{"other": "other.js", "db": "index.js"}"#;
        let manifest = format!(r#"{{"name": "db", "version": "{version}", "bin": {bin}}}"#);
        self.file(modules.join("db/package.json"), &manifest);
        self.program(modules.join("db/index.js"), "#!/usr/bin/env node\n");
        self.link(modules.join(".bin/db"), modules.join("db/index.js"));
        self.file(modules.join(format!("db/only-in-{version}")), "");
        self.file(modules.join(".package-lock.json"), &format!(r#"{{"packages": "{version}"}}"#));
    }

    /// Plays npm's part in an installation, and returns the folder.
    fn run_npm(&self, line: &str, version: &str) -> PathBuf {
        let argv = self.download(line).runtime.argv;
        let tree =
            PathBuf::from(argv.iter().skip_while(|word| *word != "--prefix").nth(1).unwrap());
        self.npm_package(&tree, version);
        tree
    }

    fn install(&self, line: &str, version: &str) -> PathBuf {
        let tree = self.run_npm(line, version);
        self.finish(line).unwrap();
        tree
    }

    fn edit_state(&self, key: &str, value: u64) {
        for (file, _) in files::entries(&self.private.launcher) {
            if let Some(mut state) = files::json(&file).filter(|state| state.is_object()) {
                state[key] = value.into();
                fs::write(file, state.to_string()).unwrap();
            }
        }
    }
}

#[test]
fn only_the_installation_gets_the_registry_and_its_credentials() {
    let mut world = World::with_launchers();
    world.file(
        ".npmrc",
        "registry=https://npm.example.com:8443/\r\n@a:registry = \"http://a.example.com\"\r\n\
         //npm.example.com:8443/:_authToken=${TOKEN}\r\nprefix=~/global\r\n",
    );
    world.set("TOKEN", "secret");
    let line = "env KEY=servers npx -y db@1.0.0 --flag";
    let install = world.download(line);
    let hosts = [("npm.example.com".to_owned(), 8443), ("a.example.com".to_owned(), 80)];
    assert_eq!(install.registries, hosts);
    let token = variable(&install.runtime, "TOKEN");
    assert_eq!((token, variable(&install.runtime, "KEY")), (Some("secret"), None));
    assert!(world.download("npx --offline db").registries.is_empty());

    let tree = world.install(line, "1.0.0");
    let runtime = world.discover(line);
    let argv = [world.path("bin/node"), tree.join("node_modules/.bin/db"), "--flag".into()];
    assert_eq!(runtime.argv, argv);
    assert_eq!(runtime.package_dir, Some(tree.join("node_modules/db")));
    assert!(!format!("{runtime:?}").contains("secret"));
    world.assert_reads(&runtime, "bin/node", ".npmrc");
    world.edit_state("checked", 0);
    assert!(world.installation(line).is_none());
}

#[test]
fn project_settings_count_unless_no_gate_keeps_the_server_from_them() {
    let world = World::with_launchers();
    world.file(".npmrc", "registry=https://user.example.com");
    world.file("work/.npmrc", "registry=https://project.example.com");
    assert_eq!(world.download("npx db .").registries[0].0, "project.example.com");
    let ungated = Installation::due(&world.command("npx db ."), &world.private, terms(false));
    let install = ungated.unwrap().unwrap().prepare().unwrap().unwrap();
    assert_eq!(install.registries[0].0, "user.example.com");
    assert!(install.runtime.notes[0].contains(".npmrc is not used"));
}

#[test]
fn a_killed_installation_is_never_used() {
    let mut world = World::with_launchers();
    let killed = world.run_npm("npx db", "1.0.0");
    world.private.tmp.push("next");
    fs::create_dir(&world.private.tmp).unwrap();
    assert_eq!(discover(&world.command("npx db"), &world.private).unwrap_err().exit_status(), 125);
    assert!(world.install("npx db", "1.0.0").exists());
    assert!(!killed.exists());
    assert!(world.installation("npx db").is_none());
}

#[test]
fn a_failed_refresh_keeps_the_old_copy_and_is_not_repeated_at_once() {
    let world = World::with_launchers();
    let old = world.install("npx db@latest", "1.0.0");
    world.edit_state("checked", 0);
    assert!(world.installation("npx db@latest").unwrap().is_refresh());
    let failed = world.run_npm("npx db@latest", "2.0.0");
    world.installation("npx db@latest").unwrap().abandon();
    assert!(world.discover("npx db@latest").package_dir.unwrap().starts_with(old));
    assert!(!failed.exists());
    assert!(world.installation("npx db@latest").is_none());
}

#[test]
fn a_refresh_that_finds_nothing_new_keeps_the_installation() {
    let world = World::with_launchers();
    let first = world.install("npx db", "1.0.0");
    world.edit_state("checked", 0);
    assert!(!world.install("npx db", "1.0.0").exists());
    assert!(world.discover("npx db").package_dir.unwrap().starts_with(first));
}

#[test]
fn an_installation_cannot_lead_out_of_its_folder() {
    let world = World::with_launchers();
    let tree = world.run_npm("npx db", "1.0.0");
    world.npm_package("elsewhere".as_ref(), "1.0.0");
    fs::remove_dir_all(tree.join("node_modules/db")).unwrap();
    world.link(tree.join("node_modules/db"), "elsewhere/node_modules/db");
    assert!(world.finish("npx db").is_err());
}

#[test]
fn a_newer_cache_is_refused() {
    let world = World::with_launchers();
    world.install("npx db", "1.0.0");
    world.edit_state("v", 2);
    let error =
        Installation::due(&world.command("npx db"), &world.private, terms(true)).err().unwrap();
    assert!(error.to_string().contains("newer mcpbox"), "{error}");
}

#[test]
fn npx_uses_a_package_that_the_project_has() {
    let world = World::with_launchers();
    world.npm_package("work".as_ref(), "1.0.0");
    for line in ["npx db", "npx -y db@1.0.0", "npx -p db db", "npx db@1", "npx db@^2||1.x"] {
        assert!(world.installation(line).is_none(), "{line}");
        assert_eq!(world.discover(line).argv[1], world.path("work/node_modules/.bin/db"));
    }
    for line in ["npx db@2.0.0", "npx db@0.9", "npx 'db@>1 <3'", "npx db@latest"] {
        assert!(world.installation(line).is_some(), "{line}");
    }
}

#[test]
fn npx_uses_a_global_package_where_npm_says_that_they_are() {
    let world = World::with_launchers();
    world.npm_package("odd/lib".as_ref(), "1.0.0");
    world.link("odd/bin/db", "odd/lib/node_modules/db/index.js");
    let mut question =
        Installation::due(&world.command("npx db"), &world.private, terms(true)).unwrap();
    question.as_mut().unwrap().ended(true, &world.expand("prefix=@HOME/odd\n")).unwrap();
    assert!(world.installation("npx db").is_none());
    assert_eq!(world.discover("npx db").argv[1], world.path("odd/bin/db"));
}

#[test]
fn uvx_installs_with_the_users_indexes() {
    let mut world = World::with_launchers();
    world.file(".config/uv/uv.toml", "[[index]]\nurl = 'https://a.example.com/s'\ndefault = true");
    world.set("UV_PYTHON_DOWNLOADS", "never");
    let line = "uvx --index b=https://u:pw@b.example.com --with 'x[a,b]>=1,<2,y' db@1.0 --flag";
    let install = world.download(line);
    let hosts: Vec<_> = install.registries.iter().map(|(host, _)| host).collect();
    assert_eq!(hosts, ["a.example.com", "b.example.com"]);
    let ending = world.command("--with 'x[a,b]>=1,<2' --with y -- db==1.0").command;
    assert!(install.runtime.argv.ends_with(&ending), "{:?}", install.runtime.argv);
    world.assert_reads(&install.runtime, ".config/uv/uv.toml", "");

    let venv = format!("{}/db", variable(&install.runtime, "UV_TOOL_DIR").unwrap());
    world.venv(&venv);
    world.program(format!("{venv}/bin/db"), &format!("#!{venv}/bin/python\n"));
    world.finish(line).unwrap();
    let runtime = world.discover(line);
    assert_eq!(
        runtime.argv,
        world.command(&format!("{venv}/bin/python {venv}/bin/db --flag")).command
    );
    world.assert_reads(&runtime, "py/lib/python3.12/os.py", ".config/uv/uv.toml");
    assert!(world.installation(line).is_none());
    fs::remove_dir_all(world.path("py")).unwrap();
    assert!(!world.installation(line).unwrap().is_refresh());
}

#[test]
fn uv_run_starts_the_projects_environment() {
    let world = World::with_launchers();
    world.files("weather/pyproject.toml weather/main.py");
    let line = "uv --directory @HOME/weather run main.py";
    assert!(world.discover(line).notes[0].contains("uv sync"));
    world.venv("weather/.venv");
    let runtime = world.discover(line);
    assert_eq!(runtime.argv, world.command("@HOME/weather/.venv/bin/python main.py").command);
    assert_eq!(runtime.cwd, world.path("weather"));
}

#[test]
fn another_launcher_gets_advice() {
    let world = World::new();
    world.program("bin/pnpm", BINARY);
    assert!(world.discover("pnpm dlx db").notes[0].contains("npx -y"));
}
