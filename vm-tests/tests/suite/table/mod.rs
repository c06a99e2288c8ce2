//! The table of cases. They share one server, because loading the probes is slow under emulation.

mod calls;
mod descriptors;
mod for_life;
mod identity;
mod modes;
mod own_files;
mod protected;
mod timing;
mod unasked;

use mcpbox_testkit::World;

use crate::run::{Run, install_program, make};
use crate::setup::Setup;
pub use modes::{audit_mode, serial_mode};
pub use own_files::own_files;
pub use protected::built_in_denials;
pub use unasked::files_that_run_unasked;

/// What Landlock alone can hold too.
const FOR_LIFE: &str = r#"
version = 1

[server]
read = ["reference", "${args}"]
write = ["work", "guarded"]
exec = ["programs/always"]
deny = ["guarded/.env", "guarded/a/b/key", "guarded/vault", "guarded/missing"]
"#;

const PER_CALL: &str = r#"
[startup]
read = ["start"]

[tools.read_file]
read = [{ arg = "path", under = "project" }]

[tools.write_file]
write = [{ arg = "path", under = "project" }]

[tools.read_many]
read = [{ arg = "paths", under = ["project", "~/notes"] }, { arg = "options.source", under = "project" }]

[tools.edit_guarded]
write = [{ arg = "path", under = "guarded" }]

[tools.read_root]
read = [{ arg = "path", under = "${roots}" }]

[tools."git_*"]
read = ["repository"]

[tools.git_commit]
write = ["repository"]

[tools.build]
exec = ["programs/compiler"]

[tools.nothing]

[other_tools]
read = ["fallback"]
"#;

/// What must exist before the launch.
const FILES: &str = "
    project/ outside/private reference/manual work/ named/file fallback/file repository/file
    guarded/.env guarded/a/b/key guarded/a/b/plain guarded/vault/key guarded/open/plain
    home/notes/note home/diary start/file";

type Case = fn(&mut Run);

pub fn grants(setup: Setup, world: &World) {
    make(setup, world, FILES);
    for program in ["programs/always", "programs/compiler", "work/program"] {
        install_program(setup, world, program);
    }
    let (policy, cases) = if setup.has_gate() {
        let for_life = FOR_LIFE.replace(r#""${args}""#, r#""${args}", "${roots}/shared""#);
        let cases =
            [timing::CASES, for_life::CASES, calls::CASES, descriptors::CASES, identity::CASES];
        (for_life + PER_CALL, cases.concat())
    } else {
        (FOR_LIFE.to_owned(), for_life::CASES.to_vec())
    };
    let mut run = Run::spawn(setup, world, &policy, &["named"]);
    if setup.has_gate() {
        timing::start_up(&mut run);
    } else {
        run.session.initialize();
    }
    for case in cases {
        case(run.calling("nothing", ""));
    }
    run.finish();
}
