//! What a server can do, in plain words.

mod keys;

use anyhow::Result;
use mcpbox_base::settings::Settings;
use mcpbox_base::store::StoreFile;
use mcpbox_base::text::{cut, plural};
use mcpbox_decide::Mode;
use mcpbox_policy::{Action, Grant, Origin, PathSpec, Scope, Section, Sourced};
use mcpbox_runtimes::launcher::{Releases, update_notes};
use mcpbox_runtimes::private::Home;
use mcpbox_runtimes::system;
use mcpbox_sandbox::{paths, trial};
use serde::Serialize;

use crate::approvals::pending::ServerFile;
use crate::engine::Choice;
use crate::grants::network::of_entry;
use crate::grants::{Context, Grants, Role, is_of_default, places};
use crate::limits::{self, Wanted};
use crate::run::setup::Setup;

/// Of one right, on a screen. `--json` has them all.
const MAX_SHOWN: usize = 6;
pub const NOT_AUTO: &str =
    "every update waits for `mcpbox update`, since `auto` is false under [updates]";
const OTHER_TOOLS: &str = "during any other tool";
const BOTH: &str = "it can send the files that it is given to any public host";

#[derive(Serialize)]
pub struct Summary {
    v: u32,
    pub server: String,
    pub source: String,
    pub version: Option<String>,
    pub policy: String,
    pub mode: &'static str,
    pub rights: Vec<Right>,
    pub keys: Vec<keys::Key>,
    /// What is enforced: of processes, and of memory.
    pub limits: Vec<String>,
    /// Why, if it is.
    pub tainted: Option<String>,
    pub pending: Vec<Waiting>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Right {
    /// A policy's key, such as `read`.
    pub key: &'static str,
    pub targets: Vec<String>,
    /// Absent for the server's whole life.
    pub when: Option<String>,
    /// A policy's file or name, a flag, or `approval`.
    pub from: String,
}

#[derive(Serialize)]
pub struct Waiting {
    pub denial: String,
    pub what: String,
}

impl Summary {
    pub fn of(setup: &Setup, engine: Choice) -> Result<Self> {
        let (private, runtime) = setup.as_if_launched()?;
        let runtime = runtime.unwrap_or_else(|_| setup.system_runtime());
        let context = setup.context(&runtime, &private, Role::Server);
        let grants = Grants::new(context, true);
        let stored = std::fs::read(private.taint()).ok().filter(|cause| !cause.is_empty());
        let stored = stored.map(|cause| String::from_utf8_lossy(&cause).into_owned());
        let pending = StoreFile::<ServerFile>::of(setup.owner()).read()?.pending.into_iter();
        let is_gated =
            || !matches!(engine, Choice::None | Choice::Landlock) && trial::listener().is_ok();
        let mut summary = Self {
            v: 1,
            server: setup.identity.id.clone(),
            source: setup.identity.source.to_string(),
            version: runtime.inventory.of_server(&setup.identity).version(),
            policy: setup.policy.name.clone(),
            mode: if grants.rules.mode == Mode::Audit { "audit" } else { "enforce" },
            rights: Vec::new(),
            keys: keys::all(context, &grants, is_gated),
            limits: Vec::new(),
            tainted: stored.or(grants.taint.clone()).map(|cause| format!("it {cause}")),
            pending: pending.map(|it| Waiting { denial: it.id, what: it.what }).collect(),
            notes: setup.notes.iter().chain(&grants.notes).cloned().collect(),
        };
        if engine == Choice::None {
            summary.notes = vec!["it is not confined: only its messages are checked".into()];
            return Ok(summary);
        }
        summary.limits = Wanted::of(context.policy)
            .in_words(is_gated(), limits::Scope::is_possible().is_ok())
            .into();
        summary.notes.extend(
            crate::baseline::admit_packages(context.policy, &runtime.inventory)
                .err()
                .map(|it| it.to_string()),
        );
        if Releases::open(&setup.invocation, &private)
            .is_ok_and(|it| it.is_some_and(|it| it.can_change()))
        {
            let is_auto = Settings::load(&setup.dirs)?.updates.is_auto;
            summary.notes.extend((!is_auto).then(|| NOT_AUTO.into()));
            summary.notes.extend(update_notes(&private.launcher, &setup.identity.id));
        }
        for section in &context.policy.sections {
            summary.add_section(section, context, &grants);
        }
        for Sourced { value, origin } in &grants.api.permits {
            summary.add("connect", &None, &origin.source, vec![value.endpoint.to_string()]);
        }
        summary.notes.extend(summary.has_files_and_any_host().then(|| BOTH.into()));
        if private.home.is_dir() {
            let home = Home::of(&private, &setup.invocation, None);
            summary.notes.extend(home.link().warnings);
        }
        Ok(summary)
    }

    fn add(&mut self, key: &'static str, when: &Option<String>, from: &str, targets: Vec<String>) {
        let is_same = |it: &Right| it.key == key && it.when == *when && it.from == from;
        for target in targets {
            let at = self.rights.iter().position(is_same).unwrap_or_else(|| {
                let (when, from) = (when.clone(), from.into());
                self.rights.push(Right { key, targets: Vec::new(), when, from });
                self.rights.len() - 1
            });
            let known = &mut self.rights[at].targets;
            known.extend((!known.contains(&target)).then_some(target));
        }
    }

    fn add_section(&mut self, section: &Section, context: Context<'_>, grants: &Grants) {
        let when = match &section.scope {
            Scope::Server => None,
            Scope::Startup => Some("while it starts".into()),
            Scope::Tool(tool) => Some(format!("during {}", alternatives(tool.as_str()))),
            Scope::OtherTools => Some(OTHER_TOOLS.into()),
        };
        let is_tainted = self.tainted.is_some();
        let mut add = |key, when: &Option<String>, origin: &Origin, targets: Vec<String>| {
            let from = if section.is_approval { "approval" } else { &origin.source };
            self.add(key, when, from, targets);
        };
        for Sourced { value, origin } in &section.create {
            let folders = paths_of(value, "create", origin, context, grants);
            add(
                "write",
                &when,
                origin,
                folders.iter().map(|it| format!("new files in {it}")).collect(),
            );
        }
        for (key, list) in
            [("read", &section.read), ("write", &section.write), ("exec", &section.exec)]
        {
            for Sourced { value, origin } in list {
                let named = |spec: &PathSpec| paths_of(spec, key, origin, context, grants);
                add(key, &when, origin, bound(value, named));
            }
        }
        for Sourced { value, origin } in &section.connect {
            add("connect", &when, origin, bound(value, |it| vec![it.to_string()]));
        }
        for hosts in &section.connect_entry {
            let permits = of_entry(hosts, context, &grants.passed);
            add(
                "connect",
                &when,
                &hosts.origin,
                permits.iter().map(|it| it.endpoint.to_string()).collect(),
            );
        }
        for Sourced { value, origin } in
            section.connect_until_tainted.iter().filter(|_| !is_tainted)
        {
            add(
                "connect",
                &Some("until it holds something of yours".into()),
                origin,
                vec![value.to_string()],
            );
        }
        for Sourced { value, origin } in &section.listen {
            add("listen", &when, origin, vec![value.to_string()]);
        }
        for Sourced { value, origin } in
            section.http.iter().filter(|_| grants.api.unhidden.is_none())
        {
            add("http", &when, origin, vec![value.text.clone()]);
        }
        for Sourced { value, origin } in &section.env {
            add("env", &when, origin, vec![value.clone()]);
        }
        for Sourced { value, origin } in &section.deny {
            add("deny", &when, origin, paths_of(value, "deny", origin, context, grants));
        }
        for Sourced { value, origin } in &section.deny_names {
            add("deny", &when, origin, vec![format!("**/{value}")]);
        }
        if let Some(Sourced { value: action @ (Action::Deny | Action::Ask), origin }) =
            &section.action
        {
            let tool = if let Scope::Tool(tool) = &section.scope {
                tool.as_str()
            } else {
                "any other tool"
            };
            add(
                if *action == Action::Ask { "ask" } else { "refuse" },
                &None,
                origin,
                vec![tool.into()],
            );
        }
    }

    fn has_files_and_any_host(&self) -> bool {
        let is_open = |host: &String| host.ends_with("public") || host == "*";
        let lasts = |it: &&Right| !it.when.as_ref().is_some_and(|when| when.starts_with("until"));
        let mut hosts = self.rights.iter().filter(|it| it.key == "connect").filter(lasts);
        hosts.any(|it| it.targets.iter().any(is_open))
            && self.rights.iter().any(|it| matches!(it.key, "read" | "write"))
    }

    /// None is safe to print yet.
    pub fn lines(&self) -> Vec<String> {
        let version =
            self.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        let audit = if self.mode == "audit" {
            ", in audit mode: it is only recorded, not blocked"
        } else {
            ""
        };
        let mut lines = vec![format!(
            "{} ({}{version}), under the policy {}{audit}",
            self.server, self.source, self.policy
        )];
        for (key, title) in TITLES {
            let mut rights = self.rights.iter().filter(|right| right.key == key).peekable();
            if rights.peek().is_none()
                && matches!(key, "read" | "write" | "connect")
                && !self.rights.is_empty()
            {
                let reads_written = key == "read" && self.rights.iter().any(|it| it.key == "write");
                lines.push(format!(
                    "  {title:10} {}",
                    if reads_written { "what it changes" } else { "nothing" }
                ));
            }
            let count = self.rights.iter().filter(|right| right.key == key).count();
            let shown = if key == "http" { MAX_SHOWN } else { count };
            for (index, right) in rights.take(shown).enumerate() {
                let when = right
                    .when
                    .as_ref()
                    .map(|when| format!(", {}", cut(when, 100)))
                    .unwrap_or_default();
                let title = if index == 0 { title } else { "" };
                lines.push(format!(
                    "  {title:10} {}{when}  [{}]",
                    right.listed(MAX_SHOWN),
                    right.from
                ));
            }
            let more = count.saturating_sub(shown) as u64;
            lines.extend(
                (more > 0).then(|| format!("  {:10} and {}: --json", "", plural(more, "other"))),
            );
        }
        for (index, key) in self.keys.iter().enumerate() {
            lines.push(format!("  {:10} {}", if index == 0 { "Keys" } else { "" }, key.line()));
        }
        for (index, limit) in self.limits.iter().enumerate() {
            lines.push(format!("  {:10} {limit}", if index == 0 { "Limits" } else { "" }));
        }
        let taint = self.tainted.as_ref().map_or("no".into(), |cause| format!("yes: {cause}"));
        lines.push(format!("  {:10} {taint}", "Tainted"));
        for (index, Waiting { denial, what }) in
            self.pending.iter().rev().take(MAX_SHOWN).enumerate()
        {
            let (title, what) =
                (if index == 0 { "Denied" } else { "" }, what.lines().next().unwrap_or_default());
            lines.push(format!("  {title:10} {what}: mcpbox allow {denial}"));
        }
        let more = self.pending.len().saturating_sub(MAX_SHOWN) as u64;
        lines.extend(
            (more > 0).then(|| format!("  {:10} and {}: mcpbox allow", "", plural(more, "other"))),
        );
        lines.extend(self.notes.iter().map(|note| format!("  {:10} {note}", "Note")));
        lines
    }

    /// For `install`: one line, on files and hosts alone.
    pub fn short(&self) -> String {
        let part = |key, verb: &str| {
            let mut targets = Vec::new();
            for right in self.rights.iter().filter(|right| right.key == key) {
                let until = right
                    .when
                    .as_ref()
                    .filter(|when| when.starts_with("until") || *when == OTHER_TOOLS)
                    .map(|when| format!(" {when}"));
                let target = right.listed(2) + &until.unwrap_or_default();
                targets.extend((!targets.contains(&target)).then_some(target));
            }
            (!targets.is_empty()).then(|| format!("{verb} {}", cut(&targets.join(", and "), 160)))
        };
        let hosts = part("connect", "reaches").or(Some("reaches no host".into()));
        Vec::from_iter(
            [
                part("read", "reads"),
                part("write", "changes"),
                hosts,
                self.has_files_and_any_host().then(|| BOTH.into()),
            ]
            .into_iter()
            .flatten(),
        )
        .join("; ")
    }
}

/// A glob such as `{a,b}` in words.
fn alternatives(glob: &str) -> String {
    let inner = glob.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    inner
        .filter(|it| !it.contains(['{', '[', '\\']))
        .map_or(glob.into(), |it| it.replace(',', " or "))
}

const TITLES: [(&str, &str); 10] = [
    ("read", "Reads"),
    ("write", "Changes"),
    ("deny", "Never"),
    ("exec", "Runs"),
    ("connect", "Reaches"),
    ("http", "Requests"),
    ("listen", "Listens on"),
    ("env", "Variables"),
    ("ask", "Asks for"),
    ("refuse", "Refuses"),
];

impl Right {
    fn listed(&self, limit: usize) -> String {
        let shown = self.targets.iter().take(limit).map(|target| match &**target {
            "public" => "any public host",
            "*" => "any host",
            target => target,
        });
        let more = self.targets.len().checked_sub(limit).filter(|more| *more > 0);
        Vec::from_iter(shown).join(", ")
            + &more.map(|more| format!(" and {more} more")).unwrap_or_default()
    }
}

fn bound<T>(grant: &Grant<T>, named: impl Fn(&T) -> Vec<String>) -> Vec<String> {
    match grant {
        Grant::Plain(target) => named(target),
        Grant::Bound { under, .. } => {
            let under: Vec<_> = under.iter().flat_map(named).collect();
            Vec::from_iter(
                (!under.is_empty()).then(|| format!("what a call names in {}", under.join(" or "))),
            )
        }
    }
}

fn paths_of(
    spec: &PathSpec,
    key: &str,
    origin: &Origin,
    context: Context<'_>,
    grants: &Grants,
) -> Vec<String> {
    let is_default = is_of_default(origin);
    let shown = places::written(spec, context).into_iter().filter_map(|path| {
        let real = paths::resolve(&path)?;
        if key == "exec" && origin.built_in && (system::covers(&real) || !real.exists()) {
            return real.exists().then(|| "the system's programs".into());
        }
        (!is_default || !places::is_too_wide(&real, context))
            .then(|| path.to_string_lossy().into_owned())
    });
    let roots = |suffix: &str| format!("the client's roots{suffix}");
    match spec {
        PathSpec::Project { .. } if is_default && grants.passed.key.is_some() => Vec::new(),
        PathSpec::Project { suffix } => shown.chain([roots(suffix)]).collect(),
        PathSpec::Roots { suffix } => vec![roots(suffix)],
        PathSpec::Program(name) => vec![name.clone()],
        PathSpec::Package { .. } if key == "exec" => vec!["its own package's".into()],
        _ => shown.collect(),
    }
}
