//! A file of `vm-tests/catalog`. Its text may hold `$PROJECT`, `$HOME`, `$OUTSIDE` and `$CACHE`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};
use mcpbox_testkit::{SYSTEM_PATH, Value, servers};
use serde::Deserialize;

use crate::{cache, run};

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    /// The policy's, and the file's.
    #[serde(skip)]
    pub name: String,
    /// `npm:NAME@VERSION` or `pypi:NAME@VERSION`.
    pub package: String,
    /// Another Python package that it needs.
    with: Option<String>,
    /// Where the package has several.
    program: Option<String>,
    pub ci: bool,
    /// As in the entry of its README.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By a path that starts with `project` or `home`.
    pub files: BTreeMap<String, String>,
    /// A shell line that is run in the project.
    pub prepare: Option<String>,
    /// A shell line that serves on loopback, at that port.
    pub service: Option<String>,
    pub service_port: u16,
    /// Answers, by the start of the URL. `"$ID"` stands for a JSON-RPC request's.
    pub mocks: BTreeMap<String, String>,
    /// The keys that the server must not hold, and without which its mocks answer 401.
    pub hidden: Vec<String>,
    /// The origins of those that want no key.
    pub keyless: Vec<String>,
    /// Each tool is called too, with made-up arguments, to show that its `http` rules are enough.
    pub every_tool: bool,
    pub calls: Vec<Call>,
    /// Patterns for what differs between any two runs.
    pub varies: Vec<String>,
    /// Parts of the paths of files whose contents differ between any two runs.
    pub unsteady_files: Vec<String>,
    /// Only a private host is then of no use to it.
    pub reaches_any_host: bool,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    pub args: BTreeMap<String, Value>,
    /// A part of the result.
    pub expect: String,
    /// The server itself refuses it.
    pub fails: bool,
    /// It works bare, and `expect` is about the confined server alone.
    pub is_refused: bool,
}

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for entry in fs::read_dir(repository().join("vm-tests/catalog"))? {
            let path = entry?.path();
            let case: Self = toml::from_str(&fs::read_to_string(&path)?)
                .with_context(|| path.display().to_string())?;
            cases.push(Self {
                name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
                ..case
            });
        }
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(cases)
    }

    /// The registry, the name and the version.
    pub fn parts(&self) -> (&str, &str, &str) {
        let (registry, rest) = self.package.split_once(':').unwrap_or_default();
        let (name, version) = rest.rsplit_once('@').unwrap_or_default();
        (registry, name, version)
    }

    pub fn folder(&self) -> PathBuf {
        servers::cache().join("catalog").join(&self.name)
    }

    /// As a user's own tool, so that its launcher needs no registry.
    pub fn install(&self) -> Result<()> {
        let (registry, name, version) = self.parts();
        let wanted = Vec::from_iter([&*self.package].into_iter().chain(self.with.as_deref()));
        cache::fill(&format!("catalog/{}", self.name), &wanted, |folder| {
            let is_npm = registry == "npm";
            let mut command = Command::new(if is_npm { "npm" } else { "uv" });
            command.env("PATH", search_path()).stdout(io::stderr());
            if is_npm {
                command.args([
                    "install",
                    "--global",
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                ]);
                command
                    .args(["--loglevel=error", &format!("{name}@{version}"), "--prefix"])
                    .arg(folder);
            } else {
                command
                    .env("UV_TOOL_DIR", folder.join("tools"))
                    .env("UV_TOOL_BIN_DIR", folder.join("bin"));
                command.args([
                    "tool",
                    "install",
                    "--quiet",
                    "--python=/usr/bin/python3",
                    "--link-mode=copy",
                    "--compile-bytecode",
                ]);
                command
                    .args(self.with.iter().map(|it| format!("--with={it}")))
                    .arg(format!("{name}=={version}"));
            }
            run(&mut command)?;
            // uvx passes over a tool that was installed with other settings, such as a mirror.
            for tool in fs::read_dir(folder.join("tools")).into_iter().flatten().flatten() {
                let receipt = tool.path().join("uv-receipt.toml");
                let Ok(text) = fs::read_to_string(&receipt) else { continue };
                fs::write(receipt, text.split("[tool.options]").next().unwrap_or_default())?;
            }
            Ok(())
        })
    }

    pub fn program(&self) -> PathBuf {
        let bin = self.folder().join("bin");
        let only = || fs::read_dir(&bin).ok()?.flatten().map(|it| it.path()).min();
        self.program.as_ref().map(|it| bin.join(it)).or_else(only).expect("it has a program")
    }

    /// The command of its README.
    pub fn launcher(&self) -> Vec<String> {
        let ((registry, name, _), program) = (self.parts(), self.program());
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        match registry {
            "npm" => vec!["npx", "-y", name],
            _ if program == name => vec!["uvx", name],
            _ => vec!["uvx", "--from", name, &program],
        }
        .into_iter()
        .map(Into::into)
        .collect()
    }
}

pub fn search_path() -> String {
    let cache = servers::cache();
    format!("{0}/node22/bin:{SYSTEM_PATH}:{0}/python/bin", cache.display())
}
