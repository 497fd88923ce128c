//! Writes OCI image archives without a container engine.
//!
//! The same files always give the same bytes: the archive holds no time and no owner.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

/// An archive could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the image {}: {cause}", path.display())]
pub struct WriteError {
    path: PathBuf,
    #[source]
    cause: io::Error,
}

/// A Linux image.
#[derive(Default)]
pub struct Image {
    lower_layers: Vec<Layer>,
    entries: Layer,
    architecture: Option<&'static str>,
    command: Vec<String>,
    variables: Vec<String>,
    user: Option<u32>,
    compression: Compression,
}

type Layer = Vec<(PathBuf, Entry)>;

enum Entry {
    File { mode: u32, content: Vec<u8> },
    Link(PathBuf),
}

/// This machine's architecture, as Go and OCI name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else if cfg!(target_arch = "powerpc64") {
    "ppc64le"
} else if cfg!(target_arch = "s390x") {
    "s390x"
} else {
    "amd64"
};

impl Image {
    /// Adds a file. `path` is relative to the image's root.
    pub fn file(mut self, path: impl Into<PathBuf>, mode: u32, content: Vec<u8>) -> Self {
        self.entries.push((path.into(), Entry::File { mode, content }));
        self
    }

    /// Adds a symbolic link.
    pub fn link(mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        self.entries.push((path.into(), Entry::Link(target.into())));
        self
    }

    /// Ends a layer. Entries that are added next go into a new layer above it.
    pub fn layer(mut self) -> Self {
        self.lower_layers.push(std::mem::take(&mut self.entries));
        self
    }

    /// Sets the architecture that the image claims. Default: this machine's.
    pub fn architecture(mut self, name: &'static str) -> Self {
        self.architecture = Some(name);
        self
    }

    /// Sets what runs when a pod names no command.
    pub fn command(mut self, command: &[&str]) -> Self {
        self.command = command.iter().map(|word| (*word).to_owned()).collect();
        self
    }

    /// Adds an environment variable for the image's containers.
    #[must_use]
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push(format!("{name}={value}"));
        self
    }

    /// Sets the user and group that the image's containers run as.
    pub fn user(mut self, id: u32) -> Self {
        self.user = Some(id);
        self
    }

    /// Has gzip only store the layers. Each node of the lab unpacks its images from a registry on the
    /// same machine, where inflating them would cost more than it saves.
    #[must_use]
    pub fn uncompressed(mut self) -> Self {
        self.compression = Compression::none();
        self
    }

    /// Writes the image as an archive, and returns its manifest's digest.
    ///
    /// # Errors
    ///
    /// Fails if the archive cannot be written.
    pub fn write(&self, path: &Path, name: &str, tag: &str) -> Result<String, WriteError> {
        write(std::slice::from_ref(self), path, name, tag)
    }

    /// Stores the image's blobs, and returns its manifest's descriptor.
    fn store(&self, archive: &mut Builder<impl Write>) -> io::Result<Value> {
        let mut diff_ids = Vec::new();
        let mut layers = Vec::new();
        for entries in self.lower_layers.iter().chain([&self.entries]) {
            let layer = tar(entries)?;
            let mut compressed = GzEncoder::new(Vec::new(), self.compression);
            compressed.write_all(&layer)?;
            diff_ids.push(sha256(&layer));
            layers.push(blob(archive, "layer.v1.tar+gzip", &compressed.finish()?)?);
        }
        let architecture = self.architecture.unwrap_or(ARCHITECTURE);
        let variables = [&["PATH=/usr/bin:/bin".to_owned()], &self.variables[..]].concat();
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {
                "Env": variables,
                "Cmd": self.command,
                "User": self.user.map(|id| format!("{id}:{id}")).unwrap_or_default(),
            },
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": blob(archive, "config.v1+json", config.to_string().as_bytes())?,
            "layers": layers,
        });
        let mut descriptor = blob(archive, "manifest.v1+json", manifest.to_string().as_bytes())?;
        descriptor["platform"] = json!({"architecture": architecture, "os": "linux"});
        Ok(descriptor)
    }
}

/// Writes an archive of one image, or of an index of several, and returns the digest of that image
/// or index.
///
/// # Errors
///
/// Fails if the archive cannot be written.
pub fn write(images: &[Image], path: &Path, name: &str, tag: &str) -> Result<String, WriteError> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        write_to(images, File::create(path)?, name, tag)
    };
    write().map_err(|cause| WriteError { path: path.to_owned(), cause })
}

fn write_to(images: &[Image], out: impl Write, name: &str, tag: &str) -> io::Result<String> {
    let mut archive = Builder::new(out);
    let manifests =
        images.iter().map(|image| image.store(&mut archive)).collect::<io::Result<Vec<_>>>()?;
    let index = |manifests: &[Value]| {
        json!({"schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": manifests}).to_string()
    };
    let mut top = match &manifests[..] {
        [one] => one.clone(),
        several => blob(&mut archive, "index.v1+json", index(several).as_bytes())?,
    };
    top["annotations"] = json!({
        "org.opencontainers.image.ref.name": tag,
        // `ctr images import` and `kind load` give the image this name.
        "io.containerd.image.name": format!("docker.io/library/{name}:{tag}"),
    });
    let digest = top["digest"].as_str().unwrap_or_default().to_owned();
    append(&mut archive, "index.json", 0o644, index(&[top]).as_bytes())?;
    append(&mut archive, "oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.into_inner()?.flush().map(|()| digest)
}

fn tar(entries: &Layer) -> io::Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (path, entry) in entries {
        match entry {
            Entry::File { mode, content } => append(&mut layer, path, *mode, content)?,
            Entry::Link(target) => {
                layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?
            }
        }
    }
    layer.into_inner()
}

/// The digest of some bytes, as `sha256:…`.
pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// Stores a blob, and returns its descriptor.
fn blob(archive: &mut Builder<impl Write>, kind: &str, content: &[u8]) -> io::Result<Value> {
    let digest = sha256(content);
    append(archive, Path::new("blobs").join(digest.replace(':', "/")), 0o644, content)?;
    Ok(json!({"mediaType": media_type(kind), "digest": digest, "size": content.len()}))
}

fn append(
    archive: &mut Builder<impl Write>,
    path: impl AsRef<Path>,
    mode: u32,
    content: &[u8],
) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, mode, content.len()), path, content)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(content: &[u8]) -> (String, Vec<u8>) {
        let image = Image::default().file("bin/a", 0o755, content.to_vec()).link("bin/b", "a");
        let mut bytes = Vec::new();
        (write_to(&[image], &mut bytes, "a", "1").unwrap(), bytes)
    }

    #[test]
    fn the_archive_depends_on_the_files_alone() {
        assert_eq!(archive(b"one"), archive(b"one"));
        let (first_digest, _) = archive(b"one");
        let (second_digest, _) = archive(b"two");
        assert_ne!(first_digest, second_digest);
    }
}
