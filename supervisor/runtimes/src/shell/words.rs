//! A line's words: quotes, variables, substitutions and redirections.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Reader;

/// Stands for text that only running the line would give.
pub const UNKNOWN: &str = "$?";
pub const MAX_EXPANSION: usize = 1 << 20;

/// The words that one written word becomes.
#[derive(Default)]
struct Fields {
    done: Vec<Vec<u8>>,
    open: Option<Vec<u8>>,
}

impl Fields {
    fn add(&mut self, text: &[u8]) {
        self.open.get_or_insert_default().extend(text);
    }

    fn close(&mut self) {
        self.done.extend(self.open.take());
    }

    fn add_value(&mut self, value: &[u8], is_quoted: bool) {
        for byte in value {
            match byte.is_ascii_whitespace() && !is_quoted {
                true => self.close(),
                false => self.add(&[*byte]),
            }
        }
    }
}

impl<'a> Reader<'a> {
    /// The next word of this command, as written and as expanded. Redirections are passed over.
    pub(super) fn next_word(&mut self, is_first: bool) -> Option<(&'a [u8], Vec<Vec<u8>>)> {
        self.skip_blanks();
        while self.skip_redirection() {
            self.skip_blanks();
        }
        let start = self.at;
        // An unset variable is nothing, but in front it may be a program that a sourced file names.
        let fields = self.word(is_first);
        (self.at > start).then(|| (&self.line[start..self.at], fields))
    }

    /// Comments too.
    pub(super) fn skip_blanks(&mut self) {
        loop {
            self.at += match self.rest() {
                [b' ' | b'\t', ..] => 1,
                [b'\\', b'\n', ..] => 2,
                comment @ [b'#', ..] => span(comment, |byte| byte != b'\n'),
                _ => return,
            }
        }
    }

    /// Passes over a bracket and all up to its partner.
    pub(super) fn skip_brackets(&mut self, opening: u8, closing: u8) {
        let (mut depth, mut quote) = (0, None);
        while let Some(byte) = self.take() {
            match quote {
                Some(open) if byte == open => quote = None,
                None | Some(b'"') if byte == b'\\' => _ = self.take(),
                None if b"'\"".contains(&byte) => quote = Some(byte),
                None if byte == opening => depth += 1,
                None if byte == closing && depth == 1 => return,
                None if byte == closing => depth -= 1,
                _ => {}
            }
        }
    }

    fn skip_redirection(&mut self) -> bool {
        let digits = span(self.rest(), |byte| byte.is_ascii_digit());
        let (length, is_here_document) = match self.rest()[digits..] {
            [b'<' | b'>', b'(', ..] => return false,
            [b'<', b'<', b'<', ..] => (3, false),
            [b'<', b'<', b'-', ..] => (3, true),
            [b'<', b'<', ..] => (2, true),
            [b'<' | b'>', b'>' | b'&' | b'|', ..] | [b'&', b'>', ..] => (2, false),
            [b'<' | b'>', ..] => (1, false),
            _ => return false,
        };
        self.at += digits + length;
        self.skip_blanks();
        let target = self.word(false).concat();
        self.here_documents.extend(is_here_document.then_some(target));
        true
    }

    fn word(&mut self, keeps_unset: bool) -> Vec<Vec<u8>> {
        let (start, mut fields, mut is_quoted) = (self.at, Fields::default(), false);
        loop {
            let so_far = &self.line[start..self.at];
            let starts_value = || so_far.strip_suffix(b"=").is_some_and(is_name);
            match (self.rest(), is_quoted) {
                ([], _) => break,
                ([b'`', ..], _) if self.in_backquotes => break,
                ([b'`', ..], _) => self.substitution(1, &mut fields),
                ([b'$', b'(', b'(', ..], _) | ([b'@' | b'!' | b'+' | b'*', b'(', ..], false)
                    if !self.rest().starts_with(b"!(") || !keeps_unset =>
                {
                    self.at += 1;
                    self.skip_brackets(b'(', b')');
                    fields.add(UNKNOWN.as_bytes());
                }
                ([b'$', b'(', ..], _) | ([b'<' | b'>', b'(', ..], false) => {
                    self.substitution(2, &mut fields);
                }
                ([b'$', b'\'', ..], false) => {
                    self.at += 2;
                    while let Some(byte) = self.take().filter(|&byte| byte != b'\'') {
                        fields.add(&[if byte == b'\\' {
                            self.take().unwrap_or(byte)
                        } else {
                            byte
                        }]);
                    }
                }
                ([b'$', ..], _) => self.variable(&mut fields, is_quoted, keeps_unset),
                ([b'\\', b'\n', ..], _) => self.at += 2,
                ([b'\\', byte, ..], _) if !is_quoted || b"$`\"\\".contains(byte) => {
                    fields.add(&[*byte]);
                    self.at += 2;
                }
                ([b'"', ..], _) => {
                    fields.add(b"");
                    is_quoted = !is_quoted;
                    self.at += 1;
                }
                ([b'\'', text @ ..], false) => {
                    let length = span(text, |byte| byte != b'\'');
                    fields.add(&text[..length]);
                    self.at = self.line.len().min(self.at + length + 2);
                }
                ([b'~', b'/', ..], false) if so_far.is_empty() || starts_value() => {
                    fields.add(self.scope.home.as_os_str().as_bytes());
                    self.at += 1;
                }
                // An array.
                ([b'(', ..], false) if so_far.ends_with(b"=") => self.skip_brackets(b'(', b')'),
                ([byte, ..], false) if b" \t\n;&|<>()".contains(byte) => break,
                ([byte, ..], _) => {
                    fields.add(&[*byte]);
                    self.at += 1;
                }
            }
        }
        fields.close();
        fields.done
    }

    fn substitution(&mut self, opening: usize, fields: &mut Fields) {
        let start = self.at + opening;
        self.subshell(opening);
        let inside = self.line.get(start..self.at - 1).unwrap_or_default().trim_ascii();
        let program = inside.strip_prefix(b"which ").or(inside.strip_prefix(b"command -v "));
        let folder = (inside == b"pwd").then(|| self.scope.cwd.as_os_str().as_bytes());
        fields.add(program.or(folder).unwrap_or(UNKNOWN.as_bytes()));
    }

    fn variable(&mut self, fields: &mut Fields, is_quoted: bool, keeps_unset: bool) {
        self.at += 1;
        let rest = self.rest();
        let text = match rest {
            [b'{', ..] => {
                let start = self.at + 1;
                self.skip_brackets(b'{', b'}');
                self.line.get(start..self.at - 1).unwrap_or_default()
            }
            [first, ..] if first.is_ascii_digit() || b"@*#?$!-".contains(first) => {
                self.at += 1;
                &rest[..1]
            }
            [first, ..] if is_name_byte(*first) => {
                let length = span(rest, is_name_byte);
                self.at += length;
                &rest[..length]
            }
            _ => return fields.add(b"$"),
        };
        if text == b"@" || text == b"*" {
            for (index, parameter) in self.parameters.iter().skip(1).enumerate() {
                if index > 0 {
                    fields.close();
                }
                if !self.add_within_room(fields, parameter.as_bytes(), is_quoted) {
                    break;
                }
            }
            return;
        }
        let (name, operation) = text.split_at(span(text, is_name_byte));
        let known = self.value(OsStr::from_bytes(name));
        let value = match (operation, &known) {
            ([b':', b'-' | b'=', default @ ..] | [b'-' | b'=', default @ ..], None) => default,
            ([] | [b':', b'-' | b'=' | b'?', ..] | [b'-' | b'=' | b'?', ..], Some(value)) => value,
            ([], None) if !keeps_unset && !is_quoted => &[][..],
            _ => UNKNOWN.as_bytes(),
        };
        self.add_within_room(fields, value, is_quoted);
    }

    fn add_within_room(&mut self, fields: &mut Fields, value: &[u8], is_quoted: bool) -> bool {
        self.room = self.room.saturating_sub(value.len() + 1);
        fields.add_value(if self.room > 0 { value } else { UNKNOWN.as_bytes() }, is_quoted);
        self.room > 0
    }

    fn value(&self, name: &OsStr) -> Option<Vec<u8>> {
        let value = match name.to_str()?.parse::<usize>() {
            _ if self.room == 0 => return None,
            Ok(number) => self.parameters.get(number)?,
            Err(_) if name == "PWD" => self.scope.cwd.as_os_str(),
            Err(_) => self.scope.env.get(name)?,
        };
        Some(value.as_bytes().to_vec())
    }

    fn take(&mut self) -> Option<u8> {
        let byte = *self.rest().first()?;
        self.at += 1;
        Some(byte)
    }
}

/// The name and the value of `NAME=value` or `NAME+=value`.
pub fn assignment(word: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let (name, rest) = word.split_at(span(word, is_name_byte));
    let value = rest.strip_prefix(b"=").or(rest.strip_prefix(b"+=")).filter(|_| is_name(name))?;
    Some((OsStr::from_bytes(name), OsStr::from_bytes(value)))
}

pub fn is_name(text: &[u8]) -> bool {
    text.first().is_some_and(|first| !first.is_ascii_digit())
        && text.iter().all(|&byte| is_name_byte(byte))
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// How many bytes at the start pass the test.
fn span(text: &[u8], test: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| test(byte)).count()
}
