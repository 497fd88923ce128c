//! The names of images.

use std::fmt;

/// The name that images give, the one that Docker's logins give, and the one that serves.
pub(crate) const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// A repository in a registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// With its port, if that is named.
    pub host: String,
    /// Without a slash at either end.
    pub path: String,
}

/// An image's repository as it is written, and its tag.
pub(super) fn name_and_tag(image: &str) -> (&str, &str) {
    let name = image.split_once('@').map_or(image, |it| it.0);
    name.rsplit_once(':').filter(|it| !it.1.contains('/')).unwrap_or((name, "latest"))
}

/// Its tag, unless its name leaves that out.
pub(super) fn written_tag(image: &str) -> Option<&str> {
    let (name, tag) = name_and_tag(image);
    image[name.len()..].starts_with(':').then_some(tag)
}

impl Location {
    /// An image's, with Docker's defaults for what its name leaves out.
    pub fn of(image: &str) -> Self {
        let name = name_and_tag(image).0;
        let is_host = |it: &str| it.contains(['.', ':']) || it == "localhost";
        let path = match Self::split(name).filter(|it| is_host(&it.host)) {
            Some(named) if !DOCKER_HUB.contains(&named.host.as_str()) => return named,
            named => named.map_or(name.to_owned(), |it| it.path),
        };
        let path = if path.contains('/') { path } else { format!("library/{path}") };
        Self { host: DOCKER_HUB[0].to_owned(), path }
    }

    /// Reads `host/path`.
    pub fn split(place: &str) -> Option<Self> {
        place
            .split_once('/')
            .map(|(host, path)| Self { host: host.to_owned(), path: path.to_owned() })
    }

    /// The host that serves it.
    pub fn server(&self) -> &str {
        if self.host == DOCKER_HUB[0] { DOCKER_HUB[2] } else { &self.host }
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
            assert_eq!((&*Location::of(image).to_string(), name_and_tag(image).1), (place, tag));
        }
    }
}
