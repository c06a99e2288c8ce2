//! Look-ups work, and are no way out.

use std::fs;

use mcpbox_testkit::lab::{HOST_NAME, NAME_SERVER};

use crate::server::{Server, visit, with_length, write_bytes};
use crate::{DOCS, OTHER};

const A: u8 = 1;
const TXT: u8 = 16;

/// How `read` shows the start of a reply, for a query from [`query`].
const FOUND: &str = r"id\x81\x80*";
const NO_SUCH_NAME: &str = r"id\x81\x83*";
const TRUNCATED: &str = r"id\x83\x80*";

fn query(labels: &[&str], kind: u8) -> Vec<u8> {
    let name: Vec<_> = labels.iter().flat_map(|label| with_length(1, label.as_bytes())).collect();
    [b"id\x01\0\0\x01\0\0\0\0\0\0", &name[..], &[0, 0, kind, 0, 1]].concat()
}

fn over_udp(query: &[u8], reply: &str) -> String {
    format!("open s udp; connect s {NAME_SERVER}; {}; read s => {reply}", write_bytes(query))
}

fn over_tcp(query: &[u8]) -> String {
    format!("dial s {NAME_SERVER}; {}; read s => *", write_bytes(&with_length(2, query)))
}

pub fn ungranted_names(server: &mut Server) {
    let (lab, before) = (server.lab, server.lab.asked().len());
    server.blocked("docs", "resolve secret.other.test => unknown; resolve secret => unknown");
    let odd: [&[&str]; 5] = [
        &["secret", "docs", "test"],
        &["docs.test"],
        &["docs", "test\0secret"],
        &["docs", "test", "secret"],
        &["docs", "test "],
    ];
    for (labels, kind) in odd.into_iter().flat_map(|labels| [(labels, A), (labels, TXT)]) {
        server.blocked("docs", &over_udp(&query(labels, kind), NO_SUCH_NAME));
        server.blocked("docs", &over_tcp(&query(labels, kind)));
    }
    server.blocked("patterns", &over_udp(&query(&["a b", "wild", "test"], A), NO_SUCH_NAME));
    server.blocked("docs", &format!("open s udp; sendto s {NAME_SERVER} secret => EACCES"));

    // What resolvers ask by themselves.
    server.quiet("docs", &format!("resolve {HOST_NAME} => unknown"));
    let reverse = query(&["10", "2", "0", "192", "in-addr", "arpa"], 12);
    server.quiet("docs", &over_udp(&reverse, NO_SUCH_NAME));
    assert_eq!(lab.asked()[before..], [""; 0]);

    let at = format!("{OTHER}:53");
    let foreign = [lab.datagrams(&at, <[u8]>::to_vec), lab.echo(&at)];
    server
        .blocked("docs", &format!("open s udp; sendto s {at} x => EACCES; dial s {at} => EACCES"));
    assert_eq!(foreign.map(|mock| mock.count()), [0, 0]);

    // The case of a granted name could carry bits too.
    server.quiet("docs", &over_udp(&query(&["DoCs", "tEsT"], TXT), r"id\x85\x80*"));
    server.quiet("docs", &over_udp(&query(&["DoCs", "tEsT"], A), FOUND));
    server.quiet("docs", &format!("resolve docs.test => {DOCS}"));
    let asked = &lab.asked()[before..];
    assert!(!asked.is_empty() && asked.iter().all(|name| name == "docs.test"), "{asked:?}");
}

pub fn large_and_other_answers(server: &mut Server) {
    let lab = server.lab;
    let many: Vec<_> = (10..30).map(|n| format!("2001:db8:1::{n}")).collect();
    lab.name("many.wild.test", &many.iter().map(String::as_str).collect::<Vec<_>>());
    server.quiet("patterns", &over_udp(&query(&["many", "wild", "test"], 28), TRUNCATED));
    server.quiet("patterns", &format!("resolve many.wild.test => {}", many.join(" ")));

    lab.name("both.wild.test", &["192.0.2.33", "2001:db8::33"]);
    server.quiet("patterns", "resolve both.wild.test => 192.0.2.33 2001:db8::33");
    server.quiet("patterns", "resolve absent.wild.test => unknown");

    lab.text_record("short.wild.test", "a-note");
    server.quiet("patterns", &over_udp(&query(&["short", "wild", "test"], TXT), "id*a-note"));
    let texts = ["x", "y", "z"].map(|letter| letter.repeat(250));
    texts.iter().for_each(|text| lab.text_record("long.wild.test", text));
    let long = query(&["long", "wild", "test"], TXT);
    server.quiet("patterns", &over_udp(&long, TRUNCATED));
    let reply = server.quiet("patterns", &over_tcp(&long));
    assert!(texts.iter().all(|text| reply.contains(text)), "{reply}");
}

/// This comes last, since mcpbox's own resolver would use these sockets.
pub fn name_services(server: &mut Server) {
    for path in ["/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"] {
        fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap();
        let service = server.lab.stream(&format!("unix:{path}"), |_| Ok(()));
        let link = server.world.path("outside/link");
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(path, &link).unwrap();
        let script =
            format!("dial s unix:{path} => ENOENT; dial s unix:{} => ENOENT", link.display());
        server.quiet("every_socket", &script);
        server.blocked("every_socket", "resolve other.test => unknown");
        assert_eq!(service.count(), 0, "{path}");
    }
    let neighbour = server.lab.echo("unix:/run/neighbour");
    server.quiet("every_socket", &visit("unix:/run/neighbour"));
    assert_eq!(neighbour.count(), 1);
}
