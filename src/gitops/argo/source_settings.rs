//! The sources of an Argo CD Application.

use regex_lite::{Captures, Regex};
use serde_json::{Value, json};

use super::accounts;
use super::status::applied_syncs;
use crate::fields::field::{Field, Part};
use crate::gitops::source_settings::{
    AppliedRevision, Build, Chart, Helm, KUSTOMIZATION_FILES, Kustomize, Origin, Plain, Revision,
    SourceSettings, Values, commit_of, inside, is_exact_version, only_known,
};
use crate::k8s::image::Image;
use crate::k8s::manifest::{documents, items_of, text_of};

const SOURCE_SETTINGS: &str =
    "repoURL path targetRevision helm kustomize directory plugin chart ref name";
const HELM_SETTINGS: &str = "valueFiles parameters releaseName values valuesObject version passCredentials ignoreMissingValueFiles \
    skipCrds namespace kubeVersion apiVersions skipTests skipSchemaValidation";
const KUSTOMIZE_SETTINGS: &str = "namePrefix nameSuffix images commonLabels version commonAnnotations forceCommonLabels \
    forceCommonAnnotations namespace replicas patches components labelWithoutSelector labelIncludeTemplates kubeVersion apiVersions";
const DIRECTORY_SETTINGS: &str = "recurse include exclude";

/// Each source with its position in `sources`, if the Application has that list.
fn specs(application: &Value) -> Vec<(&Value, Option<usize>)> {
    let spec = &application["spec"];
    match (
        &spec["sourceHydrator"]["drySource"],
        items_of(&spec["sources"]),
    ) {
        (dry @ Value::Object(_), _) => vec![(dry, None)],
        (_, []) => vec![(&spec["source"], None)],
        (_, several) => several.iter().zip((0..).map(Some)).collect(),
    }
}

fn is_packaged(spec: &Value) -> bool {
    !text_of(&spec["chart"]).is_empty() || text_of(&spec["repoURL"]).starts_with("oci://")
}

/// `holder` is a sync's status, its result, or an entry of the history.
fn revision_in(holder: &Value, position: Option<usize>) -> &Value {
    position.map_or(&holder["revision"], |at| &holder["revisions"][at])
}

/// The Application as it was at an earlier sync.
fn as_synced(application: &Value, sync: &Value) -> Value {
    let mut then = json!({"apiVersion": application["apiVersion"], "kind": application["kind"], "metadata": application["metadata"], "spec": application["spec"]});
    if sync["source"].is_object() || sync["sources"].is_array() {
        for field in ["source", "sources"] {
            then["spec"][field] = sync[field].clone();
        }
    }
    then["status"] =
        json!({"sync": sync, "controllerNamespace": application["status"]["controllerNamespace"]});
    then
}

pub(in crate::gitops) fn origins(application: &Value) -> Vec<Origin> {
    let status = &application["status"];
    let origin = |(spec, position): (&Value, Option<usize>)| {
        let mut origin = Origin {
            url: text_of(&spec["repoURL"]).into(),
            follows: Some(text_of(&spec["targetRevision"]))
                .filter(|name| !name.is_empty())
                .unwrap_or("HEAD")
                .into(),
            ..Origin::default()
        };
        // The syncs are of the hydrated branch, so they do not tell which commit of this one was applied.
        if application["spec"]["sourceHydrator"].is_object() {
            origin.fetched =
                commit_of(&status["sourceHydrator"]["lastSuccessfulOperation"]["drySHA"]);
            return origin;
        }
        origin.fetched = commit_of(revision_in(&status["sync"], position));
        let applied = applied_syncs(status)
            .into_iter()
            .map(|(sync, only)| AppliedRevision {
                commit: commit_of(revision_in(sync, position)),
                manager: as_synced(application, sync),
                only,
            });
        origin.applied = applied
            .filter(|applied| !applied.commit.is_empty())
            .collect();
        origin
    };
    specs(application)
        .into_iter()
        .filter(|(spec, _)| !is_packaged(spec))
        .map(origin)
        .collect()
}

pub(in crate::gitops) fn assumed_spec(path: &str, namespace: &str) -> (&'static str, Value) {
    (
        "argoproj.io/v1alpha1",
        json!({"source": {"path": path}, "destination": {"namespace": namespace}}),
    )
}

pub(in crate::gitops) fn application(
    application: &Value,
    revision: &dyn Revision,
) -> Result<SourceSettings, String> {
    let status = &application["status"];
    let mut settings = SourceSettings {
        namespace: text_of(&application["spec"]["destination"]["namespace"]).into(),
        ..SourceSettings::default()
    };
    if items_of(&status["sourceTypes"])
        .iter()
        .chain([&status["sourceType"]])
        .any(|it| it == "Plugin")
    {
        return Err(PLUGIN.into());
    }
    for (spec, position) in specs(application) {
        let mut source = ApplicationSource {
            application,
            spec: spec.clone(),
            position,
            revision,
        };
        only_known("source", spec, SOURCE_SETTINGS)?;
        if is_packaged(spec) {
            settings.builds.push(source.helm(source.packaged_chart()?)?);
        } else if spec["ref"].is_string() && source.text("path").is_empty() {
            // It only lends its files.
        } else if let Err(cause) = source.check_is_here(spec) {
            // Where two sources yield one object, the later wins. So only an earlier one can be left out.
            if !settings.builds.is_empty()
                || position.is_none_or(|at| at + 1 == specs(application).len())
            {
                return Err(cause);
            }
        } else {
            settings.builds.push(source.folder()?);
        }
    }
    Ok(settings)
}

const PLUGIN: &str = "it uses a config management plugin, and handsoff runs none";

/// Spells out the alternatives of a glob such as `{dev,test}/*`.
fn globs(pattern: &str) -> Result<Vec<String>, String> {
    const MAX_GLOBS: usize = 256;
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(glob) = pending.pop() {
        if glob.contains(['[', '\\']) || pending.len() + done.len() > MAX_GLOBS {
            return Err(format!(
                "its glob {pattern} is one that handsoff cannot render"
            ));
        }
        let innermost = glob
            .split_once('}')
            .and_then(|(before, after)| Some((before.rsplit_once('{')?, after)));
        match innermost {
            Some(((before, choices), after)) => pending.extend(
                choices
                    .split(',')
                    .map(|choice| format!("{before}{choice}{after}")),
            ),
            None => done.extend((!glob.is_empty()).then_some(glob)),
        }
    }
    Ok(done)
}

struct ApplicationSource<'a> {
    application: &'a Value,
    spec: Value,
    position: Option<usize>,
    revision: &'a dyn Revision,
}

impl ApplicationSource<'_> {
    fn text(&self, field: &str) -> &str {
        text_of(&self.spec[field])
    }

    /// An Application outside Argo CD's own namespace has that namespace in its name.
    fn instance_name(&self) -> String {
        let [namespace, name] =
            ["namespace", "name"].map(|field| text_of(&self.application["metadata"][field]));
        match self.application["status"]["controllerNamespace"].as_str() {
            Some(home) if home != namespace => format!("{namespace}_{name}"),
            None if !["", accounts::NAMESPACE, accounts::OPENSHIFT_NAMESPACE]
                .contains(&namespace) =>
            {
                format!("{namespace}_{name}")
            }
            _ => name.into(),
        }
    }

    /// Fills in the build environment, as Go's `os.Expand` does: any other variable is empty, and `$$` is a `$`.
    fn expand(&self, text: &str) -> String {
        let Ok(variable) = Regex::new(r"\$(?:\{([^}]*)\}|([*#$@!?0-9-]|\w+))") else {
            return text.into();
        };
        let (spec, commit) = (&self.application["spec"], self.revision.commit());
        let value = |found: &Captures<'_>| match found
            .get(1)
            .or(found.get(2))
            .map_or("", |name| name.as_str())
        {
            "$" => "$".into(),
            "ARGOCD_APP_NAME" => self.instance_name(),
            "ARGOCD_APP_NAMESPACE" => text_of(&spec["destination"]["namespace"]).into(),
            "ARGOCD_APP_PROJECT_NAME" => text_of(&spec["project"]).into(),
            "ARGOCD_APP_REVISION" if !is_packaged(&self.spec) => commit.into(),
            "ARGOCD_APP_REVISION_SHORT" if !is_packaged(&self.spec) => format!("{commit:.7}"),
            "ARGOCD_APP_REVISION_SHORT_8" if !is_packaged(&self.spec) => format!("{commit:.8}"),
            "ARGOCD_APP_SOURCE_REPO_URL" => self.text("repoURL").into(),
            "ARGOCD_APP_SOURCE_PATH" => self.text("path").into(),
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => self.text("targetRevision").into(),
            name if name.starts_with("ARGOCD_") => crate::fields::unknown::Unknown::Variable.mark(),
            _ => String::new(),
        };
        variable.replace_all(text, value).into_owned()
    }

    fn packaged_chart(&self) -> Result<Chart, String> {
        let url = self.text("repoURL");
        let compared = text_of(revision_in(
            &self.application["status"]["sync"],
            self.position,
        ));
        let version = [self.text("targetRevision"), compared]
            .into_iter()
            .find(|version| is_exact_version(version));
        Ok(Chart::Remote {
            url: if url.contains("://") {
                url.into()
            } else {
                format!("oci://{url}")
            },
            name: self.text("chart").into(),
            version: version
                .ok_or("it is not known which version of its chart it has")?
                .into(),
        })
    }

    /// Only one commit of one repository is rendered.
    fn check_is_here(&self, spec: &Value) -> Result<(), String> {
        let is_here = |spec: &Value| {
            !is_packaged(spec) && self.revision.is_of_repository(text_of(&spec["repoURL"]))
        };
        if !is_here(spec) {
            return Err("one of its sources is in another repository".into());
        }
        let mut all = specs(self.application).into_iter();
        if all.any(|(other, _)| is_here(other) && other["targetRevision"] != spec["targetRevision"])
        {
            return Err("its sources follow different revisions of this repository".into());
        }
        Ok(())
    }

    /// Files in the folder can override the Application's own settings.
    fn read_overrides(&mut self, folder: &str) -> Result<(), String> {
        for name in [
            ".argocd-source.yaml".to_owned(),
            format!(".argocd-source-{}.yaml", self.instance_name()),
        ] {
            let file = inside(folder, &name)?;
            let Some(text) = self.revision.text(&file) else {
                continue;
            };
            let overrides = documents(&text)
                .map_err(|error| format!("{file}: {error}"))?
                .pop()
                .unwrap_or_default();
            for section in ["helm", "kustomize", "directory", "plugin"] {
                if let Some(settings) = overrides.get(section) {
                    json_patch::merge(&mut self.spec, &json!({section: settings}));
                }
            }
        }
        Ok(())
    }

    fn folder(&mut self) -> Result<Build, String> {
        let folder = inside("", self.text("path"))?;
        self.read_overrides(&folder)?;
        let has =
            |name: &str| inside(&folder, name).is_ok_and(|path| self.revision.has_file(&path));
        let directory = &self.spec["directory"];
        // Argo CD drops a section that sets nothing.
        let names = |section: &str| !crate::fields::same::is_zero(&self.spec[section]);
        if self.spec["plugin"].is_object() {
            Err(PLUGIN.into())
        } else if names("helm") || (has("Chart.yaml") && !names("kustomize") && !names("directory"))
        {
            self.helm(Chart::Folder(folder))
        } else if names("kustomize")
            || (KUSTOMIZATION_FILES.iter().any(|name| has(name)) && !names("directory"))
        {
            Ok(Build::Kustomize(Kustomize {
                overrides: self.kustomize_overrides()?,
                folder,
                ..Kustomize::default()
            }))
        } else {
            only_known("directory", directory, DIRECTORY_SETTINGS)?;
            Ok(Build::Plain(Plain {
                folder,
                is_recursive: directory["recurse"] == true,
                include: globs(text_of(&directory["include"]))?,
                exclude: globs(text_of(&directory["exclude"]))?,
            }))
        }
    }

    fn kustomize_overrides(&self) -> Result<Value, String> {
        let own = &self.spec["kustomize"];
        only_known("kustomize", own, KUSTOMIZE_SETTINGS)?;
        let image = |text: &Value| {
            let text = self.expand(text_of(text));
            let (name, new) = text.split_once('=').unwrap_or(("", &text));
            let Image {
                repository,
                tag,
                digest,
            } = Image::parse(new);
            if text.contains('*') {
                return Err(format!(
                    "its image {text} is one that handsoff cannot render"
                ));
            }
            Ok(
                json!({"name": if name.is_empty() { repository } else { name }, "newName": repository, "newTag": tag, "digest": digest}),
            )
        };
        let count = |entry: &Value| {
            let parsed = entry["count"].as_str().and_then(|text| text.parse().ok());
            json!({"name": entry["name"], "count": parsed.or(entry["count"].as_i64())})
        };
        let labels = own["commonLabels"].as_object().map(|pairs| {
            let pairs: Value = pairs.iter().map(|(name, value)| (name, self.expand(text_of(value)))).collect();
            json!([{"pairs": pairs, "includeSelectors": own["labelWithoutSelector"] != true, "includeTemplates": own["labelIncludeTemplates"] == true}])
        });
        let mut overrides = json!({
            "images": items_of(&own["images"]).iter().map(image).collect::<Result<Value, _>>()?,
            "replicas": items_of(&own["replicas"]).iter().map(count).collect::<Value>(),
            "labels": labels,
        });
        for key in [
            "namePrefix",
            "nameSuffix",
            "namespace",
            "commonAnnotations",
            "patches",
            "components",
        ] {
            overrides[key] = own[key].clone();
        }
        Ok(overrides)
    }

    fn helm(&self, chart: Chart) -> Result<Build, String> {
        let own = &self.spec["helm"];
        only_known("helm", own, HELM_SETTINGS)?;
        let mut values = Vec::new();
        for file in items_of(&own["valueFiles"]) {
            let path = self.values_file(text_of(file), &chart)?;
            let file = if own["ignoreMissingValueFiles"] == true {
                Values::OptionalFile(path)
            } else {
                Values::File(path)
            };
            if !values.contains(&file) {
                values.push(file);
            }
        }
        let (inline, key) = match own["values"].as_str() {
            Some(text) if own["valuesObject"].is_null() => (
                documents(text)
                    .map_err(|error| format!("its helm.values: {error}"))?
                    .pop()
                    .unwrap_or_default(),
                "values",
            ),
            _ => (own["valuesObject"].clone(), "valuesObject"),
        };
        values.extend(inline.is_object().then_some(Values::Inline(inline)));
        let mut flags: Vec<_> = items_of(&own["parameters"])
            .iter()
            .map(|parameter| self.set_flag(parameter))
            .collect();
        flags.extend(
            own["kubeVersion"]
                .as_str()
                .map(|version| format!("--kube-version={version}")),
        );
        flags.extend(
            items_of(&own["apiVersions"])
                .iter()
                .map(|api| format!("--api-versions={}", text_of(api))),
        );
        flags.extend(
            (own["skipSchemaValidation"] == true).then(|| "--skip-schema-validation".into()),
        );
        let or = |given: &Value, default: &Value| {
            Some(text_of(given))
                .filter(|text| !text.is_empty())
                .unwrap_or(text_of(default))
                .to_owned()
        };
        let source = match self.position {
            Some(at) => Field::named(["spec", "sources"]).child(Part::Position(at)),
            None => Field::named(["spec", "source"]),
        };
        Ok(Build::Helm(Box::new(Helm {
            chart,
            release: or(&own["releaseName"], &self.application["metadata"]["name"]),
            namespace: or(
                &own["namespace"],
                &self.application["spec"]["destination"]["namespace"],
            ),
            values,
            flags,
            inline: source.join(&Field::named(["helm", key])),
            ..Helm::default()
        })))
    }

    fn set_flag(&self, parameter: &Value) -> String {
        let flag = if parameter["forceString"] == true {
            "set-string"
        } else {
            "set"
        };
        let mut value = self.expand(text_of(&parameter["value"]));
        if !(value.starts_with('{') && value.ends_with('}')) {
            value = value.replace("\\,", ",").replace(',', "\\,");
        }
        format!("--{flag}={}={value}", text_of(&parameter["name"]))
    }

    fn values_file(&self, file: &str, chart: &Chart) -> Result<String, String> {
        if file.contains(['*', '?', '[', ',']) {
            return Err(format!(
                "its values file {file} is a pattern or a list, which handsoff cannot render"
            ));
        }
        let lent = file
            .strip_prefix('$')
            .and_then(|reference| reference.split_once('/'));
        let lender = lent.and_then(|(name, path)| {
            Some((
                specs(self.application)
                    .into_iter()
                    .find(|(spec, _)| spec["ref"] == name)?
                    .0,
                path,
            ))
        });
        match (lender, chart) {
            (Some((lender, path)), _) => self
                .check_is_here(lender)
                .and_then(|()| inside("", &self.expand(path))),
            (None, Chart::Folder(folder)) if !file.contains("://") => inside(
                if file.starts_with('/') { "" } else { folder },
                &self.expand(file),
            ),
            (None, _) => Err("one of its values files is not in Git".into()),
        }
    }
}
