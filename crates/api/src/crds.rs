//! The CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;

use crate::text::{NAME_PATTERN, NAME_RULE};
use crate::{NodeInstallation, NodeRuntime};

/// The definitions of `NodeRuntime` and `NodeInstallation`.
///
/// CEL guards only what users write. The rest is written from validated types, and checking it
/// again would cost the API server on every write of every node.
pub fn crds() -> [CustomResourceDefinition; 2] {
    let (mut runtime, mut installation) = (NodeRuntime::crd(), NodeInstallation::crd());
    for schema in schemas(&mut runtime) {
        schema.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: format!("self.metadata.name.matches('{NAME_PATTERN}')"),
            message: Some(format!("metadata.name {NAME_RULE}")),
            ..ValidationRule::default()
        }]);
        if let Some(status) = schema.properties.as_mut().and_then(|all| all.get_mut("status")) {
            drop_rules(status);
            // kstatus takes an object with no status for one that is done.
            status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
        }
    }
    schemas(&mut installation).for_each(drop_rules);
    [runtime, installation]
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    (crd.spec.versions.iter_mut()).filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn drop_rules(schema: &mut JSONSchemaProps) {
    schema.x_kubernetes_validations = None;
    schema.properties.iter_mut().flat_map(|it| it.values_mut()).for_each(drop_rules);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_rules(items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        drop_rules(values);
    }
}
