//! A class for each shim that is enabled.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shimwright_api::{Arch, pointer};

use crate::error::Error;
use crate::kata::class::Class;
use crate::kata::flavours::Flavour;
use crate::kata::installation::Kata;
use crate::kata::pull_type::PullType;
use crate::kata::release::Release;
use crate::kata_deploy::env::{AGENT_PROXY, ONE_DEFAULT, Settings};
use crate::source::{Source, literal};

pub(super) fn add(
    source: &mut Source,
    kata: &mut Kata,
    old: &Settings,
    suffix: &str,
) -> Result<(), Error> {
    let has_overhead = source.flag("/runtimeClasses/overheadEnabled")?.unwrap_or(true);
    let has_feature_discovery = source.peek("/node-feature-discovery/enabled") == true;
    // k0s moves the kubelet's root directory. Unless Kata is told where it is, a guest misses the
    // updates of its ConfigMaps and Secrets. The Go shim has had a key for that since 3.28.
    let needs_k0s_root =
        source.peek("/k8sDistribution") == "k0s" && kata.release >= Release::new(3, 28);
    let has_debug_aliases = kata.debug && kata.release >= Release::new(4, 1);
    // Before 3.29 the GPU classes selected no labels, so a node that serves them may have none.
    let selects_gpu_nodes = kata.release >= Release::new(3, 29);
    for (shim, arches) in enabled(source, kata, old)? {
        let path = format!("/shims/{}", pointer::escape(&shim));
        let Some(flavour) = kata.flavour(&shim) else {
            source.take::<Value>(&path)?;
            source.note(
                &path,
                format_args!("left out: {} is not known to have this shim", kata.image),
            );
            continue;
        };
        let mut class = Class::new(flavour, kata.release, format!("kata-{shim}{suffix}"));
        if let Some(tee) = flavour.tee() {
            if has_feature_discovery || (selects_gpu_nodes && flavour.has_gpu()) {
                class.labels.insert(tee.label.to_owned(), json!("true"));
            }
            if let Some(resource) = tee.key_resource {
                if has_feature_discovery {
                    class.overhead.insert(resource.to_owned(), json!("1"));
                } else {
                    source.note("", format_args!("{} counts no keys; if Node Feature Discovery offers {resource}, add 1 of it to the class's overhead", class.name));
                }
            }
        }
        if selects_gpu_nodes && flavour.has_gpu() {
            class.labels.insert(
                "nvidia.com/cc.ready.state".to_owned(),
                json!(flavour.tee().is_some().to_string()),
            );
        }
        let field = format!("{path}/supportedArches");
        let given: Option<Vec<Arch>> = source.take(&field)?;
        for arch in given.iter().flatten().filter(|arch| !flavour.arches.contains(arch)) {
            source.note(
                &field,
                format_args!(
                    "{arch} is left out: the payload is not known to have this shim for it"
                ),
            );
        }
        let usual = flavour.usual_arches(kata.release).to_vec();
        let arches = source.prefer_older(arches, &field, given).unwrap_or(usual);
        class.arches.retain(|arch| arches.contains(arch));
        if needs_k0s_root && !flavour.is_rust() {
            class.set(&["runtime", "kubelet_root_dir"], "/var/lib/k0s/kubelet");
        }
        apply_image_settings(source, &path, &mut class, old)?;
        apply_shim_settings(source, &path, &mut class, old, has_overhead)?;
        if has_debug_aliases {
            class.aliases.push(format!("kata-{shim}{suffix}-debug"));
        }
        if class.arches.is_empty() {
            source.note(&path, "left out: Kata does not build it for those architectures");
        } else {
            kata.classes.push(class);
        }
    }
    if has_debug_aliases {
        source.note("/debug", "holds for each class itself, and its -debug name is an alias; a confidential guest's own settings stay");
    }
    let why = if old.shims.is_some() {
        "the rest of it is about shims that env.shims does not list"
    } else {
        "the rest of it is about shims that are not enabled"
    };
    source.leave("", &["shims"], why);
    apply_host_os(source, kata)?;
    add_default(source, kata, old, suffix)
}

/// The shims that are enabled, each with the architectures that `env.shims` lists it for, if it
/// does.
fn enabled(
    source: &mut Source,
    kata: &Kata,
    old: &Settings,
) -> Result<BTreeMap<String, Option<Vec<Arch>>>, Error> {
    let is_opt_in = source.flag("/shims/disableAll")?.unwrap_or(false);
    if let Some(listed) = &old.shims {
        return Ok(listed
            .iter()
            .map(|(name, arches)| (name.clone(), Some(arches.clone())))
            .collect());
    }
    let mut names = BTreeSet::from_iter(source.keys("/shims")?);
    names.extend(Flavour::usual_names(kata.release).into_iter().map(str::to_owned));
    names.remove("disableAll");
    let mut enabled = BTreeMap::new();
    for name in names {
        let by_default = !is_opt_in && name != "remote";
        if source.flag(&format!("/shims/{}/enabled", pointer::escape(&name)))?.unwrap_or(by_default)
        {
            enabled.insert(name, None);
        }
    }
    Ok(enabled)
}

/// Says where the class's images are pulled, and into which snapshotter.
fn apply_image_settings(
    source: &mut Source,
    path: &str,
    class: &mut Class,
    old: &Settings,
) -> Result<(), Error> {
    if old.shims.is_some() {
        class.snapshotter = None;
        class.guest_pull = false;
    } else if class.flavour.name == "fc" {
        class.snapshotter = Some("devmapper".to_owned());
    }

    let field = format!("{path}/containerd/snapshotter");
    // An empty name takes the usual snapshotter away.
    let is_given = !source.peek(&field).is_null();
    let newer = source.text(&field)?;
    let older = old.snapshotters.one_for(source, class);
    let snapshotter = source.prefer_older(older, &field, newer);
    if is_given || snapshotter.is_some() {
        class.snapshotter = snapshotter;
    }

    let field = format!("{path}/crio/guestPull");
    let newer = source.flag(&field)?;
    let older = old.pull_types.one_for(source, class).map(|pull_type| pull_type == PullType::Guest);
    class.guest_pull = source.prefer_older(older, &field, newer).unwrap_or(class.guest_pull);

    let newer = source.flag(&format!("{path}/containerd/forceGuestPull"))?;
    let older = old.forced_guest_pull.one_for(source, class);
    if older.or(newer) == Some(true) {
        class.set(&["runtime", "experimental_force_guest_pull"], true);
    }
    Ok(())
}

/// Gives Cloud Hypervisor's classes what kata-deploy gives them on Azure Linux, which it knows as
/// `cbl-mariner`. From 3.32 that platform has shims of its own.
fn apply_host_os(source: &mut Source, kata: &mut Kata) -> Result<(), Error> {
    const PROGRAM: &str = "$(root)/bin/cloud-hypervisor-glibc";
    let release = kata.release;
    let has_program = (Release::new(3, 2)..=Release::LAST_TREE).contains(&release);
    if source.peek("/env/hostOS") != "cbl-mariner" || !has_program {
        return Ok(());
    }
    for class in kata.classes.iter_mut().filter(|class| class.flavour.hypervisor == "clh") {
        source.take::<Value>("/env/hostOS")?;
        class.set(&["hypervisor", "clh", "path"], PROGRAM);
        class.set(&["hypervisor", "clh", "valid_hypervisor_paths"], vec![PROGRAM]);
        if release >= Release::new(3, 10) {
            class.set(&["runtime", "static_sandbox_resource_mgmt"], true);
        }
    }
    Ok(())
}

fn apply_shim_settings(
    source: &mut Source,
    path: &str,
    class: &mut Class,
    old: &Settings,
    has_overhead: bool,
) -> Result<(), Error> {
    let at = |field: &str| format!("{path}/{field}");
    let flavour = class.flavour;
    let field = at("allowedHypervisorAnnotations");
    let if_any = |names: Vec<String>| if names.is_empty() { None } else { Some(names) };
    let older = if_any(old.annotations.all_for(source, class));
    let newer = if_any(source.take_or_default(&field)?);
    if let Some(names) = source.prefer_older(older, &field, newer) {
        source.note(
            &field,
            "is the whole of enable_annotations now; add those of Kata's defaults that pods use",
        );
        let names = Vec::from_iter(names.iter().map(|name| literal(name)));
        class.set(&["hypervisor", flavour.hypervisor, "enable_annotations"], names);
    }
    class.drop_in = source.take(&at("dropIn"))?;
    for key in source.keys(&at("runtimeClass/nodeSelector"))? {
        // As in Helm, null takes a default away.
        match source.text(&at(&format!("runtimeClass/nodeSelector/{}", pointer::escape(&key))))? {
            Some(value) => class.labels.insert(key, value.into()),
            None => class.labels.remove(&key),
        };
    }
    class.overhead.extend(source.take_or_default::<BTreeMap<_, _>>(&at("runtimeClass/overhead"))?);
    if !source.flag(&at("runtimeClass/overheadEnabled"))?.unwrap_or(has_overhead) {
        // A pod still takes its encryption key, or its cloud machine.
        class.overhead.retain(|resource, _| resource != "cpu" && resource != "memory");
    }
    source.leave(path, &["agent"], AGENT_PROXY);
    source.note_unknown_fields(path);
    Ok(())
}

/// Gives the default shim's class the alias `kata`, if the values ask for a default class.
fn add_default(
    source: &mut Source,
    kata: &mut Kata,
    old: &Settings,
    suffix: &str,
) -> Result<(), Error> {
    // The charts that have both settings make the class if either asks for it.
    let is_wanted =
        source.flag("/runtimeClasses/createDefault")? == Some(true) || old.creates_default;
    if !is_wanted || !suffix.is_empty() {
        let why = if is_wanted {
            "with a suffix, kata-deploy makes no default class either"
        } else {
            "no default class is asked for"
        };
        source.leave("", &["defaultShim", "runtimeClasses/defaultName"], why);
        if old.default_shim.is_some() {
            source.note("/env/defaultShim", format_args!("left out: {why}"));
        }
        return Ok(());
    }
    let field =
        if source.peek("/defaultShim").is_string() { "/defaultShim" } else { "/defaultShim/amd64" };
    let has_go_default = kata.release < Release::new(4, 0) || old.shims.is_some();
    let usual = if has_go_default { "qemu" } else { "qemu-runtime-rs" };
    let shim = source.text(field)?;
    let shim =
        source.prefer_older(old.default_shim.clone(), field, shim).unwrap_or(usual.to_owned());
    source.leave("", &["defaultShim"], ONE_DEFAULT);
    let alias = source.text("/runtimeClasses/defaultName")?.unwrap_or("kata".to_owned());
    let Some(class) = kata.classes.iter_mut().find(|class| class.flavour.name == shim) else {
        return Err(source.error(field, format!("the default shim, {shim}, is not enabled")));
    };
    class.aliases.push(alias);
    Ok(())
}
