//! The Shimwright node installer.

mod args;
mod commands;
mod error;
mod output;
mod probe;

use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    use_built_in_resolver();
    // The umask lets every user read what the installer writes, because some runtimes give up root
    // and then run their own files again.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    keep_exit_statuses();
    match commands::run(args::Args::parse()).await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error}");
            error.exit_code()
        }
    }
}

/// Resets SIGCHLD to its default action. A parent that ignores the signal passes that on, and the
/// kernel would then discard the exit status of each program that the installer runs.
#[allow(unsafe_code)]
fn keep_exit_statuses() {
    use nix::sys::signal::{SigHandler, Signal, signal};

    // SAFETY: the default action runs no code of ours, and nothing has set a handler yet.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Has glibc look hosts up in files and DNS only. A static glibc crashes on the name service
/// modules that a node's nsswitch.conf may list.
#[allow(unsafe_code)]
fn use_built_in_resolver() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are C strings that live for ever, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
