//! Passwords that programs take under short options, whose names say nothing: `mysql -p`, `curl -u`.

use std::ops::Range;

use super::{MASK, quoted_length, run_length};

#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// In the option's own word. A word after it is something else.
    Attached,
    Password,
    /// A user's name, this character and the password.
    Login(char),
}

/// How the names of some programs start, their options, and what those take.
const OPTIONS: &[(&str, &str, Value)] = &[
    ("mysql mariadb 7z rar unrar", "-p", Value::Attached),
    ("sshpass mongo cqlsh cypher-shell login", "-p", Value::Password),
    ("sqlcmd bcp isql zip unzip ipmitool mosquitto ssh-keygen", "-P", Value::Password),
    ("ssh-keygen", "-N", Value::Password),
    ("redis-cli valkey-cli", "-a", Value::Password),
    ("ldap", "-w", Value::Password),
    ("openssl", "-k -passin -passout", Value::Password),
    ("keytool jarsigner", "-storepass -keypass", Value::Password),
    ("curl", "-b", Value::Password),
    ("http xh", "-a", Value::Login(':')),
    ("lftp", "-u", Value::Login(',')),
    ("smbclient rpcclient", "-U --user", Value::Login('%')),
    // Of any program.
    ("", "-u -U --user --proxy-user", Value::Login(':')),
];

/// Reads one command word by word. Any word may name a program, as after `sudo` or `docker exec`.
#[derive(Default)]
struct Command {
    /// A bit for each row of [`OPTIONS`] whose program has been named.
    named: u32,
    /// What the last word, an option, takes.
    awaited: Option<Value>,
}

impl Command {
    /// Where in `word` a value starts that may hold a password.
    fn read(&mut self, word: &str) -> Option<(usize, Value)> {
        if let Some(value) = self.awaited.take().filter(|_| !word.starts_with("--")) {
            return Some((0, value));
        }
        if !word.starts_with('-') {
            let name = word.rsplit(['/', '(', '`']).next().filter(|_| !word.contains(':'))?;
            for (row, (programs, ..)) in OPTIONS.iter().enumerate() {
                self.named |= u32::from(programs.split(' ').any(|it| name.starts_with(it))) << row;
            }
            return None;
        }
        let mut rows = OPTIONS.iter().enumerate();
        let (start, value) = rows.find_map(|(row, &(programs, options, value))| {
            let mut options = options.split(' ');
            (programs.is_empty() || self.named & 1 << row != 0)
                .then(|| Some((options.find_map(|it| after_option(word, it, value))?, value)))?
        })?;
        self.awaited = (start == word.len() && value != Value::Attached).then_some(value);
        (start < word.len()).then_some((start, value))
    }
}

/// How much of `word` is this option.
fn after_option(word: &str, option: &str, value: Value) -> Option<usize> {
    match word.strip_prefix(option) {
        Some(rest) if rest.starts_with('=') && option.len() > 2 => Some(option.len() + 1),
        Some(rest) if rest.is_empty() || option.len() == 2 => Some(option.len()),
        // The last of several in one word: `curl -sSu`.
        _ => {
            let is_cluster = word.bytes().skip(1).all(|byte| byte.is_ascii_alphabetic());
            let is_login = matches!(value, Value::Login(_)) && option.len() == 2;
            (is_login && is_cluster && word.ends_with(&option[1..])).then_some(word.len())
        }
    }
}

/// Where the password starts in an option's value. `1000:1000` is a user and a group.
fn password_in(text: &str, value: Value) -> Option<usize> {
    let Value::Login(separator) = value else { return Some(0) };
    let (user, password) = text.split_once(separator)?;
    let is_ids = user.parse::<u32>().is_ok() && password.parse::<u32>().is_ok();
    // A key with an empty password: `curl -u KEY:`.
    (!is_ids && !password.starts_with("//")).then_some(if password.is_empty() {
        0
    } else {
        user.len() + 1
    })
}

/// Masks the passwords in a command that is given as its words.
pub fn mask_passwords<'a>(words: impl IntoIterator<Item = &'a mut String>) {
    let mut command = Command::default();
    for word in words {
        if let Some((start, value)) = command.read(word)
            && let Some(password) = password_in(&word[start..], value)
        {
            word.replace_range(start + password.., MASK);
        }
    }
}

/// Finds the passwords in shell text. Commands inside quotes count too, as after `sh -c`.
pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    if !text.contains(" -") {
        return;
    }
    let (mut command, mut at) = (Command::default(), 0);
    while at < text.len() {
        let space = &text[at..at + run_length(&text[at..], |byte| byte.is_ascii_whitespace())];
        if space.contains('\n') && !text[..at].ends_with('\\') {
            command = Command::default();
        }
        let start = at + space.len();
        at = start + run_length(&text[start..], |byte| !byte.is_ascii_whitespace());
        let word = &text[start..at];
        if word == "\\" {
            continue;
        }
        let bare = word.trim_start_matches(['"', '\'']);
        if let Some((offset, value)) = command.read(bare) {
            let from = if offset == 0 { start } else { at - bare.len() + offset };
            let range = shell_word(text, from);
            if let Some(password) = password_in(&text[range.clone()], value) {
                found.push(range.start + password..range.end);
                at = at.max(range.end);
            }
        } else if word.ends_with([';', '|', '&']) {
            command = Command::default();
        }
    }
}

/// The word that starts at `start`, without the quotes that are around all of it.
fn shell_word(text: &str, start: usize) -> Range<usize> {
    let (bytes, mut at) = (text.as_bytes(), start);
    while let Some(&byte) = bytes.get(at).filter(|byte| !byte.is_ascii_whitespace()) {
        at += 1;
        if matches!(byte, b'"' | b'\'') {
            let close = at + quoted_length(&text[at..], byte);
            if at == start + 1 && bytes.get(close + 1).is_none_or(u8::is_ascii_whitespace) {
                return at..close;
            }
            // Otherwise the quote ends a text that holds the command.
            if close == text.len() {
                return start..at - 1;
            }
            at = close + 1;
        } else if byte == b'\\' && bytes.get(at) == Some(&b' ') {
            at += 1;
        }
    }
    start..at
}
