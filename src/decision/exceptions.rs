//! Changes to a managed object that are not hand edits: operations, ignored fields, and an operator's own fields.

use std::cell::LazyCell;

use super::actor::{self, Class};
use super::budget::Task;
use super::evaluation::Evaluation;
use super::evaluation::IgnoreRules;
use super::restoring::Restoration;
use super::{Edit, Evaluator, Reason, is_guarded_input, side_effects};
use crate::fields::declared::Owners;
use crate::fields::diff::Change;
use crate::fields::pattern::Pattern;
use crate::fields::writers::is_interactive;
use crate::gitops::argo::own_writes;
use crate::gitops::{self, APPLICATION, Candidate, IgnoreRule};
use crate::k8s::admission::Operation;

/// The owners in the old and the new object, if `managedFieldsManagers` rules apply. They never do for people, because
/// anybody can pass `--field-manager`.
type TrustedOwners<'a> = Option<[Owners<'a>; 2]>;

impl Evaluator<'_> {
    /// The leaves of a person's write that are edits, and not operations, ignored fields or side effects.
    pub(crate) fn edits_in<'e>(self, edit: &'e Edit<'e>) -> Vec<&'e Change<'e>> {
        let evaluation = Evaluation::new(self, edit);

        let owners = evaluation.new_owners();
        let is_excused = |change: &Change<'_>| {
            evaluation.is_operation(change)
                || evaluation.is_ignored(change, None)
                || evaluation.is_side_effect(change, &owners)
        };
        edit.leaves
            .list
            .iter()
            .filter(|change| !is_excused(change))
            .collect()
    }
}

impl<'a> Evaluation<'a> {
    pub(super) fn is_refresh_by_argo_api_server(&self) -> bool {
        let is_refresh = |change: &Change<'_>| {
            let key = change.metadata_key().unwrap_or_default();
            own_writes::is_refresh_key(key) && self.is_operation(change)
        };
        let owners = LazyCell::new(|| self.new_owners());
        gitops::is_argo_api_server(&self.edit.request.user_info.username)
            && self.object.group == APPLICATION.group
            && self.edit.leaves.list.iter().any(is_refresh)
            && self.all_changes(|change| is_refresh(change) || self.is_side_effect(change, &owners))
            && self.edit.rewritten_declaration().is_none()
    }

    /// Automation may scale, create and delete what no manager lists, and write the fields that Git leaves to it.
    pub(super) fn is_routine_for_automation(&self) -> bool {
        let request = self.edit.request;
        if is_interactive(request.field_manager()) {
            return false;
        }
        if !self.edit.is(Operation::Update) {
            return !self.is_listed();
        }
        // `kubectl scale` names no field manager, so an actor that is only likely to be a machine may be a person.
        if self.edit.is_scale()
            && actor::is_known_automation(&request.user_info, self.evaluator.policy)
        {
            return !self.is_listed() || !self.is_scale_by_an_unlisted_pod();
        }
        let declared = self.declared();
        let declared = declared.lookup();
        let trusted = LazyCell::new(|| self.trusted_owners(Class::Automation));
        let is_its_own = |change: &Change<'_>| {
            !declared.holds(change) || self.is_ignored(change, trusted.as_ref())
        };
        self.all_changes(is_its_own) && !self.changes_evidence_of_a_member()
    }

    pub(super) fn is_scale_by_an_unlisted_pod(&self) -> bool {
        self.edit.is_scale()
            && actor::is_unlisted_pod(&self.edit.request.user_info, self.evaluator.policy)
    }

    /// Whether every change passes `test`. Those that there was no time for do not.
    pub(super) fn all_changes(&self, test: impl Fn(&Change<'_>) -> bool) -> bool {
        self.edit
            .leaves
            .all(|change| self.budget.allows(Task::Change) && test(change))
    }

    /// Operators adopt objects and hand labels down to their children, so only a member's marks count here.
    fn changes_evidence_of_a_member(&self) -> bool {
        let is_mark = |change: &Change<'_>| {
            change.metadata_key().is_some() && self.touches_guarded_input(change)
        };
        self.is_listed()
            && (self.edit.leaves.list.iter().any(is_mark)
                || self.edit.rewritten_declaration().is_some())
    }

    /// `operation`, `ignored-fields` or `reverted`, if that is all the request amounts to.
    pub(super) fn exception(&self, class: Class) -> Option<Reason> {
        let username = &self.edit.request.user_info.username;
        if own_writes::is_writing_its_secret(username, &self.object)
            && !self.edit.is(Operation::Delete)
            && self
                .edit
                .leaves
                .all(|change| !self.touches_guarded_input(change))
        {
            return Some(Reason::Operation);
        }
        if self.edit.leaves.cut {
            return None;
        }
        let trusted = LazyCell::new(|| self.trusted_owners(class));
        let owners = LazyCell::new(|| self.new_owners());
        let restoration = Restoration::default();
        let mut restores = false;
        let mut exception = own_writes::ends_a_sync(&self.object, self.edit.old, self.edit.new)
            .then_some(Reason::Operation);
        for change in &self.edit.leaves.list {
            if !self.budget.allows(Task::Change) {
                return None;
            }
            if self.is_operation(change)
                || own_writes::is_respelling_an_account(username, &self.object, change)
                || self.resumes(change)
            {
                exception = Some(Reason::Operation);
            } else if self.is_ignored(change, trusted.as_ref()) {
                exception = exception.or(Some(Reason::IgnoredFields));
            } else if !self.is_side_effect(change, &owners) {
                if !self.restores(change, &restoration) {
                    return None;
                }
                restores = true;
            }
        }
        // An operation comes first, because the policy may give it a stricter verdict.
        if restores && exception != Some(Reason::Operation) {
            exception = Some(Reason::Reverted);
        }
        exception.filter(|_| self.edit.rewritten_declaration().is_none())
    }

    fn is_operation(&self, change: &Change<'_>) -> bool {
        let roots = [self.edit.old, self.edit.new];
        // The paths come first, because they rule a row out more cheaply than its kinds do.
        let is_in_table = self.evaluator.policy.all_operations().any(|row| {
            let mut patterns = row.paths.iter().flat_map(|path| &path.0);
            patterns.any(|pattern| pattern.covers_within(change, roots, &self.policy_work))
                && row.applies_to(&self.object)
        });
        is_in_table && !self.touches_guarded_input(change)
    }

    pub(super) fn touches_guarded_input(&self, change: &Change<'_>) -> bool {
        let fields: Vec<_> = change
            .path
            .iter()
            .take(3)
            .map_while(|step| step.field())
            .collect();
        is_guarded_input(&fields, self.evaluator.settings)
    }

    pub(super) fn new_owners(&self) -> Owners<'_> {
        Owners::of(self.edit.new.get("metadata"))
    }

    pub(super) fn is_side_effect(&self, change: &Change<'_>, owners: &Owners<'_>) -> bool {
        side_effects::is_side_effect(&self.object, owners, change)
            && !self.touches_guarded_input(change)
    }

    fn trusted_owners(&self, class: Class) -> TrustedOwners<'_> {
        let trusts_field_manager =
            class != Class::Person && !is_interactive(self.edit.request.field_manager());
        trusts_field_manager.then(|| [Owners::of(self.edit.old.get("metadata")), self.new_owners()])
    }

    fn find_ignore_rules(&self) -> IgnoreRules<'a> {
        let cache = self.evaluator.cache;
        let request = self.edit.request;
        let candidate =
            LazyCell::new(|| Candidate::new(&self.object, &request.kind.version, self.metadata()));
        let applies =
            |rule: &&IgnoreRule| rule.target.matches_within(&candidate, &self.manager_work);
        let rules_of = |manager| {
            cache
                .ignores(manager)
                .flat_map(|of_manager| &of_manager.rules)
                .filter(applies)
                .collect()
        };
        let in_policy = self
            .evaluator
            .policy
            .ignore
            .iter()
            .filter(|ignore| ignore.applies_to(&self.object));

        IgnoreRules {
            policy: in_policy
                .flat_map(|ignore| &ignore.paths)
                .flat_map(|path| &path.0)
                .collect(),
            managers: self.managers().into_iter().map(rules_of).collect(),
        }
    }

    /// With several managers each must ignore the field.
    pub(super) fn is_ignored(
        &self,
        change: &Change<'_>,
        trusted: Option<&[Owners<'_>; 2]>,
    ) -> bool {
        let ignores = self.ignore_rules.get_or_init(|| self.find_ignore_rules());
        let covers = |pattern: &Pattern, work| pattern.covers_within(change, self.roots(), work);
        let owners = trusted.map(|[before, after]| {
            if change.after().is_present() {
                after
            } else {
                before
            }
        });
        let rule_covers = |rule: &&IgnoreRule| {
            let work = &self.manager_work;
            let names = &rule.field_managers;
            rule.patterns.iter().any(|pattern| covers(pattern, work))
                || (!names.is_empty()
                    && owners.is_some_and(|owners| owners.any_within(change, names, work)))
        };
        let by_managers = || {
            !ignores.managers.is_empty()
                && ignores
                    .managers
                    .iter()
                    .all(|rules| rules.iter().any(rule_covers))
        };
        let by_policy = |pattern: &&Pattern| covers(pattern, &self.policy_work);
        (ignores.policy.iter().any(by_policy) || by_managers())
            && !self.touches_guarded_input(change)
    }
}
