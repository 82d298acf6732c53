//! The phases of a pause: what comes next, given what the controller has just seen.

use jiff::{SignedDuration, Timestamp};

use super::sync_evidence::{Likeness, ManagersVerdict};
use crate::api::pause::{
    FetchedCommit, Outcome, Pause, PauseStatus, Phase, Refresh, Resume, StraySync,
};
use crate::api::writes::{NotedWrite, WriteEffect};

/// A manager hears of its pause through a watch, and may begin one more sync before that.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(1);
/// `lock` ends the unlock first, and then says what it has found. This is its time for that.
const MIN_CHECKING_TIME: SignedDuration = SignedDuration::from_secs(2);
/// How long the managers get to read Git again before `lock` is given an answer.
const MAX_REFRESH_TIME: SignedDuration = SignedDuration::from_secs(20);
const MAX_COMMITS: usize = 64;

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
    /// Whether a parent had turned a pause field off again, or a manager of an edit runs that is out of reach.
    pub has_lost_hold: bool,
    pub is_applying: bool,
    pub comparison: ManagersVerdict,
    /// The commits that have reached each manager.
    pub commits: Vec<FetchedCommit>,
    /// Whether the refresh that is under way has been answered, and what it fetched has gone through the parents.
    pub is_refreshed: bool,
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

    /// Whether the pause has ended for want of anything to undo, so that a checkout can still show that Git has the edits.
    pub(crate) fn may_yet_be_in_git(&self) -> bool {
        self.outcome == Some(Outcome::Unknown)
            && self.stray_sync.is_none()
            && !self.commits.is_empty()
    }

    fn publish(&mut self, commits: &[FetchedCommit]) {
        self.commits.retain(|known| !commits.contains(known));
        self.commits.splice(0..0, commits.iter().cloned());
        self.commits.truncate(MAX_COMMITS.max(commits.len()));
    }

    pub(crate) fn resume(
        &self,
        outcome: Outcome,
        revision: Option<String>,
        message: &str,
        now: Timestamp,
    ) -> Self {
        Self {
            outcome: Some(outcome),
            revision,
            refresh: None,
            ..self.enter(Phase::Resuming, message, now)
        }
    }
}

fn stray_sync_text(sync: StraySync) -> &'static str {
    if sync.has_undone {
        "a sync ran although the manager was paused, and has undone the edits"
    } else {
        "a sync ran although the manager was paused, so any edit that Git lacked is undone"
    }
}

/// After a stray sync, it proves nothing that the objects are as Git has them.
fn end(
    pause: &Pause,
    status: &PauseStatus,
    outcome: Outcome,
    revision: Option<String>,
    message: &str,
    now: Timestamp,
) -> PauseStatus {
    match pause
        .standing_stray_sync(status)
        .filter(|_| outcome != Outcome::Forced)
    {
        Some(sync) => {
            let outcome = if sync.has_undone {
                Outcome::Undone
            } else {
                Outcome::Unknown
            };
            status.resume(outcome, None, stray_sync_text(sync), now)
        }
        None => status.resume(outcome, revision, message, now),
    }
}

fn end_on(word: &Resume, pause: &Pause, status: &PauseStatus, now: Timestamp) -> PauseStatus {
    let message = match word.outcome {
        Outcome::Forced | Outcome::Undone => {
            "it was resumed by force, so edits that Git lacks may be undone"
        }
        Outcome::Reverted => "no edit of this incident is left",
        Outcome::InGit => "a checkout showed that Git has the edits",
        Outcome::Superseded => "Git's values were accepted in the place of the edits",
        Outcome::Open => "resuming undoes nothing, but Git lacks what was added",
        Outcome::Unknown => {
            "resuming undoes nothing, but it is not known whether Git has what was added"
        }
    };
    end(
        pause,
        status,
        word.outcome,
        word.revision.clone(),
        message,
        now,
    )
}

/// Whether `spec.check` has changed since the controller last began to answer it.
fn is_asked_anew(pause: &Pause) -> bool {
    let status = &pause.status;
    pause.spec.check
        != status
            .refresh
            .map_or(status.checked, |refresh| refresh.check)
}

/// The status of a pause whose holder has said that it can end, if that needs no look at the managers.
pub(crate) fn on_a_persons_word(
    pause: &Pause,
    is_unlock_open: bool,
    now: Timestamp,
) -> Option<PauseStatus> {
    let word = pause.spec.resume.as_ref()?;
    let is_enough = match (word.outcome, &word.revision) {
        (Outcome::Forced, _) => true,
        _ if is_unlock_open => false,
        // `lock` has compared each manager at the commit that was published for it. Later commits are Git's will.
        (_, Some(commit)) => {
            is_asked_anew(pause)
                && pause
                    .status
                    .commits
                    .iter()
                    .any(|fetched| fetched.commit == *commit)
        }
        (outcome, None) => outcome != Outcome::InGit,
    };
    is_enough.then(|| end_on(word, pause, &pause.status, now))
}

/// For a pause that is over.
pub(crate) fn after_the_end(pause: &Pause, now: Timestamp) -> PauseStatus {
    let mut status = pause.status.clone();
    if let Some(word) = on_a_persons_word(pause, false, now)
        .filter(|word| word.outcome == Some(Outcome::InGit) && status.may_yet_be_in_git())
    {
        status = PauseStatus {
            phase: status.phase,
            since: status.since,
            ..word
        };
    }
    PauseStatus {
        checked: pause.spec.check,
        ..status
    }
}

/// For a pause that is neither resuming nor over. `status` is its own, with what the controller has noted in this pass.
pub(crate) fn next(pause: &Pause, mut status: PauseStatus, seen: &Sighting) -> PauseStatus {
    let now = seen.now;
    if let Some(sync) = new_stray_sync(pause, seen) {
        // This gets a write of its own, so that it gets a record of its own.
        return PauseStatus {
            stray_sync: Some(sync),
            ..status.enter(status.phase, stray_sync_text(sync), now)
        };
    }
    if seen.comparison.likeness == Likeness::Different {
        status.differed_from = Some(seen.comparison.fingerprint.clone());
        status.was_taken_back = false;
    } else if seen.comparison.likeness == Likeness::Same
        && status.differed_from.as_ref() == Some(&seen.comparison.fingerprint)
    {
        status.was_taken_back = true;
    }
    let has_just_closed =
        !seen.is_unlock_open && matches!(status.phase, Phase::Pausing | Phase::Holding);
    if has_just_closed || is_asked_anew(pause) {
        status.refresh = Some(Refresh {
            since: now,
            check: pause.spec.check,
        });
        if !seen.is_unlock_open {
            status = status.enter(
                Phase::Checking,
                "the unlock is over; checking whether Git has the edits",
                now,
            );
        }
    } else if let Some(refresh) = status.refresh {
        let elapsed = now.duration_since(refresh.since);
        if elapsed >= MAX_REFRESH_TIME
            || (seen.is_refreshed && (seen.is_unlock_open || elapsed >= MIN_CHECKING_TIME))
        {
            (status.refresh, status.checked) = (None, refresh.check);
            status.publish(&seen.commits);
        }
    }
    if seen.is_unlock_open {
        return while_open(pause, &status, seen);
    }
    match &pause.spec.resume {
        Some(word) if seen.has_commit_arrived => end_on(word, pause, &status, now),
        _ if status.refresh.is_some() => status,
        _ if !seen.holds_anything => end(
            pause,
            &status,
            Outcome::Unknown,
            None,
            "handsoff had nothing to pause",
            now,
        ),
        _ => after_the_unlock(pause, &status, seen),
    }
}

/// A sync that has applied an edited object since the edit, and is not yet in the status.
fn new_stray_sync(pause: &Pause, seen: &Sighting) -> Option<StraySync> {
    let (status, comparison) = (&pause.status, &seen.comparison);
    if status.phase == Phase::Pausing {
        return None;
    } else if seen.has_lost_hold {
        return Some(StraySync {
            time: seen.now,
            has_undone: false,
        });
    }
    let was_edited_before = |(object, time): &&(_, Timestamp)| {
        let is_earlier_edit = |write: &NotedWrite| {
            write.object == *object
                && write.is_compared()
                && write.time.as_second() <= time.as_second()
        };
        if pause.writes.are_kept() {
            pause.writes.iter().any(is_earlier_edit)
        } else {
            status.differed_from.is_some() && *time > pause.spec.unlock.from
        }
    };
    let time = comparison
        .synced
        .iter()
        .filter(was_edited_before)
        .map(|(_, time)| *time)
        .max()?;
    let is_git_unchanged = [&status.differed_from, &status.began_at]
        .into_iter()
        .flatten()
        .any(|earlier| *earlier == comparison.fingerprint);
    status
        .stray_sync
        .is_none_or(|known| known.time < time)
        .then_some(StraySync {
            time,
            has_undone: is_git_unchanged,
        })
}

fn while_open(pause: &Pause, status: &PauseStatus, seen: &Sighting) -> PauseStatus {
    let now = seen.now;
    if let Some(sync) = pause.standing_stray_sync(status) {
        return status.enter(status.phase, stray_sync_text(sync), now);
    }
    if status.phase == Phase::Pausing {
        if seen.has_switched {
            return PauseStatus {
                since: now,
                ..status.enter(Phase::Pausing, "the manager is being paused", now)
            };
        } else if seen.is_applying {
            return status.enter(
                Phase::Pausing,
                "the manager is paused, but a sync that began before is still running",
                now,
            );
        } else if seen.holds_anything && now.duration_since(status.since) < SETTLING_TIME {
            return status.clone();
        }
    }
    let mut message = String::from(if seen.holds_anything {
        "the manager is paused until Git has the edits"
    } else {
        "its manager does not sync by itself, or somebody else has paused it; that is left as it is"
    });
    if status.has_ended_a_sync {
        message += "; a sync that was under way was terminated";
    }
    if !status.frozen.is_empty() {
        message = format!("{message}; this also freezes {}", status.frozen);
    }
    PauseStatus {
        began_at: status
            .began_at
            .clone()
            .or_else(|| Some(seen.comparison.fingerprint.clone())),
        ..status.enter(Phase::Holding, &message, now)
    }
}

fn after_the_unlock(pause: &Pause, status: &PauseStatus, seen: &Sighting) -> PauseStatus {
    let (now, comparison) = (seen.now, &seen.comparison);
    // An older comparison may be from before the last edit. Argo CD's times have whole seconds.
    let is_fresh = comparison.time.is_none_or(|time| time > status.since);
    let commit = pause
        .spec
        .resume
        .as_ref()
        .and_then(|word| word.revision.as_ref());
    let cause = match (comparison.likeness, commit) {
        (Likeness::Same, _)
            if is_fresh
                || (status.differed_from.is_some() && status.phase == Phase::Outlasting) =>
        {
            let mut ended = found_same(pause, status, comparison, now);
            ended.publish(&seen.commits);
            return ended;
        }
        (_, Some(commit)) => &format!(
            "the manager has not fetched the commit {commit:.12} yet; once it is merged, run `handsoff lock` with --repo again"
        ),
        (Likeness::Different, None) => {
            "Argo CD finds a difference from Git, so resuming may undo the edits; once Git has them, run `handsoff lock` with --repo"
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

/// Resuming is safe. What became of the edits is less certain.
fn found_same(
    pause: &Pause,
    status: &PauseStatus,
    comparison: &ManagersVerdict,
    now: Timestamp,
) -> PauseStatus {
    let has = |effects: &[WriteEffect]| {
        pause
            .writes
            .iter()
            .any(|write| effects.contains(&write.effect))
    };
    let (outcome, message) = match &status.differed_from {
        _ if has(&[
            WriteEffect::Added,
            WriteEffect::ChangedAndAdded,
            WriteEffect::Created,
        ]) =>
        {
            (
                Outcome::Unknown,
                "Argo CD would undo nothing, but it does not see whether Git has what was added",
            )
        }
        Some(earlier) if *earlier == comparison.fingerprint || status.was_taken_back => {
            (Outcome::Reverted, "the edits were taken back")
        }
        Some(_) if !has(&[WriteEffect::Reverted]) => {
            (Outcome::InGit, "Argo CD finds no difference from Git")
        }
        _ => (Outcome::Unknown, "there is no edit that Argo CD would undo"),
    };
    let revision = (outcome == Outcome::InGit).then(|| comparison.revisions.join(","));
    end(pause, status, outcome, revision, message, now)
}
