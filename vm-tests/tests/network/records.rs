//! The log tells what became of each connection, and no more than is known of its name.

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{Value, World};

use crate::ordinary::slow_peer;
use crate::server::{Server, visit};
use crate::setup::Setup;
use crate::{DOCS, OTHER};

pub fn what_happened(setup: Setup, world: &World, lab: &Lab) {
    let launch = setup.exec(world).policy("version = 1\n[server]\nconnect = ['public:*']");
    let mut server = Server::start(setup, world, lab, launch, "");

    server.quiet("refused", &format!("open s tcp; begin s {OTHER}:1 => ECONNREFUSED"));
    let [failing, _silent, _stays_silent] =
        [2, 3, 4].map(|port| slow_peer(&server, &format!("{OTHER}:{port}")));
    server.quiet("refused_late", &format!("open s tcp; begin s {OTHER}:2"));
    drop(failing);
    server.idle("finish s => ECONNREFUSED");
    server.quiet("given_up", &format!("open s tcp; begin s {OTHER}:3; close s"));
    server.quiet("unanswered", &format!("open left tcp; begin left {OTHER}:4"));

    let kept = lab.echo(&format!("{DOCS}:5"));
    server.quiet("opens", "dial pool docs.test:5; write pool a; read pool => a");
    server.quiet("by_address", &visit(&format!("{DOCS}:5")));
    server.quiet("sends", "write pool b; read pool => b; write pool c; read pool => c");
    server.quiet("is_silent", "peer pool => *:5");
    server.idle("write pool d; read pool => d");
    server.quiet("sends_last", "write pool e; close pool");
    assert_eq!(kept.finished(0).bytes, b"abcde");

    let log = server.finish();
    let summary = |record: &Value| {
        let fields = ["op", "target", "resolved_from", "verdict", "errno"].map(|it| &record[it]);
        let words = [&record["calls"][0]["tool"]].into_iter().chain(fields);
        Vec::from_iter(words.filter_map(Value::as_str)).join(" ")
    };
    let records = ["connect", "send"].into_iter().flat_map(|op| log.with("op", op));
    let mut found: Vec<_> = records.map(summary).collect();
    found.sort();
    let expected = [
        format!("by_address connect {DOCS}:5 docs.test allowed"),
        format!("given_up connect {OTHER}:3 failed ECANCELED"),
        "opens connect docs.test:5 allowed".into(),
        format!("refused connect {OTHER}:1 failed ECONNREFUSED"),
        format!("refused_late connect {OTHER}:2 failed ECONNREFUSED"),
        "send docs.test:5 allowed".into(),
        "sends send docs.test:5 allowed".into(),
        "sends_last send docs.test:5 allowed".into(),
        format!("unanswered connect {OTHER}:4 failed ECANCELED"),
    ];
    assert_eq!(found, expected);
}
