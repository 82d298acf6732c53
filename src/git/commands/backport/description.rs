//! What a branch, a commit and a pull request say of the changes.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Backport, ObjectChange};
use crate::fields::sensitive::credential::is_credential_in;
use crate::git::compare::text::field_of;
use crate::git::place::proof::Wanted;
use crate::git::rendering::Rendering;
use crate::k8s::json::hash::{canonical, sha256};
use crate::text::{count, printable, shortened};

/// How many fields the commit's message lists.
const MAX_LISTED: usize = 30;
const MAX_SHOWN_BYTES: usize = 500;

impl Backport {
    /// It is the same for as long as the same values are wanted in the same branch.
    pub(crate) fn branch_name(&self, base: &str) -> String {
        let all = self.changes.iter().flat_map(ObjectChange::wanted);
        let values: Vec<_> = all
            .map(|wanted| {
                json!([
                    wanted.object,
                    wanted.label,
                    wanted
                        .field
                        .get(wanted.live)
                        .filter(|_| !wanted.field.0.is_empty())
                ])
            })
            .collect();
        let subject = match &self.changes[..] {
            [only] => format!("{}-{}", only.object.kind.to_lowercase(), only.object.name)
                .replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            _ => "edits".into(),
        };
        format!(
            "handsoff/{subject:.60}-{:.10}",
            sha256(&canonical(&json!([base, values])))
        )
    }

    pub(crate) fn tickets(&self, given: Option<&str>) -> Option<String> {
        let known = self
            .changes
            .iter()
            .flat_map(|change| &change.tickets)
            .map(String::as_str);
        let known = Vec::from_iter(known.collect::<BTreeSet<_>>()).join(", ");
        given
            .map(str::to_owned)
            .or(Some(known).filter(|known| !known.is_empty()))
    }

    /// The object, or else how many there are.
    pub(crate) fn subject(&self) -> String {
        match &self.changes[..] {
            [only] => only.object.to_string(),
            several => count(several.len(), "object"),
        }
    }

    pub(crate) fn commit_message(&self, ticket: Option<&str>) -> String {
        let subject = match &self.changes[..] {
            [only] if only.wanted != only.live => format!("Change {}", self.subject()),
            [_] => format!("Backport the change to {}", self.subject()),
            _ => format!("Backport the changes to {}", self.subject()),
        };
        let subject = match self.tickets(ticket) {
            Some(tickets) => format!("{subject} ({tickets})"),
            None => subject,
        };
        let fields = self
            .changes
            .iter()
            .flat_map(ObjectChange::wanted)
            .take(MAX_LISTED);
        let lines: Vec<_> = fields
            .map(|wanted| printable(&format!("- {}", field_of(wanted.label, wanted.object))))
            .collect();
        format!("{}\n\n{}", printable(&subject), lines.join("\n"))
    }
}

/// The lines of a diff for one field. A refusal keeps credentials out of the new value, but not out of the old one.
pub(super) fn rendered_difference(
    wanted: &Wanted<'_>,
    before: &Rendering,
    after: &Rendering,
) -> Vec<String> {
    let line = |sign: char, rendering: &Rendering| {
        let manifest = rendering.get(wanted.object)?;
        Some(match wanted.field.get(manifest)? {
            _ if wanted.field.0.is_empty() => format!("{sign} the object"),
            _ if is_credential_in(wanted.field, manifest) => format!("{sign} ***"),
            value => format!("{sign} {}", shortened(&value.to_string(), MAX_SHOWN_BYTES)),
        })
    };
    let heading = format!("@@ {} @@", field_of(wanted.label, wanted.object));
    [Some(heading), line('-', before), line('+', after)]
        .into_iter()
        .flatten()
        .collect()
}
