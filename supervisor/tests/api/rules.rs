//! `http` rules hold a key to what the call names.

use mcpbox_testkit::{Session, Value, assert_contains, json};

use crate::mock::PAGE;
use crate::{HIDDEN, Stage, assert_refused, between_calls, curl, get, on_stage, server, shell};

const RULES: &str = "
[tools.list_issues]
http = ['GET api.test/repos/{owner}/{repo}/issues']
[tools.get_file]
http = ['GET /repos/{owner}/{repo}/contents/{path**}', 'GET /projects/{project}/issues/{number}']
[tools.search]
http = ['GRAPHQL /graphql']
[tools.comment]
http = ['POST /repos/{owner}/{repo}/issues/*/comments']
";

/// With `owner="a"` and `repo="b"`.
fn of_a_b(mut arguments: Value) -> Value {
    (arguments["owner"], arguments["repo"]) = ("a".into(), "b".into());
    arguments
}

fn start(stage: &Stage) -> Session {
    stage.start(&format!("{HIDDEN}{RULES}"))
}

#[test]
fn a_kept_connection_serves_only_what_the_call_in_flight_names() {
    on_stage(|stage @ Stage { api, .. }| {
        let (mut session, own) = (start(stage), of_a_b(get("/repos/a/b/issues")));
        assert_eq!(session.call("list_issues", own.clone()).text(), PAGE);
        let mut writing = own.clone();
        writing["method"] = "POST".into();
        for (tool, arguments) in [
            ("list_issues", of_a_b(get("/repos/a/secret/issues"))),
            ("list_issues", of_a_b(get("/repos/a/b/keys"))),
            ("list_issues", writing),
            ("list_issues", get("/repos/a/b/issues")),
            ("search", own.clone()),
        ] {
            assert_refused(&session.call(tool, arguments), "no `http` rule");
        }
        assert_contains(&between_calls(&mut session, own.clone()), "mcpbox refused");
        assert_eq!(session.call("list_issues", own).text(), PAGE);
        assert_eq!(
            (api.requests(), api.mock.count()),
            (vec!["GET /repos/a/b/issues".into(); 2], 1)
        );
        let keyless = of_a_b(shell("curl -sS https://api.test/public"));
        assert_refused(&session.call("list_issues", keyless), "no `http` rule");
    });
}

#[test]
fn dots_encoded_slashes_and_overrides_gain_nothing() {
    on_stage(|stage| {
        let (mut session, own) = (start(stage), "https://api.test/repos/a/b/issues/1/comments");
        let mut post =
            |words: &str| session.call("comment", of_a_b(curl(&format!("-d a=1 {words}"))));
        assert_eq!(post(own).text(), PAGE);
        for words in [
            "https://api.test/repos/a/b/issues/../../c/issues/1/comments",
            "https://api.test/repos/a/b/issues/%2e%2E/comments",
            "https://api.test/repos/a/b/issues/..%2f..%2fc%2fissues%2f1/comments",
            "https://api.test/repos/a/b/issues/1%2Fx/comments",
            "https://api.test/repos/a/b/issues/%252e%252e/comments",
            "'https://api.test/repos/a/b/issues/..;/comments'",
            &format!("-H 'X-HTTP-Method-Override: DELETE' {own}"),
            &format!("-d _method=DELETE {own}"),
            &format!("-H 'X-Original-URL: /user' {own}"),
            &format!("-H 'Transfer-Encoding: chunked' -H 'Content-Length: 3' {own}"),
        ] {
            assert_refused(&post(words), "request");
        }
        assert_eq!(stage.api.requests().len(), 1);
    });
}

#[test]
fn files_encoded_projects_further_pages_and_moved_resources_work() {
    on_stage(|stage| {
        let mut session = start(stage);
        for path in ["/repos/a/b/contents/src/my%20file.rs", "/projects/group%2Fapp/issues/7"] {
            let mut arguments = of_a_b(get(path));
            (arguments["path"], arguments["project"], arguments["number"]) =
                ("src/my file.rs".into(), "group/app".into(), 7.into());
            assert_eq!(session.call("get_file", arguments).text(), PAGE);
        }
        let next = "'https://api.test/repositories/7/issues?page=2'";
        let both = of_a_b(curl(&format!("https://api.test/repos/a/b/issues {next}")));
        assert_eq!(session.call("list_issues", both).text(), PAGE.repeat(2));
        assert_refused(&session.call("list_issues", of_a_b(curl(next))), "no `http` rule");
        let mut moved = of_a_b(curl("-L https://api.test/repos/a/old/issues"));
        moved["repo"] = "old".into();
        assert_eq!(session.call("list_issues", moved).text(), PAGE);
    });
}

#[test]
fn a_graphql_rule_lets_no_mutation_through() {
    on_stage(|stage| {
        let mut session = start(stage);
        let mut send = |query: &str| {
            let body = json!({ "query": query });
            session.call(
                "search",
                curl(&format!(
                    "-H Content-Type:application/json -d '{body}' https://api.test/graphql"
                )),
            )
        };
        assert_eq!(send("{ viewer { login } }").text(), PAGE);
        assert_refused(&send("mutation { deleteRepository }"), "no `http` rule");
        assert_eq!(stage.api.requests(), ["POST /graphql"]);
    });
}

#[test]
fn allow_opens_one_request_for_one_tool_in_the_running_server() {
    on_stage(|stage @ Stage { world, .. }| {
        let mut session = start(stage);
        let denied = session.call("search", get("/user"));
        assert_contains(&denied.text(), "request \"GET api.test:443/user\"");
        world.run(&["allow", &denied.denial(), "--yes"]).success();
        assert_eq!(session.call("search", get("/user")).text(), PAGE);
        assert_refused(&session.call("search", get("/user/keys")), "no `http` rule");
        assert_refused(&session.call("comment", get("/user")), "no `http` rule");
        world
            .run(&[
                "revoke",
                "--server",
                "web",
                "--tool",
                "search",
                "--http",
                "GET api.test:443/user",
            ])
            .success();
        assert_refused(&session.call("search", get("/user")), "no `http` rule");
        session.finish();
        let tree = world.run(&["log"]).success().stdout;
        assert_contains(&tree, "allowed request  GET api.test:443/user  (200; key: TOKEN");
        assert_contains(&tree, "blocked request  GET api.test:443/user/keys");

        // On a host that has no rules, it lifts only the limit on when the key works.
        let mut session = stage.start(HIDDEN);
        world
            .run(&["allow", "--server", "web", "--http", "GET api.test/health", "--yes"])
            .success();
        assert_eq!(between_calls(&mut session, get("/health")), PAGE);
        assert_contains(&between_calls(&mut session, get("/user")), "mcpbox refused");
        assert_eq!(session.call("search", get("/user")).text(), PAGE);
    });
}

#[test]
fn learn_binds_the_requests_of_an_audit_to_arguments() {
    on_stage(|stage @ Stage { world, .. }| {
        let audited = stage.launch().flag("--mode", "audit").policy(&format!("{HIDDEN}{RULES}"));
        let mut session = audited.server(&server(world));
        assert_eq!(
            session.call("read", of_a_b(get("/repos/a/b/commits/0123456789abcdef"))).text(),
            PAGE
        );
        session.finish();
        assert_eq!(world.log().with("type", "http")[0]["verdict"], "audited");

        let learned = world.run(&["learn", "--server", "web"]).success().stdout;
        assert_contains(&learned, "http = [\"GET api.test:443/repos/{owner}/{repo}/commits/*\"]");
        let mut session = stage.start(&learned);
        let mut other = get("/repos/c/d/commits/fedcba9876543210");
        assert_refused(&session.call("read", of_a_b(other.clone())), "no `http` rule");
        (other["owner"], other["repo"]) = ("c".into(), "d".into());
        assert_eq!(session.call("read", other).text(), PAGE);
        assert_contains(&world.run(&["show", "web"]).success().stdout, "only a placeholder");
    });
}

#[test]
fn an_edit_that_puts_a_new_host_under_rules_does_not_open_it_whole() {
    on_stage(|stage @ Stage { world, api, .. }| {
        let mut session = stage.start("version = 1");
        world.write("policy.toml", "version = 1\n[server]\nhttp = ['GET api.test/a']");
        mcpbox_testkit::wait_until("the edit is seen", || session.stderr().contains("--restart"));
        assert_contains(&session.call("get", get("/b")).text(), "started again");
        assert_eq!(api.requests(), [""; 0]);
        world.run(&["allow", "--server", "web", "--restart", "--yes"]).success();
        mcpbox_testkit::wait_until("it has started again", || {
            session.call("get", get("/a")).text() == "who?"
        });
        assert_refused(&session.call("get", get("/b")), "no `http` rule");
    });
}
