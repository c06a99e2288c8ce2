//! What a binary needs: its loader, its libraries and the helpers in its prefix.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::abi::{DT_RPATH, DT_RUNPATH, DT_STRTAB, PT_DYNAMIC, PT_INTERP, PT_LOAD};
use elf::dynamic::DynamicTable;
use elf::endian::AnyEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};

use super::command::{Command, join_paths};
use super::entry::Language;
use super::{Runtime, code, files, system};

const STORES: [&str; 3] = ["/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew/Cellar"];
/// Files that show a folder to be the installation of a language or a package manager.
const PREFIX_MARKS: [&str; 5] =
    ["conda-meta", "include/node", "lib/node_modules/npm", "lib/ruby", "lib/modules"];
/// Not `etc`, where npm keeps credentials.
const PREFIX_PARTS: [&str; 11] = [
    "lib",
    "lib64",
    "libexec",
    "share",
    "include",
    "conf",
    "release",
    "ssl/cacert.pem",
    "ssl/openssl.cnf",
    "etc/gitconfig",
    "etc/php",
];

/// Grants a binary, given by its real path.
pub fn grant(binary: &Path, command: &Command, runtime: &mut Runtime) {
    runtime.exec.push(binary.to_owned());
    let prefix = binary.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    if let Some(prefix) = prefix {
        let helpers: &[&str] = match files::name(binary) {
            "git" => &["lib/git-core", "libexec/git-core"],
            "java" => &["lib/jspawnhelper"],
            _ => &[],
        };
        runtime.exec.extend(helpers.iter().filter_map(|part| files::unlinked(prefix, part)));
        if !system::covers(binary) && PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
            grant_prefix(prefix, command, runtime);
        }
    }
    grant_store(binary, runtime);
    grant_dotnet(binary, command, runtime);
    let Some(binary_file) = Elf::open(binary) else { return };
    let Some(loader) = binary_file.loader() else { return };
    runtime.exec.extend(files::real(&loader).filter(|loader| is_library(loader)));
    if system::covers(binary) {
        return;
    }

    let origin = binary.parent().unwrap_or(binary).to_string_lossy();
    let run_path = binary_file.run_path().unwrap_or_default();
    let run_path = run_path.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
    let folders = run_path.split(':').map(PathBuf::from).filter(|folder| folder.is_absolute());
    for folder in folders.filter_map(|folder| files::real(&folder)) {
        if !runtime.read.iter().chain(&runtime.exec).any(|granted| folder.starts_with(granted)) {
            grant_libraries(&folder, runtime);
        }
    }
}

/// Grants the parts of an installation that hold code. A shared prefix gives only its libraries.
pub fn grant_prefix(prefix: &Path, command: &Command, runtime: &mut Runtime) {
    // npm looks for it at each start, and it may hold a registry's token.
    runtime.quiet.push(prefix.join("etc/npmrc"));
    if !command.is_shared(prefix) {
        runtime.read.extend(PREFIX_PARTS.iter().filter_map(|part| files::unlinked(prefix, part)));
        // As `node` runs the `npm` beside it.
        runtime.exec.extend(
            ["bin", "libexec", "lib/node_modules/npm"]
                .iter()
                .filter_map(|part| files::unlinked(prefix, part)),
        );
    } else if let Some(lib) = files::unlinked(prefix, "lib") {
        runtime.read.extend(files::unlinked(&lib, "ruby"));
        grant_libraries(&lib, runtime);
    }
}

/// Nix and Homebrew put each package in a folder of its own, and a program's helpers in others.
fn grant_store(binary: &Path, runtime: &mut Runtime) {
    let is_store = |folder: &&Path| STORES.iter().any(|store| folder == &Path::new(store));
    runtime.exec.extend(binary.ancestors().find(is_store).map(Into::into));
}

/// `dotnet` lies at the top of its installation. A program of its own has a library of its name.
fn grant_dotnet(binary: &Path, command: &Command, runtime: &mut Runtime) {
    let library = binary.with_added_extension("dll");
    let root = if library.is_file() {
        code::grant_script(&library, Language::Script, command, runtime);
        command.path_variable("DOTNET_ROOT").and_then(|root| files::real(&root))
    } else {
        binary.parent().filter(|_| binary.ends_with("dotnet")).map(Into::into)
    };
    let root = root.filter(|root| root.join("host/fxr").is_dir());
    runtime.read.extend(root.iter().flat_map(|it| ["host", "shared"].map(|part| it.join(part))));
}

/// The gems that the user has installed.
pub fn grant_gems(command: &Command, runtime: &mut Runtime) {
    let usual = [".gem/ruby", ".local/share/gem/ruby"].map(|it| command.home.join(it));
    let own = usual.iter().flat_map(|it| files::entries(it)).map(|(folder, _)| folder);
    let mut folders = Vec::from_iter(
        own.chain(command.path_list("GEM_HOME")).chain(command.path_list("GEM_PATH")),
    );
    folders.retain(|folder| folder.join("specifications").is_dir());
    let parts = ["gems", "specifications", "extensions"];
    runtime.read.extend(
        folders.iter().flat_map(|it| parts.map(|part| files::unlinked(it, part))).flatten(),
    );
    if !folders.is_empty() {
        // Its home is private, and an ending separator keeps Ruby's own folders.
        let mut path = join_paths(folders);
        path.push(":");
        runtime.env.insert("GEM_PATH".into(), path);
    }
}

fn grant_libraries(folder: &Path, runtime: &mut Runtime) {
    if !system::covers(folder) {
        let found = files::entries(folder).into_iter().filter(|(_, kind)| kind.is_file());
        runtime.read.extend(found.map(|(path, _)| path).filter(|path| is_library(path)));
    }
}

fn is_library(path: &Path) -> bool {
    files::name(path).contains(".so") && files::is_elf(path)
}

/// Reads only the program headers and what they point to: node is a hundred megabytes.
struct Elf {
    file: File,
    header: FileHeader<AnyEndian>,
    segments: Vec<ProgramHeader>,
}

impl Elf {
    fn open(path: &Path) -> Option<Self> {
        let file = files::open(path)?;
        let start = read_at(&file, 0, 64)?;
        let ident = parse_ident::<AnyEndian>(start.get(..16)?).ok()?;
        let header = FileHeader::parse_tail(ident, start.get(16..)?).ok()?;
        let size = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        let table = read_at(&file, header.e_phoff, size)?;
        let segments = SegmentTable::new(header.endianness, header.class, &table).iter().collect();
        Some(Self { file, header, segments })
    }

    fn segment(&self, kind: u32) -> Option<Vec<u8>> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        read_at(&self.file, segment.p_offset, segment.p_filesz)
    }

    fn loader(&self) -> Option<PathBuf> {
        Some(OsStr::from_bytes(until_nul(&self.segment(PT_INTERP)?)).into())
    }

    fn run_path(&self) -> Option<String> {
        let bytes = self.segment(PT_DYNAMIC)?;
        let table = DynamicTable::new(self.header.endianness, self.header.class, &bytes);
        let value = |tag| table.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val());
        let address = value(DT_STRTAB)?.checked_add(value(DT_RUNPATH).or(value(DT_RPATH))?)?;
        let mut loaded = self.segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        let offset = loaded.find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr).filter(|at| *at < segment.p_filesz);
            segment.p_offset.checked_add(within?)
        })?;
        Some(String::from_utf8_lossy(until_nul(&read_at(&self.file, offset, 4096)?)).into_owned())
    }
}

fn read_at(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size.min(1 << 16) as usize];
    let read = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(read);
    Some(bytes)
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
