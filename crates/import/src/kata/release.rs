//! A release of Kata, which decides how its image is laid out.

/// A release, without its patch level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release {
    major: u32,
    minor: u32,
}

impl Release {
    /// The last release whose image holds one tree of files. Later ones hold a tarball for each part,
    /// and a list of each shim's parts.
    pub(crate) const LAST_TREE: Self = Self::new(3, 31);
    /// The newest release whose shims are known. Later ones are taken to have the same.
    pub(crate) const NEWEST: Self = Self::new(4, 1);

    pub(crate) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The release that an image's tag names, if the tag starts with a version.
    pub(crate) fn of_image(image: &str) -> Option<Self> {
        // 3.2 is the last release that Kata published under this tag.
        if image == "quay.io/kata-containers/kata-deploy:stable" {
            return Some(Self::new(3, 2));
        }
        Self::of_version(version_in_tag(image)?)
    }

    fn of_version(version: &str) -> Option<Self> {
        let (major, rest) = version.split_once('.')?;
        let minor = rest.split(|letter: char| !letter.is_ascii_digit()).next()?;
        Some(Self::new(major.parse().ok()?, minor.parse().ok()?))
    }

    pub(crate) fn is_one_tree(self) -> bool {
        self <= Self::LAST_TREE
    }
}

/// An image's tag without a leading `v`, if the tag starts with a version.
pub(crate) fn version_in_tag(image: &str) -> Option<&str> {
    let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    let version = tag.trim_start_matches('v');
    Release::of_version(version).map(|_| version)
}
