//! Guards what a server says and is asked: definitions, calls and results.

mod calls;
mod catalog;
mod hygiene;
mod inspector;
mod pages;
pub mod pins;
mod rates;
pub mod scan;
pub mod trust;

pub use hygiene::is_tool_name;
pub use inspector::{Inspector, Profile, low_trust_warning};
pub use rates::RecentCalls;
