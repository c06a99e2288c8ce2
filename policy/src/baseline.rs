//! What a host's operator rules out for every policy.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use mcpbox_decide::net::HostPattern;
use mcpbox_package::{Release, Spec};

use crate::{Diagnostic, Origin, Source, Sourced, ToolPattern};

/// The default rules out nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// Of its file, where there is one.
    pub hash: Option<String>,
    pub min_engine: Option<Sourced<Engine>>,
    pub allow_audit: Option<Sourced<bool>>,
    pub allow_remote: Option<Sourced<bool>>,
    pub paths: Vec<Sourced<PathBuf>>,
    pub hosts: Vec<Sourced<HostPattern>>,
    pub tools: Vec<Sourced<ToolPattern>>,
    pub packages: Vec<Sourced<Spec>>,
}

/// From the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    None,
    Landlock,
    Broker,
    Ebpf,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Baseline {
    /// A path under `~` is denied in each of `homes`.
    pub fn parse(source: &Source, homes: &[&Path]) -> Result<Self, Vec<Diagnostic>> {
        let parse = |home| crate::parse::baseline(source, home);
        let mut baseline = parse(homes.first().copied().unwrap_or(Path::new("/")))?;
        for home in homes.iter().skip(1) {
            let more = parse(home)?.paths;
            let more: Vec<_> = more.into_iter().filter(|it| !baseline.paths.contains(it)).collect();
            baseline.paths.extend(more);
        }
        Ok(baseline)
    }

    pub fn tool_denial(&self, tool: &str) -> Option<&Origin> {
        self.tools.iter().find(|denied| denied.value.matches(tool)).map(|denied| &denied.origin)
    }

    pub fn package_denial(&self, release: &Release) -> Option<&Origin> {
        self.packages
            .iter()
            .find(|denied| denied.value.covers(release))
            .map(|denied| &denied.origin)
    }

    pub fn host_denial(&self, name: Option<&str>, address: Option<IpAddr>) -> Option<&Origin> {
        self.hosts.iter().find(|host| host.value.denies(name, address)).map(|host| &host.origin)
    }
}
