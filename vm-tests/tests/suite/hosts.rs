//! What mcpbox picks on this kernel, and what it does on a host that lacks something.

use std::fs;
use std::os::unix::fs::symlink;

use mcpbox_testkit::{Exit, Launch, User, Value, World, for_each_user, json, left_to_vm};

use crate::run::make;
use crate::setup::{Setup, expected, in_guest};

const FOR_LIFE: &str = "version = 1\n[server]\nwrite = ['project']\n";
const PER_CALL: &str = "[tools.read]\nread = [{ arg = 'path', under = 'outside' }]";

/// Runs a server that leaves a mark and exits. Returns whether it ran.
fn runs(world: &World, launch: Launch) -> (bool, Exit) {
    let mark = world.path("project/ran");
    let op = json!({ "op": "write", "path": mark, "text": "" }).to_string();
    let exit = Exit::of(&mut launch.command(&[world.fixture.to_str().unwrap(), "--op", &op]));
    (fs::remove_file(mark).is_ok(), exit)
}

#[track_caller]
fn assert_stops(world: &World, launch: Launch, cause: &str) {
    let (ran, exit) = runs(world, launch);
    assert!(!ran && exit.code == Some(125) && exit.stderr.contains(cause), "{exit:?}");
}

#[track_caller]
fn assert_runs(world: &World, launch: Launch) -> Exit {
    let (ran, exit) = runs(world, launch);
    assert!(ran, "{exit:?}");
    exit
}

pub fn layer_limit(setup: Setup, world: &World) {
    make(setup, world, "project/");
    let fixture = world.fixture.to_str().unwrap();
    let nested =
        |layers| setup.exec(world).policy(FOR_LIFE).through(&[fixture, "--nested", layers]);
    assert_runs(world, nested("12"));
    assert_stops(world, nested("16"), "16 nested");
}

#[test]
fn auto_and_doctor_pick_the_best_engine() {
    for_each_user(|world| {
        assert_runs(world, world.exec().policy(FOR_LIFE));
        let best = if world.user == User::Root { Setup::EbpfRoot } else { Setup::BrokerUser };
        let log = best.log(world);
        let doctor = world.run(&["doctor", "--json"]).success().stdout;
        let doctor: Value = serde_json::from_str(&doctor).unwrap();
        for key in ["engine", "recorder", "gate", "landlock_abi"] {
            assert_eq!(doctor[key], log.start()[key], "{key}");
        }
    });
    if let Some(wanted) = expected("BPF_LSM") {
        let active = fs::read_to_string("/sys/kernel/security/lsm").unwrap();
        assert_eq!(active.contains("bpf").to_string(), wanted, "{active}");
    }
}

#[test]
fn without_a_listener_nothing_is_weakened_in_silence() {
    let world = &World::new(User::Ordinary);
    let poor_host =
        || world.exec().through(&[world.fixture.to_str().unwrap(), "--without-listener"]);

    let exit = assert_runs(world, poor_host().policy(FOR_LIFE));
    let log = Setup::LandlockUser.log(world);
    assert!(exit.stderr.contains("gate") && exit.stderr.contains("listener"), "{exit:?}");
    assert!(log.start()["warnings"].to_string().contains("gate"), "{}", log.start());

    let per_call = format!("{FOR_LIFE}{PER_CALL}");
    assert_runs(world, world.exec().policy(&per_call));
    assert_stops(world, poor_host().policy(&per_call), "policy.toml:5");
    let exit = assert_runs(world, poor_host().policy(&per_call).switch("--best-effort"));
    assert!(exit.stderr.contains("policy.toml:5"), "{exit:?}");

    assert_stops(world, poor_host().policy(FOR_LIFE).engine("broker"), "listener");
    assert_stops(world, poor_host().policy(FOR_LIFE).flag("--mode", "audit"), "audit");
    assert_stops(world, world.exec().policy(FOR_LIFE).engine("ebpf"), "--engine ebpf");
}

#[test]
fn where_yama_hides_a_child_doctor_says_so_and_servers_start() {
    const SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";
    struct Restore(Vec<u8>);
    impl Drop for Restore {
        fn drop(&mut self) {
            fs::write(SCOPE, &self.0).unwrap();
        }
    }
    if !in_guest() {
        return left_to_vm("it changes a setting of the kernel, so it runs only in the guest");
    }
    let _restore = Restore(fs::read(SCOPE).unwrap());
    for (scope, has_broker) in [("1", true), ("2", false)] {
        fs::write(SCOPE, scope).unwrap();
        for_each_user(|world| {
            let exit = assert_runs(world, world.exec().policy(FOR_LIFE));
            let json = world.run(&["doctor", "--json"]).success().stdout;
            let (doctor, log): (Value, _) = (serde_json::from_str(&json).unwrap(), world.log());
            for key in ["engine", "recorder", "gate"] {
                assert_eq!(doctor[key], log.start()[key], "{key}");
            }
            assert_eq!(doctor["gate"] != "none", has_broker, "{doctor}");
            for said in [&json, &exit.stderr] {
                assert_eq!(said.contains("ptrace_scope is 2"), !has_broker, "{said}");
            }
            if !has_broker {
                assert_stops(world, world.exec().policy(FOR_LIFE).engine("broker"), "ptrace_scope");
            }
        });
    }
}

#[test]
fn a_symlink_in_the_state_stops_the_launch() {
    for_each_user(|world| {
        let launch = || world.exec().engine("broker").policy(FOR_LIFE);
        for planted in [world.state.clone(), world.state.join("logs"), world.state.join("homes")] {
            world.mkdir(planted.parent().unwrap());
            let _ = fs::remove_dir_all(&planted);
            symlink(&world.outside, &planted).unwrap();
            assert_stops(world, launch(), planted.to_str().unwrap());
            assert_eq!(fs::read_dir(&world.outside).unwrap().count(), 0);
            fs::remove_file(planted).unwrap();
        }
        assert_runs(world, launch());
    });
}
