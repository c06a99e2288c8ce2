//! npx and uvx install from a private registry, of which the server then has nothing.

mod builds;
mod choice;
mod identity;
mod mock;
mod notes;
mod older_landlock;
mod others;
mod rehearsal;
mod updates;

use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_testkit::lab::{self, Lab, Mock};
use mcpbox_testkit::{Exit, Launch, Session, User, World, assert_contains, for_each_user, json};

use crate::launchers::path_with_uv;
use crate::real_servers::finish_with_no_alarm;
use mock::{ADDRESS, Registry, SCRIPTS_FILE, TOKEN};

const POLICY: &str = "version = 1\n[server]\nexec = ['grep']";
const PROXY: &str = "http://192.0.2.80:3128";
const NPX: [&str; 3] = ["npx", "-y", "lab-server"];
const UVX: [&str; 2] = ["uvx", "lab-server"];

fn npm<'a>(world: &'a World, registry: &Registry, more_settings: &str) -> Launch<'a> {
    let settings = format!(
        "registry=https://registry.test/\n//registry.test/:_authToken={TOKEN}\ncafile={}\n",
        registry.authority.pem.display()
    );
    world.write("home/.npmrc", settings + more_settings);
    world.exec().policy(POLICY)
}

fn uv<'a>(world: &'a World, registry: &Registry) -> Launch<'a> {
    let launch = world.exec().policy(POLICY).env("PATH", path_with_uv(world));
    launch
        .env("UV_DEFAULT_INDEX", format!("https://user:{TOKEN}@registry.test/simple"))
        .env("SSL_CERT_FILE", &registry.authority.pem)
}

fn direct(test: impl Fn(&Lab, &World, &Registry) + Sync) {
    lab::run(|lab| {
        lab.name("registry.test", &[ADDRESS]);
        let registry = Registry::start(lab);
        for_each_user(|world| test(lab, world, &registry));
    });
}

/// For what does not depend on the user, since each installation takes seconds.
fn once(test: impl Fn(&Lab, &World, &Registry) + Sync) {
    lab::run(|lab| {
        lab.name("registry.test", &[ADDRESS]);
        test(lab, &World::new(User::Ordinary), &Registry::start(lab));
    });
}

/// What uv and git need, with the login in `.netrc`.
fn uv_variables(world: &World, registry: &Registry) -> Vec<(&'static str, String)> {
    world.write("home/.netrc", format!("machine registry.test login user password {TOKEN}"));
    let authority = registry.authority.pem.display().to_string();
    vec![
        ("PATH", path_with_uv(world)),
        ("UV_DEFAULT_INDEX", "https://registry.test/simple".into()),
        ("SSL_CERT_FILE", authority.clone()),
        ("GIT_SSL_CAINFO", authority),
    ]
}

fn shell(world: &World, variables: &[(&str, String)], line: &str) -> Exit {
    Exit::of(world.command("sh").args(["-c", line]).envs(variables.iter().cloned()))
}

/// Only the proxy knows the registry's name, so nothing can have gone round it.
fn proxied(test: impl Fn(&Lab, &World, &Registry) + Sync) {
    lab::run(|lab| {
        let registry = Registry::start(lab);
        let route = ("registry.test:443", &*format!("{ADDRESS}:443"));
        let proxy = lab.proxy(PROXY.trim_start_matches("http://"), &[route]);
        for_each_user(|world| test(lab, world, &registry));
        assert_tunnels_only_to_the_registry(&proxy);
    });
}

fn assert_tunnels_only_to_the_registry(proxy: &Mock) {
    let visits = proxy.texts();
    assert!(!visits.is_empty() && visits.iter().all(|it| it.starts_with("CONNECT registry.test:")));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let below = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files_under(&entry.path()),
        kind => Vec::from_iter(kind.is_file().then(|| entry.path())),
    };
    entries.flat_map(below).collect()
}

/// The files in which the server finds `text`: its environment, mcpbox's, and all of the home.
fn search(session: &mut Session, world: &World, text: &str) -> String {
    let mut argv = ["grep", "-lsF", text, "/proc/self/environ"].map(PathBuf::from).to_vec();
    argv.push(format!("/proc/{}/environ", session.pid()).into());
    argv.extend(files_under(&world.home));
    let reply = session.call("run", json!({ "argv": argv }));
    reply.0["result"]["content"][0]["text"].as_str().unwrap().to_owned()
}

/// `session` is a server that has just been installed.
fn assert_cut_off(lab: &Lab, world: &World, registry: &Registry, mut session: Session) {
    world.log().assert_nothing_blocked_or_lost();
    let before = (registry.mock.count(), lab.asked());
    for (host, denial) in [("registry.test", "resolve"), (ADDRESS, "connect")] {
        let reply = session.call("get", json!({ "url": format!("https://{host}/lab-server") }));
        assert_contains(&reply.text(), "failed: ");
        assert_contains(reply.blocked().unwrap_or_default(), &format!("{denial} \"{host}"));
    }
    assert_eq!((registry.mock.count(), lab.asked()), before);
    assert_contains(&search(&mut session, world, "TMPDIR="), "/proc/self/environ");
    assert_contains(&search(&mut session, world, "act between calls"), "server");
    assert_eq!(search(&mut session, world, TOKEN), "");
    session.finish();
}

fn scripts_have_run(world: &World) -> bool {
    let mut files = files_under(&world.state).into_iter().filter(|it| it.ends_with(SCRIPTS_FILE));
    files.any(|file| world.read(file).contains("postinstall"))
}

#[test]
fn npx() {
    direct(|lab, world, registry| {
        assert_cut_off(lab, world, registry, npm(world, registry, "").server(&NPX));
        assert!(scripts_have_run(world));
    });
}

#[test]
fn npx_obeys_ignore_scripts() {
    direct(|_, world, registry| {
        finish_with_no_alarm(world, npm(world, registry, "ignore-scripts=true").server(&NPX));
        assert!(!scripts_have_run(world));
    });
}

#[test]
fn uvx() {
    direct(|lab, world, registry| {
        assert_cut_off(lab, world, registry, uv(world, registry).server(&UVX));
    });
}

#[test]
fn a_wrong_token_stops_the_launch() {
    direct(|_, world, registry| {
        let exit = npm(world, registry, "//registry.test/:_authToken=old").spawn(&NPX).wait();
        assert!(exit.code == Some(125) && exit.stderr.contains("E401"), "{exit:?}");
    });
}

#[test]
fn npx_through_a_proxy_that_only_npmrc_names() {
    proxied(|lab, world, registry| {
        let session = npm(world, registry, &format!("https-proxy={PROXY}")).server(&NPX);
        assert_cut_off(lab, world, registry, session);
    });
}

#[test]
fn both_through_a_proxy_that_a_variable_names() {
    proxied(|lab, world, registry| {
        let session = npm(world, registry, "").env("HTTPS_PROXY", PROXY).server(&NPX);
        assert_cut_off(lab, world, registry, session);
        let launch = uv(world, registry).flag("--name", "python").env("HTTPS_PROXY", PROXY);
        assert_cut_off(lab, world, registry, launch.server(&UVX));
    });
}

#[test]
fn install_downloads_with_the_shells_proxy_and_certificates() {
    proxied(|_, world, registry| {
        let login =
            format!("//registry.test/:_authToken={TOKEN}\nfetch-retries=0\nprefix=~/global");
        world.write("home/.npmrc", format!("registry=https://registry.test/\n{login}"));
        let entry = json!({ "command": NPX[0], "args": NPX[1..] });
        world.write("home/.cursor/mcp.json", json!({ "mcpServers": { "lab": entry } }).to_string());
        let line = format!("{} install --verify", world.mcpbox.display());
        let mut variables = vec![("HTTPS_PROXY", PROXY.to_owned())];
        assert_contains(&shell(world, &variables, &line).stdout, "could not install lab-server");
        let runs = world.run(&["log", "--json", "--type", "run_start"]).stdout;
        assert_eq!(runs.lines().count(), 1, "a failed installation is not repeated");
        variables.push(("NODE_EXTRA_CA_CERTS", registry.authority.pem.display().to_string()));
        shell(world, &variables, &line);
        assert!(!world.log().with("type", "peer").is_empty(), "it has started");
    });
}

#[test]
fn with_landlock_alone_an_installer_finds_the_proxy_itself() {
    proxied(|_, world, registry| {
        let npm = npm(world, registry, &format!("https-proxy={PROXY}"));
        let uv = uv(world, registry).flag("--name", "python").env("HTTPS_PROXY", PROXY);
        for (launch, command) in [(npm, &NPX[..]), (uv, &UVX)] {
            let mut session = launch.engine("landlock").server(command);
            assert_eq!(search(&mut session, world, TOKEN), "");
            session.finish();
        }
    });
}

#[test]
fn uv_gets_its_python_source_only_when_it_lacks_a_python() {
    direct(|lab, world, registry| {
        lab.name("pythons.test", &["192.0.2.40"]);
        let launch = |mirror: &str| uv(world, registry).env("UV_PYTHON_INSTALL_MIRROR", mirror);
        let port = 8000 + world.user as u16;
        let source = lab.http(&format!("192.0.2.40:{port}"), "no archive");
        let mirror = format!("http://pythons.test:{port}");
        finish_with_no_alarm(world, launch(&mirror).server(&UVX));
        assert_eq!(launch(&mirror).spawn(&["uvx", "missing"]).wait().code, Some(125));
        assert_eq!(source.count(), 0);

        for command in [&["uvx", "--python", "3.8", "lab-server"][..], &["uvx", "lab-new"]] {
            let before = source.count();
            let exit = launch(&mirror).env("UV_HTTP_RETRIES", "0").spawn(command).wait();
            assert_contains(&exit.stderr, "installing a Python for");
            assert!(source.count() > before, "{exit:?}");
        }
    });
}
