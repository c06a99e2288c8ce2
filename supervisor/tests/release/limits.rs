//! Input far past its limit is refused by name, in memory that could never hold it.

use std::fs::File;

use mcpbox_testkit::{User, World, assert_contains, json};

use crate::shell;

const HUGE: u64 = 8 << 30;
/// Four times the largest limit.
const CAPPED: &str = "prlimit --data=268435456";

#[test]
fn a_huge_file() {
    for (file, words, limit) in [
        ("project/policy.toml", "policy check policy.toml", "1 MiB"),
        ("home/.config/mcpbox/config.toml", "exec -- true", "1 MiB"),
        ("home/.config/mcpbox/servers.json", "serve", "64 MiB"),
        ("project/mcp.json", "install --config mcp.json", "64 MiB"),
        ("project/tools.json", "scan --file tools.json", "64 MiB"),
        ("project/pins.json", "guard --pins pins.json -- true", "64 MiB"),
        ("project/arguments.json", "call notes__echo < arguments.json", "64 MiB"),
        ("project/token", "serve --http 0 --token-file token", "64 MiB"),
        ("home/.local/state/mcpbox/pins/notes-0.json", "tools list", "67108864 bytes"),
    ] {
        let world = World::new(User::Ordinary);
        let servers = json!({ "mcpServers": { "notes": { "command": world.fixture } } });
        world.write("home/.config/mcpbox/servers.json", servers.to_string());
        let path = world.write(file, "{");
        File::options().write(true).open(&path).unwrap().set_len(HUGE).unwrap();
        let exit = shell(&world, &format!("{CAPPED} mcpbox {words}"));
        assert!(matches!(exit.code, Some(1 | 2 | 125)), "{words}: {exit:?}");
        assert_contains(&format!("{words}: {}{}", exit.stdout, exit.stderr), limit);
        assert_eq!(path.metadata().unwrap().len(), HUGE);
    }
}

#[test]
fn a_huge_message() {
    let world = World::new(User::Ordinary);
    let servers = json!({ "mcpServers": { "notes": { "command": world.fixture } } });
    world.write("home/.config/mcpbox/servers.json", servers.to_string());
    let client = r#"printf '{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":"'
        head -c 300M /dev/zero | tr '\0' a
        printf '"}}\n{"jsonrpc":"2.0","id":2,"method":"ping"}\n'"#;
    for words in ["exec -- fixture --echo", "serve"] {
        let answers =
            shell(&world, &format!("({client}) | {CAPPED} mcpbox {words}")).success().stdout;
        let answers: Vec<_> = answers.lines().collect();
        assert_contains(answers[0], "the limit of 64 MiB");
        assert_contains(answers[1], r#""result":"#);
    }
}
