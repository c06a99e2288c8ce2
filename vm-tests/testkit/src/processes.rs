//! What `/proc` says of processes and their threads.

use std::collections::BTreeMap;
use std::fs;

pub fn name(task: u32) -> String {
    fs::read_to_string(format!("/proc/{task}/comm")).unwrap_or_default().trim_end().into()
}

pub fn threads(process: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn children(process: u32) -> Vec<u32> {
    let list = |thread| fs::read_to_string(format!("/proc/{process}/task/{thread}/children")).ok();
    let all: String = threads(process).into_iter().filter_map(list).collect();
    all.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// It, and all beneath it.
pub fn family(process: u32) -> Vec<u32> {
    [process].into_iter().chain(children(process).into_iter().flat_map(family)).collect()
}

/// The fields of its `status`. There are none once it has ended.
pub fn status(task: u32) -> BTreeMap<String, String> {
    let text = fs::read_to_string(format!("/proc/{task}/status")).unwrap_or_default();
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.map(|(name, value)| (name.into(), value.trim().into())).collect()
}
