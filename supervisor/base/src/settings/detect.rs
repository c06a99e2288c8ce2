//! `[detect]`: the user's own names for what is a server, and for what is none.

use globset::{Glob, GlobBuilder};
use toml_edit::Item;

/// The lists of every file apply: a user's do not replace the system's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DetectSettings {
    pub patterns: Vec<Glob>,
    pub ignore: Vec<Glob>,
}

impl DetectSettings {
    pub(super) const KEYS: [&str; 2] = ["patterns", "ignore"];

    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        const EXPECTED: &str = r#"a list of names or globs, such as ["acme-*", "@acme/*"]"#;
        let list = match key {
            "patterns" => &mut self.patterns,
            "ignore" => &mut self.ignore,
            _ => return Ok(()),
        };
        for value in item.as_array().ok_or(EXPECTED)? {
            let text = value.as_str().filter(|text| !text.is_empty()).ok_or(EXPECTED)?;
            list.push(GlobBuilder::new(text).case_insensitive(true).build().or(Err(EXPECTED))?);
        }
        Ok(())
    }
}
