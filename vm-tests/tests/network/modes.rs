//! Where less is enforced, mcpbox says so.

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{Exit, World, json};

use crate::server::{Server, visit};
use crate::setup::Setup;
use crate::{DOCS, OTHER};

pub fn audit(setup: Setup, world: &World, lab: &Lab) {
    let (at, unix) = (format!("{OTHER}:443"), format!("unix:{}/bus", world.outside.display()));
    let mocks = [lab.echo(&at), lab.datagrams(&at, <[u8]>::to_vec), lab.echo(&unix)];
    let launch = setup.exec(world).policy("version = 1\nmode = 'audit'").flag("--connect", &unix);
    let mut server = Server::start(setup, world, lab, launch, "");
    server.quiet("any", &[visit("other.test:443"), visit(&unix)].join(";"));
    server.quiet("any", "open u udp; sendto u other.test:443 hi; read u => hi");
    server.quiet("any", "open l tcp; bind l 127.0.0.1:7000; listen l");
    assert_eq!(mocks.map(|mock| mock.count()), [1, 1, 1]);
    for (op, target) in [
        ("resolve", "other.test"),
        ("connect", "other.test:443"),
        ("send", "other.test:443"),
        ("listen", "127.0.0.1:7000"),
    ] {
        server.expect_record("audited", op, target, json!({ "tool": "any" }));
    }

    let [path, datagrams] = ["engine", "log"].map(|it| format!("{unix}-{it}"));
    let closed =
        [lab.echo(&path), lab.echo("unix:@engine"), lab.datagrams(&datagrams, <[u8]>::to_vec)];
    let script = format!(
        "dial s {path} => EACCES; dial s unix:@engine => EACCES;
        open u unixgram; sendto u {datagrams} x => EACCES"
    );
    assert!(server.blocked("any", &script).contains("mcpbox allow"));
    server.expect_record(
        "blocked",
        "connect",
        &path,
        json!({ "fix": format!("[[grants]]\nconnect = [\"{path}\"]") }),
    );
    assert_eq!(closed.map(|mock| mock.count()), [0; 3]);
    assert_eq!(server.finish().with("verdict", "blocked").len(), 3);
}

pub fn landlock_alone(setup: Setup, world: &World, lab: &Lab) {
    let (at, unix) = (format!("{DOCS}:443"), format!("unix:{}/bus", world.outside.display()));
    let mocks =
        [lab.echo(&at), lab.datagrams(&at, <[u8]>::to_vec), lab.echo(&unix), lab.echo("unix:@bus")];
    let mut server = Server::start(setup, world, lab, setup.exec(world).policy("version = 1"), "");
    let script = format!(
        "dial s {at} => EACCES; open u udp => EACCES; dial s {unix} => EACCES;
        dial s unix:@bus => EACCES|EPERM; resolve docs.test => unknown;
        open l tcp => ok|EACCES; listen l => EACCES|EBADF"
    );
    server.call("any", json!({}), &script);
    server.finish();
    assert_eq!((mocks.each_ref().map(|mock| mock.count()), lab.asked().len()), ([0; 4], 0));

    let launch = || setup.exec(world).policy("version = 1\n[server]\nconnect = ['docs.test:443']");
    let refusal = Exit::of(&mut launch().command(&[&world.fixture]));
    assert_eq!(refusal.code, Some(125), "{refusal:?}");
    assert!(refusal.stderr.contains("connect docs.test:443 opens"), "{refusal:?}");

    let mut server = Server::start(setup, world, lab, launch().switch("--best-effort"), "");
    server.quiet("any", &visit("docs.test:443"));
    let other_port = lab.echo(&format!("{DOCS}:444"));
    server.call("any", json!({}), "dial s docs.test:444 => ok|EACCES");
    let start = server.finish().start().clone();
    assert!(start["warnings"].to_string().contains("connect docs.test:443 opens"), "{start}");
    let holds_ports = start["landlock_abi"].as_u64() >= Some(4);
    assert_eq!([mocks[0].count(), other_port.count()], [1, usize::from(!holds_ports)]);
}
