//! What a run's first record says of the server's package, paths and variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mcpbox_base::text::lossless;
use mcpbox_records::record::Given;
use mcpbox_runtimes::{Runtime, environment_only};

use super::Run;
use crate::grants::{Role, environment};

impl Run {
    pub(super) fn given(&self, runtime: &Runtime) -> Given {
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
            package_dir: runtime.package_dir.as_ref().map(text),
            path_args: identity.path_args.iter().map(text).collect(),
            env: passed.filter(|name| !fixed.contains_key(name)).collect(),
            set_env: fixed.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            withheld_env: self.withheld(runtime),
        }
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
