//! How large the benchmarks of one node and of artifacts are.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often `node` and `artifact` repeat each timing
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) rounds: Option<u32>,
    /// The pods on the crowded node. With 0, that case is left out
    #[arg(long, default_value_t = 100)]
    pub(crate) pods: usize,
    /// The size of the large artifact. With 0, that case is left out
    #[arg(long, default_value_t = 10)]
    pub(crate) gibibytes: usize,
    /// The files in the other artifact. With 0, that case is left out
    #[arg(long, default_value_t = 200_000)]
    pub(crate) files: usize,
    /// Have `node` log at the debug level, and write each change's timeline to this folder
    #[arg(long)]
    pub(crate) logs: Option<PathBuf>,
}
