//! One request under evaluation, and the evidence about its object.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::json;

use super::budget::WorkBudget;
use super::{Contents, Decision, Edit, Evaluator, Reason};
use crate::fields::declared::Declared;
use crate::fields::pattern::Pattern;
use crate::fields::pattern::work::Work;
use crate::gitops::IgnoreRule;
use crate::gitops::cache::Found;
use crate::gitops::ownership::{Answer, Subject, Viewer};
use crate::gitops::{self, Manager};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::{NAMESPACE, ObjectRef};
use crate::k8s::selector::{Labels, labels_of};
use crate::policy::{Mode, Placement, Verdict};

/// Evidence is gathered on first use, because it may cost a look-up.
pub(super) struct Evaluation<'a> {
    pub evaluator: Evaluator<'a>,
    pub edit: &'a Edit<'a>,
    pub object: ObjectRef,
    /// The policy's patterns have a budget of their own, so that no tenant's rules can use it up.
    pub policy_work: Work,
    pub manager_work: Work,
    pub budget: WorkBudget<'a>,
    pub only_drops_our_windows: OnceCell<bool>,
    pub ignore_rules: OnceCell<IgnoreRules<'a>>,
    scale_parent: OnceCell<Option<Arc<Document<'static>>>>,
    scaled_parents: OnceCell<[Document<'static>; 2]>,
    subject: OnceCell<Subject>,
    answer: OnceCell<Cow<'a, Answer>>,
}

/// The ignore rules that apply to one object: the policy's, and one list for each of its managers.
pub(super) struct IgnoreRules<'a> {
    pub policy: Vec<&'a Pattern>,
    pub managers: Vec<Vec<&'a IgnoreRule>>,
}

/// What the decision has worked out about the object, and the forecast and the advice need too.
pub(super) struct Findings<'a> {
    ignore_rules: OnceCell<IgnoreRules<'a>>,
    subject: OnceCell<Subject>,
}

/// The row of the verdict table that matched, with what was found out on the way.
pub(super) struct RuleMatch {
    pub situation: Reason,
    /// The strictest verdict that the row may give.
    pub cap: Verdict,
    pub manager: Option<ObjectRef>,
    /// Set where the mode is that of other objects than the request's own.
    pub mode: Option<Mode>,
    pub contents: Option<Contents>,
    pub may_keep_contents: bool,
    pub reaches_beyond: bool,
}

impl RuleMatch {
    pub(super) fn of(situation: Reason) -> Self {
        Self {
            situation,
            cap: Verdict::Deny,
            manager: None,
            mode: None,
            contents: None,
            may_keep_contents: false,
            reaches_beyond: false,
        }
    }

    pub(super) fn about(situation: Reason, manager: &ObjectRef) -> Self {
        Self {
            manager: Some(manager.clone()),
            ..Self::of(situation)
        }
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn namespace_labels(self, namespace: &str) -> Cow<'a, Labels> {
        if namespace.is_empty() || !self.policy.selects_by_labels() {
            return Cow::default();
        }
        if let Some(labels) = self.cache.namespace_labels(namespace) {
            return Cow::Borrowed(labels);
        }
        // The namespace may be so new that its watch event has not arrived.
        match self.lookups.object(&NAMESPACE.named("", namespace), "") {
            Found::Object(object) => Cow::Owned(labels_of(object.root().at("metadata.labels"))),
            _ => Cow::default(),
        }
    }
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(evaluator: Evaluator<'a>, edit: &'a Edit<'a>) -> Self {
        Self {
            evaluator,
            edit,
            object: edit.object(&evaluator.cache.catalog),
            policy_work: Work::default(),
            manager_work: Work::default(),
            budget: WorkBudget::new(evaluator.lookups),
            only_drops_our_windows: OnceCell::new(),
            ignore_rules: OnceCell::new(),
            scale_parent: OnceCell::new(),
            scaled_parents: OnceCell::new(),
            subject: OnceCell::new(),
            answer: OnceCell::new(),
        }
    }

    /// For looking at a request again, without working out a second time who manages its object and what they ignore.
    pub(super) fn after(
        evaluator: Evaluator<'a>,
        edit: &'a Edit<'a>,
        decision: &'a Decision,
        findings: Findings<'a>,
    ) -> Self {
        Self {
            answer: Cow::Borrowed(&decision.answer).into(),
            ignore_rules: findings.ignore_rules,
            subject: findings.subject,
            ..Self::new(evaluator, edit)
        }
    }

    /// The object and who manages it, which is worked out now if no rule needed it.
    pub(super) fn into_parts(mut self) -> (ObjectRef, Answer, Findings<'a>) {
        let answer = self.answer.take();
        let answer = answer.map_or_else(|| self.find_answer(), Cow::into_owned);
        let findings = Findings {
            ignore_rules: self.ignore_rules,
            subject: self.subject,
        };
        (self.object, answer, findings)
    }

    /// The stored object's metadata. For a scale it is the parent's, and absent if that cannot be read.
    pub(super) fn metadata(&self) -> Node<'_> {
        if !self.edit.is_scale() {
            return self.edit.stored().get("metadata");
        }
        let parent = self.scale_parent.get_or_init(|| {
            let version = self.edit.old.at("metadata.resourceVersion").text();
            match self.evaluator.lookups.object(&self.object, &version) {
                Found::Object(parent) => Some(parent),
                _ => None,
            }
        });
        parent
            .as_ref()
            .map_or(Node::ABSENT, |parent| parent.root().get("metadata"))
    }

    /// The old and the new object, for the conditions of ignore rules. Those of a scale are about its parent.
    pub(super) fn roots(&self) -> [Node<'_>; 2] {
        let sent = [self.edit.old, self.edit.new];
        if !self.edit.is_scale() {
            return sent;
        }
        let parent = |scale: Node<'_>| {
            Document::from_value(
                &json!({"kind": self.object.kind, "metadata": self.metadata().to_value(), "spec": scale.get("spec").to_value()}),
            )
        };
        self.scaled_parents
            .get_or_init(|| sent.map(parent))
            .each_ref()
            .map(Document::root)
    }

    pub(super) fn subject(&self) -> &Subject {
        self.subject
            .get_or_init(|| self.subject_with(self.metadata()))
    }

    pub(super) fn subject_with(&self, metadata: Node<'_>) -> Subject {
        gitops::subject(self.object.clone(), metadata, self.evaluator.settings)
    }

    pub(super) fn answer(&self) -> &Answer {
        self.answer.get_or_init(|| Cow::Owned(self.find_answer()))
    }

    fn find_answer(&self) -> Answer {
        let Evaluator {
            cache,
            settings,
            lookups,
            ..
        } = self.evaluator;
        cache.answer(self.subject(), settings, lookups, Viewer::Unrestricted)
    }

    pub(super) fn is_listed(&self) -> bool {
        let index = &self.evaluator.cache.index;
        index.recorders(&self.object).next().is_some()
    }

    /// The managers that list the object or its ancestor. If none does, the local managers that it claims.
    pub(super) fn managers(&self) -> Vec<&'a Manager> {
        let index = &self.evaluator.cache.index;
        let answer = self.answer();
        let recorders = &answer.deciding().recorders;
        if recorders.is_empty() {
            let claimed = answer.lead.iter().flat_map(|lead| index.named(lead));
            return claimed.filter(|manager| manager.list.is_local()).collect();
        }
        recorders
            .iter()
            .filter_map(|recorder| index.get(recorder))
            .collect()
    }

    pub(super) fn declared(&self) -> Declared<'_> {
        Declared::read(self.metadata(), &gitops::field_managers())
    }

    /// A Namespace object is matched by its own labels, as they were before the request.
    fn home_labels(&self) -> Cow<'a, Labels> {
        if self.object.is(NAMESPACE) {
            Cow::Owned(labels_of(self.metadata().get("labels")))
        } else {
            self.evaluator.namespace_labels(&self.object.namespace)
        }
    }

    /// The mode under `manager`. Without one, the strictest mode under any manager that is in question.
    pub(super) fn mode(&self, manager: Option<&ObjectRef>) -> Mode {
        let policy = self.evaluator.policy;
        let labels = self.home_labels();
        let mode_under = |manager| {
            policy.mode_for(Placement {
                group: &self.object.group,
                kind: &self.object.kind,
                namespace: self.object.home(),
                labels: &labels,
                manager,
            })
        };
        if manager.is_some() || !policy.selects_by_manager() {
            return mode_under(manager);
        }
        let modes = self
            .managers_in_question()
            .into_iter()
            .map(Some)
            .map(mode_under);
        modes.max().unwrap_or_else(|| mode_under(None))
    }

    fn managers_in_question(&self) -> Vec<&ObjectRef> {
        let evidence = self.answer().deciding();
        let mut candidates: Vec<_> = evidence.recorders.iter().collect();
        if candidates.is_empty() {
            candidates.extend(evidence.counting_claims().map(|claim| &claim.manager));
        }
        // A manager that nothing manages falls under the rules that name it.
        if gitops::kind_of(&self.object).is_some() && !evidence.is_strong() {
            candidates.push(&self.object);
        }
        candidates
    }
}
