//! The variables that a server starts with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::{Context, Role, git};

/// The runtime's few, then those that the policy passes on, then those that it sets.
pub fn environment(context: Context<'_>) -> BTreeMap<OsString, OsString> {
    let mut env = context.runtime.env.clone();
    if context.role == Role::Installer {
        return env;
    }
    let caller = &context.invocation.env;
    for section in &context.policy.sections {
        for pattern in &section.env {
            let Some(prefix) = pattern.value.strip_suffix('*') else {
                let name = OsString::from(&pattern.value);
                env.extend(caller.get(&name).map(|value| (name, value.clone())));
                continue;
            };
            // A pattern must not point HOME or TMPDIR away from the private folders.
            let matching = |name: &OsString| name.as_bytes().starts_with(prefix.as_bytes());
            for (name, value) in caller.iter().filter(|(name, _)| matching(name)) {
                env.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        for fixed in &section.set_env {
            let (name, value) = &fixed.value;
            env.insert(name.into(), value.into());
        }
    }
    git::add_parameters(context, &mut env);
    env
}
