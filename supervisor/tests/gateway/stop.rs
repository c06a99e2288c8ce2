//! `mcpbox stop`. Root's reaches every run on the host, so each test has names of its own.

use mcpbox_testkit::{User, World, as_root, assert_contains, json};

use crate::stage::{Stage, error_of, tool_call};

#[test]
fn an_open_call_gets_the_reason_and_root_can_stop_anyones_run() {
    as_root(|root| {
        let (user, other) = (World::new(User::Ordinary), World::new(User::Ordinary));
        let [mut meant, mut spared] =
            ["to-be-stopped", "spared"].map(|name| user.exec().flag("--name", name).fixture());
        let open = meant.begin_call("wait", json!({ "name": "open" }));
        meant.reached("open");
        let stop = |world: &World| world.run(&["stop", "--server", "to-be-stopped"]).success();
        assert_contains(&stop(&other).stdout, "No live run");
        assert_contains(&stop(root).stdout, "Stopped to-be-stopped");
        assert_contains(error_of(&meant.reply(open)), "root ran `mcpbox stop`");
        assert_eq!(meant.wait().code, Some(125));
        spared.call("echo", json!({})).ok();
        assert_contains(&user.run(&["log", "--type", "change"]).stdout, "(by root)");

        user.run(&["stop", "--all"]).success();
        assert_eq!(spared.wait().code, Some(125));
    });
}

#[test]
fn serve_starts_a_stopped_server_again_only_when_its_entry_changes() {
    let stage = Stage::with(&["halted", "other"]);
    let mut session = stage.serve(&[]);
    session.call("halted__echo", json!({})).ok();
    stage.world.run(&["stop", "--server", "halted"]).success();
    assert!(!stage.is_running("halted"));
    let mut call = |name| session.request("tools/call", tool_call(name, json!({})));
    for _ in 0..3 {
        assert_contains(&call("halted__echo").0.to_string(), "mcpbox stop");
    }
    call("other__echo").ok();
    assert_eq!(stage.starts("halted").len(), 1);

    let mut entry = stage.entry("halted", json!({}));
    entry["env"] = json!({ "FIXED": "1" });
    stage.set("halted", entry);
    mcpbox_testkit::wait_until("it is back", || call("halted__echo").0["result"].is_object());
    assert_eq!(stage.starts("halted").len(), 2);
}
