//! Decides what a sandboxed process may do to files and on the network, and when.
//!
//! [`Rules`] hold for a sandbox's whole life. The [`Clock`] adds the grants that come and go, and
//! judges an operation as of a moment. Every gate gets its verdicts from here, or is tested against
//! it. This crate does no I/O and reads no clock, so a verdict depends on its arguments alone.

#![forbid(unsafe_code)]

mod clock;
mod decision;
pub mod files;
pub mod net;
mod observation;
mod rules;

pub use clock::{Clock, Follower, Held, Holder, Judgement, Mirror, Phase, Taint};
pub use decision::{Decision, Denial, Lift, Mode};
pub use observation::{Ending, Observation, Op};
pub use rules::{Later, Limits, Rules};
