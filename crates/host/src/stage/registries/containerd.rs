//! Where containerd looks for an image: by a `hosts.toml`, or by the mirrors in its own config.
//!
//! k3s and RKE2 write both from their `registries.yaml`, and add the key `rewrite`.

use camino::{Utf8Path, Utf8PathBuf};
use regex_lite::Regex;
use serde_json::json;
use shimwright_artifact::{Keyring, Location, Source, Tls};
use shimwright_containerd_config::tables::get;
use shimwright_node_plan::mirrors::NewRegistry;
use toml::{Table, Value};
use url::{Host, Position, Url};

use super::certificates;
use super::pulls::PullConfig;
use crate::sys::root::Root;

/// The name under which `hosts.toml` holds for every registry that has none of its own.
const ANY_REGISTRY: &str = "_default";

/// A server that an entry of `containerd.registries` sends containerd to.
pub(crate) struct EntryServer {
    /// The address, as the entry has it.
    pub(crate) address: String,
    /// The attempts that containerd makes on it, in order. Empty if the address is no URL.
    pub(crate) attempts: Vec<Source>,
}

impl EntryServer {
    pub(crate) fn is_on_node(&self) -> bool {
        self.attempts.iter().any(|source| is_loopback(&source.location.host))
    }
}

/// The mirrors of an entry, whose files need not be on the node yet. An entry with none has only a
/// `caBundle`, which is then for the registry itself.
pub(crate) fn servers_of(new: &NewRegistry) -> Vec<EntryServer> {
    let named = Location { host: new.registry.host.to_string(), path: String::new() };
    let is_one_registry = named.host != ANY_REGISTRY;
    let server = |address: &str, sources: Vec<Source>| {
        let mut attempts = Vec::new();
        for mut source in sources {
            source.tls.certificates = new.ca_bundle.clone().unwrap_or_default().into_bytes();
            if is_one_registry && source.location.server() != named.server() {
                source.stands_for = Some(named.host.clone());
            }
            attempts.extend(with_tls_first(source));
        }
        EntryServer { address: address.to_owned(), attempts }
    };
    if new.registry.mirrors.is_empty() && is_one_registry {
        return vec![server(&named.host, registry_itself(&named, &Tls::default()))];
    }
    let mut servers = Vec::new();
    for mirror in &new.registry.mirrors {
        let source = source_of_host(mirror.as_str(), &Table::new(), &named);
        servers.push(server(mirror.as_str(), Vec::from_iter(source)));
    }
    servers
}

/// Where containerd would look for the image `named`. `registry` is the CRI plugin's `registry`
/// table.
pub(super) fn pulls(root: &Root, registry: &Table, named: &Location) -> PullConfig {
    let folders = text(registry, "config_path").unwrap_or_default();
    let mut sources = if folders.is_empty() {
        of_mirrors(root, registry, named)
    } else {
        match folders.split(':').find_map(|folder| folder_for(root, folder.into(), &named.host)) {
            Some(folder) => of_folder(root, &folder, named),
            None => registry_itself(named, &Tls::default()),
        }
    };
    for source in &mut sources {
        if source.location.server() != named.server() {
            source.stands_for = Some(named.host.clone());
        }
    }
    PullConfig {
        sources: sources.into_iter().flat_map(with_tls_first).collect(),
        logins: logins(registry),
    }
}

/// The folder under `top` that has the settings of the registry `host`, in containerd's order of
/// search.
fn folder_for(root: &Root, top: &Utf8Path, host: &str) -> Option<Utf8PathBuf> {
    let portable = host.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    let names = portable.as_deref().into_iter().chain([host, ANY_REGISTRY]);
    names.map(|name| top.join(name)).find(|folder| root.exists(folder))
}

/// The sources that a registry's folder names. With no `hosts.toml` that it can read, containerd
/// takes the folder for one of Docker's certificate folders.
fn of_folder(root: &Root, folder: &Utf8Path, named: &Location) -> Vec<Source> {
    let content =
        root.text(&folder.join("hosts.toml")).ok().flatten().filter(|text| !text.is_empty());
    let Some(file) = content.and_then(|text| text.parse::<Table>().ok()) else {
        return registry_itself(named, &certificates::in_folder(root, folder));
    };
    let mut sources = Vec::new();
    for (address, table) in tables(&file, "host") {
        sources.extend(
            source_of_host(address, table, named)
                .map(|source| configured(root, folder, table, source)),
        );
    }
    let last = match text(&file, "server") {
        Some(address) => Vec::from_iter(source_of_host(address, &file, named)),
        None => registry_itself(named, &Tls::default()),
    };
    sources.extend(last.into_iter().map(|source| configured(root, folder, &file, source)));
    sources
}

/// The source for one host of a `hosts.toml`.
fn source_of_host(address: &str, table: &Table, named: &Location) -> Option<Source> {
    let mut source = parse_address(address, "https", named)?;
    if table.get("override_path") != Some(&true.into()) && !source.api_path.ends_with("/v2") {
        source.api_path.push_str("/v2");
    }
    Some(source)
}

/// The source at `address`. Its `api_path` is all of the address's path, with no `/v2` added.
fn parse_address(address: &str, usual_scheme: &str, named: &Location) -> Option<Source> {
    let (scheme, rest) = address.split_once("://").unwrap_or((usual_scheme, address));
    // The scheme is made up: with `https`, the parser would drop `:443`, and credentials are
    // matched by port.
    let url = Url::parse(&format!("registry://{rest}")).ok()?;
    let host = url[Position::BeforeHost..Position::AfterPort].to_owned();
    let mut source = Source::new(Location { host, path: named.path.clone() });
    source.is_plain_http = scheme == "http";
    url.path().trim_end_matches('/').clone_into(&mut source.api_path);
    Some(source)
}

/// Applies the keys that a host's table, and the top of the file, may have.
fn configured(root: &Root, folder: &Utf8Path, table: &Table, mut source: Source) -> Source {
    let paths = |value: Option<&Value>| Vec::from_iter(texts(value).map(|path| folder.join(path)));
    // Only the first of several client certificates is used.
    let client =
        table.get("client").map(|all| all.as_array().and_then(|all| all.first()).unwrap_or(all));
    let skips_verification = source.tls.skips_verification;
    source.tls = certificates::of_files(root, paths(table.get("ca")), paths(client));
    source.tls.skips_verification =
        skips_verification || table.get("skip_verify") == Some(&true.into());
    let capabilities =
        Vec::from_iter(texts(table.get("capabilities")).map(str::to_ascii_lowercase));
    let can =
        |what: &str| capabilities.is_empty() || capabilities.iter().any(|given| given == what);
    source.serves_tags = can("resolve");
    source.serves_digests = can("pull");
    for (name, values) in table.get("header").and_then(Value::as_table).into_iter().flatten() {
        source.headers.extend(texts(Some(values)).map(|value| (name.clone(), value.to_owned())));
    }
    rewrite(table, &mut source.location);
    source
}

/// The deprecated `mirrors` and `configs`, which apply where there is no `config_path`.
fn of_mirrors(root: &Root, registry: &Table, named: &Location) -> Vec<Source> {
    let mirror = [named.host.as_str(), "*"]
        .into_iter()
        .find_map(|host| get(registry, &["mirrors", host])?.as_table());
    let mut sources = Vec::new();
    for address in texts(mirror.and_then(|mirror| mirror.get("endpoint"))) {
        let usual_scheme = if is_loopback(address) { "http" } else { "https" };
        let Some(mut source) = parse_address(address, usual_scheme, named) else { continue };
        if source.api_path.is_empty() {
            "/v2".clone_into(&mut source.api_path);
        }
        if let Some(mirror) = mirror {
            rewrite(mirror, &mut source.location);
        }
        sources.push(source);
    }
    if sources.iter().all(|source| source.location.host != named.host) {
        sources.extend(registry_itself(named, &Tls::default()));
    }
    for source in &mut sources {
        let tls = get(registry, &["configs", source.location.server(), "tls"]);
        if let Some(tls) = tls.and_then(Value::as_table) {
            let paths = |keys: &[&str]| {
                Vec::from_iter(keys.iter().filter_map(|key| Some(text(tls, key)?.into())))
            };
            source.tls = certificates::of_files(
                root,
                paths(&["ca_file"]),
                paths(&["cert_file", "key_file"]),
            );
            source.tls.skips_verification = tls.get("insecure_skip_verify") == Some(&true.into());
        }
    }
    sources
}

/// The image's own registry as a source. One on the node's loopback may have any certificate, or no
/// TLS.
fn registry_itself(named: &Location, tls: &Tls) -> Vec<Source> {
    let mut source = Source::new(named.clone());
    source.tls.clone_from(tls);
    if is_loopback(&named.host) {
        source.is_plain_http = true;
        source.tls.skips_verification = true;
    }
    vec![source]
}

/// The attempts that containerd makes on a source. It first tries TLS on a host that is set to
/// plain HTTP but has TLS settings.
fn with_tls_first(source: Source) -> Vec<Source> {
    let mut secure = source.clone();
    secure.is_plain_http = false;
    if source.is_plain_http && source.tls != Tls::default() {
        vec![secure, source]
    } else {
        vec![source]
    }
}

fn is_loopback(address: &str) -> bool {
    Url::parse(&format!("http://{address}")).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    })
}

/// Applies k3s's `rewrite`: the first pattern that matches gives the repository its name on the
/// mirror.
fn rewrite(table: &Table, location: &mut Location) {
    for (pattern, replacement) in
        table.get("rewrite").and_then(Value::as_table).into_iter().flatten()
    {
        if let (Ok(pattern), Some(replacement)) = (Regex::new(pattern), replacement.as_str())
            && pattern.is_match(&location.path)
        {
            location.path = pattern.replace_all(&location.path, replacement).into_owned();
            return;
        }
    }
}

/// The credentials in `auths` and `configs.*.auth`. These have the same keys as a Docker config,
/// and are parsed as one.
fn logins(registry: &Table) -> Keyring {
    let of_configs = tables(registry, "configs")
        .filter_map(|(host, config)| Some((host, config.get("auth")?.as_table()?)));
    let all = std::collections::BTreeMap::from_iter(tables(registry, "auths").chain(of_configs));
    Keyring::from_docker_config(&json!({"auths": all}).to_string()).unwrap_or_default()
}

fn text<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str().filter(|text| !text.is_empty())
}

/// The string that `value` is, or each string of the list that it is. Empty ones are left out.
fn texts(value: Option<&Value>) -> impl Iterator<Item = &str> {
    let items = value.and_then(Value::as_array).into_iter().flatten();
    value.into_iter().chain(items).filter_map(Value::as_str).filter(|text| !text.is_empty())
}

fn tables<'a>(table: &'a Table, key: &str) -> impl Iterator<Item = (&'a str, &'a Table)> + use<'a> {
    let entries = table.get(key).and_then(Value::as_table).into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.as_str(), value.as_table()?)))
}
