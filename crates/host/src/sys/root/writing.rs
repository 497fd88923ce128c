//! Changes the node's files, each in one step and durably.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use camino::{Utf8Path, Utf8PathBuf};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use shimwright_node_plan::file_state::Owner;

use super::io_errors::{failed, unless_missing};
use super::lookup::{Root, SELINUX_LABEL};
use crate::interface::error::Error;

impl Root {
    /// Gives `path` the SELinux label of `model`. Where SELinux is off, `model` has none, and
    /// nothing is done.
    pub(crate) fn copy_label(&self, model: &Utf8Path, path: &Utf8Path) -> Result<(), Error> {
        let Some(wanted) = self.label_of_target(model) else { return Ok(()) };
        if self.label_of_target(path).as_ref() == Some(&wanted) {
            return Ok(());
        }
        self.set_label(&self.real(path).map_err(failed("label", path))?, &wanted)
    }

    /// Sets the SELinux label of `path` itself, even if it is a link.
    pub(crate) fn set_label(&self, path: &Utf8Path, label: &str) -> Result<(), Error> {
        self.local_entry(path)
            .and_then(|local| xattr::set(local, SELINUX_LABEL, label.as_bytes()))
            .map_err(failed("label", path))
    }

    /// Gives the file at `path` an owner, a label if `owner` has one, and a mode, durably.
    pub(crate) fn set_owner(&self, path: &Utf8Path, owner: &Owner, mode: u32) -> Result<(), Error> {
        let set = || -> io::Result<()> {
            let local = self.local(path)?;
            std::os::unix::fs::chown(&local, Some(owner.user), Some(owner.group))?;
            if let Some(label) = &owner.label {
                xattr::set(&local, SELINUX_LABEL, label.as_bytes())?;
            }
            // A new owner clears the set-ID bits.
            fs::set_permissions(&local, Permissions::from_mode(mode))?;
            File::open(&local)?.sync_all()
        };
        set().map_err(failed("set the owner of", path))
    }

    /// Writes a file for root alone. What we keep may hold a URL's signature, or a config's
    /// password.
    pub(crate) fn write(&self, path: &Utf8Path, text: &str) -> Result<(), Error> {
        self.write_with(path, |output| output.write_all(text.as_bytes()))
    }

    /// Like [`Self::write`], for a file that `fill` writes a piece at a time.
    pub(crate) fn write_with(
        &self,
        path: &Utf8Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let real = self.real(path).map_err(failed("write", path))?;
        self.replace_file(&draft(&real), path, Some(0o600), |file| {
            let mut output = BufWriter::new(file);
            fill(&mut output)?;
            output.flush()
        })
    }

    /// Writes a file only if it differs.
    pub(crate) fn ensure_file(
        &self,
        path: &Utf8Path,
        mut content: impl Read + Seek,
        mode: u32,
    ) -> Result<(), Error> {
        let has_mode = self.metadata(path).is_some_and(|file| file.mode() & 0o777 == mode);
        let found = self.local(path).and_then(File::open);
        if has_mode && found.and_then(|file| is_same_content(file, &mut content)).unwrap_or(false) {
            return Ok(());
        }
        content.rewind().map_err(failed("write", path))?;
        self.write_by_way_of(&draft(path), path, content, Some(mode))
    }

    /// Replaces a file in one step, durably, by writing `draft` and renaming that. The file keeps
    /// its owner, its label and, unless one is given, its mode. Symbolic links to it still lead to
    /// it.
    pub(crate) fn write_by_way_of(
        &self,
        draft: &Utf8Path,
        path: &Utf8Path,
        mut content: impl Read,
        mode: Option<u32>,
    ) -> Result<(), Error> {
        self.replace_file(draft, path, mode, |file| io::copy(&mut content, file).map(drop))
    }

    fn replace_file(
        &self,
        draft: &Utf8Path,
        path: &Utf8Path,
        mode: Option<u32>,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(), Error> {
        let write = || {
            let target = self.local(path)?;
            let old = unless_missing(fs::metadata(&target))?;
            replace(&self.local_entry(draft)?, &target, |temporary| {
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(temporary)?;
                if let Some(old) = &old {
                    std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))?;
                }
                let mode = mode.or(old.map(|old| old.mode())).unwrap_or(0o644);
                file.set_permissions(Permissions::from_mode(mode))?;
                self.copy_label(path, draft).map_err(io::Error::other)?;
                fill(&mut file)?;
                file.sync_all()
            })
        };
        write().map_err(failed("write", path))
    }

    /// Gives the file that `path` leads to a second name.
    pub(crate) fn hard_link(&self, path: &Utf8Path, name: &Utf8Path) -> Result<(), Error> {
        self.remove(name)?;
        let link = || fs::hard_link(self.local(path)?, self.local_entry(name)?);
        link().map_err(|cause| match cause.kind() {
            ErrorKind::CrossesDevices => Error::Unsupported(format!(
                "{path} or its folder is a mount of its own, so it cannot be replaced in one step; mount a folder above it"
            )),
            _ => failed("keep a copy of", path)(cause),
        })
    }

    /// Points a link at `target` in one step, durably.
    pub(crate) fn set_link(&self, path: &Utf8Path, target: &Utf8Path) -> Result<(), Error> {
        let create = |temporary: &Path| std::os::unix::fs::symlink(target, temporary);
        let link = || replace(&self.local_entry(&draft(path))?, &self.local_entry(path)?, create);
        link().map_err(failed("link", path))
    }

    pub(crate) fn rename(&self, from: &Utf8Path, to: &Utf8Path) -> Result<(), Error> {
        let rename = || {
            let to = self.local_entry(to)?;
            fs::rename(self.local_entry(from)?, &to)?;
            sync_parent(&to)
        };
        rename().map_err(failed("create", to))
    }

    /// Puts `new` in the place of `path`, which is never missing meanwhile.
    pub(crate) fn replace_directory(&self, new: &Utf8Path, path: &Utf8Path) -> Result<(), Error> {
        let exchange = || {
            let from = self.local_entry(new)?;
            let to = self.local_entry(path)?;
            io::Result::Ok(renameat2(AT_FDCWD, &from, AT_FDCWD, &to, RenameFlags::RENAME_EXCHANGE)?)
        };
        if exchange().is_ok() {
            return self.remove(new);
        }
        // `path` is missing already, or the file system cannot exchange.
        self.remove(path)?;
        self.rename(new, path)
    }

    /// Removes a file, a link or a whole directory, durably, if it is there.
    pub(crate) fn remove(&self, path: &Utf8Path) -> Result<(), Error> {
        let remove = || {
            let entry = self.local_entry(path)?;
            match unless_missing(fs::symlink_metadata(&entry))? {
                None => return Ok(()),
                Some(found) if found.is_dir() => fs::remove_dir_all(&entry)?,
                Some(_) => fs::remove_file(&entry)?,
            }
            sync_parent(&entry)
        };
        remove().map_err(failed("remove", path))
    }

    /// Removes a directory if it is empty, and returns whether it is gone.
    pub(crate) fn remove_if_empty(&self, directory: &Utf8Path) -> bool {
        unless_missing(self.local(directory).and_then(fs::remove_dir)).is_ok()
    }

    pub(crate) fn create_directory(&self, path: &Utf8Path) -> Result<(), Error> {
        let missing: Vec<_> = path.ancestors().take_while(|level| !self.exists(level)).collect();
        let create = || {
            fs::create_dir_all(self.local(path)?)?;
            missing.iter().try_for_each(|level| sync_parent(&self.local(level)?))
        };
        create().map_err(failed("create", path))
    }
}

/// The name under which a file is written first. Its suffix keeps it out of `*.toml` imports.
pub(crate) fn draft(path: &Utf8Path) -> Utf8PathBuf {
    format!("{path}.shimwright-new").into()
}

fn replace(
    draft: &Path,
    target: &Path,
    create: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    unless_missing(fs::remove_file(draft))?;
    if let Err(error) = create(draft).and_then(|()| fs::rename(draft, target)) {
        let _ = fs::remove_file(draft);
        return Err(error);
    }
    sync_parent(target)
}

/// Compares two streams a piece at a time, since one of them may be a whole program.
fn is_same_content(one: impl Read, other: impl Read) -> io::Result<bool> {
    let mut one = BufReader::new(one);
    let mut other = BufReader::new(other);
    loop {
        let left = one.fill_buf()?;
        let right = other.fill_buf()?;
        let common = left.len().min(right.len());
        if common == 0 || left[..common] != right[..common] {
            return Ok(left == right);
        }
        one.consume(common);
        other.consume(common);
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
