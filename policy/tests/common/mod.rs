//! Reads policies from files that exist only in memory.

use std::path::Path;

use mcpbox_policy::{Diagnostic, Loader, Policy, Source, read_policy};

pub const HOME: &str = "/home/u";
pub const FILE: &str = "/conf/p.toml";

struct Files<'a>(&'a [(&'a str, &'a str)]);

impl Loader for Files<'_> {
    fn read(&mut self, path: &Path) -> Result<String, String> {
        let file = self.0.iter().find(|(name, _)| Path::new(name) == path);
        file.map(|(_, text)| (*text).to_owned()).ok_or_else(|| "no such file".to_owned())
    }

    fn is_same_file(&self, first: &Path, second: &Path) -> bool {
        first == second
    }
}

/// Reads `text` as [`FILE`], which may extend `others`.
pub fn read(text: impl AsRef<str>, others: &[(&str, &str)]) -> Result<Policy, Vec<Diagnostic>> {
    let source = Source::new(Path::new(FILE), text.as_ref().into());
    read_policy(source, Path::new(HOME), &mut Files(others)).map(|(policy, _)| policy)
}
