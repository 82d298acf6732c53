//! The outcomes of `audit verify`, `replay` and `patch` as text.

use serde_json::json;

use super::table::table;
use super::{count, printable, word};
use crate::auditor::patch::{Part, Patch};
use crate::auditor::replay::{Doubt, Replay};
use crate::auditor::verify::{Finding, Integrity, Standing};
use crate::policy::Verdict;

pub fn standing(integrity: &Integrity) -> &'static str {
    match integrity.verdict {
        Standing::Complete => "Complete: no tampering, signed to the end, and nothing is missing.",
        Standing::Intact => "Intact: no sign of tampering, but not proven complete.",
        Standing::Tampered => "Tampered: this is not the stream as it was written.",
    }
}

pub fn extent(integrity: &Integrity) -> String {
    let Integrity { records, streams, checkpoints, signatures, repeats, .. } = integrity;
    let period = integrity.from.zip(integrity.to).map(|(from, to)| format!(", from {from:.0} to {to:.0}"));
    format!(
        "{records} records in {}{}. Checkpoints: {checkpoints}, with {signatures} signatures checked. Repeated lines: {repeats}.",
        count(*streams, "stream"),
        period.unwrap_or_default()
    )
}

pub fn when(finding: &Finding) -> String {
    match (finding.from, finding.to) {
        (Some(from), Some(to)) => {
            let length = jiff::SignedDuration::from_secs(to.duration_since(from).as_secs().max(1));
            format!("{from:.0} for {}", crate::policy::Span(length))
        }
        (Some(from), None) => format!("{from:.0}"),
        _ => String::new(),
    }
}

pub fn integrity(integrity: &Integrity) -> String {
    let mut text = format!("{}\n{}\n", standing(integrity), extent(integrity));
    if !integrity.findings.is_empty() {
        let row =
            |finding: &Finding| [word(finding.sort), finding.stream.clone(), when(finding), finding.message.clone()];
        text.extend(["\n", &table(["FINDING", "STREAM", "WHEN", "WHAT"], integrity.findings.iter().map(row))]);
    }
    text.extend((integrity.unlisted() > 0).then(|| format!("... and {} more\n", integrity.unlisted())));
    text
}

fn doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NamespaceLabels => "a rule selects by namespace labels, which records do not hold",
        Doubt::OtherObjects => "the mode depends on other objects that the write would reach",
        Doubt::SeveralManagers => "a rule selects by manager, and the object had no single one",
        Doubt::IgnoreRules => "it depends on ignore rules that need the whole object, or on the manager's",
        Doubt::DeclaredFields => "the actor would be automation, and what Git declares is not recorded",
        Doubt::Groups => "the policy names groups, and the record holds only some of the user's",
        Doubt::Error => "the write was never judged, because of an internal error",
    }
}

pub fn replay(replay: &Replay) -> String {
    const ACTIONS: [Verdict; 4] = [Verdict::Allow, Verdict::Audit, Verdict::Warn, Verdict::Deny];
    let unjudged: u64 = replay.unjudged.values().map(|unjudged| unjudged.records).sum();
    let matrix = replay.actions.iter().map(|(then, now)| {
        let [allow, audit, warn, deny] = ACTIONS.map(|action| now.get(&action).unwrap_or(&0).to_string());
        [word(then), allow, audit, warn, deny]
    });
    let mut blocked: Vec<_> = replay.blocked.iter().collect();
    blocked.sort_by_key(|(_, blocked)| std::cmp::Reverse((blocked.newly, blocked.decisions)));
    let blocked = blocked.into_iter().map(|(user, blocked)| {
        [user.clone(), blocked.decisions.to_string(), blocked.newly.to_string(), blocked.objects.join(", ")]
    });
    let doubts = replay.unjudged.iter().map(|(why, records)| {
        [records.records.to_string(), doubt(*why).into(), records.ids.first().cloned().unwrap_or_default()]
    });
    let sections = [
        Some(format!(
            "Judged {} of {} records. Writes that passed unrecorded are not among them.\n",
            replay.records - unjudged,
            replay.records
        )),
        Some(table(["WAS", "WOULD ALLOW", "WOULD AUDIT", "WOULD WARN", "WOULD DENY"], matrix)),
        Some(if replay.blocked.is_empty() && unjudged > 0 {
            "Whom it would have blocked depends on the records that cannot be judged.\n".into()
        } else if replay.blocked.is_empty() {
            "It would have blocked nobody.\n".into()
        } else {
            table(["WOULD BLOCK", "DECISIONS", "NEWLY", "SUCH AS"], blocked)
        }),
        (unjudged > 0).then(|| table(["CANNOT JUDGE", "BECAUSE", "SUCH AS"], doubts)),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// Where a patch belongs and why it was made.
pub fn patch_notes(patch: &Patch) -> Vec<String> {
    let place = patch.place.as_ref().map_or("its manifest in Git", String::as_str);
    let heading = format!("{} of {}, for {place}", count(patch.edits.len(), "hand edit"), patch.object);
    let reasons = patch.reasons.iter().map(|reason| format!("Unlocked for: {reason}"));
    std::iter::once(heading).chain(reasons).map(|line| printable(&line)).collect()
}

/// kustomize cannot read a block scalar that begins with a tab.
fn yaml(value: &serde_json::Value) -> Result<String, serde_saphyr::ser::Error> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
}

/// To be added to a `kustomization.yaml`.
pub fn kustomize_patch(patch: &Patch) -> Result<String, serde_saphyr::ser::Error> {
    let object = &patch.object;
    let target = json!({"group": object.group, "kind": object.kind, "name": object.name});
    let mut text: String = patch_notes(patch).iter().flat_map(|note| ["# ", note, "\n"]).collect();
    text += "patches:\n";
    for part in patch.parts() {
        let body = match part {
            Part::Merge(merge) => yaml(&merge)?,
            Part::Operations(operations) => yaml(&operations.into())?,
        };
        text.extend(["  - target: ", &target.to_string(), "\n    patch: |\n"]);
        text.extend(body.lines().flat_map(|line| ["      ", line, "\n"]));
    }
    Ok(text)
}
