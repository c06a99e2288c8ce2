//! Which names are those of MCP servers, and which names a file or a module goes by.

use std::path::Path;

use super::super::entry::Language;
use super::super::files;

const OFFICIAL: &str = "@modelcontextprotocol/";
/// How the official packages that are no servers begin.
const OFFICIAL_TOOLS: &str = "sdk inspector create client core conformance ext mcpb codemod";
/// The SDK's other parts. `server-NAME` is a server.
const OFFICIAL_LIBRARIES: &str = "server node express hono fastify";
/// How the tools that make, install or examine servers begin.
const TOOLS: &str = "create install uninstall add generator eslint pytest";
/// What may follow a name in that of a released binary.
const BUILDS: &str = "linux amd64 x64 x86 arm64 aarch64 unknown gnu musl snapshot all";
/// A script that starts with one of these, or ends like `.test.js`, works on a server, and is none.
const CHORES: &str = "test tests spec conftest install postinstall preinstall uninstall setup \
    build check lint verify validate generate publish release config configure";
/// Names that say nothing, so that the folder speaks for the file.
const ENTRIES: &str = "index main __main__ server app cli stdio mod";
const CODE_FOLDERS: &str = "dist build src lib bin out esm cjs";
const LANGUAGES: [Language; 5] =
    [Language::JavaScript, Language::Python, Language::Ruby, Language::Java, Language::Script];

pub fn among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}

/// Whether a package, image, module or program is a server by the built-in patterns.
pub fn is_server(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if let Some(own) = name.strip_prefix(OFFICIAL) {
        let first = own.split('-').next().unwrap_or_default();
        return !among(OFFICIAL_TOOLS, first) && !among(OFFICIAL_LIBRARIES, own) && !own.is_empty();
    }
    let (scope, own) = name.rsplit_once('/').unwrap_or(("", &name));
    let mut parts: Vec<&str> = own.split(['-', '_', '.']).collect();
    let is_version = |part: &str| part.trim_start_matches('v').parse::<u64>().is_ok();
    while parts.pop_if(|part| is_version(part) || among(BUILDS, part)).is_some() {}
    match parts[..] {
        // Docker's catalogue of servers.
        _ if scope == "mcp" || scope == "docker.io/mcp" => true,
        [first, ..] if among(TOOLS, first) => false,
        ["mcp"] => !scope.is_empty() && scope != "@types",
        ["mcp", "server", ..] | [.., "mcp", "server"] | [.., "mcp"] => true,
        _ => false,
    }
}

pub fn is_source(file: &Path) -> bool {
    LANGUAGES.iter().any(|language| language.loads(file))
}

/// The npm package that a path lies in, by the path alone.
pub fn npm_package(file: &Path) -> Option<String> {
    let parts: Vec<&str> = file.iter().map(|part| part.to_str().unwrap_or_default()).collect();
    let starts = |part: &&str| *part == "node_modules" || OFFICIAL.strip_suffix('/') == Some(part);
    match parts[parts.iter().rposition(starts)?..] {
        ["node_modules", scope, name, ..] | [scope, name, ..] if scope.starts_with('@') => {
            Some(format!("{scope}/{name}"))
        }
        [_, name, ..] if !name.starts_with('.') => Some(name.to_owned()),
        _ => None,
    }
}

/// A file's own name, its package's, and its project's if it is the way in.
pub fn of_file(file: &Path) -> Vec<String> {
    let name = files::name(file);
    let stem = name.rsplit_once('.').filter(|_| is_source(file)).map_or(name, |(stem, _)| stem);
    if (stem != name || name.ends_with(".sh")) && is_chore(stem) {
        return Vec::new();
    }
    let package = npm_package(file);
    let is_entry = among(ENTRIES, stem) && package.is_none();
    let mut folders = file.ancestors().skip(1).filter(|_| is_entry);
    let project = folders.find(|folder| !among(CODE_FOLDERS, files::name(folder)));
    let manifest = project.filter(|_| Language::JavaScript.loads(file));
    let manifest = manifest.and_then(|project| files::json(&project.join("package.json")));
    let declared = manifest.as_ref().and_then(|manifest| manifest["name"].as_str());
    // A Python project keeps its package in `src/PACKAGE`.
    let source = project.and_then(Path::parent).filter(|up| up.ends_with("src"));
    let above = source.and_then(Path::parent).map(files::name);
    let names = [Some(stem), package.as_deref(), project.map(files::name), declared, above];
    names.into_iter().flatten().map(str::to_owned).collect()
}

/// `a.b` and `a.b.server` go by `a` and `b`, and a deeper module by its last part alone.
pub fn of_module(module: &str) -> Vec<String> {
    let mut parts: Vec<&str> = module.split('.').collect();
    while parts.len() > 1 && parts.pop_if(|part| among(ENTRIES, part)).is_some() {}
    let own = match parts[..] {
        [.., last] if is_chore(last) => &[],
        [_, _, .., _] => &parts[parts.len() - 1..],
        _ => &parts[..],
    };
    own.iter().map(|&part| part.to_owned()).collect()
}

fn is_chore(stem: &str) -> bool {
    let first = stem.split(['-', '_', '.']).next().unwrap_or_default();
    among(CHORES, first) || among(CHORES, files::extension(stem.as_ref()))
}
