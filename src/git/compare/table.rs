//! One short row for each edit, oldest first, so that a review fits one screen.

use jiff::Timestamp;

use super::text::subject;
use super::{Drift, EditState, HandEdit};
use crate::audit::record::attribution::by_argos_word;
use crate::text::table::table;
use crate::text::word;

const NOT_KNOWN: &str = "?";

#[derive(Default)]
pub(crate) struct EditTable(Vec<(Option<Timestamp>, [String; 4])>);

fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_mins().max(0) {
        minutes @ ..120 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}

/// A field is told by its end.
fn short_field(label: &str) -> &str {
    [
        "spec.template.spec.",
        "spec.jobTemplate.spec.template.spec.",
    ]
    .iter()
    .find_map(|start| label.strip_prefix(start))
    .unwrap_or(label)
}

impl EditTable {
    pub(crate) fn add(&mut self, drift: &Drift, edit: &HandEdit) {
        let person = edit
            .argo_user
            .as_deref()
            .map(|user| format!("last {}", by_argos_word(user)))
            .or(edit.user.clone())
            .or(edit.tool.as_ref().map(|tool| format!("({tool})")));
        let fate = match &edit.forecast {
            _ if edit.state == EditState::InGit => word(edit.state),
            Some(forecast) => word(forecast.fate_by_itself()),
            None => NOT_KNOWN.into(),
        };
        let cells = [
            drift.object.to_string(),
            short_field(subject(edit)).into(),
            person.unwrap_or(NOT_KNOWN.into()),
            fate,
        ];
        self.0.push((edit.since, cells));
    }

    /// An edit without a time comes last.
    pub(crate) fn text(mut self, now: Timestamp) -> String {
        self.0
            .sort_by_key(|(since, _)| since.unwrap_or(Timestamp::MAX));
        let rows = self
            .0
            .into_iter()
            .map(|(since, [object, field, person, fate])| {
                [
                    since.map_or(NOT_KNOWN.into(), |since| age(since, now)),
                    object,
                    field,
                    person,
                    fate,
                ]
            });
        table(["AGE", "OBJECT", "FIELD", "BY", "FATE"], rows)
    }
}
