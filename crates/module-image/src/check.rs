//! Checks an image for a kernel that is not running.

use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::files::{folder_in, module_files};
use crate::pkcs7::MARKER;

/// What an image must hold.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Expected {
    /// The modules that are to be loaded.
    pub modules: Vec<String>,
    /// The folder of firmware.
    pub firmware: Option<PathBuf>,
    /// Whether every module must have a signature.
    pub is_signed: bool,
}

/// Checks that the unpacked `image` holds all that is `expected`, and that each of its modules for
/// the kernel `release` was built for exactly that release.
///
/// # Errors
///
/// Fails at the first module or folder that is missing, unreadable, unsigned or built for another
/// kernel.
pub fn check(image: &Path, release: &str, expected: &Expected) -> Result<(), Error> {
    let files = module_files(image, release)?;
    for module in &expected.modules {
        if !files.iter().any(|file| file.name.replace('-', "_") == module.replace('-', "_")) {
            return Err(Error::MissingModule(module.clone()));
        }
    }
    if let Some(folder) = &expected.firmware
        && folder_in(image, folder).is_none()
    {
        return Err(Error::MissingFirmware(folder.clone()));
    }
    for file in files {
        let content = file.content()?;
        let Some(built_for) = release_of(&content) else {
            return Err(Error::NoVermagic(file.name));
        };
        if built_for != release {
            return Err(Error::OtherKernel { module: file.name, built_for });
        }
        if expected.is_signed && !content.ends_with(MARKER) {
            return Err(Error::Unsigned(file.name));
        }
    }
    Ok(())
}

/// The kernel release that a module was built for, which is the first word of its vermagic.
fn release_of(module: &[u8]) -> Option<String> {
    const KEY: &[u8] = b"vermagic=";
    let start = module.windows(KEY.len()).position(|part| part == KEY)? + KEY.len();
    let word = module.get(start..)?.split(|byte| !byte.is_ascii_graphic()).next()?;
    Some(String::from_utf8_lossy(word).into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What the check for 6.2 says of an image whose one module, `a-b`, has this content.
    fn verdict(content: &str, expected: &Expected) -> String {
        let image = tempfile::tempdir().unwrap();
        let folder = image.path().join("opt/lib/modules/6.2/extra");
        fs::create_dir_all(&folder).unwrap();
        let packed = zstd::encode_all(content.as_bytes(), 1).unwrap();
        fs::write(folder.join("a-b.ko.zst"), packed).unwrap();
        check(image.path(), "6.2", expected)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn an_image_must_have_its_modules_for_that_very_kernel_and_its_firmware() {
        let good = "\0vermagic=6.2 SMP \0";
        let loading =
            |module: &str| Expected { modules: vec![module.to_owned()], ..Expected::default() };
        assert_eq!(verdict(good, &loading("a_b")), "");
        assert!(verdict(good, &loading("c")).contains("has no c.ko"));
        assert!(verdict("\0vermagic=6.20 SMP \0", &loading("a_b")).contains("built for 6.20;"));
        assert!(verdict("", &loading("a_b")).contains("no vermagic"));
        let signed = Expected { is_signed: true, ..Expected::default() };
        assert!(verdict(good, &signed).contains("not signed"));
        let firmware = Expected { firmware: Some("/firmware".into()), ..Expected::default() };
        assert!(verdict(good, &firmware).contains("no folder /firmware"));
    }
}
