//! What every part of mcpbox outside the trusted core shares: folders, settings, files and printing.

#![forbid(unsafe_code)]

pub mod call;
pub mod category;
pub mod dirs;
pub mod file;
pub mod settings;
pub mod stderr;
pub mod store;
pub mod text;
pub mod variables;
