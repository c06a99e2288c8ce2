//! The launchers whose requests npm and uv fill, and what spares a first start the download.

use std::fs;

use mcpbox_testkit::{Exit, assert_contains, json, offline};

use super::choice::saying;
use super::mock::wheel;
use super::{files_under, npm, once, shell, uv_variables};

#[test]
fn pnpm_yarn_and_bun_get_the_package_that_npx_would() {
    once(|_, world, registry| {
        registry.add_npm("", json!({ "name": "tool" }), &saying("tool"));
        for line in ["pnpm dlx tool", "yarn dlx -q tool", "bunx tool@1"] {
            let words = Vec::from_iter(line.split(' '));
            let exit = Exit::of(&mut npm(world, registry, "").command(&words)).success();
            assert_contains(&exit.stderr, "ran tool.");
        }
        world.log().assert_nothing_blocked_or_lost();

        // The public package of that name must not take the place of a private one.
        world.write("home/.yarnrc.yml", "npmRegistryServer: https://other.test");
        let exit = Exit::of(&mut npm(world, registry, "").command(&["yarn", "dlx", "tool"]));
        assert!(!exit.stderr.contains("ran tool."), "{exit:?}");
    });
}

#[test]
fn uv_run_and_pipx_get_their_packages() {
    once(|_, world, registry| {
        for version in ["1.0", "2.0"] {
            let code = format!("import sys\ndef main(): print('ran {version}.', file=sys.stderr)");
            registry.add_wheel("part", version, wheel("part", version, &code), ">=3");
        }
        let (code, old) = ("import part\npart.main()\n", "dependencies = ['part==1.0']");
        world.write("project/plain.py", code);
        world.write("project/own.py", format!("# /// script\n# {old}\n# ///\n{code}"));
        world.write("project/app/main.py", code);
        world.write(
            "project/app/pyproject.toml",
            format!("[project]\nname = 'a'\nversion = '1'\n{old}"),
        );
        let variables = uv_variables(world, registry);
        for (words, version) in [
            ("uv run --with part plain.py", "2.0"),
            ("uv run own.py", "1.0"),
            ("uv --directory app run main.py", "1.0"),
            ("pipx run --spec part==1.0 part", "1.0"),
        ] {
            let line = format!("{} exec -- {words}", world.mcpbox.display());
            assert_contains(&shell(world, &variables, &line).stderr, &format!("ran {version}."));
        }
        world.log().assert_nothing_blocked_or_lost();
    });
}

#[test]
fn install_fetches_the_package_and_leaves_npms_cache_alone() {
    once(|_, world, registry| {
        registry.add_npm("", json!({ "name": "tool" }), &saying("tool"));
        let launch = npm(world, registry, "");
        assert_contains(&shell(world, &[], "npx -y tool").stderr, "ran tool.");
        let entry = json!({ "command": "npx", "args": ["-y", "tool"] });
        world.write("home/.cursor/mcp.json", json!({ "mcpServers": { "a": entry } }).to_string());
        let contents = || {
            let files = files_under(&world.home.join(".npm/_cacache")).into_iter();
            Vec::from_iter(files.map(|file| (fs::read(&file).unwrap(), file)))
        };
        let before = contents();

        world.run(&["install"]).success();
        assert_eq!(contents(), before);
        let mut start = launch.command(&["npx", "-y", "tool"]);
        offline(|| assert_contains(&Exit::of(&mut start).stderr, "ran tool."));
    });
}
