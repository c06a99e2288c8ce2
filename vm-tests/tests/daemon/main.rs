//! What becomes of runs when the daemon, its keeper or a supervisor dies.

mod faults;
