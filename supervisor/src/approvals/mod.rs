//! What the user has allowed a server, beside its policy: one file of `[[grants]]` for each server.

pub mod offer;
pub mod pending;

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::file::{is_absent, read_trusted};
use mcpbox_base::text::{exact_glob, printable_json, shown_path};
use mcpbox_policy::{MAX_FILE_BYTES, NoFiles, Section, Source, read_policy};
use mcpbox_records::store::make_private_folder;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, Item, Table};

use crate::policy_file::Invalid;

const HEADING: &str =
    "# What `mcpbox allow` has granted. `mcpbox revoke` takes it back.\nversion = 1\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Read,
    Write,
    Exec,
    Connect,
    Listen,
    Http,
    Env,
}

/// One grant. Its value is spelled as in a policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Approval {
    pub key: Key,
    pub value: String,
    /// Only while this tool is called.
    pub tool: Option<String>,
}

impl Key {
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Write, Self::Exec, Self::Connect, Self::Listen, Self::Http, Self::Env];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Exec => "exec",
            Self::Connect => "connect",
            Self::Listen => "listen",
            Self::Http => "http",
            Self::Env => "env",
        }
    }

    pub fn is_of_files(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Exec)
    }
}

/// Safe to print, as the end of "let it …".
impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.key {
            Key::Read => "read",
            Key::Write => "read and change",
            Key::Exec => "run",
            Key::Connect => "connect to",
            Key::Listen => "listen on",
            Key::Http => "request",
            Key::Env => "have the variable",
        };
        let value = self.value.replace("$$", "$");
        let is_folder = self.key.is_of_files() && Path::new(&value).is_dir();
        write!(f, "{verb} {}{}", if is_folder { "all in " } else { "" }, quoted(&value))?;
        self.tool.iter().try_for_each(|tool| write!(f, " while {} is called", quoted(tool)))
    }
}

impl Approval {
    /// Whether `other` would add nothing to it.
    pub fn covers(&self, other: &Self) -> bool {
        let is_within = self.key.is_of_files() && Path::new(&other.value).starts_with(&self.value);
        (self.key == other.key || (self.key, other.key) == (Key::Write, Key::Read))
            && (self.tool.is_none() || self.tool == other.tool)
            && (self.value == other.value || is_within)
    }
}

pub fn listed(approvals: &[Approval]) -> String {
    Vec::from_iter(approvals.iter().map(Approval::to_string)).join(" and ")
}

/// A JSON string is also a TOML string. This one stays on its line, and hides nothing.
fn quoted(text: &str) -> String {
    let escape = |it: char| match it.len_utf16() {
        1 => printable_json(it.encode_utf8(&mut [0; 4])),
        _ if mcpbox_base::text::is_invisible(it) => format!("\\U{:08x}", u32::from(it)),
        _ => it.into(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

/// TOML that can be added to the end of any policy.
pub fn as_toml(approvals: &[Approval]) -> String {
    let groups = approvals.chunk_by(|a, b| (a.key, &a.tool) == (b.key, &b.tool)).map(|group| {
        let tool =
            group[0].tool.as_ref().map(|tool| format!("tool = {}\n", quoted(&exact_glob(tool))));
        let values = Vec::from_iter(group.iter().map(|it| quoted(&it.value))).join(", ");
        format!("[[grants]]\n{}{} = [{values}]", tool.unwrap_or_default(), group[0].key.name())
    });
    groups.collect::<Vec<_>>().join("\n")
}

/// The sections that these would add. `origin` is what records name as their rule.
pub fn sections_of(approvals: &[Approval], origin: &str, home: &Path) -> Result<Vec<Section>> {
    parse(Path::new(origin), format!("version = 1\n{}", as_toml(approvals)), home)
}

fn parse(path: &Path, text: String, home: &Path) -> Result<Vec<Section>> {
    let (policy, _) = read_policy(Source::new(path, text), home, &mut NoFiles).map_err(Invalid)?;
    // Only grants count, so that an approval can change nothing else about a policy.
    let granted = |Section { scope, read, write, exec, connect, listen, http, env, .. }| {
        let marked = Section { is_addition: true, is_approval: true, ..Section::default() };
        Section { scope, read, write, exec, connect, listen, http, env, ..marked }
    };
    Ok(policy.sections.into_iter().map(granted).collect())
}

pub struct Approvals {
    pub path: PathBuf,
    home: PathBuf,
}

impl Approvals {
    /// `key` stands for the server's ID and source together.
    pub fn of(dirs: &Dirs, key: &str) -> Self {
        Self {
            path: dirs.config.join("approvals").join(format!("{key}.toml")),
            home: dirs.home.clone(),
        }
    }

    pub fn sections(&self) -> Result<Vec<Section>> {
        parse(&self.path, self.text()?, &self.home)
    }

    /// A file that was begun by pasting a grant into it has no version yet.
    fn text(&self) -> Result<String> {
        if is_absent(&self.path) {
            return Ok(HEADING.into());
        }
        let text = read_trusted(&self.path, MAX_FILE_BYTES)?;
        let lacks_version = text.parse::<DocumentMut>().is_ok_and(|it| !it.contains_key("version"));
        Ok(if lacks_version { format!("version = 1\n{text}") } else { text })
    }

    pub fn add(&self, new: &[Approval]) -> Result<()> {
        self.change(|mut text| {
            for approval in new {
                let grant = as_toml(std::slice::from_ref(approval));
                if !text.contains(&format!("\n{grant}\n")) {
                    text = format!("{}\n\n{grant}\n", text.trim_end());
                }
            }
            Ok(text)
        })
    }

    /// Gives those that it removed.
    pub fn remove(&self, is_meant: impl Fn(&Approval) -> bool) -> Result<Vec<Approval>> {
        let mut removed = Vec::new();
        let mut prune = |table: &mut Table, tool: Option<String>| {
            for key in Key::ALL {
                let Some(list) = table.get_mut(key.name()).and_then(Item::as_array_mut) else {
                    continue;
                };
                list.retain(|value| {
                    let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
                    let approval =
                        Some(Approval { key, value, tool: tool.clone() }).filter(&is_meant);
                    approval.map(|approval| removed.push(approval)).is_none()
                });
                if list.is_empty() {
                    table.remove(key.name());
                }
            }
        };
        self.change(|text| {
            self.sections()?;
            let mut document: DocumentMut = text.parse()?;
            for (name, item) in document.iter_mut() {
                match item {
                    Item::ArrayOfTables(tables) => {
                        for table in tables.iter_mut() {
                            let tool = table
                                .get("tool")
                                .and_then(Item::as_str)
                                .map(|it| it.replace(['[', ']'], ""));
                            prune(table, tool);
                        }
                        tables.retain(|table| table.iter().any(|(key, _)| key != "tool"));
                    }
                    Item::Table(tools) if name == "tools" => {
                        for (tool, table) in tools.iter_mut() {
                            table
                                .as_table_mut()
                                .into_iter()
                                .for_each(|it| prune(it, Some(tool.to_string())));
                        }
                    }
                    Item::Table(table) => prune(table, None),
                    _ => {}
                }
            }
            Ok(document.to_string())
        })?;
        Ok(removed)
    }

    /// The file is replaced whole, and only by one that is valid.
    fn change(&self, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let write = || {
            let folder = self.path.parent().context("it has no folder")?;
            fs::create_dir_all(folder.parent().unwrap_or(folder))?;
            make_private_folder(folder)?;
            let lock = File::open(folder)?;
            lock.lock()?;
            let text = change(self.text()?)?;
            parse(&self.path, text.clone(), &self.home)?;
            // A dotfile manager's link stays one.
            let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
            let mut draft = NamedTempFile::new_in(real.parent().unwrap_or(folder))?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_data()?;
            draft.persist(real)?;
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot change {}", shown_path(&self.path)))
    }
}
