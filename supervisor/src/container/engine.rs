//! Asks Docker or Podman about an image, and rewrites the `run` so that mcpbox is its entry point.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::own_program;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_runtimes::container::Container;
use mcpbox_runtimes::inventory::Inventory;
use mcpbox_runtimes::{Invocation, Runtime, system};
use serde::Deserialize;

use super::{Door, wire};

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    id: String,
    repo_digests: Option<Vec<String>>,
    architecture: String,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

/// As far as that is known without the image.
pub fn outline(container: &Container, invocation: &Invocation) -> Runtime {
    Runtime {
        argv: [container.line.image.clone().into()]
            .into_iter()
            .chain(container.line.args.clone())
            .collect(),
        cwd: invocation.cwd.clone(),
        env: container.variables.clone(),
        given: container.variables.clone(),
        ..system::runtime()
    }
}

/// Its program is the engine, and its arguments are the server's. It pulls the image if `run` would.
pub fn runtime(container: &Container, invocation: &Invocation) -> Result<Runtime> {
    let (line, env) = (&container.line, container.engine_env.clone());
    let program = crate::run::setup::unconfined(&Invocation {
        command: line.engine.clone(),
        env,
        ..invocation.clone()
    })?
    .program;
    let ask = |words: &[&str]| {
        let mut engine = Command::new(&program);
        engine.env_clear().envs(&container.engine_env).stdin(Stdio::null());
        let output = engine.args(&line.engine[1..]).args(words).arg(&line.image).output();
        output.with_context(|| format!("cannot run {}", program.display()))
    };
    let checked = |output: Output| {
        let said = String::from_utf8_lossy(&output.stderr);
        let last = said.trim().lines().last().unwrap_or_default();
        ensure!(
            output.status.success(),
            "cannot get {}: {}",
            printable(&line.image),
            printable(last)
        );
        Ok(output.stdout)
    };
    let (pull, mut found) = (line.last(&["--pull"]), ask(&["image", "inspect"])?);
    if matches!(pull.as_deref(), Some("always" | "newer"))
        || !found.status.success() && pull.as_deref() != Some("never")
    {
        say(format!("pulling {}", line.image));
        checked(ask(&["pull"])?)?;
        found = ask(&["image", "inspect"])?;
    }
    let [image]: [Image; 1] =
        serde_json::from_slice(&checked(found)?).context("cannot read the image's settings")?;
    ensure!(
        image.architecture == ARCHITECTURE,
        "the image is for {}, and an emulated server cannot be confined: give `--engine none`",
        printable(&image.architecture)
    );
    let Config { entrypoint, cmd, working_dir } = image.config;
    let (entrypoint, cmd) = match line.last(&["--entrypoint"]) {
        // Podman also takes a list.
        Some(own) => {
            (serde_json::from_str(&own).ok().or((!own.is_empty()).then(|| vec![own])), None)
        }
        None => (entrypoint, cmd.filter(|_| line.args.is_empty())),
    };
    let words = entrypoint.into_iter().chain(cmd).flatten().map(OsString::from);
    let argv = Vec::from_iter(words.chain(line.args.clone()));
    ensure!(!argv.is_empty(), "the image has no command");
    let folder = line.last(&["-w", "--workdir"]).or(working_dir).unwrap_or_default();
    let cwd = container.mounts.to_host(Path::new(&folder)).unwrap_or(invocation.cwd.clone());
    let id = format!("sha256:{}", image.id.trim_start_matches("sha256:"));
    let published = image.repo_digests.into_iter().flatten().next();
    let digest = published.and_then(|it| Some(it.split_once('@')?.1.into())).unwrap_or(id.clone());
    let inventory = Inventory::Image { id, digest };
    Ok(Runtime { program, argv, cwd, inventory, ..outline(container, invocation) })
}

/// The image goes by its ID, so that it is the one that was asked about.
pub fn command(container: &Container, runtime: &Runtime, door: &Door) -> Result<Vec<OsString>> {
    let Inventory::Image { id, .. } = &runtime.inventory else {
        anyhow::bail!("there is no image")
    };
    let mut options = container.line.options.clone();
    // A health check would run the image's code beside the sandbox.
    options.0.retain(|(name, _)| {
        !["--entrypoint", "--pull"].contains(&&**name) && !name.contains("health")
    });
    let inside = |name| door.inside.join(name).display().to_string();
    let shared = |from: PathBuf, name| format!("--volume={}:{}:ro", from.display(), inside(name));
    let own = [
        "--no-healthcheck".into(),
        shared(own_program(), wire::PROGRAM),
        shared(door.folder().into(), wire::SHARED),
        format!("--tmpfs={}:mode=1777", inside(wire::MARKERS)),
        format!("--entrypoint={}", inside(wire::PROGRAM)),
        id.clone(),
        "contain".into(),
        door.inside.display().to_string(),
    ];
    let words = ["run".into()].into_iter().chain(options.words()).chain(own.map(OsString::from));
    Ok(container.line.engine.iter().cloned().chain(words).collect())
}
