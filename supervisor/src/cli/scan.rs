//! `mcpbox scan`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::settings::{Settings, parse_duration};
use mcpbox_base::text::printable;
use mcpbox_inspect::acceptance;
use mcpbox_inspect::scan::catalog::{Catalog, Scanned, brief};
use mcpbox_inspect::scan::{Scanner, is_poisoned};
use mcpbox_policy::ToolRules;
use mcpbox_records::record::{Finding, Severity};
use serde::Serialize;
use serde_json::json;

use crate::gateway::survey::Survey;
use crate::policy_file::{self, Flags};
use crate::run::setup::{Request, Setup};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpbox scan --file tools.json\n  \
    mcpbox scan -- npx -y @modelcontextprotocol/server-memory")]
#[command(group = clap::ArgGroup::new("source").required(true).args(["file", "command"]))]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The policy that confines the server, and that may accept findings
    #[arg(long, value_name = "FILE|NAME")]
    policy: Option<String>,
    /// A saved tools/list result, or - for stdin
    #[arg(long, value_name = "TOOLS.json")]
    file: Option<PathBuf>,
    /// Also pass on this environment variable
    #[arg(long, value_name = "NAME", conflicts_with = "file")]
    env: Vec<String>,
    /// How long to wait for each of the server's answers
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = timeout)]
    timeout: Duration,
    /// The server's command. It is started confined, and no tool is called
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).filter(|time| !time.is_zero()).ok_or("write a time such as 30s or 2m")
}

#[derive(Serialize)]
struct Judged<'a> {
    kind: &'static str,
    name: &'a str,
    poisoned: bool,
    /// It is unmistakably so, and a run would hide it.
    hidden: bool,
    findings: Vec<Finding>,
    accepted: Vec<Finding>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let settings = Settings::load(&dirs)?;
    let (policy, catalog) = match &args.file {
        Some(path) => {
            let load = |choice| {
                let choice = super::policy::file_or_name(choice);
                policy_file::load(&dirs, Some(&choice), "", None, &Flags::default())
            };
            (args.policy.clone().map(load).transpose()?, read(path)?)
        }
        None => {
            let (command, policy) = (args.command.clone(), args.policy.clone());
            let setup = Setup::new(Request { command, policy, ..Request::default() })?;
            let (timeout, max_pages) = (args.timeout, settings.limits.pages);
            let (command, advice) = (&|| confined(&args), ": --timeout gives it longer");
            (Some(setup.policy), Survey { command, timeout, advice, max_pages }.run().0?)
        }
    };
    let rules = policy.map(|loaded| ToolRules::new(&loaded.policy));
    let scanned = catalog.scan(&Scanner::new(&settings.scan));
    let all: Vec<_> = scanned.into_iter().map(|one| judge(one, rules.as_ref())).collect();
    let poisoned = all.iter().filter(|one| one.poisoned).count();
    super::print(&if args.json {
        let report =
            json!({ "v": 1, "scanned": all.len(), "poisoned": poisoned, "definitions": all });
        mcpbox_base::text::printable_json(&report.to_string()) + "\n"
    } else {
        let details: String = all.iter().map(describe).collect();
        let plural = if all.len() == 1 { "" } else { "s" };
        format!("{details}{} definition{plural} scanned, {poisoned} poisoned\n", all.len())
    })?;
    Ok(ExitCode::from(u8::from(poisoned > 0)))
}

fn read(path: &Path) -> Result<Catalog> {
    if path == "-" {
        return Catalog::read("stdin", std::io::stdin().lock());
    }
    let name = printable(&path.to_string_lossy()).into_owned();
    Catalog::read(&name, File::open(path).with_context(|| format!("cannot read {name}"))?)
}

fn confined(args: &Args) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().context("cannot find mcpbox itself")?);
    command.args(["exec", "--survey"]);
    command.args(args.policy.iter().map(|policy| format!("--policy={policy}")));
    command.args(args.env.iter().map(|name| format!("--env={name}")));
    command.arg("--").args(&args.command);
    Ok(command)
}

fn judge<'a>(Scanned { kind, name, report }: Scanned<'a>, rules: Option<&ToolRules>) -> Judged<'a> {
    let accepts =
        |category: &str| rules.is_some_and(|it| it.accepts(section(kind, name), category));
    let hidden = !report.unmistakable.iter().all(|category| accepts(category));
    let (accepted, findings): (Vec<_>, Vec<_>) =
        report.findings.into_iter().partition(|finding| accepts(&finding.category));
    Judged { kind, name, poisoned: is_poisoned(&findings), hidden, findings, accepted }
}

/// The name under `[tools]` whose `accept` covers a definition.
fn section<'a>(kind: &'a str, name: &'a str) -> &'a str {
    if kind == "instructions" { kind } else { name }
}

fn describe(one: &Judged) -> String {
    let verdict = match (one.findings.first(), one.accepted.first()) {
        _ if one.poisoned => "POISONED",
        (_, Some(_)) => "accepted",
        (Some(_), None) => "doubtful",
        (None, None) => return String::new(),
    };
    let mut text = format!("{verdict} {} {}", one.kind, brief(one.name)).trim_end().to_owned();
    for (findings, note) in [(&one.findings, ""), (&one.accepted, " (accepted)")] {
        for Finding { category, severity, field, excerpt } in findings {
            let severity = format!("{severity:?}").to_lowercase();
            text += &format!("\n  {severity:8} {category} in {field}{note}\n           {excerpt}");
        }
    }
    if one.poisoned {
        let severe = one.findings.iter().filter(|finding| finding.severity >= Severity::High);
        let categories: BTreeSet<_> = severe.map(|finding| finding.category.clone()).collect();
        let [header, key] =
            acceptance(&brief(section(one.kind, one.name)), &Vec::from_iter(categories));
        let disposition = if one.hidden { "hides it" } else { "records this, and lets it through" };
        text += &format!(
            "\n  A run {disposition}. If you have read it and trust it, add this to the server's policy:\
             \n    {header}\n    {key}"
        );
    }
    text + "\n\n"
}
