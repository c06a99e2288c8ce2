//! One behavioural suite for every engine. `cargo xtask vm` also runs it on stock kernels.
//!
//! A test's name is its setup and then its subject, as in `broker_user::grants`.

mod action;
mod bare;
mod guards;
mod hosts;
mod races;
mod random;
mod run;
mod setup;
mod snapshot;
mod table;

use setup::Setup;

/// Makes a module for each setup, with a test for each function.
macro_rules! suite {
    ($($module:ident: $setup:ident $tests:tt)*) => {
        $(mod $module { suite!(@tests $setup $tests); })*
    };
    (@tests $setup:ident gated) => {
        suite!(@tests $setup ungated);
        suite!(@tests $setup [
            table::audit_mode, table::serial_mode, races::races, bare::random_syscalls,
            guards::other_terminals, table::own_files, table::files_that_run_unasked,
        ]);
    };
    (@tests $setup:ident ungated) => {
        suite!(@tests $setup [
            table::grants, table::built_in_denials, guards::guards, guards::supervisor_death,
            hosts::layer_limit, bare::scenes,
        ]);
    };
    (@tests $setup:ident [$($file:ident::$test:ident),* $(,)?]) => {
        $(#[test]
        fn $test() {
            crate::Setup::$setup.run(crate::$file::$test);
        })*
    };
}

suite! {
    ebpf_root: EbpfRoot gated
    ebpf_user: EbpfUser gated
    daemon_user: DaemonUser gated
    broker_root: BrokerRoot gated
    broker_user: BrokerUser gated
    broker_old: BrokerOld [table::grants, races::races, bare::random_syscalls, bare::scenes]
    landlock_user: LandlockUser ungated
}
