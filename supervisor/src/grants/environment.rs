//! The variables that a server starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Context, Role, git};

/// The runtime's few, then those that the policy passes on, then those that it sets.
pub fn environment(context: Context<'_>) -> BTreeMap<OsString, OsString> {
    let mut env = context.runtime.env.clone();
    if context.role == Role::Installer {
        return env;
    }
    add_policys(context, &mut env);
    git::add_parameters(context, &mut env);
    env
}

/// Only those that the user passes or sets.
pub fn of_policy(context: Context<'_>) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::new();
    add_policys(context, &mut env);
    let fixed = context.policy.sections.iter().flat_map(|section| &section.set_env);
    for built_in in fixed.filter(|it| it.origin.built_in) {
        env.remove(OsStr::new(&built_in.value.0));
    }
    // Every server has these.
    env.retain(|name, _| !["PATH", "HOME"].map(OsStr::new).contains(&&**name));
    env
}

fn add_policys(context: Context<'_>, env: &mut BTreeMap<OsString, OsString>) {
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
}
