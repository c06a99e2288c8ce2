use mcpbox_testkit::{User, Value, World, json, servers};

use crate::runs;

fn detect(world: &World, line: &str) -> Option<String> {
    let words = shlex::split(line).unwrap();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let exit = world.run(&[&["detect", "--json", "--"], &words[..]].concat());
    let answer: Value = serde_json::from_str(&exit.stdout).expect(&exit.stderr);
    let id = answer["server"].as_str().map(str::to_owned);
    assert_eq!(exit.code, Some(id.is_none().into()), "{line}");
    id
}

#[track_caller]
fn assert_detects(world: &World, servers: &[&str], others: &[&str]) {
    let missed = servers.iter().filter(|line| detect(world, line).is_none());
    let mistaken = others.iter().filter(|line| detect(world, line).is_some());
    let wrong: Vec<_> = missed.chain(mistaken).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn servers_are_named_without_being_installed() {
    let world = World::new(User::current());
    let mut wrong = Vec::new();
    for case in include_str!("servers.txt").lines().skip(1) {
        let (expected, line) = case.split_once(' ').unwrap();
        let is_hash = |id: &str| id.strip_prefix("mcp-").is_some_and(|it| hex::decode(it).is_ok());
        let found = detect(&world, line);
        if !found.as_ref().is_some_and(|id| id == expected || expected == "#" && is_hash(id)) {
            wrong.push(format!("{case}: {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_name_among_arguments_is_no_server() {
    let mut others: Vec<_> = include_str!("others.txt").lines().collect();
    others.push("sh -c 'cat <<-\"END\"\nnotes-mcp\n\tEND\n'");
    assert_detects(&World::new(User::current()), &["sh -c 'cat <<END\nEND\nnotes-mcp'"], &others);
}

#[test]
fn the_id_is_the_one_that_exec_logs() {
    let world = World::new(User::Ordinary);
    let filesystem = servers::filesystem().display().to_string();
    let time = servers::installed("python/bin/mcp-server-time").display().to_string();
    world.program("project/notes-mcp", "#!/bin/sh\n");
    let cases = [
        (format!("node {filesystem} ."), "server-filesystem"),
        (format!("sh -c 'cd . && exec {filesystem} .'"), "server-filesystem"),
        (time, "mcp-server-time"),
        ("./notes-mcp".into(), "notes-mcp"),
        ("sh -c 'true; ./notes-mcp'".into(), "notes-mcp"),
    ];
    for (line, id) in cases {
        assert_eq!(detect(&world, &line).as_deref(), Some(id));
        world.exec().spawn(&shlex::split(&line).unwrap()).close();
        assert_eq!(runs(&world).last().unwrap()["server"], id, "{line}");
    }
}

#[test]
fn commands_in_client_configs_are_servers() {
    let world = World::new(User::current());
    let servers = [
        "node /srv/draw/app.js --stdio",
        "/opt/tool mcp",
        "npx -y weather@1",
        "sh -c 'cd /srv && clojure -X:serve | tee log'",
        "/opt/wrapped",
    ];
    let others = ["node /srv/draw/other.js --stdio", "/opt/tool build", "tee log", "node", "sh"];
    assert_detects(&world, &[], &servers);
    let config = json!({ "mcpServers": {
        "a": { "command": "node", "args": ["/srv/draw/app.js", "--stdio"] },
        "b": { "command": "/opt/tool", "args": ["mcp"] },
        "c": { "command": "npx", "args": ["weather@latest"] },
        "d": { "command": "sh", "args": ["-c", "cd /srv && clojure -X:serve | tee log"] },
        "e": { "command": "mcpbox", "args": ["exec", "--", "/opt/wrapped"] },
        "f": { "command": "node" },
    }});
    world.write("home/.cursor/mcp.json", config.to_string());
    assert_detects(&world, &servers, &others);
    let leaves = ["node /x/node_modules/weather/a.js", "bash /usr/bin/clojure -X:serve"];
    assert_detects(&world, &leaves, &[]);
}

#[test]
fn the_users_patterns_add_and_take_away() {
    let world = World::new(User::current());
    let servers = ["npx @acme/db", "uvx Acme_Notes", "python3 /srv/tools/a.py", "acme-db --stdio"];
    assert_detects(&world, &["lint-mcp"], &servers);
    let settings = "\u{feff}version = 1\r\n[detect]\r\n\
        patterns = ['acme-*', '@acme/*', '/srv/tools/*']\r\nignore = ['lint-mcp']\r\n";
    world.write("home/.config/mcpbox/config.toml", settings);
    assert_detects(&world, &servers, &["lint-mcp", "git clone acme-db", "cat /srv/tools/a.py"]);

    world.write("home/.config/mcpbox/config.toml", "version = 1\n[detect]\npatterns = ['[']");
    let exit = world.run(&["detect", "ls"]);
    assert_eq!(exit.code, Some(2));
    assert!(exit.stderr.contains("config.toml:3:12: `patterns` must be a list"), "{exit:?}");
}

#[test]
fn a_line_that_never_ends_is_given_up() {
    let doubling = format!("sh -c 'a=b; {}$a'", "a=$a$a; ".repeat(200));
    let nested = format!("sh -c '{}'", "$(".repeat(50_000));
    let circular = r#"sh -c 'A="eval \$A; eval \$A; eval \$A; eval \$A"; eval $A'"#;
    assert_detects(&World::new(User::current()), &[], &[&doubling, &nested, circular]);
}
