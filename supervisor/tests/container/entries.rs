//! Which entries are confined, and what is said of the rest.

use mcpbox_testkit::{User, Value, World, assert_contains, json};

use crate::engine::{SHELL, with_podman};

#[test]
fn install_confines_a_plain_run_and_says_why_not_of_the_others() {
    with_podman(User::Ordinary, |_, podman| {
        let world = &podman.world;
        let cases = [
            ("plain", "-e TOKEN --network=none -v /srv:/srv:ro -v cache:/cache", None),
            ("privileged", "--privileged", Some("--privileged gives it the whole host")),
            ("socket", "-v/var/run/docker.sock:/s", Some("the engine's socket")),
            ("above", "--mount type=bind,source=/,target=/host", Some("the engine's socket")),
            ("network", "--net host", Some("--net shares a namespace")),
            ("pids", "--pid=container:other", Some("--pid shares a namespace")),
            ("others", "--volumes-from other", Some("hides what it is given")),
        ];
        let entry = |options: &str| {
            let words = format!("run -i {options} mcp/notes");
            json!({ "command": "docker", "args": Vec::from_iter(words.split(' ')) })
        };
        let servers = Value::from_iter(cases.map(|(name, options, _)| (name, entry(options))));
        let config =
            world.write("home/.cursor/mcp.json", json!({ "mcpServers": servers }).to_string());
        let said = world.run(&["install"]).success().stdout;
        let wrapped: Value = serde_json::from_str(&world.read(config)).unwrap();
        for (name, options, why) in cases {
            let words = wrapped["mcpServers"][name]["args"].as_array().unwrap();
            assert_eq!(
                (words[0] == "exec", words.contains(&json!("--engine"))),
                (true, why.is_some()),
                "{name}"
            );
            let Some(why) = why else { continue };
            assert!(
                said.lines().any(|line| line.contains(&format!(" {name}:")) && line.contains(why)),
                "{said}"
            );
            let exit = podman.exec().spawn(&podman.run(&format!("{options} mcp/notes"))).wait();
            assert!(exit.code == Some(125) && exit.stderr.contains(why), "{exit:?}");
        }
    });
}

#[test]
fn failures_are_told_as_the_engine_tells_them() {
    with_podman(User::Ordinary, |_, podman| {
        podman.build("shell:1", SHELL, &[]);
        for (words, status, cause) in [
            ("shell:1", 125, "the image has no command"),
            ("--pull never absent:1", 125, "cannot get absent:1"),
            ("--entrypoint /absent shell:1", 127, "cannot run /absent"),
            ("--unknown=1 shell:1 id", 125, "unknown flag"),
            ("shell:1 sh -c false", 1, ""),
        ] {
            let exit = podman.exec().spawn(&podman.run(&format!("--network none {words}"))).wait();
            assert!(exit.code == Some(status) && exit.stderr.contains(cause), "{words}: {exit:?}");
        }
        let dynamic = World::new(User::Ordinary).exec().spawn(&podman.run("shell:1 id")).wait();
        assert_contains(&dynamic.stderr, "only a static build");
    });
}
