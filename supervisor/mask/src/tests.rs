//! Redaction of messages and streams. Tokens are put together here, so that no scanner sees one.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::secrets::{Body, MASK, TOKEN_FORMATS};

const PASSWORD: &str = "p@ss/w\"örd\\ 😀+1";
const HEX: &str = "3f9c2a7be41d08c65f9c2a7be41d08c6";
const UUID: &str = "3f9c2a7b-e41d-48c6-9f9c-2a7be41d08c6";

fn masker() -> Masker {
    let secrets = [("DB", PASSWORD), ("HEX", HEX), ("UUID", UUID), ("PIN", "123456")];
    Masker::new(secrets.map(|(name, value)| (name.into(), value.into())).into())
}

fn body(length: usize) -> String {
    "aB3dE6gH9".chars().cycle().take(length).collect()
}

fn github(length: usize) -> String {
    format!("ghp_{}", body(length))
}

fn pem(lines: &str) -> String {
    format!("-----BEGIN RSA {0}\n{lines}\n-----END RSA {0}\n", "PRIVATE KEY-----")
}

/// With one tag for all, which is left out, so that masks read as they do on stderr.
fn untagged(masker: &Masker, json: &str, schema: Option<&Value>) -> Option<Redacted> {
    let redacted = masker.json(json, schema, &mut |_| 0)?;
    Some(Redacted { json: redacted.json.replace("[masked:000000]", MASK), ..redacted })
}

fn masked(message: &Value, schema: Option<&Value>) -> Value {
    let redacted = untagged(&masker(), &message.to_string(), schema);
    redacted.map_or(message.clone(), |it| serde_json::from_str(&it.json).unwrap())
}

/// Checks text as it is, in a message, and in JSON in a message.
#[track_caller]
fn assert_becomes(text: &str, expected: &str) {
    assert_eq!(masker().text(text).as_deref().unwrap_or(text), expected);
    let message = |text: &str| json!({ "text": text, "nested": json!([text]).to_string() });
    assert_eq!(masked(&message(text), None), message(expected));
}

#[test]
fn secrets_are_told_from_settings() {
    let token = github(36);
    let slashed = format!("/{}", body(39));
    for (name, value, expected) in [
        ("API_KEY", " open sesame\n", &["open sesame"][..]),
        ("AWS_SECRET_ACCESS_KEY", &slashed, &[&slashed]),
        ("DATABASE_URL", "postgres://me:p%40ss/word@db/x", &["p%40ss/word", "p@ss/word"]),
        ("SENTRY_DSN", "https://abcdef12@sentry.test/1", &["abcdef12"]),
        ("ENDPOINT", "https://a.test/?v=1&api_key=abcdef12", &["abcdef12"]),
        ("CONNECTION", "Server=db;Password=abcdef12;", &["abcdef12"]),
        ("HEADERS", r#"{"Authorization":"Bearer abcdef12","V":"2022-06"}"#, &["abcdef12"]),
        ("ANYTHING", &token, &[&token]),
        ("DATABASE_URL", "postgres://postgres:postgres@db/x", &[]),
        ("REGISTRY", "https://a.test:8443/@scope/name", &[]),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/account", &[]),
        ("TOKEN_FILE", "tokens/today", &[]),
        ("AUTH_ZONE", "eu-west-1", &[]),
        ("USE_AUTH", "disabled", &[]),
        ("TOKEN_LIFE", "3600000", &[]),
        ("PASSWORD", "abc", &[]),
    ] {
        let secrets = secret_values(&[(name.into(), value.into())].into());
        assert_eq!(secrets.iter().map(|(_, it)| it).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn secrets_on_the_command_line_are_named_by_their_option() {
    let command = "srv --api-key abcdef12 --token=abcdef34 --no-auth abcdef56 --port 808080 db://u:abcdef78@h";
    let header = ["--header", "Authorization: Bearer abcdef90"];
    let command: Vec<_> = command.split(' ').chain(header).map(Into::into).collect();
    let found: Vec<_> =
        secret_arguments(&command).iter().map(|it| format!("{}={}", it.0, it.1)).collect();
    let expected =
        "--api-key=abcdef12,--token=abcdef34,an argument=abcdef78,Authorization=abcdef90";
    assert_eq!(found.join(","), expected);
}

#[test]
fn messages_lose_only_secrets_that_cannot_be_words() {
    let words =
        ["inventory", "PLATFORM", "PLATFORM2", "Sommerfest", "my_app-db", "20250101", "пароль"];
    let secrets = [HEX, "hunter22", "s3cr3t!", "kQzRwTpL", "correct horse battery", "123456789012"];
    let given = words.iter().chain(&secrets).map(|it| ("KEY".into(), it.to_string()));
    let for_log = Masker::new(given.collect());
    let is_masked = |redact, text: &str| {
        untagged(&for_log.for_messages(redact), &json!([text]).to_string(), None).is_some()
    };
    for redact in [false, true] {
        words.iter().for_each(|word| assert!(!is_masked(redact, word), "{word}"));
        secrets.iter().for_each(|secret| assert!(is_masked(redact, secret), "{secret}"));
        assert_eq!(is_masked(redact, &github(36)), redact);
    }
    let escaped: String = HEX.chars().map(|it| format!("\\u{:04x}", it as u8)).collect();
    assert!(untagged(&for_log.for_messages(false), &format!("\"{escaped}\""), None).is_some());
}

#[test]
fn a_tag_shows_in_every_style_of_mask() {
    for constraint in [json!({}), json!({ "minLength": 32 }), json!({ "format": "uuid" })] {
        let schema = json!({ "properties": { "a": constraint } });
        let message = json!({ "structuredContent": { "a": UUID } }).to_string();
        let [one, other] = [0xa1b2c3, 0xffffff].map(|tag| {
            let redacted = masker().json(&message, Some(&schema), &mut |_| tag).unwrap();
            assert!(redacted.json.contains(&redacted.masks[0]));
            redacted.masks.concat()
        });
        assert_ne!(one, other);
        assert_eq!(one == "[masked:a1b2c3]", constraint == json!({}));
        assert!(constraint["format"].is_null() || other.starts_with("88888888-8888-8888-8"));
    }
}

#[test]
fn every_format_is_masked_and_named() {
    for (name, prefixes, shape) in TOKEN_FORMATS {
        let tail = match *shape {
            Body::Plain(n) | Body::Dashed(n) | Body::Dotted(n) | Body::Exactly(n) => body(n),
            Body::Capitals(n) => body(n).to_uppercase(),
            Body::Jwt => [20, 30, 43].map(body).join("."),
        };
        for token in prefixes.iter().map(|prefix| format!("{prefix}{tail}")) {
            let around = |it: &str| format!("a\n{it}. \x1b[1;32m{it}\x1b[0m x%3D{it}");
            assert_becomes(&around(&token), &around(MASK));
            assert_eq!(
                untagged(&masker(), &json!([token]).to_string(), None).unwrap().kinds,
                [*name]
            );
        }
    }
    let key = format!("{}/+{}", body(19), body(19));
    assert_becomes(&format!("aws_secret_access_key = {key}"), "aws_secret_access_key = [masked]");
    let labelled = |key: &str| json!({ "SecretAccessKey": key });
    assert_eq!(masked(&labelled(&key), None), labelled(MASK));
}

#[test]
fn private_keys_are_masked_whole_cut_or_numbered() {
    let line = body(64);
    let key = pem(&format!("{line}\n{line}\nab+/cd=="));
    assert_becomes(&key, &pem(MASK));
    let header = key.lines().next().unwrap();
    assert_becomes(&format!("{header}\n{line}\n(cut)"), &format!("{header}\n{MASK}\n(cut)"));
    assert_becomes(&pem(&format!("2: {line}\n3: abcd")), &pem("2: [masked]\n3: [masked]"));
    let code = format!("if key.starts_with(\"{header}\") {{ parse(key) }}");
    assert_becomes(&code, &code);
}

#[test]
fn ordinary_text_is_left_alone() {
    let text = "sk-learn-notes-from-2024 hf_hub_download npm_package_devDependencies_base64 \
                secret_manager_configurationvalues task-9876543210abcdef9876543210 \
                ASIAPACIFIC eyJwYWdlIjoyLCJzaXplIjo1MH0= \"é\"\n\\u0041";
    assert!(
        untagged(&masker(), &json!({ "text": text, "number": 123456 }).to_string(), None).is_none()
    );
}

#[test]
fn encoded_values_are_masked() {
    assert_becomes("u:p%40ss%2Fw%22%C3%B6rd%5C%20%F0%9F%98%80%2B1@h", "u:[masked]@h");
    for user in ["", "a", "ab"] {
        let encoded = STANDARD.encode(format!("{user}:{HEX}"));
        assert!(masker().text(&encoded).unwrap().len() <= MASK.len() + 8);
    }
}

#[test]
fn other_bytes_stay_as_they_are() {
    let around = |it: &str| format!(r#"{{ "a" : 1.0e999,"b":"\u00e9\ud800{it}\/", "c":123456 }}"#);
    let redacted = untagged(&masker(), &around(HEX), None).unwrap();
    assert_eq!(
        (redacted.json, redacted.kinds, redacted.count),
        (around(MASK), vec!["HEX".into()], 1)
    );
}

#[test]
fn binary_and_opaque_members_stay() {
    let message = |it: &str| {
        json!({
            "content": [
                { "data": HEX, "type": "image" },
                { "type": "resource", "resource": { "blob": HEX, "uri": it } },
            ],
            "requestState": HEX, "nextCursor": HEX, "task": { "taskId": HEX },
            "data": it, "structuredContent": { "type": "image", "data": it, "nextCursor": it },
        })
    };
    assert_eq!(masked(&message(HEX), None), message(MASK));
}

#[test]
fn masked_keys_stay_distinct_and_the_copy_agrees() {
    let data = json!({ HEX: 1, UUID: 2, "[MASKED:000000]": 3, "[masked:000001]": 4 });
    let result = masked(&json!({ "text": data.to_string(), "structuredContent": data }), None);
    let expected = json!({ "[masked:000002]": 1, "[masked:000003]": 2, "[MASKED:000000]": 3, "[masked:000001]": 4 });
    assert_eq!(result, json!({ "text": expected.to_string(), "structuredContent": expected }));
}

#[test]
fn masks_fit_the_schema() {
    let shaped = format!("ghp_{}", "xX0".repeat(12));
    let prefixed = format!("{}1a1a1aa11a11a11a1a1a1aa11a11a1", &HEX[..2]);
    for (secret, constraint, expected) in [
        (HEX, json!({ "type": "string" }), MASK),
        (HEX, json!({ "minLength": 32 }), &"x".repeat(32)),
        ("123456", json!({ "maxLength": 6 }), "xxxxxx"),
        ("123456", json!({ "pattern": "^\\d+$" }), "000000"),
        (HEX, json!({ "pattern": "^[0-9a-f]{32}$" }), "1a1a1a1aa11a11a11a1a1a1aa11a11a1"),
        (&github(36), json!({ "pattern": "^ghp_\\w{36}$" }), &shaped),
        (&github(36), json!({ "pattern": "^(?=ghp_)" }), &shaped),
        (HEX, json!({ "pattern": format!("^{}", &HEX[..2]) }), &prefixed),
        (UUID, json!({ "format": "uuid" }), "88888888-8888-8888-8888-888888888888"),
        (HEX, json!({ "const": HEX }), MASK),
    ] {
        let schema = json!({
            "properties": { "a": { "items": { "anyOf": [{ "$ref": "#/$defs/s" }, { "$ref": "#" }] } } },
            "$defs": { "s": constraint },
        });
        let result = |it: &str| {
            let data = json!({ "a": [it] });
            json!({ "content": [{ "text": data.to_string() }], "structuredContent": data })
        };
        assert_eq!(masked(&result(secret), Some(&schema)), result(expected), "{constraint}");
    }
    let schema = json!({
        "properties": { "one": { "enum": [HEX, UUID, "none"] }, "all": { "uniqueItems": true } },
    });
    let result = json!({ "structuredContent": { "one": HEX, "all": [HEX, UUID] } });
    let expected = json!({ "one": "none", "all": [MASK, "[masked:000001]"] });
    assert_eq!(masked(&result, Some(&schema))["structuredContent"], expected);
}

/// A JSON string in which any character may be escaped.
fn quoted(text: &str, random: &mut Rng) -> String {
    let odds = random.u8(1..40);
    let escaped = text.chars().map(|character| match character {
        _ if random.u8(..odds) == 0 => {
            character.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect()
        }
        '/' if random.bool() => "\\/".into(),
        '"' | '\\' | '\n' => character.escape_default().to_string(),
        _ => character.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Text with secrets, and the same with masks.
fn random_text(random: &mut Rng) -> (String, String) {
    let (token, key) = (github(36), pem(&format!("{0}/{0}\n{0}", body(31))));
    let secrets = [(PASSWORD, MASK), (HEX, MASK), (&token, MASK), (&key, &pem(MASK))];
    let plain = ["é", "\"", "ghp_", "sk-a", "-----", "x\ny", "😀", "{"].map(|it| (it, it));
    let parts: Vec<_> = secrets.iter().chain(&plain).collect();
    let chosen = (0..random.usize(..6)).map(|_| *random.choice(&parts).unwrap());
    chosen.map(|(text, masked)| (format!("{text} "), format!("{masked} "))).unzip()
}

#[test]
fn secrets_are_found_under_any_escaping() {
    let (masker, mut random) = (masker(), Rng::with_seed(1));
    for _ in 0..1000 {
        let (mut text, expected) = random_text(&mut random);
        let layers = random.usize(1..=MAX_LAYERS);
        (0..layers).for_each(|_| text = quoted(&text, &mut random));
        let mut shown = untagged(&masker, &text, None).map_or(text.clone(), |it| it.json);
        (0..layers).for_each(|_| shown = serde_json::from_str(&shown).unwrap());
        assert_eq!(shown, expected, "{text}");
    }
}

/// A search that was quadratic in any of these would not end.
#[test]
fn near_matches_are_passed_over() {
    let header = pem("").lines().next().unwrap().to_owned();
    for piece in ["sk-", "SG.", "eyJa.", "eyJ", "AKIA", "tAccessKey", "\\", "\\u0041", &header] {
        let text = piece.repeat((1 << 19) / piece.len());
        assert!(untagged(&masker(), &json!([text]).to_string(), None).is_none(), "{piece}");
    }
}

#[test]
fn a_stream_is_masked_wherever_it_is_split() {
    let (masker, mut random) = (Arc::new(masker()), Rng::with_seed(2));
    for _ in 0..300 {
        let (text, expected) = random_text(&mut random);
        let mut stream = Stream::new(masker.clone());
        let reads = text.as_bytes().chunks(random.usize(1..50));
        let mut shown: Vec<u8> = reads.flat_map(|read| stream.push(read).bytes).collect();
        shown.extend(stream.end().bytes);
        // A key that comes line by line gets a mask for each.
        let shown = String::from_utf8(shown).unwrap();
        assert_eq!(shown.replace("[masked]\n[masked]", MASK), expected);
    }
}

#[test]
fn a_pause_holds_back_only_the_start_of_a_secret() {
    for secret in [HEX, &github(36)] {
        for cut in 0..secret.len() {
            let mut stream = Stream::new(Arc::new(masker()));
            assert_eq!(stream.push(format!("key: {}", &secret[..cut]).as_bytes()).bytes, b"");
            let start = if cut <= 3 { &secret[..cut] } else { "" };
            assert_eq!(stream.pause().bytes, format!("key: {start}").as_bytes());
            assert_eq!(
                stream.push(format!("{}\n", &secret[cut..]).as_bytes()).bytes,
                b"[masked]\n"
            );
        }
    }
}
