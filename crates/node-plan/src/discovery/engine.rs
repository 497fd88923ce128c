//! Whether a daemon's config can be edited, and what writes that config anew at each start.

use camino::Utf8Path;
use shimwright_containerd_config::{Config, Generator, Release};

use super::daemon::DaemonConfig;
use crate::distribution::{self, Limit};
use crate::files::{NodeFiles, readable_text};
use crate::record::{Engine, Record};
use crate::refusal::Refusal;

/// The first CRI-O that lists its handlers.
const OLDEST_CRIO: Release = Release::new(1, 30);

/// Checks that the node's operating system lets anyone edit the daemon's config.
///
/// # Errors
///
/// If the system renders all of that config from settings of its own.
pub fn ensure_not_sealed(files: &dyn NodeFiles) -> Result<(), Refusal> {
    if let Some(Limit::Sealed(why)) = limit_of_system(files) {
        return Err(Refusal::Unsupported(format!(
            "{why}; add it there, and use an `existing` class"
        )));
    }
    Ok(())
}

/// The engine of a daemon whose `release` is now known. `is_read_only` says whether a path is on a
/// read-only file system.
///
/// # Errors
///
/// If the release is too old, or containerd's config cannot be read or has no way to be edited.
pub fn engine_of(
    found: DaemonConfig,
    release: Release,
    record: &Record,
    files: &dyn NodeFiles,
    is_read_only: impl Fn(&Utf8Path) -> bool,
) -> Result<Engine, Refusal> {
    let loaded = match found {
        DaemonConfig::Containerd { config } => config,
        DaemonConfig::Crio { config, drop_ins } => {
            ensure_recent("CRI-O", release, OLDEST_CRIO)?;
            return Ok(Engine::Crio { release, config, drop_ins });
        }
    };
    ensure_recent("containerd", release, Release::OLDEST)?;
    // containerd may run from our copy of a read-only config. The engine then still names the
    // original, from which the copy is made anew each time.
    if let Some(Engine::Containerd { config, generator, .. }) = &record.engine
        && matches!(generator, Some(Generator::Image(copy)) if *copy == loaded)
    {
        return Ok(Engine::Containerd {
            release,
            config: config.clone(),
            generator: generator.clone(),
        });
    }
    let generator = if !is_read_only(&loaded) {
        Generator::of(&loaded, &files)?
    } else if let Some(Limit::ConfigIsCopiedTo(copy)) = limit_of_system(files) {
        Some(Generator::Image(copy.into()))
    } else {
        return Err(Refusal::Unsupported(format!(
            "{loaded} is on a read-only file system; add the runtime to the OS image, and use an `existing` class"
        )));
    };
    Ok(Engine::Containerd { release, config: loaded, generator })
}

/// The release to assume where no binary can be asked: the oldest usual one that can read the config.
///
/// # Errors
///
/// If containerd's config cannot be read.
pub fn guess_release(found: &DaemonConfig, files: &dyn NodeFiles) -> Result<Release, Refusal> {
    let DaemonConfig::Containerd { config } = found else { return Ok(OLDEST_CRIO) };
    Ok(match Config::load(config, Release::OLDEST, &files)?.version() {
        ..=2 => Release::new(1, 7),
        3 => Release::new(2, 0),
        _ => Release::new(2, 3),
    })
}

fn ensure_recent(name: &str, release: Release, oldest: Release) -> Result<(), Refusal> {
    if release < oldest {
        return Err(Refusal::Unsupported(format!(
            "{name} {release} is too old; upgrade to {oldest}"
        )));
    }
    Ok(())
}

/// The limit of the node's operating system, which the `ID` in os-release(5) names.
fn limit_of_system(files: &dyn NodeFiles) -> Option<Limit> {
    let mut paths = ["/etc/os-release", "/usr/lib/os-release"].into_iter();
    let text = paths.find_map(|path| readable_text(files, Utf8Path::new(path)))?;
    let id = text.lines().find_map(|line| line.strip_prefix("ID="))?;
    distribution::limit_of(id.trim_matches(['"', '\'', ' ']))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;

    const CONFIG: &str = "/etc/containerd/config.toml";
    const COPY: &str = "/etc/containerd/shimwright-config.toml";
    const RELEASE: Release = Release::new(1, 7);

    fn with_file(path: &str, text: &str) -> MemoryFiles {
        let mut files = MemoryFiles::default();
        files.texts.insert(path.into(), text.to_owned());
        files
    }

    fn containerd(config: &str) -> DaemonConfig {
        DaemonConfig::Containerd { config: config.into() }
    }

    #[test]
    fn a_sealed_system_is_told_by_its_id() {
        assert!(ensure_not_sealed(&with_file("/usr/lib/os-release", "ID=\"talos\"\n")).is_err());
        assert!(ensure_not_sealed(&with_file("/etc/os-release", "ID=debian\n")).is_ok());
        assert!(ensure_not_sealed(&MemoryFiles::default()).is_ok());
    }

    #[test]
    fn a_release_that_is_too_old_is_refused() {
        let files = MemoryFiles::default();
        let old =
            engine_of(containerd(CONFIG), Release::new(1, 5), &Record::default(), &files, |_| {
                false
            });
        assert_eq!(old.unwrap_err().to_string(), "containerd 1.5 is too old; upgrade to 1.6");
    }

    #[test]
    fn a_read_only_config_is_copied_where_the_system_allows_it_and_stays_the_original() {
        let mut record = Record::default();
        let debian = with_file("/etc/os-release", "ID=debian\n");
        let refusal =
            engine_of(containerd(CONFIG), RELEASE, &record, &debian, |_| true).unwrap_err();
        assert!(refusal.to_string().contains("is on a read-only file system"));

        let flatcar = with_file("/etc/os-release", "ID=flatcar\n");
        let engine = engine_of(containerd(CONFIG), RELEASE, &record, &flatcar, |_| true).unwrap();
        let generator = Some(Generator::Image(COPY.into()));
        assert_eq!(
            engine,
            Engine::Containerd { release: RELEASE, config: CONFIG.into(), generator }
        );

        record.engine = Some(engine.clone());
        let from_copy = engine_of(containerd(COPY), RELEASE, &record, &flatcar, |_| false);
        assert_eq!(from_copy.unwrap(), engine);
    }

    #[test]
    fn the_guessed_release_can_read_the_config() {
        let guess =
            |text: &str| guess_release(&containerd(CONFIG), &with_file(CONFIG, text)).unwrap();
        assert_eq!(guess("version = 2\n"), Release::new(1, 7));
        assert_eq!(guess("version = 3\n"), Release::new(2, 0));
    }
}
