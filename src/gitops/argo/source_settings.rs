//! The sources of an Argo CD Application.

use serde_json::{Value, json};

use crate::fields::field::{Field, Part};
use crate::gitops::source_settings::{
    Build, Chart, Helm, KUSTOMIZATION_FILES, Kustomize, Plain, Surroundings, Values, commit_of,
    inside,
};
use crate::k8s::image::Image;
use crate::k8s::manifest::{documents, items_of, text_of};

struct Source<'a> {
    application: &'a Value,
    spec: &'a Value,
    /// Its position in `sources`, if the Application has that list.
    position: Option<usize>,
    around: &'a dyn Surroundings,
}

fn sources<'a>(application: &'a Value, around: &'a dyn Surroundings) -> Vec<Source<'a>> {
    let source = |spec, position| Source {
        application,
        spec,
        position,
        around,
    };
    match (
        &application["spec"]["sourceHydrator"]["drySource"],
        items_of(&application["spec"]["sources"]),
    ) {
        (dry @ Value::Object(_), _) => vec![source(dry, None)],
        (_, []) => vec![source(&application["spec"]["source"], None)],
        (_, several) => several
            .iter()
            .enumerate()
            .map(|(at, spec)| source(spec, Some(at)))
            .collect(),
    }
}

/// A source in another repository is left out, unless all of them are.
pub(crate) fn application(
    application: &Value,
    around: &dyn Surroundings,
) -> Result<Vec<Build>, String> {
    let mut builds = Vec::new();
    let mut elsewhere = None;
    for source in sources(application, around) {
        let only_lends_files = source.spec["ref"].is_string() && source.text("path").is_empty();
        if source.is_packaged() {
            builds.push(Build::Helm(source.helm(source.packaged_chart())?));
        } else if let Err(cause) = source.check_repository() {
            elsewhere = Some(cause);
        } else if !only_lends_files {
            builds.push(source.folder()?);
        }
    }
    elsewhere
        .filter(|_| builds.is_empty())
        .map_or(Ok(builds), Err)
}

/// Argo CD takes several globs as `{a,b}`.
fn globs(text: &Value) -> Vec<String> {
    let globs = text_of(text).trim_matches(['{', '}']).split(',');
    globs
        .filter(|glob| !glob.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Source<'_> {
    fn text(&self, field: &str) -> &str {
        text_of(&self.spec[field])
    }

    fn is_packaged(&self) -> bool {
        !self.text("chart").is_empty() || self.text("repoURL").starts_with("oci://")
    }

    fn packaged_chart(&self) -> Chart {
        let url = self.text("repoURL");
        Chart::Remote {
            url: if url.contains("://") {
                url.into()
            } else {
                format!("oci://{url}")
            },
            name: self.text("chart").into(),
            version: self.text("targetRevision").into(),
        }
    }

    fn check_repository(&self) -> Result<(), String> {
        let status = &self.application["status"];
        let revision = match self.position {
            Some(at) => &status["sync"]["revisions"][at],
            None if status["sourceHydrator"].is_object() => {
                &status["sourceHydrator"]["lastSuccessfulOperation"]["drySHA"]
            }
            None => &status["sync"]["revision"],
        };
        self.around
            .check_repository(self.text("repoURL"), commit_of(revision))
    }

    fn folder(&self) -> Result<Build, String> {
        let folder = inside("", self.text("path"))?;
        let has = |name: &str| inside(&folder, name).is_ok_and(|path| self.around.has_file(&path));
        let directory = &self.spec["directory"];
        if !self.spec["plugin"].is_null() {
            return Err("it uses a config management plugin, and backport runs none".into());
        }
        if has(".argocd-source.yaml")
            || has(&format!(
                ".argocd-source-{}.yaml",
                text_of(&self.application["metadata"]["name"])
            ))
        {
            return Err(format!(
                "{folder} has a .argocd-source file, whose overrides cannot be rendered"
            ));
        }
        Ok(
            if has("Chart.yaml") && self.spec["kustomize"].is_null() && directory.is_null() {
                Build::Helm(self.helm(Chart::Folder(folder))?)
            } else if KUSTOMIZATION_FILES.iter().any(|name| has(name)) && directory.is_null() {
                Build::Kustomize(Kustomize {
                    overrides: self.kustomize_overrides(),
                    folder,
                    ..Kustomize::default()
                })
            } else {
                Build::Plain(Plain {
                    folder,
                    is_recursive: directory["recurse"] == true,
                    include: globs(&directory["include"]),
                    exclude: globs(&directory["exclude"]),
                })
            },
        )
    }

    fn kustomize_overrides(&self) -> Value {
        let own = &self.spec["kustomize"];
        let image = |text: &Value| {
            let (name, new) = text_of(text).split_once('=').unwrap_or(("", text_of(text)));
            let Image {
                repository,
                tag,
                digest,
            } = Image::parse(new);
            json!({"name": if name.is_empty() { repository } else { name }, "newName": repository, "newTag": tag, "digest": digest})
        };
        let count = |entry: &Value| {
            let parsed = entry["count"].as_str().and_then(|text| text.parse().ok());
            json!({"name": entry["name"], "count": parsed.or(entry["count"].as_i64())})
        };
        let labels = own.get("commonLabels").map(|pairs| {
            json!([{"pairs": pairs, "includeSelectors": own["labelWithoutSelector"] != true, "includeTemplates": own["labelIncludeTemplates"] == true}])
        });
        let mut overrides = json!({
            "images": items_of(&own["images"]).iter().map(image).collect::<Value>(),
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
        overrides
    }

    fn helm(&self, chart: Chart) -> Result<Helm, String> {
        let own = &self.spec["helm"];
        if !items_of(&own["fileParameters"]).is_empty() {
            return Err("its fileParameters cannot be rendered".into());
        }
        let mut values = Vec::new();
        for file in items_of(&own["valueFiles"]) {
            let path = self.values_file(text_of(file), &chart)?;
            if self.around.has_file(&path) || own["ignoreMissingValueFiles"] != true {
                values.push(Values::File(path));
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
        let flags = items_of(&own["parameters"]).iter().map(|parameter| {
            let flag = if parameter["forceString"] == true {
                "set-string"
            } else {
                "set"
            };
            let value = text_of(&parameter["value"]);
            let value = if value.starts_with('{') {
                value.into()
            } else {
                value.replace(',', "\\,")
            };
            format!("--{flag}={}={value}", text_of(&parameter["name"]))
        });
        let or =
            |given: &Value, default: &Value| given.as_str().unwrap_or(text_of(default)).to_owned();
        let source = match self.position {
            Some(at) => Field::named(["spec", "sources"]).child(Part::Position(at)),
            None => Field::named(["spec", "source"]),
        };
        Ok(Helm {
            chart,
            release: or(&own["releaseName"], &self.application["metadata"]["name"]),
            namespace: or(
                &own["namespace"],
                &self.application["spec"]["destination"]["namespace"],
            ),
            values,
            flags: flags.collect(),
            post_renderers: Vec::new(),
            inline: source.join(&Field::named(["helm", key])),
        })
    }

    fn values_file(&self, file: &str, chart: &Chart) -> Result<String, String> {
        if let Some((name, path)) = file
            .strip_prefix('$')
            .and_then(|reference| reference.split_once('/'))
        {
            let mut lenders = sources(self.application, self.around).into_iter();
            lenders
                .find(|source| source.text("ref") == name)
                .ok_or_else(|| format!("it has no source ${name}"))?
                .check_repository()?;
            return inside("", path);
        }
        match chart {
            Chart::Folder(folder) if !file.contains("://") => {
                inside(if file.starts_with('/') { "" } else { folder }, file)
            }
            _ => Err("one of its values files is not in Git".into()),
        }
    }
}
