//! The protocol's conformance suite: a server by itself, and the same one behind `serve`.

use std::collections::BTreeSet;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Session, Signal};

use crate::stage::Stage;
use crate::web::Endpoint;

/// The scenarios that pass, and the suite's whole output.
fn passed(stage: &Stage, url: &str, revision: &str) -> (BTreeSet<String>, String) {
    let mut suite = stage.world.command(installed("node22/bin/node"));
    suite.arg(installed("gateway/node_modules/.bin/conformance"));
    let output = Exit::of(suite.args(["server", "--url", url, "--requirements", revision])).stdout;
    let names = output.lines().filter_map(|line| line.strip_prefix("✓ ")?.split_once(':'));
    (names.map(|(name, _)| name.to_owned()).collect(), output)
}

fn required(revision: &str) -> BTreeSet<String> {
    let file = format!(
        "gateway/node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml"
    );
    let text = std::fs::read_to_string(installed(&file)).unwrap();
    let lines = text.lines().skip_while(|line| *line != "server:").skip(1);
    lines.map_while(|line| line.strip_prefix("  - ")).map(Into::into).collect()
}

fn compare(revision: &str, count: usize) {
    let stage = Stage::new();
    stage.add_reference("reference", &[]);
    let mut node = stage.world.command("node");
    node.arg(stage.node_script("reference")).arg("http");
    let mut server = Session::spawn(node);
    let (direct, output) = passed(&stage, server.receive_line().trim(), revision);
    let required = required(revision);
    assert_eq!(required.len(), count);
    assert!(
        direct.is_superset(&required),
        "directly: {:?}\n{output}",
        required.difference(&direct)
    );

    let endpoint = Endpoint::without_token(&stage, &["--server", "reference"]);
    let (behind, output) = passed(&stage, &endpoint.url(), revision);
    assert!(
        behind.is_superset(&direct),
        "behind serve: {:?}\n{output}",
        direct.difference(&behind)
    );
    endpoint.gateway.signal(Signal::SIGTERM);
    endpoint.gateway.wait().success();
    assert!(stage.records(&["--type", "call"]).len() > 10);
}

#[test]
fn the_legacy_era_passes_as_it_does_directly() {
    compare("2025-11-25", 30);
}

#[test]
fn the_modern_era_passes_as_it_does_directly() {
    compare("2026-07-28", 37);
}
