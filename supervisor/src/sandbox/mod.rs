//! Confines a server and its descendants.

pub mod account;
pub mod inherited;
pub mod landlock;
pub mod launch;
pub mod private;
pub mod runtime;
pub mod seccomp;
pub mod trace;
pub mod tree;
