//! `action = "ask"`, through each official client and in both eras.

use mcpbox_testkit::{assert_contains, json};

use crate::sdk::{Client, Plan, mark, marks, write_file};
use crate::{refusal, text, world};

fn only_acceptance_lets_a_call_through(client: Client) {
    let world = world();
    let step = |answer: &str| {
        let mut step = match client {
            Client::TypeScript => write_file(&world, answer),
            _ => mark("get_asked", answer),
        };
        step["answer"] = json!({ "action": answer, "content": { "allow": true } });
        step
    };
    let plan = Plan::new(client, "tools.'{get_asked,write_file}'.action = 'ask'");

    // The second call is the first again, which an earlier yes must not cover.
    let mut steps = ["accept", "accept", "decline", "cancel"].map(step);
    steps[1]["answer"]["content"]["allow"] = false.into();
    let report = plan.run(&world, &steps);
    assert_eq!(marks(&world), ["accept"]);
    report.outcomes[0].ok();
    for outcome in &report.outcomes[1..] {
        assert_eq!(refusal(outcome)["reason"], "the user did not approve it");
    }
    for (outcome, step) in report.outcomes.iter().zip(&steps) {
        let questions = outcome.0["questions"].as_array().unwrap();
        assert_eq!(questions.len(), 1, "{}", outcome.0);
        let question = text(&questions[0]);
        assert_contains(question, &format!("mcpbox: let marks run {}?", text(&step["tool"])));
        for (name, value) in step["arguments"].as_object().unwrap() {
            assert_contains(question, &format!("{name}: {value}"));
        }
    }
    assert_eq!(world.log().with("reason", "the user approved it").len(), 1);

    let report = Plan { can_ask: false, ..plan }.run(&world, &[step("unasked")]);
    assert_contains(text(&refusal(&report.outcomes[0])["reason"]), "this client cannot ask");
    assert_eq!(marks(&world), ["accept"]);
}

#[test]
fn typescript() {
    only_acceptance_lets_a_call_through(Client::TypeScript);
}

#[test]
fn python_with_a_handshake() {
    only_acceptance_lets_a_call_through(Client::PythonLegacy);
}

#[test]
fn python_with_input_rounds() {
    only_acceptance_lets_a_call_through(Client::PythonModern);
}
