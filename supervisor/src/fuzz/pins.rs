//! A job's pins file.

use std::path::Path;

use super::{Target, inputs};
use crate::inspect::pins::portable::{parse, print};
use crate::text::printable;

pub const PINS: Target = Target {
    name: "pins",
    seeds: |_| inputs([r#"{"v":1,"servers":{"s":{"t":{"name":"t\u200b","a":[1.5,{}]}}}}"#]),
    run,
};

fn run(input: &[u8], _: &Path) {
    let Ok(servers) = parse(input) else { return };
    let text = print(&servers);
    assert!(text.lines().all(|line| printable(line) == line));
    assert_eq!(parse(text.as_bytes()).unwrap(), servers);
}
