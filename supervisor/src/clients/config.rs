//! Reads the servers in MCP clients' config files.

pub mod entry;
mod json;
pub mod placeholders;
pub mod places;
pub mod plugins;
mod toml;
pub mod tree;
pub mod wrapper;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
pub use mcpbox_base::text::shown_path as shown;
use mcpbox_base::text::{position_after, printable};

use entry::Entry;
use placeholders::Placeholders;
use places::Place;
use tree::Document;
use wrapper::Wrapper;

const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct Configured {
    pub client: &'static str,
    pub file: PathBuf,
    pub name: String,
    /// Whether a plugin brings it.
    pub is_plugins: bool,
    /// The server's own, without mcpbox in front, and with the home and project folders filled in.
    /// Empty if it is remote, or the client provides it.
    pub command: Vec<String>,
    pub url: Option<String>,
    pub is_wrapped: bool,
    /// Wrapped with `--engine none`, and so not confined.
    pub is_only_inspected: bool,
    pub is_disabled: bool,
}

/// Every server in every client's files, and the files that could not be read.
pub fn configured(home: &Path, cwd: &Path) -> (Vec<Configured>, Vec<anyhow::Error>) {
    let (mut servers, mut errors) = (Vec::new(), Vec::new());
    for place in places::without_repeats(places::existing(home, cwd)) {
        match read(&place.file).and_then(|text| parse(&place.file, text)) {
            Ok(document) => {
                let entries = entry::all(&document).into_iter().filter(|entry| place.has(entry));
                servers.extend(entries.map(|entry| describe(&entry, &place, home)));
            }
            Err(error) => errors.push(error),
        }
    }
    (servers, errors)
}

pub fn describe(entry: &Entry, place: &Place, home: &Path) -> Configured {
    let placeholders = Placeholders::of(entry, place, home);
    let words = entry.launch.as_ref().map(|launch| launch.split_words(&placeholders));
    let words = words.unwrap_or_default();
    let wrapper = Wrapper::of(&words);
    let own = words.iter().skip(wrapper.as_ref().map_or(0, |wrapper| wrapper.length));
    Configured {
        client: place.client,
        file: place.file.clone(),
        name: place.name_of(entry),
        is_plugins: place.plugin_of(entry).is_some(),
        command: own.map(|word| placeholders.folders(word)).collect(),
        url: entry.url.map(Into::into),
        is_wrapped: wrapper::starts_mcpbox(&words),
        is_only_inspected: wrapper.is_some_and(|wrapper| wrapper.is_only_inspected()),
        is_disabled: entry.is_disabled,
    }
}

pub fn read(file: &Path) -> Result<String> {
    mcpbox_base::file::read(file, MAX_BYTES)
}

pub fn parse(file: &Path, text: String) -> Result<Document> {
    let extension = file.extension().and_then(|it| it.to_str()).unwrap_or_default();
    match tree::parse(&text, extension) {
        Ok((syntax, root)) => Ok(Document { text, syntax, root }),
        Err(tree::Fault { offset, message }) => Err(fault(file, &text, offset, &message)),
    }
}

fn fault(file: &Path, text: &str, offset: usize, message: &str) -> anyhow::Error {
    let (line, column) = position_after(&text[..text.floor_char_boundary(offset)]);
    anyhow!("{}:{line}:{column}: {}", shown(file), printable(message))
}
