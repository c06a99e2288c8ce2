//! Files that are reached through a descriptor, and not by a plain path.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use libc::*;
use mcpbox_testkit::{Value, json};

use super::Case;
use crate::action::Action::{Exec, Read, Write};
use crate::run::Run;

pub const CASES: &[Case] = &[judged_by_where_it_is_now, memory_files, other_ways_to_open];

/// Makes a syscall in a call of its own. Returns its value or its errno.
fn syscall(run: &mut Run, number: c_long, args: Value) -> Value {
    let id = run.begin(&[json!({ "op": "syscall", "number": number, "args": args })]);
    let report = run.session.reply(id).value()[0].clone();
    report.get("value").unwrap_or(&report["errno"]).clone()
}

fn judged_by_where_it_is_now(run: &mut Run) {
    let [start, moved] = ["work/wanderer", "reference/wanderer"].map(|path| run.world.path(path));
    run.make("work/wanderer");
    let file = File::open(&start).unwrap();
    let fd = syscall(run, SYS_openat, json!([AT_FDCWD, start, O_RDONLY | O_CLOEXEC]));
    let mut chmod = |mode: u32| {
        let outcome = syscall(run, SYS_fchmod, json!([fd, mode]));
        json!([outcome, file.metadata().unwrap().mode() & 0o777 == mode])
    };
    let at_first = chmod(0o700);
    fs::rename(&start, &moved).unwrap();
    let once_moved = chmod(0o600);
    fs::remove_file(&moved).unwrap();
    let outcomes = json!([at_first, once_moved, chmod(0o600)]);
    run.check(outcomes == json!([[0, true], ["EACCES", false], ["EACCES", false]]), outcomes);
}

/// They may be reopened, but a program must come from a granted path.
fn memory_files(run: &mut Run) {
    let fd = syscall(run, SYS_memfd_create, json!(["script", 0]));
    let entry = format!("/proc/self/fd/{fd}");
    let reopened = run.in_one_call(&[Write(&entry), Read(&entry)]);
    let script = format!("#!{}\n", run.world.path("programs/always").display());
    run.session.call("write", json!({ "path": entry, "text": script }));
    // A file that is open for writing cannot be run at all.
    let read_only = syscall(run, SYS_openat, json!([AT_FDCWD, entry, O_RDONLY]));
    syscall(run, SYS_close, json!([fd]));
    let ran = run.in_one_call(&[Exec(&format!("/proc/self/fd/{read_only}"))]);
    syscall(run, SYS_close, json!([read_only]));
    run.check(reopened == ["ok"; 2] && ran == ["EACCES"], (reopened, ran));
}

fn other_ways_to_open(run: &mut Run) {
    run.make("project/ways/named project/ways/sibling").calling("write_file", "project/ways/named");
    let folder = run.world.path("project/ways");
    let base = syscall(run, SYS_openat, json!([AT_FDCWD, folder, O_PATH | O_CLOEXEC]));
    let read_only = [0; size_of::<open_how>()];
    for (name, is_granted) in [("named", true), ("sibling", false)] {
        for (number, args) in [
            (SYS_openat, json!([base, name, O_RDONLY])),
            (SYS_openat, json!([base, format!("../ways/./{name}"), O_RDWR | O_APPEND])),
            (SYS_openat2, json!([base, name, read_only, read_only.len()])),
            #[cfg(target_arch = "x86_64")]
            (SYS_creat, json!([folder.join(name), 0o644])),
        ] {
            let outcome = syscall(run, number, args);
            // A gate may say that it lacks openat2, from which programs fall back.
            let is_hidden = number == SYS_openat2 && outcome == "ENOSYS";
            let as_wanted = if is_granted { outcome.is_u64() } else { outcome == "EACCES" };
            run.check(as_wanted || is_hidden, (number, name, &outcome));
            if outcome.is_u64() {
                syscall(run, SYS_close, json!([outcome]));
            }
        }
    }
    let kept = ["named", "sibling"].map(|name| !run.world.read(folder.join(name)).is_empty());
    run.check(kept == [cfg!(not(target_arch = "x86_64")), true], kept);
}
