//! Who may write unlocks, requests and pauses, and what each write is recorded as. These checks hold in every mode.
//! The chart's admission policies repeat those on rights, for the times when the webhook is down.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::pause::{Frozen, Outcome, Pause, Phase};
use crate::api::unlock::{APPROVE, GRANT, PAUSE_VERB, REQUEST, Resource, Spec, Unlock, kind_in};
use crate::api::writes::WRITES;
use crate::audit::record::{UnlockEvent, UnlockFacts, UnlockRecord, bounded};
use crate::decision::Edit;
use crate::gitops::ownership::Access;
use crate::k8s::admission::Operation;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;
use crate::policy;

pub(crate) struct Admission<'a> {
    pub edit: &'a Edit<'a>,
    pub policy: &'a policy::Unlock,
    pub is_by_controller: bool,
    /// Whether the writer may do a verb to an object.
    pub right: &'a dyn Fn(&'static str, &ObjectRef) -> Access,
    pub now: Timestamp,
}

pub(crate) struct Ruling {
    pub refusal: Option<String>,
    pub record: Option<UnlockRecord>,
}

const STATUS_IS_OURS: &str = "only the controller writes its status";
const MAX_RECORDED_NAMESPACES: usize = 100;

type Checked = Result<Option<UnlockEvent>, String>;

impl Admission<'_> {
    pub(crate) fn rule(&self, resource: Resource) -> Ruling {
        let edit = self.edit;
        let object = if edit.is(Operation::Delete) {
            edit.old
        } else {
            edit.new
        };
        let pause = Pause::read(object).filter(|_| resource == Resource::Pause);
        let unlock = self.policy.with_ticket(
            pause
                .as_ref()
                .map_or_else(|| Unlock::read(object), Pause::unlock),
        );
        let checked = match resource {
            Resource::Unlock => self.check_unlock(&unlock),
            Resource::Request => self.check_request(&unlock),
            Resource::Pause => self.check_pause(pause.as_ref()),
        };
        let refusal = checked.as_ref().err().cloned();
        let record = checked.unwrap_or(Some(UnlockEvent::Refused)).map(|event| {
            let mut record = UnlockRecord::new(
                event,
                UnlockFacts::of(&unlock, unlock.end(self.policy.max_duration.0)),
            );
            record.by = (!self.is_by_controller).then(|| bounded(self.writer(), 512));
            record.cause = refusal.as_deref().map(|cause| bounded(cause, 1024));
            if let Some(pause) = pause.filter(|_| refusal.is_none()) {
                self.describe(&pause, &mut record);
            }
            record
        });
        Ruling { refusal, record }
    }

    fn writer(&self) -> &str {
        &self.edit.request.user_info.username
    }

    fn require(
        &self,
        verb: &'static str,
        object: &ObjectRef,
        denial: impl FnOnce() -> String,
    ) -> Result<(), String> {
        match (self.right)(verb, object) {
            Access::Allowed => Ok(()),
            Access::Denied => Err(denial()),
            Access::Undecided => Err(format!(
                "your right to `{verb}` it could not be checked; try again"
            )),
        }
    }

    fn keeps(&self, field: &str) -> bool {
        self.edit.old.at(field).to_value() == self.edit.new.at(field).to_value()
    }

    /// The webhook's own notes of the writes aside.
    fn keeps_status(&self) -> bool {
        let [old, new] = [self.edit.old, self.edit.new].map(|object| {
            let fields = object
                .get("status")
                .fields()
                .filter(|(name, _)| name != WRITES);
            fields
                .map(|(name, value)| (name, value.to_value()))
                .collect::<BTreeMap<_, _>>()
        });
        self.is_by_controller || old == new
    }

    fn check_unlock(&self, unlock: &Unlock) -> Checked {
        match self.edit.request.operation {
            Operation::Update if !self.keeps_status() => Err(STATUS_IS_OURS.into()),
            Operation::Create => {
                self.check_new(unlock)?;
                self.policy
                    .check(unlock)
                    .map_err(|objection| objection.to_string())?;
                Ok(Some(UnlockEvent::Created))
            }
            Operation::Update if self.keeps("spec") => Ok(None),
            Operation::Update => {
                Err("an unlock cannot be changed or extended; make a new one".into())
            }
            Operation::Delete if unlock.is_open(self.now, self.policy.max_duration.0) => {
                Ok(Some(UnlockEvent::Ended))
            }
            Operation::Delete | Operation::Connect => Ok(None),
        }
    }

    /// What a new unlock and a new request must both meet.
    fn check_new(&self, unlock: &Unlock) -> Result<(), String> {
        let max_duration = self.policy.max_duration;
        let (_, duration) = unlock.terms.as_ref().map_err(ToString::to_string)?;
        if *duration > max_duration.0 {
            return Err(format!(
                "it may last at most {max_duration} (the policy's unlock.maxDuration)"
            ));
        }
        self.policy
            .check_reason(&unlock.reason)
            .map_err(|objection| objection.to_string())?;
        // `kubectl get` shows the status, so it must not say anything that the spec does not.
        let is_true = |(name, value): (Cow<'_, str>, Node<'_>)| {
            name == "target" && value.text() == unlock.target()
        };
        if !self.is_by_controller && !self.edit.new.get("status").fields().all(is_true) {
            return Err(STATUS_IS_OURS.into());
        }
        match (unlock.spec.approved_by.is_some(), self.is_by_controller) {
            // The rights were checked when the request was made.
            (true, true) => return Ok(()),
            (true, false) => {
                return Err("spec.approvedBy is set by `handsoff approve`, on a request".into());
            }
            (false, _) => {}
        }
        if unlock
            .spec
            .granted_by
            .as_ref()
            .is_some_and(|granter| granter != self.writer())
        {
            return Err("spec.grantedBy must be your own user name".into());
        }
        let ObjectRef {
            namespace, name, ..
        } = &unlock.reference;
        let kind = kind_in(namespace);
        let (object, plural) = (kind.named(namespace, name), kind.kind.to_lowercase() + "s");
        if unlock.user != self.writer() {
            self.require(GRANT, &object, || {
                format!("spec.user must be your own user name, unless you may `{GRANT}` {plural}")
            })?;
        }
        if unlock.wants_pause() {
            self.require(PAUSE_VERB, &object, || {
                format!("a pause needs the verb `{PAUSE_VERB}` on {plural}")
            })?;
        }
        if unlock.spec.pause_beyond_namespace == Some(true) {
            self.require(PAUSE_VERB, &kind.named("", name), || {
                format!("spec.pauseBeyondNamespace needs the verb `{PAUSE_VERB}` on {plural} in all namespaces")
            })?;
        }
        Ok(())
    }

    fn check_request(&self, request: &Unlock) -> Checked {
        match self.edit.request.operation {
            Operation::Update if !self.keeps_status() => Err(STATUS_IS_OURS.into()),
            Operation::Create if self.is_by_controller => Err("only people make requests".into()),
            Operation::Create
                if request.user != self.writer() && request.spec.granted_by.is_none() =>
            {
                Err("a request for another person must name you in spec.grantedBy".into())
            }
            Operation::Create => self
                .check_new(request)
                .map(|()| Some(UnlockEvent::Requested)),
            Operation::Update if self.keeps("spec") => Ok(None),
            Operation::Update => self
                .check_approval(request)
                .map(|()| Some(UnlockEvent::Approved)),
            Operation::Delete if request.spec.approved_by.is_none() => {
                Ok(Some(UnlockEvent::Withdrawn))
            }
            Operation::Delete | Operation::Connect => Ok(None),
        }
    }

    fn check_approval(&self, request: &Unlock) -> Result<(), String> {
        let before = Unlock::read(self.edit.old);
        let approved = Spec {
            approved_by: Some(self.writer().into()),
            ..(*before.spec).clone()
        };
        if !before.is_pending(self.now) {
            return Err("it is approved already, or has lapsed".into());
        }
        if *request.spec != approved {
            return Err(
                "the only change to a request is to put your own user name in spec.approvedBy"
                    .into(),
            );
        }
        if request.user == self.writer() || request.spec.granted_by == request.spec.approved_by {
            return Err("a second person must approve it".into());
        }
        let plural = request.reference.kind.to_lowercase() + "s";
        self.require(APPROVE, &request.reference, || {
            format!("approving needs the verb `{APPROVE}` on {plural}")
        })?;
        if !request.wants_pause() || request.reference.namespace.is_empty() {
            return Ok(());
        }
        if !self.edit.old.at("status.isSeen").is_true() {
            return Err(
                "the controller has not yet said what its pause would stop; try again".into(),
            );
        }
        let frozen = Frozen::of(self.edit.old).namespaces;
        frozen.iter().filter(|namespace| self.policy.needs_approval(namespace)).try_for_each(|namespace| {
            self.require(APPROVE, &REQUEST.named(namespace, &request.reference.name), || {
                format!("its pause stops deployments to {namespace}, so approving needs the verb `{APPROVE}` there too")
            })
        })
    }

    fn check_pause(&self, pause: Option<&Pause>) -> Checked {
        let phase = pause.map(|pause| pause.status.phase).unwrap_or_default();
        let earlier = Pause::read(self.edit.old).map(|pause| pause.status);
        let before = earlier
            .as_ref()
            .map(|status| (status.phase, status.outcome));
        let (stray_sync, outcome) = pause
            .map(|pause| (pause.status.stray_sync, pause.status.outcome))
            .unwrap_or_default();
        match self.edit.request.operation {
            Operation::Delete if !phase.is_over() => Ok(Some(UnlockEvent::Resumed)),
            Operation::Delete | Operation::Connect => Ok(None),
            _ if self.is_by_controller => Ok(match phase {
                _ if before == Some((phase, outcome)) => (stray_sync
                    != earlier.and_then(|status| status.stray_sync))
                .then_some(UnlockEvent::Undone),
                Phase::Holding => Some(UnlockEvent::Paused),
                Phase::Outlasting => Some(UnlockEvent::Outlasted),
                Phase::Ended => Some(UnlockEvent::Resumed),
                Phase::Pausing | Phase::Checking | Phase::Resuming | Phase::Refused => None,
            }),
            Operation::Create => {
                Err("only the controller makes pauses; use `handsoff unlock --pause`".into())
            }
            Operation::Update if !self.keeps_status() || !self.keeps("spec.unlock") => {
                Err("only spec.check and spec.resume can be changed".into())
            }
            Operation::Update => match pause.filter(|_| !self.keeps("spec")) {
                Some(pause) => self.check_word(pause).map(|()| None),
                None => Ok(None),
            },
        }
    }

    /// All who may edit may patch pauses, so that somebody who was granted an unlock can end its pause.
    fn check_word(&self, pause: &Pause) -> Result<(), String> {
        let unlock = pause.unlock();
        if unlock.user != self.writer() {
            self.require("delete", &unlock.reference, || {
                "you may end only your own pauses".into()
            })?;
        }
        match &pause.spec.resume {
            Some(resume) if !self.keeps("spec.resume") && resume.by != self.writer() => {
                Err("spec.resume.by must be your own user name".into())
            }
            _ => Ok(()),
        }
    }

    fn describe(&self, pause: &Pause, record: &mut UnlockRecord) {
        if self.edit.is(Operation::Delete) {
            record.outcome = Some(Outcome::Forced);
            record.cause = Some("the pause was deleted".into());
            return;
        }
        let status = &pause.status;
        record.cause = Some(bounded(&status.message, 1024));
        if matches!(record.event, UnlockEvent::Paused | UnlockEvent::Outlasted) {
            let namespaces = status
                .frozen
                .namespaces
                .iter()
                .take(MAX_RECORDED_NAMESPACES);
            record.frozen = namespaces.map(|name| bounded(name, 63)).collect();
        } else if record.event == UnlockEvent::Resumed {
            record.outcome = status.outcome;
            record.revision = status
                .revision
                .as_deref()
                .map(|revision| bounded(revision, 512));
            let word = pause
                .spec
                .resume
                .as_ref()
                .filter(|resume| Some(resume.outcome) == status.outcome);
            record.by = word.map(|resume| bounded(&resume.by, 512));
        }
    }
}
