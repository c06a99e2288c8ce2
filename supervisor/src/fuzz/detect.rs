//! A shell's line, and a command with NUL between its words. Nothing is run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mcpbox_runtimes::{Command, Invocation, identify};

use super::{Target, command, inputs};
use crate::clients::detect::Detector;
use crate::clients::shim::Router;

pub const DETECT: Target = Target { name: "detect", seeds, run };

fn seeds(_: &Path) -> Vec<Vec<u8>> {
    inputs([
        "cd a && A='b c' exec npx -y @a/mcp@1 \"$HOME\" 2>&1 | tee ${L:-log}",
        "export B=$(which a-mcp); case $B in a|b) $B;; esac # c",
        "cat <<-E\nmcp-server-a\nE\nf() { (timeout 5 uvx --from a b-mcp) & }; [[ a && b ]]",
        "for a in `b-mcp` $((1)); do eval 'sh -c \"python3 -m mcp_server_a\"' \"$@\"; done",
        "docker\0run\0-ie\0A\0--entrypoint=sh\0mcp/a:1\0-c\0a-mcp",
        "env\0A=1\0deno\0run\0-A\0npm:@a/mcp-server@1/b",
        "bash\0-euo\0pipefail\0-c\0exec \"$0\" $@\0pnpm\0dlx\0a-mcp",
        "uv\0--directory\0a-mcp\0run\0fastmcp\0run\0server.py:app",
    ])
}

fn run(input: &[u8], folder: &Path) {
    if command::leaves_folder(input) {
        return;
    }
    let words: Vec<OsString> =
        input.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).into()).collect();
    let env = [("PATH".into(), folder.into()), ("HOME".into(), folder.into())].into();
    let direct =
        Invocation { command: words.clone(), cwd: folder.into(), env, home: folder.into() };
    let command = [vec!["sh".into(), "-c".into(), "--".into()], words.clone()].concat();
    let in_shell = Invocation { command, ..direct.clone() };

    let detect = |invocation: &Invocation| {
        let server = Detector::default().detect(invocation)?;
        assert!(server.id.starts_with(char::is_alphanumeric) && !server.id.contains('/'));
        assert!(identify(invocation, None).map_or(true, |identity| identity.id == server.id));
        Some(server)
    };
    detect(&direct);
    let router = Router::new(Detector::default(), folder.into(), Vec::new()).unwrap();
    let rewritten = router.rewrite(&words[0], &words[1..], &Command::as_given(&in_shell));
    assert!(detect(&in_shell).is_none() || rewritten != words[0], "a server is left as it was");
    let mut rest = rewritten.as_bytes().iter();
    assert!(words[0].as_bytes().iter().all(|byte| rest.any(|kept| kept == byte)), "{rewritten:?}");
}
