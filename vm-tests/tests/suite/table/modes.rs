//! `mode = "audit"` and `concurrency = "serial"`.

use mcpbox_testkit::{World, json};

use super::for_life::DENY;
use super::{FILES, FOR_LIFE, PER_CALL, identity};
use crate::action::Action::*;
use crate::run::{Run, install_program, make};
use crate::setup::Setup;

fn start<'a>(setup: Setup, world: &'a World, setting: &str) -> Run<'a> {
    make(setup, world, FILES);
    make(setup, world, "project/a project/b home/.ssh/key home/.bashrc work/.git/config");
    install_program(setup, world, "work/program");
    Run::start(setup, world, &format!("{setting}{FOR_LIFE}{PER_CALL}"))
}

pub fn audit_mode(setup: Setup, world: &World) {
    let mut run = start(setup, world, "mode = 'audit'");
    run.calling("read_file", "project/a")
        .allows(Read("project/a"))
        .audits("no-grant", Read("project/b"))
        .audits("no-grant", Write("project/a"))
        .audits("no-grant", Create("outside/new"))
        .audits("no-grant", Chmod("outside/new"))
        .audits("no-grant", Rename("outside/new", "outside/renamed"))
        .audits("no-grant", Delete("outside/renamed"))
        .audits("no-grant", Exec("work/program"))
        .audits(DENY, Read("guarded/.env"))
        .blocks_by("secrets", Read("home/.ssh/key"))
        .blocks_by("secrets", Rename("home/.ssh", "outside/ssh"))
        .blocks_by("runs-code", Write("home/.bashrc"))
        .blocks_by("runs-code", Write("work/.git/config"))
        .blocks_by("mcpbox", Write("policy.toml"));
    let (_, beyond) = identity::bury(&mut run, "work");
    identity::refuses_what_is_buried(&mut run, &beyond);
    assert_eq!(run.finish().start()["mode"], "audit");
}

pub fn serial_mode(setup: Setup, world: &World) {
    let mut run = start(setup, world, "concurrency = 'serial'");
    let reads = [Read("project/a"), Read("project/b")];
    let first = run.calling("read_file", "project/a").hold("first", &reads);
    let requests = run.requests(&reads);
    let second = run.calling("read_file", "project/b").begin(&requests);
    // A ping never waits, so its answer shows that mcpbox has read the second call.
    run.session.request("ping", json!({})).ok();
    let outcomes = (run.release("first", first), run.outcomes_of(second));
    run.check(outcomes.0 == ["ok", "EACCES"] && outcomes.1 == ["EACCES", "ok"], outcomes);
    for (target, verdict, id) in [
        ("project/a", "allowed", first),
        ("project/b", "blocked", first),
        ("project/a", "blocked", second),
        ("project/b", "allowed", second),
    ] {
        run.records(
            json!({ "target": target, "verdict": verdict, "attribution": "exact", "ids": [id] }),
        );
    }
    run.finish();
}
