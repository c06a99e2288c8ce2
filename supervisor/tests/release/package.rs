//! All that a package's server has stored opens whole: its installations, data, approvals and keys.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use mcpbox_testkit::{Exit, User, Value, World, assert_contains, json, offline};

use crate::formats::{assert_left_alone, sample};
use crate::{files_in, shell};

const OWN: &str = "homes/diary-1d7fe146fad64b88";
/// Versions 1.0.0, which it has rolled back to, and 1.1.0.
const INSTALLATIONS: [&str; 2] = ["484b9e8898a6-9536a320", "484b9e8898a6-26b33d79"];

fn with_sample() -> World {
    let world = World::new(User::Ordinary);
    let launcher = world.state.join(OWN).join("launcher");
    for tree in INSTALLATIONS {
        let program = launcher.join(tree).join("node_modules/diary/server.js");
        world.program(program, fs::read(&world.fixture).unwrap());
    }
    for (from, to) in
        [("config", world.home.join(".config/mcpbox")), ("state", world.state.clone())]
    {
        let from = sample("package").join(from);
        let mut files = files_in(&from);
        // An installation is as old as its mark.
        files.sort_by_key(|file| file.ends_with(".mcpbox-installed"));
        for file in files {
            let copy = to.join(file.strip_prefix(&from).unwrap());
            if let Ok(target) = file.read_link() {
                world.mkdir(copy.parent().unwrap());
                symlink(target, copy).unwrap();
                continue;
            }
            let mut bytes = fs::read(&file).unwrap();
            if file.extension().is_some_and(|it| it == "json" || it == "toml") {
                let text = String::from_utf8(bytes).unwrap();
                bytes = text.replace("/home/me", world.home.to_str().unwrap()).into();
            }
            fs::set_permissions(world.write(copy, bytes), fs::Permissions::from_mode(0o600))
                .unwrap();
        }
    }
    world.write("home/.npmrc", "registry=http://127.0.0.1:28766/\n");
    world
}

fn call(world: &World, arguments: Value) -> Exit {
    shell(world, &format!("mcpbox call diary__echo --args '{arguments}'"))
}

#[test]
fn its_logs_and_what_is_left_of_evicted_ones() {
    let world = with_sample();
    let tree = shell(&world, "mcpbox log").success().stdout;
    for line in ["over max_total_size", "/home/me/letters/a", "/entries/1", "rollback"] {
        assert_contains(&tree, line);
    }
    let verdicts = shell(&world, "mcpbox log verify").success().stdout;
    assert_eq!(verdicts.matches("intact").count(), 4, "{verdicts}");
}

#[test]
fn its_installation_data_approvals_placeholder_and_masks() {
    offline(|| {
        let world = with_sample();
        let shown = shell(&world, "mcpbox show diary").success().stdout;
        for line in ["npm:diary 1.0.0", "was rolled back", "yes: it was given DIARY_PASSWORD"] {
            assert_contains(&shown, line);
        }
        let read = |path| call(&world, json!({ "op": "read", "path": path }));
        let package = format!("{OWN}/launcher/{}/node_modules/diary", INSTALLATIONS[0]);
        let entries = read(world.state.join(package).join("entries.json"));
        assert_contains(&entries.stdout, "dear diary");
        assert_eq!(entries.stderr, "");

        assert_contains(&read(world.write("home/letters/a", "a letter")).stdout, "a letter");
        let photo = world.write("home/photos/a", "a photo");
        shell(&world, "mcpbox allow 2414e384 --yes").success();
        assert_contains(&read(photo).success().stdout, "a photo");
        assert_eq!(read(world.write("home/other/a", "")).code, Some(1));

        assert_contains(&call(&world, json!({ "op": "env" })).stdout, "dummy-5073828977-boldi");
        assert_eq!(call(&world, json!({ "text": "[masked:de8cc6]" })).code, Some(3));
        call(&world, json!({ "text": "[masked:000000]" })).success();
    });
}

#[test]
fn its_policy_file_stays_its_own() {
    let exit = shell(&with_sample(), "mcpbox exec --name diary -- fixture");
    assert_eq!(exit.code, Some(125));
    assert_contains(&exit.stderr, "npm:diary");
}

#[test]
fn a_file_of_a_newer_version_is_refused_and_kept() {
    let call = "call diary__echo --args {}";
    offline(|| {
        for (path, words) in [
            ("identities/copies.json".into(), call),
            ("identities/inherited.json".into(), call),
            ("identities/policies.json".into(), call),
            ("servers".into(), "allow 2414e384 --yes"),
            ("evicted".into(), "log"),
            (format!("{OWN}/launcher/484b9e8898a6.json"), call),
            (format!("{OWN}/package-data/ledger.json"), call),
            ("../../../.config/mcpbox/approvals".into(), call),
        ] {
            let world = with_sample();
            assert_left_alone(&world, &world.state.join(path), words);
        }
    });
}
