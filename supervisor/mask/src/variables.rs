//! Tells a server's secrets from its settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::formats;
use super::given::MIN_LENGTH;
use crate::secrets::is_secret_name;

/// Switches, stock passwords and the protocol's own words. Masking them would only garble results.
#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "assistant", "bearer", "complete", "content", "default", "disable", "disabled", "enable",
    "enabled", "example", "message", "oauth2", "object", "optional", "password", "postgres",
    "require", "required", "resource", "secret", "string", "undefined",
];
/// The last words of names such as `AUTH_REGION`.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "ALGORITHM", "AUDIENCE", "DOMAIN", "EXPIRY", "HOST", "ISSUER", "LOCATION", "PORT", "PREFIX",
    "PROFILE", "PROVIDER", "REGION", "SCHEME", "SCOPE", "SCOPES", "SOURCE", "TIMEOUT", "TTL",
];

/// The longest word and the longest number that results are likely to hold by chance.
const MAX_WORD: usize = 15;
const MAX_NUMBER: usize = 10;

/// The names and values of the secrets among a server's variables. A name can come several times.
pub fn secret_values(env: &BTreeMap<OsString, OsString>) -> Vec<(String, String)> {
    let mut secrets = Vec::new();
    for (name, value) in env {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let mut values = Vec::new();
        collect(&name, &value, &mut values);
        values.retain(|value| {
            value.len() >= MIN_LENGTH && !COMMON_WORDS.contains(&&*value.to_ascii_lowercase())
        });
        values.sort_unstable();
        values.dedup();
        secrets.extend(values.into_iter().map(|value| (name.to_string(), value)));
    }
    secrets
}

/// The secrets on a server's command line, each named by its option.
pub fn secret_arguments(command: &[OsString]) -> Vec<(String, String)> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let named = words.windows(2).filter_map(|pair| match pair[1].split_once('=') {
        Some((name, value)) if name.bytes().all(formats::is_dotted) => Some((name, value)),
        _ if pair[1].starts_with('-') => None,
        // `--header "Authorization: Bearer …"`
        _ if matches!(&*pair[0], "--header" | "-H") => pair[1].split_once(':'),
        // A switch such as `--no-auth` takes no value.
        _ if pair[0].starts_with("--")
            && !pair[0].starts_with("--no-")
            && !pair[0].contains('=') =>
        {
            Some((&pair[0], &pair[1]))
        }
        _ => Some(("an argument", &pair[1])),
    });
    named.flat_map(|(name, value)| secret_values(&[(name.into(), value.into())].into())).collect()
}

/// Whether a secret could also be in a result as a word, a name or a number: `inventory`,
/// `PLATFORM2`, `my-app`.
pub fn could_be_a_word(value: &str) -> bool {
    let is_word = |part: &str| {
        let key = part.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_key = part.len() - key.len() <= 2 && key.chars().all(char::is_uppercase);
        is_key
            || part.chars().all(char::is_alphabetic)
                && !part.chars().skip(1).any(char::is_uppercase)
    };
    match value.bytes().all(|byte| byte.is_ascii_digit()) {
        true => value.len() <= MAX_NUMBER,
        false => {
            value.chars().count() <= MAX_WORD && value.split(['-', '_', '.', ' ']).all(is_word)
        }
    }
}

pub(crate) fn collect(name: &str, value: &str, secrets: &mut Vec<String>) {
    let value = value.trim();
    let last_word = name.rsplit('_').next().unwrap_or(name).to_ascii_uppercase();
    let is_named = is_secret_name(name) && !SETTINGS.contains(&&*last_word);
    if let Ok(Value::Object(members)) = serde_json::from_str(value) {
        // Such as a service account's key, or a set of headers.
        let before = secrets.len();
        for (name, value) in &members {
            collect(name, value.as_str().unwrap_or_default(), secrets);
        }
        if secrets.len() > before {
            return;
        }
    }
    let mut tokens = Vec::new();
    formats::find(value.as_bytes(), &mut tokens);
    // URLs are read more closely below.
    tokens.retain(|token| token.kind != "url-password");
    secrets.extend(tokens.into_iter().filter_map(|it| value.get(it.range)).map(String::from));

    if let Some((scheme, rest)) = value.split_once("://")
        && scheme.bytes().all(|byte| formats::is_dotted(byte) || b"+:".contains(&byte))
    {
        let before = secrets.len();
        collect_from_url(rest, is_named, secrets);
        // The address is all that a webhook asks for.
        if secrets.len() == before && (is_named || name.to_ascii_uppercase().contains("WEBHOOK")) {
            let has_path = rest.split_once('/').is_some_and(|(_, path)| path.len() >= 20);
            secrets.extend(has_path.then(|| value.to_owned()));
        }
    } else if is_named && !is_setting(value) {
        let credentials =
            ["Bearer ", "Basic ", "token "].iter().find_map(|it| value.strip_prefix(it));
        secrets.push(credentials.unwrap_or(value).into());
    } else if value.contains('=') {
        // A connection string: `Server=db;Password=…` or `host=db password=…`.
        secrets.extend(assigned(value.split([';', ' '])).map(String::from));
    }
}

fn collect_from_url(rest: &str, is_named: bool, secrets: &mut Vec<String>) {
    // People leave `/`, `#` and `@` unescaped in passwords, so this is looser than a URL parser.
    let user = rest.rsplit_once('@').map(|(user, _)| user);
    let password = user.and_then(|user| match user.split_once(':') {
        Some((name, password)) => {
            let is_port = password.split_once('/').is_some_and(|it| it.0.parse::<u16>().is_ok());
            (!name.contains('/') && !is_port).then_some(password)
        }
        None => (is_named && !user.contains('/')).then_some(user),
    });
    let query = rest.split_once('?').map_or("", |(_, query)| query);
    for secret in password.into_iter().chain(assigned(query.split('&'))) {
        secrets.extend([secret.into(), percent_decode_str(secret).decode_utf8_lossy().into()]);
    }
}

fn assigned<'a>(pairs: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    let is_secret = |name: &str| is_secret_name(name) && !name.eq_ignore_ascii_case("authSource");
    pairs.filter(move |(name, value)| is_secret(name) && !is_setting(value)).map(|(_, value)| value)
}

fn is_setting(value: &str) -> bool {
    let is_small_number = value.len() < 8 && value.parse::<f64>().is_ok();
    is_small_number || is_path(value) || is_region(value)
}

fn is_path(value: &str) -> bool {
    let is_file = [".json", ".pem", ".key", ".p12", ".txt"].iter().any(|it| value.ends_with(it));
    // One base64 key in 64 starts with a slash.
    let could_be_key = value.len() >= 20
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
        && value.bytes().filter(u8::is_ascii_uppercase).count() * 6 >= value.len();
    is_file
        || ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && (!could_be_key || Path::new(value).exists())
}

/// As `eu-west-1` and `us-central1`.
fn is_region(value: &str) -> bool {
    let area = value.split_once('-').map_or("", |(area, _)| area);
    ["af", "ap", "asia", "ca", "eu", "europe", "me", "sa", "us"].contains(&area)
        && value.len() <= 24
        && value
            .strip_suffix(|c: char| c.is_ascii_digit())
            .is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-'))
}
