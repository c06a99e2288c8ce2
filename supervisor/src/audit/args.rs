//! Turns a call's raw arguments, or a command line, into a small value with no secrets.
//!
//! This reads JSON itself, in one pass, because a general parser would copy a 64 MiB string to
//! show its first line, and would refuse arguments that servers accept, such as a lone surrogate.

use serde_json::{Map, Value};

use crate::secrets::{MASK, Masker, is_secret_flag, is_secret_name, looks_random, mask_passwords};

const MAX_STRING: usize = 1024;
const MAX_KEY: usize = 128;
const MAX_DEPTH: usize = 16;
const MAX_ARGUMENTS: usize = 64;
/// Roughly how many bytes are kept in all.
const BUDGET: usize = 16 << 10;
/// What each top-level argument gets whatever came before it: `content` must not hide `path`.
const MIN_ARGUMENT_BUDGET: usize = 256;
const VALUE_COST: usize = 8;
const MAX_COMMAND_WORDS: usize = 256;
const PROGRAM_KEYS: [&str; 5] = ["command", "cmd", "program", "executable", "binary"];

pub fn summarise(raw: &str, masker: &Masker) -> Value {
    if raw.trim_start().is_empty() {
        return Value::Null;
    }
    let summary = Reader { rest: raw, masker, budget: BUDGET }.value(0);
    summary.unwrap_or_else(|| format!("[not JSON: {} bytes]", raw.len()).into())
}

pub fn command(words: &[String], masker: &Masker) -> Vec<String> {
    let mut shown = Vec::new();
    let mut secret_next = false;
    for word in words.iter().take(MAX_COMMAND_WORDS) {
        // A word ends its value, so spaces and quotes in it do not.
        let assigned = word.split_once('=').map(|(name, _)| name).filter(|name| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && is_secret_name(name)
        });
        shown.push(match assigned {
            _ if secret_next && !word.starts_with("--") => MASK.into(),
            Some(name) => format!("{}={MASK}", masker.text(name, MAX_KEY)),
            None => masker.text(word, MAX_STRING),
        });
        secret_next = is_secret_flag(word);
    }
    mask_passwords(&mut shown);
    if words.len() > shown.len() {
        shown.push(cut_marker(words.len(), "words"));
    }
    shown
}

fn strings(items: &mut [Value]) -> impl Iterator<Item = &mut String> {
    items
        .iter_mut()
        .filter_map(|item| if let Value::String(text) = item { Some(text) } else { None })
}

fn cut_marker(total: usize, unit: &str) -> String {
    format!("…[cut from {total} {unit}]")
}

struct Reader<'a> {
    rest: &'a str,
    masker: &'a Masker,
    budget: usize,
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Option<Value> {
        self.budget = self.budget.saturating_sub(VALUE_COST);
        Some(match self.peek()? {
            b'"' => self.string(MAX_STRING.min(self.budget))?.into(),
            b'{' | b'[' if depth >= MAX_DEPTH => cut_marker(self.skip()?.len(), "bytes").into(),
            b'{' => self.object(depth)?,
            b'[' => self.array(depth)?,
            _ => {
                let literal = self.skip()?;
                let masked = self.masker.exact(literal, MAX_KEY);
                self.budget = self.budget.saturating_sub(masked.len());
                serde_json::from_str(&masked).unwrap_or_else(|_| masked.into())
            }
        })
    }

    fn object(&mut self, depth: usize) -> Option<Value> {
        let mut members = Map::new();
        let mut kept = 0;
        let total = self.each_item(b'}', |this, index| {
            let has_room = if depth == 0 { index < MAX_ARGUMENTS } else { this.budget > 0 };
            if !has_room {
                this.skip()?;
                this.eat(b':')?;
                return this.skip().map(drop);
            }
            let key = this.string(MAX_KEY)?;
            this.eat(b':')?;
            if depth == 0 {
                this.budget = this.budget.max(MIN_ARGUMENT_BUDGET);
            }
            let value = if is_secret_name(&key) { this.secret()? } else { this.value(depth + 1)? };
            let is_key = key.eq_ignore_ascii_case("key")
                && value.as_str().is_some_and(|text| !text.contains('/') && looks_random(text));
            members.insert(key, if is_key { MASK.into() } else { value });
            kept += 1;
            Some(())
        })?;
        // As in {"name": "API_TOKEN", "value": "…"}.
        let mut names = ["name", "key"].into_iter().filter_map(|key| members.get(key)?.as_str());
        if names.any(is_secret_name)
            && let Some(value) = members.get_mut("value")
        {
            *value = MASK.into();
        }
        // As in {"command": "mysql", "args": ["-p…"]}.
        let program = PROGRAM_KEYS.iter().find_map(|key| members.get(*key)?.as_str());
        if let Some(program) = program.map(str::to_owned) {
            for words in members.values_mut().filter_map(Value::as_array_mut) {
                mask_passwords([&mut program.clone()].into_iter().chain(strings(words)));
            }
        }
        if total > kept {
            members.insert("…".into(), cut_marker(total, "members").into());
        }
        Some(members.into())
    }

    fn array(&mut self, depth: usize) -> Option<Value> {
        let mut items: Vec<Value> = Vec::new();
        let total = self.each_item(b']', |this, _| {
            if this.budget == 0 {
                return this.skip().map(drop);
            }
            let after_flag = items.last().and_then(Value::as_str).is_some_and(is_secret_flag);
            items.push(if after_flag { this.secret()? } else { this.value(depth + 1)? });
            Some(())
        })?;
        mask_passwords(strings(&mut items));
        if total > items.len() {
            items.push(cut_marker(total, "items").into());
        }
        Some(items.into())
    }

    /// Reads from an opening bracket to `close`, and counts the items.
    fn each_item(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self, usize) -> Option<()>,
    ) -> Option<usize> {
        self.rest = &self.rest[1..];
        let mut count = 0;
        while self.eat(close).is_none() {
            if count > 0 {
                self.eat(b',')?;
            }
            item(self, count)?;
            count += 1;
        }
        Some(count)
    }

    fn secret(&mut self) -> Option<Value> {
        self.budget = self.budget.saturating_sub(VALUE_COST + MASK.len());
        match self.skip()? {
            harmless @ ("true" | "false" | "null" | "\"\"") => serde_json::from_str(harmless).ok(),
            _ => Some(MASK.into()),
        }
    }

    fn string(&mut self, limit: usize) -> Option<String> {
        let mut seen = String::new();
        let window = self.masker.window(limit);
        let mut full_len = 0;
        self.scan_string(|piece| {
            if full_len < window {
                seen.push_str(&piece[..piece.ceil_char_boundary(window - full_len)]);
            }
            full_len += piece.len();
        })?;
        let shown = self.masker.start_of_text(&seen, limit, full_len);
        self.budget = self.budget.saturating_sub(shown.len());
        Some(shown)
    }

    /// Hands over a string's text piece by piece.
    fn scan_string(&mut self, mut piece: impl FnMut(&str)) -> Option<()> {
        self.eat(b'"')?;
        loop {
            let end = memchr::memchr2(b'"', b'\\', self.rest.as_bytes())?;
            piece(self.take(end)?);
            if self.take(1)? == "\"" {
                return Some(());
            }
            piece(self.escape()?.encode_utf8(&mut [0; 4]));
        }
    }

    fn escape(&mut self) -> Option<char> {
        Some(match self.take(1)? {
            "b" => '\u{8}',
            "f" => '\u{c}',
            "n" => '\n',
            "r" => '\r',
            "t" => '\t',
            "u" => {
                let unit = |text: &str| u16::from_str_radix(text.get(..4)?, 16).ok();
                let first = unit(self.take(4)?)?;
                let second = self.rest.strip_prefix("\\u").and_then(unit);
                let decoded = char::decode_utf16([first].into_iter().chain(second)).next()?;
                let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
                self.take(6 * (character.len_utf16() - 1))?;
                character
            }
            itself => itself.chars().next()?,
        })
    }

    /// Passes over one value, and returns its raw text.
    fn skip(&mut self) -> Option<&'a str> {
        self.peek()?;
        let start = self.rest;
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'"' => self.scan_string(|_| {})?,
                punctuation @ (b'{' | b'[' | b'}' | b']' | b',' | b':') => {
                    match punctuation {
                        b'{' | b'[' => depth += 1,
                        b'}' | b']' => depth = depth.checked_sub(1)?,
                        _ => {}
                    }
                    self.take(1)?;
                }
                _ => {
                    let end = self.rest.bytes().position(|byte| b"\"{}[],: \t\r\n".contains(&byte));
                    self.take(end.unwrap_or(self.rest.len()))?;
                }
            }
            if depth == 0 {
                return Some(&start[..start.len() - self.rest.len()]);
            }
        }
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    fn eat(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.rest = &self.rest[1..])
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn summary(raw: impl ToString) -> Value {
        summarise(&raw.to_string(), &Masker::new(Vec::new()))
    }

    #[test]
    fn ordinary_arguments_are_kept() {
        let args = json!({
            "path": "/home/é 😀/\"a\"\n", "max_tokens": 5, "author": "me", "key": "shopping list",
            "list": [1.5, -2, null, {}, []], "auth": false,
        });
        assert_eq!(summary(&args), args);
        assert_eq!(summary(format!("{args:#}")), args);
        let odd = summary(r#"["\ud83d\ude00\ud83d\u0041", 1e999]"#);
        assert_eq!(odd, json!(["😀\u{fffd}A", "1e999"]));
    }

    #[test]
    fn secrets_are_masked_at_any_depth() {
        let raw = r#"{"a":[{"p\u0061ssword":{"b":1}}], "argv":["--token","x","y"],
            "env":{"name":"API_KEY","value":"x"}, "key":"0123456789abcdef01234567"}"#;
        let expected = json!({
            "a": [{ "password": MASK }], "argv": ["--token", MASK, "y"],
            "env": { "name": "API_KEY", "value": MASK }, "key": MASK,
        });
        assert_eq!(summary(raw), expected);
    }

    #[test]
    fn passwords_in_a_list_of_words_are_masked() {
        let calls = |pw: &str| {
            json!([
                { "args": ["-u", "root", format!("-p{pw}")], "command": "/usr/bin/mysql" },
                { "argv": ["curl", "-u", format!("app:{pw}"), "-p", "h"] },
                { "command": "mkdir", "args": ["-pv", "a"] },
            ])
        };
        assert_eq!(summary(calls("a b")), calls(MASK));
        let words = ["sshpass", "-p", "a b", "ls"].map(String::from);
        assert_eq!(command(&words, &Masker::new(Vec::new())), ["sshpass", "-p", MASK, "ls"]);
    }

    #[test]
    fn commands_are_masked() {
        let words = ["srv", "--token", "a b", "--api-key=c d", "--no-auth", "--port", "1", "/w"];
        let shown = command(&words.map(String::from), &Masker::new(Vec::new()));
        assert_eq!(
            shown.join(" "),
            "srv --token [masked] --api-key=[masked] --no-auth --port 1 /w"
        );
    }

    #[test]
    fn size_is_bounded_and_later_arguments_survive() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let wide: Map<_, _> = (0..20_000).map(|n| (n.to_string(), json!("x"))).collect();
        let long = json!("x".repeat(100_000));
        for big in [deep, json!(wide).to_string(), json!(vec![0; 100_000]).to_string()] {
            let args = summary(format!(r#"{{"long":{long},"big":{big},"path":"/w/a"}}"#));
            assert!(args.to_string().len() < 2 * BUDGET);
            assert!(args["long"].as_str().unwrap().ends_with("x…[cut from 100000 bytes]"));
            assert!(args["big"].to_string().contains("cut from"));
            assert_eq!(args["path"], "/w/a");
        }
    }

    #[test]
    fn any_text_is_read_and_a_known_secret_never_shows() {
        let pieces = r#"{ } [ ] " , : \ \u d83d é = ' :// @ token --token -----BEGIN 1 hunter2"#;
        let pieces: Vec<_> = pieces.split(' ').chain([" "]).collect();
        let masker = Masker::new(vec!["hunter2".into()]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let len = random.usize(..12);
            let text: String = (0..len).map(|_| *random.choice(&pieces).unwrap()).collect();
            for raw in [json!([text]).to_string(), text] {
                assert!(!summarise(&raw, &masker).to_string().contains("hunter2"), "{raw}");
            }
        }
    }
}
