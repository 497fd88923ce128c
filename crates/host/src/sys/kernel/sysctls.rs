//! The running kernel's sysctls, as the node itself sees them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};

use shimwright_node_plan::files::NodeFiles;
use shimwright_node_plan::record::SysctlChange;
use shimwright_node_plan::record::sysctl::{is_same, path, value_for_undo};

use super::running::Kernel;
use crate::interface::cause::in_context;
use crate::interface::error::Error;
use crate::sys::namespaces::in_namespaces_of;
use crate::sys::on_node::ensure_on_node;
use crate::sys::root::{Root, failed};

/// The namespaces that hold sysctls. `/proc/sys` shows each thread the values of its own
/// namespaces, wherever it is mounted, and the installer's pod is not in the node's.
const NAMESPACES: [&str; 2] = ["net", "ipc"];

/// The value of each of `names` that the kernel has. `None` in a root at rest.
pub(crate) fn read_sysctls<'a>(
    root: &Root,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Option<BTreeMap<String, String>>, Error> {
    if Kernel::of(root)?.is_none() {
        return Ok(None);
    }
    let mut values = BTreeMap::new();
    for name in names {
        values.extend(read(root, name)?.map(|value| (name.to_owned(), value)));
    }
    Ok(Some(values))
}

pub(crate) fn change_sysctl(root: &Root, change: &SysctlChange) -> Result<(), Error> {
    if change.is_put_back {
        return put_back(root, &change.name, &change.after);
    }
    set_sysctl(root, &change.name, &change.after)
}

pub(crate) fn undo_sysctl(root: &Root, change: &SysctlChange) -> Result<(), Error> {
    if Kernel::of(root)?.is_none() {
        return Ok(());
    }
    match read(root, &change.name)?.and_then(|now| value_for_undo(change, &now)) {
        Some(before) => write(root, &change.name, before),
        None => Ok(()),
    }
}

/// Sets a sysctl. Unless the kernel then prints the same value, it fails, and sets the old one.
pub(crate) fn set_sysctl(root: &Root, name: &str, value: &str) -> Result<(), Error> {
    let Some(before) = read(root, name)? else {
        let why = "is not in the kernel, even with the modules loaded; check its name";
        return Err(Error::Sysctl(name.to_owned(), why.into()));
    };
    if is_same(&before, value) {
        return Ok(());
    }
    let outcome = write_and_read_back(root, name, value);
    // The kernel may have rounded the value or taken a part of it, which an undo would leave as
    // someone's edit.
    if outcome.is_err() {
        put_back(root, name, &before)?;
    }
    outcome
}

fn write_and_read_back(root: &Root, name: &str, value: &str) -> Result<(), Error> {
    write(root, name, value)?;
    let printed = read(root, name)?.unwrap_or_default();
    if is_same(&printed, value) {
        return Ok(());
    }
    let why = format!("was set to {value:?}, and read {printed:?}; write it as it reads");
    Err(Error::Sysctl(name.to_owned(), why.into()))
}

/// Gives a sysctl its earlier value. One that has gone with its module or its interface needs none.
fn put_back(root: &Root, name: &str, value: &str) -> Result<(), Error> {
    match read(root, name)? {
        Some(now) if !is_same(&now, value) => write(root, name, value),
        _ => Ok(()),
    }
}

fn read(root: &Root, name: &str) -> Result<Option<String>, Error> {
    let path = path(name);
    let text =
        as_node(root, || if root.is_folder(&path) { Ok(None) } else { root.whole_text(&path) });
    Ok(text.map_err(failed("read", &path))?.map(|text| text.trim_end().to_owned()))
}

fn write(root: &Root, name: &str, value: &str) -> Result<(), Error> {
    // The value goes in one write, and with a line's end, so that an empty value is written too.
    let line = format!("{value}\n");
    let written = as_node(root, || {
        File::options().write(true).open(root.local(&path(name))?)?.write_all(line.as_bytes())
    });
    written.map_err(|cause| {
        Error::Sysctl(name.to_owned(), in_context(format!("cannot be set to {value:?}"), cause))
    })
}

/// Does `work` on a thread of its own, which has entered the node's namespaces.
fn as_node<T: Send>(root: &Root, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    ensure_on_node(root)?;
    in_namespaces_of(1, &NAMESPACES, work)
}
