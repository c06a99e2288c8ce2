//! Confines a server that runs in a container. The run stays outside, with the policy, the pins,
//! the log and the keys. A second mcpbox is the container's entry point, and holds only a sandbox.
//!
//! The run thinks in the host's paths throughout. Only [`view`] knows the container's.

pub mod engine;
pub mod inside;
mod link;
mod view;
mod wire;

pub use link::{Door, Guest, Link};
