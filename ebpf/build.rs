//! Compiles the C probes into two objects, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    match compile() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn compile() -> Result<(), String> {
    println!("cargo::rerun-if-changed=probes");
    println!("cargo::rerun-if-env-changed=CLANG");
    let arch = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if !["x86_64", "aarch64"].contains(&&*arch) {
        return Err("mcpbox's eBPF probes support only x86-64 and arm64".into());
    }
    let table = format!("-DARCH=\"arch/{arch}.h\"");
    let clang = PathBuf::from(env::var_os("CLANG").unwrap_or("clang".into()));
    Command::new(&clang).arg("--version").output().map_err(|error| {
        format!(
            "cannot run `{}`: {error}. The eBPF probes need clang 14 or later: install it \
             (`sudo apt-get install clang`, `sudo dnf install clang`), or set CLANG to its path.",
            clang.display()
        )
    })?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    ["recorder", "gate"].into_iter().try_for_each(|name| {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("probes/{name}.bpf.c"))
            .obj(out.join(format!("{name}.bpf.o")))
            .clang(&clang)
            // v3 has the atomic exchange.
            .clang_args(["-mcpu=v3", "-Wall", &table])
            .build()
            .map_err(|error| format!("{error:#}"))
    })
}
