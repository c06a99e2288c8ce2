//! What a secret's name, form and surroundings look like.

mod commands;
mod sql;
mod urls;

use std::ops::Range;

pub use commands::mask_passwords;

pub const MASK: &str = "[masked]";

#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "auth", "authorization", "bearer", "cookie", "cookies", "credential", "credentials", "creds",
    "dsn", "jwt", "mnemonic", "otp", "pass", "passcode", "passwords", "pat", "secrets",
];
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "accesskey", "apikey", "passphrase", "passwd", "password", "privatekey", "secret", "secretkey",
    "token",
];
#[rustfmt::skip]
const KINDS_OF_SECRET_KEY: &[&str] = &[
    "access", "account", "admin", "api", "app", "client", "encryption", "license", "master",
    "private", "service", "session", "signing", "ssh", "subscription",
];
/// `page_token` is a cursor.
const KINDS_OF_PLAIN_TOKEN: &[&str] = &["continuation", "max", "next", "page", "progress"];
/// `token_file` tells about a secret and is none.
#[rustfmt::skip]
const ABOUT_A_SECRET: &[&str] = &[
    "budget", "count", "dir", "enabled", "endpoint", "env", "file", "id", "length", "limit",
    "method", "mode", "name", "path", "sock", "stdin", "type", "uri", "url", "user", "username",
];

/// What follows a token's prefix, and its least length.
#[derive(Clone, Copy)]
pub enum Body {
    /// Letters and digits.
    Plain(usize),
    /// Also `-` and `_`.
    Dashed(usize),
    /// Also `.`.
    Dotted(usize),
    /// As `Dashed`, and no longer.
    Exactly(usize),
    /// Capitals and digits, and no longer.
    Capitals(usize),
    Jwt,
}

/// The name, prefixes and body of each well-known token. Of two prefixes that fit, the first counts.
/// The log goes by the prefix and loosely by the rest, since there a false match costs little.
pub const TOKEN_FORMATS: &[(&str, &[&str], Body)] = &[
    ("github-token", &["ghp_", "gho_", "ghr_", "ghs_", "ghu_"], Body::Plain(30)),
    ("github-token", &["github_pat_"], Body::Dashed(30)),
    ("gitlab-token", &["glpat-", "glrt-", "gldt-", "glptt-"], Body::Dotted(20)),
    ("aws-key-id", &["AKIA", "ASIA"], Body::Capitals(16)),
    ("slack-token", &["xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], Body::Dashed(20)),
    ("stripe-key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], Body::Plain(20)),
    ("anthropic-key", &["sk-ant-"], Body::Dashed(20)),
    ("openai-key", &["sk-"], Body::Dashed(20)),
    ("google-key", &["AIza"], Body::Exactly(35)),
    ("google-key", &["GOCSPX-"], Body::Dashed(20)),
    ("google-token", &["ya29."], Body::Dotted(20)),
    ("npm-token", &["npm_"], Body::Plain(36)),
    ("pypi-token", &["pypi-"], Body::Dashed(40)),
    ("huggingface-token", &["hf_"], Body::Plain(30)),
    ("jwt", &["eyJ"], Body::Jwt),
    ("atlassian-token", &["ATATT"], Body::Dashed(100)),
    ("sendgrid-key", &["SG."], Body::Dotted(50)),
    ("docker-token", &["dckr_pat_"], Body::Dashed(20)),
    ("digitalocean-token", &["dop_v1_"], Body::Plain(40)),
    ("groq-key", &["gsk_"], Body::Plain(40)),
    ("vault-token", &["hvs."], Body::Dashed(24)),
    ("linear-key", &["lin_api_"], Body::Plain(30)),
    ("notion-token", &["ntn_", "secret_"], Body::Plain(40)),
    ("perplexity-key", &["pplx-"], Body::Plain(40)),
    ("supabase-token", &["sbp_"], Body::Plain(40)),
    ("shopify-token", &["shpat_"], Body::Plain(32)),
    ("tavily-key", &["tvly-"], Body::Dashed(24)),
    ("xai-key", &["xai-"], Body::Plain(40)),
];

/// Whether a variable, flag or argument of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let among = |word: &str, list: &[&str]| list.iter().any(|it| word.eq_ignore_ascii_case(it));
    let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let (mut secret, mut previous) = (false, "");
    for word in words(name) {
        let ends_with = |ending: &&str| {
            let start = word.len().checked_sub(ending.len());
            start.is_some_and(|start| word[start..].eq_ignore_ascii_case(ending))
        };
        secret |= if among(word, &["key", "keys"]) {
            among(previous, KINDS_OF_SECRET_KEY) || (is_variable && !previous.is_empty())
        } else if among(word, &["token"]) {
            !among(previous, KINDS_OF_PLAIN_TOKEN)
        } else if among(word, &["pwd"]) {
            name != "PWD"
        } else {
            among(word, SECRET_WORDS) || SECRET_ENDINGS.iter().any(ends_with)
        };
        previous = word;
    }
    secret && !among(previous, ABOUT_A_SECRET)
}

/// The ASCII words of a name in any of the usual cases.
fn words(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        name = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let capitals = run_length(name, |byte| byte.is_ascii_uppercase());
        let end = capitals + run_length(&name[capitals..], |byte| byte.is_ascii_lowercase());
        let (word, rest) = name.split_at(end);
        name = rest;
        (!word.is_empty()).then_some(word)
    })
}

/// Whether a word is a flag such as `--token`, whose secret is the next word.
pub fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && word.bytes().all(is_word_byte) && is_secret_name(word)
}

/// Whether text has a stretch that no one would type as a name.
pub fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| {
        part.len() >= 20
            && part.bytes().any(|byte| byte.is_ascii_digit())
            && part.bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}

/// Adds what context suggests is a secret. It is often wrong, which costs little in a log.
pub(crate) fn find_likely_secrets(text: &str, found: &mut Vec<Range<usize>>) {
    commands::find(text, found);
    let mut at = 0;
    while at < text.len() {
        let start = at + run_length(&text[at..], |byte| !is_word_byte(byte));
        at = start + run_length(&text[start..], is_word_byte);
        let (word, rest) = (&text[start..at], &text[at..]);
        if is_token(word) {
            found.push(start..at);
        } else if let Some(secret) =
            sql::password_after(word, rest).or_else(|| secret_after(word, rest))
        {
            found.push(at + secret.start..at + secret.end);
        }
        urls::find(text, start..at, found);
    }
}

fn is_token(word: &str) -> bool {
    if word.len() < 20 {
        return false;
    }
    let prefixes = TOKEN_FORMATS.iter().flat_map(|(_, prefixes, _)| *prefixes);
    prefixes.filter_map(|prefix| word.strip_prefix(prefix)).any(|tail| {
        let has = |class: fn(&u8) -> bool| tail.as_bytes().iter().any(class);
        tail.split(['-', '_', '.']).any(|part| part.len() >= 16)
            || (has(u8::is_ascii_digit) && has(u8::is_ascii_uppercase))
    })
}

/// Where in `rest` the secret lies that `word` announces.
fn secret_after(word: &str, rest: &str) -> Option<Range<usize>> {
    if rest.starts_with("://") {
        return None;
    }
    if word.ends_with("-----BEGIN") {
        let label = &rest[..rest.find("-----")?];
        let end = rest.find("-----END").unwrap_or(rest.len());
        return label.contains("PRIVATE KEY").then_some(label.len() + 5..end);
    }
    let after_name = rest.strip_prefix(['"', '\'']).unwrap_or(rest).trim_start_matches(' ');
    let value = match after_name.as_bytes() {
        [b'=', ..] | [b':', b' ' | b'"' | b'\'', ..] if is_secret_name(word) => &after_name[1..],
        [b':', ..] if word.contains('-') && is_secret_name(word) => &after_name[1..],
        [b':', ..] if word.eq_ignore_ascii_case("authorization") => &after_name[1..],
        _ if !rest.starts_with(' ') => return None,
        _ if word == "Bearer" || is_secret_flag(word) => rest,
        _ => return None,
    };
    let value = value.trim_start_matches(' ');
    let (value, len) = match value.bytes().next()? {
        quote @ (b'"' | b'\'') => (&value[1..], quoted_length(&value[1..], quote)),
        // A header's value has several words: `Authorization: Basic …`.
        _ if after_name.starts_with(':') => {
            (value, run_length(value, |b| !b"\r\n\"'".contains(&b)))
        }
        _ => (value, run_length(value, |byte| !b" \t\r\n&\"'".contains(&byte))),
    };
    let start = rest.len() - value.len();
    Some(start..start + len)
}

fn quoted_length(text: &str, quote: u8) -> usize {
    let mut escaped = false;
    let closes = |byte| {
        let closes = byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    };
    text.bytes().position(closes).unwrap_or(text.len())
}

/// `wanted` must treat all non-ASCII bytes alike, so that the run ends between characters.
fn run_length(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    text.bytes().position(|byte| !wanted(byte)).unwrap_or(text.len())
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Masker;

    #[test]
    fn names() {
        let secret = "GITHUB_TOKEN PGPASSWORD OPENAI_KEY apiKey APIKey x-api-key client_secret \
                      Authorization AWS_SECRET_ACCESS_KEY accessToken DB_PASS MYSQL_PWD token2";
        let plain = "max_tokens author key keys sort_key keyword path PWD OLDPWD SSH_AUTH_SOCK \
                     token_file pageToken bypass GIT_AUTHOR_NAME tokenizer ключ";
        secret.split(' ').for_each(|name| assert!(is_secret_name(name), "{name}"));
        plain.split(' ').for_each(|name| assert!(!is_secret_name(name), "{name}"));
    }

    #[test]
    fn secrets_inside_text() {
        let masker =
            Masker::new(vec![("KEY".into(), "open sesame".into()), ("KEY".into(), "1".into())]);
        let body = "aB3".repeat(12);
        let label = "RSA PRIVATE KEY-----";
        for (text, expected) in [
            (&*format!("use ghp_{body}, sk-{body}"), "use [masked], [masked]"),
            (&format!("eyJ{body}.{body}.{body}"), "[masked]"),
            ("postgres://me:p@ss@db:5432/x", "postgres://me:[masked]@db:5432/x"),
            ("https://h/?api_key=abc&q=1", "https://h/?api_key=[masked]&q=1"),
            ("-H 'Authorization: Basic abc' -v", "-H 'Authorization: [masked]' -v"),
            (r#"{"password": "a \" b", "n": 1}"#, r#"{"password": "[masked]", "n": 1}"#),
            ("run --token abc --fast", "run --token [masked] --fast"),
            ("say open sesame 1", "say [masked] 1"),
            (
                &format!("-----BEGIN {label}\nabc\n-----END {label}"),
                &format!("-----BEGIN {label}[masked]-----END {label}"),
            ),
        ] {
            assert_eq!(masker.prose(text, 1024), expected);
        }
        for plain in ["/w/sk-learn-notes-from-2024/token.rs", "http://h:80/a@b", "a token of é"] {
            assert_eq!(masker.prose(plain, 1024), plain);
        }
    }

    /// What is between `«` and `»` must be masked, and nothing else.
    fn assert_masks(marked: &[&str]) {
        for marked in marked {
            let parts = marked.split(['«', '»']).enumerate();
            let expected: String =
                parts.map(|(n, it)| if n % 2 == 0 { it } else { MASK }).collect();
            assert_eq!(
                Masker::new(Vec::new()).prose(&marked.replace(['«', '»'], ""), 1024),
                expected
            );
        }
    }

    #[test]
    fn passwords_in_commands() {
        assert_masks(&[
            "curl -u app:«pw» https://h/ && curl -sSu 'app:«p w»' h",
            "curl --user=app:«pw» \\\n -uapp:«pw» --proxy-user \"a:«pw»\" -u «key:»",
            "sudo /usr/bin/mysqldump -u root -p«pw» db; mysql -p'«p w»' db",
            "ssh h \"mysql -p«pw»\"",
            "sshpass -p «pw» ls | redis-cli -a «pw» ping",
            "docker login -u me -p «pw»\ndocker run -p 80:80 -u 1000:1000 i",
            "smbclient -U me%«pw» //h/s && http -a me:«pw» h",
            "mysql -u root -p db; mkdir -pv a; git push -u origin main; sqlmap -u http://h",
        ]);
    }

    #[test]
    fn passwords_in_sql() {
        assert_masks(&[
            "CREATE USER app PASSWORD '«it''s»' LOGIN",
            "alter role a with encrypted password\n E'«pw»'; ALTER ROLE b PASSWORD $x$«pw»$x$",
            "CREATE LOGIN a WITH PASSWORD = N'«pw»'",
            "CREATE USER 'a'@'h' IDENTIFIED WITH caching_sha2_password BY '«pw»'",
            "create user a identified by «pw»; SET PASSWORD FOR 'a'@'h' = '«pw»'",
            "UPDATE users SET password = crypt('«pw»', salt) WHERE name = 'a'",
            "CREATE SECRET (TYPE s3, SECRET '«pw»'); SELECT PASSWORD('«pw»')",
            "INSERT INTO u (name, password) VALUES «('a', 'p;w')»; SELECT 1",
            "INSERT INTO u (name) VALUES ('a'); SELECT password FROM u WHERE a = 'b'",
        ]);
    }

    #[test]
    fn secrets_in_urls() {
        assert_masks(&[
            "https://hooks.example.test/services/«T0FAKE000»/«B0FAKE000»/«OnlyLettersInThisOne»",
            "curl hooks.example.test/catch/«1234567»/«abc12de»/ -v",
            "https://chat.example.test/api/webhooks/«123456789»/«a-b_C1d-e_F2g»?wait=true",
            "https://h/s/«Fake2Hd6Js1Yc5Vg9Nb3»/mcp?sv=2024&sig=«Fake7Qz3Lm9X%3D»",
            "https://h/o/r/commit/0123456789abcdef0123456789abcdef01234567",
            "https://h/My-Great-Article-2024/hooks/use-state#top",
        ]);
    }

    #[test]
    fn a_cut_leaves_no_half_secret() {
        let masker = Masker::new(vec![("KEY".into(), "open sesame".into())]);
        assert_eq!(masker.prose("say open sesame now", 8), "say [masked]…[cut from 19 bytes]");
        assert_eq!(masker.prose("ééé", 3), "é…[cut from 6 bytes]");
    }
}
