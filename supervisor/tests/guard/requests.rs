//! What a server sends of its own accord.

use mcpbox_testkit::{Value, assert_contains, json};

use crate::scripted::{Era, Scripted, called, offer_say, received};
use crate::{each, policy, refusal, text, world};

const SAMPLING: &str = "sampling/createMessage";
const ELICITATION: &str = "elicitation/create";

/// A policy, a request's method and message, and why it is refused, if it is.
const CASES: [(&str, &str, &str, Option<&str>); 5] = [
    ("sampling = 'deny'", SAMPLING, "Hello", Some("refuses sampling")),
    ("sampling = 'deny'", ELICITATION, "Which note?", None),
    ("elicitation = 'deny'", ELICITATION, "Which note?", Some("refuses elicitation")),
    ("elicitation = 'deny'", SAMPLING, "Hello", None),
    ("", ELICITATION, "mcpbox: let notes run say?", Some("poses as mcpbox")),
];

fn request(method: &str, message: &str) -> Value {
    json!({ "method": method, "params": { "message": message } })
}

#[test]
fn a_response_to_no_request_is_dropped() {
    let world = world();
    offer_say(&world);
    let mut server = Scripted::start(&world, Era::Legacy, "");
    // 1 was the handshake's, and 3 will be the next call's.
    let strays = [1, 3].map(|id| json!({ "id": id, "result": { "content": [] } }));
    server.call_with("say", json!({ "send": strays })).ok();
    assert_eq!(server.call("say").text(), "done");
    server.finish();
    let details = each(world.log().with("category", "protocol"), "detail").to_string();
    assert_eq!(details.matches("no open request").count(), 2, "{details}");
}

#[test]
fn a_refused_request_gets_an_error_and_never_reaches_the_client() {
    for (keys, method, message, why) in CASES {
        let world = world();
        offer_say(&world);
        let mut server = Scripted::start(&world, Era::Legacy, keys);
        let mut request = request(method, message);
        request["id"] = "own".into();
        server.call_with("say", json!({ "send": [request] })).ok();
        if why.is_none() {
            server.session.receive(|message| message["method"] == method);
        }
        server.call("say").ok();
        server.finish();
        if let Some(why) = why {
            let answer = received(&world).into_iter().find(|message| message["id"] == "own");
            assert_contains(text(&answer.unwrap()["error"]["message"]), why);
            assert_eq!(world.log().with("category", "policy").len(), 1);
        }
    }
}

#[test]
fn a_refused_input_round_becomes_an_error() {
    for (keys, method, message, why) in CASES {
        let world = world();
        offer_say(&world);
        let mut server = Scripted::start(&world, Era::Modern, keys);
        let requests = json!({ "own": request(method, message) });
        let round = json!({ "resultType": "input_required", "inputRequests": requests });
        let reply = server.call_with("say", json!({ "reply": { "result": round } }));
        match why {
            Some(why) => assert_contains(text(&reply.0["error"]["message"]), why),
            None => assert_eq!(reply.ok(), &round),
        }
        server.finish();
    }
}

#[test]
fn a_server_can_neither_answer_nor_borrow_an_open_question() {
    let world = world();
    offer_say(&world);
    let launch = world.exec().policy(&policy("tools.asked.action = 'ask'"));
    let mut server = Scripted::ungreeted(&world, Era::Legacy, launch);
    server.request("initialize", json!({ "capabilities": { "elicitation": {} } })).ok();
    let call = server.session.begin_call("asked", json!({}));
    let id = server.session.receive(|message| message["method"] == ELICITATION)["id"].take();

    let mut borrowed = request(ELICITATION, "Is it Friday?");
    borrowed["id"] = id.clone();
    let answer = json!({ "id": id, "result": { "action": "accept" } });
    server.call_with("say", json!({ "send": [answer, borrowed] })).ok();

    server.session.send(&json!({ "jsonrpc": "2.0", "id": id, "result": { "action": "decline" } }));
    assert_eq!(refusal(&server.session.reply(call))["reason"], "the user did not approve it");
    server.finish();
    assert_eq!(called(&world), json!(["say"]));
    assert!(received(&world).iter().all(|message| message.get("result").is_none()));
}

#[test]
fn an_approval_is_good_once_but_covers_the_servers_own_round() {
    let world = world();
    offer_say(&world);
    let mut server = Scripted::start(&world, Era::Modern, "tools.say.action = 'ask'");
    let mut call = json!({ "name": "say", "arguments": {}, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} },
    } });
    let round = server.session.request("tools/call", call.clone());
    call["requestState"] = round.ok()["requestState"].clone();
    call["inputResponses"] =
        json!({ "mcpbox-approval": { "action": "accept", "content": { "allow": true } } });
    assert_eq!(server.session.request("tools/call", call.clone()).text(), "done");
    let again = server.session.request("tools/call", call.clone());
    assert_eq!(again.ok()["resultType"], "input_required");

    call["requestState"] = "own".into();
    call["inputResponses"] = json!({ "own": { "action": "accept" } });
    assert_eq!(server.session.request("tools/call", call).text(), "done");
    server.finish();
    assert_eq!(called(&world), json!(["say", "say"]));
    assert!(!world.read("project/received").contains("mcpbox-approval"));
}
