//! Reads the Events of Argo CD's API server.

use jiff::Timestamp;

use super::{Cluster, Query, built_in};
use crate::gitops::argo::ui_events::{self, API_SERVER, UiEvent};
use crate::k8s::api_resources::Scope;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

impl Cluster {
    /// Whom Argo CD names for its API server's write to `object` at `time`, if its Events can be read and are still there.
    pub(crate) async fn argo_user(
        &self,
        object: &ObjectRef,
        manager: Option<&ObjectRef>,
        time: Timestamp,
    ) -> Option<String> {
        let mut events = Vec::new();
        for application in ui_events::places(object, manager) {
            let fields = format!(
                "source={API_SERVER},involvedObject.kind={},involvedObject.name={}",
                application.kind, application.name
            );
            let query = Query {
                namespace: &application.namespace,
                fields: Some(&fields),
                ..Query::default()
            };
            let add = |event: Node<'_>| events.extend(UiEvent::read(event));
            self.list(&built_in("", "Event", Scope::Namespaced), query, add)
                .await
                .ok()?;
        }
        ui_events::user_behind(&events, object, time).map(str::to_owned)
    }
}
