//! Admission of unlocks, requests and pauses.

use jiff::Timestamp;

use super::Webhook;
use super::review::Context;
use crate::api::unlock::Resource;
use crate::audit::record::Body;
use crate::decision::Edit;
use crate::incident::admission::Admission;
use crate::k8s::admission::Response;
use crate::text::printable;

impl Webhook {
    /// Returns `None` if another round is needed.
    pub(super) fn admit_unlock<'a>(
        &self,
        resource: Resource,
        edit: &Edit<'a>,
        context: &Context<'_>,
    ) -> Option<Response<'a>> {
        let request = edit.request;
        let admission = Admission {
            edit,
            policy: &context.loaded.policy.unlock,
            is_by_controller: request.user_info.username == self.controller,
            right: &|verb, object| context.round.right(verb, object),
            now: Timestamp::now(),
        };
        let ruling = admission.rule(resource);
        if !context.is_final() {
            return None;
        }
        if let Some(record) = ruling.record.filter(|_| !request.is_dry_run()) {
            self.journal.append(Body::Unlock(Box::new(record)));
        }
        Some(match ruling.refusal {
            None => Response::allow(&request.uid),
            Some(cause) => {
                let message = format!(
                    "this {} is refused: {}",
                    request.kind.kind,
                    printable(&cause)
                );
                Response::deny(&request.uid, message)
            }
        })
    }
}
