//! Times calls that touch many files, and a browser's page load.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{Exit, Session, Value, World, json, lab};

use super::Bench;
use super::samples::{take_turns, timed};
use super::table::{self, Unit};
use super::wrapper::{Sandbox, Stage, Wrapper};
use crate::catalog::case::{Case, search_path};

const IN_A_FOLDER: usize = 100;
const BULK: usize = 20_000;
const SITE: &str = "docs.test";

struct Work {
    title: &'static str,
    /// The catalog's name for the server and its arguments, or else the fixture runs a shell line.
    server: Option<(&'static str, &'static [&'static str])>,
    /// How many there are in the project's `src`.
    files: usize,
    /// A shell line.
    prepare: &'static str,
    /// Gives the tool and its arguments, for the call of this number.
    call: fn(&World, usize) -> (&'static str, Value),
    expect: &'static str,
    /// The least that a call does.
    operations: &'static [(&'static str, usize)],
    rounds: usize,
}

const COPY: Work = Work {
    title: "",
    server: None,
    files: BULK,
    prepare: "",
    call: |_, _| ("", Value::Null),
    expect: r#""status":0"#,
    operations: &[("read", BULK), ("create", BULK), ("metadata", BULK)],
    rounds: 5,
};

const COPIES: [Work; 3] = [
    Work {
        title: "`tar -x` of 20,000 small files",
        prepare: "tar -cf src.tar src",
        call: |_, n| shell(format!("mkdir {n}; tar -xf src.tar -C {n}")),
        operations: &[("create", BULK), ("metadata", BULK)],
        ..COPY
    },
    Work { title: "`cp -a` of them", call: |_, n| shell(format!("cp -a src {n}")), ..COPY },
    Work { title: "`rsync -a` of them", call: |_, n| shell(format!("rsync -a src {n}")), ..COPY },
];

const REAL: [Work; 4] = [
    Work {
        title: "`git_status` on 20,000 files",
        server: Some(("mcp-server-git", &["--repository", "."])),
        files: 20_000,
        // git reads the files again as long as they are no older than its index.
        prepare: "sleep 1; git init -q; git add .; git -c user.name=T -c user.email=t@example.com \
                  -c gc.auto=0 commit -qm all",
        call: |world, _| ("git_status", json!({ "repo_path": world.project })),
        expect: "nothing to commit",
        operations: &[("read", 20_000 / IN_A_FOLDER)],
        rounds: 40,
    },
    Work {
        title: "`search_files` on 100,000 files",
        server: Some(("server-filesystem", &["."])),
        files: 100_000,
        prepare: "",
        call: |world, _| {
            ("search_files", json!({ "path": world.project, "pattern": "**/99999.js" }))
        },
        expect: "/99999.js",
        operations: &[("read", 100_000 / IN_A_FOLDER)],
        rounds: 3,
    },
    Work {
        title: "repomix on 2,000 files",
        server: Some(("repomix", &["--mcp"])),
        files: 2000,
        prepare: "git init -q",
        call: |world, _| ("pack_codebase", json!({ "directory": world.project })),
        expect: "2000",
        operations: &[("read", 2000)],
        rounds: 10,
    },
    Work {
        title: "A page load through Playwright",
        server: Some(("playwright-mcp", &["--executable-path", "/usr/bin/chromium", "--headless"])),
        files: 0,
        prepare: "",
        call: |_, n| ("browser_navigate", json!({ "url": format!("http://{SITE}/{n}") })),
        expect: "The page",
        operations: &[("send", 1)],
        rounds: 40,
    },
];

fn shell(line: String) -> (&'static str, Value) {
    ("exec", json!({ "argv": ["sh", "-ec", line] }))
}

pub fn measure_copies(bench: &Bench) -> Result<()> {
    let wrappers =
        [Wrapper::None, Wrapper::Control, Wrapper::Exec(Sandbox::Broker), Wrapper::Listener];
    COPIES.iter().try_for_each(|work| work.race(bench, &wrappers, None))
}

pub fn measure_servers(bench: &Bench) -> Result<()> {
    let wrappers = [Wrapper::None, Wrapper::Control, Wrapper::Exec(Sandbox::Broker)];
    let cases = Case::all()?;
    REAL.iter().try_for_each(|work| {
        let case = cases.iter().find(|case| work.server.is_some_and(|it| it.0 == case.name));
        case.context("the catalog lacks that server")?.install()?;
        let mut outcome = Ok(());
        lab::run(|lab| {
            lab.name(SITE, &["192.0.2.10"]);
            let _site = lab.stream("192.0.2.10:80", serve_site);
            outcome = work.race(bench, &wrappers, case);
        });
        outcome
    })
}

/// A page with 20 scripts, none of which may be cached.
fn serve_site(peer: &mut lab::Peer) -> std::io::Result<()> {
    let scripts = String::from_iter((0..20).map(|n| format!("<script src='/{n}.js'></script>")));
    let page = format!("<title>The page</title>{scripts}{}", "<p>A paragraph.".repeat(100));
    loop {
        let is_script = peer.read_head()?.contains(".js ");
        let (kind, body) = if is_script { ("javascript", "1") } else { ("html", &*page) };
        let head = format!("Content-Type: text/{kind}\r\nCache-Control: no-store");
        let response =
            format!("HTTP/1.1 200 OK\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        std::io::Write::write_all(peer, response.as_bytes())?;
    }
}

impl Work {
    fn race(&self, bench: &Bench, wrappers: &[Wrapper], case: Option<&Case>) -> Result<()> {
        let rounds = bench.rounds(self.rounds);
        println!("\n{}: {rounds} rounds\n", self.title);
        let start = |wrapper: &Wrapper| self.start(Stage::new(*wrapper, bench), case);
        let (mut servers, mut calls) = (Vec::from_iter(wrappers.iter().map(start)), 0);
        let mut time = |(session, stage): &mut (Session, Stage)| {
            calls += 1;
            let (tool, arguments) = (self.call)(&stage.world, calls);
            // The last call's files must not be written back during this one.
            crate::run(&mut Command::new("sync"))?;
            let (time, reply) = timed(|| session.call(tool, arguments));
            ensure!(reply.0.to_string().contains(self.expect), "wrong: {:.500}", reply.0);
            Ok(vec![time])
        };
        let warm_up = rounds.div_ceil(5);
        take_turns(&mut servers, warm_up, &mut time)?;
        let samples = take_turns(&mut servers, rounds, time)?;
        let in_all = self.operations.iter().map(|(op, count)| (*op, count * rounds));
        let (in_all, mut rows) = (Vec::from_iter(in_all), Vec::new());
        for ((session, stage), samples) in servers.into_iter().zip(samples) {
            session.stop();
            let project = stage.world.project.to_string_lossy();
            stage.check_operations(if self.files > 0 { &project } else { "" }, &in_all)?;
            rows.push((stage.name(), samples));
        }
        let floor = wrappers.iter().position(|it| *it == Wrapper::Listener);
        let bases = Vec::from_iter([("bare", 0)].into_iter().chain(floor.map(|at| ("floor", at))));
        table::print(&rows, Unit::Milli, &bases);
        Ok(())
    }

    fn start(&self, stage: Stage, case: Option<&Case>) -> (Session, Stage) {
        let world = &stage.world;
        for n in 0..self.files {
            let text = format!("export const value{n} = {n};\n");
            world.write(format!("project/src/{}/{n}.js", n / IN_A_FOLDER), text);
        }
        Exit::of(world.command("sh").args(["-ec", self.prepare])).success();
        let mut words: Vec<OsString> = match case {
            // The launcher finds the installed package, and mcpbox its built-in policy.
            Some(case) if stage.sandbox().is_some() => {
                case.launcher().into_iter().map(Into::into).collect()
            }
            Some(case) => vec![case.program().into()],
            None => vec![world.fixture.clone().into(), world.project.clone().into()],
        };
        words.extend(self.server.iter().flat_map(|(_, args)| *args).map(Into::into));
        let mut command = stage.command(&words);
        if let Some(folder) = case.map(Case::folder) {
            world.write("home/.npmrc", format!("prefix={}\n", folder.display()));
            command.env("PATH", search_path()).env("UV_TOOL_DIR", folder.join("tools"));
        }
        let mut session = Session::spawn(command);
        session.initialize();
        (session, stage)
    }
}
