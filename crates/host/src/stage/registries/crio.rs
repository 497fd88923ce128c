//! Where CRI-O looks for an image, as containers-registries.conf(5) has it.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use shimwright_artifact::{Keyring, Location, Source};
use shimwright_containerd_config::tables::text;
use toml::Table;

use super::pulls::PullConfig;
use super::{certificates, logins};
use crate::interface::error::Error;
use crate::sys::root::{Root, failed};

const CONFIG: &str = "/etc/containers/registries.conf";
const DROP_INS: &str = "/etc/containers/registries.conf.d";
const CERTIFICATES: [&str; 2] = ["/etc/containers/certs.d", "/etc/docker/certs.d"];
/// The files in which CRI-O finds credentials, after any that its config names.
const LOGINS: [&str; 3] = [
    "/run/containers/0/auth.json",
    "/root/.config/containers/auth.json",
    "/root/.docker/config.json",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistriesFile {
    registry: Vec<Registry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Registry {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Mirror {
    location: String,
    insecure: bool,
    pull_from_mirror: String,
}

/// Where CRI-O would look for the image `named`. `loaded` is the running daemon's config.
pub(super) fn pulls(root: &Root, loaded: &Table, named: &Location) -> Result<PullConfig, Error> {
    let registries = registries(root)?;
    let name = named.to_string();
    let matching = registries.iter().filter_map(|(prefix, registry)| {
        Some((prefix.len(), after_prefix(prefix, &name)?, registry))
    });
    let mut sources = Vec::new();
    match matching.max_by_key(|(length, ..)| *length) {
        None => sources.extend(sources_at(root, &name, false)),
        Some((_, rest, registry)) => {
            for mirror in &registry.mirror {
                let place = format!("{}{rest}", mirror.location.trim_end_matches('/'));
                for mut source in sources_at(root, &place, mirror.insecure) {
                    // We pull by digest once a tag is resolved, so even a mirror for tags only
                    // serves digests.
                    source.serves_tags =
                        !registry.mirror_by_digest_only && mirror.pull_from_mirror != "digest-only";
                    sources.push(source);
                }
            }
            let place = match registry.location.trim_end_matches('/') {
                "" => name.clone(),
                location => format!("{location}{rest}"),
            };
            if !registry.blocked {
                sources.extend(sources_at(root, &place, registry.insecure));
            }
        }
    }
    let own = text(loaded, &["crio", "image", "global_auth_file"]).filter(|path| !path.is_empty());
    let mut keyring = Keyring::default();
    for path in own.into_iter().chain(LOGINS) {
        keyring.append(logins::read(root, path.into()).unwrap_or_default());
    }
    Ok(PullConfig { sources, logins: keyring })
}

/// The `[[registry]]` entries of all the config files, by prefix. A later file's entry replaces an
/// earlier one's.
fn registries(root: &Root) -> Result<BTreeMap<String, Registry>, Error> {
    let drop_ins = BTreeSet::from_iter(root.names(DROP_INS.into())?).into_iter();
    let drop_ins = drop_ins
        .filter(|name| name.ends_with(".conf"))
        .map(|name| Utf8Path::new(DROP_INS).join(name));
    let mut all = BTreeMap::new();
    for path in std::iter::once(Utf8PathBuf::from(CONFIG)).chain(drop_ins) {
        let parsed = toml::from_str::<RegistriesFile>(&root.text(&path)?.unwrap_or_default());
        let file = parsed.map_err(std::io::Error::other).map_err(failed("read", &path))?;
        for registry in file.registry {
            let prefix =
                if registry.prefix.is_empty() { &registry.location } else { &registry.prefix };
            all.insert(prefix.trim_end_matches('/').to_owned(), registry);
        }
    }
    Ok(all)
}

/// What follows the prefix in a repository's name, if it matches. `*.example.com` is any host under that.
fn after_prefix<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    let rest = match prefix.strip_prefix('*') {
        Some(domain) => {
            let host = name.split(['/', ':']).next()?;
            if !host.ends_with(domain) {
                return None;
            }
            name.strip_prefix(host)?
        }
        None => name.strip_prefix(prefix)?,
    };
    if rest.is_empty() || rest.starts_with(['/', ':']) { Some(rest) } else { None }
}

/// The sources for the repository at `place`. An insecure registry is tried with any certificate,
/// and then with no TLS.
fn sources_at(root: &Root, place: &str, is_insecure: bool) -> Vec<Source> {
    let Some(mut source) = Location::split(place).map(Source::new) else { return Vec::new() };
    let mut folders =
        CERTIFICATES.into_iter().map(|top| Utf8Path::new(top).join(&source.location.host));
    if let Some(folder) = folders.find(|folder| root.exists(folder)) {
        source.tls = certificates::in_folder(root, &folder);
    }
    source.tls.skips_verification = is_insecure;
    let mut plain = source.clone();
    plain.is_plain_http = true;
    if is_insecure { vec![source, plain] } else { vec![source] }
}
