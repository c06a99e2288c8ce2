//! Guards what a server says and is asked: definitions, calls and results.

mod calls;
mod catalog;
mod changes;
mod hygiene;
mod inspector;
mod instructions;
mod masks;
mod news;
mod output_schema;
mod pages;
pub mod pins;
mod poison;
mod rates;
pub mod scan;
mod stamp;
pub mod trust;

pub use changes::tool_argument;
pub use hygiene::is_tool_name;
pub use inspector::{Inspector, Profile, low_trust_warning};
pub use poison::acceptance;
pub use rates::RecentCalls;
