//! Notes who writes the policy's ConfigMap. Only admission sees that, and the record is made when the policy comes into force.

use super::Webhook;
use crate::k8s::admission::Review;
use crate::watches::policy_map::digest_in;

impl Webhook {
    /// `head` is the review's beginning, and `answer` is ours.
    pub(super) fn note_policy_write(&self, head: &[u8], body: &[u8], answer: &[u8]) -> Option<()> {
        let (namespace, name) = self.policy_map.as_ref()?;
        memchr::memmem::find(head, name.as_bytes())?;
        memchr::memmem::find(answer, br#""allowed":true"#)?;
        let review = Review::new(body).ok()?;
        let (request, [_, new]) = (review.request().ok()?, review.objects().ok()?);
        let is_the_map = request.kind.group.is_empty()
            && request.kind.kind == "ConfigMap"
            && request.namespace == *namespace
            && request.name == *name;
        (is_the_map && !request.is_dry_run()).then(|| {
            self.policy
                .expect(digest_in(new), &request.user_info.username);
        })
    }
}
