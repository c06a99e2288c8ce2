//! What a server has closed does not use up mcpbox's descriptors.

use mcpbox_testkit::World;
use mcpbox_testkit::lab::Lab;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::DIRECT;
use crate::ordinary::slow_peer;
use crate::server::{Server, visit};
use crate::setup::Setup;

const LIMIT: u64 = 200;
const POLICY: &str = "version = 1
[server]
connect = ['192.0.2.20:*']
[tools.churn]
connect = ['unix:@peer']
listen = ['127.0.0.1:0']
";

pub fn closed_sockets_are_freed(setup: Setup, world: &World, lab: &Lab) {
    let mut server = Server::start(setup, world, lab, setup.exec(world).policy(POLICY), "");
    let limit = Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) };
    prlimit(Pid::from_raw(server.session.pid() as i32), Resource::Nofile, limit).unwrap();
    let _silent = slow_peer(&server, &format!("{DIRECT}:1"));
    let never_closes = lab.bind(&format!("{DIRECT}:2"), socket2::Type::STREAM);
    never_closes.listen(4096).unwrap();
    let _peers = [lab.echo("unix:@peer"), lab.echo(&format!("{DIRECT}:3"))];

    // These stay open throughout, and must not be taken for closed.
    server.idle(&format!("open unused tcp; dial kept {DIRECT}:3"));
    for steps in [
        "open s tcp",
        "open s udp",
        &format!("open s tcp; begin s {DIRECT}:1"),
        &format!("dial s {DIRECT}:2"),
        "dial s unix:@peer",
        "open s tcp; bind s 127.0.0.1:0; listen s",
    ] {
        let churn = format!("{steps}; close s;").repeat(LIMIT as usize);
        let script = format!("dial tied unix:@peer; {churn} write tied x; read tied => x");
        server.quiet("churn", &script);
    }
    server.idle(&format!("connect unused {DIRECT}:3; write kept x; read kept => x"));
    server.idle(&visit(&format!("{DIRECT}:3")));
    server.finish();
}
