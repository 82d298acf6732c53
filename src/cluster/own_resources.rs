//! Reads and writes unlocks, requests and pauses, and reads the managers that a pause is about.

use std::ops::Deref;

use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

use super::{ApiError, Cluster, Patch, Query, collection, scope_of};
use crate::api::pause::Pause;
use crate::api::pause::Phase;
use crate::api::unlock::{GROUP, Resource, Unlock};
use crate::api::writes::NotedWrites;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::k8s::api_resources::ApiKind;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;

/// The namespaced kind's API, or its cluster-scoped twin's if `namespace` is empty.
pub(crate) fn api(resource: Resource, namespace: &str) -> ApiKind {
    ApiKind::guessed(
        GROUP,
        "v1alpha1",
        resource.kind_in(namespace).kind,
        scope_of(namespace),
        &[],
    )
}

/// The APIs of a resource's two kinds.
pub(crate) fn apis(resource: Resource) -> [ApiKind; 2] {
    ["any", ""].map(|namespace| api(resource, namespace))
}

fn api_of(object: &ObjectRef) -> ApiKind {
    ApiKind::guessed(
        GROUP,
        "v1alpha1",
        &object.kind,
        scope_of(&object.namespace),
        &[],
    )
}

/// An unlock or a request.
#[derive(Clone)]
pub(crate) struct Listed {
    pub unlock: Unlock,
    pub status: Value,
    pub writes: NotedWrites,
}

impl Listed {
    pub(crate) fn is_opened_from(&self, request: &Unlock) -> bool {
        self.status["request"] == request.uid
    }
}

#[derive(Default)]
pub(crate) struct OwnResources {
    pub unlocks: Vec<Listed>,
    pub requests: Vec<Listed>,
    pub pauses: Vec<Pause>,
    /// The first refusal of a list that the caller had no narrower way to make.
    pub forbidden: Option<ApiError>,
}

impl OwnResources {
    /// Whether `unlock` is of the pause's incident. One that had no pause, or ran out, may have come before or after its own.
    pub(crate) fn is_part_of(&self, pause: &Pause, unlock: &Unlock) -> bool {
        let origin = &pause.spec.unlock;
        let is_alike = unlock.reason == origin.spec.reason
            && unlock.target() == origin.target
            && unlock.reference.namespace == pause.reference.namespace;
        let has_ended = self
            .pauses
            .iter()
            .any(|other| other.spec.unlock.uid == unlock.uid && other.status.phase == Phase::Ended);
        unlock.uid == origin.uid || (is_alike && !has_ended)
    }

    /// Lists each kind in all namespaces or, where that is forbidden, in `namespace`. A kind without its CRD has no objects.
    pub(crate) async fn read(cluster: &Cluster, namespace: &str) -> Result<Self, ApiError> {
        let mut all = Self::default();
        for resource in Resource::ALL {
            for api in apis(resource) {
                let mut result = cluster
                    .list(&api, Query::default(), |object| all.add(resource, object))
                    .await;
                if matches!(result, Err(ApiError::Forbidden(_))) && !namespace.is_empty() {
                    if api.scoped(namespace).is_empty() {
                        continue;
                    }
                    let query = Query {
                        namespace,
                        ..Query::default()
                    };
                    result = cluster
                        .list(&api, query, |object| all.add(resource, object))
                        .await;
                }
                match result {
                    Ok(()) | Err(ApiError::NotFound(_)) => {}
                    Err(error @ ApiError::Forbidden(_)) => drop(all.forbidden.get_or_insert(error)),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(all)
    }

    fn add(&mut self, resource: Resource, object: Node<'_>) {
        let listed = || Listed {
            unlock: Unlock::read(object),
            status: object.get("status").to_value().unwrap_or_default(),
            writes: NotedWrites::of(object),
        };
        match resource {
            Resource::Unlock => self.unlocks.push(listed()),
            Resource::Request => self.requests.push(listed()),
            Resource::Pause => self.pauses.extend(Pause::read(object)),
        }
    }
}

impl Cluster {
    /// Reads one of handsoff's own resources. Returns `None` if it does not exist.
    pub(crate) async fn get_own(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<Document<'static>>, ApiError> {
        match self
            .get(&api_of(object), &object.namespace, &object.name)
            .await
        {
            Err(ApiError::NotFound(_)) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Applies a merge patch to the object with that UID, and not to a successor of the same name.
    pub(crate) async fn patch_own(
        &self,
        object: &ObjectRef,
        uid: &str,
        mut patch: Value,
    ) -> Result<Document<'static>, ApiError> {
        patch["metadata"]["uid"] = json!(uid);
        self.patch_own_by_name(object, patch).await
    }

    pub(crate) async fn patch_own_by_name(
        &self,
        object: &ObjectRef,
        patch: Value,
    ) -> Result<Document<'static>, ApiError> {
        self.patch(
            &api_of(object),
            &object.namespace,
            &object.name,
            &Patch::Merge(patch),
        )
        .await
    }

    /// It is no error if the object is gone already.
    pub(crate) async fn delete_own(&self, object: &ObjectRef, uid: &str) -> Result<(), ApiError> {
        match self.delete(&api_of(object), object, uid).await {
            Err(ApiError::NotFound(_)) => Ok(()),
            result => result,
        }
    }

    /// RBAC cannot give a person the right to delete just their own unlocks. So the chart gives `deletecollection` to
    /// all who may edit, and its admission policy holds that verb to their own.
    pub(crate) async fn delete_as_grantee(&self, object: &ObjectRef) -> Result<(), ApiError> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", object.name));
        let request = collection(&api_of(object), &object.namespace)
            .delete_collection(&DeleteParams::default(), &by_name);
        self.send(request).await.map(drop)
    }

    /// Runs `core` until it has all the objects that it asks for.
    pub(crate) async fn with_live<C: Deref<Target = Cache>, T>(
        &self,
        cache: impl Fn() -> C,
        live: &mut Live,
        core: impl Fn(&Cache, &Live) -> Result<T, Unread>,
    ) -> Result<T, ApiError> {
        loop {
            let (object, api) = {
                // The cache may be a lock guard, which must be dropped before the await below.
                let cache = cache();
                match core(&cache, live) {
                    Ok(result) => return Ok(result),
                    Err(Unread(object)) => {
                        let api = cache.catalog.find(&object.group, &object.kind).cloned();
                        (*object, api)
                    }
                }
            };
            let value = match api {
                Some(api) => match self.get(&api, &object.namespace, &object.name).await {
                    Err(ApiError::NotFound(_)) => None,
                    document => document?.root().to_value(),
                },
                None => None,
            };
            live.0.insert(object, value.unwrap_or_default());
        }
    }
}
