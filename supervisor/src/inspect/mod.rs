//! Guards what a server says and is asked: definitions, calls and results.

mod calls;
mod catalog;
mod hygiene;
mod inspector;
mod pages;
pub mod pins;
pub mod redact;
pub mod scan;
mod store;
pub mod trust;

pub use inspector::{Inspector, Profile, low_trust_warning};
