//! The Events in which Argo CD's API server names the person behind a write. Whoever may create Events could forge one.

use jiff::{SignedDuration, Timestamp};

use super::APPLICATION;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

/// Its field manager, and the source of its Events.
pub(crate) const API_SERVER: &str = "argocd-server";
/// An Event comes right after its write, but times have whole seconds and come from several clocks.
const MAX_DISTANCE: SignedDuration = SignedDuration::from_secs(3);

pub(crate) struct UiEvent {
    application: ObjectRef,
    time: Timestamp,
    user: String,
    message: String,
}

impl UiEvent {
    pub(crate) fn read(event: Node<'_>) -> Option<Self> {
        let is_of_a_write = ["ResourceUpdated", "ResourceDeleted", "ResourceActionRan"]
            .contains(&&*event.get("reason").text());
        let about = event.get("involvedObject");
        let read = Self {
            application: APPLICATION
                .named(&about.get("namespace").text(), &about.get("name").text()),
            time: event.get("lastTimestamp").text().parse().ok()?,
            user: event.at("metadata.annotations.user").to_text(),
            message: event.get("message").to_text(),
        };
        (is_of_a_write
            && event.at("source.component").text() == API_SERVER
            && !read.user.is_empty())
        .then_some(read)
    }

    /// A message has no namespace.
    fn is_about(&self, object: &ObjectRef) -> bool {
        let ObjectRef {
            group, kind, name, ..
        } = object;
        let ends_with = |end: &str| self.message.ends_with(end);
        ends_with(&format!(" resource {group}/{kind} '{name}'"))
            || ends_with(&format!(" resource {group}/{kind}/{name}"))
            || (self.application == *object
                && (ends_with(" updated application spec") || ends_with(" deleted application")))
    }
}

/// The Applications on which the Event of a write to `object` may be.
pub(crate) fn places<'a>(
    object: &'a ObjectRef,
    manager: Option<&'a ObjectRef>,
) -> impl Iterator<Item = &'a ObjectRef> {
    manager
        .filter(|manager| *manager != object)
        .into_iter()
        .chain([object])
        .filter(|place| place.is(APPLICATION) && place.hub.is_empty())
}

/// Who wrote to `object` at `time`. Returns `None` if several people did so at about that time.
pub(crate) fn user_behind<'a>(
    events: &'a [UiEvent],
    object: &ObjectRef,
    time: Timestamp,
) -> Option<&'a str> {
    let mut fitting = events.iter().filter(|event| {
        event.time.duration_since(time).abs() <= MAX_DISTANCE && event.is_about(object)
    });
    let user = &fitting.next()?.user;
    fitting.all(|other| other.user == *user).then_some(user)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::json::Document;

    #[test]
    fn only_the_one_person_who_wrote_that_object_at_that_time_is_named() {
        let event = |user: &str, second: i64, deed: &str| {
            let event = json!({
                "metadata": {"annotations": {"user": user}}, "reason": "ResourceUpdated", "source": {"component": API_SERVER},
                "lastTimestamp": Timestamp::from_second(second).unwrap(), "message": format!("{user} {deed}"),
            });
            UiEvent::read(Document::from_value(&event).root()).unwrap()
        };
        let patched = "patched resource apps/Deployment 'web'";
        let web = ObjectRef::new("apps", "Deployment", "shop", "web");
        for (events, expected) in [
            (
                vec![event("dev", 101, patched), event("ops", 50, patched)],
                Some("dev"),
            ),
            (
                vec![event(
                    "dev",
                    100,
                    "ran action scale on resource apps/Deployment/web",
                )],
                Some("dev"),
            ),
            (
                vec![event("dev", 100, patched), event("ops", 101, patched)],
                None,
            ),
            (
                vec![event(
                    "dev",
                    100,
                    "patched resource apps/Deployment 'other-web'",
                )],
                None,
            ),
            (vec![event("dev", 100, "updated application spec")], None),
        ] {
            assert_eq!(
                user_behind(&events, &web, Timestamp::from_second(100).unwrap()),
                expected
            );
        }
    }
}
