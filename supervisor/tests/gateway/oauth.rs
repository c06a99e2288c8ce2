//! `mcpbox login`, against the official SDK's authorization server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mcpbox_testkit::{Exit, Session, Value, assert_contains, json};

use crate::remote::Remote;
use crate::stage::{Stage, fails, said};

fn signed_in() -> (Stage, Remote, Value) {
    let stage = Stage::new();
    let mut remote = Remote::start(&stage, &["0", "oauth"], &[]);
    stage.set("far", json!({ "url": remote.url("/mcp") }));
    fails(&stage.call("far__echo", json!({})), 4, "run `mcpbox login far`");
    Exit::of(stage.mcpbox(&["login", "far"]).env("BROWSER", "curl -sL")).success();
    let issued = remote.next("grant");
    assert!(issued["grant"] == "code" && issued["resource"] == remote.url("/mcp"), "{issued}");
    (stage, remote, issued)
}

fn token_file(stage: &Stage) -> PathBuf {
    let files =
        fs::read_dir(stage.world.state.join("tokens")).unwrap().map(|it| it.unwrap().path());
    files.into_iter().find(|path| path.extension().is_some_and(|it| it == "json")).unwrap()
}

#[test]
fn tokens_are_private_stay_out_of_logs_and_belong_to_one_address() {
    let (stage, remote, issued) = signed_in();
    let file = token_file(&stage);
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700));

    let call = stage.call("far__headers", json!({})).success();
    assert_contains(&call.stdout, "Bearer [REDACTED");
    let seen = [call.stdout, call.stderr, stage.world.run(&["log", "--json"]).stdout].concat();
    for token in ["access_token", "refresh_token"].map(|key| issued[key].as_str().unwrap()) {
        assert!(stage.world.read(&file).contains(token) && !seen.contains(token));
    }
    stage.set("far", json!({ "url": remote.url("/forgetful") }));
    fails(&stage.call("far__echo", json!({})), 4, "needs a sign-in");

    stage.world.run(&["login", &remote.url("/mcp"), "--forget"]).success();
    assert!(!file.exists());
}

#[test]
fn an_expired_token_is_refreshed_once_and_a_revoked_one_needs_a_new_sign_in() {
    let (stage, mut remote, _) = signed_in();
    stage.call("far__expire", json!({})).success();
    // Each refresh token is good once, so the processes must share one refresh.
    let calls = [(); 3].map(|()| Session::spawn(stage.mcpbox(&["call", "far__echo", "--args={}"])));
    calls.into_iter().for_each(|call| drop(call.close().success()));
    assert_eq!(remote.next("grant")["resource"], remote.url("/mcp"));

    let mut stored: Value = serde_json::from_str(&stage.world.read(token_file(&stage))).unwrap();
    stored["sign_in"]["expires_at"] = 1.into();
    stage.world.write(token_file(&stage), stored.to_string());
    stage.call("far__revoke", json!({})).success();
    assert_eq!(remote.next("grant")["grant"], "refresh");

    fails(&stage.call("far__echo", json!({})), 4, "has lapsed");
    assert!(!remote.stop().contains("grant"));
}

#[test]
fn an_issuer_that_is_down_costs_no_sign_in() {
    let (stage, remote, _) = signed_in();
    stage.call("far__outage", json!({})).success();
    fails(&stage.call("far__echo", json!({})), 4, "try again later");
    Exit::of(stage.world.command("curl").arg(remote.url("/recover"))).success();
    stage.call("far__echo", json!({})).success();
}

#[test]
fn a_sign_in_is_for_the_url_with_its_query() {
    let stage = Stage::new();
    let mut remote = Remote::start(&stage, &["0", "oauth"], &[]);
    stage.set("far", json!({ "url": remote.url("/mcp?team=a") }));
    Exit::of(stage.mcpbox(&["login", "far"]).env("BROWSER", "curl -sL")).success();
    assert_eq!(remote.next("probed")["probed"], "/mcp?team=a");
    stage.call("far__echo", json!({})).success();
    stage.set("far", json!({ "url": remote.url("/mcp?team=b") }));
    fails(&stage.call("far__echo", json!({})), 4, "needs a sign-in");
}

#[test]
fn a_return_with_another_state_or_a_refusal_stores_nothing() {
    let stage = Stage::new();
    let remote = Remote::start(&stage, &["0", "oauth"], &[]);
    let login = Session::spawn(stage.mcpbox(&["login", &remote.url("/mcp"), "--no-browser"]));
    said(&login, "\n");
    let url = url::Url::parse(login.stderr().split_whitespace().last().unwrap()).unwrap();
    let query = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
    assert_eq!(query("code_challenge_method"), "S256");
    let visit = |rest: String| {
        let url = format!("{}?{rest}", query("redirect_uri"));
        Exit::of(stage.world.command("curl").args(["-s", &url])).stdout
    };
    assert_contains(&visit("code=stolen&state=other".into()), "not the sign-in");
    visit(format!("error=access_denied&state={}", query("state")));
    fails(&login.wait(), 1, "access_denied");
    assert!(!stage.world.state.join("tokens").exists());
}
