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

#[test]
fn a_source_has_an_ecosystem_and_no_version_or_argument() {
    let world = World::new();
    world.files("opt/v1/server.js opt/v1/notes.py .claude/plugins/cache/m/p/1.2/a.js");
    world.link("opt/current", "opt/v1");
    world.program("opt/v1/serve", BINARY);
    world.program("bin/timeout", BINARY);
    let cases = [
        ("npx -y @acme/notes@1 --verbose", "npm:@acme/notes"),
        ("npx notes@npm:@acme/notes@2", "npm:@acme/notes"),
        ("pnpm dlx @acme/notes@1", "npm:@acme/notes"),
        ("npx acme/notes#v2", "github:acme/notes"),
        ("uvx Acme_Notes==1", "pypi:acme-notes"),
        ("pipx run acme-notes", "pypi:acme-notes"),
        ("uvx --from git+https://u:pw@example.com/a@v1 db", "git+https://example.com/a"),
        ("docker run -i -e A=b mcp/time:1", "oci:mcp/time"),
        ("node ../opt/current/server.js -v", "@HOME/opt/current/server.js"),
        ("sh -c 'cd ~/opt/current && node server.js'", "@HOME/opt/current/server.js"),
        ("npx tsx @HOME/opt/current/server.js", "@HOME/opt/current/server.js"),
        ("@HOME/opt/current/serve --port 1", "@HOME/opt/current/serve"),
        ("node ~/.claude/plugins/cache/m/p/1.2/a.js", "@HOME/.claude/plugins/cache/m/p/*/a.js"),
        ("timeout 5 node @HOME/opt/v1/server.js", "@HOME/opt/v1/server.js"),
    ];
    for (line, source) in cases {
        assert_eq!(world.identify(line).source.to_string(), world.expand(source), "{line}");
    }
    let key = |line| world.identify(line).key;
    assert_eq!(key("node ../opt/v1/server.js"), key("node ../opt/v1/server.js --verbose"));
    assert_ne!(key("npx notes"), key("uvx notes"));
    assert_ne!(key("npx @acme/notes"), key("npx acme-notes"));
    world.program("bin/ssh", BINARY);
    assert_ne!(key("ssh a serve"), key("ssh b serve"));
}

#[test]
fn a_projects_copy_is_not_the_package_but_a_global_one_is() {
    let world = World::new();
    let key = |line: &str| world.identify(line).key;
    let registry = key("npx db");
    for (place, is_global) in [("node/lib", true), ("other", false), ("work/lib", false)] {
        let folder = format!("{place}/node_modules/db");
        world.files(&format!("{folder}/package.json {folder}/index.js"));
        assert_eq!(key(&format!("node ~/{folder}/index.js")) == registry, is_global, "{place}");
    }
    for (venv, is_tool) in [("tools/db", true), ("other/.venv", false)] {
        let _ = fs::remove_dir_all(world.path("py"));
        let site = world.venv(venv);
        world.program(format!("{venv}/bin/db"), &format!("#!@HOME/{venv}/bin/python\n"));
        world.file(format!("{site}/db-1.dist-info/entry_points.txt"), "db = db:main\n");
        world.files(&if is_tool { format!("{venv}/uv-receipt.toml") } else { String::new() });
        assert_eq!(key(&format!("~/{venv}/bin/db")) == key("uvx db"), is_tool, "{venv}");
    }
}

impl World {
    /// The key that the first release gave: an ID, and a hash of these words.
    fn first_key(&self, id: &str, origin: &str) -> String {
        format!("{id}-{}", super::super::identity::digest(&[self.expand(origin)], 16))
    }

    /// The ID that it gave a script.
    fn first_id(&self, line: &str) -> String {
        format!("mcp-{}", super::super::identity::digest(&self.command(line).command, 8))
    }

    fn inherited(&self, line: &str, name: Option<&str>) -> (String, Option<String>) {
        let inv = self.command(line);
        let mut identity = identify(&inv, name).unwrap();
        let has_policy = |id: &str| self.path(format!("{id}.toml")).exists();
        let note = identity.inherit(&inv, &self.path("state"), has_policy).unwrap();
        assert_eq!(identity.key.rsplit_once('-').unwrap().0, identity.id);
        (identity.key, note)
    }
}

#[test]
fn a_package_inherits_only_a_home_that_was_its_alone() {
    let world = World::new();
    let old = world.first_key("db", "db");
    world.files(&format!("state/homes/{old}/launcher/a-b/tools/db"));
    let (key, note) = world.inherited("npx db", None);
    assert!(key != old && note.is_none());
    assert_eq!(world.inherited("uvx db@2", None), (old.clone(), None));
    assert_eq!(world.inherited("npx db", None), (key, None));

    let both = world.first_key("both", "both");
    let home = format!("state/homes/{both}@1000");
    world.files(&format!("{home}/launcher/a-b/tools/x {home}/launcher/c-d/node_modules/x"));
    for line in ["npx both", "uvx both", "npx both"] {
        let (key, note) = world.inherited(line, None);
        assert!(key != both && note.unwrap().contains(&home), "{line}");
    }
}

#[test]
fn a_projects_copy_inherits_a_home_that_the_logs_show_to_be_its_own() {
    let world = World::new();
    world.files("a/node_modules/db/package.json b/node_modules/db/package.json");
    world.files("a/node_modules/db/index.js b/node_modules/db/index.js");
    let old = world.first_key("db", "db");
    world.files(&format!("state/homes/{old}/home/login"));
    let run = "01MAZQB34H1THA4MN4W6J45N48";
    let record = serde_json::json!({
        "v": 1, "seq": 1, "time": "2026-01-01T00:00:00Z", "run": run, "server": "db",
        "type": "run_start", "cwd": "/", "server_key": old, "package_dir": "@HOME/a/node_modules/db",
    });
    world.file(format!("state/logs/{run}.jsonl"), &format!("{record}\n"));
    for line in ["node ~/b/node_modules/db/index.js", "npx db"] {
        assert_ne!(world.inherited(line, None).0, old, "{line}");
    }
    assert_eq!(world.inherited("node ~/a/node_modules/db/index.js", None), (old, None));
}

#[test]
fn a_script_keeps_its_former_id_through_later_changes() {
    let world = World::new();
    world.files("v1/a.js v2/a.js b.js c.js");
    world.link("current", "v1");
    let old = world.first_key("notes", "@HOME/v1/a.js");
    world.files(&format!("state/pins/{old}.json"));
    assert_eq!(world.inherited("node ~/current/a.js", Some("notes")).0, old);
    fs::remove_file(world.path("current")).unwrap();
    world.link("current", "v2");
    assert_eq!(world.inherited("node ~/current/a.js -v", Some("notes")), (old.clone(), None));
    assert_ne!(world.inherited("node ~/current/a.js", Some("other")).0, old);

    let old = world.first_key(&world.first_id("node ~/b.js"), "@HOME/b.js");
    world.files(&format!("state/homes/{old}/home/data"));
    assert_eq!(world.inherited("node ~/b.js --verbose", None), (old, None));

    // It has never run here, but a policy awaits it.
    let id = world.first_id("node ~/c.js");
    world.files(&format!("{id}.toml"));
    assert!(world.inherited("node ~/c.js", None).0.starts_with(&id));
}

#[test]
fn a_script_that_was_two_servers_stays_two() {
    let world = World::new();
    world.files("a.js");
    let lines = ["node ~/a.js --read-only", "node ~/a.js --write"];
    let ids = lines.map(|line| world.first_id(line));
    let keys = ids.each_ref().map(|id| world.first_key(id, "@HOME/a.js"));
    keys.iter().for_each(|key| world.files(&format!("state/homes/{key}/home/data")));
    assert_eq!(world.inherited(lines[0], None), (keys[0].clone(), None));
    let (key, note) = world.inherited("node ~/a.js --new", None);
    assert!(!keys.contains(&key) && ids.iter().all(|id| note.as_ref().unwrap().contains(id)));
    assert_eq!(world.inherited(lines[1], None), (keys[1].clone(), None));
    assert_eq!(world.inherited("node ~/a.js --new", Some(&ids[1])), (keys[1].clone(), None));
}
