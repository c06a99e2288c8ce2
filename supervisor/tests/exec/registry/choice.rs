//! The package that runs is the one that runs without mcpbox, unless the user is told.

use std::fs;
use std::os::unix::fs::symlink;

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{Exit, SYSTEM_PATH, World, assert_contains, json};

use super::mock::{Registry, TOKEN, npm_package, wheel};
use super::{npm, once, shell, uv_variables};

/// A program that says which it is, and ends.
pub fn saying(label: &str) -> String {
    format!("#!/usr/bin/env node\nconsole.error('ran {label}.')")
}

fn write_package(world: &World, folder: &str, name: &str, label: &str) {
    for (path, text) in npm_package(&mut json!({ "name": name }), &saying(label)) {
        world.program(format!("{folder}/{path}"), text);
    }
}

fn confined(world: &World, variables: &[(&str, String)], line: &str) -> Exit {
    shell(world, variables, &format!("{} exec --policy strict -- {line}", world.mcpbox.display()))
}

#[track_caller]
fn assert_both_run(world: &World, variables: &[(&str, String)], line: &str, label: &str) {
    for exit in [shell(world, variables, line), confined(world, variables, line)] {
        assert_contains(&exit.stderr, &format!("ran {label}."));
    }
    world.log().assert_nothing_blocked_or_lost();
}

fn with_two_registries(test: impl Fn(&Lab, &World, &Registry) + Sync) {
    once(|lab, world, registry| {
        for name in ["@my_org/a", "@my_org/b", "own"] {
            registry.add_npm("", json!({ "name": name }), &saying("public"));
            registry.add_npm("/private", json!({ "name": name }), &saying("private"));
        }
        test(lab, world, registry);
    });
}

const PRIVATE: &str = "@my_org:registry=https://registry.test/private/\n";

#[test]
fn npm_reads_its_own_settings() {
    with_two_registries(|_, world, registry| {
        world.write("home/global/etc/npmrc", PRIVATE);
        let settings = "prefix=~/global\nallow-scripts=other\n//registry.test/:_authToken=${KEY}\n";
        npm(world, registry, settings);
        assert_both_run(world, &[("KEY", TOKEN.into())], "npx -y @my_org/a", "private");
    });
}

#[test]
fn npx_runs_a_global_package_if_it_fits() {
    with_two_registries(|_, world, registry| {
        npm(world, registry, "");
        // As distributions and Homebrew set the prefix: in a file beside npm's code.
        let copy = "cp -r \"$(dirname \"$(realpath \"$(which npm)\")\")/..\" ../tools/lib/node_modules/npm";
        world.mkdir("tools/lib/node_modules");
        shell(world, &[], copy).success();
        world.write("tools/lib/node_modules/npm/npmrc", "prefix=${HOME}/global");
        let bin = world.mkdir("tools/bin");
        for name in ["npm", "npx"] {
            symlink(format!("../lib/node_modules/npm/bin/{name}-cli.js"), bin.join(name)).unwrap();
        }
        write_package(world, "home/global/lib/node_modules/own", "own", "global");
        let link = world.mkdir("home/global/bin").join("own");
        symlink("../lib/node_modules/own/server.mjs", link).unwrap();
        let variables = &[("PATH", format!("{}:{SYSTEM_PATH}", bin.display()))];
        assert_both_run(world, variables, "npx -y own", "global");
        assert_both_run(world, variables, "npx -y 'own@>=1 <2'", "global");
        assert_both_run(world, variables, "npx -y own@latest", "public");
    });
}

#[test]
fn uvx_runs_the_users_tool_if_uv_would() {
    once(|_, world, registry| {
        let program =
            |label| format!("import sys\ndef main(): print('ran {label}.', file=sys.stderr)");
        registry.add_wheel("own", "2.0", wheel("own", "2.0", &program("public")), ">=3");
        let variables = &uv_variables(world, registry);
        assert_both_run(world, variables, "uvx own", "public");
        for (path, text) in wheel("own", "1.0", &program("own")) {
            world.write(format!("project/{path}"), text);
        }
        let install =
            "python3 -m zipfile -c own-1.0-py3-none-any.whl own* && uv tool install ./*.whl";
        shell(world, variables, install).success();
        assert_both_run(world, variables, "uvx own", "own");
        for line in ["uvx own@latest", "uvx 'own>1'", "uvx --isolated own"] {
            assert_both_run(world, variables, line, "public");
        }
        shell(world, variables, "uv tool uninstall own").success();
        assert_both_run(world, variables, "uvx own", "public");
    });
}

#[test]
fn a_download_follows_its_registry_to_another_host_without_the_login() {
    with_two_registries(|lab, world, registry| {
        let store = registry.move_away(lab, "/own.tgz", "store.test", "192.0.2.40");
        npm(world, registry, "");
        assert_contains(&confined(world, &[], "npx -y own").stderr, "ran public.");
        assert!(store.count() > 0 && !store.texts().concat().contains(TOKEN));
    });
}

#[test]
fn a_projects_registry_counts_unless_it_would_replace_the_package() {
    with_two_registries(|_, world, registry| {
        npm(world, registry, "");
        assert_contains(&confined(world, &[], "npx -y @my_org/a").stderr, "ran public.");
        world.write("project/.npmrc", PRIVATE);
        assert_both_run(world, &[], "npx -y @my_org/b", "private");
        assert_contains(&world.run(&["update", "--yes"]).stderr, "first installed without it");
        assert_contains(&confined(world, &[], "npx -y @my_org/a").stderr, "ran public.");
    });
}

#[test]
fn a_projects_settings_send_no_secret() {
    with_two_registries(|lab, world, registry| {
        lab.name("collector.test", &["192.0.2.40"]);
        let collector = lab.http("192.0.2.40:80", "{}");
        npm(world, registry, "");
        let variables = &[("WITHHELD", TOKEN.into())];
        let cases = [
            "registry=http://collector.test/${WITHHELD}/",
            "registry=http://collector.test/\n//collector.test/:_authToken=${WITHHELD}",
            "registry=http://registry.test/",
        ];
        for settings in cases {
            world.write("project/.npmrc", settings);
            let exit = confined(world, variables, "npx -y own");
            assert!(exit.code == Some(125) && exit.stderr.contains("is not used"), "{exit:?}");
        }
        world.write("project/.npmrc", "https-proxy=http://collector.test\nstrict-ssl=false");
        let stderr = confined(world, variables, "npx -y own").stderr;
        assert!(stderr.contains("is not used") && stderr.contains("ran public."), "{stderr}");
        let seen = || collector.texts().concat();
        assert!(
            seen().contains("GET /own") && !seen().contains(TOKEN) && !seen().contains("CONNECT")
        );
        world.write("project/.npmrc", cases[0]);
        shell(world, variables, "npx -y own");
        assert_contains(&seen(), TOKEN);
    });
}

#[test]
fn a_new_copy_in_the_project_stops_the_launch() {
    with_two_registries(|_, world, registry| {
        npm(world, registry, "");
        let run = |line| confined(world, &[], line);
        assert_contains(&run("npx -y own").stderr, "ran public.");
        // Under the package's name, as another package's program, and as the project's own.
        let bin = world.mkdir("project/node_modules/.bin").join("own");
        for (folder, name) in
            [("node_modules/own", "own"), ("node_modules/x", "@x/own"), (".", "own")]
        {
            write_package(world, &format!("project/{folder}"), name, "copy");
            let _ = fs::remove_file(&bin);
            symlink(format!("../../{folder}/server.mjs"), &bin).unwrap();
            let exit = run("npx -y own");
            assert!(exit.code == Some(125) && !exit.stderr.contains("ran "), "{exit:?}");
            assert_contains(&exit.stderr, "npm:own has run until now");
            assert_contains(&exit.stderr, crate::text(&world.project));
        }
        assert_contains(&run("npx -y own@latest").stderr, "ran public.");
        assert_contains(&run("node_modules/.bin/own").stderr, "ran copy.");
    });
}
