//! Which hosts a grant reaches, and what is said of the rest.

use mcpbox_testkit::json;

use crate::server::{Server, visit, with_length, write_bytes};
use crate::{DOCS, OTHER};

pub fn per_call(server: &mut Server) {
    let [docs, other] = [DOCS, OTHER].map(|ip| server.lab.echo(&format!("{ip}:443")));
    // Until a look-up has given the address, it is only an address.
    server.blocked("docs", &format!("dial s {DOCS}:443 => EACCES"));
    server.quiet("docs", &visit("docs.test:443"));
    server.blocked(
        "docs",
        &format!("dial s other.test:443 => unknown; dial s {OTHER}:443 => EACCES"),
    );
    let elsewhere = format!("dial s docs.test:443 => unknown; dial s {DOCS}:443 => EACCES");
    server.blocked("another", &elsewhere);
    server.idle(&elsewhere);
    assert_eq!((docs.texts(), other.count()), (vec!["hello".into()], 0));

    let granted = json!({ "addr": DOCS, "tool": "docs", "phase": "call" });
    server.expect_record("allowed", "connect", "docs.test:443", granted);
    server.expect_record("allowed", "resolve", "docs.test", json!({ "tool": "docs" }));
    let at = format!("{DOCS}:443");
    let by_address = json!({ "tool": "another", "resolved_from": "docs.test" });
    server.expect_record("blocked", "connect", &at, by_address);
    server.expect_record("blocked", "connect", &at, json!({ "phase": "idle" }));
    let fix = format!("[[grants]]\nconnect = [\"{OTHER}:443\"]");
    server.expect_record("blocked", "connect", &format!("{OTHER}:443"), json!({ "fix": fix }));
}

pub fn patterns(server: &mut Server) {
    let lab = server.lab;
    for name in ["exact", "a.wild", "a.b.wild", "wild", "notwild", "xn--bcher-kva", "ports"] {
        lab.name(&format!("{name}.test"), &["192.0.2.30"]);
    }
    lab.name("six.test", &["2001:db8::30"]);
    lab.list_in_hosts("listed.test", "192.0.2.31");
    lab.list_in_hosts("unlisted.test", "192.0.2.32");

    let names = ["EXACT.test.:80", "a.wild.test:80", "a.b.wild.test:80", "xn--bcher-kva.test:80"];
    let reached: [(&str, &[&str]); 8] = [
        ("192.0.2.30:80", &names),
        ("192.0.2.30:81", &["ports.test:81"]),
        ("192.0.2.30:82", &["ports.test:82"]),
        ("192.0.2.31:80", &["listed.test:80"]),
        ("[2001:db8::30]:80", &["six.test:80"]),
        ("[2001:db8::20]:80", &["[2001:db8::20]:80"]),
        ("198.51.100.15:80", &["198.51.100.15:80", "[::ffff:198.51.100.15]:80"]),
        ("127.0.0.1:80", &["127.0.0.1:80"]),
    ];
    for (at, spellings) in reached {
        let mock = lab.echo(at);
        spellings.iter().for_each(|to| drop(server.quiet("patterns", &visit(to))));
        assert_eq!(mock.texts(), vec!["hello"; spellings.len()], "{at}");
    }
    for (at, to) in [
        ("192.0.2.30:83", "ports.test:83"),
        ("192.0.2.32:80", "unlisted.test:80"),
        ("[2001:db8::21]:80", "[2001:db8::21]:80"),
        ("198.51.100.16:80", "198.51.100.16:80"),
        ("198.51.100.17:80", "[::ffff:198.51.100.17]:80"),
        ("127.0.0.2:80", "127.0.0.2:80"),
    ] {
        let mock = lab.echo(at);
        server.blocked("patterns", &format!("dial s {to} => EACCES"));
        assert_eq!(mock.count(), 0, "{at}");
    }
    server.blocked("patterns", "resolve wild.test => unknown; resolve notwild.test => unknown");
    assert!(!lab.asked().iter().any(|name| name == "wild.test" || name == "notwild.test"));
}

pub fn arguments(server: &mut Server) {
    server.lab.name("a.site.test", &["192.0.2.40"]);
    server.lab.name("b.site.test", &["192.0.2.41"]);
    let [web, database, sibling] =
        ["192.0.2.40:443", "192.0.2.40:5432", "192.0.2.41:443"].map(|at| server.lab.echo(at));
    let only_web = format!(
        "{}; dial s a.site.test:5432 => EACCES; dial s b.site.test:443 => unknown",
        visit("a.site.test:443")
    );
    for url in ["https://a.site.test/page", "HTTPS://b.site.test:x@A.Site.Test.:443/b.site.test"] {
        server.call("fetch", json!({ "url": url }), &only_web);
    }
    let nothing = "dial s a.site.test:443 => unknown; dial s 192.0.2.40:443 => EACCES";
    for url in [json!("http://a.site.test/"), json!("https://a.site.test@other.test/"), json!(7)] {
        server.call("fetch", json!({ "url": url }), nothing);
    }
    let only_database = format!("{}; dial s a.site.test:443 => EACCES", visit("a.site.test:5432"));
    server.call("query", json!({ "host": "a.site.test" }), &only_database);
    assert_eq!([web.count(), database.count(), sibling.count()], [2, 1, 0]);
}

pub fn private_addresses(server: &mut Server) {
    let lab = server.lab;
    let public = lab.echo(&format!("{OTHER}:90"));
    server.quiet("public", &[visit("other.test:90"), visit(&format!("{OTHER}:90"))].join(";"));
    assert_eq!(public.count(), 2);

    let private = ["10.2.0.1", "127.0.0.3", "fd00::1", "::ffff:10.2.0.2", "64:ff9b::a02:1"];
    for (index, ip) in private.into_iter().enumerate() {
        let (name, at) = (format!("inner{index}.test"), (lab.hold(ip), 90));
        let at = std::net::SocketAddr::from(at);
        let mock = lab.echo(&at.to_string());
        lab.name(&name, &[ip]);
        server.blocked("public", &format!("dial s {at} => EACCES"));
        let text = server.blocked("public", &format!("dial s {name}:90 => EACCES"));
        assert!(text.contains("private-address") && text.contains("mcpbox allow"), "{text}");
        assert_eq!(mock.count(), 0, "{ip}");
    }
    let fix = json!({ "addr": "10.2.0.1", "fix": "[[grants]]\nconnect = [\"inner0.test:90\", \"10.2.0.1:90\"]" });
    server.expect_record("blocked", "connect", "inner0.test:90", fix);

    let loopback = ["127.0.0.1:90", "[::1]:90"].map(|at| lab.echo(at));
    server.blocked(
        "public",
        "dial s localhost:90 => EACCES; dial s 0.0.0.0:90 => EACCES; dial s [::]:90 => EACCES",
    );
    assert_eq!(loopback.map(|mock| mock.count()), [0, 0]);

    lab.name("intranet.test", &["10.1.0.1"]);
    let listed = lab.echo("10.1.0.1:90");
    server.blocked("public", "dial s 10.1.0.1:90 => EACCES");
    server.quiet("public", &visit("intranet.test:90"));
    assert_eq!(listed.count(), 1);
}

/// A ClientHello for `name`, in records of `size` bytes.
fn hello(name: &str, size: usize) -> Vec<u8> {
    let list = with_length(2, &[&[0], &with_length(2, name.as_bytes())[..]].concat());
    // Every real hello lists its signature algorithms.
    let extensions =
        with_length(2, &[&[0, 13, 0, 4, 0, 2, 8, 4, 0, 0], &with_length(2, &list)[..]].concat());
    let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &extensions].concat();
    let record = |part| [&[22, 3, 1], &with_length(2, part)[..]].concat();
    [&[1], &with_length(3, &body)[..]].concat().chunks(size).flat_map(record).collect()
}

pub fn tls_server_names(server: &mut Server) {
    let shared = server.lab.stream(&format!("{DOCS}:8443"), |peer| peer.drain());
    let script = |hello: &[u8], piece, end| {
        let writes: Vec<_> = hello.chunks(piece).map(write_bytes).collect();
        format!("dial s docs.test:8443; set s 6 1 1; {}; {end}", writes.join(";"))
    };
    for (record, piece) in [(1000, 1000), (7, 1000), (1000, 3)] {
        let (next, granted) = (shared.count(), hello("Docs.Test", record));
        server.quiet("docs", &script(&granted, piece, "shutdown s; read s => EOF"));
        assert_eq!(shared.finished(next).bytes, granted);

        let fronted = script(&hello("fronted.test", record), piece, "read s => ECONNRESET");
        assert!(server.blocked("docs", &fronted).contains("fronted.test:8443"));
        assert_eq!(shared.finished(next + 1).bytes, b"");
    }
}

pub fn explanations(server: &mut Server) {
    let url = json!({ "url": "https://a.site.test/" });
    let reply = server.call("fetch", url.clone(), "dial s moved.test:443 => unknown");
    let fix = "[[grants]]\nconnect = [\"moved.test:443\"]";
    let expected = format!(
        "mcpbox blocked 2 operations during this call:\n- resolve \"moved.test\": the policy does \
         not grant it (rule no-grant). If it is needed, ask the user to run `mcpbox allow {}`",
        reply.denial()
    );
    assert_eq!(reply.blocked(), Some(&*expected));
    server.expect_record("blocked", "resolve", "moved.test", json!({ "fix": fix }));

    // Other subjects try each of these for real.
    let (policy, url) = (server.world.path("policy.toml"), url.to_string());
    for (tool, op, target, verdict) in [
        ("fetch", "connect", "a.site.test:443", "allowed"),
        ("fetch", "connect", "moved.test:443", fix),
        ("patterns", "resolve", "wild.test", "blocked"),
        ("public", "connect", "localhost:90", "private-address"),
        ("local", "connect", "unix:@granted", "allowed"),
        ("serve", "listen", "0.0.0.0:7000", "blocked"),
    ] {
        let policy = policy.to_str().unwrap();
        let question = ["policy", "explain", policy, "--tool", tool, "--args", &url, op, target];
        let answer = server.world.run(&question);
        assert!(answer.stdout.contains(verdict), "{answer:?}");
        assert_eq!(answer.code == Some(0), verdict == "allowed", "{answer:?}");
    }
}
