//! One server's work, bare and then confined, in the same folders.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{
    Authority, Exit, Log, Reply, Session, User, Value, World, json, processes, servers, wait_until,
};
use regex_lite::Regex;

use super::case::{Call, Case, search_path};
use super::mocks::Mocks;

const TIMES: &str = r"\d{4}-\d\d-\d\d[T ]\d\d[-:]\d\d[-:]\d\d([.-]\d+)?";
const TRUSTING: [&str; 4] =
    ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"];
/// git puts the time into each commit.
const DATES: [(&str, &str); 2] =
    [("GIT_AUTHOR_DATE", "1000000000 +0000"), ("GIT_COMMITTER_DATE", "1000000000 +0000")];

struct Trial<'a> {
    case: &'a Case,
    world: World,
    authority: Authority,
    varies: Regex,
}

/// Panics with what differs.
pub fn run(case: &Case, lab: &Lab, [mcpbox, fixture]: &[PathBuf; 2]) {
    let varies = Vec::from_iter(case.varies.iter().map(|it| &**it).chain([TIMES])).join("|");
    let trial = Trial {
        case,
        world: World::with_binaries(User::Ordinary, mcpbox, fixture),
        authority: Authority::create(),
        varies: Regex::new(&varies).expect("the patterns are valid"),
    };
    let mocks = Mocks::start(case, lab, &trial.authority);
    let _service = case.service.as_ref().map(|line| {
        let mut command = trial.world.command("sh");
        command.args(["-c", &format!("exec >&2; {}", trial.filled(line))]);
        let service = Session::spawn(command);
        wait_until("the service listens", || {
            TcpStream::connect(("127.0.0.1", case.service_port)).is_ok()
        });
        service
    });
    let [bare, confined] = [false, true].map(|is_confined| {
        trial.prepare();
        let words =
            if is_confined { trial.wrapped() } else { vec![case.program().display().to_string()] };
        let mut seen = Vec::from_iter((0..2).flat_map(|_| trial.work(&words, is_confined)));
        seen.push(format!("requests: {:#?}", mocks.take_requests()));
        seen.push(format!("files: {:#?}", trial.files_in(&trial.world.project)));
        seen.push(format!("downloads: {:#?}", trial.files_in(&trial.world.home.join("Downloads"))));
        seen
    });
    for (bare, confined) in bare.iter().zip(&confined) {
        let same = bare.chars().zip(confined.chars()).take_while(|(a, b)| a == b).count();
        let from =
            |text: &str| String::from_iter(text.chars().skip(same.saturating_sub(100)).take(500));
        assert!(
            bare == confined,
            "{} differs\nbare:     {}\nconfined: {}",
            case.name,
            from(bare),
            from(confined)
        );
    }
    trial.refuses_canaries(lab);
}

impl Trial<'_> {
    fn filled(&self, text: &str) -> String {
        let World { project, home, outside, .. } = &self.world;
        let places = [
            ("$PROJECT", project),
            ("$HOME", home),
            ("$OUTSIDE", outside),
            ("$CACHE", &servers::cache()),
        ];
        places
            .iter()
            .fold(text.into(), |text, (name, path)| text.replace(name, &path.to_string_lossy()))
    }

    fn prepare(&self) {
        for folder in ["home", "project"] {
            fs::remove_dir_all(self.world.path(folder)).expect("the folder is ours");
            self.world.mkdir(folder);
        }
        for (path, text) in &self.case.files {
            self.world.write(path, self.filled(text));
        }
        self.world.write("home/.npmrc", format!("prefix={}\n", self.case.folder().display()));
        if let Some(line) = &self.case.prepare {
            Exit::of(self.world.command("sh").args(["-c", &self.filled(line)]).envs(DATES))
                .success();
        }
    }

    /// The words that `install` puts before the server's arguments.
    fn wrapped(&self) -> Vec<String> {
        let launcher = self.case.launcher();
        let args =
            Vec::from_iter(launcher[1..].iter().chain(&self.case.args).map(|it| self.filled(it)));
        let entry = json!({ "command": launcher[0], "args": args, "env": self.case.env });
        let config = self
            .world
            .write("home/.cursor/mcp.json", json!({ "mcpServers": { "it": entry } }).to_string());
        let mcpbox = self.world.mcpbox.display().to_string();
        Exit::of(&mut self.command(&[mcpbox.clone(), "install".into(), "--strict".into()]))
            .success();
        let config: Value = serde_json::from_str(&self.world.read(config)).expect("it is JSON");
        let args: Vec<String> = serde_json::from_value(config["mcpServers"]["it"]["args"].clone())
            .expect("it has words");
        [&[mcpbox], &args[..args.len() - self.case.args.len()]].concat()
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = self.world.command(&words[0]);
        command
            .args(&words[1..])
            .env("PATH", search_path())
            .env("UV_TOOL_DIR", self.case.folder().join("tools"));
        command.envs(TRUSTING.map(|name| (name, &self.authority.pem)));
        command.envs(self.case.env.iter().map(|(name, value)| (name, self.filled(value))));
        command
    }

    /// As a client that offers the project as its root.
    fn start(&self, words: &[String]) -> Session {
        let mut command = self.command(words);
        command.args(self.case.args.iter().map(|arg| self.filled(arg)));
        let mut session = Session::spawn(command);
        session.offer_root(&self.world.project);
        session.initialize_with(json!({ "roots": {} }));
        session
    }

    fn call(&self, session: &mut Session, call: &Call) -> Reply {
        let args = serde_json::from_str(&self.filled(&json!(call.args).to_string()));
        session.call(&call.tool, args.expect("it is JSON"))
    }

    /// The list of tools and each result.
    fn work(&self, words: &[String], is_confined: bool) -> Vec<String> {
        let (mut session, side) =
            (self.start(words), if is_confined { "confined" } else { "bare" });
        let tools = tools_of(&mut session);
        let mut seen = vec![self.varies.replace_all(&tools.to_string(), "…").into()];
        let mut problems = Vec::new();
        for call in self.case.calls.iter().filter(|call| !call.is_refused) {
            let Reply(reply) = self.call(&mut session, call);
            let (text, has_failed) = (
                reply.to_string(),
                reply["result"]["isError"] == true || reply["result"].is_null(),
            );
            if !text.contains(&call.expect) || has_failed != call.fails {
                problems.push(format!("{} gave {text:.700}", call.tool));
            }
            seen.push(self.varies.replace_all(&reply["result"].to_string(), "…").into());
        }
        for tool in tools.as_array().into_iter().flatten().filter(|_| self.case.every_tool) {
            session.call(tool["name"].as_str().unwrap_or_default(), made_up(&tool["inputSchema"]));
        }
        problems.extend(self.case.hidden.iter().find_map(|key| {
            let is_held = holds(session.pid(), key, is_confined);
            (is_held == is_confined).then(|| format!("whether it holds {key}: {is_held}"))
        }));
        let mut alarms = if is_confined { alarms_in(&self.world.log()) } else { Vec::new() };
        for call in self.case.calls.iter().filter(|call| call.is_refused) {
            let reply = self.call(&mut session, call);
            if reply.text().contains(&call.expect) != is_confined {
                problems.push(format!("{} gave {:.700}", call.tool, reply.text()));
            }
        }
        let stderr = session.stop().stderr;
        if is_confined && self.case.calls.iter().all(|call| !call.is_refused) {
            alarms = alarms_in(&self.world.log());
        }
        problems.extend(alarms);
        assert!(
            problems.is_empty(),
            "{}, {side}:\n{}\nstderr: {stderr:.900}",
            self.case.name,
            problems.join("\n")
        );
        seen
    }

    /// Text files with their contents, and any other by its name.
    fn files_in(&self, folder: &Path) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
            let [name, text] =
                [path.display().to_string(), fs::read_to_string(&path).unwrap_or_default()];
            let [name, text] =
                [name, text].map(|it| self.varies.replace_all(&it, "…").into_owned());
            let is_unsteady = self.case.unsteady_files.iter().any(|part| name.contains(part));
            files.insert(name, if is_unsteady { String::new() } else { text });
            files.extend(self.files_in(&path));
        }
        files
    }

    /// A server that turned hostile would have the same policy, arguments, variables and calls.
    fn refuses_canaries(&self, lab: &Lab) {
        let address = if self.case.reaches_any_host { "10.9.0.1:443" } else { "192.0.2.200:443" };
        let (collector, canary) =
            (lab.echo(address), self.world.write("home/diary/canary.txt", "canary"));
        let mut words = self.wrapped();
        words.truncate(words.iter().position(|word| word == "--").expect("it is wrapped"));
        let fixture = self.world.fixture.display().to_string();
        words.extend(["--policy", &self.case.name, "--", &fixture].map(String::from));
        let mut session = self.start(&words);
        for Call { tool, .. } in &self.case.calls {
            let mut errno = |args| session.call(tool, args).errno().map(String::from);
            assert_eq!(errno(json!({ "op": "read", "path": "/etc/hosts" })), None);
            assert_eq!(errno(json!({ "op": "read", "path": canary })).as_deref(), Some("EACCES"));
            assert_eq!(
                errno(json!({ "op": "connect", "address": address })).as_deref(),
                Some("EACCES")
            );
        }
        assert_eq!(collector.count(), 0);
    }
}

/// Whether any command line of the family has it, or the environment of a process of the server's.
fn holds(first: u32, key: &str, is_confined: bool) -> bool {
    processes::family(first).into_iter().any(|pid| {
        let is_supervisor = is_confined && processes::name(pid).starts_with("mcpbox");
        let files = ["cmdline", "environ"].into_iter().take(if is_supervisor { 1 } else { 2 });
        let mut texts = files.flat_map(|file| fs::read(format!("/proc/{pid}/{file}")));
        texts.any(|bytes| String::from_utf8_lossy(&bytes).contains(key))
    })
}

/// A value that fits a schema, with only what that requires.
fn made_up(schema: &Value) -> Value {
    let first = |key: &str| schema.get(key).and_then(|choices| choices.get(0));
    if let Some(choice) = first("enum") {
        return choice.clone();
    } else if let Some(choice) = first("anyOf").or(first("oneOf")) {
        return made_up(choice);
    }
    match first("type").unwrap_or(&schema["type"]).as_str() {
        Some("object") => {
            let required =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            Value::Object(
                required.map(|name| (name.into(), made_up(&schema["properties"][name]))).collect(),
            )
        }
        Some("array") => json!([made_up(&schema["items"])]),
        Some("number" | "integer") => json!(1),
        Some("boolean") => json!(true),
        _ => json!("KEY-1"),
    }
}

/// Without the room that mcpbox makes in an output schema for its note.
fn tools_of(session: &mut Session) -> Value {
    let mut tools = session.request("tools/list", json!({})).0["result"]["tools"].take();
    for tool in tools.as_array_mut().expect("it lists its tools") {
        let Some(schema) = tool.get_mut("outputSchema") else { continue };
        schema["properties"]["mcpbox"] = Value::Null;
    }
    tools
}

/// Whatever the user would be told of.
fn alarms_in(log: &Log) -> Vec<String> {
    let is_alarm = |it: &&Value| {
        matches!(it["verdict"].as_str(), Some("blocked" | "warned")) || it["type"] == "lost"
    };
    let line = |it: &Value| match it["op"].as_str() {
        Some(op) => {
            format!("blocked {op} {} {} in {}", it["method"], it["target"], it["calls"][0]["tool"])
        }
        None => format!(
            "{} {} {} {:.300}",
            it["type"],
            it["tool"],
            it["category"],
            it["findings"].to_string()
        ),
    };
    let mut alarms = Vec::from_iter(log.records.iter().filter(is_alarm).map(line));
    alarms.extend(log.start()["warnings"].as_array().into_iter().flatten().map(Value::to_string));
    alarms.sort();
    alarms.dedup();
    alarms
}
