//! The GitHub action's steps and the GitLab example's scripts, run as a runner would.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use mcpbox_testkit::{Exit, SYSTEM_PATH, Value, World, json, servers};
use sha2::{Digest, Sha256};

use crate::{assert_has, read_as, valid_sarif, world};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Writes an agent, which has the real filesystem server read a file that its policy denies.
fn prepare(world: &World, policies: &str) {
    let secret = world.write("project/private.txt", "private");
    let policy =
        format!("version = 1\nextends = \"server-filesystem\"\n[server]\ndeny = [{secret:?}]");
    world.write(format!("project/{policies}/server-filesystem.toml"), policy);
    let client = world
        .write("agent/client.mjs", include_str!("../../../vm-tests/testkit/clients/client.mjs"));
    let modules = servers::installed("node/node_modules");
    std::os::unix::fs::symlink(modules, world.path("agent/node_modules")).unwrap();
    let (arguments, server) = (json!({ "path": secret }), servers::filesystem());
    let call = format!("node {client:?} read_text_file '{arguments}' {server:?} \"$PWD\"");
    world.program("project/run-agent.sh", format!("#!/bin/sh\n{call} > answer\n"));
}

fn shell(world: &World, script: &str, path: &Path) -> Command {
    let mut command = world.command("bash");
    command.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", script]);
    command.env("PATH", format!("{}:{SYSTEM_PATH}", path.display()));
    command
}

fn yaml(world: &World, file: &str) -> Value {
    read_as(world, "yaml", &fs::read_to_string(Path::new(REPOSITORY).join(file)).unwrap())
}

struct Outcome {
    /// Of each step that ran.
    statuses: Vec<i32>,
    summary: String,
    outputs: BTreeMap<String, String>,
}

/// Runs the action's steps, with the folder `path` first on `PATH`.
fn run_action(world: &World, path: &str, inputs: Value) -> Outcome {
    let action = yaml(world, "action.yml");
    let mut context = BTreeMap::new();
    for (name, input) in action["inputs"].as_object().unwrap() {
        let value = inputs.get(name).unwrap_or(&input["default"]).as_str().unwrap();
        context.insert(format!("${{{{ inputs.{name} }}}}"), value.to_owned());
    }
    let (summary, mut statuses) = (world.write("runner/summary", ""), Vec::new());
    for step in action["runs"]["steps"].as_array().unwrap() {
        // The cache is GitHub's to fill.
        let Some(script) = step["run"].as_str() else { continue };
        assert!(!script.contains("${{"), "an expression would become a part of the script");
        let runs_always = step["if"].as_str().is_some_and(|it| it.starts_with("always()"));
        if !runs_always && statuses.iter().any(|status| *status != 0) {
            continue;
        }
        let mut command = shell(world, script, &world.path(path));
        for (name, expression) in step["env"].as_object().into_iter().flatten() {
            command.env(name, context.get(expression.as_str().unwrap()).map_or("", String::as_str));
        }
        command.env("GITHUB_ACTION_PATH", REPOSITORY).env("GITHUB_WORKSPACE", &world.project);
        command.env("GITHUB_OUTPUT", world.write("runner/output", ""));
        command.env("GITHUB_PATH", world.path("runner/path")).env("GITHUB_STEP_SUMMARY", &summary);
        let exit = Exit::of(command.env("RUNNER_TEMP", world.mkdir("runner/temp folder")));
        println!("{}{}", exit.stdout, exit.stderr);
        statuses.push(exit.code.unwrap());
        for (name, value) in world.read("runner/output").lines().filter_map(|it| it.split_once('='))
        {
            let id = step["id"].as_str().unwrap();
            context.insert(format!("${{{{ steps.{id}.outputs.{name} }}}}"), value.into());
        }
    }
    let outputs = action["outputs"].as_object().unwrap().iter().filter_map(|(name, output)| {
        Some((name.clone(), context.get(output["value"].as_str()?)?.clone()))
    });
    Outcome { statuses, summary: world.read(summary), outputs: outputs.collect() }
}

#[test]
fn the_action_reports_on_a_job_that_it_fails() {
    let world = world();
    let policies = "my \"policies\"; $(touch injected)";
    prepare(&world, policies);
    let inputs =
        json!({ "run": "./run-agent.sh", "policy-dir": policies, "fail-on": "lost, blocked" });
    let outcome = run_action(&world, "bin", inputs);
    assert_eq!(outcome.statuses, [0, 0, 3, 0]);
    assert_has(&world.read("project/answer"), &["mcpbox blocked"]);
    assert!(!world.path("project/injected").exists());
    assert_has(&outcome.summary, &["1 server, 1 call, 1 blocked", "private.txt"]);
    assert_has(&world.read(&outcome.outputs["html"]), &["<!doctype html>", "private.txt"]);
    let run = valid_sarif(&world, &world.read(&outcome.outputs["sarif"]));
    let place = &run["results"][0]["locations"][0]["physicalLocation"];
    let uri = "my%20%22policies%22%3B%20%24%28touch%20injected%29/server-filesystem.toml";
    assert_eq!(place["artifactLocation"]["uri"], uri);
    assert_eq!(place["region"]["startLine"], 4);
}

#[test]
fn the_action_selects_expects_and_pins() {
    let world = world();
    world.program("project/my tool", "#!/bin/sh\n");
    let statuses = |expect, update| {
        let inputs = json!({
            "run": "'./my tool'", "servers": "other\nmy t*\n", "expect": expect,
            "pins": "pins.json", "fail-on": "changed", "update-pins": update,
        });
        let outcome = run_action(&world, "bin", inputs);
        assert!(!outcome.summary.contains("my t* matched no"), "{}", outcome.summary);
        outcome.statuses[2]
    };
    assert_eq!(statuses("", "false"), 125);
    assert_eq!(statuses("", "true"), 0);
    assert_eq!(statuses("my tool", "false"), 0);
    assert_eq!(statuses("my tool, absent", "false"), 3);
}

#[test]
fn the_action_passes_on_the_jobs_status() {
    let world = world();
    world.mkdir("project/app");
    for (script, status) in [("touch here\ntrue", 0), ("(exit 7) | true\ntrue", 7)] {
        let outcome =
            run_action(&world, "bin", json!({ "run": script, "working-directory": "app" }));
        assert_eq!(outcome.statuses, [0, 0, status, 0]);
        assert_has(&outcome.summary, &[&format!("exited with {status}")]);
        assert_eq!(
            valid_sarif(&world, &world.read(&outcome.outputs["sarif"]))["results"],
            json!([])
        );
    }
    assert!(world.path("project/app/here").exists());

    let outcome = run_action(&world, "bin", json!({ "run": "touch ran", "fail-on": "nothing" }));
    assert_eq!(outcome.statuses, [0, 0, 125, 1]);
    assert!(outcome.outputs.is_empty() && !world.path("project/ran").exists());
    assert_has(&outcome.summary, &["no report"]);
}

#[test]
fn the_action_builds_mcpbox_if_path_lacks_it() {
    let world = world();
    // A real build would take minutes. The last argument is the root to install under.
    let cargo = format!(
        "#!/bin/bash\ntest -f \"$4/Cargo.toml\" && install -D -t \"${{!#}}/bin\" {:?}",
        world.mcpbox
    );
    world.program("rust/cargo", cargo);
    assert_eq!(run_action(&world, "rust", json!({ "run": "true" })).statuses, [0, 0, 0, 0]);
    assert!(Path::new(world.read("runner/path").trim_end()).join("mcpbox").is_file());
    // As after a restored cache.
    world.program("rust/cargo", "#!/bin/false");
    assert_eq!(run_action(&world, "rust", json!({ "run": "true" })).statuses, [0, 0, 0, 0]);
}

#[test]
fn a_given_binary_is_taken_only_with_its_sum() {
    let world = world();
    let binary =
        world.program("given/my mcpbox", format!("#!/bin/sh\nexec {:?} \"$@\"", world.mcpbox));
    let sum = hex::encode(Sha256::digest(world.read(&binary)));
    let job = yaml(&world, "packaging/gitlab/gitlab-ci.yml")["get-mcpbox"].take();
    for (sum, is_taken) in [("", false), (&*"0".repeat(64), false), (&sum, true)] {
        let inputs = json!({ "run": "touch ran", "binary": binary, "sha256": sum });
        assert_eq!(run_action(&world, "none", inputs).statuses[0] == 0, is_taken);
        assert_eq!(world.path("project/ran").exists(), is_taken);

        let mut gitlab = shell(&world, job["script"][0].as_str().unwrap(), &world.path("none"));
        gitlab.env("MCPBOX_URL", url::Url::from_file_path(&binary).unwrap().as_str());
        assert_eq!(Exit::of(gitlab.env("MCPBOX_SHA256", sum)).code == Some(0), is_taken);
    }
}

#[test]
fn the_gitlab_example_keeps_the_reports_of_a_failed_job() {
    let world = world();
    prepare(&world, ".mcpbox/policies");
    let job = yaml(&world, "packaging/gitlab/gitlab-ci.yml")["agent"].take();
    let state = job["variables"]["MCPBOX_STATE_DIR"].as_str().unwrap();
    let run = |part: &str| {
        let lines = job[part].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
        let script =
            format!("export MCPBOX_STATE_DIR={state}\n{}", Vec::from_iter(lines).join("\n"));
        let mut command = shell(&world, &script, &world.path("bin"));
        Exit::of(command.env("CI_PROJECT_DIR", &world.project).env("CI_JOB_ID", "1"))
    };
    assert_eq!(run("script").code, Some(3));
    run("after_script").success();
    for file in ["index.html", "mcpbox.sarif", "summary.md"] {
        let folder = job["artifacts"]["paths"][0].as_str().unwrap();
        assert_has(&world.read(format!("project/{folder}{file}")), &["private.txt"]);
    }
}
