//! Puts the built-in denials, the baseline's and the policy's own where they are on this host.

use std::path::{Path, PathBuf};

use mcpbox_policy::files::{Effect, Rights, protected_paths, shell_files};
use mcpbox_policy::{Denial, PathSpec, Sourced};

use super::{Context, Grants, links, places};
use crate::paths::{self, Snapshot};
use crate::sandbox::private::SHARED_STATE;
use crate::sandbox::runtime::system;

const MAX_SCRIPTS: usize = 128;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

impl Grants {
    pub(super) fn add_built_in_denials(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let env = &context.invocation.env;
        for home in context.homes.iter().filter_map(|home| paths::resolve(home)) {
            for (path, denial, rights) in protected_paths(&home, env) {
                self.protect(disk, &path, &denial, rights);
            }
            for path in sourced(shell_files(&home, env).collect(), &home) {
                self.deny(disk, &path, Denial::RunsCode, Rights::WRITE);
            }
            for own in [".local/state/mcpbox", ".config/mcpbox"] {
                self.deny(disk, &home.join(own), Denial::Mcpbox, Rights::ALL);
            }
        }
        let [user_config, system_config] = context.dirs.config_dirs();
        for own in [&context.dirs.state, &user_config, &system_config, Path::new(SHARED_STATE)] {
            self.deny(disk, own, Denial::Mcpbox, Rights::ALL);
        }
        for config in [&user_config, &system_config] {
            for path in links::leaving(disk, config) {
                self.files.add(&path, Effect::Deny(Denial::Mcpbox), Rights::WRITE);
            }
        }
        for socket in [crate::control::DEFAULT_SOCKET.into(), crate::control::socket_path()] {
            self.deny(disk, &context.invocation.cwd.join(socket), Denial::Mcpbox, Rights::ALL);
        }
        for Sourced { value: path, origin } in &context.policy.baseline.paths {
            self.deny(disk, path, Denial::Baseline(origin.to_string().into()), Rights::ALL);
        }
        for own in context.policy_files.iter().chain(&std::env::current_exe()) {
            self.deny(disk, &context.invocation.cwd.join(own), Denial::Mcpbox, Rights::WRITE);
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
            self.files.add(target, Effect::Deny(denial.clone()), rights);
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
                self.files.add(&spelling, Effect::Deny(denial.clone()), rights);
            }
        }
        self.files.add(path, Effect::Deny(denial), rights);
    }
}

/// Adds the files that these scripts load with `.` or `source`, and those that they load in turn.
fn sourced(mut scripts: Vec<PathBuf>, home: &Path) -> Vec<PathBuf> {
    for index in 0..MAX_SCRIPTS {
        let Some(script) = scripts.get(index) else { break };
        if !script.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SCRIPT_BYTES) {
            continue;
        }
        let text = std::fs::read(script).unwrap_or_default();
        for words in String::from_utf8_lossy(&text).lines().filter_map(shlex::split) {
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
