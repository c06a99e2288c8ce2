//! Things that are valid, but often not what the author meant.

use std::collections::HashSet;
use std::path::Path;
use std::slice;

use mcpbox_decide::net::{Endpoint, HostPattern};

use crate::{Grant, Origin, PathSpec, Policy, Sourced};

impl Policy {
    /// Whether any grant has `${project}`, and so needs the client's roots.
    pub fn has_project(&self) -> bool {
        let lists = self.sections.iter().flat_map(|section| [&section.read, &section.write]);
        lists
            .flat_map(|list| targets(list))
            .any(|(spec, _)| matches!(spec, PathSpec::Project { .. }))
    }

    /// Remarks on the user's own rules. `is_missing` says whether nothing is at a path.
    pub fn hints(&self, is_missing: impl Fn(&Path) -> bool) -> Vec<String> {
        let mut hints = Vec::new();
        for section in &self.sections {
            let granted = [&section.read, &section.write, &section.exec].map(|list| targets(list));
            let denied = section.deny.iter().map(|entry| (&entry.value, &entry.origin));
            for (spec, origin) in granted.into_iter().flatten().chain(denied) {
                if let PathSpec::Path(path) = spec
                    && !origin.built_in
                    && is_missing(path)
                {
                    hints.push(format!("{origin}: {} does not exist", path.display()));
                }
            }
        }
        let hosts = || {
            let endpoints = self.sections.iter().flat_map(|section| targets(&section.connect));
            endpoints.filter_map(|(endpoint, origin)| match endpoint {
                Endpoint::Inet { host, .. } => Some((host, origin)),
                Endpoint::Unix(_) | Endpoint::Abstract(_) => None,
            })
        };
        let names: HashSet<_> = hosts().map(|(host, _)| host.to_string()).collect();
        for (host, origin) in hosts() {
            if let HostPattern::Subdomains(parent) = host
                && !origin.built_in
                && !names.contains(parent)
            {
                hints.push(format!(
                    "{origin}: `{host}` does not cover `{parent}`; list that too if it is needed"
                ));
            }
        }
        hints
    }
}

fn targets<T>(grants: &[Sourced<Grant<T>>]) -> impl Iterator<Item = (&T, &Origin)> {
    grants.iter().flat_map(|grant| {
        let targets = match &grant.value {
            Grant::Plain(target) => slice::from_ref(target),
            Grant::Bound { under, .. } => under.as_slice(),
        };
        targets.iter().map(|target| (target, &grant.origin))
    })
}
