//! `mcpbox call` and `mcpbox tools permissions`.

use std::process::Command;

use mcpbox_testkit::{Exit, Session, Value, assert_contains, json};

use crate::stage::{CONFIG, Stage, fails};

#[test]
fn a_call_starts_only_its_server_confined_and_prints_each_format() {
    let stage = Stage::with(&["a", "b"]);
    let run = |flags: &[&str]| {
        let call = ["call", "a__echo", "--args", r#"{"text": "hi"}"#];
        stage.world.run(&[&call, flags].concat()).success().stdout
    };
    let echoed = r#"{"text": "hi", "server": "a", "secret": null}"#;
    assert_eq!(run(&["--format", "minimal"]), format!("{echoed}\n"));
    let result: Value = serde_json::from_str(&run(&[])).unwrap();
    assert_eq!(result, json!({ "content": [{ "type": "text", "text": echoed }] }));
    let toon = run(&["--format", "toon"]);
    assert!(toon.starts_with("content[1]{type,text}:"), "{toon}");
    assert_eq!(toon_format::decode_default::<Value>(&toon).unwrap(), result);

    assert!(stage.starts("b").is_empty() && !stage.is_running("a"));
    let log = stage.world.log();
    assert!(log.start()["server"] == "a" && log.start()["landlock_abi"] != 0);
    assert_eq!((log.with("type", "call").len(), log.with("type", "run_end").len()), (1, 1));
}

#[test]
fn arguments_come_from_stdin_and_a_silent_one_does_not_hang() {
    let stage = Stage::with(&["a"]);
    let start = |tool| Session::spawn(stage.mcpbox(&["call", tool, "--format", "minimal"]));
    for closes in [true, false] {
        let mut call = start("a__echo");
        call.send_bytes("\u{feff}{\r\n  \"text\": \"piped\"\r\n}\r\n".as_bytes());
        assert_contains(&if closes { call.close() } else { call.wait() }.success().stdout, "piped");
    }
    assert_contains(&start("a__release").wait().success().stdout, r#""server": "a""#);
    fails(&start("a__echo").wait(), 2, "\"text\" is missing");

    let terminal = nix::pty::openpty(None, None).unwrap();
    let output = stage.mcpbox(&["call", "a__release"]).stdin(terminal.slave).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_mistake_is_named_with_the_nearest_match_and_nothing_is_called() {
    let stage = Stage::with(&["notes"]);
    for (tool, arguments, cause) in [
        ("notes__echo", "{text: 1}", "not valid JSON: key must be a string at line 1 column 2"),
        ("notes__echo", "[1]", "must be a JSON object"),
        ("notes__echo", r#"{"text": 1, "text": 2}"#, "twice"),
        ("notes__echo", r#"{"txet": "a"}"#, r#""text" (did you mean it by "txet"?) is missing"#),
        ("notes__ecoh", "{}", "did you mean notes__echo?"),
        ("ntoes__echo", "{}", "did you mean notes?"),
        ("notes", "{}", "SERVER__TOOL"),
        ("../notes__echo", "{}", "cannot hold `..`"),
        ("-notes-__echo", "{}", "unexpected argument"),
        ("notes.__echo", "{}", "that server's ID is notes"),
    ] {
        fails(&stage.world.run(&["call", tool, "--args", arguments]), 2, cause);
    }
    assert!(stage.called("notes").is_empty());
}

#[test]
fn nothing_around_the_name_changes_the_server_the_tool_or_the_policy() {
    let stage = Stage::with(&["a", "b"]);
    for extra in ["--policy=permissive", "--server=b", "--engine=none", "--mode=audit", "b__echo"] {
        fails(&stage.world.run(&["call", "a__release", extra]), 2, "unexpected argument");
    }
    fails(&stage.world.run(&["call", "--format", "json", "a__release"]), 2, "right after `call`");
    assert!(stage.starts("a").is_empty());
    stage.call("a__echo", json!({ "text": "x", "name": "crash" })).success();
    assert_eq!(stage.called("a"), ["echo"]);
}

#[test]
fn each_kind_of_failure_has_its_status() {
    let stage = Stage::with(&["a"]);
    stage.add("dead", json!({ "start": "exit" }));
    let rule = "[[rules]]\nname = \"no-x\"\nwhen = 'args.text == \"x\"'\naction = \"deny\"";
    for refusal in ["result", "error"] {
        let sections = "[tools.flood]\naction = \"deny\"\n[tools.send]\naction = \"ask\"";
        stage.policy("a", &format!("refusal = {refusal:?}\n{sections}\n{rule}"));
        fails(&stage.call("a__flood", json!({})), 3, "the policy denies this tool");
        fails(&stage.call("a__send", json!({})), 3, "needs the user's approval");
        fails(&stage.call("a__echo", json!({ "text": "x" })), 3, "no-x");
    }
    fails(&stage.call("a__fail", json!({})), 1, "it broke");
    fails(&stage.call("a__crash", json!({})), 4, "exited with status 7");
    assert_eq!(stage.called("a"), ["fail", "crash"]);
    fails(&stage.call("dead__echo", json!({})), 4, "no licence key");
    fails(&stage.world.run(&["call", "a__hang", "--timeout", "2"]), 4, "timed out after 2 s");
    assert!(!stage.is_running("a"));
}

#[test]
fn a_rate_holds_from_one_call_to_the_next() {
    let stage = Stage::with(&["a"]);
    stage.policy("a", "[tools.release]\nrate = \"2/hour\"");
    (0..2).for_each(|_| drop(stage.call("a__release", json!({})).success()));
    fails(&stage.call("a__release", json!({})), 3, "2 calls an hour");
    stage.call("a__echo", json!({ "text": "x" })).success();
    assert_eq!(stage.called("a"), ["release", "release", "echo"]);
}

#[test]
fn a_file_as_people_save_it_works_and_passes_its_variables() {
    let stage = Stage::new();
    let mut entry = stage.entry("a", json!({}));
    entry["env"] = json!({ "GIVEN": "${OUTER}-${UNSET:-b}" });
    entry["autoApprove"] = json!([]);
    let text = format!("\u{feff}// Mine\r\n{{\"mcpServers\": {{\"My Notes\": {entry},}},}}\r\n");
    stage.world.write(CONFIG, text);
    let call = || -> Command { stage.mcpbox(&["call", "My-Notes__release", "--format=minimal"]) };
    assert_contains(&Exit::of(call().env("OUTER", "a")).success().stdout, r#""secret": "a-b""#);
    fails(&Exit::of(&mut call()), 2, "servers.json:2: server \"My Notes\": in `env.GIVEN`");

    stage.world.write(CONFIG, "{\"mcpServers\": {\n  \"a\" {");
    fails(&Exit::of(&mut call()), 2, "servers.json:2:");
}

#[test]
fn permissions_follow_the_policies() {
    let stage = Stage::with(&["a"]);
    stage.add("dead", json!({ "start": "exit" }));
    stage.policy("a", "[tools.\"f*\"]\naction = \"deny\"\n[tools.send]\naction = \"ask\"");
    let exit = stage.world.run(&["tools", "permissions"]);
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, "no rules for dead");
    let rules = |tools: &[&str]| -> Vec<_> {
        tools.iter().map(|tool| format!("Bash(mcpbox call a__{tool}:*)")).collect()
    };
    let (allow, deny) = (["echo", "crash", "hang", "ask", "release"], ["flood", "fail", "send"]);
    let expected = json!({ "permissions": { "allow": rules(&allow), "deny": rules(&deny) } });
    assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap(), expected);
    stage.world.run(&["tools", "permissions", "--server", "a"]).success();
}

/// In a guarded job `exec` is loaded anew, and elsewhere it is a fork.
#[test]
fn a_server_gets_its_folder_and_variables_and_not_the_token_also_in_a_job() {
    let stage = Stage::new();
    let folder = stage.world.mkdir("project/inner");
    let mut entry = stage.entry("a", json!({}));
    (entry["cwd"], entry["env"]) = (json!(folder), json!({ "GIVEN": "x=y" }));
    stage.set("a", entry.clone());
    stage.policy("a", "[server]\nenv = [\"MCPBOX_TOKEN\", \"KEPT\"]");
    let call = ["call", "a__release", "--args={}", "--format=minimal"];
    let in_job = [&["guard", "--", stage.world.mcpbox.to_str().unwrap()], &call[..]].concat();
    for words in [&call[..], &in_job] {
        let exit = stage.world.run(words);
        assert_contains(&exit.success().stdout, r#""secret": "x=y""#);
    }
    let starts = stage.records(&["--type", "run_start"]);
    assert_eq!(starts.iter().map(|it| it["job"].is_string()).collect::<Vec<_>>(), [false, true]);
    assert!(starts.iter().all(|it| it["cwd"] == json!(folder)), "{starts:?}");

    let mut hang = stage.mcpbox(&["call", "a__hang", "--args={}"]);
    hang.env("MCPBOX_TOKEN", "t").env("KEPT", "k");
    let held = Session::spawn(hang);
    stage.wait_for("a", "tools/call", 3);
    let variables =
        std::fs::read_to_string(format!("/proc/{}/environ", stage.starts("a")[2])).unwrap();
    assert!(variables.contains("KEPT=k") && !variables.contains("MCPBOX_TOKEN"), "{variables}");
    held.signal(mcpbox_testkit::Signal::SIGKILL);
    mcpbox_testkit::wait_until("the server ends with its caller", || !stage.is_running("a"));

    entry["env"]["GIVEN"] = "a\0b".into();
    stage.set("a", entry);
    let exit = stage.world.run(&call);
    assert!(
        matches!(exit.code, Some(2 | 4)) && exit.stderr.to_lowercase().contains("nul"),
        "{exit:?}"
    );
}
