mod data;

use super::*;

impl World {
    fn with_launchers() -> Self {
        let world = Self::new();
        for name in ["npx", "npm", "uvx", "uv"] {
            world.program(format!("bin/{name}"), BINARY);
        }
        world
    }

    fn installation(&self, line: &str) -> Option<Install> {
        installation(&self.command(line), &self.private).unwrap()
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
        let argv = self.installation(line).unwrap().runtime.argv;
        let tree =
            PathBuf::from(argv.iter().skip_while(|word| *word != "--prefix").nth(1).unwrap());
        self.npm_package(&tree, version);
        tree
    }

    fn install(&self, line: &str, version: &str) -> PathBuf {
        let tree = self.run_npm(line, version);
        installed(&self.command(line), &self.private).unwrap();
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
    let install = world.installation(line).unwrap();
    let hosts = [("npm.example.com".to_owned(), 8443), ("a.example.com".to_owned(), 80)];
    assert_eq!(install.registries, hosts);
    let token = variable(&install.runtime, "npm_config_//npm.example.com:8443/:_authToken");
    assert_eq!((token, variable(&install.runtime, "KEY")), (Some("secret"), None));
    assert!(world.installation("npx --offline db").unwrap().registries.is_empty());
    assert!(files::entries(&world.private.launcher).is_empty());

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
fn project_settings_count_unless_the_server_is_given_the_project() {
    let world = World::with_launchers();
    world.file(".npmrc", "registry=https://user.example.com");
    world.file("work/.npmrc", "registry=https://project.example.com");
    assert_eq!(world.installation("npx db").unwrap().registries[0].0, "project.example.com");
    let install = world.installation("npx db .").unwrap();
    assert_eq!(install.registries[0].0, "user.example.com");
    assert!(install.runtime.notes[0].contains(".npmrc is not used"));
}

#[test]
fn a_killed_installation_is_never_used() {
    let mut world = World::with_launchers();
    let killed = world.run_npm("npx db", "1.0.0");
    world.private.tmp.push("next");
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
    assert!(world.installation("npx db@latest").unwrap().optional);
    let failed = world.run_npm("npx db@latest", "2.0.0");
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
    assert!(installed(&world.command("npx db"), &world.private).is_err());
}

#[test]
fn a_newer_cache_is_refused() {
    let world = World::with_launchers();
    world.install("npx db", "1.0.0");
    world.edit_state("v", 2);
    let error = installation(&world.command("npx db"), &world.private).unwrap_err();
    assert!(error.to_string().contains("newer mcpbox"), "{error}");
}

#[test]
fn npx_uses_a_package_that_the_project_has() {
    let world = World::with_launchers();
    world.npm_package("work".as_ref(), "1.0.0");
    for line in ["npx db", "npx -y db@1.0.0", "npx -p db db"] {
        assert!(world.installation(line).is_none(), "{line}");
        assert_eq!(world.discover(line).argv[1], world.path("work/node_modules/.bin/db"));
    }
    assert!(world.installation("npx db@2.0.0").is_some());
    assert!(world.installation("npx db@latest").is_some());
}

#[test]
fn uvx_installs_with_the_users_indexes() {
    let mut world = World::with_launchers();
    world.file(".config/uv/uv.toml", "[[index]]\nurl = 'https://a.example.com/s'\ndefault = true");
    world.set("UV_PYTHON_DOWNLOADS", "never");
    let line = "uvx --index b=https://u:pw@b.example.com --with 'x[a,b]>=1,<2,y' db@1.0 --flag";
    let install = world.installation(line).unwrap();
    let hosts: Vec<_> = install.registries.iter().map(|(host, _)| host).collect();
    assert_eq!(hosts, ["a.example.com", "b.example.com"]);
    let ending = world.command("--with 'x[a,b]>=1,<2' --with y -- db==1.0").command;
    assert!(install.runtime.argv.ends_with(&ending), "{:?}", install.runtime.argv);
    world.assert_reads(&install.runtime, ".config/uv/uv.toml", "");

    let venv = format!("{}/db", variable(&install.runtime, "UV_TOOL_DIR").unwrap());
    world.venv(&venv);
    world.program(format!("{venv}/bin/db"), &format!("#!{venv}/bin/python\n"));
    installed(&world.command(line), &world.private).unwrap();
    let runtime = world.discover(line);
    assert_eq!(
        runtime.argv,
        world.command(&format!("{venv}/bin/python {venv}/bin/db --flag")).command
    );
    world.assert_reads(&runtime, "py/lib/python3.12/os.py", ".config/uv/uv.toml");
    assert!(world.installation(line).is_none());
    fs::remove_dir_all(world.path("py")).unwrap();
    assert!(!world.installation(line).unwrap().optional);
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
