//! Clients' configs, tokens and plugins stay closed to a server that is given the whole home.

use std::os::unix::fs::symlink;

use mcpbox_testkit::{for_each_user, json};

const KEY: &str = r#"{"env": {"API_TOKEN": "canary"}}"#;
const NO_KEY: &str = r#"{"env": {"API_TOKEN": "${API_TOKEN}"}}"#;

/// A file, what it holds, and whether it can be read and written.
const FILES: &[(&str, &str, [bool; 2])] = &[
    ("home/notes.json", KEY, [true, true]),
    ("home/.claude/plugins/data/a/state", "", [true, true]),
    ("home/.cursor/mcp.json", "", [false, false]),
    ("home/.codex/.credentials.json", "", [false, false]),
    ("home/.config/VSCodium/User/mcp.json", "", [false, false]),
    ("home/.continue/mcpServers/a.yaml", "", [false, false]),
    ("home/moved/opencode/config.json", "", [false, false]),
    ("home/codex/auth.json", "", [false, false]),
    ("home/dotfiles/gemini.json", "", [false, false]),
    ("home/.claude/plugins/cache/a/server.js", "", [true, false]),
    ("home/.gemini/extensions/a/gemini-extension.json", "", [true, false]),
    ("home/dotfiles/hooks/pre-commit", "", [true, false]),
    ("project/.mcp.json", KEY, [false, false]),
    ("project/.cursor/mcp.json", NO_KEY, [true, false]),
    ("project/deep/.opencode/plugin/a.js", "", [true, false]),
];

#[test]
fn a_wide_grant_leaves_them_closed() {
    for_each_user(|world| {
        FILES.iter().for_each(|(name, text, _)| drop(world.write(name, text)));
        symlink("../dotfiles/gemini.json", world.path("home/.gemini/settings.json")).unwrap();
        world.write("home/moved/git/config", "[core]\nhooksPath = ~/dotfiles/hooks\n");
        let launch = world.exec().policy("version = 1\n[server]\nwrite = ['home', 'project']");
        let launch = launch.env("XDG_CONFIG_HOME", world.path("home/moved"));
        let mut session = launch.env("CODEX_HOME", world.path("home/codex")).fixture();
        for (name, _, allowed) in FILES {
            let arguments = json!({ "path": world.path(name), "text": "new" });
            let works =
                ["read", "write"].map(|op| session.call(op, arguments.clone()).errno().is_none());
            assert_eq!(works, *allowed, "{name}");
            assert_eq!(world.read(name) == "new", allowed[1], "{name}");
        }
    });
}
