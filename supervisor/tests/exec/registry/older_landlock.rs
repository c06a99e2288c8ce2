//! Kernels with less Landlock than this one, by withholding it.

use std::path::PathBuf;

use mcpbox_testkit::{Exit, World, json};

use super::{UVX, once, uv};
use crate::real_servers::finish_with_no_alarm;

fn pretence(world: &World, abi: u32) -> PathBuf {
    let source = include_str!("../../../../vm-tests/testkit/clients/older_landlock.c");
    let (source, library) = (world.write("older.c", source), world.path("older.so"));
    let mut cc = world.command("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", &format!("-DABI={abi}"), "-o"]);
    Exit::of(cc.args([&library, &source])).success();
    library
}

#[test]
fn uvx_installs_at_abi_1() {
    once(|_, world, registry| {
        let launch = || uv(world, registry).env("LD_PRELOAD", pretence(world, 1));
        // Without the broker, uv cannot move what it has unpacked.
        let refused = launch().engine("landlock").spawn(&UVX).wait();
        assert!(refused.stderr.contains("cross-device"), "{refused:?}");
        finish_with_no_alarm(world, launch().server(&UVX));
        assert_eq!(world.log().start()["landlock_abi"], 1);
    });
}

#[test]
fn a_feature_that_the_abi_promises_and_the_kernel_refuses_is_left_to_the_broker() {
    once(|_, world, _| {
        let mut session = world.exec().env("LD_PRELOAD", pretence(world, 6)).fixture();
        let own = session.call("status", json!({})).value()["pid"].clone();
        for (target, errno) in [(own, None), (session.pid().into(), Some("EPERM"))] {
            let kill = json!({ "number": libc::SYS_kill, "args": [target, libc::SIGWINCH] });
            assert_eq!(session.call("syscall", kill).errno(), errno);
        }
        session.finish();
        assert_eq!(world.log().start()["landlock_abi"], 5);
    });
}
