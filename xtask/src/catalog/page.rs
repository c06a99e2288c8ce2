//! Writes the manual's page on the catalog, from the policies and their cases.

use std::fs;

use anyhow::{Context, Result};
use mcpbox_policy::builtin;
use toml::{Table, Value};

use super::case::{Case, repository};

const PAGE: &str = "docs/policy/catalog.md";
const HEADING: &str = "# The catalog

A server from one of these packages gets a least-privilege policy, with no step. `mcpbox policy show NAME` prints one,
with its reasons, and `mcpbox show ID` says what it comes to for your entry. A tool that a newer version adds gets the
policy's `[other_tools]`.

`cargo xtask catalog` checks each against the version below, and with `--docs` writes this page. A word in braces is what
that argument of a call names. The placeholders are [a policy's](reference.md#paths).

| Package and version tested | Policy | Reads | Changes | Reaches | Runs | Keys that it never holds |
|---|---|---|---|---|---|---|
";

pub fn write(cases: &[Case]) -> Result<()> {
    Ok(fs::write(repository().join(PAGE), text(cases)?)?)
}

fn text(cases: &[Case]) -> Result<String> {
    let mut text = HEADING.to_owned();
    for case in cases {
        let ((_, package, version), policies) = (case.parts(), with_bases(&case.name)?);
        let cells = ["read", "write", "connect", "exec"].map(|key| {
            let mut words = Vec::new();
            if key == "write" {
                policies.iter().for_each(|policy| collect(policy, "create", &mut words));
                words.iter_mut().for_each(|word| word.insert_str(0, "new files in "));
            }
            policies.iter().for_each(|policy| collect(policy, key, &mut words));
            if key == "connect" {
                let granting = credentials(&policies).filter(|(_, it)| it.get("grant").is_none());
                for (_, credential) in granting {
                    ["hosts", "default_hosts"]
                        .iter()
                        .for_each(|it| collect(credential, it, &mut words));
                }
                let mut rules = Vec::new();
                policies.iter().for_each(|policy| collect(policy, "http", &mut rules));
                words.extend((!rules.is_empty()).then(|| "by `http` rules".into()));
            }
            words.join(" ")
        });
        let hidden = credentials(&policies).filter(|(_, it)| it.get("held").is_none());
        let keys = Vec::from_iter(hidden.map(|(name, _)| format!("`{name}`"))).join(" ");
        text += &format!(
            "| `{package}` {version} | `{}` | {} | {keys} |\n",
            case.name,
            cells.join(" | ")
        );
    }
    Ok(text)
}

fn credentials(policies: &[Value]) -> impl Iterator<Item = (&String, &Value)> {
    policies.iter().filter_map(|policy| policy.get("credentials")?.as_table()).flatten()
}

fn with_bases(name: &str) -> Result<Vec<Value>> {
    let source = builtin::get(name).with_context(|| format!("there is no policy {name}"))?;
    let policy: Table = source.text().parse()?;
    let bases = policy.get("extends").and_then(Value::as_str).map(with_bases).transpose()?;
    Ok([vec![policy.into()], bases.unwrap_or_default()].concat())
}

/// The entries of `key`, in whichever section.
fn collect(value: &Value, key: &str, words: &mut Vec<String>) {
    for entry in value.get(key).and_then(Value::as_array).into_iter().flatten() {
        let bound = || Some(format!("{{{}}}", entry.get("arg")?.as_str()?));
        let word = entry.as_str().map(|it| it.trim_end_matches(":443").into()).or_else(bound);
        words.extend(word.map(|it| format!("`{it}`")).filter(|it| !words.contains(it)));
    }
    let tables = value.as_table().into_iter().flat_map(Table::values);
    tables.chain(value.as_array().into_iter().flatten()).for_each(|it| collect(it, key, words));
}

#[test]
fn each_policy_has_a_case_and_the_page_is_current() {
    let cases = Case::all().unwrap();
    let mut names = Vec::from_iter(builtin::names().filter(|name| builtin::is_in_catalog(name)));
    names.sort_unstable();
    assert_eq!(Vec::from_iter(cases.iter().map(|case| &*case.name)), names);
    for case in &cases {
        let (registry, name, _) = case.parts();
        let package = if registry == "npm" { format!("npm:{name}") } else { name.into() };
        assert_eq!(builtin::for_package(&package), Some(&*case.name));
    }
    let written = fs::read_to_string(repository().join(PAGE)).unwrap();
    assert!(written == text(&cases).unwrap(), "run `cargo xtask catalog --docs`");
}
