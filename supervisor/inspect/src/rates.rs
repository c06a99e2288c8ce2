//! Keeps a tool's recent calls on disk, so that `rate` holds across runs of one call each.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_policy::{RateLimited, ToolRules};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct RatesFile {
    v: u64,
    /// By tool, in milliseconds since 1970.
    calls: BTreeMap<String, Vec<u64>>,
}

impl Contents for RatesFile {
    const FOLDER: &str = "rates";
    const MAX_BYTES: usize = 16 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, calls: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

pub struct RecentCalls(StoreFile<RatesFile>);

impl RecentCalls {
    pub fn of(owner: Owner<'_>) -> Self {
        Self(StoreFile::of(owner))
    }

    /// Counts the call, unless a rate refuses it.
    pub fn admit(&self, rules: &ToolRules, tool: &str) -> Result<Result<(), RateLimited>> {
        if rules.longest_window(tool).is_none() {
            return Ok(Ok(()));
        }
        let locked = self.0.lock()?;
        let mut file = self.0.read()?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let age = |time: &u64| Duration::from_millis(now.saturating_sub(*time));
        file.calls.retain(|tool, times| {
            let window = rules.longest_window(tool).unwrap_or_default();
            times.retain(|time| age(time) < window);
            !times.is_empty()
        });
        let times = file.calls.entry(tool.into()).or_default();
        if let Some(limited) = rules.limit_after(tool, &times.iter().map(age).collect::<Vec<_>>()) {
            return Ok(Err(limited));
        }
        times.push(now);
        locked.write(&file).map(Ok)
    }
}

#[test]
fn the_released_sample_is_read_whole() {
    mcpbox_base::store::assert_samples_are_rewritten_alike::<RatesFile>();
}
