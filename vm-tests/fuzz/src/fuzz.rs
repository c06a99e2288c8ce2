//! One program for every target, so that mcpbox is instrumented once.
//!
//! `MCPBOX_FUZZ_TARGET` names the target; without it, the names are printed. `MCPBOX_FUZZ_FOLDER`
//! is an empty folder, which gets the target's seeds in `seeds` and its files in `files`.

#![no_main]

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs, process};

use mcpbox::fuzz::{TARGETS, Target};

static CHOSEN: OnceLock<(&Target, PathBuf)> = OnceLock::new();

fn choose() -> (&'static Target, PathBuf) {
    let Ok(name) = env::var("MCPBOX_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    let target = TARGETS.iter().find(|target| target.name == name).expect("a target's name");
    let folder = PathBuf::from(env::var_os("MCPBOX_FUZZ_FOLDER").expect("MCPBOX_FUZZ_FOLDER"));
    let (seeds, files) = (folder.join("seeds"), folder.join("files"));
    [&seeds, &files].into_iter().try_for_each(fs::create_dir_all).expect("a writable folder");
    for (index, seed) in (target.seeds)(&files).into_iter().enumerate() {
        fs::write(seeds.join(index.to_string()), seed).expect("a writable folder");
    }
    (target, files)
}

libfuzzer_sys::fuzz_target!(init: { CHOSEN.get_or_init(choose); }, |input: &[u8]| {
    let (target, files) = CHOSEN.get_or_init(choose);
    (target.run)(input, files);
});
