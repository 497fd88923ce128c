//! The ControllerRevisions that hold the specs of runtimes' histories.

use std::borrow::Cow;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::Deserialize;

use crate::watch::cache::Cached;

/// A ControllerRevision without its data. The operator never reads a stored spec again, so it asks
/// the API server only for the metadata.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct SpecObject {
    pub(crate) metadata: ObjectMeta,
}

// kube's derive cannot set `metadata_api`, and its `PartialObjectMeta` cannot be compared.
impl Resource for SpecObject {
    type DynamicType = ();
    type Scope = <ControllerRevision as Resource>::Scope;

    fn metadata_api() -> bool {
        true
    }

    fn kind(fixed: &()) -> Cow<'_, str> {
        <ControllerRevision as Resource>::kind(fixed)
    }

    fn group(fixed: &()) -> Cow<'_, str> {
        <ControllerRevision as Resource>::group(fixed)
    }

    fn version(fixed: &()) -> Cow<'_, str> {
        <ControllerRevision as Resource>::version(fixed)
    }

    fn plural(fixed: &()) -> Cow<'_, str> {
        <ControllerRevision as Resource>::plural(fixed)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Cached for SpecObject {}
