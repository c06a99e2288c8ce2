//! The published JSON Schemas, against real policies and records.

use std::collections::BTreeSet;
use std::fs;

use mcpbox_testkit::{User, Value, World, for_each_user, json};

use crate::formats::{sample, sample_logs};
use crate::manual::{Toml, toml_examples};
use crate::{files_in, repository, shell};

fn published(name: &str) -> Value {
    let path = repository().join(format!("docs/schemas/{name}.json"));
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn validator(schema: Value) -> impl Fn(&Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:schema", schema).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).map_err(|error| format!("{error:#}\nin {value}"))
}

/// Readers must allow new fields, but the schema must not lag behind mcpbox.
fn strict_record_validator() -> impl Fn(&Value) -> Result<(), String> {
    let mut schema = published("record");
    schema["unevaluatedProperties"] = false.into();
    validator(schema)
}

#[test]
fn every_type_of_stored_record_fits() {
    let (validate, mut types) = (strict_record_validator(), BTreeSet::new());
    let newer = ["logs", "evicted"].map(|it| files_in(&sample("package/state").join(it)));
    let newer = newer.iter().flatten().map(|file| fs::read_to_string(file).unwrap());
    for line in (sample_logs() + &String::from_iter(newer)).lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        validate(&record).unwrap();
        types.insert(record["type"].to_string());
        for (field, wrong) in
            [("seq", json!("1")), ("new_field", json!(1)), ("verdict", json!("no"))]
        {
            let mut record = record.clone();
            record[field] = wrong;
            assert!(validate(&record).is_err(), "{record}");
        }
    }
    assert_eq!(types.len(), 17, "{types:?}");
}

#[test]
fn so_do_the_records_of_a_run() {
    let validate = strict_record_validator();
    for_each_user(|world| {
        let (a, b) = (world.write("project/a", "a"), world.write("outside/b", "b"));
        for mode in ["enforce", "audit"] {
            let launch = world.exec().flag("--mode", mode).flag("--write", &world.project);
            let mut session = launch.flag("--identity", "agent").policy("version = 1").fixture();
            let ops = json!([
                { "op": "read", "path": a }, { "op": "read", "path": b }, { "op": "read", "path": "gone" },
                { "op": "link", "path": a, "to": mode }, { "op": "exec", "argv": ["/bin/true"] },
                { "op": "connect", "address": "127.0.0.1:9" },
            ]);
            session.call("sequence", json!({ "ops": ops }));
            session.send_bytes(b"not JSON\n");
            session.call("exit", json!({ "status": 3 }));
            session.wait();
            let records = world.log().records;
            assert!(records.len() > 12);
            records.iter().for_each(|record| validate(record).unwrap());
        }
    });
}

#[test]
fn the_policy_schema_and_policy_check_agree() {
    let (world, validate) = (World::new(User::Ordinary), validator(published("policy")));
    let verdicts = |text: &str| {
        world.write("project/policy.toml", text);
        let checked = shell(&world, "mcpbox policy check policy.toml");
        (validate(&toml::from_str(text).unwrap()), checked.code == Some(0))
    };
    let mut files = files_in(&repository().join("policy/builtin"));
    files.retain(|file| file.extension().is_some_and(|it| it == "toml"));
    files.push(sample("config/policies/notes.toml"));
    let examples = toml_examples().into_iter().filter(|(kind, _)| *kind == Toml::Policy);
    let texts = files.iter().map(|file| fs::read_to_string(file).unwrap());
    for text in texts.chain(examples.map(|(_, text)| text)) {
        assert_eq!(verdicts(&text), (Ok(()), true), "{text}");
    }
    for wrong in [
        "mode = 'quiet'",
        "reed = []",
        "server.read = '/a'",
        "server.action = 'deny'",
        "server.read = [{ arg = 'a', under = '/a' }]",
        "startup.deny = ['/a']",
        "tools.a.read = [{ arg = 'a' }]",
        "tools.a.accept = ['everything']",
        "other_tools.env = ['A']",
        "rules = [{ name = 'a', when = 'true' }]",
    ] {
        let (by_schema, by_check) = verdicts(&format!("version = 1\n{wrong}"));
        assert!(by_schema.is_err() && !by_check, "{wrong}");
    }
}

#[test]
fn the_policy_schema_has_every_key_that_mcpbox_knows() {
    let (world, schema) = (World::new(User::Ordinary), published("policy"));
    for (section, place) in [
        ("", ""),
        ("[server]", "/properties/server"),
        ("[startup]", "/properties/startup"),
        ("[tools.a]", "/$defs/tool"),
        ("[credentials.A]", "/properties/credentials/additionalProperties"),
        ("[[rules]]\nname = 'a'\nwhen = 'true'\naction = 'deny'", "/properties/rules/items"),
    ] {
        world.write("project/policy.toml", format!("version = 1\n{section}\nzzzzzzzz = 1"));
        let exit = shell(&world, "mcpbox policy check policy.toml");
        let said = exit.stdout + &exit.stderr;
        let known = said.rsplit_once("help: ").unwrap().1.split('`').skip(1).step_by(2);
        let listed = schema.pointer(place).unwrap()["properties"].as_object().unwrap().keys();
        assert_eq!(BTreeSet::from_iter(known), listed.map(String::as_str).collect(), "{said}");
    }
}
