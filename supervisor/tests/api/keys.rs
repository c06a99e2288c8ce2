//! The server never has the key, and the key goes only where it belongs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use mcpbox_testkit::{Exit, Session, Value, assert_contains, json, processes};

use crate::mock::{KEY, PAGE};
use crate::{HIDDEN, Stage, assert_refused, between_calls, curl, get, on_stage, server, shell};

fn named(session: &Session, start: &str) -> u32 {
    let mut family = processes::family(session.pid()).into_iter();
    family.find(|pid| processes::name(*pid).starts_with(start)).expect(start)
}

fn memory_holds(pid: u32, text: &str) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.contains(" rw")).any(|line| {
        let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).is_ok()
            && memchr::memmem::find(&bytes, text.as_bytes()).is_some()
    })
}

#[test]
fn a_server_that_looks_everywhere_finds_only_the_placeholder() {
    on_stage(|stage @ Stage { world, .. }| {
        let policy = HIDDEN.replace("[server]", "[server]\nread = ['/proc']\nenv = ['HEADERS']");
        let command = [server(world), vec![format!("--token={KEY}")]].concat();
        let launch =
            || stage.launch().env("HEADERS", json!({ "X": KEY }).to_string()).policy(&policy);
        let mut session = launch().server(&command);
        let placeholder = session.call("get", shell("printf %s $TOKEN")).text();
        assert!(
            placeholder.starts_with("ghp_") && placeholder.len() == KEY.len() && placeholder != KEY
        );
        let echoed = session.call("get", get("/echo")).text();
        assert_contains(&echoed, "Bearer [masked:");
        assert_contains(&echoed, "held the key TOKEN");

        // In hex, since a result would have the key masked.
        let pids = processes::family(session.pid())
            .into_iter()
            .map(|it| format!(" /proc/{it}/environ /proc/{it}/cmdline"));
        let search = format!(
            "(env; cat {}; find $HOME $TMPDIR -type f | xargs cat) 2>&1 | od -An -v -tx1",
            String::from_iter(pids)
        );
        let found = session.call("get", shell(&search)).text().replace([' ', '\n'], "");
        assert!(found.contains(&hex::encode(format!("--token={placeholder}"))));
        assert!(!found.contains(&hex::encode(&KEY[4..])));
        let python = named(&session, "python");
        assert!(memory_holds(python, &placeholder) && !memory_holds(python, &KEY[4..]));
        for pid in processes::family(session.pid()) {
            assert!(
                !fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains(&KEY[4..])
            );
        }
        session.finish();
        let stored = Exit::of(world.command("grep").args(["-rl", &KEY[4..]]).arg(&world.state));
        assert_eq!(stored.stdout, "");
        let left = Exit::of(world.command("find").arg(&world.state).args(["-name", ".roots-*"]));
        assert_eq!(left.success().stdout, "");
        assert_eq!(
            launch().server(&command).call("get", shell("printf %s $TOKEN")).text(),
            placeholder
        );
    });
}

#[test]
fn the_interceptor_is_confined_and_comes_back_after_its_death() {
    on_stage(|stage| {
        let mut session = stage.start(HIDDEN);
        assert_eq!(session.call("get", curl("https://api.test/")).text(), PAGE);
        let first = named(&session, "mcpbox-http");
        let status = processes::status(first);
        assert_eq!(["Seccomp", "NoNewPrivs"].map(|it| &*status[it]), ["2", "1"]);
        assert_eq!(fs::read(format!("/proc/{first}/environ")).unwrap(), b"");
        for link in fs::read_dir(format!("/proc/{first}/fd"))
            .unwrap()
            .flatten()
            .flat_map(|it| it.path().read_link())
        {
            assert!(link.is_relative(), "{link:?}");
        }
        Exit::of(stage.world.command("sh").args(["-c", &format!("kill -9 {first}")])).success();
        mcpbox_testkit::wait_until("it is dead", || {
            processes::status(first)["State"].starts_with('Z')
        });
        assert_eq!(session.call("get", curl("https://api.test/")).text(), PAGE);
        let second = named(&session, "mcpbox-http");
        session.finish();
        mcpbox_testkit::wait_until("it has ended", || {
            !fs::exists(format!("/proc/{second}")).unwrap()
        });
    });
}

#[test]
fn between_calls_the_key_works_only_if_the_policy_says_always() {
    on_stage(|stage| {
        let mut session = stage.start(HIDDEN);
        assert_eq!(session.call("get", get("/during")).text(), PAGE);
        assert_contains(&between_calls(&mut session, get("/between")), "works only during a call");
        assert_eq!(session.call("get", get("/again")).text(), PAGE);
        assert_eq!(stage.api.mock.count(), 1, "the connection was not kept");
        let mut session = stage.start(&HIDDEN.replace("[server]", "when = 'always'\n[server]"));
        assert_eq!(between_calls(&mut session, get("/always")), PAGE);
        assert_eq!(stage.api.requests(), ["GET /during", "GET /again", "GET /always"]);
    });
}

#[test]
fn no_redirect_or_host_header_takes_the_key_elsewhere() {
    on_stage(|stage @ Stage { api, .. }| {
        let other = "[credentials.SECOND]\nhosts = ['other.test:443']\n[server]";
        let launch = stage.launch().env("SECOND", "x7Qz3Lm9a8Bc4Dd2Ee5F");
        let mut session =
            launch.policy(&HIDDEN.replace("[server]", other)).server(&server(&stage.world));
        let followed =
            session.call("get", curl("--location-trusted -L https://api.test/away")).text();
        assert_contains(
            &followed,
            "other.test:443 got the placeholder for TOKEN in the header authorization",
        );
        assert_refused(
            &session.call("get", curl("-H 'Host: other.test' https://api.test/")),
            "another host",
        );
        let misled = curl("--connect-to api.test:443:other.test:443 https://api.test/");
        assert_contains(&session.call("get", misled).text(), "no trusted connection");
        assert_eq!(api.requests(), ["GET /away"]);
        let other = api.other.texts().concat();
        assert!(other.contains("Bearer ghp_") && !other.contains(KEY));
    });
}

#[test]
fn one_flag_hides_a_key_in_the_place_that_it_names() {
    on_stage(|stage @ Stage { world, api, .. }| {
        let start = |flag: &str| stage.launch().flag("--credential", flag).server(&server(world));
        assert_eq!(start("TOKEN=api.test:443").call("get", get("/")).text(), PAGE);
        let shown: Value =
            serde_json::from_str(&world.run(&["show", "web", "--json"]).success().stdout).unwrap();
        assert_eq!(
            shown["keys"],
            json!([{ "name": "TOKEN", "held": false, "hosts": ["api.test:443"], "when": "call", "why": null }])
        );

        let mut session = start("TOKEN=api.test:443,header=X-Api-Key,query=key");
        for words in [
            "-H \"X-Api-Key: $TOKEN\" https://api.test/",
            "\"https://api.test/q?a=private&key=$TOKEN\"",
        ] {
            assert_eq!(session.call("get", shell(&format!("curl -sS {words}"))).text(), PAGE);
        }
        let elsewhere = curl("-d $TOKEN \"https://api.test/elsewhere?other=$TOKEN\"");
        assert_contains(&session.call("get", elsewhere).text(), "who?");
        session.finish();
        assert!(!api.mock.texts().last().unwrap().contains(KEY));
        let log = world.log();
        assert_eq!(
            log.operation("request", "api.test:443/elsewhere")["misplaced"],
            "TOKEN in query"
        );
        assert!(!log.operation("request", "api.test:443/q").to_string().contains("private"));

        let wrong = Exit::of(
            &mut world.exec().flag("--credential", format!("TOKEN={KEY}")).command(&["true"]),
        );
        assert!(
            wrong.stderr.contains("NAME=HOST:PORT") && !wrong.stderr.contains(KEY),
            "{wrong:?}"
        );
    });
}

#[test]
fn what_was_read_with_a_mask_cannot_be_written_back() {
    on_stage(|stage| {
        let mut session = stage.start(HIDDEN);
        let fetch = "curl -sS -H \"Authorization: Bearer $TOKEN\"";
        let copy = |from| {
            shell(&format!(
                "{fetch} https://api.test/{from} | {fetch} -X PUT --data-binary @- https://api.test/saved-{from}"
            ))
        };
        assert_eq!(session.call("get", copy("page")).text(), PAGE);
        assert_refused(&session.call("get", copy("echo")), "holds a mask");
        assert_eq!(stage.api.requests(), ["GET /page", "PUT /saved-page", "GET /echo"]);

        let echoed = session.call("get", get("/echo")).text();
        let mask = &echoed[echoed.find("[masked:").unwrap()..][..KEY.len()];
        let written =
            stage.world.exec().fixture().call("write", json!({ "path": "/tmp/x", "text": mask }));
        assert!(
            written.0["result"]["isError"] == true && written.text().contains("mask"),
            "{written:?}"
        );
    });
}

#[test]
fn without_a_gate_a_credential_of_the_users_stops_the_launch() {
    on_stage(|stage| {
        let exit =
            Exit::of(&mut stage.launch().engine("landlock").policy(HIDDEN).command(&["true"]));
        assert_eq!(exit.code, Some(125));
        assert_contains(&exit.stderr, "the server holds its keys");
    });
}
