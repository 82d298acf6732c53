//! The verdict table, row by row.

use super::actor::Class;
use super::evaluation::{Evaluation, Findings, RuleMatch};
use super::{Decision, Edit, Evaluator, Reason};
use crate::fields::managed::{self, Ownership, SetKey};
use crate::gitops::ownership::{ListState, OwnershipState, Role, Unreadable};
use crate::gitops::{self, HELM_RELEASE, Manager, helm};
use crate::k8s::admission::Operation;
use crate::k8s::object::{CRD, ObjectRef};
use crate::policy::{Mode, Verdict};

impl<'a> Evaluator<'a> {
    /// Nothing for a request that is allowed and not recorded.
    pub(crate) fn decide(self, edit: &'a Edit<'a>) -> Option<Decision> {
        Some(self.decide_with_findings(edit)?.0)
    }

    pub(super) fn decide_with_findings(
        self,
        edit: &'a Edit<'a>,
    ) -> Option<(Decision, Findings<'a>)> {
        let request = edit.request;
        // Evictions, tokens, bindings and exec sessions change no object that Git declares.
        if edit.is(Operation::Connect)
            || (edit.is(Operation::Create) && !request.sub_resource.is_empty())
        {
            return None;
        }
        let evaluation = Evaluation::new(self, edit);
        let class = evaluation.class();
        if class.passes() {
            return None;
        }
        let matched = evaluation.matching_rule(class)?;
        let reason = matched.situation.lowered_for(class, &self.policy.verdicts);
        let verdict = reason.verdict(&self.policy.verdicts).min(matched.cap);
        if verdict == Verdict::Allow {
            return None;
        }
        let mode = matched
            .mode
            .unwrap_or_else(|| evaluation.mode(matched.manager.as_ref()));
        if mode == Mode::Off {
            return None;
        }
        let over_budget = evaluation.budget.is_spent();
        let (object, answer, findings) = evaluation.into_parts();
        let decision = Decision {
            object,
            class,
            manager: matched.manager.or_else(|| answer.lead.clone()),
            answer,
            situation: matched.situation,
            reason,
            verdict,
            mode,
            contents: matched.contents,
            may_keep_contents: matched.may_keep_contents,
            reaches_beyond: matched.reaches_beyond,
            unlock: None,
            over_budget,
        };
        Some((
            self.apply_unlock(decision, &request.user_info.username),
            findings,
        ))
    }
}

impl Evaluation<'_> {
    fn matching_rule(&self, class: Class) -> Option<RuleMatch> {
        if let Some(matched) = self.indirect_rules(class) {
            return Some(matched);
        }
        // These rows have milder verdicts or concern only a part of the write, so they must not hide a stricter one.
        let partial = self
            .syncs_other_revision()
            .or_else(|| self.changes_managed_namespace_metadata());
        let verdict = |matched: &RuleMatch| {
            matched
                .situation
                .verdict(&self.evaluator.policy.verdicts)
                .min(matched.cap)
        };
        let rows = self
            .touches_unmanaged(class)
            .into_iter()
            .chain(self.object_rules(class));
        match (partial, rows.max_by_key(verdict)) {
            (Some(partial), Some(own)) if verdict(&partial) > verdict(&own) => Some(partial),
            (Some(partial), Some(own))
                if verdict(&partial) == verdict(&own) && own.situation == Reason::Operation =>
            {
                Some(partial)
            }
            (partial, own) => own.or(partial),
        }
    }

    /// The rows for writes that affect other objects than their own.
    fn indirect_rules(&self, class: Class) -> Option<RuleMatch> {
        if self.edit.is(Operation::Delete) {
            return self.deletes_guarded_objects(self.edit.old);
        }
        let Some(kind) = gitops::kind_of(&self.object) else {
            // Flux uninstalls under whatever account it impersonates.
            let uninstall = || {
                self.begins_an_uninstall()
                    .filter(|_| class == Class::Person)
            };
            return self.lowers_mode().or_else(uninstall);
        };
        if let Some(matched) = self
            .writes_member_list(kind)
            .or_else(|| self.begins_cascading_delete())
        {
            return Some(matched);
        }
        kind.syncs_foreign_content(self.edit.old, self.edit.new)
            .then(|| RuleMatch {
                reaches_beyond: true,
                ..RuleMatch::about(Reason::ForeignSync, &self.object)
            })
            .or_else(|| self.syncs_while_paused())
    }

    /// The rows for the object that the request is about.
    fn object_rules(&self, class: Class) -> Option<RuleMatch> {
        if self.passes_unrecorded(class) {
            return None;
        }
        if class == Class::Person
            && let Some(manager) = self.forged_claim()
        {
            return Some(RuleMatch::about(Reason::ForgedClaim, &manager));
        }
        let answer = self.answer();
        let is_native_helm = answer
            .deciding()
            .counting_claims()
            .all(|claim| !claim.recording);
        match answer.state {
            OwnershipState::None => self.unmanaged_rules(class, None),
            OwnershipState::Unknown => self.unmanaged_rules(class, Some(Reason::Unknown)),
            OwnershipState::Claimed if is_native_helm => self.plain_helm_rules(class),
            _ => {
                let reason =
                    self.exception(class)
                        .unwrap_or_else(|| match self.ownership_reason() {
                            Reason::Managed | Reason::Suspended
                                if self.is_likely_an_operation() =>
                            {
                                Reason::LikelyOperation
                            }
                            reason => reason,
                        });
                // `kubectl scale` looks like any operator's scale, so that is recorded and never stopped.
                let cap = if class == Class::Automation && self.is_scale_by_an_unlisted_pod() {
                    Verdict::Audit
                } else {
                    Verdict::Deny
                };
                Some(RuleMatch {
                    cap,
                    ..RuleMatch::of(reason)
                })
            }
        }
    }

    pub(super) fn passes_unrecorded(&self, class: Class) -> bool {
        let is_off = !self.evaluator.policy.selects_by_manager() && self.mode(None) == Mode::Off;
        let changes_nothing = self.edit.is(Operation::Update)
            && (self.edit.changes.is_empty() || self.is_refresh_by_argo_api_server());
        is_off
            || changes_nothing
            || self.is_routine_for_a_child()
            || (class == Class::Automation && self.is_routine_for_automation())
    }

    fn plain_helm_rules(&self, class: Class) -> Option<RuleMatch> {
        if Reason::Helm.verdict(&self.evaluator.policy.verdicts) <= Verdict::Audit {
            return self.unmanaged_rules(class, Some(Reason::Helm));
        }
        // Whoever may claim to be Helm may as well run it, so the claim opens nothing. It is recorded all the same.
        let cap = if helm::is_own_write(self.edit.request.field_manager(), self.metadata()) {
            Verdict::Audit
        } else if self.edit.is(Operation::Delete) {
            // A delete names no field manager, and may be that of an upgrade or an uninstall.
            Verdict::Warn
        } else {
            Verdict::Deny
        };
        Some(RuleMatch {
            cap,
            ..RuleMatch::of(self.exception(class).unwrap_or(Reason::Helm))
        })
    }

    /// The rows for an object that no GitOps manager is known to hold.
    fn unmanaged_rules(&self, class: Class, reason: Option<Reason>) -> Option<RuleMatch> {
        let verdicts = &self.evaluator.policy.verdicts;
        let passes_quietly = reason.is_none_or(|reason| reason.verdict(verdicts) <= Verdict::Audit);
        if passes_quietly && class == Class::Person {
            if let Some(matched) = self.changes_a_manager() {
                return Some(matched);
            }
            if self.edit.argo_syncs().next().is_some() {
                return Some(RuleMatch::about(Reason::Operation, &self.object));
            }
        }
        reason.map(RuleMatch::of)
    }

    /// Creating or deleting a Pod, ReplicaSet or Job that only its controller ties to a manager.
    fn is_routine_for_a_child(&self) -> bool {
        let is_disposable = matches!(
            (&*self.object.group, &*self.object.kind),
            ("", "Pod") | ("apps", "ReplicaSet") | ("batch", "Job")
        );
        if self.edit.is(Operation::Update) || !is_disposable || self.subject().controller.is_none()
        {
            return false;
        }
        // An object with no evidence of its own is managed through its controller or not at all.
        // It passes either way, so its owners need not be looked up.
        let has_no_evidence =
            !self.is_listed() && self.subject().claims.iter().all(|claim| claim.copied);
        has_no_evidence || self.answer().via.is_some()
    }

    fn forged_claim(&self) -> Option<ObjectRef> {
        if self.edit.is(Operation::Delete) || self.edit.is_scale() || self.is_listed() {
            return None;
        }
        let had =
            |claim: &_| self.edit.is(Operation::Update) && self.subject().claims.contains(claim);
        let mut claims = self
            .subject_with(self.edit.new.get("metadata"))
            .claims
            .into_iter();
        claims
            .find(|claim| claim.recording && !claim.copied && !had(claim))
            .map(|claim| claim.manager)
    }

    /// The rows that depend on the object alone, whatever the edit.
    fn ownership_reason(&self) -> Reason {
        let answer = self.answer();
        if self.is_not_in_git() || self.is_install_only_crd() {
            return Reason::NotInGit;
        }
        if answer.via.is_some() {
            return Reason::Inherited;
        }
        let index = &self.evaluator.cache.index;
        let lead = answer
            .lead
            .as_ref()
            .and_then(|lead| index.get(lead).or_else(|| index.claimed(lead)));
        match (answer.state, lead) {
            (OwnershipState::Claimed, Some(lead)) if self.awaits_inventory_of(lead) => {
                Reason::Uninventoried
            }
            (OwnershipState::Claimed, _) => Reason::Claimed,
            (OwnershipState::Shared, _) => Reason::Shared,
            (OwnershipState::Disagree, _) => Reason::Disagree,
            (_, Some(lead)) if self.is_opted_out_of(lead) => Reason::OptedOut,
            (_, Some(lead)) if lead.profile.paused => Reason::Suspended,
            _ => Reason::Managed,
        }
    }

    /// Only a stored object can be opted out: a new one would be opting itself out.
    fn is_opted_out_of(&self, manager: &Manager) -> bool {
        !self.edit.is(Operation::Create)
            && gitops::kind_of(&manager.reference)
                .is_some_and(|kind| gitops::is_opted_out(kind, self.metadata()))
    }

    fn is_not_in_git(&self) -> bool {
        let evidence = self.answer().deciding();
        let is_copy = evidence.claims.iter().any(|checked| checked.claim.copied);
        !evidence.recorders.is_empty()
            && self
                .evaluator
                .cache
                .index
                .recorders(&evidence.object)
                .all(|(_, role)| match role {
                    Role::Hook | Role::PruneCandidate => true,
                    Role::Uncompared => is_copy || gitops::is_skipped_hook(self.metadata()),
                    Role::InGit => false,
                })
    }

    /// Flux lists the CRDs in a chart's `crds/`, but by default never upgrades them. That is left to people.
    fn is_install_only_crd(&self) -> bool {
        if !self.object.is(CRD)
            || self.edit.is(Operation::Delete)
            || helm::is_rendered(self.metadata())
        {
            return false;
        }
        let leaves_it = |manager: &&Manager| {
            manager.reference.is(HELM_RELEASE) && !manager.profile.replaces_crds
        };
        self.is_listed() && self.managers().iter().all(leaves_it)
    }

    /// Whether helm-controller itself applied the claim labels, for a release that has no inventory yet.
    /// Labels that somebody copied prove nothing.
    fn awaits_inventory_of(&self, lead: &Manager) -> bool {
        let Some(kind) =
            gitops::kind_of(&lead.reference).filter(|kind| kind.kind() == HELM_RELEASE)
        else {
            return false;
        };
        let owns_claim = |entry: Ownership<'_>| {
            let mut labels = entry.set_at(&["metadata", "labels"]).fields();
            labels.any(|(key, _)| matches!(SetKey::parse(&key), Some(SetKey::Field(key)) if kind.is_claim_key(key, self.evaluator.settings)))
        };
        lead.list.state == ListState::Unreadable(Unreadable::NoInventory)
            && managed::entries_of(self.metadata(), &[kind.field_manager()]).any(owns_claim)
    }
}
