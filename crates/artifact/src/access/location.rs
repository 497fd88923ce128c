//! The names of images.

use std::fmt;

/// Docker Hub's host in the names of images.
pub(super) const DOCKER_HUB: &str = "docker.io";
/// The host that serves Docker Hub's images.
const DOCKER_HUB_SERVER: &str = "registry-1.docker.io";
/// Every name of Docker Hub. `docker login` stores credentials under the second.
pub(super) const DOCKER_HUB_NAMES: [&str; 3] = [DOCKER_HUB, "index.docker.io", DOCKER_HUB_SERVER];

/// A repository in a registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// The registry's host, with its port if the name has one.
    pub host: String,
    /// The repository's path, without a slash at either end.
    pub path: String,
}

/// The parts of an image's name, as they are written. A digest after `@` is ignored.
pub(crate) struct ImageName<'a> {
    repository: &'a str,
    pub(crate) tag: Option<&'a str>,
}

impl<'a> ImageName<'a> {
    pub(crate) fn parse(image: &'a str) -> Self {
        let name = image.split_once('@').map_or(image, |(name, _digest)| name);
        match name.rsplit_once(':') {
            // A colon that is followed by a slash starts a port, and not a tag.
            Some((repository, tag)) if !tag.contains('/') => Self { repository, tag: Some(tag) },
            _ => Self { repository: name, tag: None },
        }
    }

    pub(crate) fn tag_or_latest(&self) -> &'a str {
        self.tag.unwrap_or("latest")
    }
}

impl Location {
    /// The location of an image, with Docker's defaults for what its name leaves out.
    pub fn of(image: &str) -> Self {
        let name = ImageName::parse(image).repository;
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let path = match Self::split(name).filter(|named| is_host(&named.host)) {
            Some(named) if !DOCKER_HUB_NAMES.contains(&named.host.as_str()) => return named,
            Some(on_docker_hub) => on_docker_hub.path,
            None => name.to_owned(),
        };
        let path = if path.contains('/') { path } else { format!("library/{path}") };
        Self { host: DOCKER_HUB.to_owned(), path }
    }

    /// Reads `host/path`.
    pub fn split(place: &str) -> Option<Self> {
        place
            .split_once('/')
            .map(|(host, path)| Self { host: host.to_owned(), path: path.to_owned() })
    }

    /// The host to send requests to, which differs from `host` only for Docker Hub.
    pub fn server(&self) -> &str {
        if self.host == DOCKER_HUB { DOCKER_HUB_SERVER } else { &self.host }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.host, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_docker_reads_it() {
        for (image, place, tag) in [
            ("busybox", "docker.io/library/busybox", "latest"),
            ("team/a:1", "docker.io/team/a", "1"),
            ("index.docker.io/a:1", "docker.io/library/a", "1"),
            ("localhost/a", "localhost/a", "latest"),
            ("r.example:5000/a/b", "r.example:5000/a/b", "latest"),
            ("r.example:5000/a:v1@sha256:00", "r.example:5000/a", "v1"),
        ] {
            assert_eq!(Location::of(image).to_string(), place);
            assert_eq!(ImageName::parse(image).tag_or_latest(), tag);
        }
    }
}
