//! What is granted, and to which tool and argument.

use std::fs;

use mcpbox_testkit::{Session, assert_contains, for_each_user, json, lab};

use crate::{auditing, doing, named, ordinary, perform, read, replayed, rules, text};
use crate::{learn, under, write};

#[test]
fn each_form_of_argument_is_bound() {
    for_each_user(|world| {
        let [a, b] = ["a", "b"].map(|it| world.write(format!("home/notes/{it} é"), it));
        let url = format!("file://{}/notes/a%20%C3%A9", world.home.display());
        let forms = [
            ("tilde", json!({ "file": "~/notes/a é" }), "file"),
            ("url", json!({ "uri": url }), "uri"),
            ("relative", json!({ "file": "../home/notes/a é", "separator": "/" }), "file"),
            ("dotted", json!({ "jobs": [{ "in": { "file": a } }] }), "jobs.in.file"),
            ("list", json!({ "files": [b, a] }), "files"),
            ("folder", json!({ "dir": "~/notes" }), "dir"),
        ];
        let policy = replayed(world, auditing(world), |session| {
            for (tool, named, _) in &forms {
                perform(session, tool, doing(world, json!([read(&a)]), named.clone()));
            }
        });
        for (tool, _, arg) in forms {
            let grant =
                format!("[tools.{tool}]\nread = [{{ arg = \"{arg}\", under = \"~/notes\" }}]\n\n");
            assert_contains(&policy, &grant);
        }
    });
}

#[test]
fn a_write_keeps_its_temporary_sibling_and_missing_parents() {
    let world = ordinary();
    let target = world.outside.join("new/deep/a.txt");
    let round = std::cell::Cell::new(0);
    let policy = replayed(&world, auditing(&world), |session| {
        let _ = fs::remove_dir_all(world.outside.join("new"));
        let temporary = target.with_extension(format!("txt.{}.tmp", round.replace(1)));
        let mkdir = |folder| json!({ "op": "mkdir", "path": world.outside.join(folder) });
        let rename = json!({ "op": "rename", "path": temporary, "to": target });
        let ops = json!([mkdir("new"), mkdir("new/deep"), write(&temporary), rename]);
        perform(session, "save", doing(&world, ops, json!({ "to": target })));
    });
    let grant = format!("write = [{{ arg = \"to\", under = {:?} }}]", world.outside);
    assert_eq!(rules(&policy).trim(), format!("version = 1\n\n[tools.save]\n{grant}"));
}

#[test]
fn what_no_argument_names_goes_to_its_own_tool() {
    let world = ordinary();
    let pages = ["a", "b", "c"].map(|it| world.write(format!("outside/pages/{it}"), it));
    let (settings, beside) = (world.write("outside/settings", "x"), world.write("outside/y", "y"));
    let scratch = world.mkdir("home/scratch");
    let round = std::cell::Cell::new(0);
    let policy = replayed(&world, auditing(&world), |session| {
        perform(session, "index", doing(&world, json!(pages.each_ref().map(read)), json!({})));
        let file = scratch.join(format!("tmp{}", round.replace(1)));
        let ops = json!([read(&settings), write(&file), { "op": "delete", "path": file }]);
        perform(session, "build", doing(&world, ops, json!({})));
        let ran = session.call("shell", json!({ "op": "exec", "argv": ["sh", "-c", "uname"] }));
        assert_eq!(ran.value()["stdout"], "Linux\n");
    });
    assert_contains(&policy, &format!("[tools.index]\nread = [{:?}]", world.path("outside/pages")));
    let mut session = under(&world, &policy).fixture();
    assert_eq!(session.call("build", read(&settings)).value(), "x");
    assert_eq!(session.call("build", read(&beside)).errno(), Some("EACCES"));
    assert_eq!(session.call("index", read(&settings)).errno(), Some("EACCES"));
    for (tool, program) in [("shell", "id"), ("build", "uname")] {
        let reply = session.call(tool, json!({ "op": "exec", "argv": [program] }));
        assert_eq!(reply.errno(), Some("EACCES"));
    }
}

#[test]
fn start_up_and_variables_are_kept_and_no_secret_value_is() {
    let world = ordinary();
    let settings = world.write("outside/settings", "from-the-file\n");
    let script =
        format!("#!/bin/sh\nread MOOD < {settings:?}\nexport MOOD\nexec {:?}\n", world.fixture);
    let server = [world.program("server/start", script)];
    let given = format!(
        "version = 1\n[server]\nenv = ['APP_*']\nexec = [{:?}]\n\
         set_env = {{ COLOUR = 'red', API_TOKEN = 'hunter2-hunter2' }}",
        world.fixture
    );
    auditing(&world).policy(&given).env("APP_KEY", "pass-phrase").server(&server).finish();
    let policy = learn(&world);
    assert_contains(&policy, "# set_env.API_TOKEN");
    let shown = format!("{policy}{}", world.log());
    assert!(!shown.contains("hunter2") && !shown.contains("pass-phrase"));

    let launch = under(&world, &policy).env("APP_KEY", "1").env("APP_OTHER", "2");
    let mut session = launch.server(&server);
    let env = session.call("env", json!({})).value().to_string();
    for kept in ["APP_KEY", "red", "from-the-file"] {
        assert_contains(&env, kept);
    }
    assert!(!env.contains("APP_OTHER"));
    assert_eq!(session.call("read", read(&settings)).errno(), Some("EACCES"));
}

#[test]
fn a_list_that_the_log_cut_stays_bound() {
    let world = ordinary();
    let long = "n".repeat(150);
    let files: Vec<_> = (0..150).map(|n| world.write(format!("outside/{n}/{long}"), "")).collect();
    let policy = replayed(&world, auditing(&world), |session| {
        let ops: Vec<_> = files.iter().map(read).collect();
        perform(session, "many", doing(&world, json!(ops), json!({ "files": files })));
    });
    let grant = format!("read = [{{ arg = \"files\", under = {:?} }}]", world.outside);
    assert_eq!(rules(&policy).trim(), format!("version = 1\n\n[tools.many]\n{grant}"));
}

#[test]
fn among_overlapping_calls_the_one_that_named_it_gets_it() {
    let world = ordinary();
    let note = world.write("outside/note", "text");
    let policy = replayed(&world, auditing(&world), |session| {
        let waiting = session.begin_call("bystander", json!({ "op": "wait", "name": "gate" }));
        session.reached("gate");
        assert_eq!(session.call("reader", read(&note)).value(), "text");
        session.release("gate");
        session.reply(waiting).ok();
    });
    assert!(policy.contains("[tools.reader]") && !rules(&policy).contains("bystander"));
}

#[test]
fn hosts_sockets_and_listeners_are_granted_one_by_one() {
    lab::run(|lab| {
        lab.name("api.test", &["192.0.2.10"]);
        lab.echo("192.0.2.10:443");
        let other = lab.echo("192.0.2.10:444");
        let world = ordinary();
        let socket = world.outside.join("service.sock");
        let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        world.give_to_user(&socket);
        let connect = |address: &str| json!({ "op": "connect", "address": address });
        // Audit mode opens no Unix socket.
        let socket = format!("unix:{}", socket.display());
        let policy = replayed(&world, auditing(&world).flag("--connect", &socket), |session| {
            let ops = json!([connect("api.test:443"), connect(&socket)]);
            perform(session, "sync", doing(&world, ops, json!({})));
            session.call("listen", json!({ "address": "127.0.0.1:0" })).value();
            assert!(session.call("probe", connect("127.0.0.1:9")).errno() == Some("ECONNREFUSED"));
        });
        assert_contains(&policy, "listen = [\"127.0.0.1:0\"");
        let mut session = under(&world, &policy).fixture();
        // Any tool may take a connection from the pool.
        session.call("another", connect("api.test:443")).ok();
        assert_eq!(session.call("sync", connect("api.test:444")).errno(), Some("EACCES"));
        assert_eq!(other.count(), 0);
    });
}

#[test]
fn a_random_name_is_never_written() {
    let world = ordinary();
    let work = |session: &mut Session, id: &str| {
        let kept = world.path(format!("outside/exports/run-{id}"));
        let ops = json!([{ "op": "mkdir", "path": kept }, write(kept.join("a.txt"))]);
        perform(session, "export", doing(&world, ops, json!({})));
        perform(session, "look", doing(&world, json!([read(kept.join("a.txt"))]), json!({})));
    };
    world.mkdir("outside/exports");
    let mut session = auditing(&world).fixture();
    work(&mut session, "8f3a2c91");
    let scratch = world.home.join(".~kqzvwp.tmp");
    let ops = json!([write(&scratch), { "op": "delete", "path": scratch }]);
    perform(&mut session, "save", doing(&world, ops, json!({})));
    session.finish();

    let policy = rules(&learn(&world));
    assert!(!policy.contains("8f3a2c91") && !policy.contains("kqzvwp"), "{policy}");
    work(&mut under(&world, &policy).fixture(), "07b1d4e6");
}

#[test]
fn a_jobs_policies_are_made_in_one_step_and_hold_in_another_checkout() {
    let world = ordinary();
    let (mcpbox, beside) = (text(&world.mcpbox), world.write("outside/a", ""));
    let guarded = |flags: &[&str], checkout: &str| {
        let wrapper = [&[mcpbox, "guard"], flags, &["--"]].concat();
        let mut command = named(&world).through(&wrapper).command(&[&world.fixture]);
        command.current_dir(world.mkdir(format!("{checkout}/out")).parent().unwrap());
        let mut session = Session::spawn(command);
        session.initialize();
        perform(&mut session, "build", doing(&world, json!([write("out/a")]), json!({})));
        session
    };
    guarded(&["--mode", "audit"], "first").finish();
    let folder = world.path("policies");
    let learn = ["learn", "--job", "latest", "--out", text(&folder)];
    assert_contains(&world.run(&learn).success().stdout, "policies/pupil.toml");

    let mut session = guarded(&["--policy-dir", text(&folder)], "second");
    assert_eq!(session.call("build", read(beside)).errno(), Some("EACCES"));
    session.finish();
    assert_eq!(world.read("second/out/a"), "written");

    world.write("policies/pupil.toml", "version = 1 # edited");
    assert_contains(&world.run(&learn).stderr, "exists");
    assert_eq!(world.read("policies/pupil.toml"), "version = 1 # edited");
}
