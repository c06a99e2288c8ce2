//! A server's command line, with NUL between its words. Nothing is run.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mcpbox_base::text::printable;
use mcpbox_runtimes::{Invocation, Private, discover, identify};

use super::{Target, inputs};

pub const COMMAND: Target = Target { name: "command", seeds, run };

fn seeds(folder: &Path) -> Vec<Vec<u8>> {
    fs::create_dir_all(folder.join("bin")).unwrap();
    for name in ["node", "python3", "npx", "npm", "uvx", "uv", "sh", "env", "deno", "java"] {
        let program = folder.join("bin").join(name);
        fs::write(&program, b"\x7fELF").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    }
    for script in ["s.js", "s.py"] {
        fs::write(folder.join(script), "").unwrap();
    }
    let commands = [
        "npx|-y|--package=@a/b@1.2|--|b|./bin",
        "npm|exec|--yes|a@latest",
        "uvx|--from|a[b]==1.0|--with|c>=2|--python|3.12|a|--root=~/bin",
        "uv|--directory|bin|run|--no-sync|s.py",
        "uv|tool|run|a@1",
        "env|-i|-u|B|A=1|node|--require|./s.js|s.js|bin",
        "sh|-c|cd bin && A='b c' exec python3 -u -m a.b \"$HOME\"",
        "python3|-X|utf8|s.py",
        "deno|run|-A|s.js",
        "java|-jar|s.jar",
    ];
    inputs(commands.map(|command| command.replace('|', "\0")))
}

/// The paths that are looked at must stay in the target's folder.
pub(super) fn leaves_folder(input: &[u8]) -> bool {
    let leaves = |pair: &[u8]| {
        pair == b".."
            || pair[1] == b'/' && !pair[0].is_ascii_alphanumeric() && !b".~".contains(&pair[0])
    };
    input.starts_with(b"/") || input.windows(2).any(leaves)
}

fn run(input: &[u8], folder: &Path) {
    if leaves_folder(input) {
        return;
    }
    let words = input.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
    let env = [("PATH".into(), folder.join("bin").into()), ("HOME".into(), folder.into())];
    let (cwd, home) = (folder.to_owned(), folder.to_owned());
    let invocation = Invocation { command: words.collect(), cwd, env: env.into(), home };

    if let Ok(identity) = identify(&invocation, None) {
        for name in [&identity.id, &identity.key] {
            assert!(name.starts_with(char::is_alphanumeric) && name.len() < 255, "{name:?}");
            assert!(!name.contains("__") && !name.contains(['/', '\0']), "{name:?}");
        }
        assert!(identity.path_args.iter().all(|path| path.is_absolute()), "{identity:?}");
    }
    let [home, launcher, tmp] = ["home", "launcher", "tmp"].map(|name| folder.join(name));
    match discover(&invocation, &Private { home, launcher, tmp, is_trial: false }) {
        Ok(runtime) => {
            for path in runtime.read.iter().chain(&runtime.exec).chain([&runtime.program]) {
                assert!(path.is_absolute() && path.parent().is_some(), "granted: {path:?}");
            }
        }
        Err(error) => assert_eq!(printable(&error.to_string()), error.to_string()),
    }
}
