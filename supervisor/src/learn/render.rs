//! Prints the draft. A server's text is only ever inside a quoted string, on one line.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mcpbox_base::text::{exact_glob, printable};
use mcpbox_decide::net::IpNet;
use mcpbox_policy::builtin;

use super::draft::{Draft, Scope, Section, implied_programs};
use super::history::History;
use super::machine::{Machine, is_garbled};
use super::need::Key;
use super::review::Review;
use super::work::Tally;

const WIDTH: usize = 100;
const MAX_SHOWN: usize = 200;
const MAX_NAMES: usize = 20;
const MAX_PATTERN: usize = 128;

pub fn heading(server: &str, history: &History, tally: &Tally) -> String {
    let runs = count(history.runs.len() as u64, "run");
    let calls = count(tally.tools.values().map(|tool| tool.calls).sum(), "call");
    let mut text = format!(
        "# Learned from {calls} in {runs} of {}, last started as\n#   {}\n\
         # It grants what the server did, wanted or not, so read it before you use it.\n\
         # A grant with `arg` gives a call only what that argument names, within `under`.\n",
        shown(server),
        shown(&history.latest.command.join(" ")),
    );
    let mut note =
        |applies: bool, note: String| text.extend(applies.then(|| format!("# {note}\n")));
    let left_out = &history.left_out;
    let (lost, damaged) = (count(tally.lost, "record"), count(tally.damaged, "line"));
    note(tally.lost > 0, format!("Grants may be missing: the logs lost {lost}."));
    note(tally.damaged > 0, format!("Grants may be missing: {damaged} could not be read."));
    let (runs, logs) = (count(left_out.unrecorded, "run"), count(left_out.unreadable, "log"));
    note(left_out.unrecorded > 0, format!("Left out: {runs} with no recorder."));
    note(left_out.unreadable > 0, format!("Left out: {logs} that this mcpbox cannot read."));
    for (run, command) in left_out.namesakes.values().take(MAX_NAMES) {
        let command = shown(&command.join(" "));
        note(true, format!("Left out: another program with this ID, in run {run}: {command}"));
    }
    let clash = "A policy that is installed for the ID applies to both: give each its own --name.";
    note(!left_out.namesakes.is_empty(), clash.into());
    let is_own = |name: &&String| builtin::get(name).is_none();
    for policy in history.policies.iter().filter(is_own).take(MAX_NAMES) {
        note(
            true,
            format!("Not carried over: settings, tool rules and `deny` of {}.", shown(policy)),
        );
    }
    text
}

pub fn grants(draft: &Draft, machine: &Machine, tally: &Tally) -> String {
    let mut text = "version = 1\n".to_owned();
    let empty = Section::default();
    let lifelong = draft.sections.get(&Scope::Server).unwrap_or(&empty);
    let mut add = |comment: &str, header: &str, body: String| {
        text.extend((!body.is_empty()).then(|| format!("\n# {comment}\n[{header}]\n{body}")));
    };
    for own in &draft.credentials {
        let lists = [
            ("hosts", &own.hosts),
            ("header", &own.header),
            ("query", &own.query),
            ("option", &own.option),
        ];
        let lists = lists
            .map(|(key, values)| list(key, &Vec::from_iter(values.iter().map(|it| quoted(it)))));
        let when = if draft.idle_keys.contains(&own.name) { "when = \"always\"\n" } else { "" };
        add(
            "The server gets a placeholder for this key.",
            &format!("credentials.{}", key(&own.name)),
            lists.concat() + when,
        );
    }
    add(
        "For the server's whole life.",
        "server",
        section(lifelong, &empty, machine) + &server(draft, machine),
    );
    let mut idle: BTreeSet<_> =
        tally.tools.iter().filter(|it| it.1.calls > 0).map(|it| it.0).collect();
    for (scope, own) in &draft.sections {
        let body = section(own, lifelong, machine);
        match scope {
            Scope::Server => {}
            Scope::Startup => add(
                "While the server starts, when it may also load a file that it has saved.",
                "startup",
                body,
            ),
            Scope::Tool(_) if body.is_empty() => {}
            Scope::Tool(tool) => {
                idle.remove(tool);
                let calls = tally.tools.get(tool).map_or(0, |it| it.calls);
                let mut comment = count(calls, "call") + ".";
                if own.is_guessed {
                    comment += "\n# Calls overlapped, so some of this may be another tool's.";
                }
                add(&comment, &format!("tools.{}", key(&exact_glob(tool))), body);
            }
        }
    }
    text += "\n# A tool with no section gets only the runtime and [server].\n";
    text + &names("Of those, these were called", idle)
}

pub fn declined(review: &Review, tally: &Tally) -> String {
    let refused = tally.tools.iter().filter(|it| it.1.refused > 0).map(|it| it.0).collect();
    let mut text = names("Refused calls taught nothing, and no rule here refuses them", refused);
    for (heading, list) in &review.lists {
        text += &format!("\n# {heading}:\n");
        text.extend(list.lines.iter().map(|line| format!("#   {line}\n")));
        text.extend(list.has_more.then_some("#   and more, which `mcpbox log` shows\n"));
    }
    text
}

/// Leaves out what `lifelong`, or a wider grant of the section's own, gives already.
fn section(own: &Section, lifelong: &Section, machine: &Machine) -> String {
    let mut text = String::new();
    for key in [Key::Read, Key::Write, Key::Exec, Key::Connect, Key::Listen] {
        let mut entries = Vec::new();
        for ((_, arg), targets) in own.grants.iter().filter(|((its, _), _)| *its == key) {
            let mut wider = vec![(lifelong, key, None)];
            wider.extend(arg.is_some().then_some((own, key, None)));
            if key == Key::Read {
                wider.extend(
                    [(lifelong, None), (own, None), (own, arg.clone())]
                        .map(|(section, arg)| (section, Key::Write, arg)),
                );
            }
            let wider: Vec<_> = (wider.into_iter())
                .filter_map(|(section, key, arg)| {
                    Some((arg.is_some(), section.grants.get(&(key, arg))?))
                })
                .collect();
            let implied = (key == Key::Exec).then(|| implied_programs(&targets.paths, machine));
            let is_given = |path: &&PathBuf| {
                let is_base = arg.is_some() && targets.paths.exact.contains(*path);
                implied.as_ref().is_some_and(|implied| implied.contains(path))
                    || wider.iter().any(|(is_bound, other)| match is_base && *is_bound {
                        true => other.paths.exact.contains(*path),
                        false => other.paths.covers(path),
                    })
            };
            let paths = targets.paths.iter().filter(|path| !is_given(path));
            let endpoints = (targets.endpoints.iter())
                .filter(|it| !wider.iter().any(|(_, other)| other.endpoints.contains(*it)));
            let values = paths.filter_map(|path| machine.spell(path)).chain(endpoints.cloned());
            let mut seen = BTreeSet::new();
            let values = values.filter(|value| seen.insert(value.clone()));
            let values: Vec<_> = values.map(|value| quoted(&value)).collect();
            match (arg, &values[..]) {
                (None, _) | (_, []) => entries.extend(values),
                (Some(arg), [one]) => entries.push(bound(arg, one)),
                (Some(arg), _) => entries.push(bound(arg, &array(&values, "    ", 30))),
            }
        }
        text += &list(key.name(), &entries);
    }
    text + &list("http", &Vec::from_iter(own.http.iter().map(|rule| quoted(rule))))
}

fn bound(arg: &str, under: &str) -> String {
    format!("{{ arg = {}, under = {under} }}", quoted(arg))
}

/// The keys that only `[server]` has.
fn server(draft: &Draft, machine: &Machine) -> String {
    let mut text = String::new();
    let mut add = |comment: &str, key: &str, values: Vec<String>| {
        let values: Vec<_> = values.iter().map(|value| quoted(value)).collect();
        text.extend((!values.is_empty()).then(|| format!("# {comment}\n{}", list(key, &values))));
    };
    let ranges = draft.private_addresses.iter().map(|address| IpNet::from(*address).to_string());
    add("Granted names led to these addresses.", "private_ranges", ranges.collect());
    // Only a name can be denied in every project.
    let by_name = |path: String| match path.rsplit_once('/') {
        Some((_, name)) if path.starts_with("${project}") && !name.contains(['?', '[', '{']) => {
            format!("**/{name}")
        }
        _ => path,
    };
    let denied = draft.deny.iter().filter_map(|path| machine.spell(path)).map(by_name);
    add("These were blocked, and a grant here would open them.", "deny", denied.collect());
    add(
        "It was given these. The log cannot tell which it uses.",
        "env",
        draft.env.iter().cloned().collect(),
    );
    for (name, value) in &draft.set_env {
        text += &format!("set_env.{} = {}\n", key(name), quoted(value));
    }
    for name in &draft.masked_env {
        text += &format!("# set_env.{} = ...  The log hides its value: fill it in.\n", key(name));
    }
    text
}

fn list(key: &str, entries: &[String]) -> String {
    match entries {
        [] => String::new(),
        _ => format!("{key} = {}\n", array(entries, "", key.len() + 3)),
    }
}

/// On one line if that fits beside `taken` columns.
fn array(entries: &[String], indent: &str, taken: usize) -> String {
    let line = entries.join(", ");
    if (entries.len() == 1 || taken + line.len() + 2 <= WIDTH) && !line.contains('\n') {
        return format!("[{line}]");
    }
    let lines: String = entries.iter().map(|entry| format!("{indent}    {entry},\n")).collect();
    format!("[\n{lines}{indent}]")
}

fn names(what: &str, tools: BTreeSet<&String>) -> String {
    let mut names: Vec<_> = tools.iter().take(MAX_NAMES).map(|tool| shown(tool)).collect();
    names
        .extend((tools.len() > MAX_NAMES).then(|| format!("and {} more", tools.len() - MAX_NAMES)));
    if names.is_empty() { String::new() } else { format!("# {what}: {}.\n", names.join(", ")) }
}

/// Whether a section of this name would match this tool and no other.
pub fn can_name(tool: &str) -> bool {
    (1..=MAX_PATTERN).contains(&exact_glob(tool).len())
        && printable(tool) == tool
        && !is_garbled(tool)
}

fn key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.into() } else { quoted(name) }
}

/// A TOML string that is safe in a terminal.
fn quoted(text: &str) -> String {
    let escape = |character: char| match (character.to_string(), u32::from(character)) {
        (plain, _) if matches!(character, '"' | '\\') => format!("\\{plain}"),
        (plain, _) if printable(&plain) == plain => plain,
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// For a comment: quoted, and cut if it is long.
pub fn shown(text: &str) -> String {
    let start: String = text.chars().take(MAX_SHOWN).collect();
    quoted(&start) + if start.len() < text.len() { "..." } else { "" }
}

fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
