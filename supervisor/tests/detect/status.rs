use std::fs;

use mcpbox_testkit::{Exit, Session, User, Value, World, json, servers, wait_until};

fn status(world: &World, flags: &[&str]) -> Value {
    let exit = world.run(&[&["status", "--json"], flags].concat()).success();
    serde_json::from_str(&exit.stdout).unwrap()
}

#[test]
fn a_live_run_is_listed_with_its_counts_until_it_ends() {
    let world = World::new(User::Ordinary);
    assert_eq!(status(&world, &[]), json!({ "runs": [], "updates": [] }));
    let policy = "version = 1\n[server]\nread = ['project']";
    let mut session = world.exec().flag("--name", "notes").policy(policy).fixture();
    session.call("read", json!({ "path": world.write("project/a", "") })).ok();
    session.call("read", json!({ "path": world.write("outside/b", "") }));
    wait_until("both calls are counted", || {
        let run = &status(&world, &[])["runs"][0];
        run["calls"] == 2 && run["blocked"] == 1
    });
    let text = world.run(&["status"]).success().stdout;
    let row: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().take(6).collect();
    assert_eq!(row, ["notes", &session.pid().to_string(), "broker", "enforce", "2", "1"]);
    session.finish();
    assert_eq!(status(&world, &[]), json!({ "runs": [], "updates": [] }));
}

#[test]
fn each_server_outside_mcpbox_is_listed_once() {
    let world = World::new(User::Ordinary);
    let (server, project) = (servers::filesystem(), world.project.to_str().unwrap());
    let _wrapped = world.exec().server(&[server.to_str().unwrap(), project]);
    // This server waits to read a named pipe, so that its `call` stays.
    Exit::of(world.command("mkfifo").arg("pipe")).success();
    let servers = json!({ "mcpServers": { "fs": { "command": server, "args": [project] } } });
    world.write("home/.config/mcpbox/servers.json", servers.to_string());
    let mut call = world.command(&world.mcpbox);
    call.args(["call", "fs__read_text_file", "--args", r#"{"path": "pipe"}"#]);
    let _called = Session::spawn(call);
    wait_until("the call is made", || {
        status(&world, &[])["runs"].as_array().unwrap().iter().any(|run| run["calls"] == 1)
    });
    // npx finds the package installed there, and starts a shell, which starts node.
    let line = format!(
        "cd {:?} && npx --offline --no mcp-server-filesystem {project}; true",
        servers::installed("node")
    );
    let mut command = world.command("sh");
    command.args(["-c", &line]);
    let mut bare = Session::spawn(command);
    bare.initialize();

    let found = status(&world, &["--unwrapped"]);
    let mut ours = found["running"].as_array().unwrap().clone();
    ours.retain(|server| server["command"].to_string().contains(project));
    assert_eq!(ours.len(), 1, "{ours:?}");
    assert_eq!(ours[0]["server"], "server-filesystem");
    let process = fs::read_to_string(format!("/proc/{}/status", ours[0]["pid"])).unwrap();
    assert!(process.contains(&format!("PPid:\t{}\n", bare.pid())), "{process}");
    bare.finish();
}

#[test]
fn configured_servers_are_listed_without_their_secrets() {
    let world = World::new(User::Ordinary);
    let config = json!({ "mcpServers": {
        "bare\u{1b}[2J": { "command": "npx", "args": ["notes", "--token", "hunter2"] },
        "wrapped": { "command": "mcpbox", "args": ["exec", "--", "npx", "notes"] },
        "remote": { "url": "https://mcp.example/?key=hunter2" },
    }});
    world.write("home/.cursor/mcp.json", config.to_string());
    world.write("project/.mcp.json", "{ broken");
    let found = status(&world, &["--unwrapped"]);
    let names: Vec<_> =
        found["configured"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["bare\u{1b}[2J", "remote"]);
    let exit = world.run(&["status", "--unwrapped"]).success();
    assert!(exit.stdout.contains("npx notes --token") && !exit.stdout.contains('\u{1b}'));
    assert!(!format!("{found}{}", exit.stdout).contains("hunter2"));
    assert!(exit.stderr.contains(".mcp.json"), "{}", exit.stderr);
}
