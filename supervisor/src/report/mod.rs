//! What the servers of one job or period did, as Markdown, SARIF or a web page.

mod finding;
mod html;
mod markdown;
mod runs;
mod sarif;
mod summary;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use mcpbox_records::filter::Filter;

pub use finding::Concern;
pub use runs::{latest_job, of_job, servers_of};
pub use summary::Summary;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a CI job's summary, or a comment
    Markdown,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// One page that needs no other file, with every call
    Html,
}

impl Format {
    /// The format that a file's name suggests.
    pub fn of_file(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("sarif" | "json") => Self::Sarif,
            Some("html" | "htm") => Self::Html,
            _ => Self::Markdown,
        }
    }
}

/// Writes nothing if there is no such job or run.
pub fn write(state: &Path, filter: &Filter, format: Format, to: &mut dyn Write) -> Result<()> {
    let job = runs::Runs::of(state, filter)?;
    let mut to = BufWriter::new(to);
    match format {
        Format::Markdown => to.write_all(markdown::render(&Summary::of(&job)?).as_bytes())?,
        Format::Sarif => writeln!(to, "{:#}", sarif::render(&Summary::of(&job)?))?,
        Format::Html => html::write(&job, &mut to)?,
    }
    Ok(to.flush()?)
}
