//! `mcpbox doctor`, and what a run says about the host.

use mcpbox_testkit::{Value, assert_contains, for_each_user};

#[test]
fn doctor_predicts_what_a_run_gets() {
    for_each_user(|world| {
        let json = world.run(&["doctor", "--json"]).success().stdout;
        let report: Value = serde_json::from_str(&json).unwrap();
        world.exec().policy(crate::NO_GRANTS).fixture().finish();
        let log = world.log();
        for field in ["engine", "recorder", "gate", "landlock_abi"] {
            assert_eq!(report[field], log.start()[field], "{field} in {report}");
        }
        assert!(report["landlock_abi"].as_u64() >= Some(1));
        assert_contains(&world.run(&["doctor"]).success().stdout, "landlock");
    });
}

#[test]
fn a_run_without_ebpf_says_so_in_one_line() {
    for_each_user(|world| {
        let exit = world.exec().fixture().finish();
        let lines = exit.stderr.lines().filter(|line| line.contains("eBPF")).count();
        assert_eq!(lines, usize::from(world.log().start()["recorder"] != "ebpf"), "{exit:?}");
    });
}
