//! Styled lines in which a server's text stays text.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
pub use mcpbox_base::text::plural;
use mcpbox_base::text::printable;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();

/// Text that is not yet safe to print.
pub type Span = (Style, String);

pub struct Terminal {
    pub out: BufWriter<StdoutLock<'static>>,
    colour: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let colour = wanted && io::stdout().is_terminal();
        Self { out: BufWriter::new(io::stdout().lock()), colour }
    }

    /// Escapes the spans. The stem is mcpbox's own text.
    pub fn line(&mut self, stem: &str, spans: &[Span]) -> io::Result<()> {
        self.out.write_all(stem.as_bytes())?;
        for (style, text) in spans {
            let style = if self.colour { *style } else { PLAIN };
            write!(self.out, "{style}{}{style:#}", printable(text))?;
        }
        self.out.write_all(b"\n")
    }
}

/// A reader that has gone away is no error.
pub fn forgive_closed_pipe(outcome: Result<ExitCode>) -> Result<ExitCode> {
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => Ok(ExitCode::SUCCESS),
        outcome => outcome,
    }
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

pub fn has_person() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// The error names no way round, since an agent may have a shell.
pub fn ask(question: &str) -> Result<String> {
    ensure!(has_person(), "this needs the user's agreement: ask them to run it in a terminal");
    super::print(&format!("{question} "))?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_ascii_lowercase())
}

pub fn confirm(question: &str) -> Result<bool> {
    Ok(matches!(&*ask(&format!("{question} [y/N]"))?, "y" | "yes"))
}
