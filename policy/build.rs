//! Lists the files of the catalog, so that adding a server takes no code.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=catalog");
    let mut rows = Vec::new();
    for entry in fs::read_dir(fs::canonicalize("catalog")?)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|it| it.to_str()?.strip_suffix(".toml"));
        rows.extend(name.map(|name| format!("({name:?}, include_str!({path:?}))")));
    }
    rows.sort();
    let table = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("catalog.rs");
    fs::write(table, format!("&[{}]", rows.join(",")))
}
