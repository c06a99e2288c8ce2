//! Runs a job, and confines the servers that it starts.

#[allow(dead_code)]
pub mod store;
