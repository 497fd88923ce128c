//! The module files of an unpacked image.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::Error;

/// The memory that the xz decoder may use, which is enough for `xz -9`.
const XZ_MEMORY_KIB: u32 = 130 << 10;

pub(crate) struct ModuleFile {
    pub(crate) path: PathBuf,
    /// The module's name, as its file spells it.
    pub(crate) name: String,
}

impl ModuleFile {
    fn at(path: &Path) -> Option<Self> {
        let (name, rest) = path.file_name()?.to_str()?.split_once(".ko")?;
        let is_module = ["", ".gz", ".xz", ".zst"].contains(&rest);
        is_module.then(|| Self { path: path.to_owned(), name: name.to_owned() })
    }

    /// The module as the kernel gets it, which is decompressed.
    pub(crate) fn content(&self) -> Result<Vec<u8>, Error> {
        let read = || -> io::Result<Vec<u8>> {
            let file = io::BufReader::new(fs::File::open(&self.path)?);
            let ending = self.path.extension().and_then(|ending| ending.to_str());
            let mut reader: Box<dyn Read> = match ending {
                Some("gz") => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
                Some("xz") => {
                    Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB))
                }
                Some("zst") => Box::new(zstd::Decoder::with_buffer(file)?),
                _ => Box::new(file),
            };
            let mut content = Vec::new();
            reader.read_to_end(&mut content)?;
            Ok(content)
        };
        read().map_err(|cause| Error::Read(self.path.clone(), cause))
    }
}

/// The folder at `path` in the image, unless it is missing or a link is on the way to it.
pub(crate) fn folder_in(image: &Path, path: &Path) -> Option<PathBuf> {
    let folder = image.join(path.strip_prefix("/").unwrap_or(path));
    let is_real = folder
        .ancestors()
        .take_while(|step| step.starts_with(image))
        .all(|step| step.symlink_metadata().is_ok_and(|found| found.is_dir()));
    is_real.then_some(folder)
}

/// Where an image has its modules for the kernel `release`.
fn modules_folder(release: &str) -> PathBuf {
    Path::new("opt/lib/modules").join(release)
}

/// The image's modules for the kernel `release`, of which there must be one at least.
pub(crate) fn module_files(image: &Path, release: &str) -> Result<Vec<ModuleFile>, Error> {
    let mut folders = Vec::from_iter(folder_in(image, &modules_folder(release)));
    let mut found = Vec::new();
    while let Some(folder) = folders.pop() {
        let unreadable = |cause: io::Error| Error::Read(folder.clone(), cause);
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let kind = entry.file_type().map_err(unreadable)?;
            if kind.is_dir() {
                folders.push(entry.path());
            } else if kind.is_file() {
                found.extend(ModuleFile::at(&entry.path()));
            }
        }
    }
    if found.is_empty() {
        return Err(Error::NoModules(release.to_owned()));
    }
    found.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_of_an_image_is_followed() {
        let top = tempfile::tempdir().unwrap();
        let outside = top.path().join("outside");
        let image = top.path().join("image");
        let modules = image.join("opt/lib/modules");
        fs::create_dir_all(modules.join("6.1")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("key.ko"), "key").unwrap();
        fs::write(modules.join("6.1/own.ko"), "").unwrap();
        symlink(outside.join("key.ko"), modules.join("6.1/file.ko")).unwrap();
        symlink(&outside, modules.join("6.1/folder")).unwrap();
        symlink(&outside, modules.join("6.2")).unwrap();
        let found = module_files(&image, "6.1").unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|file| file.name.as_str())), ["own"]);
        assert!(matches!(module_files(&image, "6.2"), Err(Error::NoModules(_))));
    }
}
