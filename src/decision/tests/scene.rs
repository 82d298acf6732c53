//! A small cluster and one request, judged without an API server.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::{Value, json};

use crate::audit::record::DecisionRecord;
use crate::audit::record::guidance::Guidance;
use crate::audit::record::redact::Redaction;
use crate::audit::record::seal::KeyRing;
use crate::decision::message::Message;
use crate::decision::{Edit, Evaluator, Objects};
use crate::gitops::cache::dump::Dump;
use crate::gitops::cache::{Found, Lookups};
use crate::gitops::ownership::Access;
use crate::k8s::admission::Review;
use crate::k8s::object::{LAST_APPLIED, ObjectRef};
use crate::policy::Policy;

/// One Application, `argocd/shop`, and an update of its one member, until a test patches them.
pub struct Scene {
    pub policy: &'static str,
    pub cluster: Vec<Value>,
    pub request: Value,
    /// Kinds that the caller may not read.
    pub hidden: &'static [&'static str],
    pub ring: Option<KeyRing>,
    /// What the core hears whenever it asks.
    pub is_out_of_time: bool,
}

pub struct Heard {
    pub record: DecisionRecord,
    pub warnings: Vec<String>,
    pub denial: String,
    /// For how many objects the caller's access was checked.
    pub access_checks: usize,
}

struct Caller<'a> {
    dump: &'a Dump,
    scene: &'a Scene,
    checked: RefCell<HashSet<ObjectRef>>,
}

impl Lookups for Caller<'_> {
    fn object(&self, object: &ObjectRef, version: &str) -> Found {
        self.dump.object(object, version)
    }

    fn is_out_of_time(&self) -> bool {
        self.scene.is_out_of_time
    }

    fn access(&self, object: &ObjectRef) -> Access {
        self.checked.borrow_mut().insert(object.clone());
        if self.scene.hidden.contains(&&*object.kind) {
            Access::Denied
        } else {
            Access::Allowed
        }
    }
}

impl Scene {
    /// `old` and then `change` are merge patches.
    pub fn new(group: &str, kind: &str, old: &Value, change: &Value) -> Self {
        let mut object = json!({"metadata": {"name": "web", "namespace": "shop"}});
        json_patch::merge(&mut object, old);
        let mut changed = object.clone();
        json_patch::merge(&mut changed, change);
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop", "namespace": "argocd"},
            "spec": {
                "source": {"repoURL": "https://bot:CANARY@git.example.com/platform.git", "path": "apps/shop", "targetRevision": "main"},
                "destination": {"name": "in-cluster", "namespace": "shop"},
                "syncPolicy": {"automated": {"selfHeal": true}},
            },
            "status": {"resources": [{"group": group, "kind": kind, "name": object["metadata"]["name"], "status": "Synced"}]},
        });
        let request = json!({
            "uid": "u", "kind": {"group": group, "kind": kind}, "namespace": "shop", "operation": "UPDATE",
            "userInfo": {"username": "dev"}, "options": {"fieldManager": "kubectl-edit"}, "oldObject": object, "object": changed,
        });
        Self {
            policy: "mode: deny",
            cluster: vec![application],
            request,
            hidden: &[],
            ring: None,
            is_out_of_time: false,
        }
    }

    /// Git declares `spec.replicas`.
    pub fn deployment(change: &Value) -> Self {
        let annotations = json!({LAST_APPLIED: r#"{"spec":{"replicas":2}}"#});
        Self::new(
            "apps",
            "Deployment",
            &json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 2}}),
            change,
        )
    }

    pub fn scaled() -> Self {
        Self::deployment(&json!({"spec": {"replicas": 5}}))
    }

    pub fn manager(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.cluster[0], patch);
        self
    }

    pub fn asked(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.request, patch);
        self
    }

    pub fn under(self, policy: &'static str) -> Self {
        Self { policy, ..self }
    }

    /// The member belongs to a HelmRelease, which a Kustomization defines.
    pub fn in_helm_release(mut self, spec: &Value) -> Self {
        let inventory = |id| json!({"inventory": {"entries": [{"id": id}]}});
        self.cluster = vec![
            json!({
                "apiVersion": "helm.toolkit.fluxcd.io/v2beta2", "kind": "HelmRelease", "spec": spec, "status": inventory("shop_web_apps_Deployment"),
                "metadata": {"name": "web", "namespace": "shop", "annotations": {"config.kubernetes.io/origin": "path: ../base/release.yaml\n"}},
            }),
            json!({
                "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "apps", "namespace": "flux"},
                "spec": {"path": "./apps/prod", "sourceRef": {"kind": "GitRepository", "name": "fleet"}},
                "status": inventory("shop_web_helm.toolkit.fluxcd.io_HelmRelease"),
            }),
            json!({
                "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "fleet", "namespace": "flux"},
                "spec": {"url": "ssh://git@git.example.com/fleet", "ref": {"branch": "main", "tag": "v1"}},
            }),
        ];
        self
    }

    pub fn hear(&self) -> Option<Heard> {
        self.hear_body(&json!({"request": self.request}).to_string())
    }

    pub fn hear_body(&self, body: &str) -> Option<Heard> {
        let policy = Policy::parse(self.policy).unwrap();
        let settings = policy.settings();
        let mut dump = Dump::new(settings.clone());
        dump.add(&json!(self.cluster).to_string()).unwrap();
        let review = Review::new(body.as_bytes()).unwrap();
        let request = review.request().unwrap();
        let objects = Objects::of(&request, review.objects().unwrap());
        let edit = Edit::new(&request, &objects);
        let caller = Caller {
            dump: &dump,
            scene: self,
            checked: RefCell::default(),
        };
        let evaluator = Evaluator {
            cache: &dump.cache,
            policy: &policy,
            settings: &settings,
            lookups: &caller,
            now: "2027-01-01T12:00:00Z".parse().unwrap(),
        };
        let judgement = evaluator.judge(&edit, |_| true)?;
        let decision = judgement.decision;
        let message = Message {
            edit: &edit,
            decision: &decision,
            advice: judgement.advice.as_ref().unwrap(),
            note: &policy.message.note,
        };
        let keep = Redaction {
            values: policy.audit.values,
            ring: self.ring.as_ref(),
        };
        let guidance = Guidance::new(None, &judgement.locations, judgement.forecast.as_ref());
        let record = DecisionRecord::with_guidance(&edit, &decision, guidance, keep);
        Some(Heard {
            record,
            warnings: message.warnings(),
            denial: message.denial(Some("ID")),
            access_checks: caller.checked.take().len(),
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.hear().unwrap().warnings
    }
}
