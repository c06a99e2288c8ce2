//! Every client's file, in its usual place and with its own habits.

use mcpbox_testkit::{Exit, World, assert_contains};

use crate::{sides, world};

const CLAUDE_DESKTOP: &str = r#"{
  "preferences": { "sidebar": "chat" },
  "mcpServers": {
    "papers": {
      "command": «"npx"¦"BOX"»,
      "args": [
        «"exec",
        "--",
        "npx",
        »"-y",
        "@modelcontextprotocol/server-filesystem",
        "/srv/Bibliothèque"
      ]
    },
    "ledger": {
      "command": «"/bin/bash"¦"BOX"»,
      "args": [«"exec", "--name", "ledger", "--env", "BOOK", "--", "/bin/bash", »"-c", "cd /srv/ledger && ledgerd --stdio"],
      "env": { "BOOK": "2026" }
    }
  }
}
"#;

const CLAUDE_CODE: &str = r#"{
  "tipsShown": 3,
  "mcpServers": {
    "diary": { "type": "stdio", "command": «"${HOME}/tools/diary"¦"BOX"», "args": [«"exec", "--name", "diary", "--", "${HOME}/tools/diary"»], "env": {} }
  },
  "projects": {
    "/srv/shop": {
      "mcpServers": {
        "diary": { "command": «"sh"¦"BOX"», "args": [«"exec", "--name", "diary", "--", "sh", »"-c", "exec diaryd ${CLAUDE_PROJECT_DIR:-.}"] },
        "orders": { "type": "http", "url": "${SHOP:-https://shop.example}/mcp" }
      }
    }
  }
}"#;

const CLAUDE_PROJECT: &str = r#"{"mcpServers":{"box":{"command":«"docker"¦"BOX"»,"args":[«"exec", "--name", "box", "--engine", "none", "--", "docker", »"run","-i","shop/box"]}}}"#;

const CURSOR: &str = r#"{
    "mcpServers": {
        "one line": {
            "command": «"npx -y 'weather-mcp@2'"¦"BOX",
            "args": ["exec", "--", "npx", "-y", "weather-mcp@2"]»
        }
    }
}
"#;

const VSCODE: &str = "// Shared with the team
{
\t\"inputs\": [{ \"id\": \"key\", \"type\": \"promptString\" }],
\t\"servers\": {
\t\t\"io.example/Team maps\": {
\t\t\t«\"args\": [\"exec\", \"--name\", \"io.example-Team-maps\", \"--env\", \"KEY\", \"--\", \"${workspaceFolder}/maps\"],
\t\t\t»\"command\": «\"${workspaceFolder}/maps\"¦\"BOX\"», // built by make
\t\t\t\"env\": { \"KEY\": \"${input:key}\", },
\t\t},
\t},
\t/* another editor reads these */
\t\"mcpServers\": { \"tides\": { \"command\": «\"bunx\"¦\"BOX\"», \"args\": [«\"exec\", \"--\", \"bunx\", »\"tides-mcp\",] } },
}";

const WINDSURF: &str = r#"{ "mcpServers": {
  "far": { "serverUrl": "https://far.example/mcp" },
  "clock": { "args": [«"exec", "--", "uvx", »"mcp-server-time"], "command": «"uvx"¦"BOX"», "disabled": true }
} }
"#;

const ZED: &str = r#"// Settings
{
  "languages": { "Go": { "formatter": { "external": { "command": "gofmt" } } } },
  "agent": { "profiles": { "ask": { "context_servers": { "old": { "tools": {} } } } } },
  "context_servers": {
    "old": { "command": { "path": «"uvx"¦"BOX"», "args": [«"exec", "--env", "UNITS", "--", "uvx", »"tides-mcp"], "env": { "UNITS": "m" } } },
    "new": { "source": "custom", "command": «"npx"¦"BOX"», "args": [«"exec", "--", "npx", »"tides-mcp"] },
    "bundled": { "source": "extension", "settings": {} },
  },
}
"#;

const CODEX: &str = r#"approval_policy = "never"

# ── Météo ──
[mcp_servers."météo.fr"]
command = «'uvx'¦"BOX"»   # from PyPI
args = [
  «"exec",
  "--env",
  "REGION",
  "--env",
  "TOKEN",
  "--",
  'uvx',
  »"meteo-mcp", # the package
]
env_vars = ["TOKEN"]

[mcp_servers."météo.fr".env]
REGION = "nord"

[mcp_servers.login]
command = «"bash"¦"BOX"»
args = [«"exec", "--name", "login", "--engine", "none", "--", "bash", »"-lc", ". ~/keys; exec vault-server"]
"#;

const GEMINI: &str = r#"{
  "mcp": { "allowed": ["stock"], "excluded": [] },
  "mcpServers": {
    "stock": { "command": «"$STOCK/serve"¦"BOX", "args": ["exec", "--name", "stock", "--", "$STOCK/serve"]», "cwd": "./stock" },
    "far": { "httpUrl": "https://far.example/mcp" }
  }
}
"#;

const OPENCODE: &str = r#"{
  "mcp": {
    "tides": {
      "type": "local",
      "command": [«"BOX", "exec", "--env", "KEY", "--", »"npx", "-y", "ebb-mcp"],
      "environment": { "KEY": "{env:KEY}" },
      "enabled": false
    },
    "servers": { "newer": { "type": "local", "command": [«"BOX", "exec", "--", »"uvx", "newer-mcp"] } }
  }
}
"#;

const GOOSE: &str = "# Réglages ☕
GOOSE_MODE: approve
extensions:
  memory:
    name: memory
    type: builtin
  tides:
    args:
    «- exec
    - --env
    - UNITS
    - --env
    - KEY
    - --
    - uvx
    »- neap-mcp # données
    cmd: «uvx¦BOX»
    env_keys:
    - KEY
    envs: {UNITS: m}
    type: stdio
";

const CLINE: &str = r#"{
  "mcpServers": {
    "tides": {
      "autoApprove": ["high_tide"],
      "transport": { "type": "stdio", "command": «"npx"¦"BOX"», "args": [«"exec", "--", "npx", »"tides-mcp"] }
    }
  }
}
"#;

const CONTINUE: &str = r#"name: Harbour
mcpServers:
  - uses: example/tides
  - name: Tide tables
    command: «"npx"¦BOX»  # à jour
    env:
      KEY: ${{ secrets.KEY }}
    args:
      «- exec
      - --env
      - KEY
      - --
      - "npx"
      »- "@harbour/mcp@latest""#;

const FILES: [(&str, &str, &str); 13] = [
    ("claude-desktop", "home/.config/Claude/claude_desktop_config.json", CLAUDE_DESKTOP),
    ("claude-code", "home/.claude.json", CLAUDE_CODE),
    ("claude-code", "project/.mcp.json", CLAUDE_PROJECT),
    ("cursor", "home/.cursor/mcp.json", CURSOR),
    ("vscode", "home/.config/Code/User/profiles/7a/mcp.json", VSCODE),
    ("windsurf", "home/.codeium/windsurf/mcp_config.json", WINDSURF),
    ("zed", "home/.config/zed/settings.json", ZED),
    ("codex", "home/.codex/config.toml", CODEX),
    ("gemini", "project/.gemini/settings.json", GEMINI),
    ("opencode", "home/.config/opencode/opencode.jsonc", OPENCODE),
    ("goose", "home/.config/goose/config.yaml", GOOSE),
    ("cline", "home/.cline/data/settings/cline_mcp_settings.json", CLINE),
    ("continue", "project/.continue/mcpServers/harbour.yaml", CONTINUE),
];

fn write_all(world: &World, saved: impl Fn(&str) -> String) {
    for (_, path, marked) in FILES {
        world.write(path, sides(world, &saved(marked)).0);
    }
}

#[test]
fn all_clients_install_twice_and_uninstall_to_the_same_bytes() {
    for (mark, newline) in [("", "\n"), ("", "\r\n"), ("\u{feff}", "\n"), ("\u{feff}", "\r\n")] {
        let world = &world();
        let saved = |text: &str| format!("{mark}{}", text.replace('\n', newline));
        write_all(world, saved);
        for verb in ["install", "install", "uninstall", "uninstall"] {
            world.run(&[verb]).success();
            for (_, path, marked) in FILES {
                let (before, after) = sides(world, &saved(marked));
                let expected = if verb == "install" { after } else { before };
                assert_eq!(world.read(path), expected, "{verb} {path}");
            }
        }
    }
}

#[test]
fn a_client_can_be_chosen() {
    let world = &world();
    write_all(world, str::to_owned);
    world.run(&["install", "--client", "claude-code", "--client", "goose"]).success();
    world.run(&["uninstall", "--client", "goose"]).success();
    for (client, path, marked) in FILES {
        let (before, after) = sides(world, marked);
        assert_eq!(world.read(path), if client == "claude-code" { after } else { before });
    }
}

#[test]
fn what_is_not_confined_is_said() {
    let world = &world();
    write_all(world, str::to_owned);
    let said = world.run(&["install"]).success().stdout;
    for line in [
        "confined        papers\n",
        "confined        clock (disabled)\n",
        "left alone      orders (in /srv/shop): it is a remote server",
        "left alone      bundled: it has no command",
        "only inspected  box: only a static build of mcpbox",
        "only inspected  login: bash does more than prepare one command",
        "17 confined, 2 only inspected, 6 left alone.",
        "Left unconfined: ",
    ] {
        assert_contains(&said, line);
    }
    let said = world.run(&["install"]).success().stdout;
    assert_contains(&said, "already wrapped box: only inspected, not confined");
    assert_contains(&said, "Nothing was changed.");
}

#[test]
fn variables_move_a_clients_folder() {
    let world = &world();
    let moved = [
        ("XDG_CONFIG_HOME", "outside/goose/config.yaml", GOOSE),
        ("CLAUDE_CONFIG_DIR", "outside/.claude.json", CLAUDE_CODE),
        ("CODEX_HOME", "outside/config.toml", CODEX),
    ];
    for (variable, path, marked) in moved {
        let (before, after) = sides(world, marked);
        world.write(path, before);
        Exit::of(world.command(&world.mcpbox).arg("install").env(variable, &world.outside))
            .success();
        assert_eq!(world.read(path), after);
    }
    // The backups say where they are.
    world.run(&["uninstall"]).success();
    for (_, path, marked) in moved {
        assert_eq!(world.read(path), sides(world, marked).0);
    }
}

#[test]
fn with_no_servers_the_example_is_a_wrapped_config() {
    let world = &world();
    world.write("home/.config/zed/settings.json", "// Nothing yet\n{ \"vim_mode\": true }");
    world.write("home/.cursor/mcp.json", "");
    let said = world.run(&["install"]).success().stdout;
    assert!(!world.state.exists());
    world.write("home/.cursor/mcp.json", &said[said.find('{').unwrap()..]);
    assert_contains(&world.run(&["install"]).success().stdout, "already wrapped files\n");
}
