//! A cluster read from the output of `kubectl get -o yaml` or `-o json`. A dump is assumed to be complete.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Cache, Found, Lookups, WatchedKind};
use crate::gitops::Settings;
use crate::gitops::ownership::{Access, GapReason};
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};
use crate::k8s::json::transcode::JsonText;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::{CRD, ObjectRef, OwnerReference, group_of};
use crate::k8s::yaml;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DumpError {
    #[error("not valid JSON at line {}, column {}", .0.line(), .0.column())]
    Json(serde_json::Error),
    #[error("not valid YAML: {0}")]
    Yaml(yaml::YamlError),
    #[error(
        "document {document} holds something that is not a Kubernetes object: it needs {missing}"
    )]
    NotAnObject {
        document: usize,
        missing: &'static str,
    },
}

pub(crate) struct Dump {
    pub cache: Cache,
    /// Only the metadata of each object is kept.
    objects: BTreeMap<ObjectRef, Arc<Document<'static>>>,
    catalog: Catalog,
    /// The kinds that owner references name. They go last in the catalog, because their scope is a guess that an actual
    /// object of the kind should override.
    owner_kinds: Vec<ApiKind>,
    settings: Settings,
}

/// The type that a list such as `SecretList` gives to its items. The API server's own lists leave it off the items.
#[derive(Default)]
struct ItemType<'a> {
    api_version: &'a str,
    kind: &'a str,
}

impl Dump {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            cache: Cache::default(),
            objects: BTreeMap::new(),
            catalog: Catalog::well_known(),
            owner_kinds: Vec::new(),
            settings,
        }
    }

    /// Adds the text of one file, which holds objects or lists of objects in one or more documents.
    pub(crate) fn add(&mut self, text: &str) -> Result<(), DumpError> {
        if is_json(text) {
            let documents = serde_json::Deserializer::from_str(text).into_iter::<JsonText>();
            for (position, json) in documents.enumerate() {
                let document = json.map_err(DumpError::Json)?.into_document();
                self.add_document(document.root(), position + 1)?;
            }
        } else {
            let documents = yaml::documents::<JsonText>(text).map_err(DumpError::Yaml)?;
            for (position, json) in documents.into_iter().enumerate() {
                self.add_document(json.into_document().root(), position + 1)?;
            }
        }
        let mut catalog = self.catalog.clone();
        catalog.kinds.extend(self.owner_kinds.iter().cloned());
        self.cache.catalog = Arc::new(catalog);
        Ok(())
    }

    /// `kubectl get all` leaves the managers out, which does not make orphans of their members.
    pub(crate) fn note_missing_managers(&mut self) {
        let subjects = self.objects().map(|(object, metadata)| {
            crate::gitops::subject(object.clone(), metadata, &self.settings)
        });
        let claims = subjects
            .flat_map(|subject| subject.claims)
            .filter(|claim| claim.recording);
        let mut missing: BTreeSet<_> = claims
            .filter_map(|claim| Some(crate::gitops::kind_of(&claim.manager)?.kind()))
            .collect();
        missing.retain(|kind| {
            !self
                .cache
                .index
                .managers()
                .any(|manager| manager.reference.is(*kind))
        });
        for kind in missing {
            self.cache
                .index
                .set_gap(kind, "", Some(GapReason::NotInDump));
        }
    }

    fn add_document(&mut self, root: Node<'_>, document: usize) -> Result<(), DumpError> {
        if root.is_absent() {
            return Ok(());
        }
        if root.is_list() {
            return root
                .items()
                .try_for_each(|item| self.add_object(item, &ItemType::default(), document));
        }
        // An object with a name is not a list, even if its kind ends in `List`.
        if let Some(kind) = root.get("kind").text().strip_suffix("List")
            && root.at("metadata.name").is_absent()
        {
            let api_version = &root.get("apiVersion").text();
            let item_type = ItemType { api_version, kind };
            return root
                .get("items")
                .items()
                .try_for_each(|item| self.add_object(item, &item_type, document));
        }
        self.add_object(root, &ItemType::default(), document)
    }

    fn add_object(
        &mut self,
        object: Node<'_>,
        item_type: &ItemType<'_>,
        document: usize,
    ) -> Result<(), DumpError> {
        let mut reference = ObjectRef::of(object);
        let mut api_version = object.get("apiVersion").text();
        if reference.kind.is_empty() {
            api_version = item_type.api_version.into();
            reference.group = group_of(&api_version).into();
            reference.kind = item_type.kind.into();
        }
        for (missing, value) in [
            ("kind", &*reference.kind),
            ("apiVersion", &api_version),
            ("metadata.name", &reference.name),
        ] {
            if value.is_empty() {
                return Err(DumpError::NotAnObject { document, missing });
            }
        }
        let version = api_version.rsplit('/').next().unwrap_or_default();
        self.learn_kinds(object, &reference, version);
        let api = self.catalog.find(&reference.group, &reference.kind);
        if api.is_some_and(|api| api.scope == Scope::Cluster) {
            reference.namespace.clear();
        }
        if let Some(watched) = WatchedKind::of(&reference) {
            self.cache.upsert(watched.digest(object, &self.settings));
        }
        let metadata = object.get("metadata").to_value().unwrap_or(Value::Null);
        self.objects.insert(
            reference,
            Arc::new(Document::from_value(&json!({"metadata": metadata}))),
        );
        Ok(())
    }

    /// A dump has no discovery data, so kinds are learned from the objects, from CRDs and from owner references.
    fn learn_kinds(&mut self, object: Node<'_>, reference: &ObjectRef, version: &str) {
        let ObjectRef { group, kind, .. } = reference;
        if self.catalog.find(group, kind).is_none() {
            let scope = if reference.namespace.is_empty() {
                Scope::Cluster
            } else {
                Scope::Namespaced
            };
            self.catalog
                .kinds
                .push(ApiKind::guessed(group, version, kind, scope, &[]));
        }
        if reference.is(CRD) {
            let api = kind_defined_by(object);
            self.catalog
                .kinds
                .retain(|known| (&known.group, &known.kind) != (&api.group, &api.kind));
            self.catalog.kinds.push(api);
        }
        if let Some(owner) = OwnerReference::controller_in(object.get("metadata")) {
            // If the dump has no object of this kind, the owner is gone whatever its scope is. Cluster scope is assumed
            // because it is valid for the owner of any child.
            let api = ApiKind::guessed(owner.group(), "v1", &owner.kind, Scope::Cluster, &[]);
            if !self.owner_kinds.contains(&api) {
                self.owner_kinds.push(api);
            }
        }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = (&ObjectRef, Node<'_>)> {
        self.objects
            .iter()
            .map(|(reference, object)| (reference, object.root().get("metadata")))
    }
}

impl Lookups for Dump {
    fn object(&self, object: &ObjectRef, _: &str) -> Found {
        self.objects
            .get(object)
            .cloned()
            .map_or(Found::Absent, Found::Object)
    }

    fn access(&self, _: &ObjectRef) -> Access {
        Access::Allowed
    }
}

/// YAML's flow style, which `kubectl -o kyaml` writes, also starts with a brace. Only JSON quotes the first key.
fn is_json(text: &str) -> bool {
    let Some(inside) = text.trim_start().strip_prefix(['{', '[']) else {
        return false;
    };
    inside
        .trim_start_matches(['{', ' ', '\t', '\r', '\n'])
        .starts_with('"')
}

fn kind_defined_by(crd: Node<'_>) -> ApiKind {
    let spec = crd.get("spec");
    let names = spec.get("names");
    let scope = if spec.get("scope").text() == "Cluster" {
        Scope::Cluster
    } else {
        Scope::Namespaced
    };
    let mut api = ApiKind::guessed(
        &spec.get("group").text(),
        "v1",
        &names.get("kind").text(),
        scope,
        &[],
    );
    api.plural = names.get("plural").to_text();
    api.short_names = names.get("shortNames").items().map(Node::to_text).collect();
    api
}

#[cfg(test)]
mod tests;
