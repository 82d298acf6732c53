//! Admission of an edit to any object other than an unlock: decides, records the decision, and builds the response.

use jiff::Timestamp;

use super::Webhook;
use super::budget::{Lane, TimeBudget};
use super::metrics::{DecisionLabels, EnumLabel};
use super::review::Context;
use crate::audit::journal::new_id;
use crate::audit::record::guidance::Guidance;
use crate::audit::record::redact::Redaction;
use crate::audit::record::{Body, DecisionRecord};
use crate::decision::actor::Class;
use crate::decision::message::Message;
use crate::decision::message::advice::place_text;
use crate::decision::{Advice, Decision, Edit, Evaluator, Judgement};
use crate::fields::writers::is_interactive;
use crate::incident::changes;
use crate::k8s::admission::{Request, Response};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;
use crate::policy::{DryRun, Policy, Verdict};
use crate::text::word;

struct Ruling {
    decision: Decision,
    /// Only a warning or a denial has advice, because the caller sees nothing else.
    advice: Option<Advice>,
}

impl Webhook {
    /// Returns `None` if another round is needed.
    pub(super) fn admit_edit<'a>(
        &self,
        edit: &Edit<'a>,
        context: &Context<'_>,
    ) -> Option<Response<'a>> {
        let request = edit.request;
        let ruling = self.evaluate(edit, context);
        if !context.is_final() {
            return None;
        }
        let Some((ruling, guidance)) = ruling else {
            return Some(Response::allow(&request.uid));
        };
        let policy = &context.loaded.policy;
        let id = if request.is_dry_run() {
            None
        } else {
            let ring = self.ring.load();
            let redaction = Redaction {
                values: policy.audit.values,
                ring: ring.as_deref(),
            };
            let record = DecisionRecord::with_guidance(edit, &ruling.decision, guidance, redaction);
            if let Some(unlocked) = &ruling.decision.unlock
                && let Some(write) = changes::note_of(edit, &record, Timestamp::now())
            {
                self.write_notes.add(&unlocked.unlock, &write);
            }
            self.record_in_time(record, context.budget)
        };
        Some(respond(request, edit, &ruling, policy, id))
    }

    /// Runs the core once. Returns `None` if there is nothing to record or to say. The guidance is for the record, so
    /// it rests on the full evidence.
    fn evaluate(&self, edit: &Edit<'_>, context: &Context<'_>) -> Option<(Ruling, Guidance)> {
        let _long_read = (context.lane == Lane::Slow).then(|| self.reflector.announce_long_read());
        let evaluator = Evaluator {
            cache: &self.reflector.cache(),
            policy: &context.loaded.policy,
            settings: &context.loaded.settings,
            lookups: context,
            now: Timestamp::now(),
        };
        // Advice asks questions of its own, which are worth asking only once the decision is final.
        let needs_advice =
            |decision: &Decision| decision.action() >= Verdict::Warn && context.is_final();
        let Judgement {
            decision,
            locations,
            forecast,
            advice,
        } = evaluator.judge(edit, needs_advice)?;
        let guidance = Guidance::new(
            place_text(&locations).as_deref(),
            &locations,
            forecast.as_ref(),
        );
        Some((Ruling { decision, advice }, guidance))
    }

    /// Records the decision, marked as late if the API server will not hear it.
    fn record_in_time(&self, record: DecisionRecord, budget: &TimeBudget) -> Option<String> {
        if budget.is_late() {
            return self.record(record.into_late());
        }
        let denial = (record.action == Verdict::Deny).then(|| record.clone());
        let id = self.record(record);
        // A stalled disk can use up the time after the record has said `deny`. A second record puts that right.
        match denial {
            Some(denial) if budget.is_late() => self.record(denial.into_late()),
            _ => id,
        }
    }

    /// Returns the id of the decision's record in the journal, or `None` if the record could not be written. A repeat
    /// by automation is only counted, and gets the id of the first record.
    fn record(&self, record: DecisionRecord) -> Option<String> {
        let outcome = DecisionLabels {
            action: EnumLabel(record.action),
            verdict: EnumLabel(record.verdict),
            reason: EnumLabel(record.reason),
        };
        self.metrics.decisions.get_or_create(&outcome).inc();
        if record.over_budget {
            self.metrics.over_budget.inc();
        }
        if record.late {
            self.metrics.late.inc();
        }
        let id = new_id();
        let now = Timestamp::now();
        self.actor_hints.lock().observe(&record, now);
        if record.actor.class == Class::Automation
            && let Some(first) = self.coalescer.lock().fold(&record, &id, now)
        {
            return Some(first);
        }
        self.events.announce(&record, &id);
        self.attributions.look_for(&record, &id, now);
        self.journal
            .append_as(id.clone(), Body::Decision(Box::new(record)))
            .then_some(id)
    }

    /// Records that the request was let through because judging it failed.
    pub(super) fn record_failure(&self, request: &Request<'_>, loaded: &LoadedPolicy) {
        if request.is_dry_run() {
            return;
        }
        let object = ObjectRef::new(
            &request.kind.group,
            &request.kind.kind,
            &request.namespace,
            &request.name,
        );
        let class = self.classify(request, is_interactive(request.field_manager()));
        self.record(DecisionRecord::failed(
            request,
            &object,
            class,
            loaded.policy.mode,
        ));
    }
}

/// `id` is that of the decision's record, if there is one.
fn respond<'a>(
    request: &'a Request<'_>,
    edit: &Edit<'_>,
    ruling: &Ruling,
    policy: &Policy,
    id: Option<String>,
) -> Response<'a> {
    let decision = &ruling.decision;
    let mut response = Response::allow(&request.uid);
    if let Some(advice) = &ruling.advice {
        let message = Message {
            edit,
            decision,
            advice,
            note: &policy.message.note,
        };
        if request.is_dry_run() && policy.dry_run == DryRun::Warn {
            response.warnings = message.dry_run_warnings();
        } else if decision.action() == Verdict::Deny {
            response = Response::deny(&request.uid, message.denial(id.as_deref()));
            // Helm goes on after this denial, and does not show it.
            if message.is_of_an_uninstall() {
                response.warnings = message.warnings();
            }
        } else {
            response.warnings = message.warnings();
        }
    }
    if let Some(id) = id {
        response.audit_annotations.insert("id", id);
    }
    response
        .audit_annotations
        .insert("action", word(decision.action()));
    response
}
