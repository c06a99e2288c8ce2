//! Reads an interpreter's command line: which code it runs, and which words are the server's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::chain::Chain;
use super::command::Command;
use super::files;

/// Programs that are given a server's source file to run.
const HOSTS: [&str; 4] = ["tsx", "ts-node", "mcp", "fastmcp"];
const PRELOADS: [&str; 6] =
    ["-r", "--require", "--import", "--loader", "--experimental-loader", "--preload"];
const CLASS_PATHS: [&str; 3] = ["-cp", "-classpath", "--class-path"];
const SETTINGS: [&str; 4] = ["--env-file", "--env-file-if-exists", "--config", "--import-map"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    JavaScript,
    Python,
    Ruby,
    Java,
    Shell,
    /// An interpreter that takes options and then a script, and of which no more is known.
    Script,
    Other,
}

impl Language {
    pub fn of(program: &str) -> Self {
        match program.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default() {
            "node" | "nodejs" | "bun" | "deno" => Self::JavaScript,
            "python" | "pypy" => Self::Python,
            "ruby" => Self::Ruby,
            "java" => Self::Java,
            "sh" | "bash" | "dash" | "zsh" => Self::Shell,
            "perl" | "php" | "lua" | "dotnet" => Self::Script,
            _ => Self::Other,
        }
    }

    /// Whether a file's name marks it as code that a script in this language may load.
    pub fn loads(self, file: &Path) -> bool {
        let extensions: &[&str] = match self {
            Self::JavaScript => {
                &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "node", "wasm", "map"]
            }
            Self::Python => &["py", "pyc", "so"],
            Self::Ruby => &["rb", "so"],
            Self::Java => &["jar", "class"],
            Self::Script => &["pl", "pm", "php", "lua", "dll"],
            Self::Shell | Self::Other => &[],
        };
        extensions.contains(&files::extension(file))
    }

    fn takes_value(self, option: &str) -> bool {
        match self {
            Self::JavaScript => {
                PRELOADS.contains(&option)
                    || SETTINGS.contains(&option)
                    || matches!(option, "-C" | "--conditions" | "--title" | "--disable-warning")
            }
            Self::Python => matches!(option, "-W" | "-X" | "--check-hash-based-pycs"),
            Self::Ruby => matches!(option, "-I" | "-r"),
            Self::Java => {
                CLASS_PATHS.contains(&option) || matches!(option, "--add-opens" | "--add-modules")
            }
            Self::Shell => option == "-o",
            Self::Script | Self::Other => false,
        }
    }

    fn runs_inline(self, option: &str) -> bool {
        match self {
            Self::Python | Self::Shell => !option.starts_with("--") && option.ends_with('c'),
            _ => matches!(option, "-e" | "--eval" | "-p" | "--print"),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub enum Entry {
    /// The binary is the server.
    #[default]
    Program,
    Script(PathBuf),
    Module(String),
    /// Code on the command line.
    Inline,
}

#[derive(Debug, Default)]
pub struct Start {
    pub entry: Entry,
    /// The source file that a program such as `tsx` is told to run.
    pub hosted: Option<PathBuf>,
    /// Code that the interpreter's options load.
    pub preloads: Vec<PathBuf>,
    /// Other files that its options name.
    pub option_files: Vec<PathBuf>,
    /// The server's own arguments.
    pub args: Vec<OsString>,
}

pub fn parse(chain: &Chain, command: &Command) -> Start {
    let mut start = Start::default();
    let mut words = chain.argv[chain.argv.len() - chain.given..].iter();
    // Options on a `#!` line are not the user's words, and grant nothing.
    if let Some(script) = chain.scripts.first() {
        start.entry = Entry::Script(script.clone());
    } else if chain.language() != Language::Other {
        start.read_options(&mut words, chain.language(), files::name(&chain.program), command);
    }
    start.args = words.cloned().collect();
    start.hosted = take_hosted(command.name(), &mut start.args, command);
    start
}

/// As `parse`, for an interpreter that is known only by its name.
pub fn parse_words(command: &Command) -> Start {
    let (mut start, mut words) = (Start::default(), command.words.iter().skip(1));
    start.read_options(&mut words, Language::of(command.name()), command.name(), command);
    start.args = words.cloned().collect();
    start
}

/// Takes the source file out of the arguments of a program such as `tsx`.
pub fn take_hosted(program: &str, args: &mut Vec<OsString>, command: &Command) -> Option<PathBuf> {
    let is_source = |word: &OsString| {
        Language::JavaScript.loads(word.as_ref()) || Language::Python.loads(word.as_ref())
    };
    let position = args.iter().position(is_source).filter(|_| HOSTS.contains(&program))?;
    Some(command.absolute(args.drain(..=position).next_back()?))
}

impl Start {
    /// Consumes the interpreter's options and the word that names the code.
    fn read_options<'a>(
        &mut self,
        words: &mut impl Iterator<Item = &'a OsString>,
        language: Language,
        program: &str,
        command: &Command,
    ) {
        let has_verbs = matches!(program, "bun" | "deno");
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            if has_verbs && text == "run" || program == "deno" && (text == "x" || text == "-r") {
                continue;
            }
            if !text.starts_with('-') {
                self.entry = Entry::Script(script_file(command.absolute(word), language));
                return;
            }
            let (option, attached) = match text.split_once('=') {
                Some((option, value)) => (option, Some(OsString::from(value))),
                None if program == "deno" && text == "-c" => ("--config", None),
                None => (&*text, None),
            };
            if language == Language::Python
                && let Some(attached) = module_option(option)
            {
                let next = || words.next().map(|word| word.to_string_lossy().into_owned());
                let module = Some(attached.to_owned()).filter(|name| !name.is_empty());
                self.entry = Entry::Module(module.or_else(next).unwrap_or_default());
                return;
            }
            if language.takes_value(option) {
                let value = attached.or_else(|| words.next().cloned()).unwrap_or_default();
                self.note_option(option, &value, command);
            } else if language.runs_inline(option) {
                attached.or_else(|| words.next().cloned());
                self.entry = Entry::Inline;
                return;
            }
        }
    }

    fn note_option(&mut self, option: &str, value: &OsString, command: &Command) {
        let path = command.absolute(value);
        if PRELOADS.contains(&option) {
            self.preloads.push(script_file(path, Language::JavaScript));
        } else if SETTINGS.contains(&option) {
            self.option_files.extend(command.unredirected(&path).filter(|file| file.is_file()));
        } else if CLASS_PATHS.contains(&option) {
            for part in std::env::split_paths(value).map(|part| command.absolute(part)) {
                let folder = part.parent().filter(|_| part.ends_with("*"));
                let found = command.unredirected(folder.unwrap_or(&part));
                self.option_files.extend(found.filter(|found| !command.is_shared(found)));
            }
        }
    }
}

/// What follows `m` in `-m`, `-um` or `-mname`.
fn module_option(option: &str) -> Option<&str> {
    let (flags, module) = option.strip_prefix('-')?.split_once('m')?;
    flags.chars().all(|flag| "bBdEiIOPqsSuvx".contains(flag)).then_some(module)
}

/// The file that is run for a folder, or for a name without its extension.
fn script_file(path: PathBuf, language: Language) -> PathBuf {
    if path.is_file() {
        return path;
    }
    let mut candidates = vec![path.join("__main__.py")];
    if language == Language::JavaScript {
        let manifest = files::json(&path.join("package.json"));
        let main = manifest.as_ref().and_then(|manifest| manifest["main"].as_str());
        candidates = vec![path.with_added_extension("js")];
        candidates.extend(main.and_then(|main| files::real(&path.join(main))).filter(|main| {
            language.loads(main) && files::real(&path).is_some_and(|root| main.starts_with(root))
        }));
        candidates.push(path.join("index.js"));
    }
    candidates.into_iter().find(|candidate| candidate.is_file()).unwrap_or(path)
}
