//! Shows the summaries of evicted logs.

use std::io;
use std::path::Path;

use mcpbox_records::evicted::Repeated;
use mcpbox_records::filter::Filter;
use mcpbox_records::reader::{Line, Position, Reader};
use mcpbox_records::words;
use serde_json::from_slice;

use super::describe::{name, style};
use super::tree::Screen;
use crate::cli::terminal::{BOLD, Span, WARNING};

/// The records of one summary that a filter chose.
#[derive(Default)]
pub struct Chosen {
    pub stored: Vec<Vec<u8>>,
    heading: Span,
    ending: Span,
    denials: Vec<(jiff::Timestamp, Span)>,
}

impl Chosen {
    pub fn read(path: &Path, filter: &Filter) -> io::Result<Self> {
        let (mut reader, mut chosen) = (Reader::open(path, Position::default())?, Self::default());
        while let Some(line) = reader.next_line()? {
            let Line::Record(record, bytes) = line else {
                return Err(io::Error::other("it is damaged, or needs a newer mcpbox"));
            };
            let is_chosen = filter.admits_run_id(&record.run) && filter.admits(&record);
            match &*record.kind {
                "evicted" if !filter.admits_run(&record) => break,
                "evicted" => {
                    let evicted = from_slice(bytes)?;
                    let runs = words::evicted_runs(&evicted, &record.run);
                    chosen.heading = (BOLD, format!("{}  {runs}", record.server));
                    chosen.ending = (WARNING, words::eviction(&evicted));
                }
                "evicted_denial" if is_chosen => {
                    chosen.denials.push((record.time, describe(&from_slice(bytes)?)));
                }
                _ => {}
            }
            chosen.stored.extend(is_chosen.then(|| bytes.to_vec()));
        }
        Ok(chosen)
    }

    pub fn print(self, screen: &mut Screen) -> io::Result<()> {
        screen.begin_block()?;
        screen.terminal.line("", &[self.heading])?;
        for (time, denial) in self.denials {
            let time = screen.date_and_time(time);
            screen.terminal.line("├─ ", &[time, denial])?;
        }
        screen.terminal.line("└─ ", &[self.ending])
    }
}

fn describe(Repeated { denial, count }: &Repeated) -> Span {
    let mut text = format!("{:<7} {:<8} {}", name(denial.verdict), denial.op, denial.target);
    text.extend((*count > 1).then(|| format!(" ×{count}")));
    let tool = denial.tool.iter().map(|tool| format!("tool: {tool}"));
    let notes: Vec<_> =
        tool.chain(denial.rule.iter().map(|rule| format!("rule: {rule}"))).collect();
    text.extend((!notes.is_empty()).then(|| format!("  ({})", notes.join("; "))));
    (style(denial.verdict), text)
}
