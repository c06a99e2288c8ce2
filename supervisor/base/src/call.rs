//! What the session, the inspector and the log all say of a call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRef {
    /// Counts from 1, and is unique in the run.
    pub n: u64,
    /// The JSON-RPC id: a string or a number.
    pub id: Value,
    pub tool: String,
}

/// What a tool rule made of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    pub verdict: Verdict,
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allowed,
    Warned,
    Blocked,
    Audited,
    Failed,
    /// Denied, with no alarm.
    Quiet,
}
