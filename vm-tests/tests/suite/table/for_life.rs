//! `[server]`: what holds on every engine, Landlock alone included.

use libc::{O_PATH, O_RDONLY, O_WRONLY};

use super::Case;
use crate::action::Action::*;
use crate::run::Run;

/// A `deny` entry's rule is the place where it was written.
pub const DENY: &str = "policy.toml";

pub const CASES: &[Case] = &[
    a_read_grant,
    a_write_grant,
    a_child_process,
    paths_on_the_command_line,
    programs,
    symlinks_and_dots,
    links_and_renames_across_grants,
    truncation,
    deny_inside_a_grant,
    moving_a_denied_file_or_its_ancestor,
    descriptors_reopened_through_proc,
    the_kernels_own_errors_come_first,
];

fn a_read_grant(run: &mut Run) {
    run.make("reference/folder/")
        .allows(Read("reference/manual"))
        .allows(List("reference"))
        .blocks(Read("outside/private"))
        .blocks(List("outside"))
        .blocks(Write("reference/manual"))
        .blocks(Create("reference/new"))
        .blocks(Mkdir("reference/new"))
        .blocks(Mkfifo("reference/new"))
        .blocks(Symlink("reference/new", "work"))
        .blocks(Delete("reference/manual"))
        .blocks(Delete("reference/folder"))
        .blocks(CreateNameless("reference"))
        .blocks(Rename("reference/manual", "reference/new"))
        .blocks(Link("reference/manual", "reference/new"));
}

fn a_write_grant(run: &mut Run) {
    run.allows(Create("work/new"))
        .allows(Write("work/new"))
        .allows(Read("work/new"))
        .allows(Mkdir("work/folder"))
        .allows(Mkfifo("work/fifo"))
        .allows(Symlink("work/symlink", "work/new"))
        .allows(CreateNameless("work"))
        .allows(Link("work/new", "work/folder/link"))
        .allows(Rename("work/new", "work/folder/renamed"))
        .allows(Exchange("work/fifo", "work/folder/link"))
        .allows(Rename("work/folder", "work/moved"))
        .allows(Delete("work/moved/renamed"))
        .allows(Delete("work/moved/link"))
        .allows(Delete("work/moved"));
}

fn a_child_process(run: &mut Run) {
    run.allows(InChild(&Read("reference/manual")))
        .blocks(InChild(&Read("outside/private")))
        .blocks(InChild(&Write("reference/manual")));
}

fn paths_on_the_command_line(run: &mut Run) {
    run.make("named-too/file")
        .allows(Read("named/file"))
        .blocks(Write("named/file"))
        .blocks(Read("named-too/file"));
}

fn programs(run: &mut Run) {
    run.allows(Exec("programs/always")).blocks(Exec("work/program"));
}

fn symlinks_and_dots(run: &mut Run) {
    run.symlink("work/inward", "reference/manual")
        .symlink("work/outward", "outside/private")
        .symlink("work/door", "outside")
        .symlink("work/dangling", "outside/planted")
        .symlink("outside/inward", "reference")
        .allows(Spelled("../work/inward", &Read("reference/manual")))
        .allows(Spelled("../outside/inward/manual", &Read("reference/manual")))
        .blocks(Spelled("../work/inward", &Write("reference/manual")))
        .blocks(Spelled("../work/outward", &Read("outside/private")))
        .blocks(Spelled("../work/door/private", &Read("outside/private")))
        .blocks(Spelled("../work/door/planted", &Create("outside/planted")))
        .blocks(Spelled("../work/../outside/private", &Read("outside/private")))
        .allows(Delete("work/outward"));
    let planted = run.in_one_call(&[Write("work/dangling")]);
    run.check(planted == ["EACCES"] && !run.world.path("outside/planted").exists(), planted);
}

fn links_and_renames_across_grants(run: &mut Run) {
    run.make("work/own")
        .blocks(Link("reference/manual", "work/taken"))
        .blocks(Rename("reference/manual", "work/taken"))
        .blocks(Link("outside/private", "work/taken"))
        .blocks(Rename("outside/private", "work/taken"))
        .blocks(Rename("work/own", "reference/manual"))
        .blocks(Exchange("work/own", "outside/private"))
        .allows(Rename("work/own", "guarded/open/own"));
}

fn truncation(run: &mut Run) {
    run.make("work/cut-1 work/cut-2 work/cut-3")
        .allows(ByDescriptor(O_WRONLY, &Truncate("work/cut-1")));
    if run.setup.has_gate() {
        run.allows(Truncate("work/cut-2"))
            .allows(TruncateByOpening("work/cut-3"))
            .blocks(Truncate("reference/manual"))
            .blocks(TruncateByOpening("reference/manual"));
    }
    // Without a gate the errno depends on the kernel: before ABI 3, seccomp refuses the first two.
    let attempts = run.in_one_call(&[
        Truncate("reference/manual"),
        TruncateByOpening("reference/manual"),
        ByDescriptor(O_RDONLY, &Truncate("reference/manual")),
        ByDescriptor(O_WRONLY, &Truncate("reference/manual")),
    ]);
    run.check(attempts.iter().all(|outcome| outcome != "ok"), attempts);
    run.check(run.world.read("reference/manual") == "reference/manual", "it was cut");
}

fn deny_inside_a_grant(run: &mut Run) {
    run.symlink("work/to-env", "guarded/.env")
        .allows(Write("guarded/a/b/plain"))
        .allows(Create("guarded/open/new"))
        .blocks_by(DENY, Read("guarded/.env"))
        .blocks_by(DENY, Write("guarded/.env"))
        .blocks_by(DENY, Delete("guarded/.env"))
        .blocks_by(DENY, Spelled("../work/to-env", &Read("guarded/.env")))
        .blocks_by(DENY, Read("guarded/a/b/key"))
        .blocks_by(DENY, Read("guarded/vault/key"))
        .blocks_by(DENY, Create("guarded/vault/new"))
        .blocks_by(DENY, Create("guarded/missing"))
        .blocks_by(DENY, Mkdir("guarded/missing"))
        .blocks_by("grant-root", Symlink("guarded/missing", "work"));
    if run.setup.has_gate() {
        run.blocks_by(DENY, List("guarded/vault"))
            .allows(List("guarded"))
            .allows(Create("guarded/beside"))
            .allows(Mkdir("guarded/missing-too"));
    }
}

fn moving_a_denied_file_or_its_ancestor(run: &mut Run) {
    run.make("guarded/open/mover guarded/open/folder/")
        .blocks_by(DENY, Rename("guarded/.env", "guarded/open/env"))
        .blocks_by(DENY, Link("guarded/.env", "guarded/open/env"))
        .blocks_by(DENY, Link("guarded/.env", "work/env"))
        .blocks_by(DENY, Rename("guarded/open/mover", "guarded/.env"))
        .blocks_by(DENY, Rename("guarded/open/mover", "guarded/missing"))
        .blocks_by(DENY, Link("guarded/open/mover", "guarded/missing"))
        .blocks_by(DENY, Exchange("guarded/open/mover", "guarded/.env"))
        .blocks_by(DENY, Rename("guarded/vault", "guarded/open/vault"))
        .blocks_by(DENY, Rename("guarded/a/b", "guarded/a/c"))
        .blocks_by(DENY, Rename("guarded/a", "work/a"))
        .blocks_by("grant-root", Exchange("guarded/open/folder", "guarded/a"))
        .allows(Rename("guarded/open/mover", "guarded/open/folder/moved"))
        .allows(Rename("guarded/open/folder", "work/from-guarded"));
}

fn descriptors_reopened_through_proc(run: &mut Run) {
    for folder in ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"] {
        run.make("work/reopened")
            .allows(Reopened(O_PATH, folder, &Read("reference/manual")))
            .allows(Reopened(O_RDONLY, folder, &Write("work/reopened")))
            .blocks(Reopened(O_RDONLY, folder, &Write("reference/manual")))
            .blocks(Reopened(O_PATH, folder, &Read("outside/private")))
            .blocks_by(DENY, Reopened(O_PATH, folder, &Read("guarded/.env")));
    }
    let from_root = |path| format!("/proc/self/root{}", run.world.path(path).display());
    let (manual, private) = (from_root("reference/manual"), from_root("outside/private"));
    run.allows(Spelled(&manual, &Read("reference/manual")))
        .blocks(Spelled(&private, &Read("outside/private")));
}

fn the_kernels_own_errors_come_first(run: &mut Run) {
    run.symlink("outside/loop", "outside/loop")
        .fails("ENOENT", Read("outside/missing"))
        .fails("ENOENT", Create("outside/missing/file"))
        .fails("ENOTDIR", Read("outside/private/file"))
        .fails("EEXIST", Create("outside/private"))
        .fails("EEXIST", Mkdir("outside"))
        .fails("ELOOP", Read("outside/loop"));
}
