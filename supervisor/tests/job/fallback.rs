//! Hosts that refuse ptrace.

use std::collections::BTreeMap;

use mcpbox_testkit::{Exit, User, World, for_each_user};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::selection::plain_server;
use crate::{assert_has, assert_was_refused, fixture_server, guard, starts};

/// A filter binds one thread, and what that starts.
fn without_ptrace(action: SeccompAction, test: impl FnOnce() + Send) {
    let rules = BTreeMap::from([(libc::SYS_ptrace, Vec::new())]);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, TargetArch::x86_64);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            test();
        });
    });
}

#[test]
fn stand_ins_catch_what_goes_through_path() {
    for_each_user(|world| {
        fixture_server(world);
        let path = format!("{}:{}", world.project.display(), mcpbox_testkit::SYSTEM_PATH);
        let bare =
            r#"env -i PATH="$PATH" python3 -c 'import os; os.execlp("mcp-server-fixture", "a")'"#;
        let cases = [
            (SeccompAction::Errno(libc::EPERM as u32), "bash -c 'cd . && ./mcp-server-fixture'"),
            (SeccompAction::KillProcess, bare),
        ];
        for (action, line) in cases {
            let line = format!("ask {line} <read");
            without_ptrace(action, || {
                let exit =
                    Exit::of(guard(world, &["--fail-on", "unconfined"], &line).env("PATH", &path));
                assert_was_refused(&exit);
                assert_has(&exit.stderr, "slips past");
                assert_eq!(exit.code, Some(3), "{exit:?}");
            });
        }
        let starts = starts(world);
        assert!(starts.len() == 2 && starts.iter().all(|it| it["job"].is_string()), "{starts:?}");
    });
}

#[test]
fn a_selected_program_gets_a_stand_in() {
    let world = World::new(User::Ordinary);
    plain_server(&world);
    let path = format!("{}/bin:{}", world.project.display(), mcpbox_testkit::SYSTEM_PATH);
    without_ptrace(SeccompAction::Errno(libc::EPERM as u32), || {
        let mut command = guard(&world, &["--expect", "notes"], "ask notes <read");
        assert_was_refused(&Exit::of(command.env("PATH", &path)).success());
    });
}
