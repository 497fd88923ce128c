//! Each registry's `hosts.toml`. containerd reads that at each pull, so it takes no restart.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload, Registry};
use shimwright_containerd_config::{Config, ConfigValue, Release, tables};
use toml::{Table, Value};

use super::contract::{Demand, Feature, NeededFact};
use super::loss::{Loss, OwnerlessSettings, Traces};
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::engine::settings;
use crate::files::{self, NodeFiles, readable_text};
use crate::mirrors::NewRegistry;
use crate::record::{DraftPlace, Engine, Record, RegistryFile};
use crate::refusal::Refusal;

const USUAL_FOLDER: &str = "/etc/containerd/certs.d";
/// The first release that is sure to have a `config_path` where the config states none.
const HAS_DEFAULT_FOLDERS: Release = Release::new(2, 2);
const HOSTS: &str = "hosts.toml";
const CA_BUNDLE: &str = "shimwright-ca.crt";
/// The first line of both files. It tells them from someone else's, even with the record lost.
const HEADER: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";

pub(super) struct Registries;

type Texts = BTreeMap<Utf8PathBuf, String>;

impl Feature for Registries {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let Some(Engine::Containerd { release, config, .. }) = &out.engine else { return Ok(()) };
        let payloads = out.plan.next.runtimes.values();
        let registries =
            Vec::from_iter(payloads.flat_map(|payload| &payload.containerd.registries));
        let mut wanted = Texts::new();
        if !registries.is_empty() {
            let own = settings::nodes_own(cx, config, *release)?;
            let folders = nodes_folders(&own, *release)?;
            let top = folders.first().cloned().unwrap_or_else(|| USUAL_FOLDER.into());
            // containerd's transfer service reads a list of folders as the name of one folder, and
            // so finds no registry.
            let is_unread_list = folders.len() > 1 && own.may_pull_by_transfer();
            if is_unread_list {
                ensure_only_first_is_used(cx.files, &folders)?;
            }
            if folders.is_empty() || is_unread_list {
                out.config_values.push(ConfigValue::registry_folder(top.as_str()));
            }
            for registry in registries {
                wanted.extend(texts_of(registry, &folder_of(cx.files, &top, registry)));
            }
            for change in cx.changes {
                if let Change::Install(name, payload) = change {
                    out.plan.new_registries.extend(new_registries(cx, &top, name, payload));
                }
            }
            // An offline removal needs the engine, which is otherwise noted only with an edit of the config.
            if out.plan.next.engine.is_none() {
                out.plan.next.engine.clone_from(&out.engine);
            }
        }
        out.plan.next.registry_files.clear();
        // In reverse order, a CA bundle is written before the `hosts.toml` that names it.
        // `take_back` removes it after that file.
        for (path, text) in wanted.iter().rev() {
            write(cx, out, path, text)?;
        }
        take_back(cx, out, &wanted)
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    fn demands(&self, payload: &Payload) -> Vec<Demand> {
        let demand = |registry: &Registry| Demand {
            subject: subject(registry),
            value: format!("{registry:?}"),
        };
        payload.containerd.registries.iter().map(demand).collect()
    }

    fn watch(&self, _cx: &Context<'_>, planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        // With no containerd in play, the plan has not looked at the files in the record.
        if !planned.engine.as_ref().is_some_and(Engine::is_containerd) {
            return Ok(Vec::new());
        }
        Ok(planned.plan.next.registry_files.keys().cloned().collect())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    fn loss_with_record(&self) -> Option<Loss> {
        Some(Loss {
            rank: 1,
            what: "a registry's earlier hosts.toml",
            found_as_wanted: None,
            ownerless: Some(&Registries),
        })
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

impl OwnerlessSettings for Registries {
    fn salvage(
        &self,
        traces: &Traces<'_>,
        record: &mut Record,
        stand_in: &mut Payload,
    ) -> Result<(), Refusal> {
        stand_in.containerd.registries = find_registries(traces.config, traces.files, record);
        Ok(())
    }

    fn move_claimed(
        &self,
        manifest: &Payload,
        stand_in: &mut Payload,
        owner: &mut Payload,
    ) -> Result<(), Refusal> {
        let wanted = &manifest.containerd.registries;
        let is_claimed = |found: &mut Registry| wanted.iter().any(|own| own.host == found.host);
        let claimed = stand_in.containerd.registries.extract_if(.., is_claimed);
        owner.containerd.registries.extend(claimed);
        Ok(())
    }

    fn are_in(&self, payload: &Payload) -> bool {
        !payload.containerd.registries.is_empty()
    }

    fn names(&self, stand_in: &Payload) -> Vec<String> {
        stand_in.containerd.registries.iter().map(subject).collect()
    }
}

fn subject(registry: &Registry) -> String {
    format!("the registry {}", registry.host)
}

/// The folders of the node's `config_path`. Empty if it has none, and can be given one.
fn nodes_folders(own: &Config, release: Release) -> Result<Vec<Utf8PathBuf>, Refusal> {
    let registry =
        if release >= HAS_DEFAULT_FOLDERS { own.registry() } else { own.stated_registry() };
    let listed = tables::text(&registry, &["config_path"]).unwrap_or_default().split(':');
    let folders = Vec::from_iter(listed.filter(|folder| !folder.is_empty()).map(Utf8PathBuf::from));
    if !folders.is_empty() {
        return Ok(folders);
    }
    let entries =
        |key: &str| registry.get(key).and_then(Value::as_table).cloned().unwrap_or_default();
    let has_tls = entries("configs").values().any(|config| config.get("tls").is_some());
    if has_tls || !entries("mirrors").is_empty() {
        return Err(Refusal::Unsupported(
            "containerd's config has registry.mirrors or registry.configs.*.tls, beside which it refuses the config_path that containerd.registries needs; move those to hosts.toml files first".to_owned(),
        ));
    }
    Ok(folders)
}

/// Refuses to shorten `config_path` to its first folder if a later one has entries, which
/// containerd would then no longer see.
fn ensure_only_first_is_used(
    files: &dyn NodeFiles,
    folders: &[Utf8PathBuf],
) -> Result<(), Refusal> {
    let has_entries =
        |folder: &&Utf8PathBuf| files.list(folder).is_ok_and(|names| !names.is_empty());
    match folders.iter().skip(1).find(has_entries) {
        Some(folder) => Err(Refusal::Unsupported(format!(
            "containerd's config_path lists several folders, which its transfer service does not read, and {folder} is in use; list only one, or set use_local_image_pull = true in the node's config"
        ))),
        None => Ok(()),
    }
}

/// The folder of the registry's files. For a registry with a port, containerd prefers a folder
/// `name_port_` to `name:port`, so that one is used if the node has it.
fn folder_of(files: &dyn NodeFiles, top: &Utf8Path, registry: &Registry) -> Utf8PathBuf {
    let host = registry.host.as_str();
    let preferred = host.rsplit_once(':').map(|(name, port)| top.join(format!("{name}_{port}_")));
    preferred.filter(|folder| files.has(folder)).unwrap_or_else(|| top.join(host))
}

/// Those of a payload's registries that the node has neither in its record nor in its files.
fn new_registries(
    cx: &Context<'_>,
    top: &Utf8Path,
    name: &Name,
    payload: &Payload,
) -> Vec<NewRegistry> {
    let mut found = Vec::new();
    for registry in &payload.containerd.registries {
        let folder = folder_of(cx.files, top, registry);
        let mut texts = texts_of(registry, &folder);
        let mut installed = cx.record.runtimes.values();
        if installed.any(|other| other.containerd.registries.contains(registry))
            || are_on_node(cx.files, &texts)
        {
            continue;
        }
        // containerd reads `_default` only for a registry that has no folder of its own.
        let replaces_settings =
            cx.files.has(&folder.join(HOSTS)) || cx.files.has(&top.join("_default").join(HOSTS));
        found.push(NewRegistry {
            runtime: name.clone(),
            registry: registry.clone(),
            ca_bundle: texts.remove(&folder.join(CA_BUNDLE)),
            replaces_settings,
        });
    }
    found
}

fn are_on_node(files: &dyn NodeFiles, texts: &Texts) -> bool {
    texts.iter().all(|(path, text)| readable_text(files, path).as_ref() == Some(text))
}

fn texts_of(registry: &Registry, folder: &Utf8Path) -> Texts {
    let mut texts = Texts::new();
    let mut trust = Table::new();
    if let Some(bundle) = &registry.ca_bundle {
        let path = folder.join(CA_BUNDLE);
        trust.insert("ca".to_owned(), path.as_str().into());
        let pem = bundle.as_str().trim_start_matches('\u{feff}');
        let lines = Vec::from_iter(pem.lines().map(str::trim));
        texts.insert(path, format!("{HEADER}{}\n", lines.join("\n")));
    }
    let mut mirror = trust.clone();
    mirror.insert("capabilities".to_owned(), vec!["pull", "resolve"].into());
    let mirrors =
        registry.mirrors.iter().map(|url| (url.to_string(), Value::Table(mirror.clone())));
    // With no `server`, containerd tries the registry itself after the mirrors.
    let mut hosts = trust;
    hosts.insert("host".to_owned(), Value::Table(mirrors.collect()));
    texts.insert(folder.join(HOSTS), format!("{HEADER}{hosts}"));
    texts
}

fn write(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    path: &Utf8Path,
    text: &str,
) -> Result<(), Refusal> {
    let theirs = files::text(cx.files, path)?.filter(|found| !found.starts_with(HEADER));
    let recorded = cx.record.registry_files.get(path).and_then(|file| file.replaced.clone());
    let file = RegistryFile { written: text.to_owned(), replaced: theirs.or(recorded) };
    out.plan.next.registry_files.insert(path.to_owned(), file);
    out.add_swap(cx.own_file(path, Some(text.to_owned()), DraftPlace::Beside)?);
    Ok(())
}

/// Puts back what was there before each file that is no longer wanted. A file that someone has changed
/// since is theirs, and stays, with any bundle that it names.
fn take_back(cx: &Context<'_>, out: &mut PlanBuilder, wanted: &Texts) -> Result<(), Refusal> {
    let mut theirs = String::new();
    for (path, file) in
        cx.record.registry_files.iter().filter(|(path, _)| !wanted.contains_key(*path))
    {
        let found = files::text(cx.files, path)?.unwrap_or_default();
        if found != file.written {
            theirs.push_str(&found);
        } else if !theirs.contains(path.as_str()) {
            out.add_swap(cx.own_file(path, file.replaced.clone(), DraftPlace::Beside)?);
        }
    }
    Ok(())
}

/// Finds the registries whose files on the node are exactly as Shimwright writes them, and notes
/// those files in `record`.
fn find_registries(config: &Config, files: &dyn NodeFiles, record: &mut Record) -> Vec<Registry> {
    let settings = config.registry();
    let listed = tables::text(&settings, &["config_path"]);
    let Some(top) = listed.and_then(|folders| folders.split(':').next()).map(Utf8Path::new) else {
        return Vec::new();
    };
    let mut registries = Vec::new();
    for name in files.list(top).unwrap_or_default() {
        let folder = top.join(name);
        let Some(registry) = registry_in(files, &folder) else { continue };
        let texts = texts_of(&registry, &folder);
        if are_on_node(files, &texts) {
            for (path, written) in texts {
                record.registry_files.insert(path, RegistryFile { written, replaced: None });
            }
            record.created.insert(folder);
            registries.push(registry);
        }
    }
    registries
}

/// The registry for which [`texts_of`] would have given the files in `folder`.
fn registry_in(files: &dyn NodeFiles, folder: &Utf8Path) -> Option<Registry> {
    let hosts: Table =
        readable_text(files, &folder.join(HOSTS))?.strip_prefix(HEADER)?.parse().ok()?;
    let mirrors = hosts.get("host")?.as_table()?.keys().filter_map(|url| url.parse().ok());
    let name = folder.file_name()?;
    let host =
        name.strip_suffix('_').map_or_else(|| name.to_owned(), |rest| rest.replace('_', ":"));
    let mut registry = Registry::new(host.parse().ok()?, mirrors.collect());
    if hosts.contains_key("ca") {
        let bundle = readable_text(files, &folder.join(CA_BUNDLE))?;
        registry.ca_bundle = Some(bundle.strip_prefix(HEADER)?.parse().ok()?);
    }
    Some(registry)
}
