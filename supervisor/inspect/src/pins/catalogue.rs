//! The servers that have pins or a trust score, and choosing among them by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use mcpbox_base::store::StoreFile;
use mcpbox_base::text::printable;

use super::{INSTRUCTIONS, Owner, PinFile, Tool};
use crate::trust::TrustFile;

const MAX_NAMED: usize = 20;

/// One file that cannot be read hides neither the other, nor another server.
pub struct Server {
    pub key: String,
    pub id: String,
    pub source: String,
    /// The shortest name that means this server alone: its ID, or else its key.
    pub name: String,
    pub tools: Result<BTreeMap<String, Tool>>,
    pub instructions: Option<Tool>,
    pub score: Result<u16>,
}

impl Server {
    fn read(state: &Path, key: String) -> Self {
        // A key starts with the ID, which names a server whose files cannot be read.
        let id = key.rsplit_once('-').map_or(&*key, |(id, _)| id);
        let owner = Owner { state, key: &key, id, source: "" };
        let pins = StoreFile::<PinFile>::of(owner).read();
        let trust = StoreFile::<TrustFile>::of(owner).read();
        let in_pins = pins.iter().map(|it| (&*it.server, &*it.source));
        let in_trust = trust.iter().map(|it| (&*it.server, &*it.source));
        let (id, source) = in_pins.chain(in_trust).find(|it| *it != (id, "")).unwrap_or((id, ""));
        let (id, source) = (id.to_owned(), source.to_owned());
        let instructions = pins.as_ref().ok().and_then(|it| it.instructions.clone());
        let (tools, score) = (pins.map(|it| it.tools), trust.map(|it| it.score));
        Self { name: id.clone(), key, id, source, tools, instructions, score }
    }

    pub fn owner<'a>(&'a self, state: &'a Path) -> Owner<'a> {
        Owner { state, key: &self.key, id: &self.id, source: &self.source }
    }

    pub fn readable_tools(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.tools.iter().flatten().map(|(name, tool)| (name.as_str(), tool))
    }

    /// The instructions and the tools.
    pub fn pins(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.instructions.iter().map(|it| (INSTRUCTIONS, it)).chain(self.readable_tools())
    }
}

/// Some tools of one server.
pub struct Choice<'a> {
    pub server: &'a Server,
    /// Empty for all.
    tools: BTreeSet<&'a str>,
}

impl<'a> Choice<'a> {
    pub fn includes(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.contains(tool)
    }

    pub fn changed(&self) -> impl Iterator<Item = (&'a str, &'a Tool)> {
        let tools = self.server.pins();
        tools.filter(|(name, tool)| tool.pending.is_some() && self.includes(name))
    }
}

pub struct Catalogue(Vec<Server>);

impl Catalogue {
    pub fn read(state: &Path) -> Result<Self> {
        let keys = [StoreFile::<PinFile>::keys(state)?, StoreFile::<TrustFile>::keys(state)?];
        let keys: BTreeSet<_> = keys.into_iter().flatten().collect();
        let mut servers: Vec<_> = keys.into_iter().map(|key| Server::read(state, key)).collect();
        servers.sort_by(|a, b| a.id.cmp(&b.id));
        for namesakes in servers.chunk_by_mut(|a, b| a.id == b.id).filter(|it| it.len() > 1) {
            namesakes.iter_mut().for_each(|server| server.name = server.key.clone());
        }
        Ok(Self(servers))
    }

    /// The servers with this ID or key, or all.
    pub fn servers(&self, name: Option<&str>) -> Result<Vec<&Server>> {
        let Some(name) = name else { return Ok(self.0.iter().collect()) };
        let found: Vec<_> = self.0.iter().filter(|it| it.id == name || it.key == name).collect();
        let known = self.0.iter().flat_map(|it| [&*it.id, &*it.name]);
        ensure!(!found.is_empty(), unknown("server", name, known.collect()));
        Ok(found)
    }

    pub fn server(&self, name: &str) -> Result<&Server> {
        let found = self.servers(Some(name))?;
        ensure_one(&found)?;
        Ok(found[0])
    }

    /// Without `server` it looks in every server, and without `tools` it takes every tool.
    pub fn choose<'a>(
        &'a self,
        server: Option<&str>,
        tools: &[&'a str],
    ) -> Result<Vec<Choice<'a>>> {
        let servers = self.servers(server)?;
        let known = servers.iter().flat_map(|it| it.pins().map(|(name, _)| name));
        let known: BTreeSet<_> = known.collect();
        if let Some(tool) = tools.iter().find(|tool| !known.contains(*tool)) {
            let unreadable = server.and(servers.iter().find_map(|it| it.tools.as_ref().err()));
            return Err(
                unreadable.map_or_else(|| unknown("tool", tool, known), |it| anyhow!("{it:#}"))
            );
        }
        let tools: BTreeSet<_> = tools.iter().copied().collect();
        Ok(servers.into_iter().map(|server| Choice { server, tools: tools.clone() }).collect())
    }
}

/// Refuses to guess which of several servers a command that changes something is meant for.
pub fn ensure_one(servers: &[&Server]) -> Result<()> {
    let line = |it: &&Server| format!("\n  {}  {}", printable(&it.name), printable(&it.source));
    let lines: String = servers.iter().map(line).collect();
    ensure!(servers.len() < 2, "that could mean {} servers. Name one:{lines}", servers.len());
    Ok(())
}

fn unknown(noun: &str, name: &str, known: BTreeSet<&str>) -> anyhow::Error {
    let advice = match mcpbox_policy::nearest(name, known.iter().copied()) {
        Some(nearest) => format!("Did you mean {nearest}?"),
        None if known.is_empty() => "`mcpbox exec` pins a server's tools as it runs".into(),
        None if known.len() > MAX_NAMED => "`mcpbox tools list` shows the names".into(),
        None => format!("Known: {}", Vec::from_iter(known).join(", ")),
    };
    anyhow!("{}", printable(&format!("no {noun} named \"{name}\" has been seen. {advice}")))
}
