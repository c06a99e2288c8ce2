//! A job's pins file.

use std::path::Path;

use mcpbox_base::text::printable;
use mcpbox_inspect::pins::portable::{parse, print};

use super::{Target, inputs};

pub const PINS: Target = Target {
    name: "pins",
    seeds: |_| inputs([r#"{"v":1,"servers":{"s":{"t":{"name":"t\u200b","a":[1.5,{}]}}}}"#]),
    run,
};

fn run(input: &[u8], _: &Path) {
    let Ok(servers) = parse(&String::from_utf8_lossy(input)) else { return };
    let text = print(&servers);
    assert!(text.lines().all(|line| printable(line) == line));
    assert_eq!(parse(&text).unwrap(), servers);
}
