//! Real clients trust the interceptor with no step, and still trust what they did.

use std::fs;
use std::process::Command;

use mcpbox_testkit::{Exit, Session, World, assert_contains, for_each_user, json};

use crate::mock::{ADDRESS, KEY, PAGE};
use crate::{HIDDEN, Stage, WEB, copied, curl, get, on_stage, server, shell};

/// `fetch` gets a URL's page. The other host is not intercepted, so it gets the placeholder.
fn works(stage: &Stage, mut session: Session, fetch: impl Fn(&mut Session, &str) -> String) {
    assert_eq!(fetch(&mut session, "https://api.test/"), PAGE);
    assert_eq!(fetch(&mut session, "https://other.test/"), "who?");
    session.finish();
    assert!(!stage.api.other.texts().concat().contains(KEY));
}

fn with_other(world: &World) -> String {
    format!("{HIDDEN}connect = ['other.test:443']\nread = [{:?}]", world.path("web"))
}

fn by_url(session: &mut Session, url: &str) -> String {
    session.call("get", json!({ "url": url })).text()
}

#[test]
fn python_for_each_user() {
    on_stage(|stage| {
        for_each_user(|world| {
            let session = stage.launch_in(world).policy(&with_other(world)).server(&server(world));
            works(stage, session, by_url);
            let log = world.log();
            log.assert_nothing_blocked_or_lost();
            let record = log.operation("request", "api.test:443/");
            let fields =
                ["type", "method", "status", "credential", "verdict"].map(|it| &record[it]);
            assert_eq!(json!(fields), json!(["http", "GET", 200, "TOKEN", "allowed"]));
            assert_eq!(record["calls"][0]["tool"], "get");
        });
    });
}

#[test]
fn a_server_that_runs_as_another_user() {
    on_stage(|stage| {
        let world = &World::new(mcpbox_testkit::User::Root);
        let launch = stage.launch_in(world).flag("--user", "nobody").policy(&with_other(world));
        works(stage, launch.server(&server(world)), by_url);
    });
}

#[test]
fn node() {
    on_stage(|stage @ Stage { world, api, .. }| {
        let launch = stage.launch().env("NODE_EXTRA_CA_CERTS", &api.authority.pem);
        works(
            stage,
            launch.policy(&with_other(world)).server(&["node", &copied(world, "server.mjs")]),
            by_url,
        );
    });
}

#[test]
fn curl_with_either_login() {
    on_stage(|stage| {
        let start = || stage.start(&with_other(&stage.world));
        works(stage, start(), |session, url| session.call("get", curl(url)).text());
        works(stage, start(), |session, url| {
            session.call("get", shell(&format!("curl -sS -u me:$TOKEN {url}"))).text()
        });
    });
}

#[test]
fn go() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/api-go");
    let mut go = Command::new("go");
    go.env("CGO_ENABLED", "0").env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
    Exit::of(go.current_dir(WEB).args(["build", "-o", program, "get.go"])).success();
    on_stage(|stage @ Stage { world, .. }| {
        let program = world.program("tools/get", fs::read(program).unwrap());
        let launch = stage.launch().policy(&with_other(world)).flag("--exec", &program);
        works(stage, launch.server(&server(world)), |session, url| {
            session.call("get", json!({ "argv": [program, url] })).text()
        });
    });
}

#[test]
fn java() {
    on_stage(|stage @ Stage { world, .. }| {
        let source = copied(world, "Get.java");
        works(stage, stage.start(&with_other(world)), |session, url| {
            let reply = session.call("get", shell(&format!("java {source} {url} 2>/dev/null")));
            reply.0["result"]["content"][0]["text"].as_str().unwrap().into()
        });
    });
}

#[test]
fn git() {
    on_stage(|stage| {
        let reply = stage
            .start(HIDDEN)
            .call("get", shell("git ls-remote https://me:$TOKEN@api.test/a.git"));
        assert_contains(&reply.text(), "1111\trefs/heads/main");
    });
}

#[test]
fn a_companys_proxy_carries_the_real_key_only_inside_tls() {
    on_stage(|stage @ Stage { world, lab, .. }| {
        let proxy = lab.proxy("10.0.0.9:3128", &[("api.test:443", &format!("{ADDRESS}:443"))]);
        let launch = stage.launch().env("HTTPS_PROXY", "http://10.0.0.9:3128").policy(HIDDEN);
        assert_eq!(launch.server(&server(world)).call("get", get("/")).text(), PAGE);
        let [seen] = &proxy.texts()[..] else { panic!() };
        assert!(seen.starts_with("CONNECT api.test:443 ") && !seen.contains(KEY));
    });
}

#[test]
fn an_api_that_is_not_trusted_gets_nothing_and_that_is_said() {
    on_stage(|Stage { world, api, .. }| {
        let mut session = world.exec().env("TOKEN", KEY).policy(HIDDEN).server(&server(world));
        let text = session.call("get", get("/")).text();
        assert_contains(&text, "mcpbox has no trusted connection to api.test:443");
        assert_contains(&text, "name that in SSL_CERT_FILE");
        assert_eq!(api.requests(), [""; 0]);
    });
}

#[test]
fn a_server_that_pins_its_roots_is_told_the_way_out() {
    on_stage(|stage @ Stage { world, api, .. }| {
        let pinned = curl(&format!("--cacert {} https://api.test/", api.authority.pem.display()));
        assert_contains(&stage.start(HIDDEN).call("get", pinned.clone()).text(), "add --pass-keys");
        assert_eq!(api.requests(), [""; 0]);
        let mut session =
            stage.launch().policy(HIDDEN).switch("--pass-keys").server(&server(world));
        assert_eq!(session.call("get", pinned).text(), PAGE);
        assert_contains(
            &world.run(&["show", "web"]).success().stdout,
            "TOKEN: the server holds it; it runs with --pass-keys",
        );
    });
}

#[test]
fn plain_http_carries_a_key_only_where_the_entry_says_so() {
    on_stage(|stage @ Stage { world, api, .. }| {
        let (policy, url) = (HIDDEN.replace("api.test:443", "${env:URL}"), "http://api.test:8080/");
        let fetch = |named| {
            let mut session =
                stage.launch().env("URL", named).policy(&policy).server(&server(world));
            session.call("get", json!({ "url": url }))
        };
        crate::assert_refused(&fetch("https://api.test:8080"), "only over TLS");
        assert_eq!(api.requests(), [""; 0]);
        assert_eq!(fetch(url).text(), PAGE);
    });
}
