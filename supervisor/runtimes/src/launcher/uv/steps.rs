//! How uv is run in each stage, and what to try when one fails.
//!
//! uv cannot download without building, and `--no-build` would pick other versions. So a download
//! runs with its builds made to fail, and they are then done offline, from what it has cached.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::super::super::command::Command;
use super::super::super::{Error, files, lookup};
use super::super::cache::failed;
use super::super::installation::Failure;
use super::super::step::{self, Reach, Stage, Step, words};
use super::super::without_credentials;
use super::{Uvx, environment, is_source, leading_name, settings, site_packages};

/// The part of uv's cache in which it makes the environments of builds.
const BUILDS: &str = "builds-v0";
/// No Python starts with this as its home, unless it ignores its variables as uv's probe does.
const NO_PYTHON_HOME: &str = "/dev/null/no-builds";
/// What uv says when it has no Python that fits the request, or the package.
const LACKS_PYTHON: [&str; 2] = ["No interpreter found", "current Python version"];
const LACKS_DOWNLOAD: [&str; 3] =
    ["network was disabled", "connectivity is disabled", "Git operation failed"];
/// They concern the package, and not what builds it.
const NOT_FOR_BUILDS: [&str; 6] =
    ["--with-requirements", "-c", "--constraints", "--constraint", "--overrides", "--override"];
const COMPILE: &str =
    r#"find "$1" -name '*.py' -print0 | xargs -0 -P8 -n150 "$0" -ISB -m compileall -qq"#;

pub fn prepare(uvx: &Uvx, step: &mut Step) -> Result<(), Error> {
    let launcher = lookup::find(&step.command.words[0], step.command)?;
    let uv = files::real(&launcher).map(|launcher| launcher.with_file_name("uv"));
    let chain = step.allow(&uv.filter(|uv| uv.is_file()).unwrap_or_else(|| "uv".into()))?;
    let has_login = |text: String| without_credentials(&text) != text;
    let has_logins = settings::pass(&uvx.options, step)?
        || uvx.option_args().chain([uvx.main.text.clone()]).any(has_login);
    let python = settings::allow_python(&uvx.options, step);
    let mut path = Vec::from_iter(python.as_deref().and_then(Path::parent).map(Path::to_owned));
    reach_sources(uvx, step);
    step.set("UV_TOOL_DIR", step.tree.join("tools"));
    step.set("UV_TOOL_BIN_DIR", step.tree.join("bin"));
    step.set("UV_CACHE_DIR", step.cache.join("uv"));
    // uv passes over a tool that was installed with other options.
    if *step.stage != Stage::Ask {
        // A server that may write its package must not write the download cache through a link.
        step.set("UV_LINK_MODE", "copy");
        // Compiling starts the new environment's Python, which runs the packages' `.pth` files.
        step.set("UV_COMPILE_BYTECODE", if step.stage.has_credentials() { "0" } else { "1" });
    }
    // A build needs the fetched branch, which this shortcut would not store.
    step.set("UV_NO_GITHUB_FAST_PATH", "1");
    let texts = [settings::texts(&uvx.options, step.command), uvx.options.words()].concat();
    let has_own_age = texts.iter().any(|text| {
        let text = text.to_string_lossy();
        text.contains("exclude-newer") || text.starts_with("UV_EXCLUDE_NEWER=")
    });
    let is_of_pypi = step.install.registries.iter().any(|(host, _)| host == "pypi.org");
    if let Some(time) = step.before(has_own_age, has_logins && !is_of_pypi) {
        step.set("UV_EXCLUDE_NEWER", time.to_string());
    }
    if step.is_refresh {
        step.set("UV_HTTP_RETRIES", "0");
    }
    if uvx.offline || matches!(step.stage, Stage::Ask | Stage::Build { is_online: false }) {
        step.set("UV_OFFLINE", "1");
    }
    match step.stage {
        Stage::DownloadPython => settings::reach_pythons(&uvx.options, step),
        _ => step.set("UV_PYTHON_DOWNLOADS", "never"),
    }
    let mut args = words("tool install --quiet");
    match step.stage {
        Stage::Ask => args = question(uvx, step)?,
        Stage::Compile => return compile(step),
        Stage::Fetch(requirements) => {
            stop_builds(step, has_logins)?;
            step.set("UV_TOOL_DIR", step.tmp.join("tools"));
            step.set("UV_TOOL_BIN_DIR", step.tmp.join("bin"));
            path.push(step.tmp.join("bin"));
            let mut options = uvx.options.clone();
            options.take(&NOT_FOR_BUILDS);
            let with = requirements.iter().map(|it| format!("--with={it}"));
            args.extend(options.words().into_iter().chain(with.map(Into::into)));
            args.extend(requirements.first().and_then(|it| it.split(';').next()).map(Into::into));
        }
        Stage::Date(release) => {
            stop_builds(step, has_logins)?;
            let (file, mut options) = (step.tmp.join("requirement.in"), uvx.options.clone());
            step.write(&file, &format!("{}=={}", release.name(), release.version))?;
            options.take(&NOT_FOR_BUILDS);
            args = words("pip compile --no-deps --no-header --format=pylock.toml");
            args.extend(options.words().into_iter().chain([file.into()]));
        }
        Stage::Build { .. } => {
            path.insert(0, allow_builds(step)?);
            args = installing(uvx, step)?;
        }
        _ => {
            stop_builds(step, has_logins)?;
            args = installing(uvx, step)?;
        }
    }
    if !step.stage.has_credentials() {
        step.install.read_only.push(step.cache.join("python"));
    }
    step.start(chain, args, path);
    Ok(())
}

fn installing(uvx: &Uvx, step: &mut Step) -> Result<Vec<OsString>, Error> {
    let fit = |text: String| OsString::from(step.fit(&text));
    let Some(terms) = &uvx.terms else {
        let request = uvx.option_args().chain(["--".to_owned(), uvx.main.text.clone()]);
        return Ok(words("tool install --quiet").into_iter().chain(request.map(fit)).collect());
    };
    // A tool must have a program, and a script's environment need not.
    let script = step.tmp.join("environment.py");
    step.write(
        &script,
        &terms.metadata(uvx.requirements().map(|it| step.fit(&it.text)).collect()),
    )?;
    let mut args = [words("sync --quiet --active --script"), vec![script.into()]].concat();
    args.extend(uvx.index_args().map(fit));
    let name =
        uvx.main.name.as_deref().filter(|name| files::is_plain_name(name)).unwrap_or("project");
    step.set("VIRTUAL_ENV", step.tree.join("tools").join(name));
    Ok(args)
}

fn reach_sources(uvx: &Uvx, step: &mut Step) {
    for source in uvx.requirements().filter_map(|requirement| requirement.source.as_ref()) {
        step.reach(source);
        // A source tree can give any URL the name of an index, and so get that index's login.
        let is_login = |name: &str| name.starts_with("UV_INDEX_") && name.ends_with("_PASSWORD");
        let has_login = step.command.env.keys().filter_map(|name| name.to_str()).any(is_login);
        if has_login && step.install.reach == Reach::Public {
            step.install.reach = Reach::Named;
        }
    }
    for (_, value) in uvx.options.0.iter().filter(|(name, _)| is_source(name)) {
        settings::reach_index(value.as_deref().unwrap_or_default(), step);
    }
}

/// Has uv print the Python that it would run the request with.
fn question(uvx: &Uvx, step: &mut Step) -> Result<Vec<OsString>, Error> {
    // uv locks the folder of tools, so it gets one of its own, with a link to the user's tool.
    let tools = step.tmp.join("tools");
    if let Some(tool) = uvx.own_tool(step.command) {
        step.allow(&tool.join("bin/python"))?;
        step.link(&tools.join(files::name(&tool)), &tool)?;
        step.install.runtime.read.push(tool);
    }
    step.set("UV_TOOL_DIR", tools);
    step.set("UV_CACHE_DIR", step.tmp.join("cache"));
    let mut args = words("tool run --quiet");
    args.extend(uvx.option_args().map(OsString::from));
    let script = "import sys; print(sys.executable)";
    args.extend(["--from", &uvx.main.text, "python", "-ISBc", script].map(OsString::from));
    Ok(args)
}

/// Whether uv chose the user's tool. `None` if it failed for another reason than choosing not to.
pub fn has_chosen_tool(has_succeeded: bool, output: &str, tmp: &Path) -> Option<bool> {
    let words = Vec::from_iter(output.split_whitespace()).join(" ");
    let is_own = |line: &str| Path::new(line).starts_with(tmp.join("tools"));
    let wants_more = says(&words, &LACKS_DOWNLOAD) || says(&words, &LACKS_PYTHON);
    (has_succeeded || wants_more).then(|| has_succeeded && output.lines().any(is_own))
}

fn stop_builds(step: &mut Step, has_logins: bool) -> Result<(), Error> {
    let cache = step.cache.join("uv");
    step.write(&cache.join(BUILDS), "")?;
    step.set("PYTHONHOME", NO_PYTHON_HOME);
    // An earlier build could have named a program of its own in these.
    let uses_git = step.stage.is_download();
    for (path, _) in files::entries(&cache).iter().filter(|_| has_logins) {
        let name = files::name(path);
        if name.starts_with("interpreter-") || uses_git && name.starts_with("git-") {
            step::remove(path).map_err(failed(path))?;
        }
    }
    Ok(())
}

/// Returns a folder for `PATH`, whose git takes what the download fetched to be current.
fn allow_builds(step: &mut Step) -> Result<PathBuf, Error> {
    if let Some(builds) = files::unlinked(step.cache, Path::new("uv").join(BUILDS)) {
        step::remove(&builds).map_err(failed(&builds))?;
    }
    let folder = step.tmp.join("bin");
    let script = "#!/bin/sh\nPATH=${PATH#*:}\n[ \"$1\" = fetch ] || exec git \"$@\"\n";
    step.write(&folder.join("git"), script).map(|()| folder)
}

fn compile(step: &mut Step) -> Result<(), Error> {
    let venv = environment(step.tree).unwrap_or_default();
    let (python, site) = (venv.join("bin/python"), site_packages(&venv).unwrap_or_default());
    let shell = step.allow("/bin/sh".as_ref())?;
    step.install.read_only.push(step.cache.join("python"));
    step.start(shell, vec!["-c".into(), COMPILE.into(), python.into(), site.into()], Vec::new());
    Ok(())
}

pub fn remedy(uvx: &Uvx, failure: &Failure, command: &Command) -> Option<Vec<Stage>> {
    let Failure { stage, output, repeats } = *failure;
    let needs_build = says(output, &[BUILDS, NO_PYTHON_HOME]);
    let build = Stage::Build { is_online: false };
    Some(match stage {
        Stage::Download | Stage::DownloadPython if needs_build => vec![build],
        Stage::Download
            if says(output, &LACKS_PYTHON)
                && settings::may_download_python(&uvx.options, command) =>
        {
            vec![Stage::DownloadPython]
        }
        Stage::Fetch(_) if needs_build || output.contains("xecutables") => Vec::new(),
        _ if *stage == build && says(output, &LACKS_DOWNLOAD) => {
            match (repeats, build_requirements(output), uncached_dependency(output)) {
                (0, none, _) if none.is_empty() => vec![Stage::Download],
                (0, requirements, _) => vec![Stage::Fetch(requirements), build],
                // Without cache headers a download fetches the source anew, and forgets its needs.
                (1, _, Some(dependency)) => vec![Stage::Fetch(vec![dependency]), build],
                // uv does not cache what an index says may not be stored.
                _ => vec![Stage::Build { is_online: true }],
            }
        }
        Stage::Compile => Vec::new(),
        _ => return None,
    })
}

/// Those that uv could not resolve. A build chooses them, so only an index's packages count.
fn build_requirements(output: &str) -> Vec<String> {
    let mut rest = output.rsplit_once("No solution found when resolving: ").unwrap_or_default().1;
    let mut found = Vec::new();
    while let Some((requirement, after)) = rest.strip_prefix('`').and_then(|it| it.split_once('`'))
    {
        if is_from_index(requirement) {
            found.push(requirement.to_owned());
        }
        rest = after.trim_start_matches([',', ' ']);
    }
    // The first is installed whatever its marker says.
    found.sort_by_key(|requirement| requirement.contains(';'));
    found
}

/// With the versions that are wanted, as in `name>=1,<2`.
fn uncached_dependency(output: &str) -> Option<String> {
    // A download that stopped at a build may have left a package's index page without its file.
    if let Some((_, rest)) = output.split_once("Failed to download `") {
        return Some(rest.split_once('`')?.0.to_owned()).filter(|it| is_from_index(it));
    }
    let name = output.split_once(" was not found in the cache")?.0.rsplit(' ').next()?;
    let wanted = output.split(" depends on ").skip(1).filter_map(|rest| rest.split(' ').next());
    let mut wanted = wanted.map(|requirement| requirement.trim_end_matches([',', '.']));
    let requirement = wanted.find(|it| leading_name(it) == name).unwrap_or(name);
    is_from_index(requirement).then(|| requirement.to_owned())
}

fn is_from_index(requirement: &str) -> bool {
    requirement.starts_with(char::is_alphanumeric) && !requirement.contains(['/', '@'])
}

fn says(output: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| output.contains(sign))
}

#[test]
fn a_dependency_is_fetched_whether_its_page_or_its_file_is_missing() {
    let no_page =
        "Because needed was not found in the cache and built==2.0 depends on needed>=1, we";
    assert_eq!(uncached_dependency(no_page).as_deref(), Some("needed>=1"));
    let no_file = "error: Failed to download `needed==1.0` cause: Network connectivity is disabled";
    assert_eq!(uncached_dependency(no_file).as_deref(), Some("needed==1.0"));
    assert_eq!(uncached_dependency("Failed to download `a @ https://a.test/a.whl`"), None);
}
