//! A host with public addresses of its own, as a rented server has.

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{World, json};

use crate::OTHER;
use crate::server::{Server, visit};
use crate::setup::Setup;

const POLICY: &str = "version = 1
[server]
private_ranges = ['198.51.100.7/32']
[tools.public]
connect = ['public:*']
[tools.fetch]
connect = [{ arg = 'url', under = 'public:*' }]
[tools.exact]
connect = ['198.51.100.5:80']
";

pub fn is_not_public(setup: Setup, world: &World, lab: &Lab) {
    lab.own("198.51.100.5/24");
    lab.own("2001:db8:1::5/64");
    let mut server = Server::start(setup, world, lab, setup.exec(world).policy(POLICY), "");
    let near = ["198.51.100.5", "198.51.100.6", "[2001:db8:1::5]", "[2001:db8:1::6]"];
    let mocks = near.map(|ip| lab.echo(&format!("{ip}:80")));
    for (index, ip) in near.into_iter().enumerate() {
        let name = format!("near{index}.test");
        lab.name(&name, &[ip.trim_matches(['[', ']'])]);
        for host in [ip, &name] {
            let script = format!("dial s {host}:80 => EACCES");
            server.blocked("public", &script);
            server.call("fetch", json!({ "url": format!("http://{host}/") }), &script);
        }
    }
    let script = "dial s [::ffff:198.51.100.5]:80 => EACCES;
        open u udp; sendto u 198.51.100.6:80 x => EACCES";
    server.blocked("public", script);
    assert_eq!(mocks.each_ref().map(|mock| mock.count()), [0; 4]);

    let far = format!("{OTHER}:80");
    lab.name("listed.test", &["198.51.100.7"]);
    let _open = [lab.echo(&far), lab.echo("198.51.100.7:80")];
    server.quiet("public", &[visit(&far), visit("listed.test:80")].join(";"));
    server.call("fetch", json!({ "url": far }), &visit(&far)).ok();
    server.quiet("exact", &visit("198.51.100.5:80"));
    server.finish();
}
