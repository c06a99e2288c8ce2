//! Names the second entry of one package, which would otherwise share the first's home and pins.

use std::collections::HashMap;

use mcpbox_base::dirs::Dirs;
use mcpbox_runtimes::{id_named, identify};

use super::backup::{Backup, Record};
use super::data::{invocation, name_in};
use crate::clients::config;
use crate::clients::config::entry::{self, Entry};
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::places::Place;
use crate::clients::config::tree::Document;
use crate::clients::config::wrapper::{Wrapper, starts_mcpbox};

/// An entry that runs a package.
struct Server {
    key: String,
    entry_name: String,
    source: String,
    /// Its `--name`, or else its package's ID.
    id: String,
    is_named: bool,
    is_wrapped: bool,
    /// Its arguments and variables. Entries that agree in these are one server.
    settings: Vec<String>,
}

/// The `--name` that each of a file's entries needs, by its key.
pub fn names(document: &Document, place: &Place, dirs: &Dirs) -> HashMap<String, String> {
    let mut own = servers(document, place, dirs);
    // What is wrapped has data under its ID, and so comes first.
    own.sort_by_key(|server| (!server.is_named, !server.is_wrapped));
    let mut elsewhere = Vec::new();
    if own.iter().any(|server| !server.is_wrapped) {
        elsewhere = wrapped_elsewhere(place, dirs);
    }
    let (mut known, mut names) = (Vec::new(), HashMap::new());
    for mut server in own {
        let others = known.iter().chain(elsewhere.iter().filter(|_| !server.is_wrapped));
        let others: Vec<&Server> = others.filter(|it| it.source == server.source).collect();
        let is_free = |id: &String| others.iter().all(|other| other.id != *id);
        let twin = others.iter().find(|other| other.settings == server.settings);
        let id = match twin {
            _ if server.is_named || is_free(&server.id) && server.is_wrapped => server.id.clone(),
            Some(twin) => twin.id.clone(),
            None => {
                let base = id_named(&server.entry_name).unwrap_or(server.id.clone());
                let numbered = (2..).map(|number| format!("{base}-{number}"));
                let mut ids = [server.id.clone(), base.clone()].into_iter().chain(numbered);
                ids.find(is_free).unwrap_or_default()
            }
        };
        if id != server.id {
            names.insert(server.key.clone(), id.clone());
        }
        server.id = id;
        known.push(server);
    }
    names
}

fn wrapped_elsewhere(place: &Place, dirs: &Dirs) -> Vec<Server> {
    let of_file = |Record { file, client, .. }: Record| {
        let other = Place::of(&client, file.into(), &dirs.home, &dirs.home);
        let is_same = place.file.canonicalize().is_ok_and(|own| own == other.file);
        let text = config::read(&other.file).ok().filter(|_| !is_same)?;
        Some(servers(&config::parse(&other.file, text).ok()?, &other, dirs))
    };
    let all = Backup::records(&dirs.state).into_iter().filter_map(of_file).flatten();
    all.filter(|server| server.is_wrapped).collect()
}

fn servers(document: &Document, place: &Place, dirs: &Dirs) -> Vec<Server> {
    let server = |entry: &Entry| {
        let (launch, holders) =
            (entry.launch.as_ref()?, Placeholders::of(entry, place, &dirs.home));
        let wrapper = Wrapper::of(&launch.words);
        let words = match &wrapper {
            Some(wrapper) => launch.words[wrapper.length..].to_vec(),
            None if starts_mcpbox(&launch.words) => return None,
            None => launch.split_words(&holders),
        };
        let name = wrapper.as_ref().and_then(|wrapper| name_in(wrapper.options));
        let identity = identify(&invocation(entry, &words, &holders, dirs), name).ok()?;
        let package = identity.package?;
        let start = words.iter().position(|word| word.contains(&package)).unwrap_or(0) + 1;
        let variables = entry.variables().into_iter();
        let mut settings: Vec<_> = variables
            .map(|(name, value)| format!("{name}={}", value.unwrap_or_default()))
            .collect();
        settings.sort();
        settings.extend(words.into_iter().skip(start));
        Some(Server {
            key: entry.key.clone(),
            entry_name: entry.name.clone(),
            source: identity.source.to_string(),
            id: identity.id,
            is_named: name.is_some(),
            is_wrapped: wrapper.is_some(),
            settings,
        })
    };
    entry::all(document).iter().filter_map(server).collect()
}
