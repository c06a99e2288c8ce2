//! Runs the probes on real child processes. These tests need root, and fail without it.
#![allow(unsafe_code)]

#[macro_use]
mod harness;

mod delivery;
mod files;
mod programs;
mod sockets;
mod trees;
