//! Seeded property tests of the framer, the scanner and the recovery of ids.

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::json;

use super::*;
use crate::frame::Frame;
use crate::json;
use crate::recovery::Recovery;
use crate::scan::{Fault, scan};

fn random_text(rng: &mut Rng) -> String {
    let alphabet =
        ['a', 'b', ' ', '!', '"', '\\', '\n', '\0', '\x1f', '{', ']', ',', ':', 'é', '😀'];
    (0..rng.usize(..20)).map(|_| rng.choice(alphabet).unwrap()).collect()
}

fn random_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i8(..)) / 8.0).into(),
        4 => random_text(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect(),
    }
}

fn random_message(rng: &mut Rng) -> Value {
    let mut members = [
        ("jsonrpc", json!("2.0")),
        ("method", random_text(rng).into()),
        ("id", if rng.bool() { rng.i64(..).into() } else { random_text(rng).into() }),
        ("params", json!({"id": 0, "name": random_text(rng), "arguments": [random_value(rng, 3)]})),
    ];
    rng.shuffle(&mut members);
    members.into_iter().collect()
}

#[test]
fn frames_do_not_depend_on_how_the_bytes_arrive() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut stream = String::new();
        for _ in 0..rng.u8(..8) {
            stream += &random_message(&mut rng).to_string();
            stream += rng.choice(["\n", "\r\n", "\n\n", ""]).unwrap();
        }
        let limit = rng.usize(60..250);
        let expected: Vec<_> = stream
            .split_inclusive('\n')
            .map(|line| match line.trim_end_matches('\n').len() > limit {
                true => Frame::TooLong(Recovery::of(line.as_bytes())),
                false => Frame::Line(line.as_bytes().into()),
            })
            .collect();

        let (mut framer, mut frames, mut rest) =
            (Framer::with_limit(limit), Vec::new(), stream.as_bytes());
        let most = rng.choice([1, 7, 1000]).unwrap();
        while !rest.is_empty() {
            let mut chunk = rest.split_off(..rng.usize(1..=most).min(rest.len())).unwrap();
            frames.extend(std::iter::from_fn(|| framer.next(&mut chunk)));
        }
        frames.extend(framer.end());
        assert_eq!(frames, expected, "seed {seed}");
    }
}

#[test]
fn members_are_read_as_serde_json_reads_them() {
    for seed in 0..1000 {
        let value = random_message(&mut Rng::with_seed(seed));
        let text = match seed % 2 {
            0 => value.to_string(),
            _ => format!("{value:#}").replace('\n', "\t").replace('😀', r"\ud83d\uDE00"),
        };
        let line = scan(text.as_bytes()).unwrap();
        let [message] = &line.messages[..] else { panic!("seed {seed}") };
        let parse = |raw: Option<&str>| serde_json::from_str::<Value>(raw.unwrap()).unwrap();
        assert_eq!(parse(message.id), value["id"], "seed {seed}");
        assert_eq!(parse(message.arguments), value["params"]["arguments"], "seed {seed}");
        assert_eq!(message.name.and_then(json::text).as_deref(), value["params"]["name"].as_str());
        assert_eq!(json::member(&text, "params"), message.params, "seed {seed}");
        assert_eq!(Recovery::of(text.as_bytes()).heads, [message.into()], "seed {seed}");
    }
}

#[test]
fn damaged_lines_are_judged_as_serde_json_judges_them() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = random_message(&mut rng).to_string().into_bytes();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(..bytes.len());
            let new = rng.choice(*b"\"\\{}[],:-+.eE0u \t\x01\x7f\xc3").filter(|_| rng.u8(..4) > 0);
            bytes.splice(at..at + rng.usize(..2), new);
        }
        let is_json = str::from_utf8(&bytes)
            .is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        match scan(&bytes) {
            Ok(_) => {
                assert!(is_json, "seed {seed}");
                accepted += 1;
            }
            Err(Fault::DuplicateKey(_) | Fault::CaseVariant(_)) => {}
            Err(fault) => {
                assert!(!is_json, "seed {seed}: {fault}");
                refused += 1;
            }
        }
        // Whatever arrives, what mcpbox says to it is JSON.
        bytes.push(b'\n');
        for from in [Client, Server] {
            for reply in Rig::new().feed(from, &bytes).1.lines() {
                assert!(serde_json::from_str::<IgnoredAny>(reply).is_ok(), "seed {seed}");
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

#[test]
fn every_byte_is_classed_rightly_at_every_position() {
    for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..19).map(move |at| (byte, at))) {
        let mut bytes = [b'!'; 19];
        bytes[at] = byte;
        let stops = byte < 0x20 || byte == b'"' || byte == b'\\';
        assert_eq!(json::plain_length(&bytes), if stops { at } else { 19 });
    }
}

#[test]
fn the_envelope_of_a_checked_message_is_what_the_check_found() {
    use crate::{Message, scan};
    for line in [
        r#"{"jsonrpc":"2.0","id":1,"result":{"id":2,"error":"}\"]"},"error":null}"#,
        r#" { "\u0069d" : "a\\" ,	"method":"m", "params" : { "result": [ {}, [] ] } } "#,
        r#"{"id":null,"result":null,"other":{"method":"m"}}"#,
    ] {
        let checked = scan(line.as_bytes()).unwrap().messages.remove(0);
        let [checked, envelope] = [checked, Message::envelope_of(line)]
            .map(|it| [it.jsonrpc, it.id, it.method, it.params, it.result, it.error]);
        assert!(envelope == checked && envelope[1].is_some(), "{line}: {envelope:?}");
    }
}
