//! Makes `kubectl shimwright` run the `shimwright` beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let program = std::env::current_exe().unwrap_or_default().with_file_name("shimwright");
    let error =
        Command::new(&program).arg0("kubectl shimwright").args(std::env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}; keep both programs in one folder", program.display());
    ExitCode::FAILURE
}
