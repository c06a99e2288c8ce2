use super::*;

#[test]
fn a_package_names_its_server() {
    let world = World::new();
    let site = world.venv("venv");
    world.program("venv/bin/serve", "#!@HOME/venv/bin/python\n");
    world.file(format!("{site}/Db_Server-1.0.dist-info/entry_points.txt"), "serve = db:main\n");
    world.files("node_modules/@acme/db/package.json node_modules/@acme/db/dist/index.js");
    let memory = "@modelcontextprotocol/server-memory";
    let cases = [
        ("npx -y @modelcontextprotocol/server-memory@1.2.3", "server-memory", memory),
        ("npm exec --package=@playwright/mcp@latest -- run", "playwright-mcp", "@playwright/mcp"),
        ("uvx -p 3.12 --with a,b mcp-server-git@1.0 -r x", "mcp-server-git", "mcp-server-git"),
        ("uv tool run --from 'Db_Server[x]>=2' serve", "db-server", "db-server"),
        ("@HOME/venv/bin/python -um mcp_server_fetch", "mcp_server_fetch", "mcp_server_fetch"),
        ("@HOME/venv/bin/serve", "db-server", "db-server"),
        ("env A=b node ../node_modules/@acme/db/dist/index.js", "acme-db", "@acme/db"),
    ];
    for (line, id, package) in cases {
        let identity = world.identify(line);
        assert_eq!((identity.id.as_str(), identity.package.as_deref()), (id, Some(package)));
    }
    assert_eq!(world.identify("npx db@1 a").key, world.identify("npx -y db@2 b").key);
}

#[test]
fn other_commands_are_named_by_their_hash() {
    let world = World::new();
    assert_eq!(world.identify("abc").id, "mcp-ba7816bf");
    for line in ["npx github:a/b", "npx db@npm:other", "uvx --from git+https://example.com/a db"] {
        assert_eq!(world.identify(line).package, None, "{line}");
    }
}

#[test]
fn a_name_wins_but_two_projects_keep_their_own_folders() {
    let world = World::new();
    world.files("a/server.js b/server.js");
    let named = |line: &str, name: &str| identify(&world.command(line), Some(name));
    let [a, again, b] = ["node ../a/server.js", "node ~/a/server.js -v", "node ../b/server.js"]
        .map(|line| named(line, "db").unwrap());
    assert_eq!([&a.id, &b.id], ["db", "db"]);
    assert_eq!(a.key, again.key);
    assert_ne!(a.key, b.key);
    for (name, id) in [("../a__b c", "a_b-c"), ("_é_", "é"), ("v1.2\n", "v1.2")] {
        assert_eq!(named("node", name).unwrap().id, id);
    }
    assert!(named("node", &"é".repeat(500)).unwrap().key.len() < 128);
    assert!(named("node", "..").is_err());
}

#[test]
fn only_the_servers_own_paths_are_arguments() {
    let world = World::new();
    world.files("work/server.js work/data/a work/stdio work/a.db work/-v cache/a");
    world.file("my notes/a", "");
    let cases: [(&str, &[&str]); 9] = [
        ("node -r ./server.js server.js data --root=~/cache", &["work/data", "cache"]),
        ("node server.js '' -v --transport stdio --root= word", &[]),
        ("node server.js https://example.com/a Europe/Paris /mcp-route", &[]),
        ("node server.js new.db ./out/ --log-file x", &["work/new.db", "work/out", "work/x"]),
        ("node server.js file://@HOME/my%20notes", &["my notes"]),
        ("node server.js sqlite:///a.db sqlite:///@HOME/b.db?mode=rwc", &["work/a.db", "b.db"]),
        ("npx --cache ~/cache -y db .", &["work"]),
        ("npx tsx server.js data", &["work/data"]),
        ("uvx --directory data -f ~/cache db a", &["work/data/a"]),
    ];
    for (line, paths) in cases {
        let paths: Vec<_> = paths.iter().map(|path| world.path(path)).collect();
        assert_eq!(world.identify(line).path_args, paths, "{line}");
    }
}
