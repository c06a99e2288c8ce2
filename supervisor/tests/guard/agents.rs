//! What the real Codex and Claude Code make of a question and of a note.

use std::ffi::OsString;

use mcpbox_testkit::agents::{self, Agent, Call, Client, Model};
use mcpbox_testkit::{Session, Value, assert_contains, json, servers};

use crate::sdk::marks;
use crate::text;

const ASK: &str = "[tools.write_file]\naction = 'ask'";

/// Gives the client the real filesystem server. `keys` go on under `[server]`.
fn add_files(agent: &Agent, keys: &str) {
    let world = &agent.world;
    let launch =
        world.exec().policy(&format!("version = 1\n[server]\nwrite = ['project']\n{keys}"));
    let command = launch.command(&[servers::filesystem(), world.project.clone()]);
    let mut socket = OsString::from("MCPBOX_SOCKET=");
    socket.push(&world.socket);
    let words = ["env".as_ref(), &*socket, command.get_program()].into_iter();
    agent.add_server("files", &Vec::from_iter(words.chain(command.get_args())));
}

fn write_file(agent: &Agent, name: &str) -> Call {
    let path = agent.world.project.join(name);
    Call::new("files", "write_file", json!({ "path": path, "content": "" }))
}

fn a_short_search_comes_with_its_note(agent: &Agent) {
    let world = &agent.world;
    world.write("project/open/a.txt", "");
    world.write("project/closed/b.txt", "");
    add_files(agent, "deny = ['project/closed']");
    let search = |folder| {
        let arguments = json!({ "path": world.path(folder), "pattern": "**/*.txt" });
        Call::new("files", "search_files", arguments)
    };
    let model = agent.turn(&[search("project"), search("project/open")]);
    assert!(model.tools().contains(&"files__search_files".into()), "{:?}", model.tools());
    let [short, whole] = &model.results()[..] else { unreachable!("a turn makes every call") };
    assert!(short.contains("a.txt") && !short.contains("b.txt"), "{short}");
    assert_contains(short, r#""mcpbox":"#);
    assert_contains(short, "project/closed");
    assert!(whole.contains("a.txt") && !whole.contains(r#""mcpbox":"#), "{whole}");
}

fn nobody_approves_nothing(agent: &Agent) {
    add_files(agent, ASK);
    let path = agent.world.project.join("unasked");
    let unasked = Call::new("files", "create_directory", json!({ "path": path }));
    let model = agent.turn(&[write_file(agent, "asked"), unasked]);
    assert_contains(&model.results()[0], "mcpbox refused the call to write_file");
    assert_eq!(marks(&agent.world), ["unasked"]);
}

/// A turn in which the person fills in mcpbox's form.
fn answering(agent: &Agent, call: Call, answer: &Value) -> Model {
    if agent.client == Client::ClaudeCode {
        let mut output = answer.clone();
        output["hookEventName"] = "Elicitation".into();
        let command = format!("echo '{}'", json!({ "hookSpecificOutput": output }));
        let hook = json!({ "hooks": [{ "type": "command", "command": command }] });
        let settings = json!({ "hooks": { "Elicitation": [hook] } });
        agent.world.write("home/.claude/settings.json", settings.to_string());
        return agent.turn(&[call]);
    }
    // The test stands in for the editor that shows Codex's questions.
    let (mut command, model) = agent.with_model(&[call]);
    command.args(["-c", "mcp_servers.files.default_tools_approval_mode=approve", "app-server"]);
    let mut editor = Session::spawn(command);
    editor
        .request("initialize", json!({ "clientInfo": { "name": "testkit", "version": "1" } }))
        .ok();
    let thread = editor.request("thread/start", json!({ "approvalPolicy": "on-request" }));
    let input = json!([{ "type": "text", "text": "Go." }]);
    editor
        .request("turn/start", json!({ "threadId": thread.ok()["thread"]["id"], "input": input }))
        .ok();
    let question = editor.receive(|it| it["method"] == "mcpServer/elicitation/request");
    assert_contains(text(&question["params"]["message"]), "run write_file?");
    editor.send(&json!({ "id": question["id"], "result": answer }));
    editor.receive(|it| it["method"] == "turn/completed");
    editor.finish();
    model
}

fn only_a_yes_approves(agent: &Agent) {
    add_files(agent, ASK);
    for (name, allow) in [("no", false), ("yes", true)] {
        let answer = json!({ "action": "accept", "content": { "allow": allow } });
        let result = answering(agent, write_file(agent, name), &answer).results().concat();
        assert_contains(&result, if allow { "Successfully wrote" } else { "did not approve" });
    }
    assert_eq!(marks(&agent.world), ["yes"]);
}

fn with_each_client(test: fn(&Agent)) {
    for client in [Client::Codex, Client::ClaudeCode] {
        println!("with {client:?}");
        agents::run(client, test);
    }
}

#[test]
fn the_model_reads_the_note() {
    with_each_client(a_short_search_comes_with_its_note);
}

#[test]
fn ask_refuses_with_nobody_there() {
    with_each_client(nobody_approves_nothing);
}

#[test]
fn ask_takes_the_persons_answer() {
    with_each_client(only_a_yes_approves);
}
