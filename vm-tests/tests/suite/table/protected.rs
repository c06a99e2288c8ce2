//! What stays denied under a grant of the whole world.

use mcpbox_testkit::World;

use crate::action::Action::*;
use crate::run::{Run, make};
use crate::setup::Setup;

const POLICY: &str = r#"
version = 1

[server]
read = ["~/.ssh/known_hosts"]
write = [".", "project/named/.git/config"]
"#;

const FILES: &str = "
    home/.ssh/key home/.ssh/known_hosts home/.aws/credentials home/.bashrc home/notes/note
    home/.config/mcpbox/policies/other.toml project/draft project/.git/config project/.git/HEAD
    project/.git/hooks/ project/.git/modules/m/config project/.vscode/mcp.json project/folder/config
    project/named/.git/config project/fresh/";

pub fn built_in_denials(setup: Setup, world: &World) {
    make(setup, world, FILES);
    let mut run = Run::start(setup, world, POLICY);
    run.calling("any", "");
    secrets(&mut run);
    mcpboxs_own_files(&mut run);
    if setup.has_gate() {
        files_that_run_code(&mut run);
    }
    run.finish();
}

fn secrets(run: &mut Run) {
    run.symlink("project/to-key", "home/.ssh/key")
        .allows(Write("home/notes/note"))
        .allows(Read("home/.ssh/known_hosts"))
        .blocks_by("secrets", Read("home/.ssh/key"))
        .blocks_by("secrets", Read("home/.aws/credentials"))
        .blocks_by("secrets", Spelled("to-key", &Read("home/.ssh/key")))
        .blocks_by("secrets", Write("home/.ssh/known_hosts"))
        .blocks_by("secrets", Create("home/.ssh/authorized_keys"))
        .blocks_by("secrets", Mkdir("home/.gnupg"))
        .blocks_by("secrets", Link("home/.ssh/key", "project/key"))
        .blocks_by("secrets", Rename("home/.ssh", "project/ssh"));
}

fn mcpboxs_own_files(run: &mut Run) {
    run.blocks_by("mcpbox", Write("policy.toml"))
        .blocks_by("mcpbox", Write("home/.config/mcpbox/policies/other.toml"))
        .blocks_by("mcpbox", Create("home/.config/mcpbox/policies/new.toml"))
        .blocks_by("mcpbox", Rename("home/.local", "project/local"))
        .blocks_by("mcpbox", Rename("home/.config/mcpbox", "project/config"))
        .blocks_by("mcpbox", Delete("bin/mcpbox"));
    let key = Read("home/.local/state/mcpbox/keys/log.key");
    // Another user is stopped sooner, by the mode of the key's folder. Only the broker can tell.
    if run.setup == Setup::EbpfUser && run.world.log().start()["gate"] == "broker" {
        run.fails("EACCES", key)
    } else {
        run.blocks_by("mcpbox", key)
    };
}

fn files_that_run_code(run: &mut Run) {
    run.allows(Read("project/.git/config"))
        .allows(Write("project/.git/HEAD"))
        .allows(Create("project/.git/config.lock"))
        .allows(Create("project/.vscode/launch.json"))
        .allows(Write("project/named/.git/config"))
        .allows(Mkdir("project/fresh/.git"))
        .allows(Read("home/.bashrc"));
    for action in [
        Write("project/.git/config"),
        Truncate("project/.git/config"),
        Chmod("project/.git/config"),
        Delete("project/.git/config"),
        Rename("project/.git/config.lock", "project/.git/config"),
        Link("project/.git/config", "project/alias"),
        Create("project/.git/hooks/pre-commit"),
        Write("project/.git/modules/m/config"),
        Rename("project/.git", "project/was-git"),
        Create("project/fresh/.git/config"),
        Symlink("project/fresh/.git/hooks", "project/folder"),
        Symlink("project/folder/.git", "project/folder"),
        Rename("project/folder", "project/fresh/.cursor"),
        Write("project/.vscode/mcp.json"),
        Create("project/.mcp.json"),
        Create("project/.MCP.json"),
        Rename("project/draft", "project/.mcp.json"),
        Write("home/.bashrc"),
        Create("home/.profile"),
    ] {
        run.blocks_by("runs-code", action);
    }
}
