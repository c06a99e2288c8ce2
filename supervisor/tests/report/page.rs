//! The web page, in headless Chromium with no network.

use mcpbox_testkit::{Value, World, json, offline};

use crate::{MARKUP_TOOL, assert_has, node, record_job, record_large_job, report, world};

const TITLES: &str = ".entry > summary > b";

fn browse(world: &World, steps: Value) -> Value {
    let page = world.write("report.html", report(world, "html"));
    let source = include_str!("../../../vm-tests/testkit/clients/report/browse.mjs");
    let mut read = Value::Null;
    offline(|| read = node(world, source, &[page.to_str().unwrap(), &steps.to_string()]));
    read
}

fn text(texts: &Value) -> String {
    texts.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

#[test]
fn calls_open_and_filter_and_markup_stays_text() {
    let world = world();
    record_job(&world);
    let foreign = "document.querySelectorAll('img, a, iframe, [onerror], script').length";
    let background = "getComputedStyle(document.body).backgroundColor";
    let read = browse(
        &world,
        json!([
            ["texts", "#totals button", "as", "totals"],
            ["texts", ".server", "as", "servers"],
            ["texts", ".finding .fix", "as", "fixes"],
            ["texts", TITLES, "as", "titles"],
            ["click", ".entry > summary"],
            ["texts", ".inside", "as", "denial"],
            ["evaluate", foreign, "as", "foreign"],
            ["evaluate", background, "as", "light"],
            ["scheme", "dark"],
            ["evaluate", background, "as", "dark"],
            ["size", "360", "700"],
            ["evaluate", "document.documentElement.scrollWidth", "as", "width"],
            ["select", "#server", "quiet"],
            ["select", "#order", "time"],
            ["texts", TITLES, "as", "quiet"],
            ["click", "#totals .blocked"],
            ["texts", TITLES, "as", "blocked"],
            ["click", ".finding:nth-child(2) .end"],
            ["texts", ".entry > summary > code", "as", "of_finding"],
            ["click", "#totals button"],
            ["press", "/"],
            ["type", "BIN/TRUE"],
            ["press", "Tab"],
            ["press", "Tab"],
            ["press", "Tab"],
            ["press", "Tab"],
            ["press", "Tab"],
            ["press", "Enter"],
            ["texts", ".entry[open] .inside", "as", "by_keyboard"],
            ["select", "#kind", "net"],
            ["texts", "#timeline", "as", "hosts"],
        ]),
    );
    assert_eq!(read["incidents"], json!([]));
    assert_eq!(read["foreign"], 2, "only the page's own data and script");
    assert_has(&text(&read["totals"]), &["7calls\n4blocked\n0audited"]);
    assert_has(&text(&read["servers"]), &["filestrust 762", "quiettrust 801"]);
    assert_eq!(read["fixes"].as_array().unwrap().len(), 4);

    let denied = ["read", "read", MARKUP_TOOL, "drop"];
    assert_eq!(read["titles"].as_array().unwrap()[..4], denied);
    assert_eq!(read["blocked"], json!(denied));
    let path = r"/outside/<img src=x onerror=alert(1)>` ![i](x) [l](1) @team |{0} ##[error]\n::error::\u{202e}";
    assert_has(&text(&read["denial"]), &["Files (1)", path, "mcpbox allow "]);
    assert_eq!(read["quiet"], json!(["start-up and idle", "read"]));
    assert_eq!(
        read["of_finding"],
        json!([json!({ "path": world.path("project/.env") }).to_string()])
    );
    assert_has(&text(&read["by_keyboard"]), &["Programs (1)", "allowedexec/usr/bin/true"]);
    assert_eq!(read["hosts"], json!(["No call or run matches."]));
    assert_ne!(read["light"], read["dark"]);
    assert_eq!(read["width"], 360);
}

#[test]
fn a_large_job_is_drawn_a_part_at_a_time_under_a_strict_policy() {
    let world = world();
    record_large_job(&world);
    let inject = "try { document.body.innerHTML = '<b>'; 'let through' } catch { 'refused' }";
    let fetch = "fetch('data:,x').then(() => 'let through', () => 'refused')";
    let read = browse(
        &world,
        json!([
            ["evaluate", "document.querySelectorAll('*').length", "as", "elements"],
            ["texts", "#shown", "as", "shown"],
            ["click", "#timeline > .more"],
            ["texts", ".entry .tag.blocked", "as", "denials"],
            ["fill", "#search", "/24998.txt"],
            ["click", ".entry > summary"],
            ["texts", ".inside", "as", "found"],
            ["evaluate", inject, "as", "markup"],
            ["evaluate", fetch, "as", "request"],
        ]),
    );
    assert!(read["elements"].as_u64().unwrap() < 2000, "{}", read["elements"]);
    assert_eq!(read["shown"], json!(["25,001 of 25,001 calls and runs"]));
    assert_eq!(read["denials"].as_array().unwrap().len(), 200);
    assert_has(&text(&read["found"]), &["call 24998", "Files (2)"]);
    assert_eq!([&read["markup"], &read["request"]], ["refused"; 2]);
}
