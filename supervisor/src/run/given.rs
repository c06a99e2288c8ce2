//! What a run's first record says of the server's package, paths and variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use mcpbox_base::text::lossless;
use mcpbox_mask::Masker;
use mcpbox_mask::secrets::{MASK, is_secret_name};
use mcpbox_policy::Credential;
use mcpbox_records::masked_command;
use mcpbox_records::record::{Given, HiddenKey};
use mcpbox_runtimes::launcher::is_launchers;
use mcpbox_runtimes::{Runtime, environment_only};

use super::Run;
use crate::api::{Api, Key};
use crate::approvals::pending::{Launch, ServerFile};
use crate::grants::passed::is_plainly_harmless;
use crate::grants::{Role, environment};

const MAX_STORED: usize = 4096;

impl Run {
    pub(super) fn given(&self, runtime: &Runtime, api: &Api) -> Given {
        let text = |path: &PathBuf| lossless(path.as_os_str());
        let sections = self.setup.policy.policy.sections.iter();
        let fixed: BTreeMap<_, _> =
            sections.flat_map(|section| &section.set_env).map(|it| it.value.clone()).collect();
        // Over an empty runtime, only the policy's variables remain.
        let bare = Runtime::default();
        let passed = environment(self.setup.context(&bare, &self.folders.paths, Role::Server));
        let passed = passed.into_keys().filter(|name| self.setup.invocation.env.contains_key(name));
        let passed = passed.filter_map(|name| name.into_string().ok());
        let identity = &self.setup.identity;
        Given {
            server_key: identity.key.clone(),
            source: Some(identity.source.to_string()),
            package: identity.package.clone(),
            package_version: None,
            package_digest: None,
            package_dir: runtime.package_dir.as_ref().map(text),
            path_args: identity.path_args.iter().map(text).collect(),
            env: passed.filter(|name| !fixed.contains_key(name)).collect(),
            set_env: fixed.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            withheld_env: self.withheld(runtime),
            credentials: api.keys.iter().map(hidden_key).collect(),
        }
    }

    /// For `show` and `update`, which ask what such a launch would get. They need no key of the server's.
    pub(super) fn store_launch(&self, masker: &Masker, runtime: &Runtime) {
        let words: Vec<_> =
            std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
        let mut masked = masked_command(&words);
        // Its name looks like a secret's, but it takes only a variable's name and hosts.
        for (at, word) in words.iter().enumerate().take_while(|(_, word)| *word != "--") {
            let is_value = at > 0 && words[at - 1] == "--credential";
            let value = word.strip_prefix("--credential=").or(is_value.then_some(word));
            if value.is_some_and(|it| Credential::parse_flag(it).is_ok()) {
                masked[at].clone_from(word);
            }
        }
        let words = masked.iter().map(|word| masker.name(word, MAX_STORED).into()).collect();
        let (caller, passed) = (&self.setup.invocation.env, self.environment(runtime));
        let stored = |(name, value): (&OsString, &OsString)| {
            let (name, value) = (name.to_str()?, value.to_str()?);
            let masked = masker.prose(value, MAX_STORED);
            let is_plain = name == "PATH"
                || is_launchers(name) && masked == value && !is_secret_name(name)
                || masked == value && is_plainly_harmless(value) && !is_secret_name(name);
            let is_address = value.contains("://") && (masked != value || !is_secret_name(name));
            Some((
                name.into(),
                if is_plain {
                    value.into()
                } else if is_address {
                    masked
                } else {
                    MASK.into()
                },
            ))
        };
        let finds_package =
            |name: &OsString| name == "PATH" || is_launchers(&name.to_string_lossy());
        let env = caller
            .iter()
            .filter(|(name, _)| passed.contains_key(*name) || finds_package(name))
            .filter_map(stored)
            .collect();
        let launch = Launch { words, cwd: self.setup.invocation.cwd.clone(), env };
        // A server that cannot be shown can run all the same.
        let _ = ServerFile::change(self.setup.owner(), |file| file.launch = Some(launch));
    }

    fn withheld(&self, runtime: &Runtime) -> Vec<String> {
        let invocation = &self.setup.invocation;
        let is_installed = !runtime.argv.is_empty();
        let given = match is_installed {
            true => self.environment(runtime),
            false => self.environment(&environment_only(invocation, &self.folders.paths)),
        };
        let names = invocation.env.keys().filter(|name| !given.contains_key(*name));
        names.map(|name| lossless(name)).collect()
    }
}

fn hidden_key(Key { credential, sites, .. }: &Key) -> HiddenKey {
    HiddenKey {
        name: credential.name.clone(),
        hosts: sites.iter().map(ToString::to_string).collect(),
        header: credential.headers.clone(),
        query: credential.query.clone(),
        option: credential.options.clone(),
    }
}
