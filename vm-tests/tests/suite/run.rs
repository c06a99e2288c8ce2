//! Runs a table of cases against one server. Each step is checked in what the server saw, in the
//! files, in the call's result, in the log, and against `mcpbox policy explain`.

use std::collections::HashMap;
use std::fs;
use std::panic::Location;
use std::path::{Path, PathBuf};

use mcpbox_testkit::{Log, Session, Value, World, json};

use crate::action::Action;
use crate::setup::{Setup, in_guest};
use crate::snapshot::{Facts, Snapshot};

/// What must become of a step. A rule is matched by a part of its name.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Allowed,
    Blocked(&'static str),
    Audited(&'static str),
    /// With this errno, which is not mcpbox's doing.
    Failed(&'static str),
}

pub struct Run<'a> {
    pub setup: Setup,
    pub world: &'a World,
    pub session: Session,
    /// The client's roots, as `policy explain` must be told them.
    pub roots: Vec<PathBuf>,
    command: Vec<PathBuf>,
    call: (String, Value),
    steps: Vec<Step>,
    records: Vec<(&'static Location<'static>, Value)>,
    failures: Vec<String>,
}

/// A step that has been taken, and whose record is still to be checked.
struct Step {
    label: String,
    verdict: Verdict,
    call: u64,
    op: &'static str,
    paths: Vec<PathBuf>,
    /// The kernel makes up a name for such a file.
    nameless: bool,
}

/// Makes files that each hold their own name, and folders for the names that end in `/`.
pub fn make(setup: Setup, world: &World, names: &str) {
    for name in names.split_whitespace() {
        let path = if name.ends_with('/') { world.mkdir(name) } else { world.write(name, name) };
        setup.give_to_server(world, &path);
    }
}

impl<'a> Run<'a> {
    pub fn start(setup: Setup, world: &'a World, policy: &str) -> Self {
        let mut run = Self::spawn(setup, world, policy, &[]);
        run.session.initialize();
        run
    }

    /// Starts the fixture with `args`, which are paths, and does not shake hands.
    pub fn spawn(setup: Setup, world: &'a World, policy: &str, args: &[&str]) -> Self {
        let mut command = vec![world.fixture.clone()];
        command.extend(args.iter().map(|arg| world.path(arg)));
        let session = setup.exec(world).policy(policy).spawn(&command);
        let (roots, call, steps, records, failures) = Default::default();
        Self { setup, world, session, roots, command, call, steps, records, failures }
    }

    pub fn make(&mut self, names: &str) -> &mut Self {
        make(self.setup, self.world, names);
        self
    }

    pub fn symlink(&mut self, link: &str, to: &str) -> &mut Self {
        std::os::unix::fs::symlink(self.world.path(to), self.world.path(link)).unwrap();
        self.setup.give_to_server(self.world, &self.world.path(link));
        self
    }

    /// Each step from here on is a call of `tool` whose argument `path` names this file.
    pub fn calling(&mut self, tool: &str, path: &str) -> &mut Self {
        self.calling_with(tool, json!({ "path": self.world.path(path) }))
    }

    /// The same, with any arguments. `TOP` in them stands for the top of the world.
    pub fn calling_with(&mut self, tool: &str, arguments: Value) -> &mut Self {
        let top = self.world.project.parent().unwrap().to_str().unwrap();
        let arguments = serde_json::from_str(&arguments.to_string().replace("TOP", top)).unwrap();
        self.call = (tool.to_owned(), arguments);
        self
    }

    #[track_caller]
    pub fn allows(&mut self, action: Action) -> &mut Self {
        self.step(action, Verdict::Allowed)
    }

    /// For want of a grant.
    #[track_caller]
    pub fn blocks(&mut self, action: Action) -> &mut Self {
        self.blocks_by("no-grant", action)
    }

    #[track_caller]
    pub fn blocks_by(&mut self, rule: &'static str, action: Action) -> &mut Self {
        self.step(action, Verdict::Blocked(rule))
    }

    #[track_caller]
    pub fn audits(&mut self, rule: &'static str, action: Action) -> &mut Self {
        self.step(action, Verdict::Audited(rule))
    }

    #[track_caller]
    pub fn fails(&mut self, errno: &'static str, action: Action) -> &mut Self {
        self.step(action, Verdict::Failed(errno))
    }

    /// Notes a failure, and lets the rest of the table run.
    #[track_caller]
    pub fn check(&mut self, holds: bool, what: impl std::fmt::Debug) -> &mut Self {
        if !holds {
            self.failures.push(format!("{}: {what:?}", Location::caller()));
        }
        self
    }

    /// Begins one call that makes all of these requests.
    pub fn begin(&mut self, requests: &[Value]) -> u64 {
        let (tool, mut arguments) = self.call.clone();
        arguments["op"] = "sequence".into();
        arguments["ops"] = requests.into();
        self.session.begin_call(&tool, arguments)
    }

    /// Takes all of these actions in one call, and returns each one's errno, or `ok`.
    pub fn in_one_call(&mut self, actions: &[Action]) -> Vec<String> {
        let id = self.begin(&self.requests(actions));
        self.outcomes_of(id)
    }

    /// Begins a call that waits for `session.release(name)`, and then takes these actions.
    pub fn hold(&mut self, name: &str, actions: &[Action]) -> u64 {
        let wait = vec![json!({ "op": "wait", "name": name })];
        let id = self.begin(&[wait, self.requests(actions)].concat());
        self.session.reached(name);
        id
    }

    /// Lets a call that was held go on, and returns how its actions ended.
    pub fn release(&mut self, name: &str, id: u64) -> Vec<String> {
        self.session.release(name);
        self.outcomes_of(id).split_off(1)
    }

    pub fn outcomes_of(&mut self, id: u64) -> Vec<String> {
        outcomes(self.session.reply(id).value())
    }

    /// Takes the actions while the server answers `method`, which is not a call.
    pub fn outside_calls(&mut self, method: &str, actions: &[Action]) -> Vec<String> {
        let sequence = json!({ "op": "sequence", "ops": self.requests(actions) });
        let reply = self
            .session
            .request(method, json!({ "protocolVersion": "2025-06-18", "do": sequence }));
        outcomes(&reply.0["result"]["done"]["value"])
    }

    pub fn requests(&self, actions: &[Action]) -> Vec<Value> {
        actions.iter().map(|action| action.request(self.world)).collect()
    }

    /// The log must come to hold a record with these fields. `ids` stands for its calls' ids.
    #[track_caller]
    pub fn records(&mut self, mut fields: Value) -> &mut Self {
        if let Some(target) = fields["target"].as_str() {
            fields["target"] = json!(self.world.path(target));
        }
        self.records.push((Location::caller(), fields));
        self
    }

    #[track_caller]
    fn step(&mut self, action: Action, verdict: Verdict) -> &mut Self {
        let world = self.world;
        let label = format!("{}: {action:?} in {}", Location::caller(), self.call.0);
        let (op, paths) = action.record(world);
        let mut wrong = Vec::new();
        wrong.extend(self.explain_disagrees(action, verdict));

        let (before, first) = (Snapshot::of(world, &paths), Facts::of(&paths[0]));
        let id = self.begin(&[action.request(world)]);
        let reply = self.session.reply(id);
        let outcome = outcomes(reply.value()).remove(0);
        let wanted: &[&str] = match &verdict {
            Verdict::Allowed | Verdict::Audited(_) => &["ok"],
            // Landlock's own answer when a file would gain rights by moving.
            Verdict::Blocked(_) if !self.setup.has_gate() && paths.len() == 2 => {
                &["EACCES", "EXDEV"]
            }
            Verdict::Blocked(_) => &["EACCES"],
            Verdict::Failed(errno) => std::slice::from_ref(errno),
        };
        if !wanted.contains(&&*outcome) {
            wrong.push(format!("the server got {outcome}, not {}", wanted[0]));
        } else if outcome == "ok" && !action.took_effect(world, first, &reply.value()[0]["value"]) {
            wrong.push(format!("it had no effect: {}", reply.value()));
        } else if outcome != "ok" && before != Snapshot::of(world, &paths) {
            wrong.push(format!("it changed the files from {before:?}"));
        } else if self.setup.has_gate() {
            if reply.blocked().is_some() != matches!(verdict, Verdict::Blocked(_)) {
                wrong.push(format!("the result's note is {:?}", reply.blocked()));
            }
            let nameless = matches!(action.plain(), Action::CreateNameless(_));
            self.steps.push(Step { label: label.clone(), verdict, call: id, op, paths, nameless });
        }
        self.failures.extend(wrong.into_iter().map(|wrong| format!("{label}: {wrong}")));
        self
    }

    /// Its answers depend on neither engine nor kernel, so one setup asks, on the host.
    fn explain_disagrees(&self, action: Action, verdict: Verdict) -> Option<String> {
        let (word, rule) = match verdict {
            _ if self.setup != Setup::BrokerUser || in_guest() => return None,
            // Only a launch makes these links.
            Verdict::Blocked("home-link") => return None,
            Verdict::Allowed => ("allowed", ""),
            Verdict::Blocked(rule) => ("blocked", rule),
            Verdict::Audited(rule) => ("audited", rule),
            Verdict::Failed(_) => return None,
        };
        let text = |path: &Path| path.to_str().unwrap().to_owned();
        let (op, paths) = action.record(self.world);
        let mut targets: Vec<_> = paths.iter().map(|path| text(path)).collect();
        match action.plain() {
            Action::Mkdir(_) => targets[0].push('/'),
            // The command has no way to ask about these.
            Action::CreateNameless(_) | Action::Symlink(..) | Action::Mkfifo(_) => return None,
            Action::Exchange(..) => return None,
            _ if paths[0].starts_with("/proc") => return None,
            _ => {}
        }
        if let Action::Spelled(spelling, _) = action {
            targets[0] = spelling.to_owned();
        }
        let mut command = self.world.command(&self.world.mcpbox);
        command.args(["policy", "explain"]).arg(self.world.path("policy.toml"));
        command.args(["--tool", &self.call.0, "--args", &self.call.1.to_string()]);
        command.args(self.roots.iter().flat_map(|root| ["--root".to_owned(), text(root)]));
        let answer = command.arg(op).args(targets).arg("--").args(&self.command).output().unwrap();
        let said =
            String::from_utf8_lossy(&answer.stdout) + String::from_utf8_lossy(&answer.stderr);
        let agrees =
            said.starts_with(word) && said.lines().nth(1).is_some_and(|it| it.contains(rule));
        (!agrees).then(|| format!("policy explain says {said:?}"))
    }

    /// Ends the server, and fails with every step that went wrong.
    #[track_caller]
    pub fn finish(mut self) -> Log {
        let stderr = self.session.finish().stderr;
        let log = self.setup.log(self.world);
        let mut by_call: HashMap<_, Vec<_>> = HashMap::new();
        for record in log.records.iter().filter(|record| record["op"].is_string()) {
            by_call.entry(record["calls"][0]["id"].as_u64()).or_default().push(record);
        }
        for step in &self.steps {
            let records = by_call.remove(&Some(step.call)).unwrap_or_default();
            if !step.is_recorded_in(&records) {
                let brief = |record: &&Value| {
                    ["verdict", "op", "target", "to", "rule", "errno"]
                        .map(|key| record[key].as_str().unwrap_or_default())
                        .join(" ")
                };
                let records: Vec<_> = records.iter().map(brief).collect();
                self.failures.push(format!(
                    "{}: not recorded as {:?}: {records:?}",
                    step.label, step.verdict
                ));
            }
        }
        for (place, fields) in &self.records {
            if !log.records.iter().any(|record| has_fields(record, fields)) {
                self.failures.push(format!("{place}: no record has {fields}"));
            }
        }
        let count = self.failures.len();
        assert!(count == 0, "{count} failures:\n{}\n{stderr}", self.failures.join("\n"));
        log
    }
}

impl Step {
    fn is_recorded_in(&self, records: &[&Value]) -> bool {
        let names = |record: &Value, key, path: Option<&PathBuf>| match (record[key].as_str(), path)
        {
            (Some(name), Some(path)) if self.nameless => Path::new(name).starts_with(path),
            (name, path) => name.map(Path::new) == path.map(PathBuf::as_path),
        };
        let mut own = records.iter().filter(|record| {
            record["op"] == self.op
                && names(record, "target", self.paths.first())
                && names(record, "to", self.paths.get(1))
                && record["attribution"] == "exact"
        });
        let by = |record: &Value, rule| record["rule"].as_str().is_some_and(|it| it.contains(rule));
        match self.verdict {
            // Use of the runtime is only counted.
            Verdict::Allowed if self.is_runtime() => true,
            Verdict::Allowed => own.any(|record| record["verdict"] == "allowed"),
            Verdict::Blocked(rule) => own.any(|it| it["verdict"] == "blocked" && by(it, rule)),
            Verdict::Audited(rule) => own.any(|it| it["verdict"] == "audited" && by(it, rule)),
            Verdict::Failed(_) => records.iter().all(|record| record["verdict"] != "blocked"),
        }
    }

    fn is_runtime(&self) -> bool {
        let in_state = |path: &PathBuf| path.iter().any(|name| name == "state");
        self.paths
            .iter()
            .all(|path| path.starts_with("/proc") || path.starts_with("/dev") || in_state(path))
    }
}

fn has_fields(record: &Value, fields: &Value) -> bool {
    let ids = || record["calls"].as_array().into_iter().flatten().map(|call| call["id"].clone());
    fields.as_object().unwrap().iter().all(|(key, value)| match &**key {
        "ids" => ids().collect::<Value>() == *value,
        _ => record[key] == *value,
    })
}

/// Each errno of a sequence of operations, or `ok`.
pub fn outcomes(reports: &Value) -> Vec<String> {
    let outcome = |report: &Value| match report.get("value") {
        Some(_) => "ok".to_owned(),
        None => report["errno"].as_str().map_or_else(|| report.to_string(), str::to_owned),
    };
    reports.as_array().unwrap().iter().map(outcome).collect()
}

/// Copies a program that does nothing and succeeds.
pub fn install_program(setup: Setup, world: &World, path: &str) {
    setup.give_to_server(world, &world.program(path, fs::read("/bin/true").unwrap()));
}
