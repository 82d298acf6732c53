//! The caller's class for one request. Whether a service account is a manager can depend on the object.

use super::actor::{self, Class, Credential};
use super::evaluation::Evaluation;
use crate::fields::diff::Change;
use crate::fields::writers::is_interactive;
use crate::fields::{declared, managed};
use crate::gitops::argo::accounts;
use crate::gitops::{self, APPLICATION, Manager};
use crate::k8s::admission::Operation;
use crate::k8s::json::Node;
use crate::k8s::object::{NAMESPACE, service_account};

impl<'a> Evaluation<'a> {
    pub(super) fn class(&self) -> Class {
        let request = self.edit.request;
        let user = &request.user_info;
        let policy = self.evaluator.policy;
        let class = actor::classify(
            user,
            is_interactive(request.field_manager()),
            policy,
            |account| {
                self.is_impersonated_by_a_manager(account)
                    || self.may_be_argo_through_an_aggregated_api(account)
            },
        );
        let Some(account) = service_account(&user.username) else {
            return class;
        };
        if Credential::of(user) == Some(Credential::Impersonated) {
            return if self.is_from_argo_ui() {
                Class::Person
            } else {
                class
            };
        }
        if class.passes() || class == Class::Exempt || actor::is_named_a_person(user, policy) {
            return class;
        }
        if !is_interactive(request.field_manager()) && self.is_own_argo_controller(account) {
            return Class::Manager;
        }
        // No machine needs a token of an account that exists to be impersonated.
        if !actor::is_known_automation(user, policy) && self.is_impersonated_by_a_manager(account) {
            return Class::Person;
        }
        class
    }

    /// The managers that list the object, or that create it if it is a Namespace.
    fn listing_managers(&self) -> Vec<&'a Manager> {
        let cache = self.evaluator.cache;
        let mut managers: Vec<_> = cache
            .index
            .recorders(&self.object)
            .map(|(manager, _)| manager)
            .collect();
        if self.object.is(NAMESPACE) {
            managers.extend(
                cache
                    .namespace_creators(&self.object.name)
                    .map(|(manager, _)| manager),
            );
        }
        managers
    }

    fn managers_claimed_in(&self, object: Node<'_>) -> Vec<&'a Manager> {
        let index = &self.evaluator.cache.index;
        let claims = self.subject_with(object.get("metadata")).claims;
        claims
            .iter()
            .flat_map(|claim| index.named(&claim.manager))
            .collect()
    }

    /// A manager creates an object before it lists it, and a handover between managers changes the claim. So a claim
    /// in the old or in the new object counts, as well as a list entry.
    fn is_impersonated_by_a_manager(&self, account: (&str, &str)) -> bool {
        let default = &self.evaluator.policy.flux.default_service_account;
        let any_impersonates = |managers: Vec<&Manager>| {
            managers
                .iter()
                .any(|manager| self.evaluator.cache.impersonates(manager, account, default))
        };
        any_impersonates(self.listing_managers())
            || any_impersonates(self.managers_claimed_in(self.edit.old))
            || any_impersonates(self.managers_claimed_in(self.edit.new))
    }

    /// A legacy token that came through an aggregated API looks impersonated. Kubernetes' own groups are never
    /// served that way.
    fn may_be_argo_through_an_aggregated_api(&self, account: (&str, &str)) -> bool {
        let group = &self.object.group;
        account == accounts::REMOTE_MANAGER && group.contains('.') && !group.ends_with(".k8s.io")
    }

    /// From Argo CD 3.5, the UI impersonates the same account as the controller. Only managedFields tell them apart,
    /// and only if the write sets a field.
    fn is_from_argo_ui(&self) -> bool {
        let metadata = self.edit.new.get("metadata");
        let is_api_server = |manager: &str| manager == accounts::API_SERVER;
        if self.edit.is(Operation::Create) {
            return managed::field_sets(metadata, is_api_server)
                .next()
                .is_some();
        }
        let owners = declared::Owners::of(metadata);
        let is_set_by_it =
            |change: &Change<'_>| change.after().is_present() && owners.any(change, is_api_server);
        self.edit.request.field_manager().is_empty()
            && self.edit.leaves.list.iter().any(is_set_by_it)
    }

    /// Whether this is a controller of an Argo CD in a namespace of its own choice, writing what that Argo CD manages.
    ///
    /// Anybody can give an account such a name, so it counts only where every manager in question is its own.
    fn is_own_argo_controller(&self, (namespace, name): (&str, &str)) -> bool {
        if !actor::is_named_like_an_argo_controller(name) {
            return false;
        }
        let is_its_own = |manager: &Manager| controller_namespace(manager) == Some(namespace);
        if self.object.is(APPLICATION) {
            let home = self.edit.old.at("status.controllerNamespace").string();
            if home.as_deref().unwrap_or(&self.object.namespace) == namespace {
                return !self.adopts_members_of(|other| !is_its_own(other));
            }
        }
        let mut managers = self.listing_managers();
        if managers.is_empty() {
            managers = self.managers_claimed_in(self.edit.stored());
        }
        !managers.is_empty() && managers.into_iter().all(is_its_own)
    }

    fn adopts_members_of(&self, is_other: impl Fn(&Manager) -> bool) -> bool {
        gitops::kind_of(&self.object).is_some_and(|kind| {
            kind.rewrites_list(self.edit.old, self.edit.new)
                && self.lists_members_of(
                    &kind.read(self.edit.new, self.evaluator.settings).0,
                    is_other,
                )
        })
    }
}

/// The namespace of the Argo CD that reconciles an Application of this cluster. Its project lies there.
fn controller_namespace(manager: &Manager) -> Option<&str> {
    let project = manager.profile.project.as_ref()?;
    project.hub.is_empty().then_some(&project.namespace)
}
