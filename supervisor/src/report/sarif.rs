//! A job's findings as SARIF 2.1.0, within what GitHub's code scanning takes.

use std::env;
use std::path::{Path, PathBuf};

use mcpbox_base::text::printable;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::VERSION;
use super::finding::{Concern, Finding};
use super::summary::{Listed, Summary};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn render(summary: &Summary) -> Value {
    let checkout = Checkout::from_env();
    let results = summary.findings.iter().map(|listed| result(listed, summary, &checkout));
    let unlisted = summary.unlisted.0.iter().map(|(concern, count)| {
        let text = format!("Another {count} {concern} are counted, and have no result.");
        json!({ "level": "warning", "message": { "text": text } })
    });
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "mcpbox",
                "semanticVersion": VERSION,
                "rules": Concern::ALL.map(rule),
            } },
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": unlisted.collect::<Value>(),
            }],
            "results": results.collect::<Value>(),
            "properties": { "job": printable(&summary.job), "counts": summary.counts },
        }],
    })
}

/// A level, a score out of 10, and what a reader should make of it.
fn rating(concern: Concern) -> (&'static str, &'static str, &'static str) {
    match concern {
        Concern::Blocked => (
            "error",
            "7.0",
            "It did not happen. Either the policy lacks a grant that the work needs, or the \
             server was tricked or is hostile.",
        ),
        Concern::Audited => {
            ("warning", "6.5", "It happened, and would be blocked if the policy were enforced.")
        }
        Concern::Poisoned => (
            "error",
            "8.5",
            "Its text seems written to steer the model. The scan is a heuristic, so read the text.",
        ),
        Concern::Changed => (
            "warning",
            "6.0",
            "A server can earn trust with one definition and then swap it. Review the change.",
        ),
        Concern::Lost => {
            ("warning", "4.0", "A log is damaged or unfinished, or could not keep every record.")
        }
        Concern::Unconfined => {
            ("error", "7.5", "It had every right of the job, and what it did is not recorded.")
        }
        Concern::Warned => {
            ("note", "3.0", "The policy only warns of this, or the host could not enforce it.")
        }
    }
}

fn rule(concern: Concern) -> Value {
    let ((level, score, help), meaning) = (rating(concern), concern.meaning());
    json!({
        "id": concern,
        "name": format!("{concern:?}"),
        "shortDescription": { "text": meaning },
        "fullDescription": { "text": format!("{meaning}. {help}") },
        "help": { "text": help },
        "defaultConfiguration": { "level": level },
        "properties": { "tags": ["security", "mcp"], "security-severity": score },
    })
}

fn result(Listed { finding, count }: &Listed, summary: &Summary, checkout: &Checkout) -> Value {
    let Finding { concern, server, action, subject, tool, .. } = finding;
    let policy = summary.servers.get(server).and_then(|server| server.policy.as_deref());
    let (file, line) = checkout.place(finding, policy);
    // Neither the job, nor where it was checked out, nor a rule's line makes a new alert.
    let identity =
        json!([concern, server, action, checkout.relative(subject).unwrap_or(subject), tool]);
    let fingerprint = hex::encode(&Sha256::digest(identity.to_string())[..16]);
    json!({
        "ruleId": concern,
        "ruleIndex": Concern::ALL.iter().position(|it| it == concern),
        "level": rating(*concern).0,
        "message": { "text": literal(&message(finding)) },
        "locations": [{ "physicalLocation": {
            "artifactLocation": {
                "uri": utf8_percent_encode(&file, IN_PATH).to_string(),
                "uriBaseId": "%SRCROOT%",
            },
            "region": { "startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2 },
        } }],
        // Code scanning reads this name alone. Its own would be the same for a whole line.
        "partialFingerprints": { "primaryLocationLineHash": format!("{fingerprint}:1") },
        "occurrenceCount": count.clamp(&1, &(i32::MAX as u64)),
        "properties": { "server": printable(server) },
    })
}

fn message(finding: &Finding) -> String {
    let Finding { concern, server, action, subject, detail, tool, rule, advice, fix } = finding;
    let server = if server.is_empty() { String::new() } else { format!("{server}: ") };
    let mut text = format!("{server}{concern} {action} \"{subject}\"");
    text.extend(tool.iter().map(|tool| format!(" in \"{tool}\"")));
    text.extend(detail.iter().map(|detail| format!(": {detail}")));
    text.extend(rule.iter().map(|rule| format!(" (rule {rule})")));
    text += &format!(". {advice}");
    text.extend(fix.iter().map(|fix| format!(" {fix}")));
    text
}

/// In a message, brackets make links and braces make placeholders.
fn literal(text: &str) -> String {
    let text = printable(text).replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    text.replace('{', "{{").replace('}', "}}")
}

/// Code scanning wants every result in a file of the repository.
struct Checkout {
    root: PathBuf,
    workflow: Option<String>,
}

impl Checkout {
    fn from_env() -> Self {
        let named =
            env::var_os("GITHUB_WORKSPACE").and_then(|it| Path::new(&it).canonicalize().ok());
        // OWNER/REPOSITORY/PATH@REF
        let workflow = env::var("GITHUB_WORKFLOW_REF")
            .ok()
            .and_then(|it| Some(it.splitn(3, '/').nth(2)?.split_once('@')?.0.to_owned()));
        Self { root: named.or_else(|| env::current_dir().ok()).unwrap_or_default(), workflow }
    }

    fn relative<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = Path::new(path);
        let inside = path.strip_prefix(&self.root).ok().filter(|_| path.is_absolute())?;
        inside.to_str().filter(|it| !it.is_empty() && !it.split('/').any(|part| part == ".."))
    }

    /// The rule's line, the policy, the workflow, or else the policy that could be written.
    fn place(&self, finding: &Finding, policy: Option<&str>) -> (String, u32) {
        let of_rule = || {
            let (file, line) = finding.rule.as_deref()?.rsplit_once(':')?;
            Some((self.relative(file)?.to_owned(), line.parse().ok().filter(|line| *line > 0)?))
        };
        of_rule().unwrap_or_else(|| {
            let policy = policy.and_then(|policy| self.relative(policy)).map(str::to_owned);
            let name = if finding.server.is_empty() { "mcpbox" } else { &finding.server };
            (policy.or_else(|| self.workflow.clone()).unwrap_or(format!("{name}.toml")), 1)
        })
    }
}
