//! Carries the user's name and address, and nothing else of their git settings, into a private home.

use std::path::{Path, PathBuf};

use super::command::Command;
use super::{Invocation, files, path_args};

/// git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 64;

/// The files that a private home starts with, by their paths inside it.
pub fn home_files(inv: &Invocation) -> Vec<(PathBuf, Vec<u8>)> {
    let command = Command::unwrapped(inv);
    let mut places = path_args::find(command.words.get(1..).unwrap_or_default(), &command);
    places.retain(|place| place.join(".git").exists());
    let repository = places.pop().unwrap_or_else(|| command.cwd.clone());
    let mut user = User { command: &command, repository, name: None, email: None, files: 0 };
    let sources = match command.path_variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file],
        None => vec![command.config_home().join("git/config"), command.home.join(".gitconfig")],
    };
    for file in sources {
        user.read(&file, 0);
    }
    let setting = |key: &str, variable: &str, value: Option<String>| {
        let value = command.text_variable(variable).map(str::to_owned).or(value)?;
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
        Some(format!("\t{key} = \"{value}\"\n"))
    };
    let name = setting("name", "GIT_AUTHOR_NAME", user.name);
    let email = setting("email", "GIT_AUTHOR_EMAIL", user.email);
    let lines: String = name.into_iter().chain(email).collect();
    if lines.is_empty() {
        return Vec::new();
    }
    vec![(".gitconfig".into(), format!("[user]\n{lines}").into_bytes())]
}

struct User<'a> {
    command: &'a Command,
    /// What `includeIf "gitdir:..."` is held against.
    repository: PathBuf,
    name: Option<String>,
    email: Option<String>,
    files: usize,
}

impl User<'_> {
    fn read(&mut self, file: &Path, depth: usize) {
        self.files += 1;
        if depth > MAX_INCLUDE_DEPTH || self.files > MAX_FILES {
            return;
        }
        let text = files::text(file).unwrap_or_default().replace("\r\n", "\n").replace("\\\n", "");
        let (mut section, mut condition) = (String::new(), "");
        for mut line in text.lines().map(str::trim) {
            if let Some((header, rest)) = line.strip_prefix('[').and_then(|l| l.split_once(']')) {
                let (name, quoted) = header.split_once(' ').unwrap_or((header, ""));
                (section, condition) = (name.to_lowercase(), quoted.trim().trim_matches('"'));
                line = rest;
            }
            let Some((key, value)) = line.split_once('=') else { continue };
            let value = unquoted(value);
            match (section.as_str(), condition, key.trim().to_lowercase().as_str()) {
                ("user", "", "name") => self.name = Some(value),
                ("user", "", "email") => self.email = Some(value),
                ("include", "", "path") => self.include(&value, file, depth),
                ("includeif", _, "path") if self.holds(condition) => {
                    self.include(&value, file, depth)
                }
                _ => {}
            }
        }
    }

    fn include(&mut self, path: &str, from: &Path, depth: usize) {
        let in_home = path.starts_with("~/");
        let file = if in_home { self.command.absolute(path) } else { from.with_file_name(path) };
        self.read(&file, depth + 1);
    }

    /// Understands the usual condition: that the repository lies below a folder.
    fn holds(&self, condition: &str) -> bool {
        let folder = condition.strip_prefix("gitdir:").or(condition.strip_prefix("gitdir/i:"));
        folder.filter(|folder| folder.starts_with(['/', '~'])).is_some_and(|folder| {
            let folder = self.command.absolute(folder.trim_end_matches("**"));
            self.repository.join(".git").starts_with(folder)
        })
    }
}

/// A value without its quotes, escapes and trailing comment.
fn unquoted(value: &str) -> String {
    let mut text = String::new();
    let mut quoted = false;
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => break,
            '\\' => text.extend(characters.next().map(|c| if "ntb".contains(c) { ' ' } else { c })),
            _ => text.push(character),
        }
    }
    text.trim().to_owned()
}
