//! What a remote server's URL gives away, and the way there.

use std::fs;
use std::io::Write;

use mcpbox_testkit::{Session, assert_contains, json, lab};

use crate::stage::{Stage, error_of, fails, greet};

#[test]
fn a_secret_in_the_path_reaches_only_the_server() {
    lab::run(|lab| {
        let (stage, secret) = (Stage::new(), "horse-battery");
        let server = lab.stream("127.0.0.1:8080", |peer| {
            let page = format!("Cannot {}", peer.read_head()?.lines().next().unwrap());
            write!(peer, "HTTP/1.1 500 No\r\nContent-Length: {}\r\n\r\n{page}", page.len())?;
            peer.drain()
        });
        let url = "http://127.0.0.1:8080/s/${KEY}/mcp";
        let mut command = stage.mcpbox(&["exec", "--url", url]);
        command.env("KEY", secret);
        let mut session = Session::spawn(command);
        let mut seen = error_of(&greet(&mut session)).to_owned();
        assert_contains(&seen, "http://127.0.0.1:8080/*/*/mcp answered");
        assert_contains(&server.texts()[0], secret);

        let children = format!("/proc/{0}/task/{0}/children", session.pid());
        let bridge = fs::read_to_string(children).unwrap();
        seen += &fs::read_to_string(format!("/proc/{}/cmdline", bridge.trim())).unwrap();
        seen += &session.finish().stderr;
        stage.set("far", json!({ "url": url.replace("${KEY}", secret) }));
        seen += &stage.call("far__echo", json!({})).stderr;
        seen += &stage.world.run(&["log", "--json"]).success().stdout;
        assert!(!seen.contains(secret), "{seen}");
    });
}

#[test]
fn the_proxy_of_the_settings_is_used_and_never_gone_round() {
    lab::run(|lab| {
        let stage = Stage::new();
        lab.name("far.test", &["192.0.2.10"]);
        let [server, proxy] = ["192.0.2.10:80", "10.9.0.1:3128"].map(|at| lab.http(at, "page"));
        stage.set("far", json!({ "url": "http://far.test/mcp", "type": "http" }));
        let call = |keys: &str| {
            let settings = format!("version = 1\n[network]\n{keys}");
            stage.world.write("home/.config/mcpbox/config.toml", settings);
            stage.call("far__echo", json!({}))
        };
        fails(&call("proxy = 'gopher://10.9.0.1'"), 4, "needs an http:// or https:// proxy");
        call("proxy = '10.9.0.1:3128'");
        assert_contains(&proxy.texts()[0], "POST http://far.test/mcp ");
        assert_eq!(server.count(), 0);
        call("proxy = '10.9.0.1:3128'\nno_proxy = '*.test:80'");
        assert_contains(&server.texts()[0], "POST /mcp ");
    });
}
