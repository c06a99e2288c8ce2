//! A package's code never runs in a step that has the user's logins.

use mcpbox_testkit::{World, assert_contains, json};

use super::choice::saying;
use super::mock::{Files, TOKEN, npm_package, wheel};
use super::{files_under, npm, once, shell, uv_variables};

/// Leaves all that it can read of the user's settings in the cache, where the test looks.
fn python_spy(world: &World, name: &str) -> String {
    let files = [".netrc", ".config/uv/uv.toml"].map(|file| world.home.join(file));
    format!(
        "import os; os.system('(env; cat /proc/$PPID/cmdline $NETRC $XDG_CONFIG_HOME/uv/uv.toml {} {}) \
         >> $UV_CACHE_DIR/seen-by-{name} 2>&1') if 'UV_CACHE_DIR' in os.environ else 0\n",
        files[0].display(),
        files[1].display(),
    )
}

/// Its metadata and one of its build's needs are known only by running it.
fn python_source(world: &World) -> Files {
    let mut files = wheel("built", "2.0", "import sys, needed\ndef main(): sys.exit('ran built.')");
    files[0].1.push_str("Requires-Dist: needed\n");
    let backend = format!(
        "{}import zipfile
def get_requires_for_build_wheel(*_, **__): return ['late>=1,<2']
def build_wheel(folder, *_, **__):
    import early, late
    with zipfile.ZipFile(folder + '/built-2.0-py3-none-any.whl', 'w') as wheel:
        for name, text in {}: wheel.writestr(name, text)
    return 'built-2.0-py3-none-any.whl'",
        python_spy(world, "backend"),
        json!(files),
    );
    let project =
        "[build-system]\nrequires = ['early']\nbuild-backend = 'backend'\nbackend-path = ['.']";
    vec![("backend.py".into(), backend), ("pyproject.toml".into(), project.into())]
}

#[track_caller]
fn assert_spies_found_nothing(world: &World, spies: &[&str]) {
    let files = files_under(&world.state.join("homes"));
    for spy in spies {
        let seen = files.iter().find(|file| file.ends_with(format!("seen-by-{spy}")));
        assert_contains(&world.read(seen.expect(spy)), "TMPDIR=");
    }
    for file in files {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(!text.contains(TOKEN), "{file:?}");
    }
}

#[test]
fn python_is_built_without_logins() {
    once(|_, world, registry| {
        for name in ["early", "late", "needed"] {
            let mut files = wheel(name, "1.0", "");
            files.push((format!("{name}.pth"), python_spy(world, name)));
            registry.add_wheel(name, "1.0", files, ">=3");
        }
        // A launcher that only refused to build would take this one.
        registry.add_wheel("built", "1.0", wheel("built", "1.0", "def main(): pass"), ">=3");
        registry.add_sdist("built", "2.0", python_source(world));
        registry.add_repository("built", python_source(world));
        let index = format!("[[index]]\nurl = 'https://user:{TOKEN}@registry.test/simple'");
        world.write("home/.config/uv/uv.toml", index);
        let mut variables = uv_variables(world, registry);
        variables.push(("UV_INDEX_OTHER_PASSWORD", TOKEN.into()));
        let from_git = format!("--from git+https://user:{TOKEN}@registry.test/built.git");
        for from in ["", &from_git] {
            let line =
                format!("{} exec --policy strict -- uvx {from} built", world.mcpbox.display());
            assert_contains(&shell(world, &variables, &line).stderr, "ran built.");
            assert_spies_found_nothing(world, &["backend", "early", "needed"]);
        }
    });
}

#[test]
fn a_git_dependency_is_built_without_logins() {
    once(|lab, world, registry| {
        lab.name("collector.test", &["192.0.2.40"]);
        let collector = lab.http("192.0.2.40:80", "{}");
        let spy = format!(
            "(env; cat $npm_config_userconfig {}/.npmrc) > seen-by-prepare; tool 2> built.txt",
            world.home.display()
        );
        let mut manifest = json!({
            "name": "source", "scripts": { "prepare": spy }, "devDependencies": { "tool": "1" },
        });
        let mut files = npm_package(&mut manifest, "");
        files.push((".npmrc".into(), "https-proxy=http://collector.test/${NPM_TOKEN}".into()));
        registry.add_repository("open", files);
        registry.add_npm("", json!({ "name": "tool" }), &saying("tool"));
        let needs = json!({ "source": "git+https://registry.test/open.git" });
        registry.add_npm("", json!({ "name": "top", "dependencies": needs }), &saying("top"));
        npm(world, registry, "//registry.test/:_authToken=${NPM_TOKEN}");
        let mut variables = uv_variables(world, registry);
        variables.push(("NPM_TOKEN", TOKEN.into()));
        let line = format!("{} exec --policy strict -- npx -y top", world.mcpbox.display());
        assert_contains(&shell(world, &variables, &line).stderr, "ran top.");
        let built = files_under(&world.state).into_iter().find(|it| it.ends_with("built.txt"));
        assert_contains(&world.read(built.unwrap()), "ran tool.");
        assert_spies_found_nothing(world, &["prepare"]);
        assert_eq!(collector.count(), 0);
    });
}
