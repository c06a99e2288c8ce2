//! The policy format and the decisions made from it. This crate does no I/O.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod builtin;
mod condition;
mod decision;
mod diagnostic;
mod endpoint;
mod extends;
pub mod files;
mod hints;
mod model;
pub mod net;
mod parse;
mod source;
mod tools;
mod values;

pub use condition::Condition;
pub use decision::{Decision, Denial, Lift};
pub use diagnostic::{Diagnostic, Problem, nearest};
pub use extends::{Loader, read_policy};
pub use model::*;
pub use source::{MAX_FILE_BYTES, Source, names_a_file};
pub use tools::{Hints, RateLimited, ToolCall, ToolRules, ToolRuling};
pub use values::{Anchors, parse_env_name};
