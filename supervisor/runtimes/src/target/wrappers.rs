//! Programs that go on to run the rest of their command line, here or in a container.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::super::command::Command;
use super::super::container::{Line, is_engine};
use super::super::launcher::Options;
use super::names::among;

/// The names, the verbs, the options that take a value, and how many operands precede the command.
const WRAPPERS: [(&str, &str, &str, usize); 16] = [
    ("nohup setsid tini dumb-init", "", "", 0),
    ("timeout", "", "-s --signal -k --kill-after", 1),
    ("nice", "", "-n --adjustment", 0),
    ("ionice", "", "-c --class -n --classdata", 0),
    ("stdbuf", "", "-i -o -e --input --output --error", 0),
    ("time", "", "-f --format -o --output", 0),
    ("taskset gosu su-exec", "", "", 1),
    ("sudo doas", "", "-u --user -g --group -D --chdir -C -p -T", 0),
    ("dotenv", "", "-e -f -v", 0),
    ("poetry pipenv pdm hatch rye pixi", "run", "-C --directory -P -p --project -e", 0),
    ("conda mamba micromamba", "run", "-n --name -p --prefix --cwd", 0),
    ("op doppler infisical dotenvx", "run", "-f -p -c --env-file --project --config --env", 0),
    ("bundle asdf pyenv", "exec", "", 0),
    ("pnpm yarn", "exec", "-C --dir --cwd -F --filter", 0),
    ("direnv", "exec", "", 1),
    ("mise", "exec x", "-C --cd", 0),
];

pub fn is_known(name: &str) -> bool {
    is_engine(name) || WRAPPERS.iter().any(|(names, ..)| among(names, name))
}

/// Where the command starts that a wrapper such as `timeout` or `poetry run` goes on to run.
pub fn inner_start(command: &Command) -> Option<usize> {
    let known = WRAPPERS.iter().find(|(names, ..)| among(names, command.name()));
    let (_, verbs, with_value, operands) = *known?;
    let mut rest = Options::default().read(&command.words[1..], with_value);
    if !verbs.is_empty() {
        let (_, after) = rest.split_first().filter(|(verb, _)| is_among(verbs, verb))?;
        rest = Options::default().read(after, with_value);
    }
    let mut skipped = operands;
    match command.name() {
        "mise" => skipped = rest.iter().position(|word| word == "--").map_or(0, |at| at + 1),
        "sudo" => skipped = rest.iter().take_while(|word| word.as_bytes().contains(&b'=')).count(),
        _ => {}
    }
    (skipped < rest.len()).then(|| command.words.len() - rest.len() + skipped)
}

pub struct Container {
    /// Without its tag. `None` if the command replaces the image's own program.
    pub image: Option<String>,
    pub words: Vec<OsString>,
}

/// Reads `docker run`, `docker exec` and their kin.
pub fn container(command: &Command) -> Option<Container> {
    let line = Line::of(command)?;
    let (entry_point, image) = (line.last(&["--entrypoint"]), line.image.split('@').next()?);
    let untagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let image = untagged.map_or(image, |(image, _)| image).to_owned();
    Some(Container {
        image: (line.is_run && entry_point.is_none()).then_some(image),
        words: entry_point.map(Into::into).into_iter().chain(line.args).collect(),
    })
}

fn is_among(list: &str, word: &OsString) -> bool {
    word.to_str().is_some_and(|word| among(list, word))
}
