//! The syntax of git's settings files. They are bytes, in any encoding.

use std::ffi::OsStr;
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::super::files;

const MAX_BYTES: u64 = 1 << 20;

/// `section.subsection.key = value`. The section and the key are in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    /// A key alone means true.
    pub value: Option<Vec<u8>>,
}

impl Entry {
    /// From a dotted name, as `git -c` takes it.
    pub fn named(name: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let first = name.iter().position(|&byte| byte == b'.')?;
        let last = name.iter().rposition(|&byte| byte == b'.')?;
        let word = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase();
        Some(Self {
            section: word(&name[..first]),
            subsection: name.get(first + 1..last).map(Into::into),
            key: word(&name[last + 1..]),
            value: value.map(Into::into),
        })
    }

    pub fn name(&self) -> Vec<u8> {
        let parts = [Some(self.section.as_bytes()), self.subsection.as_deref()];
        parts.into_iter().flatten().chain([self.key.as_bytes()]).collect::<Vec<_>>().join(&b'.')
    }

    pub fn is(&self, name: &str) -> bool {
        self.name() == name.as_bytes()
    }

    pub fn is_include(&self) -> bool {
        self.key == "path" && matches!(&*self.section, "include" | "includeif")
    }

    pub fn text(&self) -> &OsStr {
        OsStr::from_bytes(self.value.as_deref().unwrap_or_default())
    }

    pub fn is_true(&self) -> bool {
        self.value.is_none()
            || ["true", "yes", "on", "1"].iter().any(|word| self.text().eq_ignore_ascii_case(word))
    }

    /// As one word of `GIT_CONFIG_PARAMETERS`.
    pub fn parameter(&self) -> Vec<u8> {
        let quoted = |text: &[u8]| {
            let parts: Vec<_> = text.split(|&byte| byte == b'\'').collect();
            [b"'", &*parts.join(&b"'\\''"[..]), b"'"].concat()
        };
        [quoted(&self.name()), b"=".into(), self.value.as_deref().map(quoted).unwrap_or_default()]
            .concat()
    }
}

/// A missing file has no entries. `None` is a file that git would refuse.
pub fn read(file: &Path) -> Option<Vec<Entry>> {
    let bytes = files::head(file, MAX_BYTES).unwrap_or_default();
    parse(&bytes).filter(|_| (bytes.len() as u64) < MAX_BYTES)
}

fn parse(text: &[u8]) -> Option<Vec<Entry>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let is_line_end = |at: usize| text[at..].starts_with(b"\r\n");
    let mut bytes = (0..text.len()).filter(|&at| !is_line_end(at)).map(|at| text[at]).peekable();
    let (mut header, mut entries) = (Entry::default(), Vec::new());
    while let Some(byte) = bytes.peek().copied() {
        if byte.is_ascii_alphabetic() {
            let key = word(&mut bytes, b"-");
            while bytes.next_if(|byte| b" \t".contains(byte)).is_some() {}
            let value = match bytes.next() {
                Some(b'=') => Some(value(&mut bytes)?),
                Some(b'\n') | None => None,
                Some(_) => return None,
            };
            entries.extend((!header.section.is_empty()).then(|| Entry {
                key,
                value,
                ..header.clone()
            }));
            continue;
        }
        match bytes.next()? {
            b'[' => header = section(&mut bytes)?,
            b'#' | b';' => drop(bytes.find(|&byte| byte == b'\n')),
            byte if byte.is_ascii_whitespace() => {}
            _ => return None,
        }
    }
    Some(entries)
}

fn word(bytes: &mut Peekable<impl Iterator<Item = u8>>, also: &[u8]) -> String {
    let next = || bytes.next_if(|byte| byte.is_ascii_alphanumeric() || also.contains(byte));
    std::iter::from_fn(next).map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// What follows `[`: `name]`, `name "subsection"]`, or the older `name.subsection]`.
fn section(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> Option<Entry> {
    let mut name = word(bytes, b"-.").into_bytes();
    while bytes.next_if(|byte| b" \t".contains(byte)).is_some() {}
    if bytes.next_if_eq(&b'"').is_some() {
        name.push(b'.');
        loop {
            match bytes.next()? {
                b'"' => break,
                b'\n' => return None,
                b'\\' => name.push(bytes.next()?),
                byte => name.push(byte),
            }
        }
    }
    bytes.next_if_eq(&b']')?;
    name.push(b'.');
    Entry::named(&name, None)
}

fn value(bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    // Space after `end` is dropped unless more follows.
    let (mut text, mut end, mut quoted) = (Vec::new(), 0, false);
    loop {
        match bytes.next() {
            Some(b'\n') | None if quoted => return None,
            Some(b'\n') | None => break,
            Some(b'#' | b';') if !quoted => {
                bytes.find(|&byte| byte == b'\n');
                break;
            }
            Some(byte) if byte.is_ascii_whitespace() && !quoted => {
                text.extend((end > 0).then_some(byte));
                continue;
            }
            Some(b'"') => quoted = !quoted,
            Some(b'\\') => match bytes.next() {
                Some(b'\n') | None => {}
                Some(b'n') => text.push(b'\n'),
                Some(b't') => text.push(b'\t'),
                Some(b'b') => text.push(8),
                Some(byte @ (b'\\' | b'"')) => text.push(byte),
                Some(_) => return None,
            },
            Some(byte) => text.push(byte),
        }
        end = text.len();
    }
    text.truncate(end);
    Some(text)
}

/// Quotes only where it must, since libraries that imitate git read quotes less well.
pub fn render(entries: &[Entry]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut header = None;
    for Entry { section, subsection, key, value } in entries {
        if header.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.as_deref().map(|name| [b" ", &*quoted(name)].concat());
            text.extend(
                [b"[", section.as_bytes(), &subsection.unwrap_or_default(), b"]\n"].concat(),
            );
        }
        text.extend([b"\t", key.as_bytes()].concat());
        if let Some(value) = value {
            let is_plain = value.trim_ascii() == value
                && !value.iter().any(|byte| byte.is_ascii_control() || b"\"\\#;".contains(byte));
            text.extend(b" = ");
            text.extend(if is_plain { value.clone() } else { quoted(value) });
        }
        text.push(b'\n');
    }
    text
}

fn quoted(value: &[u8]) -> Vec<u8> {
    let mut text = vec![b'"'];
    for &byte in value {
        match byte {
            b'\n' => text.extend(b"\\n"),
            b'"' | b'\\' => text.extend([b'\\', byte]),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
    text
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What git itself makes of a file.
    fn listed(text: &[u8]) -> Option<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = Command::new("git");
        let output = git.args(["config", "-z", "--list", "--file"]).arg(file.path()).output();
        output.map(|output| output.status.success().then_some(output.stdout)).unwrap()
    }

    #[test]
    fn a_copy_means_to_git_what_the_file_did() {
        let texts: [&[u8]; 12] = [
            "\u{feff}[User]\r\n Name = \"Zoë \\\"Z\\\"\" # me\r\n".as_bytes(),
            b"[user] name = Zo\xeb\n[core]\nbare\nautocrlf=\n; the end",
            b"[a \"B \\\"c\\\" ]\\\\\"]\nk = one \\\n  two\"  \" ; three\nk=\\t\\n\\b",
            b"[Old.Style]\nk = a  b \n[a.b \"C\"]k=\"#;\"\n[a \"\"]\nk = \"\" x",
            b"[alias]\nx = \"!f() { echo \\\"$1\\\"; }; f\"\n[core]\nx=1\n[alias]\ny = z\\",
            b"",
            b"[a]\nk = \"open\n",
            b"[a]\nk = \\q",
            b"[a\nk = 1",
            b"[a]\n1k = 1",
            b"[a]\nk # no value",
            b"[a \"b]\nk = 1",
        ];
        for text in texts {
            let copied = parse(text).and_then(|entries| listed(&render(&entries)));
            assert_eq!(copied, listed(text), "{}", text.escape_ascii());
        }
    }
}
