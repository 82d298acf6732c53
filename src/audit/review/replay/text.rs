//! The output of `audit replay`.

use super::{Doubt, Replay};
use crate::policy::Verdict;
use crate::text::table::table;
use crate::text::word;

fn explain(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NamespaceLabels => "a rule selects by namespace labels, which records do not hold",
        Doubt::OtherObjects => "the mode depends on other objects that the write would reach",
        Doubt::SeveralManagers => "a rule selects by manager, and the object had no single one",
        Doubt::IgnoreRules => {
            "it depends on paths that need the whole object, or on the manager's ignore rules"
        }
        Doubt::DeclaredFields => {
            "the actor would be automation, and what Git declares is not recorded"
        }
        Doubt::Groups => "the policy names groups, and the record holds only some of the user's",
        Doubt::Credential => {
            "it depends on the kind of a service account's token and its use, which the record leaves open"
        }
        Doubt::Operations => "it passed as an operation that this policy does not have",
        Doubt::Error => "the write was never judged, because of an internal error",
    }
}

pub(crate) fn replay(replay: &Replay) -> String {
    let unjudged: u64 = replay
        .unjudged
        .values()
        .map(|unjudged| unjudged.records)
        .sum();
    let heading = format!(
        "Judged {} of {} records. Writes that passed unrecorded are not among them.\n",
        replay.records - unjudged,
        replay.records
    );
    let blocked = if !replay.blocked.is_empty() {
        blocked_table(replay)
    } else if unjudged > 0 {
        "Whom it would have blocked depends on the records that cannot be judged.\n".into()
    } else {
        "It would have blocked nobody.\n".into()
    };
    let mut sections = vec![heading, actions_table(replay), blocked];
    if unjudged > 0 {
        sections.push(unjudged_table(replay));
    }
    sections.join("\n")
}

fn actions_table(replay: &Replay) -> String {
    let rows = replay.actions.iter().map(|(recorded, replayed)| {
        let count = |action| replayed.get(&action).unwrap_or(&0).to_string();
        [
            word(recorded),
            count(Verdict::Allow),
            count(Verdict::Audit),
            count(Verdict::Warn),
            count(Verdict::Deny),
        ]
    });
    let header = [
        "WAS",
        "WOULD ALLOW",
        "WOULD AUDIT",
        "WOULD WARN",
        "WOULD DENY",
    ];
    table(header, rows)
}

fn blocked_table(replay: &Replay) -> String {
    let mut users: Vec<_> = replay.blocked.iter().collect();
    users.sort_by_key(|(_, blocked)| std::cmp::Reverse((blocked.newly, blocked.decisions)));
    let rows = users.into_iter().map(|(user, blocked)| {
        [
            user.clone(),
            blocked.decisions.to_string(),
            blocked.newly.to_string(),
            blocked.objects.join(", "),
        ]
    });
    table(["WOULD BLOCK", "DECISIONS", "NEWLY", "SUCH AS"], rows)
}

fn unjudged_table(replay: &Replay) -> String {
    let rows = replay.unjudged.iter().map(|(&doubt, unjudged)| {
        [
            unjudged.records.to_string(),
            explain(doubt).into(),
            unjudged.ids.first().cloned().unwrap_or_default(),
        ]
    });
    table(["CANNOT JUDGE", "BECAUSE", "SUCH AS"], rows)
}
