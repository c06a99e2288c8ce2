//! What a server gets in place of a key: random text of the same prefix, length and shape.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use crate::given::url_forms;
use crate::secrets::TOKEN_FORMATS;
use crate::variables::{collect, could_be_a_word};

/// A shorter placeholder could not be told from the rest of a header.
const MIN_LENGTH: usize = 4;
const MAX_PREFIX_WORD: usize = 7;

/// One secret within a variable's value.
#[derive(Clone, Debug, PartialEq)]
pub struct Swap {
    pub real: String,
    pub placeholder: String,
    /// What stands for it in a response. Absent if ordinary text could hold it too.
    pub mask: Option<String>,
}

/// The secrets in a credential's value, longest first. The same `seed` gives the same placeholders,
/// also for a renewed key of the same shape.
pub fn swaps(value: &str, seed: &[u8]) -> Vec<Swap> {
    let mut parts = Vec::new();
    collect("TOKEN", value, &mut parts);
    let whole = value.trim();
    parts.extend((parts.is_empty() && !whole.contains("://")).then(|| whole.into()));
    parts.retain(|part| !part.starts_with('{'));
    // A known format within a longer token is no secret of its own.
    parts.sort_by_key(|part| usize::MAX - part.len());
    let mut swaps: Vec<Swap> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let is_within = |other: &String| {
            other != part && (other.contains(part) || url_forms(other).contains(part))
        };
        if part.len() < MIN_LENGTH || parts.iter().any(is_within) || parts[..index].contains(part) {
            continue;
        }
        let mut random = stream(&[seed, &swaps.len().to_be_bytes()].concat());
        let mut add = |real: &str, placeholder: String| {
            swaps.push(Swap { real: real.into(), placeholder, mask: mask_of(real, seed) });
        };
        if let Some((user, password)) = login_in(part) {
            let placeholder = reshaped(&password, &mut random);
            add(part, STANDARD.encode(format!("{user}:{placeholder}")));
            add(&password, placeholder);
        } else {
            // Servers read a JWT's claims, which are worth nothing without its signature.
            let secret = signature_of(part).unwrap_or(part);
            add(secret, reshaped(secret, &mut random));
        }
    }
    swaps
}

impl Swap {
    /// `text` with the placeholder for the secret. One that could be a word is replaced only in
    /// text that `is_own`: the credential's own value.
    pub fn conceal(&self, text: &[u8], is_own: bool) -> Vec<u8> {
        if self.mask.is_none() && !is_own {
            return text.into();
        }
        let pairs = written_forms(&self.real).into_iter().zip(written_forms(&self.placeholder));
        pairs.fold(text.into(), |text, (real, placeholder)| {
            let (mut concealed, mut done) = (Vec::new(), 0);
            for at in memchr::memmem::find_iter(&text, &real) {
                concealed.extend([&text[done..at], placeholder.as_bytes()].concat());
                done = at + real.len();
            }
            [&concealed, &text[done..]].concat()
        })
    }
}

/// As it is, in a URL, and in JSON.
pub(crate) fn written_forms(value: &str) -> Vec<String> {
    let quoted = mcpbox_json::quote(value);
    let in_json = &quoted[1..quoted.len() - 1];
    [url_forms(value), vec![in_json.into(), in_json.replace('/', "\\/")]].concat()
}

/// The user and password in Basic authentication's encoding.
fn login_in(text: &str) -> Option<(String, String)> {
    let login = String::from_utf8(STANDARD.decode(text).ok()?).ok()?;
    let (user, password) = login.split_once(':')?;
    (password.len() >= 8 && login.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| (user.into(), password.into()))
}

fn signature_of(token: &str) -> Option<&str> {
    match Vec::from_iter(token.split('.'))[..] {
        [_, claims, signature] if claims.starts_with("eyJ") && signature.len() >= 16 => {
            Some(signature)
        }
        _ => None,
    }
}

/// Each run of letters and digits is drawn anew, from the kinds of character that it has.
fn reshaped(secret: &str, random: &mut impl Iterator<Item = u8>) -> String {
    let (prefix, rest) = secret.split_at(prefix_length(secret));
    let mut text = prefix.to_owned();
    let characters = Vec::from_iter(rest.chars());
    for run in characters.chunk_by(|a, b| a.is_alphanumeric() == b.is_alphanumeric()) {
        if !run[0].is_alphanumeric() {
            text.extend(run);
            continue;
        }
        let has = |kind: fn(&char) -> bool| run.iter().any(kind);
        let letters = if run.iter().all(char::is_ascii_hexdigit) { 6 } else { 26 };
        let kinds = [
            (has(char::is_ascii_digit), b'0', 10),
            (has(|it| it.is_ascii_lowercase() || !it.is_ascii()), b'a', letters),
            (has(char::is_ascii_uppercase), b'A', letters),
        ];
        let kinds = kinds.into_iter().filter(|(is_used, ..)| *is_used);
        let alphabet = Vec::from_iter(kinds.flat_map(|(_, first, count)| first..first + count));
        let drawn = random.take(run.len()).map(|byte| alphabet[usize::from(byte) % alphabet.len()]);
        text.extend(drawn.map(char::from));
    }
    text
}

/// The public part, such as `ghp_` or `sk_test_`, which servers act on.
fn prefix_length(secret: &str) -> usize {
    let known = TOKEN_FORMATS.iter().flat_map(|(_, prefixes, _)| *prefixes);
    let known = known.filter(|it| secret.starts_with(**it)).map(|it| it.len()).max().unwrap_or(0);
    let mut length = 0;
    for (index, word) in secret.split_inclusive(['_', '-', '.']).take(3).enumerate() {
        let letters = word.bytes().filter(u8::is_ascii_lowercase).count();
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let is_word = word.starts_with(|it: char| it.is_ascii_lowercase())
            && letters + digits + 1 == word.len()
            && word.len() <= MAX_PREFIX_WORD + 1
            && digits <= 2;
        let left = secret.len() - length - word.len();
        if !is_word || left < if index == 0 { 8 } else { 16 } {
            break;
        }
        length += word.len();
    }
    length.max(if secret.len() >= known + 8 { known } else { 0 })
}

/// As long as the secret, so that no body changes its length. It tells nothing without `seed`.
fn mask_of(secret: &str, seed: &[u8]) -> Option<String> {
    let is_distinct = secret.len() >= 12 || secret.len() >= 8 && !could_be_a_word(secret);
    let (start, end) = if secret.len() >= 15 { ("[masked:", "]") } else { ("mask", "") };
    let digits = stream(&[seed, b"mask", secret.as_bytes()].concat());
    let digits = digits.filter_map(|byte| char::from_digit(u32::from(byte % 16), 16));
    is_distinct.then(|| {
        let digits = String::from_iter(digits.take(secret.len() - start.len() - end.len()));
        format!("{start}{digits}{end}")
    })
}

fn stream(seed: &[u8]) -> impl Iterator<Item = u8> + use<> {
    let seeded = Sha256::new().chain_update(seed);
    (0_u64..).flat_map(move |block| seeded.clone().chain_update(block.to_be_bytes()).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concealed(value: &str, seed: &str) -> String {
        let swaps = swaps(value, seed.as_bytes());
        let text =
            swaps.iter().fold(value.as_bytes().into(), |text: Vec<u8>, it| it.conceal(&text, true));
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_placeholder_keeps_the_shape_and_nothing_of_the_secret() {
        const SECRET: &str = "x7Qz3Lm9a8Bc4Dd2Ee5FkP0w";
        for (before, after) in [
            ("", ""),
            ("ghp_", ""),
            ("rk_test_", ""),
            ("sk-ant-api03-", ""),
            ("AIza", ""),
            ("Bearer ", "\n"),
            ("pk.eyJ1IjoiYSJ9.", ""),
            ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.", ""),
            (r#"{"Authorization": "Bearer ntn_"#, r#"", "Notion-Version": "2025-09-03"}"#),
            ("https://me:", "@api.test/v1"),
            ("https://api.test/v1?api_key=", "&page=1"),
        ] {
            let value = format!("{before}{SECRET}{after}");
            let text = concealed(&value, "one");
            let own = text.strip_prefix(before).and_then(|it| it.strip_suffix(after)).expect(&text);
            assert!(own.len() == SECRET.len() && own.bytes().all(|it| it.is_ascii_alphanumeric()));
            assert!(own.bytes().zip(SECRET.bytes()).filter(|(a, b)| a == b).count() < 6, "{text}");
            assert_eq!(concealed(&value.replace("7Qz", "8Ry"), "one"), text);
            assert_ne!(concealed(&value, "two"), text);
        }
    }

    #[test]
    fn encodings_stay_valid() {
        let login = concealed(&STANDARD.encode("me@a.test:x7Qz3Lm9a8Bc4Dd2"), "s");
        let (user, password) = login_in(&login).unwrap();
        assert!(user == "me@a.test" && password.len() == 16 && !password.contains("x7Qz"));
        let url = concealed("https://me:x7Qz3Lm9%2Fa8Bc4Dd2@a.test", "s");
        assert!(url.len() == 37 && &url[19..22] == "%2F" && !url.contains("a8Bc"), "{url}");
        let id = concealed("0a1b2c3d-0a1b-4c3d-8e9f-0a1b2c3d4e5f", "s");
        assert!(id.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit()) && !id.contains("0a1b"));
    }

    #[test]
    fn a_word_is_replaced_only_in_its_own_variable() {
        let [swap] = &swaps("changeme", b"s")[..] else { panic!() };
        assert_eq!(swap.conceal(b"/srv/changeme", false), b"/srv/changeme");
        assert_ne!(swap.conceal(b"changeme", true), b"changeme");
        assert_eq!(swap.mask, None);
    }
}
