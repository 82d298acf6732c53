//! Asks the API server who the caller is, and what a user may do.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};

use super::{ApiError, Cluster, not_json};
use crate::k8s::admission::User;
use crate::k8s::object::ObjectRef;

fn attributes(verb: &str, resource: &str, object: &ObjectRef) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(object.group.clone()),
        resource: Some(resource.into()),
        namespace: Some(object.namespace.clone()),
        name: Some(object.name.clone()),
        ..ResourceAttributes::default()
    }
}

impl Cluster {
    /// Like [`Self::permits`], for the caller.
    pub(crate) async fn may_i(
        &self,
        verb: &str,
        resource: &str,
        object: &ObjectRef,
    ) -> Result<bool, ApiError> {
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes(verb, resource, object)),
                non_resource_attributes: None,
            },
            ..SelfSubjectAccessReview::default()
        };
        let answer = self.create_typed(&review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Whether RBAC lets `user` do `verb` to `object`. `resource` is the plural name of the object's kind.
    pub(crate) async fn permits(
        &self,
        user: &User,
        verb: &str,
        resource: &str,
        object: &ObjectRef,
    ) -> Result<bool, ApiError> {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(user.username.clone()),
                uid: Some(user.uid.clone()),
                groups: Some(user.groups.clone()),
                extra: Some(user.extra.clone()),
                resource_attributes: Some(attributes(verb, resource, object)),
                non_resource_attributes: None,
            },
            ..SubjectAccessReview::default()
        };
        let answer = self.create_typed(&review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    pub(crate) async fn who_am_i(&self) -> Result<User, ApiError> {
        let answer = self.create_typed(&SelfSubjectReview::default()).await?;
        let user = answer
            .status
            .and_then(|status| status.user_info)
            .ok_or_else(not_json)?;
        Ok(User {
            username: user.username.unwrap_or_default(),
            uid: user.uid.unwrap_or_default(),
            groups: user.groups.unwrap_or_default(),
            extra: user.extra.unwrap_or_default(),
        })
    }
}
