//! The real git server under its built-in policy.

use std::fs::{self, File};
use std::path::Path;
use std::time::UNIX_EPOCH;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Launch, Reply, Session, World, assert_contains, for_each_user, json};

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
    File::open(same).unwrap().set_modified(UNIX_EPOCH).unwrap();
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

fn add_settings(world: &World, more: &str) {
    world.write("home/.gitconfig", world.read("home/.gitconfig") + more);
}

fn serve(world: &World, folder: &str) -> Session {
    world.exec().server(&[text(&installed(SERVER)), "--repository", text(&world.path(folder))])
}

fn commit_all(session: &mut Session, folder: &Path) -> Reply {
    work(session, "git_add", json!({ "repo_path": folder, "files": ["."] }));
    session.call("git_commit", json!({ "repo_path": folder, "message": "Change" }))
}

#[test]
fn a_commit_follows_the_users_ignores_filters_and_hooks() {
    offline_for_each_user(|world| {
        make_repository(world, "project");
        add_settings(world, "[core]\nautocrlf = input\nhooksPath = ~/hooks\n");
        git(world, &["lfs", "install"]);
        git(world, &["lfs", "track", "*.bin"]);
        world.write("home/.config/git/ignore", ".env\n");
        fs::rename(world.path("project/.gitattributes"), world.path("home/.config/git/attributes"))
            .unwrap();
        world.program("home/hooks/commit-msg", "#!/bin/sh\necho ', checked' >> \"$1\"\n");
        for name in [".env", "a.txt", "large.bin"] {
            world.write(format!("project/{name}"), "one\r\n");
        }
        let mut session = serve(world, "project");
        commit_all(&mut session, &world.project).ok();
        File::open(world.path("project/large.bin")).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_contains(&work(&mut session, "git_status", json!({ "repo_path": "." })), "clean");
        finish_with_no_alarm(world, session);

        assert_eq!(git(world, &["ls-files"]), "a.txt\nlarge.bin\nsame.txt\n");
        assert_eq!(git(world, &["show", "HEAD:a.txt"]), "one\n");
        assert_contains(&git(world, &["show", "HEAD:large.bin"]), "oid sha256:");
        assert_eq!(git(world, &["log", "-1", "--format=%s"]), "Change, checked\n");
    });
}

#[test]
fn a_linked_work_tree_commits_and_its_repository_stays_guarded() {
    offline_for_each_user(|world| {
        make_repository(world, "outside");
        git(world, &["-C", "../outside", "worktree", "add", "../project"]);
        world.write("project/a.txt", "linked\n");
        let mut session = serve(world, "project");
        commit_all(&mut session, &world.project).ok();
        finish_with_no_alarm(world, session);
        assert_eq!(git(world, &["-C", "../outside", "show", "project:a.txt"]), "linked\n");

        let mut session = world.exec().server(&[&world.fixture, &world.project]);
        let mut write =
            |path| session.call("write", json!({ "path": world.path(path), "text": "" }));
        write("outside/.git/description").ok();
        for path in ["outside/.git/config", "outside/.git/hooks/pre-commit", "outside/a.txt"] {
            assert_eq!(write(path).errno(), Some("EACCES"), "{path}");
        }
        assert_eq!(world.read("outside/a.txt"), "newer\n");
    });
}

/// The fixture runs git, with the project as its argument.
fn run_git(world: &World, launch: Launch, args: &[&str]) -> Reply {
    let mut session = launch.server(&[&world.fixture, &world.project]);
    let reply = session.call("exec", json!({ "argv": ([&["git"], args].concat()) }));
    session.finish();
    reply
}

#[test]
fn a_filter_that_cannot_run_stages_nothing() {
    for_each_user(|world| {
        make_repository(world, "project");
        add_settings(world, "[filter \"shout\"]\nclean = tr a-z A-Z\n");
        world.write("project/.git/info/attributes", "a.txt filter=shout\n");
        let only_git = "version = 1\n[server]\nwrite = ['project']\nexec = ['git']";
        let reply = run_git(world, world.exec().policy(only_git), &["add", "a.txt"]);
        assert!(reply.value()["status"] != 0 && reply.blocked().is_some(), "{}", reply.0);
        assert_eq!(git(world, &["show", ":a.txt"]), "old\n");

        run_git(world, world.exec(), &["add", "a.txt"]).ok();
        assert_eq!(git(world, &["show", ":a.txt"]), "NEWER\n");
    });
}

#[test]
fn logins_in_the_settings_stay_out() {
    for_each_user(|world| {
        make_repository(world, "project");
        world.write("home/more", "[github]\ntoken = canary\n[pull]\nrebase = true\n");
        add_settings(
            world,
            "[credential]\nhelper = canary\n[http]\nextraHeader = Authorization: canary\n\
             [url \"https://canary@example.com/\"]\ninsteadOf = ex:\n[include]\npath = more\n",
        );
        assert_eq!(git(world, &["config", "--list"]).matches("canary").count(), 4);
        let reply = run_git(world, world.exec(), &["config", "--list"]);
        assert!(!reply.ok().to_string().contains("canary"), "{}", reply.0);
        assert_contains(&reply.value().to_string(), "pull.rebase=true");

        let real = json!({ "path": world.path("home/.gitconfig") });
        assert_eq!(world.exec().fixture().call("read", real).errno(), Some("EACCES"));
    });
}

#[test]
fn a_signed_commit_fails_until_the_agent_is_granted() {
    for_each_user(|world| {
        make_repository(world, "project");
        let (key, socket) = (world.mkdir("home/.ssh").join("key"), world.path("outside/agent"));
        let mut keygen = world.command("ssh-keygen");
        Exit::of(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key)).success();
        let mut agent = world.command("ssh-agent");
        agent.args(["-D", "-a"]).arg(&socket);
        // It announces its socket once that listens.
        let mut agent = Session::spawn(agent);
        agent.receive_line();
        Exit::of(world.command("ssh-add").arg(key).env("SSH_AUTH_SOCK", &socket)).success();
        add_settings(
            world,
            "signingKey = ~/.ssh/key.pub\n[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n",
        );
        let launch = || world.exec().env("SSH_AUTH_SOCK", &socket).flag("--env", "SSH_AUTH_SOCK");
        let commit = ["commit", "--all", "--message", "Signed"];

        let reply = run_git(world, launch(), &commit);
        assert_contains(reply.blocked().unwrap(), text(&socket));
        assert_eq!(git(world, &["rev-list", "--count", "HEAD"]), "1\n");

        run_git(world, launch().flag("--connect", format!("unix:{}", text(&socket))), &commit).ok();
        assert_contains(&git(world, &["cat-file", "commit", "HEAD"]), "BEGIN SSH SIGNATURE");
    });
}

#[test]
fn a_checkout_is_whole_and_spares_the_repositorys_own_code() {
    offline_for_each_user(|world| {
        let tracked = [".vscode/tasks.json", ".mcp.json", ".husky/pre-commit", "CLAUDE.md"];
        make_repository(world, "project");
        git(world, &["switch", "--create", "dev"]);
        tracked.iter().for_each(|name| drop(world.write(format!("project/{name}"), "dev")));
        for args in [&["add", "."][..], &["commit", "-m", "Add"], &["switch", "main"]] {
            git(world, args);
        }
        let mut session = serve(world, "project");
        for (branch, exists) in [("dev", true), ("main", false)] {
            work(&mut session, "git_checkout", json!({ "repo_path": ".", "branch_name": branch }));
            assert_eq!(git(world, &["status", "-sb"]), format!("## {branch}\n"));
            assert_eq!(tracked.map(|name| world.project.join(name).exists()), [exists; 4]);
        }
        finish_with_no_alarm(world, session);

        let launch = world.exec().flag("--policy", "mcp-server-git");
        let mut session = launch.server(&[&world.fixture, &world.project]);
        for (tool, name, errno) in [
            ("git_checkout", ".git/config", Some("EACCES")),
            ("git_checkout", ".git/hooks/post-checkout", Some("EACCES")),
            ("git_add", ".mcp.json", Some("EACCES")),
            ("git_checkout", ".mcp.json", None),
        ] {
            let path = world.project.join(name);
            let write = json!({ "repo_path": ".", "op": "write", "path": path, "text": "x" });
            assert_eq!(session.call(tool, write).errno(), errno, "{tool} {name}");
            assert_eq!(fs::read(path).is_ok_and(|it| it == b"x"), errno.is_none());
        }
    });
}
