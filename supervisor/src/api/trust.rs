//! Makes a server's runtimes trust the interceptor's authority, beside all that they trusted.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mcpbox_runtimes::CERTIFICATE_FILES;
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempPath;

/// Where distributions keep all of the system's roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// It adds to the roots that Node.js has, where the other variables replace them.
const EXTRA: &str = "NODE_EXTRA_CA_CERTS";
const JAVA: &str = "JAVA_TOOL_OPTIONS";

/// Gives the roots that an API is verified with: the system's, and those that the variables named.
/// The files that it writes go into `written`.
pub fn add(
    authority: &[u8],
    (folder, shown): (&Path, &Path),
    env: &mut BTreeMap<OsString, OsString>,
    written: &mut Vec<TempPath>,
) -> io::Result<Vec<Vec<u8>>> {
    let named = |name: &str| env.get(OsStr::new(name));
    let folders_named = named("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    let in_folders = folders_named.flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
    let system = SYSTEM_BUNDLES.map(PathBuf::from).into_iter().find(|path| path.is_file());
    let users = CERTIFICATE_FILES.into_iter().filter_map(named).map(PathBuf::from);
    let roots = read(system.into_iter().chain(users).chain(in_folders));
    let with_authority = |roots: &[Vec<u8>]| [&[authority.into()], roots].concat();
    let (all, extra) =
        (with_authority(&roots), with_authority(&read(named(EXTRA).map(PathBuf::from))));

    // The server may have put anything in this folder, so each file is a new one.
    let mut write = |ending: &str, bytes: Vec<u8>| {
        let mut file =
            tempfile::Builder::new().prefix(".roots-").suffix(ending).tempfile_in(folder)?;
        file.write_all(&bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        let path = shown.join(file.path().file_name().unwrap_or_default());
        written.push(file.into_temp_path());
        io::Result::Ok(path)
    };
    let bundle = write(".pem", as_pem(&all))?;
    env.extend(CERTIFICATE_FILES.map(|name| (name.into(), bundle.clone().into())));
    env.insert(EXTRA.into(), write(".pem", as_pem(&extra))?.into());
    let store = write(".jks", as_java_store(&all))?;
    let own = env.remove(OsStr::new(JAVA)).unwrap_or_default();
    let mut options =
        OsString::from(format!("-Djavax.net.ssl.trustStore=\"{}\" ", store.display()));
    options.push(own);
    env.insert(JAVA.into(), options);
    Ok(roots)
}

/// Only certificates, since a file may hold a private key too.
fn read(files: impl IntoIterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let mut files = Vec::from_iter(files.into_iter().filter(|path| Path::is_file(path)));
    files.sort();
    files.dedup();
    let texts = Vec::from_iter(files.iter().flat_map(fs::read));
    let all = texts.iter().flat_map(|text| CertificateDer::pem_slice_iter(text).flatten());
    let mut all = Vec::from_iter(all.map(|it| it.to_vec()));
    all.sort_unstable();
    all.dedup();
    all
}

fn as_pem(certificates: &[Vec<u8>]) -> Vec<u8> {
    let all = Vec::from_iter(certificates.iter().map(|it| Pem::new("CERTIFICATE", it.clone())));
    pem::encode_many_config(&all, EncodeConfig::new().set_line_ending(LineEnding::LF)).into()
}

/// Java's own format, JKS. A store that is opened without a password needs no digest.
fn as_java_store(certificates: &[Vec<u8>]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u32; 2] = [0xfeed_feed, 2];
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = MAGIC_AND_VERSION.map(u32::to_be_bytes).concat();
    store.extend((certificates.len() as u32).to_be_bytes());
    for (alias, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        // After the alias comes the date.
        store.extend([text(&alias.to_string()), vec![0; 8], text("X.509")].concat());
        store.extend([&(certificate.len() as u32).to_be_bytes(), &certificate[..]].concat());
    }
    store
}
