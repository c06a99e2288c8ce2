//! A company's proxy is used upstream, and grants still name the real destination.

use std::io::{Read, Write};

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{World, json};

use crate::server::{Server, visit, write_bytes};
use crate::setup::Setup;
use crate::{DIRECT, DOCS, LIFE, OTHER};

const POLICY: &str = "version = 1
[server]
connect = ['192.0.2.20:443']
[tools.docs]
connect = ['docs.test:*', 'life.test:443', 'far.test:*']
";
const PROXY: &str = "10.9.0.1:3128";

pub fn variables(setup: Setup, world: &World, lab: &Lab) {
    let [docs, other, excepted, direct, far] =
        [DOCS, OTHER, LIFE, DIRECT, "203.0.113.1"].map(|ip| format!("{ip}:443"));
    let routes = [
        ("docs.test:443", &*docs),
        ("other.test:443", &other),
        ("far.test:443", &far),
        (&direct, &direct),
    ];
    let proxy = lab.proxy(PROXY, &routes);
    let mocks = [&docs, &other, &excepted, &direct, &far].map(|at| lab.echo(at));
    let launch = setup.exec(world).policy(POLICY);
    let launch = launch.env("HTTPS_PROXY", format!("http://me:p%40ss@{PROXY}"));
    let mut server = Server::start(setup, world, lab, launch.env("NO_PROXY", ".life.test"), "");

    for to in ["docs.test:443", "far.test:443", &direct, "life.test:443"] {
        server.quiet("docs", &visit(to));
    }
    server.quiet("docs", "dial s docs.test:444 => ECONNREFUSED");
    let script = format!(
        "dial s other.test:443 => unknown; dial s {other} => EACCES; dial s {PROXY} => EACCES"
    );
    server.blocked("docs", &script);
    assert_eq!(mocks.map(|mock| mock.count()), [1, 0, 1, 1, 1]);
    let requests = proxy.texts();
    let asked: Vec<_> = requests.iter().filter_map(|text| text.split(' ').nth(1)).collect();
    assert_eq!(asked, ["docs.test:443", "far.test:443", &direct, "docs.test:444"]);
    assert!(
        requests[0].contains("\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n"),
        "{requests:?}"
    );

    server.quiet("docs", "dial s far.test:443");
    server.idle("write s late; read s => ECONNRESET");
    assert!(!String::from_utf8_lossy(&proxy.finished(4).bytes).contains("late"));

    // Port 80 has no proxy here, and a made-up address must not be dialled.
    let stand_in = server.quiet("docs", "resolve far.test => 198.18.*");
    let at = format!("{stand_in}:80");
    let strangers = [lab.echo(&at), lab.datagrams(&at, |_| Vec::new())];
    let script =
        "dial s far.test:80 => EHOSTUNREACH; open u udp; sendto u far.test:80 x => EHOSTUNREACH";
    server.quiet("docs", script);
    assert_eq!(strangers.map(|mock| mock.count()), [0, 0]);

    let environment = server.session.call("env", json!({})).value().to_string();
    assert!(!environment.contains("p%40ss"), "{environment}");
    server.expect_record("allowed", "connect", "far.test:443", json!({ "tool": "docs" }));
    let log = server.finish();
    assert!(!json!(log.records).to_string().contains("p%40ss"));
}

pub fn setting(setup: Setup, world: &World, lab: &Lab) {
    let [docs, excepted] = [format!("{DOCS}:80"), format!("{LIFE}:443")];
    let proxy = lab.proxy(PROXY, &[("docs.test:80", &docs)]);
    let mocks = [&docs, &excepted].map(|at| lab.echo(at));
    let settings =
        format!("version = 1\n[network]\nproxy = 'http://{PROXY}'\nno_proxy = 'life.test'");
    world.write("home/.config/mcpbox/config.toml", settings);
    let mut server = Server::start(setup, world, lab, setup.exec(world).policy(POLICY), "");
    server.quiet("docs", &[visit("docs.test:80"), visit("life.test:443")].join(";"));
    assert_eq!((mocks.map(|mock| mock.count()), proxy.count()), ([1, 1], 1));
    server.finish();
}

pub fn unknown_names_are_not_public(setup: Setup, world: &World, lab: &Lab) {
    let [docs, inner] = [format!("{DOCS}:443"), "10.9.0.2:443".into()];
    let proxy = lab.proxy(PROXY, &[("docs.test:443", &docs), ("wiki.test:443", &inner)]);
    let _mocks = [&docs, &inner].map(|at| lab.echo(at));
    let policy = "version = 1
        [tools.public]
        connect = ['public:*']
        [tools.fetch]
        connect = [{ arg = 'url', under = 'public:*' }]
        [tools.named]
        connect = ['wiki.test:443']";
    let launch = setup.exec(world).policy(policy).env("ALL_PROXY", PROXY);
    let mut server = Server::start(setup, world, lab, launch, "");
    let refused = "dial s wiki.test:443 => EACCES";
    assert!(server.blocked("public", refused).contains("mcpbox allow"));
    server.call("fetch", json!({ "url": "https://wiki.test/" }), refused);
    assert_eq!(proxy.count(), 0);
    server.quiet("public", &visit("docs.test:443"));
    server.quiet("named", &visit("wiki.test:443"));
    assert_eq!(proxy.count(), 2);
    server.finish();
}

pub fn socks(setup: Setup, world: &World, lab: &Lab) {
    const TALK: [(&[u8], &[u8]); 3] = [
        (b"\x05\x02\x00\x02", b"\x05\x02"),
        (b"\x01\x02me\x03p@w", b"\x01\x00"),
        (b"\x05\x01\x00\x03\x09docs.test\x01\xbb", b"\x05\x00\x00\x01\0\0\0\0\0\0banner"),
    ];
    let proxy = lab.stream(PROXY, |peer| {
        for (request, reply) in TALK {
            peer.read_exact(&mut vec![0; request.len()])?;
            peer.write_all(reply)?;
        }
        peer.drain()
    });
    let direct = lab.echo(&format!("{DOCS}:443"));
    let launch = setup.exec(world).policy(POLICY);
    let launch = launch.env("all_proxy", format!("socks5://me:p%40w@{PROXY}"));
    let mut server = Server::start(setup, world, lab, launch, "");
    server.quiet("docs", "dial s docs.test:443; read s => banner; write s hello; close s");
    let requests = TALK.map(|(request, _)| request).concat();
    assert_eq!((proxy.finished(0).bytes, direct.count()), ([&requests, &b"hello"[..]].concat(), 0));
    server.finish();
}

/// This proxy refuses CONNECT, and would serve any number of other requests, for any host.
pub fn plain_http(setup: Setup, world: &World, lab: &Lab) {
    let proxy = lab.stream(PROXY, |peer| {
        if peer.read_head()?.starts_with("CONNECT ") {
            return peer.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        peer.write_all(b"HTTP/1.1 200 OK\r\n\r\npage")?;
        peer.socket.shutdown(std::net::Shutdown::Write)?;
        peer.drain()
    });
    let launch = setup.exec(world).policy(POLICY).env("http_proxy", format!("me:pw@{PROXY}"));
    let mut server = Server::start(setup, world, lab, launch, "");
    let mut ask = |request: &str, response: &str| {
        let write = write_bytes(request.as_bytes());
        let script = format!("dial s docs.test:80; {write}; read-all s => {response}; close s");
        server.quiet("docs", &script);
    };
    let foreign = "GET http://other.test/ HTTP/1.1\r\n\r\n";
    let post =
        "POST /form HTTP/1.1\r\nHost: other.test\r\nAccept: */*\r\nContent-Length: 4\r\n\r\nbody";
    ask(&format!("{post}{foreign}"), "HTTP/1.1 200*page");
    assert_eq!(
        String::from_utf8_lossy(&proxy.finished(1).bytes),
        "POST http://docs.test/form HTTP/1.1\r\nHost: docs.test\r\n\
         Proxy-Authorization: Basic bWU6cHc=\r\nConnection: close\r\n\
         Accept: */*\r\nContent-Length: 4\r\n\r\nbody"
    );
    ask(foreign, "HTTP/1.1 501*");
    assert_eq!(proxy.finished(3).bytes, b"");
    server.finish();
}
