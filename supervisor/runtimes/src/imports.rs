//! Follows a script's imports, for a folder such as the home, where what lies beside it is not its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::entry::Language;
use super::{Runtime, code, files, sources};

const MAX_FILES: usize = 512;

/// Grants a script, the modules in the real `folder` that it imports, and theirs in turn.
pub fn grant(script: &Path, folder: &Path, language: Language, runtime: &mut Runtime) {
    let is_python = language == Language::Python;
    let mut beside = files::entries(folder);
    beside.retain(|(path, kind)| match kind.is_dir() {
        true => is_python && code::is_python_package(path),
        false => kind.is_file() && language.loads(path),
    });
    let mut found = vec![script.to_owned()];
    for index in 0..MAX_FILES {
        let Some(file) = found.get(index) else { break };
        let names =
            if language.loads(file) || index == 0 { names(file, language) } else { continue };
        let is_named = |(path, _): &mut (PathBuf, _)| {
            let name = files::name(path);
            names.contains(name) || name.split_once('.').is_some_and(|it| names.contains(it.0))
        };
        for (path, kind) in beside.extract_if(.., is_named) {
            if kind.is_dir() {
                let start = runtime.read.len();
                sources::grant(&path, runtime);
                found.extend_from_slice(&runtime.read[start..]);
            } else {
                found.push(path);
            }
        }
    }
    if is_python {
        runtime.list.push(folder.into());
        let compiled = files::unlinked(folder, "__pycache__");
        // Python compiles the source when it cannot read these.
        runtime.quiet.extend(compiled);
    }
    runtime.read.append(&mut found);
}

/// The first component of each path or module that a file seems to load.
pub fn names(file: &Path, language: Language) -> BTreeSet<String> {
    let source = files::text(file).unwrap_or_default();
    let mut names = BTreeSet::new();
    for line in source.lines() {
        let by_name = ["require_relative", "import_module", "__import__"];
        let loads_by_name = by_name.iter().any(|word| line.contains(word));
        for text in line.split(['\'', '"', '`']).skip(1) {
            let relative = text.strip_prefix("./");
            if relative.is_some() || loads_by_name || language.loads(text.as_ref()) {
                let path = relative.unwrap_or(text).trim_start_matches('/');
                names.extend(path.split('/').next().map(str::to_owned));
                // TypeScript names a source after what it compiles to.
                names.extend(path.split(['/', '.']).next().map(str::to_owned));
            }
        }
        if matches!(language, Language::Python | Language::Script) {
            names.extend(line.split([';', ':']).flat_map(modules).map(str::to_owned));
        }
    }
    names.remove("");
    names
}

/// From `import a.b as c, d`, `from a import b`, or Perl's `use A`.
fn modules(statement: &str) -> Vec<&str> {
    let list = match statement.trim().split_once(char::is_whitespace) {
        Some(("import", list)) => list,
        Some(("from" | "use", rest)) => rest.split_whitespace().next().unwrap_or_default(),
        _ => "",
    };
    list.split(',').filter_map(|module| module.trim().split(['.', ' ']).next()).collect()
}
