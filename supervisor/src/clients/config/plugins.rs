//! Clients' plugins and extensions, and the files in which they declare servers.

use std::path::{Path, PathBuf};

use super::tree::Node;

pub const CLAUDE_ROOT: &str = "CLAUDE_PLUGIN_ROOT";
pub const CLAUDE_DATA: &str = "CLAUDE_PLUGIN_DATA";
pub const GEMINI_ROOT: &str = "extensionPath";

/// Codex reads Claude Code's too.
const MANIFESTS: [&str; 2] = [".claude-plugin/plugin.json", ".codex-plugin/plugin.json"];

#[derive(Clone, Debug, Default)]
pub struct Plugin {
    /// `NAME`, or `NAME@MARKETPLACE`.
    pub id: String,
    pub root: PathBuf,
    /// The folders that its client fills in, by their placeholders' names.
    pub folders: Vec<(&'static str, PathBuf)>,
    /// The variables in which its client passes its settings to its servers.
    pub settings: Vec<String>,
}

impl Plugin {
    pub fn name(&self) -> &str {
        self.id.rsplit_once('@').map_or(&self.id, |(name, _)| name)
    }

    /// Its manifests, its `.mcp.json`, and the files that `declared` or a manifest points to.
    fn files(&self, declared: Option<&Node>) -> Vec<(PathBuf, Self)> {
        let mut files = MANIFESTS.map(|name| self.root.join(name)).to_vec();
        let manifests: Vec<_> = files.iter().filter_map(|file| load(file)).collect();
        files.push(self.root.join(".mcp.json"));
        for servers in manifests.iter().filter_map(|it| it.get("mcpServers")).chain(declared) {
            let paths = [servers].into_iter().chain(servers.items()).filter_map(Node::text);
            files.extend(paths.filter(|path| !is_bundle(path)).map(|path| self.root.join(path)));
        }
        let files = files.into_iter().filter(|file| file.is_file());
        files.map(|file| (file.components().collect(), self.clone())).collect()
    }
}

/// An archive that holds a server, and that the client unpacks itself.
pub fn is_bundle(path: &str) -> bool {
    path.ends_with(".mcpb") || path.ends_with(".dxt")
}

/// `found` is one of the client's plugins, or its list of them.
pub fn files(client: &str, found: &Path, home: &Path) -> Vec<(PathBuf, Plugin)> {
    let name =
        |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let plain = |id| Plugin { id, root: found.into(), ..Plugin::default() };
    match client {
        "claude-code" if found.ends_with("installed_plugins.json") => installed_in_claude(found),
        "claude-code" => {
            let Some(manifest) = load(&found.join(MANIFESTS[0])) else { return Vec::new() };
            let name = manifest.text_at("name").map_or_else(|| name(found), Into::into);
            let plugins = home.join(".claude/plugins");
            of_claude(&format!("{name}@skills-dir"), found.into(), &plugins).files(None)
        }
        // Its folder is named after its version.
        "codex" => plain(name(found.parent().unwrap_or(found))).files(None),
        "gemini" => of_gemini(name(found), found).into_iter().collect(),
        _ => {
            let manifest = Some(found.join("manifest.json")).filter(|file| file.is_file());
            manifest.map(|file| (file, plain(name(found)))).into_iter().collect()
        }
    }
}

/// A plugin runs from its copy in the cache, or in place if its marketplace is a local folder. The
/// marketplace can declare servers for it, and newer versions copy those into the list.
fn installed_in_claude(list: &Path) -> Vec<(PathBuf, Plugin)> {
    // So that whoever reads the file next says what is wrong with it.
    let Some(installed) = load(list) else { return vec![(list.into(), Plugin::default())] };
    let folder = list.parent().unwrap_or(list);
    let known = load(&folder.join("known_marketplaces.json"));
    let mut files = Vec::new();
    for member in installed.get("plugins").map_or(&[][..], Node::members) {
        let id = &*member.key;
        let listing = known.as_ref().and_then(|known| Listing::of(id, known));
        let listed = listing.as_ref().and_then(|it| it.entry.get("mcpServers"));
        let mut add = |root: PathBuf, declared: Option<&Node>, declaring: Option<&Path>| {
            let plugin = of_claude(id, root, folder);
            files.extend(plugin.files(declared));
            files.extend(declared.and(declaring).map(|file| (file.into(), plugin)));
        };
        let marketplace = listing.as_ref().map(|it| &*it.file);
        if let Some(root) = listing.as_ref().and_then(|it| it.in_place.clone()) {
            add(root, listed, marketplace);
        }
        for install in [&member.node].into_iter().chain(member.node.items()) {
            let Some(root) = install.text_at("installPath") else { continue };
            match install.get("entryDeclarations") {
                Some(copied) => add(folder.join(root), copied.get("mcpServers"), Some(list)),
                None => add(folder.join(root), listed, marketplace),
            }
        }
    }
    files
}

/// A plugin's entry in its marketplace.
struct Listing {
    file: PathBuf,
    entry: Node,
    in_place: Option<PathBuf>,
}

impl Listing {
    fn of(id: &str, known: &Node) -> Option<Self> {
        let (name, marketplace) = id.rsplit_once('@')?;
        let marketplace = known.get(marketplace)?;
        let location = Path::new(marketplace.text_at("installLocation")?);
        let (file, top) = match location.is_file() {
            true => (location.into(), location.ancestors().nth(2)?),
            false => (location.join(".claude-plugin/marketplace.json"), location),
        };
        let manifest = load(&file)?;
        let entry =
            manifest.get("plugins")?.items().iter().find(|it| it.text_at("name") == Some(name))?;
        let kind = marketplace.get("source").and_then(|source| source.text_at("source"));
        let source = entry.text_at("source").filter(|_| matches!(kind, Some("directory" | "file")));
        let base = manifest.get("metadata").and_then(|it| it.text_at("pluginRoot")).unwrap_or("");
        let roots = source.into_iter().flat_map(|it| [top.join(it), top.join(base).join(it)]);
        let in_place = roots.map(|it| it.components().collect::<PathBuf>()).find(|it| it.is_dir());
        Some(Self { entry: entry.clone(), file, in_place })
    }
}

/// `plugins` is the folder in which Claude Code keeps them.
fn of_claude(id: &str, root: PathBuf, plugins: &Path) -> Plugin {
    let plain = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let manifest = load(&root.join(MANIFESTS[0]));
    let options = manifest.iter().filter_map(|it| it.get("userConfig")).flat_map(Node::members);
    let variable =
        |key: &str| key.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    Plugin {
        id: id.into(),
        settings: options.map(|it| format!("CLAUDE_PLUGIN_OPTION_{}", variable(&it.key))).collect(),
        folders: vec![(CLAUDE_ROOT, root.clone()), (CLAUDE_DATA, plugins.join("data").join(plain))],
        root,
    }
}

/// `gemini extensions link` leaves only a note of where the extension is.
fn of_gemini(id: String, folder: &Path) -> Option<(PathBuf, Plugin)> {
    let note = load(&folder.join(".gemini-extension-install.json"));
    let link = note.as_ref().filter(|note| note.text_at("type") == Some("link"));
    let root = link.and_then(|it| it.text_at("source")).map_or(folder.into(), |it| folder.join(it));
    let file = Some(root.join("gemini-extension.json")).filter(|file| file.is_file())?;
    let manifest = load(&file);
    let settings = manifest.iter().filter_map(|it| it.get("settings")).flat_map(Node::items);
    let settings = settings.filter_map(|it| it.text_at("envVar")).map(Into::into).collect();
    Some((file, Plugin { id, folders: vec![(GEMINI_ROOT, root.clone())], root, settings }))
}

pub fn load(file: &Path) -> Option<Node> {
    Some(super::parse(file, super::read(file).ok()?).ok()?.root)
}
