//! Hosts, taint and hidden keys. The engine is root's, which needs no help to reach the lab.

use mcpbox_testkit::{Authority, BEHIND_TLS, Exit, User, assert_contains, json};

use crate::engine::{NODE, with_podman};

const KEY: &str = "ghp_Zr8kP2wQ5nXv7Lb3Jd9Hs4Fy6Tc1Mg0AeUo2";

#[test]
fn hosts_follow_the_call_and_the_taint_and_a_key_stays_outside() {
    with_podman(User::Root, |lab, podman| {
        let (world, authority) = (&podman.world, Authority::create());
        lab.name("api.test", &["192.0.2.10"]);
        lab.name("other.test", &["192.0.2.20"]);
        let api = lab.http(&format!("192.0.2.10:{BEHIND_TLS}"), "the API");
        let (_front, other) =
            (authority.front("api.test", "192.0.2.10"), lab.http("192.0.2.20:80", "a page"));
        // An image's proxy must not become mcpbox's.
        let proxy = lab.http("192.0.2.30:80", "");
        podman.build(
            "web:1",
            NODE,
            &[r#"CMD ["/node", "/app/server.mjs"]"#, "ENV http_proxy=http://192.0.2.30"],
        );
        let page = json!({ "url": "http://other.test/" });

        world.write("project/plans", "plans");
        let run = podman.run("--network slirp4netns -v @project:/data web:1");
        let mut session = podman.exec().server(&run);
        assert_eq!(session.call("get", page.clone()).text(), "a page");
        let read = json!({ "argv": ["/node", "-p", "fs.readFileSync('/data/plans', 'utf8')"] });
        assert_eq!(session.call("run", read).text(), "plans\n");
        let (before, refused) = (other.texts(), session.call("get", page.clone()));
        assert!(refused.blocked().is_some() && other.texts() == before, "{refused:?}");
        world.run(&["allow", &refused.denial(), "--yes"]).success();
        assert_eq!(session.call("get", page.clone()).text(), "a page");
        session.finish();
        let taint = world.log().with("change", "taint")[0]["cause"].to_string();
        assert_contains(&taint, world.path("project/plans").to_str().unwrap());

        let policy = "version = 1\n[credentials.TOKEN]\nhosts = ['api.test:443']\n\
            [tools.docs]\nconnect = ['other.test:80']";
        let run = podman.run("--network slirp4netns -e TOKEN -e COLOUR=blue --name web web:1");
        let launch = podman
            .exec()
            .flag("--name", "keyed")
            .policy(policy)
            .env("TOKEN", KEY)
            .env("UNNAMED", "unnamed");
        let mut session = launch.env("SSL_CERT_FILE", &authority.pem).server(&run);
        assert!(session.call("get", page.clone()).blocked().is_some());
        assert_eq!(session.call("docs", page).text(), "a page");
        assert_eq!(session.call("get", json!({ "url": "https://api.test/" })).text(), "the API");
        assert_contains(&api.texts()[0], &format!("Bearer {KEY}"));
        let code = "Buffer.from(JSON.stringify(process.env)).toString('hex')";
        let variables = session.call("run", json!({ "argv": ["/node", "-p", code] })).text();
        let variables = String::from_utf8(hex::decode(variables.trim()).unwrap()).unwrap();
        assert_contains(&variables, r#""COLOUR":"blue""#);
        let seen = variables + &Exit::of(&mut podman.command(&["inspect", "web"])).success().stdout;
        assert!(
            seen.contains("ghp_") && !seen.contains(KEY) && !seen.contains("unnamed"),
            "{seen}"
        );
        session.finish();
        assert_eq!(proxy.count(), 0);
    });
}
