//! Writes the man pages and shell completions that packages carry.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// A `share` folder
    share: PathBuf,
}

pub fn run(Args { share }: Args) -> Result<ExitCode> {
    let folder = |path: &str| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    clap_mangen::generate_to(super::Cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "mcpbox"),
        (Shell::Zsh, "zsh/vendor-completions", "_mcpbox"),
        (Shell::Fish, "fish/vendor_completions.d", "mcpbox.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut super::Cli::command(), "mcpbox", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(ExitCode::SUCCESS)
}
