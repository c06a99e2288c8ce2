//! What becomes of runs when the daemon, its holder or a supervisor dies.

mod faults;
