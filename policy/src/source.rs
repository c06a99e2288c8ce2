//! The text of one policy file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Diagnostic, Problem};

pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) name: Arc<str>,
    /// Absent for a built-in policy.
    pub(crate) path: Option<PathBuf>,
    pub(crate) text: String,
}

impl Source {
    /// Decodes the content of the file at `path`, which is absolute.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, Box<Diagnostic>> {
        let name = path.to_string_lossy();
        match decode(bytes) {
            Ok(text) => Ok(Self { name: name.into(), path: Some(path.to_owned()), text }),
            Err((valid, problem)) => {
                let text = format!("{valid}{}", char::REPLACEMENT_CHARACTER);
                let mut diagnostic = Diagnostic::new(&name, &text, valid.len(), problem);
                diagnostic.excerpt.1.clear();
                Err(Box::new(diagnostic))
            }
        }
    }

    /// The file's path, or the built-in policy's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn diagnostic(&self, offset: usize, problem: Problem) -> Diagnostic {
        Diagnostic::new(&self.name, &self.text, offset, problem)
    }
}

/// Whether `choice`, from `extends` or `--policy`, is a path rather than a name.
pub fn names_a_file(choice: &str) -> bool {
    choice.contains('/') || choice.ends_with(".toml")
}

/// An error comes with the text that precedes it.
fn decode(bytes: &[u8]) -> Result<String, (String, Problem)> {
    if bytes.len() > MAX_FILE_BYTES {
        let help = "grant folders instead of single files, or move a part to a file it `extends`";
        return Err((String::new(), Problem::new("the file is larger than 1 MiB", help)));
    }
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(misencoded("", "is UTF-32")),
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0, _, 0, ..] | [_, 0, _, 0, ..] => {
            Err(misencoded("", "is binary, or UTF-16 without a byte-order mark"))
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match rest.utf8_chunks().next() {
            None => Ok(String::new()),
            Some(chunk) if chunk.invalid().is_empty() => Ok(chunk.valid().to_owned()),
            Some(chunk) => Err(misencoded(chunk.valid(), "is not valid UTF-8")),
        },
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, (String, Problem)> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = character.map_err(|_| misencoded(&text, "is not valid UTF-16"))?;
        text.push(character);
    }
    if rest.is_empty() { Ok(text) } else { Err(misencoded(&text, "is not valid UTF-16")) }
}

fn misencoded(valid: &str, what: &str) -> (String, Problem) {
    (valid.to_owned(), Problem::new(format!("the file {what}"), "save it as UTF-8"))
}
