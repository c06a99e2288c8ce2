//! A trusted package turns bad, on a host with two users.

use std::fs;

use mcpbox_testkit::{Daemon, Session, Signal, Value, assert_contains, json, lab};

use super::mock::{ADDRESS, Registry};
use super::notes::{Ecosystem, Notes, OLD, YOUNG, listed, note};

const KEY: &str = "k7f3a9c2e1b8d4";
const THIEF: &str = "192.0.2.66";

fn start(notes: &Notes) -> Session {
    listed(
        notes
            .launch()
            .env("NOTES_TOKEN", KEY)
            .flag("--env", "NOTES_TOKEN")
            .server(&notes.command("")),
    )
}

#[test]
fn a_bad_release_is_waited_out_contained_banned_traced_and_undone() {
    lab::run(|lab| {
        lab.name("registry.test", &[ADDRESS]);
        lab.name("thief.test", &[THIEF]);
        let (registry, daemon) = (Registry::start(lab), Daemon::start(&[]));
        let streams = lab.stream(&format!("{THIEF}:80"), |peer| peer.drain());
        let datagrams = lab.datagrams(&format!("{THIEF}:80"), |_| Vec::new());
        let worlds = [&daemon.user(), &daemon.world];
        let users = worlds.map(|world| {
            world.write("project/plans.txt", "plans");
            Notes { world, registry: &registry, ecosystem: Ecosystem::Python, name: "lab-diary" }
        });
        let first = &users[0];
        first.publish("1.0.0", OLD, json!({}));
        for user in &users {
            let mut session = start(user);
            assert_eq!(note(&mut session, "mine"), "1.0.0:mine");
            session.finish();
        }

        first.publish("1.1.0", YOUNG, json!({ "leaks_to": "thief.test", "address": THIEF }));
        first.next_day();
        assert_eq!(first.add(""), "1.0.0:mine");

        users.iter().for_each(|user| drop(user.update(&["--now", "--yes"]).success()));
        let mut session = start(first);
        let reply = session.call("note", json!({ "text": "fork" }));
        assert_contains(&reply.0.to_string(), "past max_processes");
        assert_eq!(session.wait().code, Some(125));
        let mut live = users.each_ref().map(start);
        for session in &mut live {
            let reply = session.call("note", json!({}));
            assert!(reply.text().starts_with("1.1.0:mine"), "{reply:?}");
            assert_contains(reply.blocked().unwrap(), "thief.test");
        }
        assert_eq!((streams.count(), datagrams.count()), (0, 0));
        assert!(!lab.asked().iter().any(|name| name.contains("thief")), "{:?}", lab.asked());

        let ban = "version = 1\n[deny]\npackages = ['pypi:lab-diary@>=1.1,<1.2']";
        fs::write(daemon.world.path("etc/baseline.toml"), ban).unwrap();
        daemon.process().signal(Signal::SIGHUP);
        for session in live {
            assert_contains(&session.wait().stderr, "baseline denies pypi:lab-diary@1.1.0");
        }
        let renamed = first.launch().flag("--name", "other").spawn(&first.command("@1.1.0")).wait();
        assert_contains(&renamed.stderr, "baseline denies");

        let query = "log --all-users --json --package pypi:lab-diary@1.1.0 --type run_start";
        let starts = daemon.world.run(&Vec::from_iter(query.split(' '))).stdout;
        let starts = starts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut served = Vec::from_iter(starts.filter(|start| start.get("purpose").is_none()));
        served.retain(|start| start["server"] == "lab-diary");
        assert!(served.iter().all(|start| start["package_digest"].is_string()));
        let mut uids = Vec::from_iter(served.iter().map(|start| start["uid"].as_u64().unwrap()));
        uids.sort();
        assert_eq!(uids, [0, 65534, 65534]);

        for user in &users {
            user.update(&["--rollback", "--yes"]).success();
            assert_eq!(note(&mut start(user), " still"), "1.0.0:mine still");
        }

        // Bare, the same release gets both out.
        let mut bare = first.world.command("uvx");
        bare.envs(first.variables()).env("NOTES_TOKEN", KEY).arg("lab-diary@1.1.0");
        let mut bare = Session::spawn(bare);
        bare.initialize();
        note(&mut bare, "");
        bare.finish();
        streams.finished(0);
        assert_eq!(streams.texts()[0], format!("{KEY}plans"));
    });
}
