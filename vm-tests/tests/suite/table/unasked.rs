//! Files that something outside the sandbox runs or follows, under grants that hold them.

use std::os::unix::fs::symlink;

use mcpbox_testkit::{World, json};

use super::timing::give_root;
use crate::action::Action::*;
use crate::run::{Run, make};
use crate::setup::{Setup, WRITES_ROOTS};

const POLICY: &str = r#"
version = 1

[server]
write = ["project", "dotfiles", "home/.cargo", "home/tools"]

[tools.checkout]
write = [{ arg = "path", under = ["project", "dotfiles"] }]
checkout = true

[tools.write_file]
write = [{ arg = "path", under = "code" }]

[tools.nothing]
"#;

const FILES: &str = "
    project/.git/hooks/ project/.husky/pre-commit project/.vscode/settings.json project/AGENTS.md
    project/.github/workflows/ci.yml project/.github/CODEOWNERS project/node_modules/.bin/
    project/node_modules/lint/cli.js project/node_modules/lint/README project/lib/site-packages/a.py
    project/scripts/check project/scripts/build project/ci/hooks/ project/shared.gitconfig
    project/agent/notes project/draft project/folder/ dotfiles/profile dotfiles/prompt.fish
    dotfiles/key dotfiles/README home/.config/fish/ home/.ssh/ home/.cargo/env home/.cargo/registry/
    home/tools/init home/tools/notes home/diary rooted/.git/hooks/ rooted/scripts/check rooted/README
    code/a/b/.git/hooks/ code/a/b/check code/a/b/README";

const LINKS: [(&str, &str); 9] = [
    ("project/.git/hooks/pre-commit", "project/scripts/check"),
    ("project/node_modules/.bin/lint", "project/node_modules/lint/cli.js"),
    ("project/.claude", "project/agent"),
    ("project/alias", "project/AGENTS.md"),
    ("home/.profile", "dotfiles/profile"),
    ("home/.config/fish/prompt.fish", "dotfiles/prompt.fish"),
    ("home/.ssh/key", "dotfiles/key"),
    ("rooted/.git/hooks/pre-push", "rooted/scripts/check"),
    ("code/a/b/.git/hooks/pre-push", "code/a/b/check"),
];

pub fn files_that_run_unasked(setup: Setup, world: &World) {
    make(setup, world, FILES);
    for (link, target) in LINKS {
        symlink(world.path(target), world.path(link)).unwrap();
    }
    symlink("/dev/null", world.path("home/.bash_history")).unwrap();
    world.write("home/.bashrc", "[ -s ~/tools/init ] && \\. \"$HOME/tools/init\" # loads it\n");
    let settings = "[core]\nhooksPath = ci/hooks\n[include]\npath = ../shared.gitconfig\n";
    world.write("project/.git/config", settings);

    let mut run = Run::start(setup, world, POLICY);
    for case in [by_name, by_link, in_the_home, named_by_the_call, checkout, found_later] {
        case(run.calling("nothing", ""));
    }
    run.finish();

    let mut run = Run::start(setup, world, WRITES_ROOTS);
    in_the_roots(run.calling("nothing", ""));
    run.finish();
}

fn by_name(run: &mut Run) {
    run.allows(Write("project/.github/CODEOWNERS"))
        .allows(Write("project/lib/site-packages/a.py"))
        .allows(Create("project/model.pth"));
    for action in [
        Write("project/.husky/pre-commit"),
        Write("project/.vscode/settings.json"),
        Create("project/.pre-commit-config.yaml"),
        Create("project/.npmrc"),
        Create("project/node_modules/.bin/new"),
        Create("project/lib/site-packages/start.pth"),
        Rename("project/lib/site-packages", "project/lib/staged"),
        Rename("project/.github/workflows", "project/.github/staged"),
        Rename("project/folder", "project/.githooks"),
    ] {
        run.blocks_by("runs-code", action);
    }
}

fn by_link(run: &mut Run) {
    run.allows(Write("project/scripts/build"))
        .allows(Write("project/node_modules/lint/README"))
        .allows(Write("project/agent/notes"));
    for action in [
        Write("project/scripts/check"),
        Rename("project/scripts", "project/staged"),
        Write("project/node_modules/lint/cli.js"),
        Create("project/agent/settings.json"),
        Create("project/ci/hooks/pre-commit"),
        Write("project/shared.gitconfig"),
    ] {
        run.blocks_by("runs-code", action);
    }
}

fn in_the_home(run: &mut Run) {
    run.allows(Write("dotfiles/README"))
        .allows(Write("home/tools/notes"))
        .allows(Create("home/.cargo/registry/index"))
        .blocks_by("secrets", Read("dotfiles/key"));
    for file in ["dotfiles/profile", "dotfiles/prompt.fish", "home/.cargo/env", "home/tools/init"] {
        run.blocks_by("runs-code", Write(file));
    }
    let discarded = run.in_one_call(&[Write("/dev/null")]);
    run.check(discarded == ["ok"], discarded);
}

/// The fixture's calls hold each path that they use, and so name it.
fn named_by_the_call(run: &mut Run) {
    let unnamed = Spelled("alias", &Write("project/AGENTS.md"));
    run.blocks_by("not-named", unnamed)
        .calling("nothing", "project")
        .blocks_by("not-named", unnamed)
        .calling("nothing", "project/CLAUDE.md")
        .blocks_by("not-named", unnamed)
        .calling_with("nothing", json!({ "edits": [{ "file": "AGENTS.md" }] }))
        .allows(unnamed)
        .calling("nothing", "project/.github/workflows/ci.yml")
        .allows(Create("project/.github/workflows/ci.yml.1.tmp"))
        .allows(Rename(
            "project/.github/workflows/ci.yml.1.tmp",
            "project/.github/workflows/ci.yml",
        ))
        .calling("nothing", "project/.husky/AGENTS.md")
        .blocks_by("runs-code", Create("project/.husky/AGENTS.md"))
        .calling("nothing", "code/AGENTS.md")
        .blocks(Create("code/AGENTS.md"));
}

fn checkout(run: &mut Run) {
    run.calling("checkout", "project")
        .allows(Write("project/.vscode/settings.json"))
        .allows(Spelled("alias", &Write("project/AGENTS.md")))
        .allows(Write("project/scripts/check"))
        .allows(Symlink("project/.cursor", "project/agent"))
        .blocks_by("runs-code", Write("project/.git/config"))
        .blocks_by("runs-code", Create("project/.git/hooks/post-checkout"))
        .blocks_by("runs-code", Rename("project/.git", "project/staged"))
        .blocks_by("runs-code", Write("dotfiles/profile"))
        // It is no work tree.
        .calling("checkout", "dotfiles")
        .blocks_by("runs-code", Write("dotfiles/profile"));
}

fn found_later(run: &mut Run) {
    run.calling("write_file", "code/a/b/README")
        .allows(Write("code/a/b/README"))
        .calling("write_file", "code/a/b/check")
        .blocks_by("runs-code", Write("code/a/b/check"));
}

fn in_the_roots(run: &mut Run) {
    let asking = run.begin(&[json!({ "op": "request", "id": "roots", "method": "roots/list" })]);
    give_root(run, "rooted");
    run.outcomes_of(asking);
    run.allows(Write("rooted/README"))
        .blocks_by("runs-code", Write("rooted/scripts/check"))
        .blocks_by("runs-code", Rename("rooted/scripts", "rooted/staged"));
    for too_wide in ["home", ""] {
        run.session.notify("notifications/roots/list_changed", json!({}));
        give_root(run, too_wide);
        run.blocks(Read("home/diary")).blocks(Write("rooted/README"));
    }
}
