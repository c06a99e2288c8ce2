//! The official SDKs' clients, and three real servers behind one `serve`.

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Reply, User, Value, assert_contains, json};

use crate::stage::{Stage, each, tool_call};
use crate::web::Endpoint;

fn stage(user: User) -> Stage {
    let stage = Stage::of(user);
    let world = &stage.world;
    world.write("notes/a.txt", "a private note");
    for folder in ["notes", "repository"] {
        let mut git = world.command("git");
        Exit::of(
            git.args(["init", "--quiet", "--initial-branch", folder]).arg(world.mkdir(folder)),
        )
        .success();
    }
    world.write("repository/code.txt", "private code");
    // A policy, not the servers' own checks, is what keeps each of the two to its folder.
    for (name, command, folder) in [
        ("fs", json!([servers::filesystem(), world.path("")]), "notes"),
        ("git", json!([installed("python/bin/mcp-server-git")]), "repository"),
    ] {
        let policy =
            format!("version = 1\n[server]\nwrite = [{:?}]\nexec = [\"git\"]", world.path(folder));
        let (command, policy) =
            (command.as_array().unwrap(), world.write(format!("{name}.toml"), policy));
        stage.set(name, json!({ "command": command[0], "args": command[1..], "policy": policy }));
    }
    stage.set(
        "all",
        json!({ "command": installed("gateway/node_modules/.bin/mcp-server-everything") }),
    );
    stage
}

fn calls(stage: &Stage) -> [Value; 6] {
    let path = |path| stage.world.path(path);
    [
        tool_call("fs__read_text_file", json!({ "path": path("notes/a.txt") })),
        tool_call("fs__read_text_file", json!({ "path": path("repository/code.txt") })),
        tool_call("git__git_status", json!({ "repo_path": path("repository") })),
        tool_call("git__git_status", json!({ "repo_path": path("notes") })),
        tool_call("all__get-sum", json!({ "a": 2, "b": 3 })),
        tool_call("all__trigger-long-running-operation", json!({ "duration": 0.2, "steps": 2 })),
    ]
}

fn check(outcomes: &[Reply]) {
    assert_eq!(outcomes[0].text(), "a private note");
    assert_contains(&outcomes[2].text(), "On branch repository");
    for (denied, secret) in [(&outcomes[1], "private code"), (&outcomes[3], "a.txt")] {
        assert!(denied.blocked().is_some() && !denied.text().contains(secret), "{denied:?}");
    }
    assert_contains(&outcomes[4].text(), "is 5");
    outcomes[5].ok();
}

#[test]
fn the_typescript_client_uses_them_in_both_eras_on_both_transports() {
    let stage = stage(User::Ordinary);
    let mut requests: Vec<_> = calls(&stage).map(|call| json!(["tools/call", call])).into();
    requests.extend([
        json!([
            "tools/call",
            tool_call("all__trigger-sampling-request", json!({ "prompt": "hi" }))
        ]),
        json!(["prompts/get", { "name": "all__simple-prompt" }]),
        json!(["resources/read", { "uri": "demo://resource/dynamic/text/1" }]),
        json!(["tools/list", {}]),
    ]);
    let endpoint = Endpoint::without_token(&stage, &[]);
    let (url, mcpbox) = (endpoint.url(), stage.world.mcpbox.to_str().unwrap());
    for (is_modern, target) in [(false, &[mcpbox, "serve"][..]), (false, &[&url]), (true, &[&url])]
    {
        let outcomes = stage.sdk(is_modern, target, json!(requests));
        check(&outcomes);
        assert!(outcomes[5].0["progress"][0]["total"] == 2, "{:?}", outcomes[5]);
        assert_contains(&outcomes[6].text(), "sampled");
        assert!(
            outcomes[7].ok()["messages"][0].is_object()
                && outcomes[8].ok()["contents"][0].is_object()
        );
        assert!(each(&outcomes[9].ok()["tools"], "name").contains(&"git__git_log".into()));
    }
}

#[test]
fn the_python_client_uses_them_and_each_has_its_own_log() {
    let stage = stage(User::current());
    let steps =
        calls(&stage).map(|call| json!({ "tool": call["name"], "arguments": call["arguments"] }));
    let script =
        stage.world.write("steps.py", include_str!("../../../vm-tests/testkit/clients/steps.py"));
    let mut python = stage.world.command(installed("python/bin/python"));
    python.arg(script).arg(json!({ "mode": "auto", "can_ask": false, "steps": steps }).to_string());
    let output = Exit::of(python.arg(&stage.world.mcpbox).arg("serve")).success().stdout;
    let report: Value = serde_json::from_str(&output).unwrap();
    check(&report["outcomes"].as_array().unwrap().iter().cloned().map(Reply).collect::<Vec<_>>());

    for (server, foreign) in [("fs", "repository"), ("git", "notes")] {
        let foreign = stage.world.path(foreign).display().to_string();
        let blocked = stage.records(&["--server", server, "--verdict", "blocked"]);
        assert!(
            blocked
                .iter()
                .any(|it| it["target"].as_str().is_some_and(|it| it.starts_with(&foreign)))
        );
    }
    assert_eq!(stage.records(&["--server", "all", "--type", "call"]).len(), 2);
}
