//! Recognises mcpbox in front of a server's command.

use std::path::Path;

/// `mcpbox exec OPTIONS --`.
pub struct Wrapper<'a> {
    pub program: &'a str,
    pub options: &'a [String],
    /// How many words it takes. The server's command follows.
    pub length: usize,
}

impl<'a> Wrapper<'a> {
    pub fn of(words: &'a [String]) -> Option<Self> {
        let [program, verb, rest @ ..] = words else { return None };
        let options = &rest[..rest.iter().position(|word| word == "--")?];
        let length = options.len() + 3;
        (verb == "exec" && is_mcpbox(program) && length < words.len()).then_some(Self {
            program,
            options,
            length,
        })
    }

    pub fn is_only_inspected(&self) -> bool {
        is_only_inspecting(self.options)
    }
}

pub fn is_only_inspecting(options: &[String]) -> bool {
    options.windows(2).any(|pair| pair == ["--engine", "none"])
        || options.iter().any(|option| option == "--engine=none")
}

/// Whether a command starts mcpbox at all, even through `env` or a shell.
pub fn starts_mcpbox(words: &[String]) -> bool {
    const GO_BETWEENS: [&str; 8] = ["env", "sh", "bash", "dash", "zsh", "sudo", "nice", "timeout"];
    let starts = |program: &str, verb: &str| matches!(verb, "exec" | "serve") && is_mcpbox(program);
    let parts = words.iter().flat_map(|word| word.split_whitespace());
    let parts: Vec<_> = parts.map(|part| part.trim_matches(['"', '\''])).collect();
    let is_indirect = parts.first().is_some_and(|first| GO_BETWEENS.contains(&name(first)));
    let mut pairs = parts.windows(2).take(if is_indirect { usize::MAX } else { 1 });
    matches!(words, [program, verb, ..] if starts(program, verb))
        || pairs.any(|pair| starts(pair[0], pair[1]))
}

/// This very program counts under any name.
fn is_mcpbox(program: &str) -> bool {
    name(program) == "mcpbox" || std::env::current_exe().is_ok_and(|own| own == Path::new(program))
}

fn name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}
