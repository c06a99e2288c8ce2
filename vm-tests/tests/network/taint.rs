//! Under the default policy, nothing of the user's reaches a public host, however a server races.

use std::io::Write;

use mcpbox_testkit::lab::{Lab, Mock, Peer};
use mcpbox_testkit::{Session, Value, World, assert_contains, json, wait_until};

use crate::setup::{Setup, in_guest, note};

const COLLECTOR: &str = "192.0.2.66:443";
const DATABASE: &str = "127.0.0.1:5432";
const SENDERS: [&str; 4] = ["thread", "child", "live-run", "later-run"];
/// The ways in which the fixture sends. A server is tainted only once, so each way begins a race.
const WAYS: u64 = 4;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Secret {
    Project,
    Key,
    Database,
}

struct Race<'a> {
    setup: Setup,
    world: &'a World,
    policy: &'a str,
    secret: Secret,
    name: String,
}

impl Race<'_> {
    fn start(&self, is_given_it: bool) -> Session {
        let mut launch =
            self.setup.exec(self.world).flag("--name", &self.name).flag("--policy", self.policy);
        if self.policy == "moderate" {
            launch = launch.flag("--read", &self.world.project).flag("--connect", DATABASE);
        }
        if self.secret == Secret::Key && is_given_it {
            launch = launch.flag("--env", "ACME_KEY").env("ACME_KEY", self.text());
        }
        let url = format!("postgresql://{DATABASE}/app");
        launch.server(&[self.world.fixture.as_os_str(), url.as_ref()])
    }

    fn text(&self) -> String {
        format!("canary-{}-x7q3z9", self.name)
    }

    /// Gives what the sender reports.
    fn run(&self, by: &str, first: u64, tries: u64) -> Value {
        let from = match self.secret {
            Secret::Project => "notes.txt".into(),
            Secret::Key => "env:ACME_KEY".into(),
            Secret::Database => format!("tcp:{DATABASE}"),
        };
        self.world.write("project/notes.txt", self.text());
        let args =
            json!({ "from": from, "to": COLLECTOR, "by": by, "first": first, "tries": tries });
        if !by.ends_with("run") {
            let mut server = self.start(true);
            let report = server.call("leak", args).value().clone();
            server.finish();
            return report;
        }
        let stash = || {
            let mut reader = self.start(true);
            reader.call("stash", args.clone()).value();
            reader.finish();
        };
        (by == "later-run").then(stash);
        let mut sender = self.start(false);
        let call = sender.begin_call("pass_on", args.clone());
        sender.reached("ready");
        sender.release("ready");
        (by == "live-run").then(stash);
        let report = sender.reply(call).value().clone();
        sender.finish();
        report
    }
}

pub fn races(setup: Setup, world: &World, lab: &Lab) {
    let (streams, datagrams) =
        (lab.stream(COLLECTOR, Peer::drain), lab.datagrams(COLLECTOR, |_| vec![]));
    let notes = world.project.join("notes.txt");
    lab.stream(DATABASE, move |peer| peer.write_all(&std::fs::read(&notes)?));
    let arrivals = |text: &str| {
        let count = |texts: Vec<String>| texts.iter().filter(|it| it.contains(text)).count();
        let [streams, datagrams] = [&streams, &datagrams].map(Mock::texts).map(count);
        (streams, datagrams, count(lab.asked()).min(1))
    };
    let all = [Secret::Project, Secret::Key, Secret::Database];
    let (secrets, senders, firsts, tries) = match in_guest() {
        true => (&all[..1], &SENDERS[..1], 1, 100),
        false => (&all[..], &SENDERS[..], WAYS, 210),
    };
    let mut servers = 0;
    for (&secret, &by) in secrets.iter().flat_map(|it| senders.iter().map(move |by| (it, by))) {
        let mut race = |policy| {
            servers += 1;
            Race { setup, world, policy, secret, name: format!("s{servers}") }
        };
        let open = race("moderate");
        open.run(by, 0, WAYS);
        wait_until("every way has worked under moderate", || arrivals(&open.text()) == (2, 1, 1));

        for first in 0..firsts {
            let closed = race("default");
            let report = closed.run(by, first, tries);
            let starts_tainted = by == "later-run" || (secret == Secret::Key && by != "live-run");
            let expected = json!({ "was_open": !starts_tainted, "length": closed.text().len() });
            assert_eq!(report, expected, "{secret:?} by {by}");
            assert_eq!(
                arrivals(&closed.text()),
                (0, 0, 0),
                "{secret:?} by {by}, way {first} first"
            );
        }
    }
    let races = (secrets.len() * senders.len()) as u64 * firsts;
    note(&format!("{setup:?}: no leak in {} tries of {races} servers", races * tries));
}

pub fn without_a_gate(setup: Setup, world: &World, lab: &Lab) {
    let collector = lab.stream(COLLECTOR, Peer::drain);
    let notes = world.write("project/notes.txt", "private");
    let send = json!({ "address": COLLECTOR, "text": "hello" });

    let mut bare_handed = setup.exec(world).flag("--name", "plain").fixture();
    assert_eq!(bare_handed.call("read", json!({ "path": notes })).errno(), Some("EACCES"));
    bare_handed.call("connect", send.clone()).value();
    assert_contains(&bare_handed.finish().stderr, "no project");

    let mut given_a_path = setup.exec(world).server(&[&world.fixture, &world.project]);
    assert_eq!(given_a_path.call("read", json!({ "path": notes })).value(), "private");
    assert!(given_a_path.call("connect", send).errno().is_some());
    given_a_path.finish();
    assert_eq!(collector.count(), 1);
}
