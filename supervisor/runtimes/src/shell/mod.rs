//! Finds the simple commands in a shell's line, and where each is written. Nothing is run.
//!
//! The reading is a guess wherever only running the line would tell, so only [`follow`], which gives up
//! there, replaces the shell.

mod script;
mod words;

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::command::Command;
pub use script::follow;

const MAX_DEPTH: usize = 32;
/// Words after which a command may start.
const KEYWORDS: &str = "! { } if then elif else fi while until do done";

/// What a shell is told to run, by its place among the shell's words.
#[derive(Debug, PartialEq)]
pub enum Operand {
    Line(usize),
    Script(usize),
}

/// `None` if the shell reads its input, or only checks syntax.
pub fn operand(words: &[OsString]) -> Option<Operand> {
    let (mut at, mut flags) = (1, Vec::new());
    loop {
        match words.get(at)?.as_bytes() {
            b"--" | b"-" => break at += 1,
            b"--rcfile" | b"--init-file" => at += 1,
            [b'-', b'-', ..] => {}
            [sign @ (b'-' | b'+'), letters @ ..] => {
                flags.extend(letters.iter().filter(|_| *sign == b'-'));
                at += letters.iter().filter(|letter| b"oO".contains(letter)).count();
            }
            _ => break,
        }
        at += 1;
    }
    match [b'n', b'c', b's'].map(|flag| flags.contains(&flag)) {
        _ if at >= words.len() => None,
        [false, true, _] => Some(Operand::Line(at)),
        [false, false, false] => Some(Operand::Script(at)),
        _ => None,
    }
}

/// The flags that have a shell read the user's start-up files, if it is given any.
pub fn login_flags(words: &[OsString]) -> Option<Vec<&'static str>> {
    let (Operand::Line(end) | Operand::Script(end)) = operand(words)?;
    let has = |letter: u8, long: &str| {
        let is_it = |word: &OsString| match word.as_bytes() {
            [b'-', b'-', ..] => word == long,
            [b'-', letters @ ..] => letters.contains(&letter),
            _ => false,
        };
        words[1..end].iter().any(is_it)
    };
    let flags = [has(b'l', "--login").then_some("-l"), has(b'i', "--interactive").then_some("-i")];
    Some(Vec::from_iter(flags.into_iter().flatten())).filter(|flags| !flags.is_empty())
}

/// One simple command of a line.
pub struct Step<'a> {
    /// Without built-ins such as `exec` in front. It is `assigned` what the line exports to it.
    pub command: &'a Command,
    /// From the program's name to the last argument. For `eval`, the arguments alone.
    pub span: Range<usize>,
}

/// Visits each command of `line`. `parameters` are `$0`, `$1` and so on.
pub fn walk(line: &[u8], parameters: &[OsString], shell: &Command, visit: &mut dyn FnMut(Step)) {
    Reader::new(line, parameters, shell.clone(), visit).list();
}

struct Reader<'a> {
    line: &'a [u8],
    at: usize,
    parameters: &'a [OsString],
    /// The folder and the variables at this point of the line.
    scope: Command,
    visit: &'a mut dyn FnMut(Step),
    functions: Vec<OsString>,
    /// The words that end the here-documents which start on the next line.
    here_documents: Vec<Vec<u8>>,
    depth: usize,
    in_backquotes: bool,
    /// How many more bytes variables may expand to.
    room: usize,
}

impl<'a> Reader<'a> {
    fn new(
        line: &'a [u8],
        parameters: &'a [OsString],
        scope: Command,
        visit: &'a mut dyn FnMut(Step),
    ) -> Self {
        let (at, functions, here_documents, depth, in_backquotes) = Default::default();
        let room = words::MAX_EXPANSION;
        Self {
            line,
            at,
            parameters,
            scope,
            visit,
            functions,
            here_documents,
            depth,
            in_backquotes,
            room,
        }
    }

    /// Reads commands up to the end of the line, or of the subshell.
    fn list(&mut self) {
        loop {
            self.skip_blanks();
            match self.rest() {
                [] => return,
                [b')', ..] if self.depth > 0 => return self.at += 1,
                [b'`', ..] if self.in_backquotes => return self.at += 1,
                [b'\n', ..] => self.next_line(),
                [b';', b';' | b'&', ..] => self.skip_case_pattern(),
                [b'(', b'(', ..] => self.skip_brackets(b'(', b')'),
                [b'(', ..] => self.subshell(1),
                [b';' | b'&' | b'|' | b')', ..] => self.at += 1,
                _ => self.simple_command(),
            }
        }
    }

    fn subshell(&mut self, opening: usize) {
        if self.depth == MAX_DEPTH {
            return self.at = self.line.len();
        }
        let outer = (self.scope.cwd.clone(), self.in_backquotes);
        self.in_backquotes |= self.rest().starts_with(b"`");
        self.at += opening;
        self.depth += 1;
        self.list();
        self.depth -= 1;
        (self.scope.cwd, self.in_backquotes) = outer;
    }

    fn simple_command(&mut self) {
        let (mut words, mut starts, mut assignments) = (Vec::new(), Vec::new(), Vec::new());
        let mut end = self.at;
        while let Some((written, fields)) = self.next_word(words.is_empty()) {
            let start = self.at - written.len();
            if words.is_empty() && self.keyword(written) {
                return;
            }
            if words.is_empty() && words::assignment(written).is_some() {
                assignments.push(fields.join(&b' '));
                continue;
            }
            words.extend(fields.into_iter().map(OsString::from_vec));
            starts.resize(words.len(), start);
            end = self.at;
        }
        if self.rest().starts_with(b"(") && words.len() == 1 {
            self.functions.append(&mut words);
            return self.skip_brackets(b'(', b')');
        }
        let assignments = assignments.iter().filter_map(|text| words::assignment(text));
        if words.is_empty() {
            return assignments.for_each(|(name, value)| match self.scope.env.contains_key(name) {
                true => self.scope.assign(name, value),
                false => _ = self.scope.env.insert(name.into(), value.into()),
            });
        }
        let Some(first) = program_place(&words).filter(|_| !self.functions.contains(&words[0]))
        else {
            return;
        };
        if !self.built_in(&words[first..]) {
            let start = starts.get(first + usize::from(words[first] == "eval")).unwrap_or(&end);
            let mut command = self.scope.running(words.split_off(first));
            assignments.for_each(|(name, value)| command.assign(name, value));
            (self.visit)(Step { command: &command, span: *start..end });
        }
    }

    /// Passes over what follows a reserved word and is no command. False for any other word.
    fn keyword(&mut self, written: &[u8]) -> bool {
        match written {
            b"for" | b"select" => {
                let name = self.next_word(false).map(|(name, _)| OsString::from_vec(name.into()));
                self.scope.env.remove(&name.unwrap_or_default());
                while self.next_word(false).is_some_and(|(word, _)| word != b"do") {}
            }
            b"case" => self.skip_case_pattern(),
            b"function" => {
                let name = self.next_word(false).map(|(name, _)| OsString::from_vec(name.into()));
                self.functions.extend(name);
            }
            b"[[" => self.skip_until(b"]]", false),
            b"esac" => {}
            _ => return KEYWORDS.split(' ').any(|keyword| keyword.as_bytes() == written),
        }
        true
    }

    fn skip_case_pattern(&mut self) {
        self.skip_until(b"esac", true);
    }

    fn skip_until(&mut self, last: &[u8], or_bracket: bool) {
        loop {
            match (self.next_word(false), self.rest()) {
                (Some((word, _)), _) if word == last => return,
                (Some(_), _) => {}
                (None, []) => return,
                (None, [b')', ..]) if or_bracket => return self.at += 1,
                (None, [b'\n', ..]) => self.next_line(),
                (None, _) => self.at += 1,
            }
        }
    }

    /// Follows a built-in that changes the folder or the variables. False for any other command.
    fn built_in(&mut self, words: &[OsString]) -> bool {
        let mut operands = words[1..].iter().filter(|word| !word.as_bytes().starts_with(b"-"));
        match words[0].as_bytes() {
            b"cd" | b"pushd" => {
                self.scope.cwd = self.scope.absolute(operands.next().unwrap_or(&"~".into()));
            }
            b"export" => operands.for_each(|word| match words::assignment(word.as_bytes()) {
                Some((name, value)) => self.scope.assign(name, value),
                None if words::is_name(word.as_bytes()) => {
                    let known = self.scope.env.get(word).cloned();
                    self.scope.assign(word, known.unwrap_or(words::UNKNOWN.into()));
                }
                None => {}
            }),
            b"unset" | b"read" => operands.for_each(|name| _ = self.scope.env.remove(name)),
            _ => return false,
        }
        true
    }

    fn next_line(&mut self) {
        self.at += 1;
        for last in std::mem::take(&mut self.here_documents) {
            for text in self.rest().split_inclusive(|&byte| byte == b'\n') {
                self.at += text.len();
                if text.trim_ascii() == last {
                    break;
                }
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.line[self.at..]
    }
}

/// Where the program is named, after the shell's own prefixes. `command -v` runs nothing.
fn program_place(words: &[OsString]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += match words.get(at)?.as_bytes() {
            b"exec" | b"command" | b"builtin" | b"time" => 1,
            _ if at == 0 => return Some(0),
            b"-v" | b"-V" => return None,
            b"-a" => 2,
            [b'-', ..] => 1,
            _ => return Some(at),
        };
    }
}
