//! Who may write unlocks, requests and pauses, and what each write is recorded as. These checks hold in every mode.
//! The chart's admission policies repeat those on rights, for the times when the webhook is down.

use jiff::Timestamp;

use crate::api::pause::{Outcome, Pause, Phase};
use crate::api::unlock::{APPROVE, GRANT, PAUSE_VERB, Resource, Spec, Unlock, kind_in};
use crate::audit::record::{UnlockEvent, UnlockFacts, UnlockRecord, bounded};
use crate::decision::Edit;
use crate::gitops::ownership::Access;
use crate::k8s::admission::Operation;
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

    fn check_unlock(&self, unlock: &Unlock) -> Checked {
        match self.edit.request.operation {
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
        Ok(())
    }

    fn check_request(&self, request: &Unlock) -> Checked {
        match self.edit.request.operation {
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
        })
    }

    fn check_pause(&self, pause: Option<&Pause>) -> Checked {
        let phase = pause.map(|pause| pause.status.phase).unwrap_or_default();
        let before = Pause::read(self.edit.old).map(|pause| pause.status.phase);
        match self.edit.request.operation {
            Operation::Delete if !phase.is_over() => Ok(Some(UnlockEvent::Resumed)),
            Operation::Delete | Operation::Connect => Ok(None),
            _ if self.is_by_controller => Ok(match phase {
                _ if before == Some(phase) => None,
                Phase::Holding => Some(UnlockEvent::Paused),
                Phase::Outlasting => Some(UnlockEvent::Outlasted),
                Phase::Ended => Some(UnlockEvent::Resumed),
                Phase::Pausing | Phase::Checking | Phase::Resuming | Phase::Refused => None,
            }),
            Operation::Create => {
                Err("only the controller makes pauses; use `handsoff unlock --pause`".into())
            }
            Operation::Update if !self.keeps("status") || !self.keeps("spec.unlock") => {
                Err("only spec.check and spec.resume can be changed".into())
            }
            Operation::Update => match pause.and_then(|pause| pause.spec.resume.as_ref()) {
                Some(resume) if !self.keeps("spec.resume") && resume.by != self.writer() => {
                    Err("spec.resume.by must be your own user name".into())
                }
                _ => Ok(None),
            },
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
        if record.event == UnlockEvent::Resumed {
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
