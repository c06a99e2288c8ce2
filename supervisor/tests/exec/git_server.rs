//! The real git server under its built-in policy.

use std::fs::File;
use std::time::SystemTime;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Launch, Session, World, assert_contains, for_each_user, json};

use crate::real_servers::{assert_all_tools_were_called, finish_with_no_alarm, tool_names};
use crate::real_servers::{offline_for_each_user, work};
use crate::{names_in, text};

const SERVER: &str = "python/bin/mcp-server-git";

fn git(world: &World, args: &[&str]) -> String {
    Exit::of(world.command("git").args(args)).success().stdout
}

/// Makes a repository in which `a.txt` has changed, and `same.txt` has only been touched.
fn make_repository(world: &World, folder: &str) {
    world.write("home/.gitconfig", "[user]\nname = Test Üser\nemail = user@example.com\n");
    let [changed, same] =
        ["a.txt", "same.txt"].map(|it| world.write(format!("{folder}/{it}"), "old\n"));
    let folder = world.path(folder);
    for args in [&["init", "-b", "main"][..], &["add", "."], &["commit", "-m", "Begin"]] {
        git(world, &[&["-C", text(&folder)], args].concat());
    }
    world.write(changed, "newer\n");
    File::open(same).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

fn start(world: &World, launch: Launch) -> Session {
    make_repository(world, "project");
    launch.server(&[text(&installed(SERVER)), "--repository", text(&world.project)])
}

fn use_every_tool(world: &World, launch: Launch) {
    let mut session = start(world, launch);
    for (tool, mut arguments, expected) in [
        ("git_status", json!({}), "a.txt"),
        ("git_diff_unstaged", json!({}), "+newer"),
        ("git_diff", json!({ "target": "main" }), "+newer"),
        ("git_create_branch", json!({ "branch_name": "old" }), "Created"),
        ("git_add", json!({ "files": ["a.txt"] }), "staged successfully"),
        ("git_reset", json!({}), "reset"),
        ("git_add", json!({ "files": ["."] }), "staged successfully"),
        ("git_diff_staged", json!({}), "+newer"),
        ("git_commit", json!({ "message": "Change a" }), "committed"),
        ("git_log", json!({}), "Change a"),
        ("git_show", json!({ "revision": "HEAD" }), "+newer"),
        ("git_checkout", json!({ "branch_name": "old" }), "Switched"),
        ("git_branch", json!({ "branch_type": "local" }), "* old"),
    ] {
        arguments["repo_path"] = json!(world.project);
        let answer = work(&mut session, tool, arguments);
        assert!(answer.contains(expected) && !answer.contains("same.txt"), "{tool}: {answer}");
    }
    let tools = tool_names(&mut session);
    finish_with_no_alarm(world, session);
    assert_all_tools_were_called(world, &tools);

    let commit = git(world, &["log", "-1", "--format=%s, %an <%ae>", "main"]);
    assert_eq!(commit, "Change a, Test Üser <user@example.com>\n");
    assert_eq!(world.read("project/a.txt"), "old\n");
    assert_eq!(names_in(&world.project), [".git", "a.txt", "same.txt"]);
}

#[test]
fn every_tool_works() {
    offline_for_each_user(|world| use_every_tool(world, world.exec()));
}

#[test]
fn every_tool_works_under_landlock_alone() {
    offline_for_each_user(|world| use_every_tool(world, world.exec().engine("landlock")));
}

#[test]
fn overlapping_calls_on_a_repository_and_one_inside_it_raise_no_alarm() {
    offline_for_each_user(|world| {
        let mut session = start(world, world.exec());
        make_repository(world, "project/inner");
        let mut ids = Vec::new();
        for (n, repo) in [".", "inner"].into_iter().cycle().take(4).enumerate() {
            let branch = json!({ "repo_path": repo, "branch_name": format!("b{n}") });
            ids.extend([
                session.begin_call("git_status", json!({ "repo_path": repo })),
                session.begin_call("git_add", json!({ "repo_path": repo, "files": ["a.txt"] })),
                session.begin_call("git_log", json!({ "repo_path": repo })),
                session.begin_call("git_create_branch", branch),
            ]);
        }
        for id in ids {
            session.reply(id).ok();
        }
        finish_with_no_alarm(world, session);
        assert_eq!(git(world, &["-C", "inner", "status", "--short"]), "M  a.txt\n");
        assert_eq!(git(world, &["-C", "inner", "branch"]), "  b1\n  b3\n* main\n");
    });
}

#[test]
fn a_hook_runs_and_stays_in_the_repository() {
    offline_for_each_user(|world| {
        let private = world.write("outside/private", "private");
        let mut session = start(world, world.exec());
        let hook = "#!/bin/sh\ngit diff --cached --name-only | sort > staged\n\
                    cat ../outside/private > copied\nexit 0\n";
        world.program("project/.git/hooks/pre-commit", hook);
        work(&mut session, "git_add", json!({ "repo_path": ".", "files": ["a.txt"] }));
        let reply = session.call("git_commit", json!({ "repo_path": ".", "message": "Change a" }));
        session.finish();
        assert_contains(&reply.text(), "committed");
        assert_contains(reply.blocked().unwrap(), text(&private));
        assert_eq!(world.log().with("verdict", "blocked").len(), 1, "{}", world.log());
        assert_eq!([world.read("project/staged"), world.read("project/copied")], ["a.txt\n", ""]);
    });
}

#[test]
fn without_a_repository_argument_a_flag_grants_one() {
    offline_for_each_user(|world| {
        make_repository(world, "project");
        let add = json!({ "repo_path": world.project, "files": ["a.txt"] });
        let reply = world.exec().server(&[installed(SERVER)]).call("git_add", add.clone());
        assert_contains(reply.blocked().unwrap(), text(&world.project));
        assert_eq!(git(world, &["status", "--short"]), " M a.txt\n");

        let mut session = world.exec().flag("--write", ".").server(&[installed(SERVER)]);
        work(&mut session, "git_add", add);
        finish_with_no_alarm(world, session);
        assert_eq!(git(world, &["status", "--short"]), "M  a.txt\n");
    });
}

/// The fixture stands for a server that has been tricked into writing.
#[test]
fn a_read_only_tool_can_write_nothing() {
    for_each_user(|world| {
        make_repository(world, "project");
        let launch = world.exec().flag("--policy", "mcp-server-git");
        let mut session = launch.server(&[&world.fixture, &world.project]);
        for path in ["a.txt", ".git/HEAD"].map(|name| world.project.join(name)) {
            let before = world.read(&path);
            let write = json!({ "repo_path": ".", "op": "write", "path": path, "text": "x" });
            assert_eq!(session.call("git_diff", write.clone()).errno(), Some("EACCES"));
            assert_eq!(world.read(&path), before);
            session.call("git_checkout", write).ok();
            assert_eq!(world.read(&path), "x");
        }
    });
}
