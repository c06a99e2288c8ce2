//! Runs install scripts after the download, in steps that have no registry credentials.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::super::{Install, OnFailure, files};
use super::npmrc;

const EVENTS: [&str; 3] = ["preinstall", "install", "postinstall"];

/// `download` is the step that filled `tree`, and `args` are the last of its words.
pub fn steps(mut download: Install, args: usize, tree: &Path, cache: &Path) -> Vec<Install> {
    let runtime = &mut download.runtime;
    npmrc::remove_credentials(runtime);
    runtime.argv.truncate(runtime.argv.len() - args);
    let fixed = "rebuild --no-update-notifier --no-progress --logs-max=0 --loglevel=error
        --install-links --prefix";
    runtime.argv.extend(fixed.split_whitespace().map(OsString::from));
    runtime.argv.extend([tree.into(), "--cache".into(), cache.join("npm").into(), "--".into()]);
    let step = |names: Vec<String>, on_failure| {
        let mut step = Install { on_failure, ..download.clone() };
        step.runtime.argv.extend(names.into_iter().map(OsString::from));
        step
    };
    // Unlike `npm install`, `npm rebuild` gives up when an optional package's script fails.
    let (mut steps, mut required) = (Vec::new(), Vec::new());
    for (name, is_optional) in packages_with_scripts(tree) {
        match is_optional {
            true => steps.push(step(vec![name], OnFailure::CarryOn)),
            false => required.push(name),
        }
    }
    steps.extend((!required.is_empty()).then(|| step(required, OnFailure::Stop)));
    steps
}

/// Each name, and whether every copy of it is optional.
fn packages_with_scripts(tree: &Path) -> BTreeMap<String, bool> {
    let lock = files::json(&tree.join("node_modules/.package-lock.json")).unwrap_or_default();
    let mut found = BTreeMap::new();
    for (path, entry) in lock["packages"].as_object().into_iter().flatten() {
        let Some((_, name)) = path.rsplit_once("node_modules/") else { continue };
        let Some(folder) = files::unlinked(tree, path) else { continue };
        // Not every registry sets `hasInstallScript`.
        let manifest = files::json(&folder.join("package.json")).unwrap_or_default();
        if EVENTS.iter().any(|event| manifest["scripts"][event].is_string())
            || folder.join("binding.gyp").exists()
        {
            *found.entry(name.to_owned()).or_insert(true) &= entry["optional"] == true;
        }
    }
    found
}
