//! Describes the package, file or program at the end of a command.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::super::command::Command;
use super::super::launcher::Source;
use super::super::{files, lookup};
use super::{Target, is_runner, names};

pub fn in_package(package: &Source, args: &[OsString]) -> Target {
    Target {
        names: vec![package.name.clone()],
        label: package.place.is_none().then(|| package.name.clone()),
        keys: vec![package.place.as_ref().unwrap_or(&package.name).into()],
        args: args.to_vec(),
        ..Target::default()
    }
}

pub fn in_file(path: &Path, args: &[OsString]) -> Target {
    let real = files::real(path).unwrap_or_else(|| path.to_owned());
    let package = names::npm_package(&real);
    let mut names = names::of_file(path);
    if real != path {
        names.extend(names::of_file(&real));
    }
    let command_name = Some(files::name(path)).filter(|name| !name.contains('.'));
    let own = command_name.filter(|name| names::is_server(name)).map(str::to_owned);
    let mut keys = vec![real.into()];
    keys.extend(package.as_deref().into_iter().chain(command_name).map(OsString::from));
    Target { names, label: package.or(own), keys, args: args.to_vec(), ..Target::default() }
}

pub fn program(command: &Command) -> Target {
    let word = &command.words[0];
    let is_bare = !word.as_bytes().contains(&b'/') && !names::is_source(word.as_ref());
    // A launcher with a verb of its own is known by its name, wherever it is installed.
    let path = match lookup::find(word, command) {
        _ if is_runner(command.name()) => return whole(command),
        Ok(path) => path,
        Err(_) if is_bare => Path::new("/").join(word),
        Err(_) => command.absolute(word),
    };
    let mut target = in_file(&path, &command.words[1..]);
    target.keys.splice(0..0, is_bare.then(|| word.clone()));
    Target { is_program: true, ..target }
}

/// A command that only its whole line tells from others.
pub fn whole(command: &Command) -> Target {
    let (keys, args) = (vec![command.name().into()], command.words[1..].to_vec());
    Target { keys, args, is_program: true, ..Target::default() }
}
