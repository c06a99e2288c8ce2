//! `mcpbox doctor`, and what a run says about the host.

use mcpbox_testkit::{User, Value, World, assert_contains, for_each_user};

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
fn only_doctor_speaks_of_missing_ebpf() {
    let world = World::new(User::Ordinary);
    assert_eq!(world.exec().env("MCPBOX_JOB", "j").fixture().finish().stderr, "");
    assert_eq!(world.log().start()["recorder"], "broker");
    assert!(!world.run(&["report"]).success().stdout.contains("eBPF"));
    assert_contains(&world.run(&["doctor"]).success().stdout, "eBPF");
}
