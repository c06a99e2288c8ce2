//! The OpenTelemetry Collector, in the one build that conda-forge has: `otel-tui`, which is the
//! stock service and OTLP receiver with a terminal as its exporter.

use std::fs::File;
use std::io;
use std::net::TcpStream;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Session, World, json, offline, wait_until};
use nix::pty::{Winsize, openpty};

use crate::telemetry::OTLP;
use crate::with_daemon;

const OWN_METRICS: &str = "localhost:8888";

struct Collector<'a> {
    world: &'a World,
    _process: Session,
}

impl<'a> Collector<'a> {
    fn start(world: &'a World) -> Self {
        let size = Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = openpty(&size, None).unwrap();
        let mut command = world.command("sh");
        command.args(["-c", r#"exec setsid --ctty "$@" <&2"#, "sh"]).env("TERM", "xterm");
        command.arg(installed("collector/bin/otel-tui"));
        command.args(["--host", "127.0.0.1", "--http", "24318"]);
        let _process = Session::spawn_with_stderr(command, terminal.slave);
        std::thread::spawn(move || io::copy(&mut File::from(terminal.master), &mut io::sink()));
        wait_until("the collector listens", || TcpStream::connect("127.0.0.1:24318").is_ok());
        Self { world, _process }
    }

    /// Waits until its own counters say that its exporter has had this much, and no more.
    fn expect(&self, records: usize, spans: usize) {
        let mut counts = [0; 2];
        wait_until("the collector has it all", || {
            let mut curl = self.world.command("curl");
            let page = Exit::of(curl.args(["-s", &format!("http://{OWN_METRICS}/metrics")])).stdout;
            counts = ["log_records", "spans"].map(|kind| {
                let name = format!("otelcol_exporter_sent_{kind}{{");
                let line = page.lines().find(|line| line.starts_with(&name));
                line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0)
            });
            counts[0] >= records && counts[1] >= spans
        });
        assert_eq!(counts, [records, spans]);
    }
}

#[test]
fn the_opentelemetry_collector_takes_every_record_and_span_across_an_outage() {
    offline(|| {
        with_daemon(&[("config.toml", OTLP)], |_daemon, world| {
            let collector = Collector::start(&world);
            let secret = world.write("outside/b", "b");
            let mut session = world.exec().fixture();
            let mut read_secret = |times| {
                for _ in 0..times {
                    let reply = session.call("read", json!({ "path": secret }));
                    assert_eq!(reply.errno(), Some("EACCES"));
                }
            };
            let logged = |filter: &[&str]| {
                world.run(&[&["log", "--json"], filter].concat()).success().stdout.lines().count()
            };
            read_secret(3);
            wait_until("the log has the results", || logged(&["--type", "result"]) == 3);
            let before = logged(&[]);
            collector.expect(before, 3);

            drop(collector);
            read_secret(50);
            session.finish();
            Collector::start(&world).expect(logged(&[]) - before, 50);
        });
    });
}
