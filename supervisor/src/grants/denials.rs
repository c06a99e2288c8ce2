//! Puts the built-in denials, the baseline's and the policy's own where they are on this host.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_base::dirs::SHARED_STATE;
use mcpbox_decide::Denial;
use mcpbox_decide::files::{Effect, Rights};
use mcpbox_mask::Masker;
use mcpbox_mask::secrets::is_secret_name;
use mcpbox_policy::denials::{protected_paths, shell_files};
use mcpbox_policy::{PathSpec, Sourced};
use mcpbox_runtimes::system;
use mcpbox_sandbox::paths::{self, Snapshot};
use regex_lite::Regex;

use super::{Context, Grants, links, places};
use crate::client_files::{self, ClientFile, Holds};

const MAX_SCRIPTS: usize = 128;
const MAX_TEXT_BYTES: u64 = 256 << 10;

impl Grants {
    pub(super) fn add_built_in_denials(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let env = &context.invocation.env;
        for home in context.homes.iter().filter_map(|home| paths::resolve(home)) {
            for (path, denial, rights) in protected_paths(&home, env) {
                self.protect(disk, &path, &denial, rights);
            }
            for file in client_files::of_user(&home, |name| env.get(OsStr::new(name)).cloned()) {
                let (denial, rights) = match file.holds {
                    Holds::Plugins | Holds::Code => (Denial::RunsCode, Rights::WRITE),
                    _ => (Denial::Secrets, Rights::ALL),
                };
                // A variable may name the home itself.
                if !home.starts_with(&file.path) {
                    self.protect(disk, &file.path, &denial, rights);
                }
            }
            for path in sourced(shell_files(&home, env).collect(), &home) {
                self.deny(disk, &path, Denial::RunsCode, Rights::WRITE);
            }
            for own in [".local/state/mcpbox", ".config/mcpbox"] {
                self.deny(disk, &home.join(own), Denial::Mcpbox, Rights::ALL);
            }
        }
        self.add_projects_client_files(context, disk);
        let [user_config, system_config] = context.dirs.config_dirs();
        for own in [&context.dirs.state, &user_config, &system_config, Path::new(SHARED_STATE)] {
            self.deny(disk, own, Denial::Mcpbox, Rights::ALL);
        }
        for config in [&user_config, &system_config] {
            for path in links::leaving(disk, config) {
                self.rules.files.add(&path, Effect::Deny(Denial::Mcpbox), Rights::WRITE);
            }
        }
        for socket in [mcpbox_daemon::DEFAULT_SOCKET.into(), mcpbox_daemon::socket_path()] {
            self.deny(disk, &context.invocation.cwd.join(socket), Denial::Mcpbox, Rights::ALL);
        }
        for Sourced { value: path, origin } in &context.policy.baseline.paths {
            self.deny(disk, path, Denial::Baseline(origin.to_string().into()), Rights::ALL);
        }
        context.closed.iter().for_each(|path| self.deny(disk, path, Denial::Mcpbox, Rights::ALL));
        for own in context.policy_files.iter().chain(&std::env::current_exe()) {
            self.deny(disk, &context.invocation.cwd.join(own), Denial::Mcpbox, Rights::WRITE);
        }
    }

    /// None can be written. git and searches must read what a project tracks, so a config is closed
    /// to reading only if it holds a key.
    fn add_projects_client_files(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let starts = context.identity.path_args.iter().chain([&context.invocation.cwd]);
        let projects: BTreeSet<_> = starts.flat_map(|path| path.ancestors()).collect();
        for ClientFile { holds, path, .. } in client_files::of_project() {
            // A call that names one of an agent's instructions may still edit it.
            if self.rules.files.names().denial(&path.join("any.md")) != Some(&Denial::NotNamed) {
                self.rules.files.guard_name(&path.to_string_lossy(), &Denial::RunsCode);
            }
            let configs = projects.iter().filter(|_| holds == Holds::Servers);
            for config in configs.flat_map(|project| files_at(project.join(&path))) {
                if small_text(&config).is_some_and(|text| holds_key(&text)) {
                    self.deny(disk, &config, Denial::Secrets, Rights::READ);
                }
            }
        }
    }

    pub(super) fn add_deny(
        &mut self,
        context: Context<'_>,
        disk: &mut Snapshot,
        deny: &Sourced<PathSpec>,
    ) {
        if matches!(deny.value, PathSpec::Roots { .. }) {
            self.gap(&deny.origin, "`deny` cannot follow ${roots}: name the path");
        }
        if matches!(deny.value, PathSpec::Project { .. }) {
            self.gap(
                &deny.origin,
                "`deny` cannot follow ${project} into the client's roots: write `**/NAME`",
            );
        }
        for path in places::written(&deny.value, context) {
            let denial = Denial::Rule(deny.origin.to_string().into());
            self.deny(disk, &path, denial, Rights::ALL);
        }
    }

    /// Denies a path of the user's, and what the links in it lead to.
    pub(super) fn protect(
        &mut self,
        disk: &mut Snapshot,
        path: &Path,
        denial: &Denial,
        rights: Rights,
    ) {
        self.deny(disk, path, denial.clone(), rights);
        // These are full of links, which lead to the system's own files.
        if ["/etc", "/proc", "/sys"].iter().any(|system| path.starts_with(system)) {
            return;
        }
        let Some(folder) = disk.resolve(path) else { return };
        // Every server reads the system's files, whoever links to them.
        for target in links::leaving(disk, &folder).iter().filter(|it| !system::covers(it)) {
            self.rules.files.add(target, Effect::Deny(denial.clone()), rights);
        }
    }

    /// Denies where `path` leads, and also each name on the way there, so that no symlink among
    /// them can be replaced.
    pub(super) fn deny(
        &mut self,
        disk: &mut Snapshot,
        path: &Path,
        denial: Denial,
        rights: Rights,
    ) {
        if disk.resolve(path).as_deref() != Some(path) {
            for spelling in links::chain(disk, path) {
                self.rules.files.add(&spelling, Effect::Deny(denial.clone()), rights);
            }
        }
        self.rules.files.add(path, Effect::Deny(denial), rights);
    }
}

/// Adds the files that these scripts load with `.` or `source`, and those that they load in turn.
fn sourced(mut scripts: Vec<PathBuf>, home: &Path) -> Vec<PathBuf> {
    for index in 0..MAX_SCRIPTS {
        let Some(script) = scripts.get(index) else { break };
        let Some(text) = small_text(script) else { continue };
        for words in text.lines().filter_map(shlex::split) {
            let loads = words.windows(2).filter(|pair| pair[0] == "." || pair[0] == "source");
            for word in loads.map(|pair| pair[1].trim_end_matches(';')) {
                let in_home =
                    ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it));
                let path = in_home.map_or(word.into(), |rest| home.join(rest));
                if path.is_absolute() && path.is_file() && !scripts.contains(&path) {
                    scripts.push(path);
                }
            }
        }
    }
    scripts
}

fn small_text(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_TEXT_BYTES)?;
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned())
}

/// A folder's entries, or else the path itself.
fn files_at(path: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
    entries.flatten().take(links::MAX_ENTRIES).map(|entry| entry.path()).collect()
}

/// Whether JSON, TOML or YAML spells a secret out. `${TOKEN}` and its kin only refer to one.
fn holds_key(config: &str) -> bool {
    let pattern = |text| Regex::new(text).expect("the pattern is valid");
    let literal = pattern(r"(?:Bearer )?(?:\$?\{[\w:.-]+\}|\$\w+)").replace_all(config, "");
    let named = pattern(r#"([\w-]+)["']?\s*[:=][ \t]*["']?[^\s"',{}\[\]]{6}"#);
    let after_flag = pattern(r#""--([\w-]+)",\s*"[^\s"-]{6}"#);
    let mut pairs = named.captures_iter(&literal).chain(after_flag.captures_iter(&literal));
    pairs.any(|pair| is_secret_name(&pair[1]))
        || literal.split(['"', '\'', '\n']).any(|value| {
            value.len() >= 16 && Masker::new(Vec::new()).prose(value, value.len()) != value
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_key_that_is_spelled_out_counts() {
        for (config, holds) in [
            (r#"{"env":{"API_TOKEN":"canary"}}"#, true),
            (r#"{"headers": {"Authorization": "Bearer canary"}}"#, true),
            (r#"{"args": ["--api-key", "canary"]}"#, true),
            (r#"{"args": ["postgres://me:hunter22@db/main"]}"#, true),
            ("env:\n  DB_PASSWORD: canary\n", true),
            (r#"{"env": {"API_TOKEN": "${API_TOKEN}", "API_KEY": "", "MODE": "strict"}}"#, false),
            (
                r#"{"headers": {"Authorization": "Bearer ${input:api-token}"}, "password": true}"#,
                false,
            ),
            (r#"{"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]}"#, false),
        ] {
            assert_eq!(super::holds_key(config), holds, "{config}");
        }
    }
}
