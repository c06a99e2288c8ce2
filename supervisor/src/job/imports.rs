//! Tells from a script's imports whether it is an MCP server.
//!
//! Agents and tests import the SDKs too, and confining one would break the job. So what is less
//! than certain counts only if another process of the job feeds the script's input.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

/// A larger file is a bundle, which holds every part of an SDK whatever it does.
const MAX_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 32;

const PYTHON_SDK: &str = r"(?m)^\s*(from|import)\s+(fast)?mcp\b";
const PYTHON_SERVER: &str = r"(?mx)
    ^\s* (from|import) \s+ (fast)?mcp\.server\b
  | ^\s* from \s+ (fast)?mcp \s+ import \s+ (\([^)]*|.*) \b(server|stdio_server|FastMCP)\b
  | \b fastmcp\.FastMCP\b";
const NODE_SDK: &str = r#"\b(from|import|require)\s*\(?\s*["'](npm:)?@modelcontextprotocol/"#;
const NODE_SERVER: &str = r#"(?x) \b(from|import|require) \s*\(?\s* ["'] (npm:)?
    (@modelcontextprotocol/ (sdk(@[^/"']+)?/)? server | fastmcp | mcp-framework) ["'/@]"#;
const CLIENT: &str = r"(?mx)
    \b(fast)?mcp\.[cC]lient | @modelcontextprotocol/ (sdk[^/]*/)? client
  | ^\s* from \s+ (fast)?mcp \s+ import \s+ (\([^)]*|.*) \b(Client|ClientSession)\b
  | StdioServerParameters | stdio_client | MCPClient | MCPServerStdio | mcp[-_]adapters";
const STDIO: &str = r#"(?i)stdio_server|StdioServerTransport|run_stdio|["']stdio["']|\.run\(\)"#;
const HTTP: &str = r#"(?ix)
    transport(Type)? \s*[=:]\s* ["'] (sse|http|streamable) | \.run\( \s* ["'] (sse|http|streamable)
  | (sse|http)_app\b | (SSE|HTTP)ServerTransport | StreamableHTTPSessionManager"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Http,
}

pub struct Script<'a> {
    pub file: &'a Path,
    pub args: &'a [OsString],
    pub cwd: &'a Path,
    /// It is named like a test or a build step.
    pub is_chore: bool,
    /// Its input comes from within the job.
    pub is_fed: bool,
}

impl Script<'_> {
    /// How it serves, if it is a server.
    pub fn transport(&self) -> Option<Transport> {
        let code = Code::read(self.file)?;
        // An installed tool may serve under one subcommand, and do other work under the rest.
        let is_installed = self.file.iter().any(|part| {
            ["node_modules", "site-packages", "dist-packages"].iter().any(|name| part == *name)
        });
        let mut signs = Signs::of(&code.text);
        if !(signs.server && !signs.client && !self.is_chore && !is_installed) {
            if !self.is_fed {
                return None;
            }
            if !is_installed {
                signs = Signs::of(&self.with_own_modules(code));
            }
            let serves = if signs.client { signs.server && signs.stdio } else { signs.sdk };
            serves.then_some(())?;
        }
        let asks_for_http = self.args.iter().filter_map(|word| word.to_str()).any(|word| {
            let mut parts = word.split(['-', '=']);
            parts.any(|part| matches!(part, "http" | "sse" | "port"))
        });
        let is_http = signs.http && (asks_for_http || !signs.stdio);
        Some(if is_http { Transport::Http } else { Transport::Stdio })
    }

    /// Its text, and that of the project's modules which it imports, the nearest first.
    fn with_own_modules(&self, entry: Code) -> String {
        let roots = [self.file.parent().unwrap_or(self.cwd), self.cwd];
        let (mut read, mut at) = (vec![entry], 0);
        while let Some(code) = read.get(at) {
            for file in code.imported(roots).into_iter().flat_map(fs::canonicalize) {
                if read.len() < MAX_FILES && !read.iter().any(|code| code.file == file) {
                    read.extend(Code::read(&file));
                }
            }
            at += 1;
        }
        read.into_iter().map(|code| code.text + "\n").collect()
    }
}

#[derive(Default)]
struct Signs {
    sdk: bool,
    server: bool,
    client: bool,
    stdio: bool,
    http: bool,
}

impl Signs {
    fn of(text: &str) -> Self {
        static SIGNS: LazyLock<RegexSet> = LazyLock::new(|| {
            let all = [PYTHON_SDK, NODE_SDK, PYTHON_SERVER, NODE_SERVER, CLIENT, STDIO, HTTP];
            RegexSet::new(all).expect("the patterns are valid")
        });
        // Most jobs are then spared building the patterns.
        if !text.contains("mcp") && !text.contains("modelcontextprotocol") {
            return Self::default();
        }
        let found = SIGNS.matches(text);
        let [python, node, python_server, node_server, client, stdio, http] =
            std::array::from_fn(|at| found.matched(at));
        let server = python_server || node_server;
        Self { sdk: python || node || server, server, client, stdio, http }
    }
}

/// Python or JavaScript, without the comments and long strings, which may quote other code.
struct Code {
    file: PathBuf,
    is_python: bool,
    text: String,
}

impl Code {
    fn read(file: &Path) -> Option<Self> {
        static QUOTED_PYTHON: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?m)^[ \t]*#.*|"""(?s:.*?)"""|'''(?s:.*?)'''"#));
        static QUOTED_NODE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?m)^[ \t]*(//.*|/\*(?s:.*?)\*/)|`[^`]*`"));
        file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_BYTES)?;
        let (mut open, mut bytes) = (File::open(file).ok()?, Vec::new());
        (&mut open).take(128).read_to_end(&mut bytes).ok()?;
        let start = String::from_utf8_lossy(&bytes);
        let interpreter = start.strip_prefix("#!").and_then(|rest| rest.lines().next());
        let is_run_by = |names: &[&str]| {
            let mut words = interpreter.into_iter().flat_map(|line| line.split(['/', ' ']));
            words.any(|word| names.contains(&word.trim_end_matches(|c: char| !c.is_alphabetic())))
        };
        let is_python = match file.extension().and_then(|it| it.to_str()) {
            Some("py") => true,
            Some("js" | "mjs" | "cjs" | "ts" | "mts" | "cts") => false,
            _ if is_run_by(&["python", "uv"]) => true,
            _ if is_run_by(&["node", "deno", "bun", "tsx"]) => false,
            _ => return None,
        };
        open.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let whole = String::from_utf8_lossy(&bytes);
        let quoted = if is_python { &QUOTED_PYTHON } else { &QUOTED_NODE };
        let text = quoted.replace_all(whole.trim_start_matches('\u{feff}'), "").into_owned();
        Some(Self { file: file.into(), is_python, text })
    }

    /// Where its imports may lead. Python looks for an absolute one in `roots`.
    fn imported(&self, roots: [&Path; 2]) -> Vec<PathBuf> {
        static PYTHON: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?m)^\s*(?:from\s+(\.*)([\w.]*)\s+import[\s(]+(\w*)|import\s+()([\w.]+)())")
        });
        static NODE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"']+)"#));
        let folder = self.file.parent().unwrap_or(&self.file);
        let mut files = Vec::new();
        if self.is_python {
            for (_, [dots, module, name]) in PYTHON.captures_iter(&self.text).map(|it| it.extract())
            {
                let above = dots.len().checked_sub(1).and_then(|up| folder.ancestors().nth(up));
                for root in above.map_or(roots.to_vec(), |above| vec![above]) {
                    let module = root.join(module.replace('.', "/").trim_start_matches('/'));
                    let member = module.join(format!("{name}.py"));
                    files.extend([module.with_extension("py"), module.join("__init__.py"), member]);
                }
            }
        } else {
            for (_, [path]) in NODE.captures_iter(&self.text).map(|it| it.extract()) {
                let stem = path.trim_end_matches(".js");
                let endings = ["", ".js", ".ts", "/index.js", "/index.ts"];
                files.extend(endings.map(|ending| folder.join(format!("{stem}{ending}"))));
            }
        }
        files
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::Transport::{Http, Stdio};
    use super::*;

    const FAST: &str = "from mcp.server.fastmcp import FastMCP\n";
    const NODE: &str = "import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';\n";

    /// What the first file is when nothing feeds it, and when something does.
    fn judged(files: &[(&str, &str)], args: &[&str]) -> [Option<Transport>; 2] {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let (file, cwd) = (&folder.path().join(files[0].0), folder.path());
        let args = &Vec::from_iter(args.iter().map(OsString::from));
        [false, true].map(|is_fed| Script { file, args, cwd, is_chore: false, is_fed }.transport())
    }

    #[test]
    fn the_server_side_of_an_sdk_makes_a_server() {
        for file in [
            ("a.py", FAST),
            ("a.py", "\u{feff}import mcp.server.stdio\r\n"),
            ("a.py", "def main():\n    from fastmcp import (\n  Context,\n  FastMCP)"),
            ("a.py", "'''Use it with stdio_client.'''\nimport fastmcp\nfastmcp.FastMCP().run()"),
            ("a", "#!/usr/bin/env python3.12\nfrom mcp import server, types"),
            ("a.ts", NODE),
            ("a.cjs", r#"const { Server } = require("@modelcontextprotocol/sdk/server")"#),
            ("a.mjs", "await import('npm:@modelcontextprotocol/server@2')"),
        ] {
            assert_eq!(judged(&[file], &[]), [Some(Stdio); 2], "{file:?}");
        }
    }

    #[test]
    fn a_client_or_a_mention_makes_none() {
        for file in [
            ("a.py", "from mcp import ClientSession, types"),
            ("a.py", "from fastmcp import Client, FastMCP\nClient(FastMCP())"),
            ("a.py", &format!("# {FAST}source = '''\n{FAST}'''\nimport mcpbox")),
            ("a.js", "import { Client } from '@modelcontextprotocol/sdk/client/index.js'"),
            ("a.js", &format!("// {NODE}const source = `{NODE}`")),
            ("a", &format!("#!/bin/sh\ncat >a.py <<END\n{FAST}END")),
        ] {
            assert_eq!(judged(&[file], &[]), [None; 2], "{file:?}");
        }
        let agent = [("a.py", "import mcp.types\nimport b"), ("b.py", "import mcp.client.stdio")];
        assert_eq!(judged(&agent, &[]), [None; 2]);
    }

    #[test]
    fn a_doubtful_script_counts_once_it_is_fed() {
        let proxy = format!("{FAST}from mcp import ClientSession\nFastMCP().run()");
        let cycle = "from . import tools\nimport app";
        for files in [
            &[("a.py", "import mcp")][..],
            &[("a.py", &proxy)],
            &[("node_modules/a/cli.js", NODE)],
            &[("a.py", "from app import main"), ("app/__init__.py", cycle), ("app/tools.py", FAST)],
            &[("src/a.ts", "import { start } from '../lib/b.js'"), ("lib/b.ts", NODE)],
        ] {
            assert_eq!(judged(files, &[]), [None, Some(Stdio)], "{files:?}");
        }
    }

    #[test]
    fn the_arguments_choose_between_two_transports() {
        let http = format!("{FAST}app.run(transport='streamable-http')\n");
        assert_eq!(judged(&[("a.py", &http)], &[]), [Some(Http); 2]);
        let both = [("a.py", &*format!("{http}app.run()"))];
        assert_eq!(judged(&both, &["--verbose"]), [Some(Stdio); 2]);
        assert_eq!(judged(&both, &["--transport=streamable-http"]), [Some(Http); 2]);
        assert_eq!(judged(&[("a.py", FAST)], &["--port", "5432"]), [Some(Stdio); 2]);
    }
}
