//! The CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;

use crate::installation::resource::NodeInstallation;
use crate::spec::runtime::NodeRuntime;
use crate::types::text::{NAME_PATTERN, NAME_RULE};

/// The definitions of `NodeRuntime` and `NodeInstallation`.
///
/// CEL rules check only what users write. Shimwright writes the rest from validated types, and
/// checking that again would cost the API server time on every write for every node.
pub fn crds() -> [CustomResourceDefinition; 2] {
    let mut runtime = NodeRuntime::crd();
    let mut installation = NodeInstallation::crd();
    for schema in schemas(&mut runtime) {
        schema.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: format!("self.metadata.name.matches('{NAME_PATTERN}')"),
            message: Some(format!("metadata.name {NAME_RULE}")),
            ..ValidationRule::default()
        }]);
        if let Some(status) = schema.properties.as_mut().and_then(|fields| fields.get_mut("status"))
        {
            drop_rules(status);
            // kstatus, by which tools such as Flux wait for an object, treats one with no status as
            // done, so a new object gets a default one.
            status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
        }
    }
    schemas(&mut installation).for_each(drop_rules);
    [runtime, installation]
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    (crd.spec.versions.iter_mut())
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn drop_rules(schema: &mut JSONSchemaProps) {
    schema.x_kubernetes_validations = None;
    if let Some(properties) = &mut schema.properties {
        properties.values_mut().for_each(drop_rules);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_rules(items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        drop_rules(values);
    }
}
