//! An OCI image that holds only the binary, as an archive for `podman load` or `skopeo copy`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{LICENCE, SUMMARY, VERSION, copy, sha256, tar};
use crate::arch::Arch;
use crate::run;

pub fn build(arch: Arch, binary: &Path, archive: &Path) -> Result<()> {
    let (files, layout) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let blobs = layout.path().join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    let blob = |kind: &str, bytes: &[u8]| -> Result<Value> {
        let (sum, kind) = (sha256(bytes), format!("application/vnd.oci.image.{kind}"));
        fs::write(blobs.join(&sum), bytes)?;
        Ok(json!({ "mediaType": kind, "digest": format!("sha256:{sum}"), "size": bytes.len() }))
    };
    copy(binary, &files.path().join("mcpbox"))?;
    let packed = tar(files.path()).args(["--mode=755", "-c", "mcpbox"]).output()?;
    ensure!(packed.status.success(), "tar failed");
    let layer = blob("layer.v1.tar", &packed.stdout)?;
    let labels = json!({
        "org.opencontainers.image.description": SUMMARY,
        "org.opencontainers.image.licenses": LICENCE,
        "org.opencontainers.image.version": VERSION,
    });
    let config = json!({
        "architecture": arch.platform(),
        "os": "linux",
        "config": { "Entrypoint": ["/mcpbox"], "User": "65534:65534", "Labels": labels },
        "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
    });
    let config = blob("config.v1+json", config.to_string().as_bytes())?;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest =
        json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer] });
    let mut manifest = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["annotations"] =
        json!({ "org.opencontainers.image.ref.name": format!("localhost/mcpbox:{VERSION}") });
    fs::write(
        layout.path().join("index.json"),
        json!({ "schemaVersion": 2, "manifests": [manifest] }).to_string(),
    )?;
    fs::write(
        layout.path().join("oci-layout"),
        json!({ "imageLayoutVersion": "1.0.0" }).to_string(),
    )?;
    run(tar(layout.path()).arg("-cf").arg(archive).args(["oci-layout", "index.json", "blobs"]))
}
