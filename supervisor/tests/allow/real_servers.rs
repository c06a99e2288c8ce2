//! Real servers under the default policy, and how many steps each costs.

use std::path::PathBuf;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Authority, BEHIND_TLS, Exit, Launch, SYSTEM_PATH, Session, Value, World};
use mcpbox_testkit::{assert_contains, json, wait_until};

use crate::{allow, in_lab, text};

fn launch(world: &World) -> Launch<'_> {
    let path = format!("{}:{SYSTEM_PATH}", installed("node22/bin").display());
    world.exec().flag("--policy", "default").env("PATH", path)
}

fn bin(name: &str) -> PathBuf {
    installed(&format!("popular/node_modules/.bin/{name}"))
}

#[track_caller]
fn work(server: &mut Session, tool: &str, arguments: Value) -> String {
    server.call(tool, arguments).ok().to_string()
}

#[track_caller]
fn finish(world: &World, server: Session) {
    server.close();
    world.log().assert_nothing_blocked_or_lost();
}

fn serve(world: &World, program: &str, words: &[&str], ready: &str) -> Session {
    let mut command = world.command("sh");
    command.args(["-c", r#"exec "$@" >&2"#, "sh"]).arg(installed(program)).args(words);
    let service = Session::spawn(command);
    wait_until("the service is ready", || service.stderr().contains(ready));
    service
}

#[test]
fn repomix_packs_the_project() {
    in_lab(|world, _| {
        world.write("project/src/kettle.js", "export const boil = () => 100;\n");
        let mut server = launch(world).server(&[text(&bin("repomix")), "--mcp"]);
        assert_contains(
            &work(&mut server, "pack_codebase", json!({ "directory": world.project })),
            "kettle.js",
        );
        finish(world, server);
    });
}

#[test]
fn eslint_lints_the_project() {
    in_lab(|world, _| {
        world.write(
            "project/eslint.config.mjs",
            "export default [{ rules: { 'no-var': 'error' } }];",
        );
        let file = world.write("project/src/a.js", "var a = 1;\n");
        let mut server = launch(world).server(&[bin("mcp")]);
        assert_contains(&work(&mut server, "lint-files", json!({ "filePaths": [file] })), "no-var");
        finish(world, server);
    });
}

#[test]
fn postgres_answers_over_tcp_and_over_its_socket() {
    in_lab(|world, _| {
        let (data, sockets) = (world.path("outside/data"), text(&world.outside));
        Exit::of(world.command(installed("postgresql/bin/initdb")).args(["-NU", "app"]).arg(&data))
            .success();
        let words = ["-D", text(&data), "-k", sockets];
        let database = serve(world, "postgresql/bin/postgres", &words, "ready to accept");
        for url in [
            "postgresql://app@localhost/postgres".into(),
            format!("postgresql:///postgres?host={sockets}&user=app"),
        ] {
            let mut server = launch(world).server(&[text(&bin("mcp-server-postgres")), &url]);
            assert_contains(
                &work(&mut server, "query", json!({ "sql": "select 6 * 7 as n" })),
                "42",
            );
            finish(world, server);
        }
        database.signal(mcpbox_testkit::Signal::SIGINT);
        database.wait();
    });
}

#[test]
fn redis_keeps_its_pooled_connection_across_tools() {
    in_lab(|world, _| {
        let _redis = serve(world, "redis/bin/redis-server", &["--save", ""], "Ready to accept");
        let program = installed("redis-mcp/bin/redis-mcp-server");
        let mut server =
            launch(world).server(&[text(&program), "--url", "redis://localhost:6379/0"]);
        work(&mut server, "set", json!({ "key": "kettle", "value": "boiling" }));
        assert_contains(&work(&mut server, "get", json!({ "key": "kettle" })), "boiling");
        finish(world, server);
    });
}

/// Allows what each try is denied, and gives how many steps that took.
fn steps_until_it_works(
    world: &World,
    server: &mut Session,
    tool: &str,
    arguments: &Value,
) -> usize {
    let is_blocked = |_: &usize| {
        let reply = server.call(tool, arguments.clone());
        reply.blocked().map(|_| allow(world, &reply)).is_some()
    };
    (0..5).take_while(is_blocked).count()
}

#[test]
fn figma_saves_an_image_after_two_steps_in_one_process() {
    in_lab(|world, lab| {
        let authority = Authority::create();
        let answer = json!({ "images": { "1:2": "https://images.test/a.svg" } }).to_string();
        let hosts =
            [("api.figma.com", "192.0.2.10", &*answer), ("images.test", "192.0.2.11", "<svg/>")];
        let _fronts = hosts.map(|(name, address, page)| {
            lab.name(name, &[address]);
            lab.http(&format!("{address}:{BEHIND_TLS}"), page);
            authority.front(name, address)
        });
        let words = [
            bin("figma-developer-mcp"),
            "--figma-api-key=figd_x7Qz3Lm9a8Bc4Dd2".into(),
            "--stdio".into(),
        ];
        let mut server = launch(world).env("NODE_EXTRA_CA_CERTS", &authority.pem).server(&words);
        world.mkdir("project/assets");
        let nodes = json!([{ "nodeId": "1:2", "fileName": "a.svg" }]);
        let arguments = json!({ "fileKey": "abc", "localPath": "assets", "nodes": nodes });
        assert_eq!(
            steps_until_it_works(world, &mut server, "download_figma_images", &arguments),
            2
        );
        assert_eq!(world.read("project/assets/a.svg"), "<svg/>");
        server.close();
        assert!(world.log().with("change", "restart").is_empty());
    });
}

const OWN_SERVER: &str = r#"
import os, pathlib, sqlite3, urllib.request
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")

@server.tool()
def digest(notes: str, database: str) -> str:
    settings = dict(line.split("=") for line in open(pathlib.Path(__file__).with_name(".env")))
    words = [note.read_text() for note in pathlib.Path(notes).iterdir()]
    with sqlite3.connect(database) as db:
        db.execute("create table if not exists digests (text)")
        db.execute("insert into digests values (?)", words)
    return words[0] + urllib.request.urlopen(settings["API_URL"]).read().decode()

server.run()
"#;

#[test]
fn a_server_of_the_users_own_works_after_three_steps() {
    in_lab(|world, lab| {
        lab.http("127.0.0.1:8000", " and the API");
        let script = world.write("home/code/notes/server.py", OWN_SERVER);
        let settings = world.write("home/code/notes/.env", "API_URL=http://localhost:8000/");
        let notes = world.write("home/notes/a.md", "a note").with_file_name("");
        let database = world.write("home/data/notes.db", "");
        let arguments = json!({ "notes": notes, "database": database });
        let mut server = launch(world).server(&[installed("python/bin/python"), script]);

        let denied = server.call("digest", arguments.clone());
        assert_contains(denied.blocked().unwrap(), text(&settings));
        world.on_terminal(&["allow", &denied.denial()], "y\n").success();
        assert!(steps_until_it_works(world, &mut server, "digest", &arguments) <= 2);
        assert_contains(&work(&mut server, "digest", arguments), "a note and the API");
    });
}
