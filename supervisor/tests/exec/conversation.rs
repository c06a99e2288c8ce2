//! Serial mode and the client's roots, down to what the kernel allows.

use mcpbox_testkit::{Session, Value, for_each_user, json};

use crate::call_ids;

const SERIAL: &str = "version = 1
concurrency = 'serial'
[tools.'*']
read = [{ arg = 'path', under = 'project' }]";

#[test]
fn a_waiting_call_lends_no_grant_to_the_running_one() {
    for_each_user(|world| {
        let file = world.write("project/file", "text");
        let ops = json!([{ "op": "wait", "name": "queued" }, { "op": "read", "path": file }]);
        let mut session = world.exec().policy(SERIAL).fixture();
        let first = session.begin_call("ignore_eof", json!({}));
        session.reply(first).ok();
        let running = session.begin_call("sequence", json!({ "ops": ops }));
        let cancelled = session.begin_call("read", json!({ "path": file }));
        let waiting = session.begin_call("read", json!({ "path": file }));
        session.reached("queued");
        session.notify("notifications/cancelled", json!({ "requestId": cancelled }));
        session.request("ping", json!({})).ok();
        session.release("queued");
        session.close_input();
        assert_eq!(session.reply(running).value()[1]["errno"], "EACCES");
        assert_eq!(session.reply(waiting).value(), "text");
        assert_eq!(session.close().stdout, "");

        let log = world.log();
        let calls: Vec<_> = log.with("type", "call").into_iter().flat_map(call_ids).collect();
        assert_eq!(calls, [first, running, waiting]);
        assert_eq!(log.about(&file).into_iter().flat_map(call_ids).collect::<Vec<_>>(), calls[1..]);
    });
}

/// Answers the next request of this method.
fn answer(session: &mut Session, method: &str, result: &Value) {
    let request = session.receive(|message| message["method"] == method);
    session.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
}

#[test]
fn only_current_roots_that_were_given_as_roots_are_granted() {
    for_each_user(|world| {
        let files = ["kept", "withdrawn"].map(|root| world.write(format!("{root}/file"), ""));
        let [kept, withdrawn] =
            files.each_ref().map(|file| format!("file://{}", file.parent().unwrap().display()));
        let both = json!({ "roots": [{ "uri": kept }, { "uri": withdrawn }] });
        let readable = |session: &mut Session| {
            files.each_ref().map(|it| session.call("read", json!({ "path": it })).errno().is_none())
        };
        let mut session = world.exec().flag("--policy", "strict").fixture();
        for (method, granted) in [("elicitation/create", false), ("roots/list", true)] {
            let call = session.begin_call("request", json!({ "id": "q", "method": method }));
            answer(&mut session, method, &both);
            session.reply(call).ok();
            assert_eq!(readable(&mut session), [granted; 2], "{method}");
        }

        // The fixture does not ask again.
        session.notify("notifications/roots/list_changed", json!({}));
        answer(&mut session, "roots/list", &json!({ "roots": [{ "uri": kept }] }));
        assert_eq!(readable(&mut session), [true, false]);
        let history = session.call("history", json!({})).value().to_string();
        assert!(history.contains("list_changed") && !history.contains("mcpbox-roots"), "{history}");
    });
}
