//! Finds the servers in a config of any client's shape.

use std::collections::HashMap;
use std::path::Path;

use super::placeholders::Placeholders;
use super::places::Place;
use super::plugins::is_bundle;
use super::tree::{Document, Member, Node};

/// The keys that lead to servers. The first `*` is a project's folder, or a plugin in a list of them.
const SECTIONS: [&[&str]; 15] = [
    &["mcpServers"],
    &["projects", "*", "mcpServers"],
    &["plugins", "*", "mcpServers"],
    &["plugins", "*", "*", "entryDeclarations", "mcpServers"],
    &["server"],
    &["servers"],
    &["context_servers"],
    &["mcp_servers"],
    &["mcp"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
    &["extensions"],
    &["experimental", "modelContextProtocolServers"],
];
pub const URL_KEYS: [&str; 4] = ["url", "serverUrl", "httpUrl", "uri"];
/// Other settings share these sections' keys, so only what has a command or an address counts.
const SHARED_SECTIONS: [&str; 3] = ["mcp", "server", "servers"];

pub struct Entry<'a> {
    /// Tells it from the file's other entries, wherever it moves among them.
    pub key: String,
    pub name: String,
    /// The folder that it is for, where one file serves many.
    pub project: Option<&'a str>,
    /// The plugin that it is for, where one file lists many.
    pub plugin: Option<&'a str>,
    pub node: &'a Node,
    pub launch: Option<Launch<'a>>,
    pub url: Option<&'a str>,
    pub is_disabled: bool,
}

/// How a local server is started.
pub struct Launch<'a> {
    /// The map that holds `command` and `args`.
    pub table: &'a Node,
    /// A string, or a list of all the words.
    pub command: &'a Member,
    pub args: Option<&'a Member>,
    /// As written, and never empty.
    pub words: Vec<String>,
}

pub fn all(document: &Document) -> Vec<Entry<'_>> {
    let (root, mut entries) = (&document.root, Vec::new());
    for path in SECTIONS {
        let is_shared = path.last().is_some_and(|key| SHARED_SECTIONS.contains(key));
        let name = path.join("/");
        for (section, owner) in follow(root, path, None) {
            let found = in_section(section, &name, owner).filter(|it| !is_shared || it.is_server());
            entries.extend(found.map(|entry| match path[0] {
                "plugins" => Entry { plugin: owner, project: None, ..entry },
                _ => entry,
            }));
        }
    }
    if entries.is_empty() {
        // Continue takes a file that is one server, and a plugin's file has no key above its own.
        entries.extend(Some(Entry::new(root, None, "", None)).filter(|it| it.launch.is_some()));
    }
    if entries.is_empty() && root.is_map() {
        entries.extend(in_section(root, "", None));
        if entries.len() < root.members().len() || !entries.iter().all(Entry::is_server) {
            entries.clear();
        }
    }
    let mut repeats = HashMap::new();
    for entry in &mut entries {
        let count: &mut usize = repeats.entry(entry.key.clone()).or_default();
        *count += 1;
        entry.key += &format!("#{count}");
    }
    entries
}

/// Each section at `path`, with the name that its first `*` stands for.
fn follow<'a>(
    node: &'a Node,
    path: &[&str],
    owner: Option<&'a str>,
) -> Vec<(&'a Node, Option<&'a str>)> {
    let Some((&step, rest)) = path.split_first() else { return vec![(node, owner)] };
    let members = node.members().iter().map(|member| (Some(&*member.key), &member.node));
    let items = node.items().iter().filter(|_| step == "*").map(|it| (it.text_at("name"), it));
    let next = members.chain(items).filter(|(name, _)| step == "*" || *name == Some(step));
    next.flat_map(|(name, it)| follow(it, rest, owner.or(name.filter(|_| step == "*")))).collect()
}

fn in_section<'a>(
    section: &'a Node,
    path: &str,
    project: Option<&'a str>,
) -> impl Iterator<Item = Entry<'a>> {
    let named = |map: &'a Node| map.members().iter().map(|it| (Some(&*it.key), &it.node));
    // A plugin's list has maps of servers, where Continue's has servers.
    let is_group = |item: &Node| {
        item.members().iter().all(|member| member.node.is_map())
            && !Entry::new(item, None, "", None).is_server()
    };
    let (groups, lone): (Vec<_>, Vec<_>) = section.items().iter().partition(|item| is_group(item));
    let grouped = [section].into_iter().chain(groups).flat_map(named);
    let maps = grouped.chain(lone.into_iter().map(|it| (None, it))).filter(|(_, it)| it.is_map());
    let paths = [section].into_iter().chain(section.items()).map(|it| (it.text(), it));
    let bundles = paths.filter(|(path, _)| path.is_some_and(is_bundle));
    maps.chain(bundles).map(move |(name, node)| Entry::new(node, name, path, project))
}

impl<'a> Entry<'a> {
    fn new(node: &'a Node, name: Option<&str>, section: &str, project: Option<&'a str>) -> Self {
        let name = name.or(node.text_at("name")).or(node.text_at("uses")).unwrap_or("server");
        let transport = node.get("transport").filter(|it| it.is_map()).unwrap_or(node);
        let url = URL_KEYS.iter().find_map(|key| transport.text_at(key));
        let kind = transport.text_at("type").unwrap_or("stdio");
        let is_remote = url.is_some() && !matches!(kind, "stdio" | "local");
        let launch = Launch::of(node).or_else(|| Launch::of(transport)).filter(|_| !is_remote);
        let is = |key, value| node.text_at(key).is_some_and(|it| it.eq_ignore_ascii_case(value));
        Self {
            key: format!("{section}/{}/{name}", project.unwrap_or_default()),
            name: name.into(),
            project,
            plugin: None,
            node,
            url: url.filter(|_| launch.is_none()),
            launch,
            is_disabled: is("disabled", "true") || is("enabled", "false"),
        }
    }

    pub fn title(&self, place: &Place) -> String {
        let project = self.project.map(|project| format!(" (in {project})")).unwrap_or_default();
        let name = place.name_of(self);
        format!("{name}{project}{}", if self.is_disabled { " (disabled)" } else { "" })
    }

    fn is_server(&self) -> bool {
        self.launch.is_some() || self.url.is_some()
    }

    pub fn setting(&self, key: &str) -> Option<&'a Node> {
        self.launch.as_ref().and_then(|launch| launch.table.get(key)).or(self.node.get(key))
    }

    /// The variables that it declares, each with its value if the file has it.
    pub fn variables(&self) -> Vec<(&'a str, Option<&'a str>)> {
        let mut variables = Vec::new();
        for key in ["env", "environment", "envs", "env_keys", "env_vars"] {
            let Some(node) = self.setting(key) else { continue };
            variables.extend(node.members().iter().map(|it| (&*it.key, it.node.text())));
            let names = node.items().iter().filter_map(|it| it.text().or(it.text_at("name")));
            variables.extend(names.map(|name| match name.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (name, None),
            }));
        }
        variables
    }
}

impl<'a> Launch<'a> {
    fn of(entry: &'a Node) -> Option<Self> {
        let (table, command) = match entry.get("command") {
            Some(table) if table.is_map() => (table, table.member("path")?),
            Some(_) => (entry, entry.member("command")?),
            None => (entry, entry.member("cmd")?),
        };
        let args = table.member("args");
        let nodes = [&command.node].into_iter().chain(command.node.items());
        let program = nodes.clone().find_map(Node::text)?;
        let nodes = nodes.chain(args.iter().flat_map(|args| args.node.items()));
        let words = nodes.filter_map(Node::text).map(Into::into).collect();
        (!program.trim().is_empty()).then_some(Self { table, command, args, words })
    }

    /// Why clients could disagree on what it runs.
    pub fn flaw(&self) -> Option<&'static str> {
        let count = |key: &str| self.table.members().iter().filter(|it| it.key == key).count();
        let args = self.args.map(|args| &args.node);
        let mut items = self.command.node.items().iter().chain(args.map_or(&[][..], Node::items));
        if count(&self.command.key) > 1 || count("args") > 1 {
            Some("it gives its command or its `args` twice: remove one")
        } else if args.is_some_and(|args| !args.is_list() && !args.is_null()) {
            Some("its `args` is not a list: make it one")
        } else if items.any(|item| item.text().is_none()) {
            Some("one of its arguments is not text: put it in quotes")
        } else {
            None
        }
    }

    /// Whether `command` holds a program and its arguments, which some clients split.
    pub fn is_command_line(&self, placeholders: &Placeholders) -> bool {
        let Some(command) = self.command.node.text() else { return false };
        let command = placeholders.for_judging(command);
        let Some((first, rest)) = command.trim().split_once(char::is_whitespace) else {
            return false;
        };
        let is_file = |path: &str| placeholders.absolute(Path::new(path)).is_file();
        let looks_split = !first.contains('/')
            || first.starts_with(['"', '\''])
            || rest.split_whitespace().any(|word| word.starts_with(['/', '~']))
            || rest.trim_start().starts_with('-');
        !is_file(&command) && (looks_split || is_file(first))
    }

    /// The words, with a command line split.
    pub fn split_words(&self, placeholders: &Placeholders) -> Vec<String> {
        let line = self.is_command_line(placeholders).then(|| shlex::split(&self.words[0]));
        match line.flatten().filter(|words| !words.is_empty()) {
            Some(words) => [&words, &self.words[1..]].concat(),
            None => self.words.clone(),
        }
    }
}
