//! Which packages a run has run, by its log.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use mcpbox_package::{Release, Spec};

use super::record::{Given, Package, RunStart};
use super::{MAX_LINE, store};

/// For each instance in turn, the server's package and its dependencies. A log that cannot be read
/// has none. Other lines are not parsed, so a long log takes no longer than reading it.
pub fn of_log(path: &Path) -> Vec<Vec<Release>> {
    let Ok(file) = store::open(path) else { return Vec::new() };
    let (mut file, mut line) = (BufReader::with_capacity(64 << 10, file), Vec::new());
    let (mut all, marker) = (Vec::new(), memchr::memmem::Finder::new(br#","type":"package","#));
    while (&mut file).take(MAX_LINE as u64).read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
    {
        if all.is_empty() {
            all.push(serde_json::from_slice(&line).map(at_start).unwrap_or_default());
        } else if marker.find(&line).is_some()
            && let Ok(Package { release, dependencies, .. }) = serde_json::from_slice(&line)
        {
            all.push(release.iter().chain(&dependencies).map(|it| Release::parse(it)).collect());
        }
        line.clear();
    }
    // A release with no version stands for any, which is too wide where a later record has it.
    if all.len() > 1 {
        all[0].retain(|release: &Release| !release.version.is_empty());
    }
    all
}

pub fn has(releases: &[Release], spec: &Spec) -> bool {
    releases.iter().any(|release| spec.covers(release))
}

fn at_start(RunStart { purpose, given, .. }: RunStart) -> Vec<Release> {
    let Given { source, package, package_version, .. } = given;
    // A look for an update that has found none has run no release.
    if purpose.is_some() && package_version.is_none() {
        return Vec::new();
    }
    let version = package_version.unwrap_or_default();
    match (source, package) {
        (Some(package), _) => vec![Release { package, version }],
        // The logs of 0.1 do not say which registry.
        (None, Some(name)) => vec![Release::npm(&name, ""), Release::python(&name, "")],
        (None, None) => Vec::new(),
    }
}
