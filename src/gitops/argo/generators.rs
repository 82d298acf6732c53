//! The Applications that an ApplicationSet generates, as far as its manifest and the repository tell.

use std::collections::BTreeMap;

use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::gitops::paths;
use crate::k8s::manifest::{items_of, text_of};

const MAX_APPLICATIONS: usize = 10_000;

/// By their names in the template, such as `path.basename`.
type Parameters = BTreeMap<String, String>;

/// What a Git generator reads.
pub(crate) trait GeneratorInput {
    fn folders(&self, glob: &str) -> Vec<String>;
    /// Each file with what it holds.
    fn files(&self, glob: &str) -> Vec<(String, Value)>;
}

pub(crate) struct Generated {
    /// It has placeholders left if a generator's parameters are not known.
    pub application: Value,
    /// Whether it stands for any number of Applications, such as one for each cluster.
    pub is_many: bool,
}

fn flatten(prefix: &str, value: &Value, parameters: &mut Parameters) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                flatten(
                    format!("{prefix}.{name}").trim_start_matches('.'),
                    field,
                    parameters,
                );
            }
        }
        Value::String(text) => drop(parameters.insert(prefix.into(), text.clone())),
        other => drop(parameters.insert(prefix.into(), other.to_string())),
    }
}

fn parameters_of(value: &Value) -> Parameters {
    let mut parameters = Parameters::new();
    flatten("", value, &mut parameters);
    parameters
}

fn with_path(mut parameters: Parameters, folder: &str) -> Parameters {
    let name = paths::split(folder).1;
    let normalized = name
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    for (key, value) in [
        ("path", folder),
        ("path.path", folder),
        ("path.basename", name),
        ("path.basenameNormalized", &normalized),
    ] {
        parameters.insert(key.into(), value.into());
    }
    for (at, segment) in folder.split('/').enumerate() {
        parameters.extend(
            [format!("path[{at}]"), format!("index .path.segments {at}")]
                .map(|key| (key, segment.into())),
        );
    }
    parameters
}

/// Each set of parameters, and whether it stands for many.
fn generate(generator: &Value, input: &dyn GeneratorInput) -> Vec<(Parameters, bool)> {
    let git = &generator["git"];
    let known: Vec<_> = if let Some(elements) = generator["list"]["elements"].as_array() {
        elements.iter().map(parameters_of).collect()
    } else if let Some(entries) = git["directories"].as_array() {
        let matching = |is_excluded: bool| -> Vec<_> {
            let entries = entries
                .iter()
                .filter(|entry| (entry["exclude"] == true) == is_excluded);
            entries
                .flat_map(|entry| input.folders(text_of(&entry["path"])))
                .collect()
        };
        let excluded = matching(true);
        matching(false)
            .iter()
            .filter(|folder| !excluded.contains(folder))
            .map(|folder| with_path(Parameters::new(), folder))
            .collect()
    } else if let Some(entries) = git["files"].as_array() {
        let files = entries
            .iter()
            .flat_map(|entry| input.files(text_of(&entry["path"])));
        files
            .map(|(file, content)| with_path(parameters_of(&content), paths::split(&file).0))
            .collect()
    } else if let [one, other] = items_of(&generator["matrix"]["generators"]) {
        let others = generate(other, input);
        let combine = |(own, is_many): (Parameters, bool)| {
            others.iter().map(move |(more, are_many)| {
                (
                    own.clone().into_iter().chain(more.clone()).collect(),
                    is_many || *are_many,
                )
            })
        };
        return generate(one, input)
            .into_iter()
            .flat_map(combine)
            .take(MAX_APPLICATIONS)
            .collect();
    } else {
        return vec![(Parameters::new(), true)];
    };
    known
        .into_iter()
        .map(|parameters| (parameters, false))
        .collect()
}

fn placeholders() -> Option<Regex> {
    Regex::new(r"\{\{-?\s*\.?([^}]*?)\s*-?\}\}").ok()
}

fn fill(template: &Value, parameters: &Parameters, placeholders: &Regex) -> Value {
    let value = |found: &Captures<'_>| {
        parameters
            .get(&found[1])
            .map_or(&found[0], |value| value)
            .to_owned()
    };
    match template {
        Value::String(text) => placeholders.replace_all(text, value).into(),
        Value::Array(items) => items
            .iter()
            .map(|item| fill(item, parameters, placeholders))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name, fill(field, parameters, placeholders)))
            .collect(),
        other => other.clone(),
    }
}

pub(crate) fn applications(set: &Value, input: &dyn GeneratorInput) -> Vec<Generated> {
    let Some(placeholders) = placeholders() else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for generator in items_of(&set["spec"]["generators"]) {
        let mut template = serde_json::json!({"apiVersion": set["apiVersion"], "kind": "Application", "metadata": {"namespace": set["metadata"]["namespace"]}});
        let own_templates = generator
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, settings)| &settings["template"]);
        for part in [&set["spec"]["template"]]
            .into_iter()
            .chain(own_templates)
            .filter(|part| part.is_object())
        {
            json_patch::merge(&mut template, part);
        }
        // Nothing here evaluates it, so this makes the Application's settings ones that are refused.
        if set["spec"]["templatePatch"].is_string() {
            json_patch::merge(
                &mut template,
                &serde_json::json!({"spec": {"source": {"templatePatch": true}, "sources": null}}),
            );
        }
        let generated = generate(generator, input).into_iter();
        all.extend(generated.map(|(parameters, is_many)| Generated {
            application: fill(&template, &parameters, &placeholders),
            is_many,
        }));
    }
    all
}

/// The Application of this name, if `application` can be that. A placeholder in its name gets its value from the name.
pub(crate) fn named(application: &Value, name: &str) -> Option<Value> {
    let (own, placeholders) = (text_of(&application["metadata"]["name"]), placeholders()?);
    let Some(found) = placeholders.captures(own) else {
        return (own == name).then(|| application.clone());
    };
    let place = found.get(0)?;
    let value = name
        .strip_prefix(&own[..place.start()])?
        .strip_suffix(&own[place.end()..])?;
    Some(fill(
        application,
        &Parameters::from([(found[1].to_owned(), value.to_owned())]),
        &placeholders,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    struct TwoFolders;

    impl GeneratorInput for TwoFolders {
        fn folders(&self, glob: &str) -> Vec<String> {
            ["apps/shop", "apps/blog"]
                .into_iter()
                .filter(|folder| crate::k8s::object::glob(glob, folder))
                .map(str::to_owned)
                .collect()
        }

        fn files(&self, _: &str) -> Vec<(String, Value)> {
            vec![("apps/shop/config.json".into(), json!({"name": "eu"}))]
        }
    }

    #[test]
    fn the_path_of_a_generated_application_is_found_by_its_name() {
        let folders = json!({"git": {"directories": [{"path": "apps/*"}, {"path": "apps/blog", "exclude": true}]}});
        for (generator, is_many) in [
            (
                json!({"list": {"elements": [{"name": "eu", "path": {"basename": "shop"}}]}}),
                false,
            ),
            (
                json!({"git": {"files": [{"path": "apps/*/config.json"}]}}),
                false,
            ),
            (
                json!({"matrix": {"generators": [folders, {"clusters": {}}]}}),
                true,
            ),
        ] {
            let template = json!({"metadata": {"name": "{{ .path.basename }}-{{name}}"}, "spec": {"source": {"path": "{{path.basename}}/{{.name}}"}}});
            let all = applications(
                &json!({"spec": {"generators": [generator], "template": template}}),
                &TwoFolders,
            );
            assert_eq!((all.len(), all[0].is_many), (1, is_many));
            assert_eq!(
                named(&all[0].application, "shop-eu").unwrap()["spec"]["source"]["path"],
                "shop/eu"
            );
            assert_eq!(named(&all[0].application, "blog-eu"), None);
        }
    }
}
