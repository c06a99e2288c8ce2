use super::*;

#[test]
fn a_static_binary_gets_only_itself() {
    let world = World::new();
    world.program("work/bin/server", BINARY);
    world.files("work/bin/other work/lib/notes.txt");
    let runtime = world.discover("./bin/server");
    assert_eq!(runtime.exec, [world.path("work/bin/server")]);
    world.assert_reads(&runtime, "work/bin/server", "work/bin/other work/lib/notes.txt");
}

#[test]
fn a_dynamic_binary_gets_its_loader() {
    let runtime = World::new().discover("/bin/sh");
    assert!(runtime.exec.iter().any(|path| files::name(path).starts_with("ld-")), "{runtime:?}");
}

#[test]
fn failures_have_a_shells_status() {
    let world = World::new();
    world.files("work/plain");
    world.program("work/text", "hello");
    world.program("work/orphan", "#!/usr/bin/env missing\n");
    world.program("work/loop", "#!@HOME/work/loop\n");
    let statuses = [
        ("missing", 127),
        ("./missing", 127),
        ("''", 127),
        ("./orphan", 127),
        ("./plain", 126),
        ("./text", 126),
        ("./loop", 126),
        ("@HOME/work", 126),
        ("", 125),
    ];
    for (line, status) in statuses {
        let error = discover(&world.command(line), &world.private).unwrap_err();
        assert_eq!(error.exit_status(), status, "{line}: {error}");
    }
}

#[test]
fn a_lone_script_gets_code_but_not_data() {
    let world = World::new();
    world.file("work/server.js", "require('./tools/add.js')");
    let code = "work/util.mjs work/tools/add.js node_modules/dep/index.js package.json";
    let data =
        "work/secret.txt work/.env work/keys.json work/tools/notes.txt work/other/a.js x.txt";
    world.files(code);
    world.files(data);
    world.link("work/planted.js", "x.txt");
    world.assert_reads(&world.discover("node server.js"), code, data);
}

#[test]
fn a_lone_python_script_gets_its_packages_and_a_listing() {
    let world = World::new();
    world.python("py");
    let code = "work/server.py work/util.py work/pkg/__init__.py work/pkg/schema.json";
    let data = "work/secret.txt work/.env work/notes/a.txt";
    world.files(code);
    world.files(data);
    let runtime = world.discover("@HOME/py/bin/python3 -u -X dev server.py");
    world.assert_reads(&runtime, code, data);
    assert_eq!(runtime.list, ["/etc".into(), world.path("work"), world.path("work/pkg")]);
}

#[test]
fn a_project_gets_its_code_but_not_its_checkout() {
    let world = World::new();
    let code = "work/package.json work/dist/index.js work/dist/schema.json work/tools/a.js
        work/packages/b/package.json work/packages/b/dist/b.json";
    let data = "work/.env work/.git/config work/data/db.json work/tools/a.txt Documents/tax.txt
        other/package.json other/src/a.js";
    world.files(code);
    world.files(data);
    world.link("work/src", "Documents");
    world.link("work/node_modules/@own/b", "work/packages/b");
    world.link("work/node_modules/planted", "other");
    world.assert_reads(&world.discover("node dist/index.js"), code, data);
    world.assert_reads(&world.discover("node dist"), code, data);
}

#[test]
fn a_projects_code_folders_keep_their_secrets_and_data() {
    let world = World::new();
    let code = "work/package.json work/src/index.js work/src/token.js work/src/auth.schema.json
        work/src/views/auth.html work/src/data/load.js work/src/tokenizer.json
        work/dist/node_modules/a/cacert.pem work/node_modules/b/words.db work/vendor/c/.env";
    let data = "work/src/.env work/src/.env.local work/src/prod.env work/src/credentials.json
        work/src/deep/serviceAccountKey.json work/src/tls.key work/src/id_rsa work/src/notes.db
        work/src/notes.db-wal work/dist/memory.jsonl work/src/data/users.json work/lib/.git/config
        work/src/secrets/stripe work/src/store work/out/a/.env";
    world.files(code);
    world.files(data);
    world.file("work/src/store", "SQLite format 3\0");
    for n in 0..300 {
        world.files(&format!("work/build/{n}.js work/out/a/{n}.js"));
    }
    let runtime = world.discover("node src/index.js");
    world.files("work/src/views/.env");
    world.assert_reads(&runtime, code, data);
    world.assert_reads(&runtime, "work/build/7.js work/out/a/7.js", "work/src/views/.env");
    assert!(runtime.read.contains(&world.path("work/build")));
}

#[test]
fn a_python_package_keeps_its_secrets_unless_it_is_installed() {
    let world = World::new();
    let site = world.venv("work/.venv");
    let code =
        format!("work/app/__init__.py work/app/__main__.py work/app/page.html {site}/a/b.pem");
    let data = "work/app/.env work/app/client_secret.json work/app/app.sqlite3";
    world.files(&format!("{code} {data} work/main.py"));
    for line in [".venv/bin/python -m app", ".venv/bin/python main.py"] {
        world.assert_reads(&world.discover(line), &code, data);
    }
}

#[test]
fn a_script_in_the_home_gets_only_what_it_imports() {
    let mut world = World::new();
    world.python("py");
    world.inv.cwd = world.path("");
    let code = "weather.py units.py geo/__init__.py maps.py";
    let others = "backup.py tools/__init__.py geo/.env __pycache__/backup.pyc deploy.js";
    world.files(&format!("{code} {others} util.ts more.js"));
    world.file("weather.py", "import os, units as u\n# makes no backup\n");
    world.file("units.py", "try: from geo.places import town\n");
    world.file("geo/places.py", "import maps\n");
    world.set("PYTHONPATH", "@HOME");
    for line in ["py/bin/python3 weather.py", "py/bin/python3 -m weather"] {
        world.assert_reads(&world.discover(line), code, others);
    }
    world.file("server.js", "import './util.js'; run('deploy')");
    world.file("util.ts", "require(\"./more\")");
    world.assert_reads(&world.discover("node server.js"), "util.ts more.js", others);
}

#[test]
fn options_grant_what_they_mean() {
    let world = World::new();
    world.files("work/server.js work/a/x work/a/in/x work/b/x work/c.toml");
    world.program("work/tool", "#!/bin/sh");
    // The arguments, then what is writable, then what is only readable.
    for (args, writable, readable) in [
        ("a --verbose ./b", "a b", ""),
        ("--exclude ./a ./b --ignore-dirs=./a --denyPaths ./a --no-access ./a", "", ""),
        ("--exclude ./a/in ./a --exclude=./a/in b", "a b", ""),
        ("--ignore *.log ./a --skip-checks ./b", "a b", ""),
        ("--profile a --database=b --browser tool", "", ""),
        ("--profile x a --root b", "a b", ""),
        ("--verbose -- a", "a", ""),
        ("--read-only ./a ./b", "", "a b"),
        ("--config c.toml a --executablePath ./b/x", "a", "c.toml b/x"),
        ("-c c.toml --ffmpeg ./tool --env-file=./a/x --browser-data-dir b", "b", "c.toml tool a/x"),
        ("--allow-read ./a --allow-write ./a", "a", ""),
    ] {
        let Identity { mut path_args, read_only_args, .. } =
            world.identify(&format!("node server.js {args}"));
        path_args.retain(|path| !read_only_args.contains(path));
        let paths = |names: &str| -> Vec<_> {
            names.split_whitespace().map(|name| world.path("work").join(name)).collect()
        };
        assert_eq!((path_args, read_only_args), (paths(writable), paths(readable)), "{args}");
    }
}

#[test]
fn planted_files_do_not_steer_grants_to_data() {
    let world = World::new();
    let site = world.venv("work/.venv");
    let data = "Documents/tax.txt Documents/a.py other/pyproject.toml other/lib/x.txt other/a.py";
    world.files(data);
    world.file(format!("{site}/planted.pth"), "@HOME/Documents\n@HOME/other\n@HOME\n");
    world.file("work/.venv/pyvenv.cfg", "home = @HOME/other/bin\nversion = 3.12\n");
    world.link("work/.venv/share", "Documents");
    world.link("work/node_modules", "Documents");
    world.link("work/server.py", "Documents/tax.txt");
    world.link("work/settings", "Documents");
    let secret = "@HOME/Documents/tax.txt";
    let options = format!("PYTHONPATH=@HOME/other node --env-file={secret} -r {secret} {secret}");
    world.program("work/run", &format!("#!/usr/bin/env -S {options}\n"));
    world.program("work/shim", "#!/bin/sh\nexec node \"$basedir/../Documents/tax.txt\" \"$@\"\n");
    let runtime = world.discover(".venv/bin/python server.py");
    world.assert_reads(&runtime, &format!("{site}/six.py py/lib/python3.12/os.py"), data);
    world.assert_reads(&world.discover("./run"), "work/run", data);
    world.assert_reads(&world.discover("./shim"), "work/shim", data);
    world.assert_reads(&world.discover("node --env-file settings/tax.txt run"), "work/run", data);
}

#[test]
fn an_editable_install_gets_its_python_code() {
    let world = World::new();
    let site = world.venv("envs/db");
    let code = "work/src/db/__init__.py flat/tool/__init__.py";
    let data = "work/pyproject.toml work/.env flat/setup.py flat/notes.txt";
    world.files(code);
    world.files(data);
    world.file(format!("{site}/_db.pth"), "@HOME/work/src\r\n");
    world.file(format!("{site}/__editable___t_finder.py"), "MAPPING = {'tool': '@HOME/flat/tool'}");
    let runtime = world.discover("@HOME/envs/db/bin/python -m db");
    world.assert_reads(&runtime, code, data);
    assert_eq!(runtime.argv[1..], ["-P", "-m", "db"]);
    world.assert_reads(&world.discover("@HOME/envs/db/bin/python -m db @HOME/envs"), "", code);
}

#[test]
fn a_shared_prefix_is_not_granted_whole() {
    let world = World::new();
    world.python(".local");
    world.files(".local/share/keyrings/login .local/lib/notes.txt .local/state/history");
    let runtime = world.discover("@HOME/.local/bin/python3 -c pass");
    let data = ".local/share/keyrings/login .local/lib/notes.txt .local/state/history";
    world.assert_reads(&runtime, ".local/lib/python3.12/os.py", data);
}

#[test]
fn shims_are_resolved_from_version_files() {
    let mut world = World::new();
    for version in ["3.12.1", "3.12.10", "3.12.9"] {
        world.python(&format!(".pyenv/versions/{version}"));
    }
    world.program(".pyenv/shims/python3", "#!/bin/sh\n");
    world.program("bin/python3", BINARY);
    world.program(".asdf/shims/node", "#!/bin/sh\n");
    world.program(".asdf/installs/nodejs/22.1.0/bin/node", BINARY);
    world.set("PATH", "@HOME/.pyenv/shims:@HOME/.asdf/shims:@HOME/bin");
    let runs = |line, path: &str| assert_eq!(world.discover(line).program, world.path(path));
    runs("python3", "bin/python3");
    world.file(".pyenv/version", "3.12.1\n");
    runs("python3", ".pyenv/versions/3.12.1/bin/python3");
    world.file("work/.python-version", "\u{feff}# pinned\r\n3.12\r\n");
    runs("python3", ".pyenv/versions/3.12.10/bin/python3");
    runs("env PYENV_VERSION=system python3", "bin/python3");
    world.file(".tool-versions", "nodejs 22.1.0\n");
    runs("node", ".asdf/installs/nodejs/22.1.0/bin/node");
    let runtime = world.discover("node");
    let path = variable(&runtime, "PATH").unwrap();
    assert!(path.starts_with(&world.expand("@HOME/.pyenv/versions/3.12.10/bin:")), "{path}");
    assert!(!path.contains("shims"), "{path}");
}

#[test]
fn wrappers_and_shebangs_lead_to_the_interpreter() {
    let world = World::new();
    world.program("bin/env", BINARY);
    world.program("work/a b/server", "#!/usr/bin/env -S A=1 node --no-warnings\r\n");
    let runtime = world.discover(r#"sh -c 'cd "a b" && B=2 exec env C=3 ./server "x y"'"#);
    let expected = world.command("@HOME/bin/node --no-warnings '@HOME/work/a b/server' 'x y'");
    assert_eq!(runtime.argv, expected.command);
    assert_eq!(runtime.cwd, world.path("work/a b"));
    assert_eq!(["A", "B", "C"].map(|name| variable(&runtime, name).unwrap()), ["1", "2", "3"]);
    for line in
        ["/bin/sh -c 'node a | node b'", "/bin/sh -c 'node $(cat a)'", "/bin/sh -c 'exit 3'"]
    {
        assert_eq!(world.discover(line).argv, world.command(line).command);
    }
}

#[test]
fn pips_trampoline_leads_to_the_virtualenv() {
    let world = World::new();
    world.venv("my env");
    world
        .program("my env/bin/a", "#!/bin/sh\n'''exec' \"@HOME/my env/bin/python\" \"$0\" \"$@\"\n");
    assert_eq!(world.discover("'@HOME/my env/bin/a'").program, world.path("my env/bin/python"));
}

#[test]
fn the_environment_is_cut_down_and_keys_stay_private() {
    let mut world = World::new();
    world.file("ca.pem", "-----BEGIN CERTIFICATE-----");
    world.file("both.pem", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----");
    world.set("NODE_EXTRA_CA_CERTS", "@HOME/ca.pem");
    world.set("SSL_CERT_FILE", "@HOME/both.pem");
    world.set("SSL_CERT_DIR", "@HOME");
    world.set("CANARY", "secret");
    world.set("LC_ALL", "C");
    let runtime = world.discover("node");
    world.assert_reads(&runtime, "ca.pem", "both.pem");
    assert_eq!(variable(&runtime, "LC_ALL"), Some("C"));
    assert_eq!(variable(&runtime, "HOME"), world.private.home.to_str());
    assert_eq!(variable(&runtime, "CANARY").or(variable(&runtime, "SSL_CERT_FILE")), None);
}

#[test]
fn a_named_program_brings_its_helpers() {
    let mut world = World::new();
    world.program("conda/bin/git", BINARY);
    world.files("conda/conda-meta/history conda/libexec/git-core/git-gc conda/lib/libz.so");
    world.set("PATH", "@HOME/conda/bin");
    let (exec, read) = program_files("git".as_ref(), &world.inv).unwrap();
    assert!(["conda/bin", "conda/libexec"].iter().all(|name| exec.contains(&world.path(name))));
    assert!(read.contains(&world.path("conda/lib")));
    assert_eq!(program_files("missing".as_ref(), &world.inv), None);
}
