//! Does work inside the namespaces of one of the node's processes.

use std::fs::File;
use std::io;

use nix::sched::{CloneFlags, setns, unshare};

/// Does `work` in some of a process's namespaces. `kinds` are their names under `/proc/<pid>/ns`.
pub(crate) fn in_namespaces_of<T: Send>(
    pid: u32,
    kinds: &[&str],
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let enter_and_work = || -> io::Result<T> {
        // A thread that shares its root folder with others cannot enter a mount namespace.
        if kinds.contains(&"mnt") {
            unshare(CloneFlags::CLONE_FS)?;
        }
        for kind in kinds {
            setns(File::open(format!("/proc/{pid}/ns/{kind}"))?, CloneFlags::empty())?;
        }
        work()
    };
    // A namespace belongs to a thread, so this thread is used for nothing else.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, enter_and_work)?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread for it has panicked")))
    })
}
