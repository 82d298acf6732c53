//! The CRDs, generated from [`Spec`] and [`PauseSpec`].

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceValidation,
    JSONSchemaProps, ValidationRule,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::pause::PauseSpec;
use super::unlock::{GROUP, Resource, Spec};
use crate::k8s::object::Kind;

#[expect(
    clippy::expect_used,
    reason = "the schema is fixed at compile time, and a test generates every CRD"
)]
pub fn definition(kind: Kind) -> Value {
    custom_resource_definition(kind)
        .and_then(serde_json::to_value)
        .expect("the schema of `Spec` is valid in a CRD")
}

fn custom_resource_definition(kind: Kind) -> serde_json::Result<CustomResourceDefinition> {
    let singular = kind.kind.to_lowercase();
    let plural = format!("{singular}s");
    let resource = Resource::of(kind.group, kind.kind).unwrap_or(Resource::Unlock);
    let scope = if kind == resource.kinds()[0] {
        "Namespaced"
    } else {
        "Cluster"
    };
    Ok(CustomResourceDefinition {
        metadata: ObjectMeta {
            name: Some(format!("{plural}.{GROUP}")),
            ..ObjectMeta::default()
        },
        spec: CustomResourceDefinitionSpec {
            group: GROUP.into(),
            scope: scope.into(),
            names: CustomResourceDefinitionNames {
                kind: kind.kind.into(),
                singular: Some(singular),
                plural,
                categories: Some(vec!["handsoff".into()]),
                ..Default::default()
            },
            versions: vec![version(resource)?],
            ..Default::default()
        },
        status: None,
    })
}

fn version(resource: Resource) -> serde_json::Result<CustomResourceDefinitionVersion> {
    // It is no subresource, because the API server does not send the webhook a machine's writes to those.
    let status = JSONSchemaProps {
        type_: Some("object".into()),
        description: Some("What the controller reports.".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..Default::default()
    };
    let schema = JSONSchemaProps {
        type_: Some("object".into()),
        required: Some(vec!["spec".into()]),
        properties: Some(
            [
                ("spec".into(), spec_schema(resource)?),
                ("status".into(), status),
            ]
            .into(),
        ),
        ..Default::default()
    };
    Ok(CustomResourceDefinitionVersion {
        name: "v1alpha1".into(),
        served: true,
        storage: true,
        schema: Some(CustomResourceValidation {
            open_api_v3_schema: Some(schema),
        }),
        additional_printer_columns: Some(columns(resource)),
        ..Default::default()
    })
}

fn columns(resource: Resource) -> Vec<CustomResourceColumnDefinition> {
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let text = |name, path| column(name, "string", path);
    let last = match resource {
        Resource::Unlock => text("Until", ".status.until"),
        Resource::Request => text("Approved by", ".spec.approvedBy"),
        Resource::Pause => {
            return vec![
                text("Phase", ".status.phase"),
                text("User", ".spec.unlock.spec.user"),
                text("Target", ".spec.unlock.target"),
                text("Unlocked until", ".spec.unlock.until"),
                age,
                text("Reason", ".spec.unlock.spec.reason"),
                text("Message", ".status.message"),
            ];
        }
    };
    vec![
        text("User", ".spec.user"),
        text("Duration", ".spec.duration"),
        age,
        text("Reason", ".spec.reason"),
        text("Target", ".status.target"),
        last,
    ]
}

fn schema_of<T: JsonSchema>() -> serde_json::Result<JSONSchemaProps> {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    serde_json::from_value(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .to_value(),
    )
}

/// The webhook checks these rules too. Having them in the CRD keeps them in force while the webhook is down.
fn spec_schema(resource: Resource) -> serde_json::Result<JSONSchemaProps> {
    let one_target = validation(
        "[has(self.object), has(self.__namespace__), has(self.manager)].exists_one(given, given)",
        "name exactly one of object, namespace and manager",
    );
    let (mut schema, rules) = match resource {
        Resource::Unlock => {
            let fixed = validation(
                "self == oldSelf",
                "an unlock cannot be changed or extended; make a new one",
            );
            (schema_of::<Spec>()?, vec![fixed, one_target])
        }
        Resource::Request => {
            let fields = [
                "user",
                "reason",
                "duration",
                "object",
                "__namespace__",
                "manager",
                "pause",
                "pauseBeyondNamespace",
                "grantedBy",
                "baseline",
            ];
            let same = fields
                .map(|field| format!("(has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}))"))
                .join(" && ");
            let rule = format!("{same} && (!has(oldSelf.approvedBy) || self == oldSelf)");
            let fixed = validation(
                &rule,
                "a request can be approved once, and not changed; make a new one",
            );
            (schema_of::<Spec>()?, vec![fixed, one_target])
        }
        Resource::Pause => {
            let fixed = validation(
                "self.unlock == oldSelf.unlock",
                "a pause's unlock cannot be changed",
            );
            (schema_of::<PauseSpec>()?, vec![fixed])
        }
    };
    schema.x_kubernetes_validations = Some(rules);
    Ok(schema)
}

fn validation(rule: &str, message: &str) -> ValidationRule {
    ValidationRule {
        rule: rule.into(),
        message: Some(message.into()),
        ..Default::default()
    }
}

fn column(name: &str, type_: &str, json_path: &str) -> CustomResourceColumnDefinition {
    CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path: json_path.into(),
        ..Default::default()
    }
}
