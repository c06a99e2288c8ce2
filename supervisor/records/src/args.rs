//! Turns a call's raw arguments, or a command line, into a small value with no secrets.

use mcpbox_json as json;
use mcpbox_json::escapes::decoded_len;
use mcpbox_mask::Masker;
use mcpbox_mask::secrets::{MASK, is_secret_flag, is_secret_name, looks_random, mask_passwords};
use serde_json::{Map, Value};

const MAX_STRING: usize = 1024;
const MAX_KEY: usize = 128;
const MAX_DEPTH: usize = 16;
const MAX_ARGUMENTS: usize = 64;
/// Roughly how many bytes are kept in all.
const BUDGET: usize = 16 << 10;
/// What each top-level argument gets whatever came before it: `content` must not hide `path`.
const MIN_ARGUMENT_BUDGET: usize = 256;
/// The most that one byte takes in a string.
const ESCAPE_BYTES: usize = 6;
const VALUE_COST: usize = 8;
const MAX_COMMAND_WORDS: usize = 256;
const PROGRAM_KEYS: [&str; 5] = ["command", "cmd", "program", "executable", "binary"];

pub fn summarise(raw: &str, masker: &Masker) -> Value {
    if raw.is_empty() { Value::Null } else { Summary { masker, budget: BUDGET }.value(raw, 0) }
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
            Some(name) => format!("{}={MASK}", masker.prose(name, MAX_KEY)),
            None => masker.prose(word, MAX_STRING),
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

struct Summary<'a> {
    masker: &'a Masker,
    budget: usize,
}

impl Summary<'_> {
    fn value(&mut self, raw: &str, depth: usize) -> Value {
        self.budget = self.budget.saturating_sub(VALUE_COST);
        match raw.bytes().next() {
            Some(b'"') => self.string(raw).into(),
            Some(b'{' | b'[') if depth >= MAX_DEPTH => cut_marker(raw.len(), "bytes").into(),
            Some(b'{') => self.object(raw, depth),
            Some(b'[') => self.array(raw, depth),
            _ => {
                let masked = self.masker.name(raw, MAX_KEY);
                self.budget = self.budget.saturating_sub(masked.len());
                serde_json::from_str(&masked).unwrap_or_else(|_| masked.into())
            }
        }
    }

    fn object(&mut self, raw: &str, depth: usize) -> Value {
        let (mut members, mut kept, mut total) = (Map::new(), 0, 0);
        for (key, value) in json::members(raw) {
            total += 1;
            let has_room = if depth == 0 { total <= MAX_ARGUMENTS } else { self.budget > 0 };
            if !has_room {
                continue;
            }
            let key = self.masker.prose(&key, MAX_KEY);
            self.budget = self.budget.saturating_sub(key.len());
            if depth == 0 {
                self.budget = self.budget.max(MIN_ARGUMENT_BUDGET);
            }
            let value = if is_secret_name(&key) {
                self.secret(value)
            } else {
                self.value(value, depth + 1)
            };
            let is_key = key.eq_ignore_ascii_case("key")
                && value.as_str().is_some_and(|text| !text.contains('/') && looks_random(text));
            members.insert(key, if is_key { MASK.into() } else { value });
            kept += 1;
        }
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
        members.into()
    }

    fn array(&mut self, raw: &str, depth: usize) -> Value {
        let (mut items, mut total) = (Vec::<Value>::new(), 0);
        for item in json::items(raw) {
            total += 1;
            if self.budget > 0 {
                let after_flag = items.last().and_then(Value::as_str).is_some_and(is_secret_flag);
                items.push(if after_flag {
                    self.secret(item)
                } else {
                    self.value(item, depth + 1)
                });
            }
        }
        mask_passwords(strings(&mut items));
        if total > items.len() {
            items.push(cut_marker(total, "items").into());
        }
        items.into()
    }

    fn secret(&mut self, raw: &str) -> Value {
        self.budget = self.budget.saturating_sub(VALUE_COST + MASK.len());
        match raw {
            "true" | "false" | "null" | "\"\"" => serde_json::from_str(raw).unwrap_or_default(),
            _ => MASK.into(),
        }
    }

    /// Only its start is decoded, since it may be very long.
    fn string(&mut self, raw: &str) -> String {
        let inside = raw[1..].strip_suffix('"').unwrap_or_default();
        let limit = MAX_STRING.min(self.budget);
        let window = self.masker.window(limit);
        let start = json::unescape(&inside[..inside.floor_char_boundary(window * ESCAPE_BYTES)]);
        let seen = &start[..start.floor_char_boundary(window)];
        let shown = self.masker.start_of_prose(seen, limit, decoded_len(inside.as_bytes()));
        self.budget = self.budget.saturating_sub(shown.len());
        shown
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
        let odd = summary(r#"["\ud83d\ude00\ud83d\u0041", 1e999]"#);
        assert_eq!(odd, json!(["😀\u{fffd}A", "1e999"]));
    }

    #[test]
    fn secrets_are_masked_at_any_depth() {
        let raw = r#"{"a":[{"p\u0061ssword":{"b":1}}], "argv":["--token","x","y"], "env":{"name":"API_KEY","value":"x"}, "key":"0123456789abcdef01234567"}"#;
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
        let masker = Masker::new(vec![("KEY".into(), "hunter2".into())]);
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
