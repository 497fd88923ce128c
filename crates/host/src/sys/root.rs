//! The node's file system, wherever it is mounted.
//!
//! A `Utf8Path` is a path as the node sees it, and a `Path` is one that this process can open.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sys::statvfs::{FsFlags, statvfs};
use shimwright_containerd_config::{Files, MAX_FILE_BYTES};
use shimwright_node_plan::file_state::{FileState, Owner};
use shimwright_node_plan::files::NodeFiles;

use crate::interface::error::Error;

pub(crate) const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SELINUX_LABEL: &str = "security.selinux";
/// The largest file whose text the record keeps, to put it back.
const MAX_KEPT_BYTES: u64 = 1 << 20;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Entries by their real paths, each with the target of the link that is to be there, if any.
pub(crate) type Relinked = BTreeMap<Utf8PathBuf, Option<Utf8PathBuf>>;

/// The node's `/`. Its methods take paths as the node sees them.
#[derive(Debug, Clone)]
pub(crate) struct Root {
    mount_point: PathBuf,
    is_at_rest: bool,
}

/// For `map_err`: turns an I/O error into "cannot `action` `path`".
pub(crate) fn failed(action: &'static str, path: &Utf8Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::File { action, path, cause }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Root {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let opened = fs::read_dir(path).and_then(|_| std::path::absolute(path));
        opened
            .map(|mount_point| Self { mount_point, is_at_rest: false })
            .map_err(|cause| Error::Root(path.to_owned(), cause))
    }

    pub(crate) fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// The same root, in which nothing runs. A `/proc` or a `/run` in it is another system's.
    pub(crate) fn at_rest(self) -> Self {
        Self { is_at_rest: true, ..self }
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_at_rest
    }

    fn under(&self, real: &Utf8Path) -> PathBuf {
        self.mount_point.join(real.strip_prefix("/").unwrap_or(real))
    }

    /// Follows links as the node would, so that an absolute one stays inside the root.
    pub(crate) fn real(&self, path: &Utf8Path) -> io::Result<Utf8PathBuf> {
        self.real_as_if(path, &Relinked::new())
    }

    /// Where `path` would lead if the node had these `links`.
    pub(crate) fn real_as_if(&self, path: &Utf8Path, links: &Relinked) -> io::Result<Utf8PathBuf> {
        let mut path = path.to_owned();
        'links: for _ in 0..MAX_LINKS {
            let mut real = Utf8PathBuf::from("/");
            let mut rest = path.components();
            while let Some(component) = rest.next() {
                match component {
                    Utf8Component::Normal(name) => real.push(name),
                    Utf8Component::ParentDir => drop(real.pop()),
                    _ => {}
                }
                let target = match links.get(&real) {
                    Some(target) => target.clone().ok_or(ErrorKind::NotFound)?,
                    None if real.parent().is_some() && self.under(&real).is_symlink() => {
                        fs::read_link(self.under(&real))?.try_into().map_err(io::Error::other)?
                    }
                    None => continue,
                };
                real.pop();
                path = real.join(target).join(rest.as_path());
                continue 'links;
            }
            return Ok(real);
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    /// Where this process finds what `path` leads to.
    pub(crate) fn local(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        Ok(self.under(&self.real(path)?))
    }

    /// Where this process finds `path` itself, even if it is a link.
    fn local_entry(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.local(parent)?.join(name))
    }

    pub(crate) fn metadata(&self, path: &Utf8Path) -> Option<fs::Metadata> {
        self.local(path).and_then(fs::metadata).ok()
    }

    pub(crate) fn exists(&self, path: impl AsRef<Utf8Path>) -> bool {
        self.metadata(path.as_ref()).is_some()
    }

    /// Each file that a name stands for on the search path, in order. An absolute path stands for
    /// itself.
    pub(crate) fn programs_named(&self, name: &str) -> impl Iterator<Item = Utf8PathBuf> {
        let candidates = SEARCH_PATH.split(':').map(move |folder| Utf8Path::new(folder).join(name));
        candidates.filter(|path| self.exists(path))
    }

    /// Whether a file has changed after `time`. It goes by the inode's change time, which a copy
    /// that is put in the file's place cannot keep.
    pub(crate) fn has_changed_since(&self, path: &Utf8Path, time: SystemTime) -> bool {
        self.metadata(path).is_some_and(|file| {
            let nanoseconds = file.ctime_nsec().try_into().unwrap_or_default();
            UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), nanoseconds) > time
        })
    }

    /// Like [`Self::exists`], but also true of a link that leads nowhere.
    pub(crate) fn has_entry(&self, path: &Utf8Path) -> bool {
        self.exists(path) || self.link(path).is_some()
    }

    pub(crate) fn text(&self, path: &Utf8Path) -> Result<Option<String>, Error> {
        self.whole_text(path).map_err(failed("read", path))
    }

    pub(crate) fn link(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.local_entry(path).and_then(fs::read_link).ok()?.try_into().ok()
    }

    pub(crate) fn names(&self, directory: &Utf8Path) -> Result<Vec<String>, Error> {
        self.list(directory).map_err(failed("list", directory))
    }

    /// The flags of the file system that `path` is on, or would be created on.
    fn mount_flags(&self, path: &Utf8Path) -> FsFlags {
        let found = path.ancestors().find_map(|level| statvfs(&self.local(level).ok()?).ok());
        found.map_or(FsFlags::empty(), |file_system| file_system.flags())
    }

    pub(crate) fn is_read_only(&self, path: &Utf8Path) -> bool {
        self.mount_flags(path).contains(FsFlags::ST_RDONLY)
    }

    /// Gives `path` the SELinux label of `model`. Where SELinux is off, `model` has none, and
    /// nothing is done.
    pub(crate) fn copy_label(&self, model: &Utf8Path, path: &Utf8Path) -> Result<(), Error> {
        let label_of = |path: &Utf8Path| xattr::get(self.local(path).ok()?, SELINUX_LABEL).ok()?;
        let Some(wanted) = label_of(model) else { return Ok(()) };
        if label_of(path).as_ref() == Some(&wanted) {
            return Ok(());
        }
        let labelled = self.local(path).and_then(|local| xattr::set(local, SELINUX_LABEL, &wanted));
        labelled.map_err(failed("label", path))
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
        let real = self.real(path).map_err(failed("write", path))?;
        self.write_by_way_of(&draft(&real), path, text.as_bytes(), Some(0o600))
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
        if has_mode && found.and_then(|file| have_same_bytes(file, &mut content)).unwrap_or(false) {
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
        let mut write = || {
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
                io::copy(&mut content, &mut file)?;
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
fn have_same_bytes(one: impl Read, other: impl Read) -> io::Result<bool> {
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

impl NodeFiles for Root {
    fn whole_text(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        unless_missing(self.local(path).and_then(fs::read_to_string))
    }

    fn file_state(&self, path: &Utf8Path) -> io::Result<Option<FileState>> {
        let local = self.local_entry(path)?;
        let Some(found) = unless_missing(fs::symlink_metadata(&local))? else { return Ok(None) };
        if !found.is_file() || found.len() > MAX_KEPT_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let label = xattr::get(&local, SELINUX_LABEL).ok().flatten();
        let label = label.and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(Some(FileState {
            text: fs::read_to_string(&local)?,
            mode: found.mode() & 0o7777,
            owner: Some(Owner { user: found.uid(), group: found.gid(), label }),
        }))
    }

    fn link_target(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.link(path)
    }

    fn resolved(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.real(path).ok()
    }

    fn has(&self, path: &Utf8Path) -> bool {
        self.exists(path)
    }

    fn is_folder(&self, path: &Utf8Path) -> bool {
        self.metadata(path).is_some_and(|found| found.is_dir())
    }

    fn is_listened_on(&self, path: &Utf8Path) -> bool {
        self.local(path).and_then(UnixStream::connect).is_ok()
    }

    fn can_hold_programs(&self, path: &Utf8Path) -> bool {
        !self.mount_flags(path).intersects(FsFlags::ST_RDONLY | FsFlags::ST_NOEXEC)
    }
}

impl Files for Root {
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        let file = unless_missing(self.local(path).and_then(File::open))?;
        file.map(|file| io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1))).transpose()
    }

    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>> {
        let entries = unless_missing(self.local(directory).and_then(fs::read_dir))?;
        (entries.into_iter().flatten())
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scratch() -> (tempfile::TempDir, Root) {
        let directory = tempfile::tempdir().unwrap();
        let root = Root::open(directory.path()).unwrap();
        root.create_directory("/etc/real".into()).unwrap();
        (directory, root)
    }

    #[test]
    fn links_never_leave_the_root() {
        let (_directory, root) = scratch();
        root.set_link("/etc/absolute".into(), "/etc/real".into()).unwrap();
        root.set_link("/etc/climbing".into(), "../../../etc/absolute".into()).unwrap();
        root.set_link("/etc/loop".into(), "loop".into()).unwrap();
        assert_eq!(root.real("/etc/climbing/new".into()).unwrap(), "/etc/real/new");
        assert!(root.real("/etc/loop".into()).is_err());
    }

    #[test]
    fn a_file_is_replaced_only_if_it_differs() {
        let (_directory, root) = scratch();
        let path = Utf8Path::new("/etc/program");
        let ensure = |content: &[u8], mode| {
            let before = root.metadata(path).map(|file| file.ino());
            root.ensure_file(path, io::Cursor::new(content), mode).unwrap();
            assert!(fs::read(root.local(path).unwrap()).unwrap() == content);
            root.metadata(path).map(|file| file.ino()) != before
        };
        let long = vec![1; 100_000];
        assert!(ensure(&long, 0o755) && !ensure(&long, 0o755) && ensure(&long, 0o700));
        for other in [&long[1..], &[&long[1..], &[2]].concat(), &[]] {
            assert!(ensure(other, 0o700) && ensure(&long, 0o700));
        }
    }

    #[test]
    fn an_edit_keeps_the_link_and_the_mode_and_our_own_files_are_roots_alone() {
        let (directory, root) = scratch();
        let real = directory.path().join("etc/real/config");
        root.write("/etc/real/config".into(), "old").unwrap();
        assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o600);
        fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
        root.set_link("/etc/config".into(), "/etc/real/config".into()).unwrap();

        let draft = draft("/etc/real/config".into());
        root.write_by_way_of(&draft, "/etc/config".into(), &b"new"[..], None).unwrap();
        assert_eq!(fs::read_to_string(&real).unwrap(), "new");
        assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);
        assert_eq!(root.names("/etc/real".into()).unwrap(), ["config"]);
    }
}
