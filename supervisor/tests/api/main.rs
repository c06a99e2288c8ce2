//! Keys that the server never holds, and requests that follow the call.

mod clients;
mod keys;
mod mock;
mod rules;
mod streams;

use mcpbox_testkit::lab::{self, Lab};
use mcpbox_testkit::{Launch, Reply, Session, User, Value, World, assert_contains, json};

use mock::{Api, KEY};

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vm-tests/testkit/clients/web");

/// It lets the server run the system's programs.
const HIDDEN: &str = "version = 1
[credentials.TOKEN]
hosts = ['api.test:443']
[server]
exec = ['/usr/bin', '/usr/lib', 'git']
";

/// An ordinary user's world, beside the API.
struct Stage<'a> {
    world: World,
    lab: &'a Lab,
    api: Api,
}

fn on_stage(test: impl FnOnce(&Stage) + Send) {
    lab::run(|lab| test(&Stage { world: World::new(User::Ordinary), lab, api: Api::start(lab) }));
}

impl Stage<'_> {
    fn launch(&self) -> Launch<'_> {
        self.launch_in(&self.world)
    }

    fn launch_in<'a>(&self, world: &'a World) -> Launch<'a> {
        let launch = world.exec().flag("--name", "web").env("TOKEN", KEY);
        launch.env("SSL_CERT_FILE", &self.api.authority.pem)
    }

    fn start(&self, policy: &str) -> Session {
        self.launch().policy(policy).server(&server(&self.world))
    }
}

fn copied(world: &World, name: &str) -> String {
    let source = std::fs::read(format!("{WEB}/{name}")).unwrap();
    world.write(format!("web/{name}"), source).display().to_string()
}

fn server(world: &World) -> Vec<String> {
    vec!["python3".into(), copied(world, "server.py")]
}

fn get(path: &str) -> Value {
    json!({ "url": format!("https://api.test{path}") })
}

fn shell(line: &str) -> Value {
    json!({ "argv": ["sh", "-c", line] })
}

/// curl, with the key in its place.
fn curl(words: &str) -> Value {
    shell(&format!("curl -sS --path-as-is -H \"Authorization: Bearer $TOKEN\" {words}"))
}

fn between_calls(session: &mut Session, arguments: Value) -> String {
    session.request("ping", json!({ "arguments": arguments })).text()
}

#[track_caller]
fn assert_refused(reply: &Reply, reason: &str) {
    assert_contains(&reply.text(), "mcpbox refused this request");
    assert_contains(reply.blocked().unwrap_or_else(|| panic!("no note in {reply:?}")), reason);
}
