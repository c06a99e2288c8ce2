//! The Rotel collector, a real Prometheus and a real journald, each started here.
//!
//! Fixed ports are free inside each test's own network namespace.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{
    Exit, Session, Signal, User, Value, World, as_root, assert_contains, json, offline, wait_until,
};

use crate::with_daemon;

pub const OTLP: &str = "version = 1\n[telemetry]\notlp = 'http://127.0.0.1:24318'\n";
const METRICS: &str = "version = 1\n[telemetry]\nprometheus = '127.0.0.1:29464'\n";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

/// Decodes what it is sent with OpenTelemetry's own schema, and prints each item.
fn start_store(world: &World, port: &str) -> Session {
    let mut python = world.command(installed("otlp/bin/python"));
    python
        .arg(
            world
                .write("store.py", include_str!("../../../vm-tests/testkit/clients/otlp_store.py")),
        )
        .arg(port);
    let mut store = Session::spawn(python);
    store.receive_line();
    store
}

fn start_collector(world: &World) -> Session {
    let program =
        "import rotel, pathlib; print(pathlib.Path(rotel.__file__).with_name('rotel-agent'))";
    let path = Exit::of(world.command(installed("otlp/bin/python")).args(["-c", program]))
        .success()
        .stdout;
    let mut rotel = world.command(path.trim());
    rotel.args([
        "start",
        "--otlp-http-endpoint",
        "127.0.0.1:24318",
        "--otlp-grpc-endpoint",
        "127.0.0.1:24317",
    ]);
    rotel.args([
        "--otlp-exporter-endpoint",
        "http://127.0.0.1:24319",
        "--otlp-exporter-protocol",
        "http",
    ]);
    let collector = Session::spawn(rotel);
    wait_until("the collector listens", || TcpStream::connect("127.0.0.1:24318").is_ok());
    collector
}

/// Takes the store's log records until it has every one up to the first of this type.
fn receive_through(store: &mut Session, records: &mut Vec<Value>, kind: &str) {
    let is_whole = |records: &[Value]| {
        let seen: BTreeSet<_> = records.iter().filter_map(|it| it["seq"].as_u64()).collect();
        let last = records.iter().find(|it| it["type"] == kind).and_then(|it| it["seq"].as_u64());
        last.is_some_and(|last| (1..=last).all(|seq| seen.contains(&seq)))
    };
    while !is_whole(records) {
        let log = store.receive(|item| item.get("body").is_some());
        records.push(serde_json::from_str(log["body"].as_str().unwrap()).unwrap());
    }
}

fn export_across_an_outage(world: &World) {
    let (mut store, collector) = (start_store(world, "24319"), start_collector(world));
    let (note, secret) = (world.write("project/a", "a"), world.write("outside/b", "b"));
    let mut session = world.exec().flag("--name", "notes").flag("--read", &world.project).fixture();
    let meta = json!({ "traceparent": format!("00-{TRACE}-{PARENT}-01") });
    session
        .request(
            "tools/call",
            json!({ "name": "read", "arguments": { "path": note }, "_meta": meta }),
        )
        .ok();

    let span = store.receive(|item| item["name"] == "tools/call read");
    assert!(
        span["trace_id"] == TRACE && span["parent_span_id"] == PARENT && span["error"] == false,
        "{span}"
    );
    let expected = json!({
        "mcp.method.name": "tools/call", "gen_ai.tool.name": "read", "gen_ai.operation.name": "execute_tool",
        "jsonrpc.request.id": "2", "mcpbox.server": "notes", "user.id": "65534", "service.name": "mcpbox",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(span["attributes"][key], *value, "{span}"));
    assert!(
        span["events"][0]["mcpbox.target"] == json!(note)
            && span["events"][0]["mcpbox.verdict"] == "allowed"
    );
    let mut records = Vec::new();
    receive_through(&mut store, &mut records, "result");

    collector.signal(Signal::SIGTERM);
    collector.wait();
    (0..50).for_each(|_| {
        assert_eq!(
            session.call("other", json!({ "op": "read", "path": secret })).errno(),
            Some("EACCES")
        )
    });
    let _collector = start_collector(world);
    let spans = (0..50).map(|_| store.receive(|item| item["name"] == "tools/call other"));
    let spans: Vec<_> = spans.collect();
    assert!(
        spans
            .iter()
            .all(|span| span["events"][0]["mcpbox.verdict"] == "blocked"
                && span["trace_id"] != TRACE)
    );
    session.finish();
    receive_through(&mut store, &mut records, "run_end");
    records.sort_by_key(|record| record["seq"].as_u64());
    let log = world.run(&["log", "--json"]).stdout;
    let mut log: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    log.iter_mut().filter_map(|record| record.get_mut("args")).for_each(|it| *it = Value::Null);
    assert_eq!(records, log);
}

#[test]
fn the_daemon_exports_records_and_spans_and_loses_none_to_an_outage() {
    offline(|| {
        with_daemon(&[("config.toml", OTLP)], |_daemon, world| export_across_an_outage(&world))
    });
}

#[test]
fn so_does_a_run_without_a_daemon() {
    offline(|| {
        as_root(|_| {
            let world = World::new(User::Ordinary);
            world.write("home/.config/mcpbox/config.toml", OTLP);
            export_across_an_outage(&world);
        });
    });
}

#[test]
fn past_the_buffer_drops_are_counted_and_told_to_the_run_that_had_them() {
    let settings = format!("{OTLP}buffer = '64KB'\nprometheus = '127.0.0.1:29464'");
    offline(|| {
        with_daemon(&[("config.toml", &settings)], |daemon, world| {
            // It takes connections, and never answers.
            let _slow = std::net::TcpListener::bind("127.0.0.1:24318").unwrap();
            let mut session = world.exec().fixture();
            wait_until("the run's log tells of drops", || {
                (0..50).for_each(|_| drop(session.call("echo", json!({}))));
                world.run(&["log", "--type", "detection"]).stdout.contains("could not be exported")
            });
            daemon.world.exec().fixture().finish();
            assert!(daemon.world.log().with("category", "telemetry").is_empty());
            let page =
                Exit::of(world.command("curl").args(["-s", "http://127.0.0.1:29464/metrics"]))
                    .stdout;
            let dropped = page.lines().find_map(|it| {
                it.strip_prefix("mcpbox_export_dropped_total{exporter=\"otlp_logs\"} ")
            });
            assert!(dropped.is_some_and(|count| count != "0"), "{page}");
        });
    });
}

#[test]
fn prometheus_scrapes_the_metrics_and_fires_the_example_alert() {
    let settings = format!("{METRICS}prometheus_token = '${{UNSET:-let-me-see}}'");
    offline(|| {
        with_daemon(&[("config.toml", &settings)], |_daemon, world| {
            let rules =
                world.write("rules.yml", include_str!("../../../packaging/prometheus/alerts.yml"));
            let jobs = json!([{
                "job_name": "mcpbox", "authorization": { "credentials": "let-me-see" },
                "static_configs": [{ "targets": ["127.0.0.1:29464"] }],
            }]);
            let often = json!({ "scrape_interval": "1s", "evaluation_interval": "1s" });
            let config = json!({ "global": often, "rule_files": [rules], "scrape_configs": jobs });
            let mut command = world.command(installed("prometheus/bin/prometheus"));
            command.arg("--config.file").arg(world.write("prometheus.yml", config.to_string()));
            command.arg("--web.listen-address=127.0.0.1:29090");

            let mut session = world
                .exec()
                .flag("--name", "notes")
                .policy("version = 1\n[tools.exit]\naction = 'deny'")
                .fixture();
            session.call("echo", json!({})).ok();
            (0..32).for_each(|_| drop(session.call("exit", json!({}))));
            // The first scrape has the whole burst.
            let _prometheus = Session::spawn(command);
            for (query, expected) in [
                ("mcpbox_calls_total{server='notes',outcome='ok'}", "1"),
                ("mcpbox_verdicts_total{type='call',verdict='blocked'}", "32"),
                ("mcpbox_call_duration_seconds_count", "33"),
                ("mcpbox_sandboxes{engine='ebpf'}", "1"),
                ("mcpbox_lost_records_total", "0"),
                ("count(mcpbox_trust < 500)", "1"),
                ("ALERTS{alertname='McpboxLowTrust',server='notes'}", "1"),
                ("ALERTS{alertname='McpboxManyDenials',server='notes'}", "1"),
            ] {
                wait_until(query, || {
                    let mut curl = world.command("curl");
                    curl.args([
                        "-s",
                        "http://127.0.0.1:29090/api/v1/query",
                        "--data-urlencode",
                        &format!("query={query}"),
                    ]);
                    let answer = serde_json::from_str::<Value>(&Exit::of(&mut curl).stdout)
                        .unwrap_or_default();
                    answer["data"]["result"][0]["value"][1] == expected
                });
            }
        });
    });
}

#[test]
fn a_reload_changes_where_a_live_runs_records_go() {
    offline(|| {
        with_daemon(&[], |daemon, world| {
            let mut store = start_store(&world, "24318");
            let mut session = world.exec().fixture();
            daemon.world.write("etc/config.toml", format!("{OTLP}prometheus = '127.0.0.1:29464'"));
            daemon.process().signal(Signal::SIGHUP);
            wait_until("metrics are served", || TcpStream::connect("127.0.0.1:29464").is_ok());
            daemon.says("reloaded");
            session.call("echo", json!({})).ok();
            store.receive(|item| item["name"] == "tools/call echo");
        });
    });
}

#[test]
fn metrics_name_servers_only_to_their_own_user_or_for_the_token() {
    offline(|| {
        as_root(|world| {
            let settings = format!("{METRICS}prometheus_token = 'let-me-see'");
            world.write("home/.config/mcpbox/config.toml", settings);
            let mut session = world.exec().flag("--name", "diary").fixture();
            session.call("echo", json!({})).ok();
            let scrape = |reader: &World, flags: &[&str]| {
                let mut curl = reader.command("curl");
                Exit::of(curl.args(flags).args(["-si", "http://127.0.0.1:29464/metrics"])).stdout
            };
            let calls = |name| format!("mcpbox_calls_total{{server=\"{name}\",outcome=\"ok\"}} 1");
            wait_until("the call is counted", || scrape(world, &[]).contains(&calls("diary")));

            let stranger = World::new(User::Ordinary);
            wait_until("a stranger sees it", || scrape(&stranger, &[]).contains(&calls("_other")));
            assert!(!scrape(&stranger, &[]).contains("diary"));
            assert_contains(&scrape(&stranger, &["--oauth2-bearer", "guess"]), "401");
            assert_contains(&scrape(&stranger, &["--oauth2-bearer", "let-me-see"]), "diary");
        });
    });
}

#[test]
fn arguments_are_exported_only_when_asked() {
    for asked in [false, true] {
        offline(|| {
            let world = World::new(User::Ordinary);
            let mut store = start_store(&world, "24318");
            let journal = UnixDatagram::bind(world.path("journal")).unwrap();
            world.give_to_user(&world.path("journal"));
            let entries = std::thread::spawn(move || {
                let (mut all, mut entry) = (String::new(), vec![0; 1 << 16]);
                while !all.contains("MCPBOX_TYPE=run_end") {
                    let length = journal.recv(&mut entry).unwrap();
                    all.push_str(&String::from_utf8_lossy(&entry[..length]));
                }
                all
            });
            let key = if asked { "arguments = true" } else { "" };
            let settings = format!("{OTLP}journald = {:?}\n{key}", world.path("journal"));
            world.write("home/.config/mcpbox/config.toml", settings);
            let mut session = world.exec().fixture();
            session.request("resources/read", json!({ "uri": "note://my-plans" }));
            session.call("echo", json!({ "text": "dear diary" })).ok();
            session.finish();

            let mut exported = String::new();
            while !["run_end", "\"tools/call echo\""].iter().all(|last| exported.contains(last)) {
                exported.push_str(&store.receive(|_| true).to_string());
            }
            for text in [exported, entries.join().unwrap()] {
                assert_eq!(
                    [text.contains("dear diary"), text.contains("my-plans")],
                    [asked; 2],
                    "{text}"
                );
            }
            assert_contains(&world.run(&["log"]).stdout, "dear diary");
        });
    }
}

#[test]
fn journald_gets_structured_fields_that_a_server_cannot_forge() {
    as_root(|world| {
        // In this namespace, journald has the test's folders in place of the host's.
        let (run, id) = (world.mkdir("run"), world.write("machine-id", format!("{TRACE}\n")));
        let script = format!(
            "mount -n --bind {run:?} /run && mount -n -t tmpfs none /var/log && \
             mount -n --bind {id:?} /etc/machine-id && \
             {{ [ ! -e /dev/kmsg ] || mount -n --bind /dev/null /dev/kmsg; }} && \
             exec /lib/systemd/systemd-journald"
        );
        let mut command = world.command("unshare");
        command.args(["--mount", "--net", "sh", "-c", &script]);
        let (_journald, socket) = (Session::spawn(command), run.join("systemd/journal/socket"));
        wait_until("journald listens", || socket.exists());

        world.write(
            "home/.config/mcpbox/config.toml",
            format!("version = 1\n[telemetry]\njournald = {socket:?}"),
        );
        let secret = world.write("outside/b\nMCPBOX_UID=7", "b");
        let mut session = world.exec().fixture();
        session.call("read", json!({ "path": secret }));
        session.finish();
        let mut entry = Value::Null;
        wait_until("the journal has the denial", || {
            let mut journalctl = world.command("journalctl");
            journalctl.arg("-D").arg(run.join("log/journal")).args([
                "-o",
                "json",
                "MCPBOX_VERDICT=blocked",
            ]);
            serde_json::from_str(&Exit::of(&mut journalctl).stdout)
                .map(|found| entry = found)
                .is_ok()
        });
        assert!(
            entry["MCPBOX_UID"] == "0"
                && entry["MCPBOX_TOOL"] == "read"
                && entry["PRIORITY"] == "4",
            "{entry}"
        );
        assert_contains(entry["MCPBOX_TARGET"].as_str().unwrap(), "b\\nMCPBOX_UID=7");
        let record: Value = serde_json::from_str(entry["MCPBOX_RECORD"].as_str().unwrap()).unwrap();
        assert_eq!(record, *world.log().operation("read", &secret));
    });
}
