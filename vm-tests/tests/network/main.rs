//! Network policy on every engine, in a lab of each test's own. `cargo xtask vm` also runs it on
//! stock kernels, where a launch is slow, so most subjects share one server.

mod datagrams;
mod descriptors;
mod grants;
mod local;
mod lookups;
mod modes;
mod on_link;
mod ordinary;
mod proxy;
mod records;
mod server;
#[path = "../suite/setup.rs"]
mod setup;
mod taint;
mod time;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use mcpbox_testkit::World;
use mcpbox_testkit::lab::{self, Lab};

use server::Server;
use setup::Setup;

const POLICY: &str = "version = 1
[server]
connect = ['192.0.2.20:*', 'life.test:*']
private_ranges = ['10.1.0.0/16']
[startup]
connect = ['boot.test:80']
[tools.docs]
connect = ['docs.test:*']
[tools.patterns]
connect = [
    'Exact.Test.:80', '*.wild.test:80', 'bücher.test:80', 'six.test:80', 'ports.test:81-82',
    '198.51.100.0/28:80', '[2001:db8::20]:80', '127.0.0.1:80', 'listed.test:80',
]
[tools.public]
connect = ['public:*']
[tools.fetch]
connect = [{ arg = 'url', under = '*.site.test:443' }]
[tools.query]
connect = [{ arg = 'host', under = '*.site.test:5432' }]
[tools.local]
connect = ['unix:outside/granted', 'unix:@granted']
[tools.every_socket]
connect = ['unix:/']
[tools.serve]
listen = ['127.0.0.1:7000', '127.0.0.1:0', 'unix:@served']
";

/// The addresses of `docs.test`, and of `other.test`, which only `public` covers.
const DOCS: &str = "192.0.2.10";
const OTHER: &str = "192.0.2.11";
/// Granted for life: the first as an address, the second as `life.test`.
const DIRECT: &str = "192.0.2.20";
const LIFE: &str = "192.0.2.21";

macro_rules! subjects {
    ($($subject:path),* $(,)?) => { [$((stringify!($subject), $subject as fn(&mut Server))),*] };
}

fn policy(setup: Setup, world: &World, lab: &Lab) {
    lab.name("boot.test", &["192.0.2.12"]);
    let boot = lab.echo("192.0.2.12:80");
    let launch = setup.exec_on("broker", world).flag("--name", "sibling");
    let sibling = Server::start(setup, world, lab, launch, "");
    let launch = setup.exec(world).policy(POLICY);
    let at_startup = "dial boot boot.test:80; write boot early; read boot => early";
    let mut server = Server::start(setup, world, lab, launch, at_startup);
    server.idle("write boot late; read boot => ECONNRESET; dial s boot.test:80 => unknown");
    assert_eq!(boot.texts(), ["early"]);

    let subjects = subjects![
        grants::per_call,
        grants::patterns,
        grants::arguments,
        grants::private_addresses,
        grants::tls_server_names,
        grants::explanations,
        lookups::ungranted_names,
        lookups::large_and_other_answers,
        time::keep_alive,
        time::last_bytes,
        time::overlapping_calls,
        time::other_sockets,
        datagrams::every_way_to_send,
        datagrams::ordinary_use,
        datagrams::other_protocols,
        datagrams::races,
        local::unix_sockets,
        local::listening,
        ordinary::connecting,
        ordinary::conversations,
        ordinary::options,
        ordinary::load,
        lookups::name_services,
    ];
    let mut failed = Vec::new();
    for (name, subject) in subjects {
        let start = Instant::now();
        failed.extend(catch_unwind(AssertUnwindSafe(|| subject(&mut server))).err().map(|_| name));
        println!("{name} took {:.1?}", start.elapsed());
    }
    local::private_sockets(&mut server, sibling);
    server.finish();
    assert!(failed.is_empty(), "{failed:?} failed");
}

fn in_lab(setup: Setup, test: fn(Setup, &World, &Lab)) {
    lab::run(|lab| {
        for (name, address) in [("docs.test", DOCS), ("other.test", OTHER), ("life.test", LIFE)] {
            lab.name(name, &[address]);
        }
        lab.hold(DIRECT);
        setup.run(|setup, world| test(setup, world, lab));
    });
}

/// Makes a module for each setup, with a test for each function.
macro_rules! suite {
    ($($module:ident: $setup:ident [$($name:ident = $test:path),* $(,)?])*) => {
        $(mod $module {
            use super::*;
            $(#[test]
            fn $name() {
                in_lab(Setup::$setup, $test);
            })*
        })*
    };
}

suite! {
    ebpf_root: EbpfRoot [
        network = policy,
        network_audit = modes::audit,
        network_records = records::what_happened,
        taint_races = taint::races,
    ]
    ebpf_user: EbpfUser [network = policy, network_proxy = proxy::variables]
    broker_root: BrokerRoot [
        network = policy,
        network_proxy = proxy::variables,
        network_descriptors = descriptors::closed_sockets_are_freed,
    ]
    broker_user: BrokerUser [
        network = policy,
        network_audit = modes::audit,
        network_records = records::what_happened,
        network_proxy = proxy::variables,
        taint_races = taint::races,
        network_on_link = on_link::is_not_public,
        network_proxy_public = proxy::unknown_names_are_not_public,
        network_proxy_socks = proxy::socks,
        network_proxy_setting = proxy::setting,
        network_proxy_plain_http = proxy::plain_http,
    ]
    broker_old: BrokerOld [network = policy]
    landlock_user: LandlockUser [network = modes::landlock_alone, taint = taint::without_a_gate]
}
