//! The servers that are timed, and the call that each gets.

use std::ffi::OsString;

use mcpbox_testkit::{Value, World, json, servers};

/// Every result has this in it.
pub const TEXT: &str = "The quick brown fox jumps over the";
pub const FILE: &str = "project/a.txt";

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Echo,
    Filesystem,
    LargeResult,
    /// Of these, only the start is timed.
    Python,
    Npx,
    Uvx,
}

impl Workload {
    pub fn server_name(self) -> &'static str {
        match self {
            Self::Echo | Self::LargeResult => "a native echo server",
            Self::Filesystem => "the real filesystem server (Node.js)",
            Self::Python => "the real time server (Python)",
            Self::Npx => "the filesystem server under a warm `npx -y`",
            Self::Uvx => "the time server under a warm `uvx`",
        }
    }

    pub fn server(self, world: &World) -> Vec<OsString> {
        match self {
            Self::Echo | Self::LargeResult => vec![world.fixture.clone().into(), "--echo".into()],
            Self::Filesystem => {
                world.write(FILE, TEXT);
                vec![servers::filesystem().into(), world.project.clone().into()]
            }
            Self::Python => vec![servers::installed("python/bin/mcp-server-time").into()],
            Self::Npx => ["npx", "-y", servers::FILESYSTEM, "."].map(Into::into).into(),
            Self::Uvx => {
                ["uvx", "--with", servers::PYTHON_SDK, servers::TIME].map(Into::into).into()
            }
        }
    }

    /// The tool and its arguments.
    pub fn call(self, world: &World) -> (&'static str, Value) {
        match self {
            Self::Filesystem => ("read_text_file", json!({ "path": world.path(FILE) })),
            Self::LargeResult => ("echo", json!({ "bytes": 10 << 20 })),
            _ => ("echo", json!({ "text": TEXT })),
        }
    }
}

pub fn request(id: usize, method: &str, params: &Value) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string() + "\n"
}
