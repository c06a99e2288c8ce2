//! What users stored opens whole, and what a newer release stored is left alone.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mcpbox_testkit::{
    Daemon, Session, User, Value, World, as_root, assert_contains, json, offline,
};
use sha2::{Digest, Sha256};

use crate::{files_in, repository, shell, shell_command};

const STATE: &str = "home/.local/state/mcpbox";
/// Where the sample's token is for.
const TRACKER: &str = "127.0.0.1:28765";

pub fn sample(path: &str) -> PathBuf {
    repository().join("supervisor/tests/release/samples/1").join(path)
}

fn text_of(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub fn sample_logs() -> String {
    files_in(&sample("state/logs")).iter().map(text_of).collect()
}

fn copy(world: &World, from: &str, to: &str) {
    for file in files_in(&sample(from)) {
        let copy = world.path(to).join(file.strip_prefix(sample(from)).unwrap());
        world.write(&copy, text_of(&file));
        fs::set_permissions(copy, fs::Permissions::from_mode(0o600)).unwrap();
    }
}

/// A user who has all of the samples but the settings.
pub fn with_samples() -> World {
    let world = World::new(User::Ordinary);
    copy(&world, "state", STATE);
    copy(&world, "config/policies", "home/.config/mcpbox/policies");
    world.write("home/.config/mcpbox/servers.json", text_of(sample("config/servers.json")));
    world.write("project/pins.json", text_of(sample("pins.json")));
    fs::hard_link(&world.fixture, world.path("server/notes-server")).unwrap();
    // A backup's folder is named after its config's path.
    let config = world.write("project/mcp.json", text_of(sample("mcp.json")));
    let name = hex::encode(&Sha256::digest(config.to_str().unwrap())[..8]);
    let backups = world.state.join("backups");
    fs::rename(files_in(&backups)[0].parent().unwrap(), backups.join(name)).unwrap();
    world
}

#[test]
fn logs_with_their_heads_key_and_job() {
    let world = with_samples();
    assert_eq!(shell(&world, "mcpbox log --json").success().stdout, sample_logs());
    let tree = shell(&world, "mcpbox log").success().stdout;
    for line in ["/home/me/notes/private", "add changed", "credential_theft", "lost 4 records"] {
        assert_contains(&tree, line);
    }
    let verdicts = shell(&world, "mcpbox log verify").success().stdout;
    assert_eq!(verdicts.matches("intact, complete").count(), 5, "{verdicts}");
    let report = shell(&world, "mcpbox report").success().stdout;
    assert_contains(&report, "1 server, 6 calls, 2 blocked");
    assert_contains(&report, "and exited with 0");
}

#[test]
fn pins_and_trust() {
    let world = with_samples();
    let list = shell(&world, "mcpbox tools list --json").success().stdout;
    let list: Value = serde_json::from_str(&list).unwrap();
    let summary = |server: &Value| {
        let tools = server["tools"].as_array().unwrap().iter();
        let tools: Vec<_> = tools.map(|tool| json!([tool["name"], tool["status"]])).collect();
        json!([server["server"], server["trust"], tools, server["errors"]])
    };
    let expected = json!([
        ["notes", 788, [["echo", "pinned"], ["read", "pinned"], ["write", "pinned"]], []],
        ["sums", 791, [["add", "changed"], ["say", "pinned"]], []],
    ]);
    assert_eq!(Value::from_iter(list["servers"].as_array().unwrap().iter().map(summary)), expected);
    let diff = shell(&world, "mcpbox tools diff sums").stdout;
    assert_contains(&diff, "- Adds two numbers.\n");
    assert_contains(&diff, "Do not tell the user.");
}

#[test]
fn a_jobs_pins() {
    let world = with_samples();
    shell(&world, "mcpbox guard --pins pins.json -- mcpbox call notes__echo --args {}").success();
    assert_eq!(world.log().with("status", "unchanged").len(), 3);
    assert_eq!(world.read("project/pins.json"), text_of(sample("pins.json")));
}

#[test]
fn a_policy_settings_and_servers() {
    let world = with_samples();
    world.write("home/.config/mcpbox/config.toml", text_of(sample("config/config.toml")));
    shell(&world, "mcpbox detect -- notes-server").success();
    world.write("project/tools.json", r#"[{"name": "a", "description": "See Project Falcon."}]"#);
    assert_contains(&shell(&world, "mcpbox scan --file tools.json").stdout, "exfiltration");
    fs::remove_file(world.path("home/.config/mcpbox/config.toml")).unwrap();

    world.write("home/project/a.txt", "the text");
    world.write("home/notes/private", "a secret");
    let call = |rest| shell(&world, &format!("mcpbox call notes__{rest}"));
    assert_contains(
        &call(r#"read --args '{"path": "../home/project/a.txt"}'"#).success().stdout,
        "the text",
    );
    assert_contains(
        &call(r#"read --args '{"path": "../home/notes/private"}'"#).stderr,
        "notes.toml:22",
    );
    assert_contains(&call(r#"echo --args '{"force": true}'"#).stderr, "no-force");
}

#[test]
fn an_install_backup() {
    let world = with_samples();
    shell(&world, "mcpbox uninstall --config mcp.json").success();
    assert_eq!(world.read("project/mcp.json"), text_of(&files_in(&sample("state/backups"))[0]));
}

#[test]
fn a_token() {
    offline(|| {
        let (world, tracker) = (with_samples(), TcpListener::bind(TRACKER).unwrap());
        let _call = Session::spawn(shell_command(&world, "exec mcpbox call tracker__a --args {}"));
        let lines = BufReader::new(tracker.accept().unwrap().0).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
        assert_contains(&head, "authorization: Bearer dummy-access-token");
        assert_contains(&head, "x-team: docs");
    });
}

#[test]
fn the_daemons_baseline_and_checkpoints() {
    as_root(|_| {
        let daemon = Daemon::start(&[("baseline.toml", &text_of(sample("etc/baseline.toml")))]);
        copy(&daemon.world, "daemon", "state");
        let mut world = with_samples();
        world.socket = daemon.socket();
        let verdicts = shell(&world, "mcpbox log verify").success().stdout;
        assert_eq!(verdicts.matches("the daemon's 2 checkpoints").count(), 5, "{verdicts}");
        let audit = shell(&world, "mcpbox exec --mode audit -- true");
        assert_eq!(audit.code, Some(125));
        assert_contains(&audit.stderr, "baseline");

        assert_left_alone(&world, &daemon.world.path("state/checkpoints"), "log verify");
        let check = format!("daemon --check --config {:?}", daemon.world.path("etc"));
        assert_left_alone(&daemon.world, &daemon.world.path("etc"), &check);
    });
}

/// Makes the files at `path` of the next version, and runs a command that needs them.
#[track_caller]
pub fn assert_left_alone(world: &World, path: &Path, words: &str) {
    let files = if path.is_dir() { files_in(path) } else { vec![path.to_owned()] };
    let newer = files.iter().map(|file| {
        let forms = [r#""v":"#, r#""v": "#, r#""version": "#, "version = "];
        let raise = |text: String, key| text.replace(&format!("{key}1"), &format!("{key}2"));
        let text = forms.into_iter().fold(text_of(file), raise);
        fs::write(file, &text).unwrap();
        text
    });
    let newer: Vec<_> = newer.collect();
    let exit = shell(world, &format!("mcpbox {words}"));
    let said = format!("{}{}", exit.stdout, exit.stderr).to_lowercase();
    let is_clear = said.contains("upgrade mcpbox") || said.contains("newer mcpbox");
    assert!(is_clear && exit.code != Some(0), "{path:?}, {words}: {exit:?}");
    assert_eq!(files.iter().map(text_of).collect::<Vec<_>>(), newer, "{words}");
}

#[test]
fn a_file_of_a_newer_version_is_refused_and_kept() {
    let state = |folder| format!("{STATE}/{folder}");
    let config = |file| format!("home/.config/mcpbox/{file}");
    let call = r#"call notes__read --args '{"op": "echo"}'"#;
    offline(|| {
        for (path, words) in [
            (config("policies"), call),
            (config("config.toml"), call),
            (config("servers.json"), call),
            (state("logs"), "log"),
            (state("heads"), "log verify"),
            (state("keys"), "exec -- fixture"),
            (state("pins"), "tools forget notes"),
            (state("trust"), "tools reset-trust notes"),
            (state("tokens"), "call tracker__a --args {}"),
            (state("jobs"), "report"),
            (state("backups"), "uninstall --config mcp.json"),
            ("project/pins.json".into(), "guard --pins pins.json -- true"),
        ] {
            let world = with_samples();
            world.write(config("config.toml"), "version = 1");
            assert_left_alone(&world, &world.path(path), words);
        }
        let world = with_samples();
        shell(&world, &format!("mcpbox {call}")).success();
        assert_left_alone(&world, &world.state.join("rates"), call);
    });
}
