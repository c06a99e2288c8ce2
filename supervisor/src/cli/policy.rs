//! `mcpbox policy`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::text::printable;
use mcpbox_policy::names_a_file;

use crate::policy_file::{self, Flags, Invalid};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox policy show server-filesystem > files.toml
  mcpbox policy check files.toml")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List a policy's errors. Exits 0 if it is valid, 1 if not, and 2 if it cannot be read
    #[command(after_help = "Example:\n  mcpbox policy check ~/.config/mcpbox/policies/notes.toml")]
    Check {
        /// A policy file, or a policy's name
        file: String,
    },
    /// Print a policy, or list the names of all policies
    #[command(after_help = "Examples:\n  mcpbox policy show\n  mcpbox policy show strict")]
    Show {
        /// A preset, a built-in or installed policy, or a file
        name: Option<String>,
    },
    /// Say whether a policy allows one operation, and by which rule. Exits 0 if so, and 1 if not
    Explain(Box<super::explain::Args>),
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    match args.command {
        Command::Check { file } => check(&dirs, file),
        Command::Show { name: Some(name) } => {
            print(policy_file::find(&dirs, &name)?.text().lines())
        }
        Command::Explain(args) => super::explain::run(*args),
        Command::Show { name: None } => print(policy_file::names(&dirs)),
    }
}

fn check(dirs: &Dirs, file: String) -> Result<ExitCode> {
    match policy_file::load(dirs, Some(&file_or_name(file)), "", None, &Flags::default()) {
        Ok(loaded) => {
            let hints = loaded.hints.iter().map(|hint| format!("hint: {hint}"));
            print(hints.chain([format!("{} is valid", printable(&loaded.name))]))
        }
        Err(error) if error.is::<Invalid>() => {
            // The status still tells the verdict if stderr is closed.
            mcpbox_base::stderr::say_lines(&error);
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
    }
}

/// These commands run nothing, so for them a bare name may be a file in the working directory.
pub(super) fn file_or_name(file: String) -> String {
    if !names_a_file(&file) && Path::new(&file).is_file() { format!("./{file}") } else { file }
}

/// Prints the lines with every control character but the tab escaped.
fn print(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<ExitCode> {
    let mut text = String::new();
    for line in lines {
        text += &line.as_ref().split('\t').map(printable).collect::<Vec<_>>().join("\t");
        text.push('\n');
    }
    super::print(&text).map(|()| ExitCode::SUCCESS)
}
