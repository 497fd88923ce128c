//! Tests the very files that a release is to publish.

use std::path::Path;
use std::process::Command;

use shimwright_e2e::Release;
use shimwright_lab::Run;

use crate::cargo::Arch;
use crate::error::{Result, at};
use crate::{check, dist, emulation};

/// Emulates the command and the installer of each foreign archive in `folder`. If this machine's
/// architecture is among `arches`, the folder's chart and image then do the main job.
pub(crate) fn run(folder: &Path, arches: &[Arch]) -> Result {
    let folder = std::path::absolute(folder).map_err(at(folder))?;
    dist::check_sums(&folder)?;
    let unpack = |arch: Arch| -> Result<tempfile::TempDir> {
        let programs = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
        let archive = dist::programs_in(&folder, arch);
        Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(programs.path()).run()?;
        Ok(programs)
    };
    let foreign = Vec::from_iter(arches.iter().copied().filter(|arch| *arch != Arch::HERE));
    emulation::prepare(&foreign)?;
    for arch in foreign {
        let programs = unpack(arch)?;
        // The emulator has no foreign loader, so this also shows that the command is static.
        let command = programs.path().join("shimwright");
        Command::new(arch.emulator()).arg(command).args(["init", "crun"]).run()?;
        emulation::check(&programs.path().join("shimwright-installer"), arch)?;
    }
    if arches.contains(&Arch::HERE) {
        let programs = unpack(Arch::HERE)?;
        let release = Release { chart: dist::chart_in(&folder), image: dist::image_in(&folder) };
        check::main_job(release, programs.path())?;
    }
    Ok(())
}
