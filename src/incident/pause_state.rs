//! The phases of a pause: what comes next, given what the controller has just seen.

use jiff::{SignedDuration, Timestamp};

use super::sync_evidence::{Likeness, ManagersVerdict};
use crate::api::pause::{Outcome, Pause, PauseStatus, Phase};

/// A manager hears of its pause through a watch, and may begin one more sync before that.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(1);
/// How long Argo CD gets to compare again before `lock` is given an answer.
const MAX_CHECKING_TIME: SignedDuration = SignedDuration::from_secs(30);

#[expect(
    clippy::struct_excessive_bools,
    reason = "these facts are independent of each other"
)]
#[derive(Debug, Default)]
pub(crate) struct Sighting {
    pub now: Timestamp,
    pub is_unlock_open: bool,
    /// Whether any pause field is ours. If none is, there is nothing to resume.
    pub holds_anything: bool,
    /// Whether a pause field had to be written just now.
    pub has_switched: bool,
    pub was_resumed_by_hand: bool,
    pub is_applying: bool,
    pub comparison: ManagersVerdict,
    /// Whether the commit that `spec.resume` names has reached every manager.
    pub has_commit_arrived: bool,
}

impl PauseStatus {
    pub(crate) fn enter(&self, phase: Phase, message: &str, now: Timestamp) -> Self {
        Self {
            since: if phase == self.phase { self.since } else { now },
            phase,
            message: message.into(),
            ..self.clone()
        }
    }

    fn resume(
        &self,
        outcome: Outcome,
        revision: Option<String>,
        message: &str,
        now: Timestamp,
    ) -> Self {
        Self {
            outcome: Some(outcome),
            revision,
            ..self.enter(Phase::Resuming, message, now)
        }
    }
}

/// The status of a pause whose holder has said that it can end, if that needs no look at the managers.
pub(crate) fn on_a_persons_word(
    pause: &Pause,
    is_unlock_open: bool,
    now: Timestamp,
) -> Option<PauseStatus> {
    let (outcome, message) = match pause.spec.resume.as_ref()?.outcome {
        Outcome::Forced => (
            Outcome::Forced,
            "it was resumed by force, so edits that Git lacks may be undone",
        ),
        Outcome::Reverted if !is_unlock_open => (
            Outcome::Reverted,
            "the object is as it was before the unlock",
        ),
        _ => return None,
    };
    Some(pause.status.resume(outcome, None, message, now))
}

/// For a pause that is neither resuming nor over.
pub(crate) fn next(pause: &Pause, seen: &Sighting) -> PauseStatus {
    let now = seen.now;
    let mut status = pause.status.clone();
    if seen.comparison.likeness == Likeness::Different {
        status.differed_from = Some(seen.comparison.fingerprint.clone());
    }
    if seen.was_resumed_by_hand {
        return status.resume(
            Outcome::Forced,
            None,
            "somebody resumed the manager by hand",
            now,
        );
    }
    if seen.is_unlock_open {
        return while_open(&status, seen);
    }
    if !seen.holds_anything {
        return status.resume(Outcome::Unknown, None, "handsoff had nothing to pause", now);
    }
    if matches!(status.phase, Phase::Pausing | Phase::Holding) || status.checked != pause.spec.check
    {
        status = PauseStatus {
            since: now,
            checked: pause.spec.check,
            ..status.enter(
                Phase::Checking,
                "the unlock is over; checking whether Git has the edits",
                now,
            )
        };
    }
    let commit = pause
        .spec
        .resume
        .as_ref()
        .and_then(|resume| resume.revision.clone());
    if seen.has_commit_arrived && commit.is_some() {
        return status.resume(
            Outcome::InGit,
            commit,
            "a checkout showed that Git has the edits",
            now,
        );
    }
    after_the_unlock(&status, seen, commit.as_deref())
}

fn while_open(status: &PauseStatus, seen: &Sighting) -> PauseStatus {
    let now = seen.now;
    if status.phase != Phase::Pausing {
        return status.clone();
    }
    if !seen.holds_anything && !seen.is_applying {
        return status.enter(Phase::Holding, "its manager does not sync by itself, or somebody else has paused it; that is left as it is", now);
    }
    if seen.has_switched {
        return PauseStatus {
            since: now,
            ..status.enter(Phase::Pausing, "the manager is being paused", now)
        };
    }
    if seen.is_applying {
        return status.enter(
            Phase::Pausing,
            "the manager is paused, but a sync that began before is still running",
            now,
        );
    }
    if now.duration_since(status.since) < SETTLING_TIME {
        return status.clone();
    }
    status.enter(
        Phase::Holding,
        "the manager is paused until Git has the edits",
        now,
    )
}

/// Whether Argo CD has to compare again before its word counts.
pub(crate) fn awaits_comparison(status: &PauseStatus, compared: Timestamp) -> bool {
    status.phase == Phase::Checking && compared <= status.since
}

fn after_the_unlock(status: &PauseStatus, seen: &Sighting, commit: Option<&str>) -> PauseStatus {
    let (now, comparison) = (seen.now, &seen.comparison);
    // An older comparison may be from before the last edit. Argo CD's times have whole seconds.
    let is_fresh = comparison.time.is_none_or(|time| time > status.since);
    if !is_fresh
        && status.phase == Phase::Checking
        && now.duration_since(status.since) < MAX_CHECKING_TIME
    {
        return status.clone();
    }
    let cause = match (comparison.likeness, commit) {
        (Likeness::Same, _)
            if is_fresh || status.differed_from.is_some() && status.phase == Phase::Outlasting =>
        {
            return found_same(status, comparison, now);
        }
        (_, Some(commit)) => &format!(
            "the manager has not fetched the commit {commit:.12} yet; it ends by itself once that is the head of its branch"
        ),
        (Likeness::Different, None) => {
            "resuming would undo edits that Git does not have; it ends by itself once Git has them"
        }
        (Likeness::Uncompared, None) => {
            "Flux does not compare while it is suspended; once Git has the edits, run `handsoff lock` with --repo"
        }
        (Likeness::Same | Likeness::Failing, None) => {
            "Argo CD has not compared the objects with Git since the unlock ended"
        }
    };
    status.enter(Phase::Outlasting, cause, now)
}

fn found_same(status: &PauseStatus, comparison: &ManagersVerdict, now: Timestamp) -> PauseStatus {
    match &status.differed_from {
        None => status.resume(
            Outcome::Unknown,
            None,
            "there is no edit that Argo CD would undo",
            now,
        ),
        Some(earlier) if *earlier == comparison.fingerprint => {
            status.resume(Outcome::Reverted, None, "the edits were taken back", now)
        }
        Some(_) => status.resume(
            Outcome::InGit,
            Some(comparison.revisions.join(",")),
            "Argo CD finds no difference from Git",
            now,
        ),
    }
}
