//! A project's own code folder, less the secrets and the data that lie in it.

use std::path::{Path, PathBuf};

use super::entry::Language;
use super::names::{is_in, words};
use super::{Runtime, files};

const SECRET_EXTENSIONS: &str =
    "env pem key p8 p12 pfx ppk jks keystore kdbx gpg age keytab ovpn tfstate tfvars secret token";
const DATA_EXTENSIONS: &str = "
    db db3 s3db sqlite sqlite3 duckdb ddb mdb ldb rdb aof wal shm journal csv tsv jsonl ndjson
    parquet xls xlsx pkl pickle log bak dump har";

/// Formats that hold anything, so that the rest of the name decides.
const PLAIN_EXTENSIONS: &str =
    "json json5 jsonc yaml yml toml ini cfg conf properties txt xml sql dat";
const TELLING_WORDS: &str = "
    secret secrets credential credentials creds token tokens password passwords passwd key keys
    apikey auth oauth cookie cookies session sessions private account serviceaccount adminsdk env
    rsa dsa ecdsa ed25519 kubeconfig htpasswd db database data memory history backup dump";
/// A file with one of these in its name describes such a file, and is none.
const DESCRIPTIONS: &str = "schema example sample template";

/// Only code is granted in these.
const DATA_FOLDERS: &str =
    "secret secrets credentials keys certs private data logs uploads backup backups storage";
/// The hidden folders that builds write code to.
const BUILT: &str = ".next .nuxt .output .prisma .vite .libs .well-known";
const INSTALLED: &str = "node_modules site-packages";

/// A folder with more files than this, and nothing to withhold, is granted whole. A smaller one is
/// granted file by file, so that a secret which is put there later stays closed too.
const MAX_FILES: usize = 256;
const MAX_VISITED: usize = 100_000;
const MAX_DEPTH: usize = 32;

/// Grants what a real folder holds, but for secret and data names. No link is followed.
pub fn grant(folder: &Path, runtime: &mut Runtime) {
    if folder.is_dir() {
        Search { runtime, visited: 0 }.folder(folder, 0, false);
    }
}

struct Search<'a> {
    runtime: &'a mut Runtime,
    visited: usize,
}

impl Search<'_> {
    /// Returns whether all of it was granted.
    fn folder(&mut self, folder: &Path, depth: usize, holds_data: bool) -> bool {
        if depth > MAX_DEPTH || self.visited > MAX_VISITED {
            return false;
        }
        let start = (self.runtime.read.len(), self.runtime.list.len());
        let entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().collect();
        self.visited += entries.len();
        let mut is_whole = !holds_data;
        for entry in entries {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { return false };
            is_whole &= match kind.is_dir() {
                true => self.subfolder(path, depth + 1, holds_data),
                // What a link leads to is granted, or not, where it really is.
                false => kind.is_symlink() || self.file(path, holds_data),
            };
        }
        if is_whole && self.runtime.read.len() - start.0 > MAX_FILES {
            self.runtime.read.truncate(start.0);
            self.runtime.list.truncate(start.1);
            self.runtime.read.push(folder.into());
        } else {
            self.runtime.list.push(folder.into());
        }
        is_whole
    }

    fn subfolder(&mut self, path: PathBuf, depth: usize, holds_data: bool) -> bool {
        let name = files::name(&path);
        if is_in(INSTALLED, name) {
            self.runtime.read.push(path);
            return true;
        }
        (!name.starts_with('.') || is_in(BUILT, name))
            && self.folder(&path, depth, holds_data || is_in(DATA_FOLDERS, name))
    }

    fn file(&mut self, path: PathBuf, holds_data: bool) -> bool {
        let is_granted = is_code(&path) || !(holds_data || is_secret_or_data(&path));
        self.runtime.read.extend(is_granted.then_some(path));
        is_granted
    }
}

fn is_code(file: &Path) -> bool {
    use Language::{Java, JavaScript, Python, Ruby, Script};
    [JavaScript, Python, Ruby, Java, Script].iter().any(|language| language.loads(file))
}

fn is_secret_or_data(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let words = words(&name);
    let has = |list: &str| words.iter().any(|word| is_in(list, word));
    // All of them, for `notes.db-wal`, `prod.env.local` and `rows.csv.gz`.
    let extensions = name.split_once('.').map_or("", |(_, extensions)| extensions);
    let has_extension = |list: &str| extensions.split(['.', '-', '~']).any(|it| is_in(list, it));
    let is_plain = extensions.is_empty() || has_extension(PLAIN_EXTENSIONS);
    let starts_like_one = || {
        let start = files::head(file, 16).unwrap_or_default();
        start == b"SQLite format 3\0" || start.starts_with(b"-----BEGIN ")
    };
    name.starts_with('.')
        || has_extension(SECRET_EXTENSIONS)
        || has_extension(DATA_EXTENSIONS)
        || (is_plain && has(TELLING_WORDS) && !has(DESCRIPTIONS))
        || (extensions.is_empty() && starts_like_one())
}
