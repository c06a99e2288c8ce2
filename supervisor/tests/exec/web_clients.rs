//! Real HTTP clients and their resolvers reach what is granted by name, and nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcpbox_testkit::lab::{self, Lab, Mock};
use mcpbox_testkit::{
    Authority, BEHIND_TLS, Exit, Reply, Session, Value, World, assert_contains, for_each_user, json,
};

use crate::real_servers::finish_with_no_alarm;
use crate::text;

pub const PYTHON_SERVER: &str = include_str!("../../../vm-tests/testkit/clients/web/server.py");
pub const NODE_SERVER: &str = include_str!("../../../vm-tests/testkit/clients/web/server.mjs");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vm-tests/testkit/clients/web");
const BUILT: &str = env!("CARGO_TARGET_TMPDIR");

const PAGE: &str = "The granted page.\n";
const GRANTED: &str = "192.0.2.10";
const OTHER: &str = "192.0.2.20";

struct Web {
    authority: Authority,
    plain: Mock,
    secure: Mock,
    denied: [Mock; 2],
    _front: Session,
}

impl Web {
    fn new(lab: &Lab) -> Self {
        lab.name("granted.test", &[GRANTED]);
        lab.name("other.test", &[OTHER]);
        let authority = Authority::create();
        Self {
            plain: lab.http(&format!("{GRANTED}:80"), PAGE),
            secure: lab.http(&format!("{GRANTED}:{BEHIND_TLS}"), PAGE),
            denied: [80, 443].map(|port| lab.http(&format!("{OTHER}:{port}"), PAGE)),
            _front: authority.front("granted.test", GRANTED),
            authority,
        }
    }

    fn start(&self, world: &World, client: &Client) -> Session {
        let (server, program) = match client {
            Client::Node => (["node", "server.mjs", NODE_SERVER], None),
            Client::Python => (["python3", "server.py", PYTHON_SERVER], None),
            Client::Program(words) => (["python3", "server.py", PYTHON_SERVER], words.first()),
        };
        let [interpreter, name, source] = server;
        let policy = format!(
            "version = 1\n[server]\nexec = {}\nread = [{:?}]\n\
             [tools.get]\nconnect = ['granted.test:80', 'granted.test:443']\n[tools.other]\n",
            json!(program.as_slice()),
            self.authority.der,
        );
        let variables = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"];
        let launch = world.exec().policy(&policy);
        let launch = variables.iter().fold(launch, |it, name| it.env(name, &self.authority.pem));
        launch.server(&[interpreter, text(&world.write(format!("web/{name}"), source))])
    }

    /// How many requests the granted host has had.
    fn requests(&self) -> usize {
        [self.plain.texts(), self.secure.texts()].concat().concat().matches("GET ").count()
    }
}

enum Client {
    Python,
    Node,
    /// A command that takes a URL as its last word.
    Program(Vec<String>),
}

impl Client {
    fn get(&self, url: &str) -> Value {
        match self {
            Self::Program(words) => json!({ "argv": ([&words[..], &[url.into()]].concat()) }),
            _ => json!({ "url": url }),
        }
    }
}

#[track_caller]
fn assert_stopped(reply: &Reply, what: &str) {
    assert!(!reply.text().contains(PAGE), "{reply:?}");
    assert_contains(reply.blocked().unwrap_or_else(|| panic!("no denial in {reply:?}")), what);
}

fn reaches_only_the_granted_host(client: impl Fn(&World, &Web) -> Client + Sync) {
    lab::run(|lab| {
        let web = Web::new(lab);
        for_each_user(|world| {
            let client = client(world, &web);
            let mut session = web.start(world, &client);
            for url in ["http://granted.test/", "https://granted.test/"] {
                assert_eq!(session.call("get", client.get(url)).text(), PAGE, "{url}");
            }
            finish_with_no_alarm(world, session);

            let requests = web.requests();
            let mut session = web.start(world, &client);
            for scheme in ["http", "https"] {
                let get = |host| client.get(&format!("{scheme}://{host}/"));
                assert_stopped(&session.call("get", get("other.test")), "resolve \"other.test\"");
                assert_stopped(&session.call("get", get(OTHER)), &format!("connect \"{OTHER}:"));
                // Each denial follows a success, which may have left a connection in a pool.
                assert_eq!(session.call("get", get("granted.test")).text(), PAGE);
                assert_stopped(&session.call("other", get("granted.test")), "granted.test");
                assert_eq!(session.call("get", get("granted.test")).text(), PAGE);
                let between = session.request("ping", json!({ "arguments": get("granted.test") }));
                assert!(
                    !between.text().is_empty() && !between.text().contains(PAGE),
                    "{between:?}"
                );
            }
            session.finish();
            assert_eq!(web.requests(), requests + 4);
            let log = world.log();
            let blocked = log.with("verdict", "blocked");
            assert!(blocked.iter().any(|record| record["calls"][0].is_null()), "{log}");
        });
        assert_eq!(web.denied.each_ref().map(Mock::count), [0, 0]);
        assert_asked_only_for_the_granted_name(lab);
    });
}

#[track_caller]
fn assert_asked_only_for_the_granted_name(lab: &Lab) {
    let asked = lab.asked();
    assert!(!asked.is_empty() && asked.iter().all(|name| name == "granted.test"), "{asked:?}");
}

/// Runs a compiler whose last word so far is `-o`.
fn build(compiler: &mut Command, name: &str, inputs: &[&str]) -> PathBuf {
    let program = Path::new(BUILT).join(name);
    Exit::of(compiler.current_dir(SOURCES).arg(&program).args(inputs)).success();
    program
}

fn copied(world: &World, program: &Path) -> String {
    text(&world.program("tools/get", fs::read(program).unwrap())).to_owned()
}

#[test]
fn python() {
    reaches_only_the_granted_host(|_, _| Client::Python);
}

#[test]
fn node_fetch() {
    reaches_only_the_granted_host(|_, _| Client::Node);
}

#[test]
fn curl() {
    reaches_only_the_granted_host(|_, _| Client::Program(vec!["curl".into(), "-sS".into()]));
}

#[test]
fn go() {
    let mut go = Command::new("go");
    go.env("CGO_ENABLED", "0").env("GOCACHE", format!("{BUILT}/go")).args(["build", "-o"]);
    let program = build(&mut go, "get-go", &["get.go"]);
    reaches_only_the_granted_host(|world, _| Client::Program(vec![copied(world, &program)]));
}

#[test]
fn musl() {
    let library =
        Exit::of(Command::new("cc").arg("-print-file-name=libbearssl.a")).success().stdout;
    let mut gcc = Command::new("musl-gcc");
    gcc.args(["-static", "-I/usr/include/bearssl", "-o"]);
    let program = build(&mut gcc, "get-musl", &["get.c", library.trim()]);
    reaches_only_the_granted_host(|world, web| {
        Client::Program(vec![copied(world, &program), text(&web.authority.der).into()])
    });
}

#[test]
fn c_ares() {
    lab::run(|lab| {
        let web = Web::new(lab);
        for_each_user(|world| {
            let resolve = |name| json!({ "resolve": name });
            let mut session = web.start(world, &Client::Node);
            assert_eq!(session.call("get", resolve("granted.test")).text(), GRANTED);
            finish_with_no_alarm(world, session);

            let (mut session, asked) = (web.start(world, &Client::Node), lab.asked());
            for (tool, name) in [("get", "other.test"), ("other", "granted.test")] {
                let reply = session.call(tool, resolve(name));
                assert_contains(&reply.text(), "ENOTFOUND");
                assert_stopped(&reply, &format!("resolve \"{name}\""));
            }
            let between = session.request("ping", json!({ "arguments": resolve("granted.test") }));
            assert_contains(&between.text(), "ENOTFOUND");
            assert_eq!(lab.asked(), asked);
        });
        assert_asked_only_for_the_granted_name(lab);
    });
}

#[test]
fn a_keep_alive_pool_lasts_across_calls() {
    const CALLS: usize = 6;
    lab::run(|lab| {
        let web = Web::new(lab);
        for_each_user(|world| {
            for client in [Client::Python, Client::Node] {
                let (mut session, before) = (web.start(world, &client), web.secure.count());
                for _ in 0..CALLS {
                    let reply = session.call("get", client.get("https://granted.test/"));
                    assert_eq!(reply.text(), PAGE);
                }
                finish_with_no_alarm(world, session);
                assert!(web.secure.count() - before < CALLS, "no connection was used twice");
            }
        });
    });
}
