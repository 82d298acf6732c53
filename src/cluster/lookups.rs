//! Answers the core's questions to the API server: from memory if possible, else live and under a deadline.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use moka::sync::Cache as TtlCache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{ApiError, Cluster, Query, built_in};
use crate::api::unlock::{self, Unlock};
use crate::gitops::cache::{Cache, Found, Lookups};
use crate::gitops::ownership::Access;
use crate::k8s::admission::User;
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};
use crate::k8s::object::ObjectRef;

const OBJECT_LIFETIME: Duration = Duration::from_secs(10);
const ACCESS_LIFETIME: Duration = Duration::from_mins(1);
const MAX_CACHED_BYTES: u64 = 8 << 20;
const MAX_CONCURRENT_LOOKUPS: usize = 32;
/// The most that one inquiry asks the API server. Whatever else it wants to know stays unknown.
const MAX_QUESTIONS: usize = 96;
/// The objects that all open inquiries hold together. One that does not fit counts as unknown.
const MAX_HELD_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Question {
    /// An object's metadata. The string is the UID or resourceVersion under which the reply is cached.
    Object(ObjectRef, String),
    /// Whether a user may read an object. The numbers are a fingerprint of the user.
    Access(ObjectRef, [u64; 2]),
    /// The unlocks in a namespace. The reply is never cached.
    Unlocks(String),
    /// Whether the user may do a verb to an object. The reply is never cached.
    Right(&'static str, ObjectRef),
}

#[derive(Debug, Clone)]
enum LookupReply {
    Object(Found),
    Access(Access),
    Unlocks(Option<Vec<Unlock>>),
}

impl LookupReply {
    fn estimated_bytes(&self) -> u32 {
        match self {
            Self::Object(Found::Object(object)) => {
                u32::try_from(object.root().raw().len() * 3).unwrap_or(u32::MAX)
            }
            _ => 512,
        }
    }

    /// Whether the look-up failed. Such a reply is not cached, so that the next request tries again.
    fn is_inconclusive(&self) -> bool {
        matches!(
            self,
            Self::Object(Found::Unknown) | Self::Access(Access::Undecided)
        )
    }
}

#[derive(Clone)]
pub(crate) struct LiveLookups {
    cluster: Cluster,
    objects: TtlCache<Question, LookupReply>,
    access: TtlCache<Question, LookupReply>,
    hashers: [RandomState; 2],
    permits: Arc<Semaphore>,
    held_bytes: Arc<Semaphore>,
}

/// The replies that were fetched for one request, over all its rounds.
#[derive(Default)]
pub(crate) struct Inquiry {
    replies: HashMap<Question, LookupReply>,
    room: Vec<OwnedSemaphorePermit>,
    is_closed: bool,
}

impl Inquiry {
    /// Makes the next round the last. What has no reply by then is unknown.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }
}

/// What a round asked and got no reply to.
pub(crate) struct Questions(HashSet<Question>);

/// One run of the core with the replies known so far. It collects the questions that have no reply yet.
pub(crate) struct Round<'a> {
    lookups: &'a LiveLookups,
    user: &'a User,
    inquiry: &'a Inquiry,
    open: RefCell<HashSet<Question>>,
    /// The last access check, kept because the advice asks about the same manager several times.
    last_access: RefCell<Option<(ObjectRef, Access)>>,
}

impl Round<'_> {
    /// Whether the result so far is final. Questions that follow from a result are only worth asking then.
    pub(crate) fn is_settled(&self) -> bool {
        self.open.borrow().is_empty()
    }

    pub(crate) fn into_questions(self) -> Questions {
        Questions(self.open.into_inner())
    }

    /// Whether the user may do `verb` to `object` at this moment.
    pub(crate) fn right(&self, verb: &'static str, object: &ObjectRef) -> Access {
        match self.ask(Question::Right(verb, object.clone())) {
            Some(LookupReply::Access(access)) => access,
            _ => Access::Undecided,
        }
    }

    fn ask(&self, question: Question) -> Option<LookupReply> {
        let reply = self
            .inquiry
            .replies
            .get(&question)
            .cloned()
            .or_else(|| self.lookups.cache_for(&question)?.get(&question));
        let mut open = self.open.borrow_mut();
        let may_ask =
            !self.inquiry.is_closed && self.inquiry.replies.len() + open.len() < MAX_QUESTIONS;
        if reply.is_none() && may_ask {
            open.insert(question);
        }
        reply
    }
}

impl Lookups for Round<'_> {
    fn object(&self, object: &ObjectRef, version: &str) -> Found {
        match self.ask(Question::Object(object.clone(), version.into())) {
            Some(LookupReply::Object(found)) => found,
            _ => Found::Unknown,
        }
    }

    fn access(&self, object: &ObjectRef) -> Access {
        if let Some((last, access)) = &*self.last_access.borrow()
            && last == object
        {
            return *access;
        }
        let user = self
            .lookups
            .hashers
            .each_ref()
            .map(|hasher| hasher.hash_one(self.user));
        let access = match self.ask(Question::Access(object.clone(), user)) {
            Some(LookupReply::Access(access)) => access,
            _ => Access::Undecided,
        };
        self.last_access.replace(Some((object.clone(), access)));
        access
    }

    fn unlocks(&self, namespace: &str) -> Option<Vec<Unlock>> {
        match self.ask(Question::Unlocks(namespace.into())) {
            Some(LookupReply::Unlocks(unlocks)) => unlocks,
            _ => None,
        }
    }
}

fn reply_cache(lifetime: Duration) -> TtlCache<Question, LookupReply> {
    TtlCache::builder()
        .time_to_live(lifetime)
        .weigher(|_, reply: &LookupReply| reply.estimated_bytes())
        .max_capacity(MAX_CACHED_BYTES)
        .build()
}

impl LiveLookups {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            objects: reply_cache(OBJECT_LIFETIME),
            access: reply_cache(ACCESS_LIFETIME),
            hashers: [RandomState::new(), RandomState::new()],
            permits: Arc::new(Semaphore::new(MAX_CONCURRENT_LOOKUPS)),
            held_bytes: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
        }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    fn cache_for(&self, question: &Question) -> Option<&TtlCache<Question, LookupReply>> {
        match question {
            Question::Object(..) => Some(&self.objects),
            Question::Access(..) => Some(&self.access),
            Question::Unlocks(_) | Question::Right(..) => None,
        }
    }

    /// Runs `core` until it asks nothing new, or until the deadline leaves the rest unknown.
    pub(crate) async fn settle<W: Deref<Target = Cache>, T>(
        &self,
        cache: impl Fn() -> W,
        user: &User,
        deadline: Instant,
        core: impl Fn(&Cache, &Round<'_>) -> T,
    ) -> T {
        let mut inquiry = Inquiry::default();
        loop {
            let (questions, catalog) = {
                // The cache may be a lock guard, which must be dropped before the await below.
                let cache = cache();
                let round = self.round(&inquiry, user);
                let result = core(&cache, &round);
                if round.is_settled() {
                    return result;
                }
                (round.into_questions(), Arc::clone(&cache.catalog))
            };
            self.answer(&mut inquiry, questions, user, &catalog, deadline)
                .await;
        }
    }

    pub(crate) fn round<'a>(&'a self, inquiry: &'a Inquiry, user: &'a User) -> Round<'a> {
        Round {
            lookups: self,
            user,
            inquiry,
            open: RefCell::default(),
            last_access: RefCell::default(),
        }
    }

    /// Fetches the replies to `questions` into `inquiry`, and closes it if the deadline comes first.
    pub(crate) async fn answer(
        &self,
        inquiry: &mut Inquiry,
        questions: Questions,
        user: &User,
        catalog: &Catalog,
        deadline: Instant,
    ) {
        let mut fetches: futures::stream::FuturesUnordered<_> = questions
            .0
            .into_iter()
            .map(|question| self.fetch(question, user, catalog))
            .collect();
        let gather = async {
            while let Some((question, reply)) = fetches.next().await {
                self.hold(inquiry, question, reply);
            }
        };
        if tokio::time::timeout_at(deadline, gather).await.is_err() {
            inquiry.close();
        }
    }

    fn hold(&self, inquiry: &mut Inquiry, question: Question, mut reply: LookupReply) {
        if let LookupReply::Object(Found::Object(_)) = reply {
            match Arc::clone(&self.held_bytes).try_acquire_many_owned(reply.estimated_bytes()) {
                Ok(room) => inquiry.room.push(room),
                Err(_) => reply = LookupReply::Object(Found::Unknown),
            }
        }
        inquiry.replies.insert(question, reply);
    }

    async fn fetch(
        &self,
        question: Question,
        user: &User,
        catalog: &Catalog,
    ) -> (Question, LookupReply) {
        let _permit = self.permits.acquire().await;
        let api_of = |object: &ObjectRef| catalog.find(&object.group, &object.kind);
        let reply = match &question {
            Question::Object(object, _) => {
                LookupReply::Object(self.find(api_of(object), object).await)
            }
            Question::Access(object, _) => {
                LookupReply::Access(self.check("get", api_of(object), object, user).await)
            }
            Question::Right(verb, object) => {
                LookupReply::Access(self.check(verb, api_of(object), object, user).await)
            }
            Question::Unlocks(namespace) => {
                LookupReply::Unlocks(self.unlocks(catalog, namespace).await)
            }
        };
        if !reply.is_inconclusive()
            && let Some(cache) = self.cache_for(&question)
        {
            cache.insert(question.clone(), reply.clone());
        }
        (question, reply)
    }

    async fn unlocks(&self, catalog: &Catalog, namespace: &str) -> Option<Vec<Unlock>> {
        let api = catalog.get(unlock::kind_in(namespace))?;
        let mut unlocks = Vec::new();
        let query = Query {
            namespace,
            ..Query::default()
        };
        self.cluster
            .list(api, query, |object| unlocks.push(Unlock::read(object)))
            .await
            .ok()?;
        Some(unlocks)
    }

    async fn find(&self, api: Option<&ApiKind>, object: &ObjectRef) -> Found {
        let Some(api) = api else {
            return Found::Unknown;
        };
        match self
            .cluster
            .get_metadata(api, &object.namespace, &object.name)
            .await
        {
            Ok(metadata) => Found::Object(Arc::new(metadata)),
            Err(ApiError::NotFound(_)) => Found::Absent,
            Err(ApiError::Forbidden(_)) => Found::Forbidden,
            Err(_) => Found::Unknown,
        }
    }

    async fn check(
        &self,
        verb: &str,
        api: Option<&ApiKind>,
        object: &ObjectRef,
        user: &User,
    ) -> Access {
        let resource = match api {
            Some(api) => api.plural.clone(),
            // Discovery does not know the kind, so its plural is guessed.
            None => built_in("", &object.kind, Scope::Namespaced).plural,
        };
        match self.cluster.permits(user, verb, &resource, object).await {
            Ok(true) => Access::Allowed,
            Ok(false) => Access::Denied,
            Err(_) => Access::Undecided,
        }
    }
}
