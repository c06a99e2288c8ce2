//! The policy format, its built-in policies and denials, and the rules on tools. This crate does no I/O.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod builtin;
mod condition;
mod credential;
pub mod denials;
mod diagnostic;
mod endpoint;
mod extends;
mod hints;
mod http;
mod model;
mod parse;
mod site;
mod source;
mod target;
mod tools;
mod values;

pub use condition::Condition;
pub use credential::{Credential, PassKeys};
pub use diagnostic::{Diagnostic, Problem, nearest};
pub use endpoint::{parse_connect, parse_listen};
pub use extends::{Loader, NoFiles, read_policy};
pub use http::{GRAPHQL, HttpPath, HttpRule};
pub use model::*;
pub use site::{Service, Site};
pub use source::{MAX_FILE_BYTES, Source, names_a_file};
pub use target::{Target, TargetHost};
pub use tools::{Hints, RateLimited, ToolCall, ToolRules, ToolRuling};
pub use values::{Anchors, parse_env_name};
