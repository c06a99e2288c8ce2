//! Finds the files in which clients keep their servers.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::entry::Entry;
use super::plugins::{self, Plugin};
use crate::client_files::{self, ClientFile, Holds};

const MANAGED: &str =
    "it is your administrator's, who can name the file to `mcpbox install --config`";
const FOREIGN: &str = "its file lies above the project, and is another user's";
const DESKTOP_EXTENSION: &str = "Claude Desktop starts an extension in a way of its own";

#[derive(Clone, Debug, Default)]
pub struct Place {
    /// Empty for a file that is no known client's.
    pub client: &'static str,
    pub file: PathBuf,
    /// The project that the file's servers start in.
    pub workspace: PathBuf,
    /// The plugin whose file it is, or those that it lists.
    pub plugins: Vec<Plugin>,
    /// Why it is edited only when it is named.
    pub refusal: Option<&'static str>,
}

impl Place {
    /// For a file that was not searched for. One outside the user's own settings is taken for
    /// a project's, at its top or in a folder such as `.vscode`.
    pub fn of(client: &str, file: PathBuf, home: &Path, cwd: &Path) -> Self {
        let is_hidden = |path: &&Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        let project = file.ancestors().take(3).find(is_hidden).and_then(Path::parent);
        let workspace = project.filter(|project| *project != home).unwrap_or(cwd).into();
        let client = client_files::clients().find(|known| *known == client).unwrap_or("");
        Self { client, file, workspace, ..Self::default() }
    }

    pub fn plugin_of(&self, entry: &Entry) -> Option<&Plugin> {
        self.plugins.iter().find(|it| entry.plugin.is_none_or(|id| id == it.id || id == it.name()))
    }

    /// A marketplace also lists plugins that are not installed.
    pub fn has(&self, entry: &Entry) -> bool {
        entry.plugin.is_none() || self.plugin_of(entry).is_some()
    }

    /// An entry's name, after its plugin's.
    pub fn name_of(&self, entry: &Entry) -> String {
        match self.plugin_of(entry).map(Plugin::name).filter(|plugin| *plugin != entry.name) {
            Some(plugin) => format!("{plugin}:{}", entry.name),
            None => entry.name.clone(),
        }
    }
}

/// The files with servers: the user's, their plugins', and those of the project at `cwd`.
pub fn existing(home: &Path, cwd: &Path) -> Vec<Place> {
    let mut places = Vec::new();
    for (holds, place) in all_files(home, cwd) {
        match holds {
            Holds::Servers => places.push(place),
            Holds::ManagedServers => places.push(Place { refusal: Some(MANAGED), ..place }),
            Holds::Plugins => {
                let refusal = (place.client == "claude-desktop").then_some(DESKTOP_EXTENSION);
                let files = plugins::files(place.client, &place.file, home).into_iter();
                places.extend(files.map(|(file, plugin)| Place {
                    file,
                    plugins: vec![plugin],
                    refusal,
                    ..place.clone()
                }));
            }
            Holds::Tokens | Holds::Code => {}
        }
    }
    places
}

/// What exists of the table, client by client.
pub fn all_files(home: &Path, cwd: &Path) -> Vec<(Holds, Place)> {
    let depth = cwd.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let own = nix::unistd::geteuid().as_raw();
    let mut found = Vec::new();
    let mut add = |file: &ClientFile, start: &Path, is_above: bool| {
        let ClientFile { client, holds, .. } = *file;
        let workspace = if is_above || file.path.is_absolute() { cwd } else { start };
        for file in matching(start.join(&file.path), &file.pattern) {
            let is_foreign = is_above && file.metadata().is_ok_and(|it| it.uid() != own);
            let (workspace, refusal) = (workspace.into(), is_foreign.then_some(FOREIGN));
            found.push((holds, Place { client, file, workspace, refusal, plugins: Vec::new() }));
        }
    };
    for file in client_files::of_user(home, |name| env::var_os(name)) {
        add(&file, cwd, false);
    }
    for file in client_files::of_project() {
        let folders = cwd.ancestors().enumerate();
        for (height, folder) in folders.filter(|(height, _)| *height <= depth || file.is_inherited)
        {
            add(&file, folder, height > depth);
        }
    }
    found.sort_by_key(|(_, place)| client_files::clients().position(|it| it == place.client));
    found
}

/// Clients may share one file through links, and plugins one list.
pub fn without_repeats(places: Vec<Place>) -> Vec<Place> {
    let (mut kept, mut positions) = (Vec::<Place>::new(), HashMap::new());
    for place in places {
        let real = place.file.canonicalize().unwrap_or(place.file.clone());
        let position = *positions.entry(real).or_insert(kept.len());
        match kept.get_mut(position) {
            Some(first) => first.plugins.extend(place.plugins),
            None => kept.push(place),
        }
    }
    kept
}

fn matching(start: PathBuf, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![start];
    for name in pattern.iter().filter_map(|name| name.to_str()) {
        let step = |folder: PathBuf| match name.strip_prefix('*') {
            None => vec![folder.join(name)],
            Some(end) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                entries
                    .map(|it| it.path())
                    .filter(|it| it.to_string_lossy().ends_with(end))
                    .collect()
            }
        };
        paths = paths.into_iter().flat_map(step).collect();
    }
    paths.retain(|path| path.exists());
    paths.sort();
    paths
}
