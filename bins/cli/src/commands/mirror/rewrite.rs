//! Goes through every field that names something on a network, has that copied, and points the field
//! at the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;
use shimwright_api::{Artifact, ImageName, KernelMapping, KernelModules, Manifest, SecretName};
use shimwright_artifact::{Keyring, Location};

use super::copies::{Copies, WantedImage};
use super::module_tags::{ARCHITECTURES, KERNEL, kernels_among};
use super::{dockerfile, mentions};
use crate::error::Error;
use crate::manifests::artifacts;
use crate::manifests::digests::expanded;
use crate::output;

/// A field of an object, as messages name it.
#[derive(Clone, PartialEq)]
struct Place {
    /// The object's kind and name.
    object: String,
    field: String,
}

impl Place {
    fn new(object: &Value, field: impl Into<String>) -> Self {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        Self { object: format!("{kind} {name}"), field: field.into() }
    }

    fn child(&self, key: &str) -> Self {
        Self { object: self.object.clone(), field: format!("{}.{key}", self.field) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.object, self.field)
    }
}

/// Something that a field needs, or may need, and that is not in the registry.
#[derive(PartialEq)]
pub(super) struct Left {
    place: Place,
    /// Follows the field's name, and says what to do.
    why: String,
}

impl fmt::Display for Left {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.place, self.why)
    }
}

/// A build whose Dockerfile is still to be looked for among the objects.
struct PendingBuild {
    place: Place,
    config_map: String,
}

pub(super) struct Rewrite<'a> {
    copies: Copies<'a>,
    /// The Secret with which nodes log in to the registry.
    secret: Option<SecretName>,
    builds: Vec<PendingBuild>,
    left: Vec<Left>,
}

impl<'a> Rewrite<'a> {
    pub(super) fn new(copies: Copies<'a>, secret: Option<SecretName>) -> Self {
        Self { copies, secret, builds: Vec::new(), left: Vec::new() }
    }

    /// Rewrites `documents`, whose NodeRuntimes are `runtimes`. Returns what is left outside.
    pub(super) async fn documents(
        mut self,
        documents: &mut Value,
        runtimes: &[Manifest],
    ) -> Result<Vec<Left>, Error> {
        for runtime in runtimes {
            if let Some(object) = find(documents, "NodeRuntime", runtime.name.as_str()) {
                self.runtime(runtime, object).await?;
            }
        }
        for build in std::mem::take(&mut self.builds) {
            match find(documents, "ConfigMap", &build.config_map) {
                Some(config_map) => self.base_images(config_map).await?,
                None => self.leave(
                    &build.place.child("dockerfileConfigMap"),
                    "names a ConfigMap that is not in these files, so its base images are not copied; give that with -f too",
                ),
            }
        }
        for (_, object) in artifacts::objects(documents) {
            self.leave_mentions(object);
        }
        Ok(self.left)
    }

    async fn runtime(&mut self, runtime: &Manifest, object: &mut Value) -> Result<(), Error> {
        let spec = Place::new(object, "spec");
        // The payload's artifacts have the digests that their names or their siblings give.
        let pairs = runtime.payload.artifacts.iter().zip(artifacts::of_runtime("", object));
        for (index, (artifact, source)) in pairs.enumerate() {
            let place = spec.child(&format!("artifacts[{index}]"));
            if let Some(written) = object.pointer_mut(&source.pointer) {
                self.artifact(&place, artifact, &source, written).await?;
            }
        }
        if let Some(modules) = &runtime.spec.kernel_modules {
            for (index, mapping) in modules.mappings.iter().enumerate() {
                let place = spec.child(&format!("kernelModules.mappings[{index}]"));
                let pointer = format!("/spec/kernelModules/mappings/{index}");
                if let Some(written) = object.pointer_mut(&pointer) {
                    self.mapping(&place, mapping, modules, written).await?;
                }
            }
        }
        let classes = 0..runtime.spec.classes.len();
        let probes = classes.map(|index| format!("/spec/classes/{index}/probe/image"));
        let jobs =
            ["beforeFirstNode", "afterLastNode"].map(|job| format!("/spec/jobs/{job}/image"));
        let logins = self.copies.logins.clone();
        for pointer in probes.chain(jobs) {
            if let Some(Value::String(image)) = object.pointer_mut(&pointer) {
                *image = self.pinned_copy(image, &logins).await?;
            }
        }
        Ok(())
    }

    async fn artifact(
        &mut self,
        place: &Place,
        artifact: &Artifact,
        source: &artifacts::Artifact,
        written: &mut Value,
    ) -> Result<(), Error> {
        let digest = artifact.digest.as_ref().map(|digest| digest.as_str());
        if let Some(url) = &artifact.url {
            // A file on the node needs no network.
            if url.as_str().starts_with("file:") {
                return Ok(());
            }
            let url = match expanded(&source.source, source.arch(), source.debug) {
                Ok(url) => url,
                Err(cause) => {
                    self.leave(&place.child("url"), format!("is not copied: {cause}"));
                    return Ok(());
                }
            };
            let keyring = self.copies.keyring(written).await;
            let copy = self.copies.file(&url, digest.unwrap_or_default(), &keyring).await?;
            remove(written, "url");
            written["image"] = copy.image.into();
            written["digest"] = copy.digest.to_string().into();
        } else if let Some(image) = &artifact.image {
            let name = image.as_str();
            if self.copies.prefix.holds(name) {
                return Ok(());
            }
            let keyring = self.copies.keyring(written).await;
            let wanted = WantedImage { name, digest, signature: artifact.signature.as_ref() };
            let copied = self.copies.image(&wanted, &keyring).await?;
            written["image"] = self.copies.prefix.name_for(name).into();
            if !name.contains('@') {
                written["digest"] = copied.to_string().into();
            }
        }
        self.replace_secret(place, written);
        Ok(())
    }

    async fn mapping(
        &mut self,
        place: &Place,
        mapping: &KernelMapping,
        modules: &KernelModules,
        written: &mut Value,
    ) -> Result<(), Error> {
        let template = mapping.image.as_str();
        if !self.copies.prefix.holds(template) {
            let keyring = self.copies.keyring(written).await;
            let copy = if template.contains("$(") {
                self.module_images(&place.child("image"), mapping, modules, &keyring).await?
            } else {
                Some(self.pinned_copy(template, &keyring).await?)
            };
            if let Some(copy) = copy {
                written["image"] = copy.into();
                self.replace_secret(place, written);
            }
        }
        if let Some(build) = &mapping.build {
            let place = place.child("build");
            let host = self.copies.prefix.host();
            let why = format!(
                "needs what cannot be copied: the chart's builder.image, whatever its Dockerfile downloads, and a pushSecretRef with a login for {host}; provide those, or build the images beforehand and delete `build`"
            );
            self.leave(&place, why);
            let config_map = build.dockerfile_config_map.to_string();
            self.builds.push(PendingBuild { place, config_map });
        }
        Ok(())
    }

    /// Copies the images of a mapping whose name has variables, as far as they can be known. Returns
    /// the name that the mapping is to have, unless it stays.
    async fn module_images(
        &mut self,
        place: &Place,
        mapping: &KernelMapping,
        modules: &KernelModules,
        keyring: &Keyring,
    ) -> Result<Option<String>, Error> {
        let template = mapping.image.as_str();
        if Location::of(template).host.contains("$(") {
            self.leave(place, "is not copied, because its registry depends on the node");
            return Ok(None);
        }
        let upcoming = modules.upcoming_kernels.iter().map(|kernel| kernel.as_str());
        let upcoming =
            Vec::from_iter(upcoming.filter(|kernel| modules.mapping_for(kernel) == Some(mapping)));
        let mut candidates = self.listed_images(place, mapping, modules, keyring).await;
        if template.contains(KERNEL) {
            candidates.extend(upcoming.iter().flat_map(|kernel| images_for(mapping, kernel)));
        } else {
            candidates.extend(images_for(mapping, ""));
        }
        let copied = self.copy_those_that_exist(place, candidates, keyring).await?;
        if copied.is_empty() && mapping.build.is_none() {
            self.leave(place, "is not copied, because no image of that name was found");
            return Ok(None);
        }
        for kernel in upcoming {
            if !images_for(mapping, kernel).iter().any(|image| copied.contains(image)) {
                self.leave(place, format!("has no image for the upcoming kernel {kernel}"));
            }
        }
        output::note(format_args!(
            "{place} has variables, so it is not pinned; run this again when its registry has new images"
        ));
        Ok(Some(self.copies.prefix.name_for(template)))
    }

    /// The images of a mapping that its registry lists.
    async fn listed_images(
        &mut self,
        place: &Place,
        mapping: &KernelMapping,
        modules: &KernelModules,
        keyring: &Keyring,
    ) -> BTreeSet<ImageName> {
        let template = mapping.image.as_str();
        let mut images = BTreeSet::new();
        if !template.contains(KERNEL) {
            return images;
        }
        if Location::of(template).path.contains(KERNEL) {
            self.leave(
                place,
                "has a repository for each kernel, and those cannot be listed, so only the images of upcomingKernels are copied; list every kernel of your nodes there",
            );
            return images;
        }
        let mut tags_by_repository = BTreeMap::new();
        for arch in ARCHITECTURES {
            let image = template.replace("$(arch)", &arch.to_string());
            let repository = Location::of(&image).to_string();
            if !tags_by_repository.contains_key(&repository) {
                let tags = self.tags(place, &repository, keyring).await;
                tags_by_repository.insert(repository.clone(), tags);
            }
            let tags = tags_by_repository.get(&repository).map_or(&[][..], Vec::as_slice);
            let kernels = kernels_among(tags, &image, mapping, modules);
            images.extend(
                kernels.iter().filter_map(|kernel| mapping.image.expand(kernel, arch).ok()),
            );
        }
        images
    }

    async fn tags(&mut self, place: &Place, repository: &str, keyring: &Keyring) -> Vec<String> {
        match self.copies.tags(repository, keyring).await {
            Ok(tags) => tags,
            Err(cause) if cause.is_not_found() => Vec::new(),
            Err(cause) => {
                let why =
                    format!("may lack images: the tags of {repository} cannot be listed: {cause}");
                self.leave(place, why);
                Vec::new()
            }
        }
    }

    async fn copy_those_that_exist(
        &mut self,
        place: &Place,
        candidates: BTreeSet<ImageName>,
        keyring: &Keyring,
    ) -> Result<BTreeSet<ImageName>, Error> {
        let mut copied = BTreeSet::new();
        for image in candidates {
            match self.copies.resolve(image.as_str(), keyring).await {
                Ok(_) => {
                    self.copies.image(&WantedImage::named(image.as_str()), keyring).await?;
                    copied.insert(image);
                }
                Err(cause) if cause.is_not_found() => {}
                // A registry that does not answer would keep every other candidate waiting too.
                Err(cause) if cause.is_unanswered() => {
                    return Err(Error::Copy(image.to_string(), cause.into()));
                }
                Err(cause) => self.leave(place, format!("lacks {image}, if that exists: {cause}")),
            }
        }
        Ok(copied)
    }

    /// Copies the base images of the Dockerfile in a ConfigMap. The mapping's Secret is not used,
    /// since a bare password in it is only for the registry of the mapping's own image.
    async fn base_images(&mut self, config_map: &mut Value) -> Result<(), Error> {
        let logins = self.copies.logins.clone();
        for key in ["dockerfile", "Dockerfile"] {
            let place = Place::new(config_map, format!("data.{key}"));
            let Some(Value::String(text)) = config_map.pointer_mut(&format!("/data/{key}")) else {
                continue;
            };
            // The last image comes first, so that a new name moves none of the others.
            for range in dockerfile::base_images(text).into_iter().rev() {
                let image = text[range.clone()].to_owned();
                if image.parse::<ImageName>().is_ok() {
                    text.replace_range(range, &self.pinned_copy(&image, &logins).await?);
                } else {
                    let why = format!(
                        "has `FROM {image}`, which is not copied; write the image's name there"
                    );
                    self.leave(&place, why);
                }
            }
        }
        Ok(())
    }

    /// Copies an image, and returns the copy's name with its digest.
    async fn pinned_copy(&mut self, image: &str, keyring: &Keyring) -> Result<String, Error> {
        if self.copies.prefix.holds(image) {
            return Ok(image.to_owned());
        }
        let digest = self.copies.image(&WantedImage::named(image), keyring).await?;
        let copy = self.copies.prefix.name_for(image);
        Ok(if copy.contains('@') { copy } else { format!("{copy}@{digest}") })
    }

    /// Gives a source that now names the registry the registry's Secret, or none. The old Secret
    /// must go: a bare password or token in it would be sent to the registry.
    fn replace_secret(&self, place: &Place, written: &mut Value) {
        let old = written["secretRef"].as_str().map(str::to_owned);
        match &self.secret {
            Some(secret) => written["secretRef"] = secret.as_str().into(),
            None => remove(written, "secretRef"),
        }
        let Some(old) = old else { return };
        let place = place.child("secretRef");
        match &self.secret {
            Some(secret) if secret.as_str() == old => {}
            Some(secret) => {
                output::note(format_args!(
                    "{place} was {old}, for the source, and is now {secret}"
                ));
            }
            None => output::note(format_args!(
                "{place} was {old}, for the source, and is left out; if nodes have no login of their own for {}, give --secret-ref",
                self.copies.prefix.host()
            )),
        }
    }

    /// Names each address in an object's other fields, where no more has been said of the field.
    fn leave_mentions(&mut self, object: &Value) {
        for mention in mentions::outside_of(&self.copies.prefix, object) {
            let place = Place::new(object, mention.field);
            if !self.left.iter().any(|left| left.place == place) {
                let why = format!(
                    "names {}, which is not copied; if it is fetched, it must be reachable in the air gap",
                    mention.address
                );
                self.leave(&place, why);
            }
        }
    }

    fn leave(&mut self, place: &Place, why: impl Into<String>) {
        let left = Left { place: place.clone(), why: why.into() };
        if !self.left.contains(&left) {
            self.left.push(left);
        }
    }
}

fn find<'a>(documents: &'a mut Value, kind: &str, name: &str) -> Option<&'a mut Value> {
    let (pointer, _) = artifacts::objects(documents)
        .into_iter()
        .find(|(_, object)| object["kind"] == kind && object["metadata"]["name"] == name)?;
    documents.pointer_mut(&pointer)
}

fn remove(map: &mut Value, key: &str) {
    if let Value::Object(fields) = map {
        fields.remove(key);
    }
}

/// The names that a mapping's image has for one kernel, on every architecture.
fn images_for(mapping: &KernelMapping, kernel: &str) -> Vec<ImageName> {
    ARCHITECTURES.iter().filter_map(|arch| mapping.image.expand(kernel, *arch).ok()).collect()
}
