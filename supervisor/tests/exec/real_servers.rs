//! The reference servers do real work with no policy file, and nothing is blocked.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Session, Value, World, assert_contains, for_each_user, json, offline};

use crate::{names_in, text};

pub fn offline_for_each_user(test: impl Fn(&World) + Sync) {
    offline(|| for_each_user(&test));
}

/// The text of a call that must work.
#[track_caller]
pub fn work(session: &mut Session, tool: &str, arguments: Value) -> String {
    let reply = session.call(tool, arguments);
    reply.ok();
    reply.text()
}

#[track_caller]
pub fn finish_with_no_alarm(world: &World, session: Session) {
    session.finish();
    world.log().assert_nothing_blocked_or_lost();
}

pub fn tool_names(session: &mut Session) -> Vec<String> {
    let listing = session.request("tools/list", json!({}));
    let tools = listing.ok()["tools"].as_array().unwrap();
    tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn assert_all_tools_were_called(world: &World, tools: &[String]) {
    let log = world.log();
    let worked = log.with("outcome", "ok");
    for tool in tools {
        assert!(worked.iter().any(|it| it["calls"][0]["tool"] == **tool), "{tool} was not called");
    }
}

/// A built-in policy must also work where there is no gate.
fn on_each_engine(test: impl Fn(&World, &str) + Sync) {
    for engine in ["auto", "landlock"] {
        println!("with --engine {engine}");
        offline_for_each_user(|world| test(world, engine));
    }
}

const MEMORY: &str = "node/node_modules/.bin/mcp-server-memory";

fn remembers_across_runs(world: &World, start: impl Fn() -> Session) {
    let mut session = start();
    let entity = json!({ "name": "kettle", "entityType": "thing", "observations": ["is hot"] });
    work(&mut session, "create_entities", json!({ "entities": [entity] }));
    let more = json!({ "entityName": "kettle", "contents": ["is full"] });
    work(&mut session, "add_observations", json!({ "observations": [more] }));
    finish_with_no_alarm(world, session);

    let mut session = start();
    assert_contains(&work(&mut session, "read_graph", json!({})), "is hot");
    let listing = session.request("resources/list", json!({}));
    let graph = session.request("resources/read", listing.ok()["resources"][0].clone());
    assert_contains(&graph.ok().to_string(), "is full");
    finish_with_no_alarm(world, session);
    assert!(names_in(&world.project).is_empty());
}

#[test]
fn memory_in_its_default_place() {
    on_each_engine(|world, engine| {
        // That place is the package's own folder, so the user needs a copy.
        Exit::of(world.command("cp").arg("-RP").arg(installed("node")).arg(&world.home)).success();
        remembers_across_runs(world, || {
            world.exec().engine(engine).server(&[world.home.join(MEMORY)])
        });
    });
}

#[test]
fn memory_migrates_the_file_of_its_older_versions() {
    offline_for_each_user(|world| {
        Exit::of(world.command("cp").arg("-RP").arg(installed("node")).arg(&world.home)).success();
        let dist = world.home.join("node/node_modules/@modelcontextprotocol/server-memory/dist");
        let entity = r#"{"type":"entity","name":"kettle","entityType":"t","observations":[]}"#;
        let old = world.write(dist.join("memory.json"), entity);
        let mut session = world.exec().server(&[world.home.join(MEMORY)]);
        assert_contains(&work(&mut session, "read_graph", json!({})), "kettle");
        finish_with_no_alarm(world, session);
        assert!(!old.exists());
    });
}

#[test]
fn memory_in_a_file_that_the_user_names() {
    on_each_engine(|world, engine| {
        let file = world.mkdir("home/graphs").join("memory.jsonl");
        let start = || {
            world.exec().engine(engine).env("MEMORY_FILE_PATH", &file).server(&[installed(MEMORY)])
        };
        remembers_across_runs(world, start);
        assert_contains(&world.read(&file), "kettle");
    });
}

/// Serves a page, as HTML under `/html` and else as text, until the tests end.
fn start_web_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let (kind, body) = if request.starts_with("GET /html") {
                ("html", "<html><body><article><p>A page of markup.</p></article></body></html>")
            } else {
                ("plain", "A page of text.")
            };
            let head = format!("Content-Type: text/{kind}\r\nContent-Length: {}", body.len());
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n{head}\r\n\r\n{body}");
        }
    });
    address
}

#[test]
fn fetch() {
    offline_for_each_user(|world| {
        let (address, server) = (start_web_server(), installed("python/bin/mcp-server-fetch"));
        let launch = world.exec().flag("--connect", &address);
        let mut session = launch.server(&[text(&server), "--allow-private-ips"]);
        for (page, content) in [("text", "A page of text."), ("html", "A page of markup.")] {
            let url = format!("http://{address}/{page}");
            assert_contains(&work(&mut session, "fetch", json!({ "url": url })), content);
        }
        finish_with_no_alarm(world, session);
        if let Some(log) = world.recorded() {
            assert_eq!(log.with("op", "connect")[0]["calls"][0]["tool"], "fetch");
        }
    });
}

#[test]
fn fetch_answers_its_prompt() {
    on_each_engine(|world, engine| {
        let (address, server) = (start_web_server(), installed("python/bin/mcp-server-fetch"));
        let launch = world.exec().engine(engine).flag("--connect", &address);
        // Landlock knows ports, and no addresses.
        let launch = if engine == "landlock" { launch.switch("--best-effort") } else { launch };
        let mut session = launch.server(&[text(&server), "--allow-private-ips"]);
        let page = json!({ "url": format!("http://{address}/text") });
        let prompt = session.request("prompts/get", json!({ "name": "fetch", "arguments": page }));
        assert_contains(&prompt.ok().to_string(), "A page of text.");
        finish_with_no_alarm(world, session);
    });
}

#[test]
fn sqlite_creates_and_queries_a_database() {
    on_each_engine(|world, engine| {
        let (server, database) = (installed("sqlite/bin/mcp-server-sqlite"), "data.db");
        let path = world.project.join(database);
        let mut session =
            world.exec().engine(engine).server(&[text(&server), "--db-path", text(&path)]);
        work(&mut session, "create_table", json!({ "query": "CREATE TABLE pets (name TEXT)" }));
        work(&mut session, "write_query", json!({ "query": "INSERT INTO pets VALUES ('cat')" }));
        let rows = work(&mut session, "read_query", json!({ "query": "SELECT name FROM pets" }));
        assert_contains(&rows, "'cat'");
        finish_with_no_alarm(world, session);
        assert_eq!(names_in(&world.project), [database]);
    });
}

pub fn convert_time() -> Value {
    json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" })
}

#[test]
fn time() {
    on_each_engine(|world, engine| {
        let mut session =
            world.exec().engine(engine).server(&[installed("python/bin/mcp-server-time")]);
        assert_contains(&work(&mut session, "convert_time", convert_time()), "T21:00:00+09:00");
        finish_with_no_alarm(world, session);
    });
}
