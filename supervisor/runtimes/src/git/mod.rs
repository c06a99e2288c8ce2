//! What a confined git needs in order to stage and commit as it does bare.

mod config;
mod logins;
mod repository;
mod settings;

use std::path::PathBuf;

pub use repository::Repository;
pub use settings::Settings;

use super::Invocation;
use super::command::Command;

/// The files that a private home starts with, by their paths inside it.
pub fn home_files(inv: &Invocation) -> Vec<(PathBuf, Vec<u8>)> {
    Settings::of(&Command::unwrapped(inv)).copies
}
