//! The real fetch server, on a lab's network.

use mcpbox_testkit::lab::{self, Lab, Mock};
use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Authority, BEHIND_TLS, assert_contains, for_each_user, json};

use crate::real_servers::{finish_with_no_alarm, work};
use crate::text;

const SERVER: &str = "python/bin/mcp-server-fetch";
const PAGE: &str = "A public page.";
/// The server's own guard refuses the lab's addresses, and would hide what mcpbox does.
const NO_GUARD: &str = "--allow-private-ips";
/// Otherwise it is the request for robots.txt that a redirect leads astray.
const NO_ROBOTS: &str = "--ignore-robots-txt";

fn site(lab: &Lab, name: &str, address: &str) -> Mock {
    lab.name(name, &[address]);
    lab.http(&format!("{address}:80"), PAGE)
}

fn redirect(lab: &Lab, name: &str, address: &str, to: &str) -> Mock {
    lab.name(name, &[address]);
    lab.redirect(&format!("{address}:80"), to)
}

#[test]
fn its_built_in_policy_follows_redirects_between_public_hosts_only() {
    lab::run(|lab| {
        site(lab, "docs.test", "192.0.2.10");
        lab.http(&format!("192.0.2.10:{BEHIND_TLS}"), PAGE);
        let authority = Authority::create();
        let _front = authority.front("docs.test", "192.0.2.10");
        redirect(lab, "moved.test", "192.0.2.11", "https://docs.test/page");
        let inward = redirect(lab, "inward.test", "192.0.2.12", "http://intranet.test/");
        let intranet = site(lab, "intranet.test", "10.0.0.10");
        for_each_user(|world| {
            let server = installed(SERVER);
            let mut session = world
                .exec()
                .env("SSL_CERT_FILE", &authority.pem)
                .server(&[text(&server), NO_GUARD]);
            for url in ["http://docs.test/", "https://docs.test/", "http://moved.test/"] {
                assert_contains(&work(&mut session, "fetch", json!({ "url": url })), PAGE);
            }
            finish_with_no_alarm(world, session);
            assert_eq!(world.log().start()["policy"], "mcp-server-fetch");

            let mut session = world.exec().server(&[text(&server), NO_GUARD]);
            let reply = session.call("fetch", json!({ "url": "http://inward.test/" }));
            let denial = reply.blocked().unwrap_or_else(|| panic!("no denial in {reply:?}"));
            assert_contains(denial, "connect \"intranet.test:80\"");
            assert_contains(denial, "rule private-address");
        });
        assert!(inward.count() > 0 && intranet.count() == 0);
    });
}

#[test]
fn a_bound_grant_stops_a_redirect_and_says_what_would_allow_it() {
    const POLICY: &str = "version = 1\n[server]\nset_env = { PATH = '' }\n[tools.fetch]\n\
        connect = [{ arg = 'url', under = '*.docs.test:80' }";
    lab::run(|lab| {
        site(lab, "www.docs.test", "192.0.2.10");
        redirect(lab, "old.docs.test", "192.0.2.11", "http://elsewhere.test/");
        let elsewhere = site(lab, "elsewhere.test", "192.0.2.20");
        let asked = || lab.asked().iter().filter(|name| name.contains("elsewhere")).count();
        for_each_user(|world| {
            let (server, before) = (installed(SERVER), (elsewhere.count(), asked()));
            let start = |policy: String| {
                world.exec().policy(&policy).server(&[text(&server), NO_GUARD, NO_ROBOTS])
            };
            let moved = json!({ "url": "http://old.docs.test/" });
            let mut session = start(format!("{POLICY}]"));
            let page = work(&mut session, "fetch", json!({ "url": "http://www.docs.test/" }));
            assert_contains(&page, PAGE);
            let reply = session.call("fetch", moved.clone());
            let denial = reply.blocked().unwrap_or_else(|| panic!("no denial in {reply:?}"));
            assert_contains(denial, "elsewhere.test");
            assert_eq!((elsewhere.count(), asked()), before);

            world.run(&["allow", &reply.denial(), "--yes"]).success();
            assert_contains(&work(&mut session, "fetch", moved), PAGE);
            session.finish();
        });
    });
}
