//! One run's records, as `mcpbox log --json` prints them.

use std::ffi::OsStr;
use std::fmt;

use serde_json::Value;

pub struct Log {
    pub records: Vec<Value>,
}

impl Log {
    pub(crate) fn latest(lines: &str) -> Self {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        let mut records: Vec<Value> = lines.lines().map(parse).collect();
        let starts = records.iter().filter(|record| record["type"] == "run_start");
        let latest = starts.max_by_key(|start| start["time"].as_str());
        let run = latest.expect("a run is in the log")["run"].clone();
        records.retain(|record| record["run"] == run);
        Self { records }
    }

    pub fn start(&self) -> &Value {
        &self.records[0]
    }

    /// The records whose `field` has this value, such as `("verdict", "blocked")`.
    pub fn with(&self, field: &str, value: &str) -> Vec<&Value> {
        self.records.iter().filter(|record| record[field] == value).collect()
    }

    /// The records of operations on a path or an address.
    pub fn about(&self, target: impl AsRef<OsStr>) -> Vec<&Value> {
        self.with("target", &target.as_ref().to_string_lossy())
    }

    /// The one record of this operation on this target.
    #[track_caller]
    pub fn operation(&self, op: &str, target: impl AsRef<OsStr>) -> &Value {
        let mut found = self.about(&target);
        found.retain(|record| record["op"] == op);
        assert!(found.len() == 1, "{} records of {op} {:?}:\n{self}", found.len(), target.as_ref());
        found[0]
    }

    #[track_caller]
    pub fn assert_nothing_blocked_or_lost(&self) {
        let mut found = self.with("verdict", "blocked");
        found.extend(self.with("type", "lost"));
        assert!(found.is_empty(), "{}", Self { records: found.into_iter().cloned().collect() });
    }
}

impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 60;
        self.records.iter().take(SHOWN).try_for_each(|record| writeln!(out, "{record}"))?;
        write!(out, "({} records)", self.records.len())
    }
}
