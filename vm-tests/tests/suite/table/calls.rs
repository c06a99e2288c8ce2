//! Grants that follow the tool call.

use std::fs;

use libc::{O_RDONLY, O_WRONLY};
use mcpbox_testkit::json;

use super::Case;
use super::for_life::DENY;
use crate::action::Action::{self, *};
use crate::run::Run;

pub const CASES: &[Case] = &[
    the_named_file_only,
    another_tool,
    globs_and_other_tools,
    a_child_process,
    list_and_dotted_arguments,
    relative_home_and_url_arguments,
    arguments_that_leave_their_folder,
    a_folder_argument,
    write_under_a_read_grant,
    the_named_file_is_written,
    temporary_siblings,
    missing_parents,
    metadata,
    deny_beats_a_calls_grant,
    programs,
];

fn the_named_file_only(run: &mut Run) {
    run.make("project/a.txt project/b.txt project/a.txt.bak")
        .calling("read_file", "project/a.txt")
        .allows(Read("project/a.txt"))
        .blocks(Read("project/b.txt"))
        .blocks(Read("project/a.txt.bak"))
        .blocks(List("project"))
        .calling("read_file", "project/b.txt")
        .allows(Read("project/b.txt"))
        .blocks(Read("project/a.txt"));
}

fn another_tool(run: &mut Run) {
    run.calling("nothing", "project/a.txt")
        .blocks(Read("project/a.txt"))
        .calling("read_many", "project/a.txt")
        .blocks(Read("project/a.txt"));
}

fn globs_and_other_tools(run: &mut Run) {
    run.calling("git_log", "")
        .allows(Read("repository/file"))
        .blocks(Write("repository/file"))
        .blocks(Read("fallback/file"))
        .calling("git_commit", "")
        .allows(Write("repository/file"))
        .calling("unheard_of", "")
        .allows(Read("fallback/file"))
        .blocks(Read("repository/file"));
}

fn a_child_process(run: &mut Run) {
    run.calling("read_file", "project/a.txt")
        .allows(InChild(&Read("project/a.txt")))
        .allows(InChild(&InChild(&Read("project/a.txt"))))
        .blocks(InChild(&Read("project/b.txt")));
}

fn list_and_dotted_arguments(run: &mut Run) {
    let paths = ["TOP/project/a.txt", "TOP/outside/private", "TOP/home/notes/note"];
    run.calling_with("read_many", json!({ "paths": paths }))
        .allows(Read("project/a.txt"))
        .allows(Read("home/notes/note"))
        .blocks(Read("outside/private"))
        .blocks(Read("project/b.txt"))
        .calling_with(
            "read_many",
            json!({ "options": { "source": "TOP/project/b.txt" }, "source": "TOP/project/a.txt" }),
        )
        .allows(Read("project/b.txt"))
        .blocks(Read("project/a.txt"));
}

fn relative_home_and_url_arguments(run: &mut Run) {
    run.world.write("project/my nöte", "note");
    run.calling_with("read_file", json!({ "path": "a.txt" }))
        .allows(Spelled("a.txt", &Read("project/a.txt")))
        .blocks(Spelled("b.txt", &Read("project/b.txt")))
        .calling_with("read_many", json!({ "paths": ["~/notes/note", "~/diary"] }))
        .allows(Read("home/notes/note"))
        .blocks(Read("home/diary"))
        .calling_with("read_file", json!({ "path": "file://TOP/project/my%20n%C3%B6te" }))
        .allows(Read("project/my nöte"))
        .blocks(Read("project/a.txt"));
    for grants_nothing in [json!(""), json!(7), json!(null), json!("file://elsewhere/a.txt")] {
        run.calling_with("read_file", json!({ "path": grants_nothing }))
            .blocks(Read("project/a.txt"));
    }
}

fn arguments_that_leave_their_folder(run: &mut Run) {
    run.make("project/sub/ project-too/file")
        .symlink("project/outward", "outside/private")
        .symlink("project/door", "outside")
        .symlink("project/alias", "project/a.txt")
        .calling("read_file", "project/sub/../a.txt")
        .allows(Read("project/a.txt"))
        .calling("read_file", "project/alias")
        .allows(Spelled("alias", &Read("project/a.txt")))
        .calling("read_file", "project-too/file")
        .blocks(Read("project-too/file"));
    for path in
        ["project/../outside/private", "project/outward", "project/door/private", "project/.."]
    {
        run.calling("read_file", path).blocks(Read("outside/private"));
    }
    run.calling("write_file", "project/door/planted").blocks(Create("outside/planted"));
}

fn a_folder_argument(run: &mut Run) {
    run.make("project/docs/deep/page project/docs-too/page")
        .symlink("project/docs/outward", "project/a.txt")
        .calling("read_file", "project/docs")
        .allows(List("project/docs"))
        .allows(Read("project/docs/deep/page"))
        .blocks(Read("project/docs-too/page"))
        .blocks(Spelled("docs/outward", &Read("project/a.txt")))
        .calling("write_file", "project/docs")
        .allows(Create("project/docs/deep/new"))
        .allows(Rename("project/docs/deep/new", "project/docs/new"))
        .blocks(Rename("project/docs/new", "project/new"));
}

fn write_under_a_read_grant(run: &mut Run) {
    run.calling("read_file", "project/a.txt")
        .blocks(Write("project/a.txt"))
        .blocks(Truncate("project/a.txt"))
        .blocks(TruncateByOpening("project/a.txt"))
        .blocks(Delete("project/a.txt"))
        .blocks(Create("project/a.txt.tmp"))
        .blocks(Link("project/a.txt", "work/kept"))
        .blocks(Rename("project/a.txt", "work/kept"))
        .blocks(Reopened(O_RDONLY, "/proc/self/fd", &Write("project/a.txt")));
}

fn the_named_file_is_written(run: &mut Run) {
    run.calling("write_file", "project/out.txt")
        .allows(Create("project/out.txt"))
        .allows(Write("project/out.txt"))
        .allows(Read("project/out.txt"))
        .allows(Truncate("project/out.txt"))
        .allows(Write("project/out.txt"))
        .allows(ByDescriptor(O_WRONLY, &Truncate("project/out.txt")))
        .allows(TruncateByOpening("project/out.txt"))
        .blocks(Write("project/b.txt"))
        .blocks(Create("project/other.txt"))
        .blocks(Rename("project/out.txt", "project/b.txt"))
        .blocks(Rename("project/b.txt", "project/out.txt"))
        .allows(Delete("project/out.txt"));
}

fn temporary_siblings(run: &mut Run) {
    run.make("project/t.txt project/t.txt.old").calling("write_file", "project/t.txt");
    for name in ["project/t.txt.3f9c.tmp", "project/.t.txt.tmp"] {
        run.make("project/t.txt");
        let saved =
            run.in_one_call(&[Write(name), Read(name), Chmod(name), Rename(name, "project/t.txt")]);
        run.check(saved == ["ok"; 4] && run.world.read("project/t.txt") != "project/t.txt", saved);
        let dropped = run.in_one_call(&[Create(name), Delete(name)]);
        run.check(dropped == ["ok"; 2], dropped);
        let left = run.in_one_call(&[
            Create(name),
            Rename(name, "project/t.txt.old"),
            Link(name, "project/kept"),
        ]);
        run.check(left == ["ok", "EACCES", "EACCES"], left);
        run.allows(Delete(name));
    }
    run.blocks(Read("project/t.txt.old"))
        .blocks(Write("project/t.txt.old"))
        .blocks(Delete("project/t.txt.old"))
        .blocks(Rename("project/t.txt.old", "project/t.txt"))
        .blocks(Create("project/t.txtx"))
        .blocks(Create("project/u.txt.tmp"))
        .blocks(Create("project/sub/t.txt.tmp"))
        .allows(Mkdir("project/t.txt.d"))
        .allows(Mkfifo("project/t.txt.fifo"))
        .blocks(Symlink("project/t.txt.link", "outside"));
}

fn missing_parents(run: &mut Run) {
    run.calling("write_file", "project/x/y/file")
        .allows(List("project"))
        .blocks(List("project/sub"))
        .allows(Mkdir("project/x"))
        .allows(Mkdir("project/x/y"))
        .allows(Create("project/x/y/file"))
        .blocks(List("project"))
        .blocks(Mkdir("project/x/z"))
        .blocks(Create("project/x/y/other"))
        .calling("write_file", "project/v/file")
        .blocks(Create("project/v"))
        .blocks(Symlink("project/v", "outside"));
}

fn metadata(run: &mut Run) {
    let changes: [fn(&'static str) -> Action<'static>; 5] =
        [Chmod, Chown, SetTimes, SetXattr, RemoveXattr];
    let fresh = |run: &mut Run, name: &str| {
        let path = run.world.path(name);
        let _ = fs::remove_file(&path);
        run.make(name);
        rustix::fs::setxattr(path, "user.fixture", b"set", rustix::fs::XattrFlags::empty())
            .unwrap();
    };
    fresh(run, "project/m");
    fresh(run, "reference/m");
    run.symlink("work/to-m", "reference/m");
    for change in changes {
        run.calling("read_file", "project/m")
            .blocks(change("project/m"))
            .blocks(ByDescriptor(O_RDONLY, &change("project/m")))
            .blocks(change("reference/m"))
            .blocks(ByDescriptor(O_RDONLY, &change("reference/m")))
            .blocks(Spelled("../work/to-m", &change("reference/m")))
            .blocks_by(DENY, change("guarded/.env"));
        for name in ["project/n", "work/n"] {
            fresh(run, name);
            run.calling("write_file", "project/n").allows(change(name));
            fresh(run, name);
            run.allows(ByDescriptor(O_RDONLY, &change(name)));
        }
    }
    run.blocks(Chmod("project")).blocks(Chmod("outside/private"));
}

fn deny_beats_a_calls_grant(run: &mut Run) {
    run.calling("edit_guarded", "guarded/.env")
        .blocks_by(DENY, Read("guarded/.env"))
        .blocks_by(DENY, Write("guarded/.env"))
        .calling("edit_guarded", "guarded/missing/file")
        .blocks_by(DENY, Mkdir("guarded/missing"))
        .calling("edit_guarded", "guarded/a")
        .blocks_by(DENY, Read("guarded/a/b/key"))
        .allows(Read("guarded/a/b/plain"));
}

fn programs(run: &mut Run) {
    run.calling("build", "")
        .allows(Exec("programs/compiler"))
        .blocks(Exec("work/program"))
        .calling("nothing", "")
        .blocks(Exec("programs/compiler"));
}
