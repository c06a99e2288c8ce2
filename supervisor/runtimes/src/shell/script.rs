//! Stands in for a shell whose script only prepares one command: it changes folder, sets variables,
//! and loads a `.env`, a virtualenv or nvm. Anything else is left to the shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::super::command::Command;
use super::super::{files, is_env_file, managers};
use super::{KEYWORDS, Reader, Step, words};

const OWN_FOLDER: &str = "mcpbox_script_folder";
/// Every server has these, so a script may use them.
const PUBLIC: &str = "HOME PATH PWD USER LOGNAME LANG NVM_DIR PYTHONPATH NODE_PATH";
const BUILT_INS: &str = "exit return eval trap read unset ulimit umask shift local alias echo printf \
    for case select function command builtin time wait true false :";

/// Each usual spelling, with a plain one that means the same.
static IDIOMS: LazyLock<[(Regex, String); 4]> = LazyLock::new(|| {
    let own = r#""?\$(?:0|\{0\}|BASH_SOURCE|\{BASH_SOURCE(?:\[0\])?\})"?"#;
    let real = format!(r#"(?:{own}|"?\$\((?:realpath|readlink -f) {own}\)"?)"#);
    let folder = format!("$${{{OWN_FOLDER}}}");
    [
        (format!(r"\$\( ?dirname (?:-- )?{real} ?\)"), folder.clone()),
        (format!(r#"\$\( ?cd (?:-- )?"?\$\{{{OWN_FOLDER}\}}([/.]*)"?[^;&)]*(?:&>[^;&)]*|2>&1 *)?(?:&&|;) *pwd(?: -P)? ?\)"#), folder + "$1"),
        (r#"export \$\((?:cat|grep -v ['"]\^#['"]) (\S+) *\| *xargs\)"#.into(), "mcpbox_export $1".into()),
        (r"(?m)^(.*)\r$".into(), "$1".into()),
    ]
    .map(|(pattern, plain)| (Regex::new(&pattern).expect("the pattern is valid"), plain))
});

/// The command that `text` ends by running. `file` holds the text, unless the entry does.
pub fn follow(
    text: &str,
    parameters: &[OsString],
    shell: &Command,
    file: Option<&Path>,
) -> Option<Command> {
    let mut script =
        Script { command: shell.running(Vec::new()), scope: shell.clone(), exports_all: false };
    let folder = parameters.first().map(|own| shell.absolute(own).with_file_name(""));
    script.scope.env.extend(folder.map(|it| (OWN_FOLDER.into(), shell.absolute(it).into())));
    script.run(text, parameters, file)?;
    Some(script.command).filter(|command| !command.words.is_empty())
}

struct Script {
    /// It has words once the last command has been reached.
    command: Command,
    /// With the variables that are not exported too.
    scope: Command,
    exports_all: bool,
}

struct Statement {
    assignments: Vec<(OsString, OsString)>,
    words: Vec<OsString>,
    is_redirected: bool,
    /// It only goes to standard error.
    is_message: bool,
}

impl Script {
    fn run(&mut self, text: &str, parameters: &[OsString], file: Option<&Path>) -> Option<()> {
        if let Some(file) = file {
            self.note_file(file, text)?;
        }
        let text = IDIOMS.iter().fold(text.to_owned(), |text, (usual, plain)| {
            usual.replace_all(&text, plain.as_str()).into_owned()
        });
        let mut ignore = |_: Step| {};
        let mut reader = Reader::new(text.as_bytes(), parameters, self.scope.clone(), &mut ignore);
        // Whether each open `if` holds, and whether `&&` or `||` passes over the next statement.
        let (mut conditions, mut status, mut is_skipped) = (Vec::new(), true, false);
        while !reader.rest().is_empty() {
            reader.scope = self.scope.clone();
            let is_run = !is_skipped && !conditions.contains(&false);
            let mut statement = reader.statement(is_run)?;
            match statement.words.first().and_then(|word| word.to_str()) {
                Some("if") => {
                    conditions.push(!is_run || self.test(statement.words.get(1..)?)?);
                    statement.words.clear();
                }
                Some("then") => _ = statement.words.remove(0),
                Some("fi") => {
                    conditions.pop()?;
                    statement.words.clear();
                }
                Some("else" | "elif") => return None,
                _ => {}
            }
            if is_run && !(statement.words.is_empty() && statement.assignments.is_empty()) {
                // Only running the server would tell what follows it.
                self.command.words.is_empty().then_some(())?;
                status = self.perform(statement, parameters)?;
            }
            (is_skipped, reader.at) = match reader.rest() {
                [b'&', b'&', ..] => (!status, reader.at + 2),
                [b'|', b'|', ..] if self.command.words.is_empty() => (status, reader.at + 2),
                [b';' | b'\n', ..] => (false, reader.at + 1),
                [] => break,
                _ => return None,
            };
        }
        conditions.is_empty().then_some(())
    }

    /// A file may be a stranger's, and must not hand the server a variable that is withheld.
    fn note_file(&mut self, file: &Path, text: &str) -> Option<()> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:\$\{?|export\s+)(\w+)\b(=?)").expect("the pattern is valid")
        });
        self.command.steering.push(files::real(file)?);
        let named =
            NAME.captures_iter(text).filter(|it| it[0].starts_with('$') || it[2].is_empty());
        let named = named
            .map(|found| found[1].to_owned())
            .filter(|name| !PUBLIC.split(' ').any(|it| it == name));
        let of_caller = Vec::from_iter(named.filter(|name| self.command.variable(name).is_some()));
        self.command.expanded.extend(of_caller);
        Some(())
    }

    /// Gives whether it succeeded.
    fn perform(&mut self, statement: Statement, parameters: &[OsString]) -> Option<bool> {
        let Statement { assignments, words, is_redirected, is_message } = statement;
        for (name, value) in &assignments {
            let is_exported =
                self.command.env.contains_key(name) || self.command.loaded.contains_key(name);
            self.set(name, value, self.exports_all || is_exported || !words.is_empty());
        }
        let Some((name, args)) = words.split_first() else { return Some(true) };
        let is_among = |list: &str| list.split_whitespace().any(|it| name == it);
        match (name.to_str()?, args) {
            ("[" | "[[" | "test", _) => return self.test(&words),
            ("cd", [folder]) => {
                // One that is missing now may be there when the server starts.
                let path = self.command.absolute(folder);
                self.command.cwd = files::real(&path).unwrap_or(path);
                self.scope.cwd.clone_from(&self.command.cwd);
            }
            ("set", _) => self.set_options(args)?,
            ("export", _) => {
                args.iter().for_each(|word| match words::assignment(word.as_bytes()) {
                    Some((name, value)) => self.set(name, value, true),
                    // One of the caller's is passed on, or not, by the policy.
                    None if self.command.env.contains_key(word) => {}
                    None => self
                        .scope
                        .env
                        .get(word)
                        .cloned()
                        .iter()
                        .for_each(|it| self.set(word, it, true)),
                })
            }
            ("." | "source", [file, rest @ ..]) => self.source(file, rest, parameters)?,
            ("mcpbox_export", [file]) => {
                let before = std::mem::replace(&mut self.exports_all, true);
                self.source(file, &[], parameters)?;
                self.exports_all = before;
            }
            ("nvm", [verb, rest @ ..]) if verb == "use" => {
                let version = rest.iter().filter_map(|it| it.to_str()).find(|it| *it != "--silent");
                self.search_first(&managers::nvm_use(version, &self.scope)?);
            }
            ("echo" | "printf", _) if is_message => {}
            _ if is_redirected || is_among(BUILT_INS) || is_among(KEYWORDS) => return None,
            ("exec", [first, ..]) if !first.as_bytes().starts_with(b"-") => {
                self.command.words = args.into()
            }
            ("exec" | "cd" | "nvm" | "." | "source", _) => return None,
            _ => self.command.words = words,
        }
        Some(true)
    }

    fn set(&mut self, name: &OsStr, value: &OsStr, is_exported: bool) {
        self.scope.env.insert(name.into(), value.into());
        if is_exported {
            self.command.load(name, value);
        }
    }

    fn search_first(&mut self, folder: &Path) {
        self.command.search_first(folder.into());
        self.scope.search_first(folder.into());
    }

    fn set_options(&mut self, words: &[OsString]) -> Option<()> {
        let mut turns_on = true;
        for word in words {
            match word.as_bytes() {
                [sign @ (b'-' | b'+'), letters @ ..]
                    if letters.iter().all(|it| b"aeuxo".contains(it)) =>
                {
                    turns_on = *sign == b'-';
                    self.exports_all =
                        if letters.contains(&b'a') { turns_on } else { self.exports_all };
                }
                b"allexport" => self.exports_all = turns_on,
                b"pipefail" | b"errexit" | b"nounset" => {}
                _ => return None,
            }
        }
        Some(())
    }

    fn test(&self, words: &[OsString]) -> Option<bool> {
        let words = Vec::from_iter(words.iter().map(|word| word.to_str().unwrap_or_default()));
        let (["[" | "[[", rest @ .., "]" | "]]"] | ["test", rest @ ..]) = &words[..] else {
            return None;
        };
        let (is_negated, rest) =
            rest.strip_prefix(&["!"]).map_or((false, rest), |rest| (true, rest));
        let [option, path] = rest else { return None };
        let found = self.scope.absolute(path).metadata();
        let holds = match *option {
            "-n" => !path.is_empty(),
            "-z" => path.is_empty(),
            "-e" | "-r" => found.is_ok(),
            "-f" => found.is_ok_and(|it| it.is_file()),
            "-d" => found.is_ok_and(|it| it.is_dir()),
            "-s" => found.is_ok_and(|it| it.len() > 0),
            _ => return None,
        };
        Some(holds != is_negated)
    }

    fn source(&mut self, file: &OsStr, args: &[OsString], parameters: &[OsString]) -> Option<()> {
        let file = self.scope.absolute(file);
        let folder = file.parent().filter(|_| file.is_file())?;
        match files::name(&file) {
            "nvm.sh" => {
                self.set("NVM_DIR".as_ref(), folder.as_ref(), false);
                let default = args.is_empty().then(|| managers::nvm_default(&self.scope)).flatten();
                default.inspect(|bin| self.search_first(bin));
            }
            "bash_completion" => {}
            "activate" if folder.with_file_name("pyvenv.cfg").is_file() => {
                self.search_first(folder);
                self.set("VIRTUAL_ENV".as_ref(), folder.parent()?.as_ref(), true);
            }
            // A link could lead to any other file of the user's.
            _ if is_env_file(&file) && !file.is_symlink() && self.command.steering.len() < 16 => {
                self.run(&files::text(&file)?, parameters, Some(&file))?;
                self.command.words.is_empty().then_some(())?;
            }
            _ => return None,
        }
        Some(())
    }
}

impl Reader<'_> {
    /// `None` if one that `is_run` has a word that only running it would give.
    fn statement(&mut self, is_run: bool) -> Option<Statement> {
        let (start, mut assignments, mut words) = (self.at, Vec::new(), Vec::<OsString>::new());
        let arrows = |text: &[u8]| text.iter().filter(|byte| b"<>".contains(byte)).count();
        let (mut in_words, mut end) = (0, start);
        while let Some((written, fields)) = self.next_word(false) {
            (in_words, end) = (in_words + arrows(written), self.at);
            let has =
                |text: &[u8], part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
            let is_assignment = words::assignment(written).is_some();
            let is_pattern =
                !is_assignment && !has(written, "\"") && !has(written, "'") && has(written, "*");
            let is_unknown = |field: &Vec<u8>| {
                has(field, words::UNKNOWN) || (has(written, ":-") && has(field, "$"))
            };
            if is_run && (is_pattern || fields.iter().any(is_unknown)) {
                return None;
            }
            match words::assignment(&fields.join(&b' ')) {
                Some((name, value)) if is_assignment && words.iter().all(|it| it == "then") => {
                    assignments.push((name.into(), value.into()));
                }
                _ if written == b"\"$@\"" => words.extend(self.parameters.iter().skip(1).cloned()),
                _ => words.extend(fields.into_iter().map(OsString::from_vec)),
            }
        }
        // What follows the last word may be a redirection, and then a comment.
        let after = self.line[end..self.at].split(|&byte| byte == b'#').next().unwrap_or_default();
        let is_redirected = arrows(&self.line[start..end]) + arrows(after) > in_words;
        let written = [&self.line[start..end], after].concat();
        let is_message =
            arrows(&written) == in_words + 1 && memchr::memmem::find(&written, b">&2").is_some();
        let statement = Statement { assignments, words, is_redirected, is_message };
        self.here_documents.is_empty().then_some(statement)
    }
}
