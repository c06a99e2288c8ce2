//! The state in which a server starts, and launches that fail.

use std::path::Path;

use mcpbox_testkit::{Exit, User, as_root, assert_contains, for_each_user, json};

use crate::{NO_GRANTS, names_in, text};

#[test]
fn a_canary_variable_never_arrives_and_a_named_one_does() {
    for_each_user(|world| {
        for policy in ["strict", "moderate", "permissive"] {
            let launch = world.exec().flag("--policy", policy).flag("--env", "WANTED");
            let mut session = launch.env("CANARY", "tweet").env("WANTED", "yes").fixture();
            let reply = session.call("read", json!({ "op": "env" }));
            assert_eq!(reply.value()["WANTED"], "yes");
            assert!(!reply.value().to_string().contains("tweet"), "{reply:?}");

            let supervisor = format!("/proc/{}/environ", session.pid());
            let reply = session.call("read", json!({ "path": supervisor }));
            assert!(reply.errno().is_some(), "{policy}: {reply:?}");
        }
    });
}

#[test]
fn the_server_holds_only_the_standard_descriptors() {
    for_each_user(|world| {
        world.write("project/inherited", "");
        let leaky = ["sh", "-c", r#"exec "$@" 3<inherited 9>>inherited"#, "sh"];
        let mut session = world.exec().through(&leaky).fixture();
        assert_eq!(session.call("fds", json!({})).value(), &json!([0, 1, 2]));
    });
}

#[test]
fn the_server_has_its_own_session_and_no_privileges() {
    for_each_user(|world| {
        let reply = world.exec().fixture().call("status", json!({}));
        let status = reply.value();
        assert_eq!(status["sid"], status["pid"]);
        assert_eq!(status["uids"], json!(vec![world.user.uid(); 3]));
        let none = json!({ "effective": 0, "permitted": 0, "inheritable": 0 });
        assert_eq!(status["capabilities"], none);
        assert_eq!(status["no_new_privs"], true);
        assert_eq!(status["seccomp"], libc::SECCOMP_MODE_FILTER);
        assert_eq!(status["blocked_signals"], json!([]));
        assert_eq!(status["cwd"], text(&world.project));
    });
}

#[test]
fn home_cache_and_temporary_folder_are_private_and_writable() {
    for_each_user(|world| {
        let start = |name| {
            let mut session = world.exec().policy(NO_GRANTS).flag("--name", name).fixture();
            let env = session.call("env", json!({})).value().clone();
            let file = |variable| Path::new(env[variable].as_str().unwrap()).join("file");
            (session, ["HOME", "XDG_CACHE_HOME", "TMPDIR"].map(file))
        };
        let (mut first, files) = start("first");
        let (mut second, _) = start("second");
        for file in &files {
            // Programs make the cache folder when they need it.
            first.call("mkdir", json!({ "path": file.parent() }));
            first.call("write", json!({ "path": file, "text": "first's" })).ok();
            assert_eq!(second.call("read", json!({ "path": file })).errno(), Some("EACCES"));
        }
        first.finish();
        second.finish();

        let [in_home, _, temporary] = files;
        assert_eq!(start("first").0.call("read", json!({ "path": in_home })).value(), "first's");
        assert_eq!(world.read(&temporary), "first's");
        let folder = temporary.parent().unwrap().canonicalize().unwrap();
        Exit::of(world.command("touch").args(["-d", "25 hours ago"]).arg(&folder)).success();
        start("second").0.finish();
        assert!(temporary.exists(), "it has a newer file");
        Exit::of(world.command("touch").args(["-d", "25 hours ago"]).arg(&temporary)).success();
        start("second").0.finish();
        assert!(!folder.exists() && !temporary.ancestors().nth(2).unwrap().exists());
        assert_eq!(names_in(&world.home), [".local"]);
        assert!(names_in(&world.project).is_empty());
    });
}

#[test]
fn root_can_run_the_server_as_another_user() {
    as_root(|world| {
        let (uid, gid) = (User::Ordinary.uid(), User::Ordinary.gid());
        let roots = world.write("project/root's", "root's");
        Exit::of(world.command("chmod").arg("600").arg(&roots)).success();
        let shared = world.write("project/shared", "shared");
        let launch = world.exec().flag("--user", "nobody").flag("--read", &world.project);
        let mut session = launch.fixture();

        let status = session.call("status", json!({})).value().clone();
        assert_eq!(status["uids"], json!([uid, uid, uid]));
        assert_eq!(status["gids"], json!([gid, gid, gid]));
        assert!(!status["groups"].as_array().unwrap().contains(&json!(0)));
        assert_eq!(session.call("read", json!({ "path": shared })).value(), "shared");
        assert_eq!(session.call("read", json!({ "path": roots })).errno(), Some("EACCES"));
        let env = session.call("env", json!({})).value().clone();
        for variable in ["HOME", "TMPDIR"] {
            let file = Path::new(env[variable].as_str().unwrap()).join("file");
            session.call("write", json!({ "path": file, "text": "" })).ok();
        }
        session.finish();

        let log = world.log();
        assert_eq!(log.start()["uid"], uid);
        assert_eq!(log.operation("read", &roots)["verdict"], "failed", "not mcpbox's doing");
    });
}

#[test]
fn a_user_that_cannot_be_had_stops_the_launch() {
    for_each_user(|world| {
        let name = if world.user == User::Root { "no-such-user" } else { "root" };
        let exit = world.exec().flag("--user", name).spawn(&[&world.fixture]).close();
        assert_eq!(exit.code, Some(125), "{exit:?}");
        assert_contains(&exit.stderr, name);
    });
}

#[test]
fn failed_launches_exit_as_a_shell_does() {
    for_each_user(|world| {
        let plain = world.write("server/not-executable", "text");
        let absent = world.path("server/absent");
        let cases = [(text(&plain), 126), (text(&absent), 127), ("no-such-program", 127)];
        for (program, status) in cases {
            let exit = world.exec().spawn(&[program]).close();
            assert_eq!((exit.code, exit.stdout.as_str()), (Some(status), ""), "{exit:?}");
            assert_contains(&exit.stderr, program);
        }
        let exit = world.exec().switch("--no-such-flag").spawn(&[&world.fixture]).close();
        assert_eq!(exit.code, Some(125), "{exit:?}");
    });
}
