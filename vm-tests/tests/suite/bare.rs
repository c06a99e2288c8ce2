//! Where everything is granted, a confined server sees what it would on the bare kernel.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use libc::*;
use mcpbox_testkit::{Session, Value, World, json};

use crate::random::{Random, SLOTS, syscall};
use crate::run::make;
use crate::setup::{Setup, in_guest, note};

const POLICY: &str = "version = 1\n[server]\nwrite = ['project']";
const STEPS: usize = 250;

/// The fixture as the server's user, and the fixture under mcpbox.
fn both(setup: Setup, world: &World) -> [Session; 2] {
    make(setup, world, "project/");
    let (user, mut command) = (setup.server_user(), world.command(&world.fixture));
    command.uid(user.uid()).gid(user.gid());
    let mut bare = Session::spawn(command);
    bare.initialize();
    [bare, setup.exec(world).policy(POLICY).fixture()]
}

/// `MCPBOX_SEED` names the first seed, and `MCPBOX_SEEDS` how many. A failure names its own.
pub fn random_syscalls(setup: Setup, world: &World) {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let first = number("MCPBOX_SEED").unwrap_or(0);
    let count = number("MCPBOX_SEEDS").unwrap_or(if in_guest() || setup == Setup::BrokerOld {
        3
    } else {
        30
    });
    let mut sessions = both(setup, world);
    let (mut outcomes, mut differences) = (BTreeMap::<_, u32>::new(), Vec::new());
    let (mut signals, mut interrupted) = (0, 0);
    for seed in first..first + count {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let steps: Vec<_> = (0..STEPS).map(|_| random.step()).collect();
        let restart = [None, Some(true), Some(false)][seed as usize % 3];
        let [(bare, expected), (confined, found)] = [0, 1].map(|side| {
            let top = format!("project/{seed}-{side}");
            make(setup, world, &format!("{top}/tree/"));
            let steps = [prelude(&world.path(&top).join("tree")), steps.clone()].concat();
            let ran = sessions[side].call("steps", json!({ "steps": steps, "restart": restart }));
            (ran.value().clone(), describe(&world.path(top)))
        });
        let [of_bare, of_confined] = [&bare, &confined].map(|ran| {
            let all = ran["steps"].as_array().unwrap();
            &all[all.len() - STEPS..]
        });
        match (0..STEPS).find(|&at| of_bare[at] != of_confined[at]) {
            Some(at) => differences.push(format!(
                "seed {seed}, step {at}: {}\n  bare {}\n  confined {}",
                steps[at], of_bare[at], of_confined[at]
            )),
            None => assert_eq!(found, expected, "the trees of seed {seed}"),
        }
        for outcome in of_bare {
            *outcomes.entry(outcome["errno"].as_str().unwrap_or("ok").to_owned()).or_default() += 1;
        }
        if restart == Some(false) {
            signals += confined["signals"].as_u64().unwrap();
            interrupted += confined["interrupted"].as_u64().unwrap();
        } else {
            assert_eq!(confined["interrupted"], 0, "seed {seed}");
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    for common in ["ok", "ENOENT", "EEXIST", "ENOTDIR", "EISDIR"] {
        assert!(outcomes.contains_key(common), "{outcomes:?}");
    }
    note(&format!("{setup:?}: {signals} signals without SA_RESTART failed {interrupted} syscalls"));
}

/// Puts either side in the same state: a server has no capabilities, even as root.
fn prelude(tree: &Path) -> Vec<Value> {
    let version_3 = [0x22, 0x05, 0x08, 0x20, 0, 0, 0, 0];
    let mut steps = vec![
        syscall("capset", SYS_capset, json!([version_3, { "zeros": 24 }])),
        syscall("chdir", SYS_chdir, json!([tree])),
        syscall("umask", SYS_umask, json!([0o022])),
    ];
    steps.extend(SLOTS.map(|slot| syscall("close", SYS_close, json!([slot]))));
    steps
}

/// Each entry's mode, owner, contents and ACLs, and the first name of its inode.
fn describe(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut facts, mut first_names) = (BTreeMap::new(), HashMap::new());
    let mut unvisited = vec![top.to_owned()];
    while let Some(path) = unvisited.pop() {
        let (name, entry) = (path.strip_prefix(top).unwrap(), path.symlink_metadata().unwrap());
        let acls = ["access", "default"].map(|kind| {
            let mut acl = [0; 256];
            let length = rustix::fs::lgetxattr(&path, format!("system.posix_acl_{kind}"), &mut acl);
            length.map(|length| acl[..length].to_vec()).ok()
        });
        let inode = first_names.entry(entry.ino()).or_insert(name.to_owned());
        let (mode, owner) = (entry.mode(), (entry.uid(), entry.gid()));
        let holds = (entry.is_file().then(|| fs::read(&path).ok()), path.read_link().ok());
        facts.insert(name.to_owned(), format!("{inode:?} {mode:o} {owner:?} {holds:?} {acls:?}"));
        if entry.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
            let mut entries: Vec<_> =
                path.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
            entries.sort();
            unvisited.extend(entries);
        }
    }
    facts
}

pub fn scenes(setup: Setup, world: &World) {
    let mut expected = vec![
        (
            "groups",
            json!({
                "stopped": ["SIGSTOP", "SIGSTOP"], "ended": ["SIGKILL", "SIGKILL"], "gone": true,
                "other": "SIGTERM", "second_session": "EPERM",
            }),
        ),
        (
            "fifo",
            json!({
                "killed": ["SIGKILL", true], "interrupted": ["EINTR", true],
                "restarted": ["data", "ok"],
            }),
        ),
        ("lock", json!(0)),
    ];
    let terminal = json!({ "has_it": true, "in_front": true, "end": "SIGINT" });
    expected.extend(setup.has_gate().then_some(("terminal", terminal)));
    for (side, mut session) in ["bare", "confined"].into_iter().zip(both(setup, world)) {
        for (name, facts) in &expected {
            let path = world.project.join(format!("{name}-{side}"));
            let scene = json!({ "do": { "op": "scene", "name": name, "path": path } });
            let reply = session.call("child", scene);
            assert_eq!(reply.value(), facts, "{name}, {side}");
            reply.ok();
        }
        session.finish();
    }
    setup.log(world);
}
