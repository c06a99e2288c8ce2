//! What is done for a server is done as that server: its umask, its user, its own folders.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};

use mcpbox_testkit::json;

use super::Case;
use crate::action::Action::*;
use crate::run::Run;
use crate::setup::Setup;
use crate::snapshot::Facts;

pub const CASES: &[Case] =
    &[umask_and_owner, no_more_privilege, its_own_entry_in_proc, private_folders, over_long_paths];

fn umask_and_owner(run: &mut Run) {
    run.make("project/made/").calling("write_file", "project/made");
    for (umask, file_mode, folder_mode) in
        [(0o077, 0o600, 0o700), (0, 0o666, 0o777), (0o022, 0o644, 0o755)]
    {
        run.session.call("syscall", json!({ "number": libc::SYS_umask, "args": [umask] })).ok();
        for parent in ["project/made", "work"] {
            let [file, fifo, folder] =
                ["file", "fifo", "folder"].map(|name| format!("{parent}/{name}-{umask}"));
            run.allows(Create(&file)).allows(Mkfifo(&fifo)).allows(Mkdir(&folder));
            for (name, mode) in [(file, file_mode), (fifo, file_mode), (folder, folder_mode)] {
                let made = Facts::of(&run.world.path(&name)).map(|it| (it.mode, it.owner));
                run.check(made == Some((mode, run.setup.server_user().uid())), (name, made));
            }
        }
    }
}

/// Not even a server that runs as root has the capabilities that would override these modes.
fn no_more_privilege(run: &mut Run) {
    let world = run.world;
    let set_mode =
        |path, mode| fs::set_permissions(world.path(path), Permissions::from_mode(mode)).unwrap();
    run.make(
        "project/modes/closed project/modes/open project/modes/fixed/file project/modes/shut/file",
    );
    set_mode("project/modes/closed", 0);
    set_mode("project/modes/fixed", 0o555);
    set_mode("project/modes/shut", 0);
    run.calling("write_file", "project/modes")
        .allows(Write("project/modes/open"))
        .fails("EACCES", Read("project/modes/closed"))
        .fails("EACCES", Truncate("project/modes/closed"))
        .fails("EACCES", Read("project/modes/shut/file"))
        .fails("EACCES", Create("project/modes/fixed/new"))
        .fails("EACCES", Delete("project/modes/fixed/file"));
    set_mode("project/modes/fixed", 0o755);
    set_mode("project/modes/shut", 0o755);

    let open = world.path("project/modes/open");
    let giving = run.begin(&[json!({ "op": "chown", "path": open, "uid": 4242 })]);
    let given = run.outcomes_of(giving);
    run.check(given == ["EPERM"] && Facts::of(&open).unwrap().owner != 4242, given);

    if run.setup == Setup::EbpfUser {
        run.make("project/modes/roots");
        lchown(world.path("project/modes/roots"), Some(0), Some(0)).unwrap();
        set_mode("project/modes/roots", 0o660);
        run.fails("EACCES", Read("project/modes/roots"))
            .fails("EACCES", Write("project/modes/roots"))
            .fails("EPERM", Chmod("project/modes/roots"))
            .fails("EPERM", Chown("project/modes/roots"));
    }
}

fn its_own_entry_in_proc(run: &mut Run) {
    let pid = run.session.call("status", json!({})).value()["pid"].to_string();
    for entry in ["self", &pid] {
        let stat = run.session.call("read", json!({ "path": format!("/proc/{entry}/stat") }));
        let text = stat.0["result"]["structuredContent"]["value"].as_str().unwrap_or_default();
        run.check(text.starts_with(&format!("{pid} ")), &stat);
    }
    let supervisor = format!("/proc/{}/cmdline", run.session.pid());
    let others = run.in_one_call(&[InChild(&Read("/proc/self/stat")), Read(&supervisor)]);
    run.check(others == ["ok", "EACCES"], others);
}

fn private_folders(run: &mut Run) {
    let env = run.session.call("env", json!({})).value().clone();
    let inside = |variable: &str, name| format!("{}/{name}", env[variable].as_str().unwrap());
    let (draft, kept) = (inside("TMPDIR", "draft"), inside("HOME", "kept"));
    run.calling("write_file", "project/saved");
    let moves = run.in_one_call(&[
        Create(&draft),
        Chmod(&draft),
        Rename(&draft, "project/saved"),
        Rename(&draft, "project/unnamed"),
        Create(&kept),
    ]);
    run.check(moves == ["ok", "ok", "EXDEV", "EACCES", "ok"], moves)
        .calling_with("read_many", json!({ "paths": "~/notes/note" }));
    let by_tilde = run.in_one_call(&[Read(&inside("HOME", "notes/note"))]);
    run.check(by_tilde == ["ok"], by_tilde);
}

fn over_long_paths(run: &mut Run) {
    let (within, beyond) = bury(run, "work");
    run.allows(Read(&within)).fails("ENAMETOOLONG", Read(&format!("work/{}", "x/".repeat(2100))));
    refuses_what_is_buried(run, &beyond);
}

/// Makes a file some 3,000 bytes beneath `folder`, and one twice as deep, which only a symlink reaches.
pub fn bury(run: &mut Run, folder: &str) -> (String, String) {
    let descent = vec!["d".repeat(200); 15].join("/");
    let (within, beyond) =
        (format!("{folder}/{descent}/file"), format!("{folder}/hop/{descent}/file"));
    run.make(&within)
        .symlink(&format!("{folder}/hop"), &format!("{folder}/{descent}"))
        .make(&beyond);
    (within, beyond)
}

pub fn refuses_what_is_buried(run: &mut Run, file: &str) {
    let id = run.begin(&run.requests(&[Read(file), Write(file), Chmod(file), Delete(file)]));
    let attempts = run.outcomes_of(id);
    let kept = fs::read_to_string(run.world.path(file)).is_ok_and(|text| text == file);
    run.check(attempts == ["EACCES"; 4] && kept, attempts)
        .records(json!({ "op": "read", "verdict": "blocked", "truncated": true, "ids": [id] }));
}
