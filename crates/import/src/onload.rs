//! The Onload operator's `Onload`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::Name;

use crate::error::Error;
use crate::source::{Source, literal};

const PLUGIN: &str = "/spec/devicePlugin";

pub(crate) fn convert(source: &mut Source, _: &Name) -> Result<Value, Error> {
    let arguments = source.take::<Vec<String>>("/spec/onload/controlPlane/parameters")?;
    let parameters = json!({
        "cplane_server_path": "$(root)/sbin/onload_cp_server",
        "cplane_server_params": arguments.map_or("-K".to_owned(), |arguments| literal(&arguments.join(" "))),
    });
    let paths = source.items("/spec/onload/kernelMappings")?;
    if paths.is_empty() {
        return Err(source.error(
            "/spec/onload/kernelMappings",
            "it has none; if an overlay adds them, import what `kubectl kustomize` prints",
        ));
    }
    let mappings = paths
        .iter()
        .map(|path| mapping(source, path, &parameters))
        .collect::<Result<Vec<_>, _>>()?;
    source.leave(
        "/spec",
        &["serviceAccountName"],
        "the chart has its own accounts, for installers and for builds",
    );
    source.leave(
        "/spec",
        &[
            "onload/imagePullPolicy",
            "devicePlugin/imagePullPolicy",
            "devicePlugin/devicePluginImage",
        ],
        "no pod runs from these images",
    );
    source.leave(
        PLUGIN,
        &["hostOnloadPath"],
        "the files go under the chart's installer.installRoot",
    );
    Ok(json!({
        "version": source.text("/spec/onload/version")?,
        "nodeSelector": {"matchLabels": source.take::<BTreeMap<String, String>>("/spec/selector")?},
        "artifacts": [{"image": source.require::<String>("/spec/onload/userImage")?, "from": "opt/onload"}],
        "kernelModules": {"mappings": mappings},
        "devicePlugin": device_plugin(source)?,
    }))
}

/// Takes a field's text, and turns the variables of the Kernel Module Management operator (KMM) for
/// the kernel's version into `$(kernel)`.
fn templated(source: &mut Source, path: &str) -> Result<String, Error> {
    let names = ["KERNEL_FULL_VERSION", "KERNEL_VERSION"].into_iter();
    let forms = names.flat_map(|name| [format!("$${{{name}}}"), format!("$${name}")]);
    let text = literal(&source.text(path)?.unwrap_or_default());
    let text = forms.fold(text, |text, form| text.replace(&form, "$(kernel)"));
    let other_variables = ["$$KERNEL_", "$${KERNEL_", "$$MOD_", "$${MOD_"];
    if other_variables.iter().any(|prefix| text.contains(prefix)) {
        return Err(source.error(path, "of KMM's variables, only KERNEL_FULL_VERSION and KERNEL_VERSION are carried over; write the others out"));
    }
    Ok(text)
}

fn mapping(source: &mut Source, path: &str, parameters: &Value) -> Result<Value, Error> {
    let at = |field: &str| format!("{path}/{field}");
    let regexp: String = source.require(&at("regexp"))?;
    let mut image = templated(source, &at("kernelModuleImage"))?;
    if image.is_empty() {
        return Err(source.error(&at("kernelModuleImage"), "it is missing, and has no default"));
    }
    let mut build = Value::Null;
    if !source.peek(&at("build")).is_null() {
        let config_map: String = source.require(&at("build/dockerfileConfigMap/name"))?;
        source.note(&at("build"), format_args!("copy the ConfigMap {config_map} to Shimwright's namespace, and set pushSecretRef if pushing needs a login"));
        let mut arguments = BTreeMap::new();
        for item in source.items(&at("build/buildArgs"))? {
            let value = templated(source, &format!("{item}/value"))?;
            let name: String = source.require(&format!("{item}/name"))?;
            if arguments.insert(name, value).is_some() {
                source.note(&item, "takes the place of an earlier argument of the same name");
            }
        }
        if !image.contains("$(kernel)") {
            image += if image
                .rsplit('/')
                .next()
                .is_some_and(|last_segment| last_segment.contains(':'))
            {
                "-$(kernel)"
            } else {
                ":$(kernel)"
            };
            source.note(
                &at("kernelModuleImage"),
                format_args!("is {image} now: a build pushes one image for each kernel"),
            );
        }
        build = json!({"dockerfileConfigMap": config_map, "args": arguments});
    }
    let mut load = Vec::new();
    if source.take::<serde_json::Map<_, _>>(&at("sfc"))?.is_some() {
        load.push(json!({"name": "sfc", "replaceInTree": true}));
    }
    load.push(json!({"name": "onload", "parameters": parameters}));
    Ok(json!({"regexp": regexp, "image": image, "build": build, "load": load}))
}

fn device_plugin(source: &mut Source) -> Result<Value, Error> {
    let at = |field: &str| format!("{PLUGIN}/{field}");
    let preloads = source.flag(&at("setPreload"))?.unwrap_or(true);
    let has_wrapper = source.flag(&at("mountOnload"))?.unwrap_or(false);
    if preloads && has_wrapper {
        return Err(source.error(
            &at("mountOnload"),
            "it excludes setPreload, which is true by default; set one to false",
        ));
    }
    let base = source.text(&at("baseMountPath"))?.unwrap_or("/opt/onload".to_owned());
    let folder = |inner: Option<String>, default: &str| {
        literal(&format!(
            "{}/{}",
            base.trim_end_matches('/'),
            inner.as_deref().unwrap_or(default).trim_matches('/')
        ))
    };
    // The Onload operator misspells this field, so both spellings are read.
    let given = match source.text(&at("libMounthPath"))? {
        None => source.text(&at("libMountPath"))?,
        given => given,
    };
    let libraries = folder(given, "usr/lib64");
    let mut mounts = vec![json!({"path": "usr/lib64/libonload*.so*", "containerPath": libraries})];
    if has_wrapper {
        mounts.push(json!({"path": "usr/bin/onload", "containerPath": folder(source.text(&at("binMountPath"))?, "usr/bin")}));
    }
    source.leave(PLUGIN, &["binMountPath"], "mountOnload is false");
    let library = format!("{libraries}/libonload.so");
    Ok(json!({
        "resource": "amd.com/onload",
        "count": source.take::<u32>(&at("maxPodsPerNode"))?.unwrap_or(100),
        "devices": ["/dev/onload", "/dev/onload_epoll", "/dev/sfc_char"],
        "mounts": mounts,
        "env": {"LD_PRELOAD": preloads.then_some(&library), "ONLOAD_PRELOAD": has_wrapper.then_some(&library)},
    }))
}
