//! The real filesystem server: one file, allowed in one call and blocked in the next, and the log.

use std::env;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Reply, Session, User, Value, World, json, servers};

use crate::cargo::{self, Profile};
use crate::{cache, system};

const NOTE: &str = "Buy milk.";
const POLICY: &str = r#"version = 1

[tools.read_text_file]
read = [{ arg = "path", under = "project" }]

[tools.read_multiple_files]
read = [{ arg = "paths", under = "project/public" }]
"#;

pub fn run() -> Result<()> {
    system::require(&[system::BUILD, system::NODE])?;
    cache::node()?;
    let mcpbox = cargo::build_mcpbox(Profile::Debug)?;
    let world =
        World::with_binaries(User::current(), &mcpbox, &cargo::build_fixture(Profile::Debug)?);
    world.write("project/todo.txt", NOTE);
    world.write("project/public/menu.txt", "Soup of the day.");

    println!("\nThe unmodified filesystem server is given a folder that is made up for this demo.");
    println!("By itself, it would read any file there with any tool.\n\n$ cat policy.toml");
    print_indented(POLICY);
    println!("\n$ mcpbox exec --policy policy.toml -- mcp-server-filesystem project");
    let launch = world.exec().policy(POLICY).env("PATH", env::var_os("PATH").unwrap_or_default());
    let mut session = launch.server(&[&servers::filesystem(), &world.project]);
    let allowed = call(&mut session, "read_text_file", json!({ "path": "todo.txt" }));
    let both = json!({ "paths": ["public/menu.txt", "todo.txt"] });
    let blocked = call(&mut session, "read_multiple_files", both);
    let stderr = session.finish().stderr;
    ensure!(allowed.text() == NOTE, "the first call could not read the note\n{stderr}");
    ensure!(
        blocked.blocked().is_some() && !blocked.text().contains(NOTE),
        "the second call was not kept from the note\n{stderr}"
    );

    println!("\nmcpbox passed both calls on. The server's own open() of todo.txt worked in the");
    println!("first, and failed in the second.\n\nOn stderr:");
    print_indented(&stderr);
    println!("\n$ mcpbox log");
    crate::run(world.command(&world.mcpbox).arg("log"))
}

fn call(session: &mut Session, tool: &str, arguments: Value) -> Reply {
    println!("\n{tool} {arguments}");
    let reply = session.call(tool, arguments);
    print_indented(&reply.text());
    reply
}

fn print_indented(text: &str) {
    text.lines().for_each(|line| println!("{}", format!("    {line}").trim_end()));
}
