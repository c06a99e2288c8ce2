//! A client's config, installed and uninstalled in memory. Nothing is run.

use std::path::Path;

use mcpbox_base::text::printable;

use super::{Target, inputs};
use crate::clients::config::parse;
use crate::clients::config::places::Place;
use crate::clients::install::backup::Record;
use crate::clients::install::checks::Checks;
use crate::clients::install::diff::diff;
use crate::clients::install::plan::Planner;

pub const CONFIG: Target = Target { name: "config", seeds, run };

fn seeds(folder: &Path) -> Vec<Vec<u8>> {
    std::fs::write(folder.join("mcpbox"), "").unwrap();
    inputs([
        r#"{"mcpServers":{"a":{"command":"a b","env":{"A":"1"}},"b":{"command":"b","args":null}}}"#,
        "\u{feff}{\r\n\t\"servers\": {\"a\": {\r\n\t\"command\": \"é\", // c\r\n\t},},\r\n}",
        r#"{"mcp":{"a":{"command":["bunx", /* c */ "a"]},"b":{"command":["mcpbox","exec","--","b"]}}}"#,
        r#"{"name":"p","mcpServers":["./a.mcpb",{"a":{"command":"a"},"b":{"command":"b"}}]}"#,
        r#"{"context_servers":{"a":{"command":{"path":"a","args":[ ]}}}}"#,
        "[mcp_servers]\na = { command = 'a' }\nb.command = \"b\" # c\n[mcp_servers.c]\ncommand = \"c\"\nargs = [\n  \"x\",\n]",
        "extensions:\n  a: &a\n    args:\n    - x # é\n    cmd: 'a' # c\n  b: *a\n  c: {<<: *a, cmd: c}\n",
        "mcpServers:\n  - command: a\n  - name: b\n    command: >-\n      b\n    args:\n  - {command: c, args: [1]}",
    ])
}

fn run(input: &[u8], folder: &Path) {
    let Ok(text) = str::from_utf8(input) else { return };
    // The paths that are looked at stay in the folder.
    let is_rooted =
        |word: &str| word.strip_prefix('/').is_some_and(|it| it.starts_with(char::is_alphabetic));
    if text.contains("..") || text.split(|c: char| !c.is_alphanumeric() && c != '/').any(is_rooted)
    {
        return;
    }
    let place =
        &Place { file: folder.join("config"), workspace: folder.into(), ..Place::default() };
    let document = match parse(&place.file, text.into()) {
        Ok(document) => document,
        Err(error) => return assert_eq!(printable(&error.to_string()), error.to_string()),
    };
    let (record, checks) = (&Record::default(), &Checks::default());
    let planner = Planner { document: &document, record, place, home: folder, checks };
    planner.uninstall();
    let mcpbox = &folder.join("mcpbox").to_string_lossy().into_owned();
    let installed = planner.install(mcpbox, &Default::default());
    let Some(edited) = &installed.edited else { return };
    diff("config", &document, edited);

    let again = Planner { document: edited, record: &installed.record, ..planner };
    let restored = again.uninstall().edited.expect("something was wrapped");
    assert_eq!(restored.text, text);
    let second = again.install(mcpbox, &Default::default()).edited;
    assert_eq!(second.as_ref().unwrap_or(edited).text, edited.text);
}
