use serde_json::{Value, json};

use super::ownership::{Index, ListState, Role, Unreadable};
use super::*;
use crate::k8s::json::Document;

fn read(kind: Kind, object: &Value) -> Manager {
    let settings = Settings {
        local_destinations: vec!["prod".into(), "https://prod.example.com".into()],
        ..Settings::default()
    };
    read_manager(
        kind_of(&kind.named("", "")).unwrap(),
        Document::from_value(object).root(),
        &settings,
    )
}

fn application(patch: &Value) -> Manager {
    let mut object = json!({
        "spec": {"destination": {"server": "https://kubernetes.default.svc/", "namespace": "shop"}},
        "status": {"reconciledAt": "2027-01-01T00:00:00Z", "sync": {"status": "Synced"}},
    });
    json_patch::merge(&mut object, patch);
    read(APPLICATION, &object)
}

fn claims_of(object: &ObjectRef, metadata: &Value) -> Vec<String> {
    let subject = subject(
        object.clone(),
        Document::from_value(metadata).root(),
        &Settings::default(),
    );
    let describe = |claim: &Claim| {
        format!(
            "{} {}{}",
            claim.source,
            claim.manager.qualified_name(),
            if claim.copied { " copied" } else { "" }
        )
    };
    subject.claims.iter().map(describe).collect()
}

#[test]
fn an_applications_list_state() {
    use ListState::{Partial, Recorded, Remote};
    let unreadable = ListState::Unreadable;
    let to = |server: Value, name: Value| json!({"spec": {"destination": {"server": server, "name": name}}});
    let one = json!([{"kind": "Service", "name": "web"}]);
    for (patch, state) in [
        (json!({}), Recorded),
        (to(Value::Null, json!("in-cluster")), Recorded),
        (to(Value::Null, json!("prod")), Recorded),
        (
            to(json!("https://prod.example.com/"), Value::Null),
            Recorded,
        ),
        (
            to(json!("https://kubernetes.default.svc:443"), Value::Null),
            Remote,
        ),
        (
            json!({"status": {"sync": {"comparedTo": {"destination": {"name": "edge"}}}, "resources": [7]}}),
            Remote,
        ),
        (
            to(Value::Null, Value::Null),
            unreadable(Unreadable::NoDestination),
        ),
        (
            json!({"spec": "nonsense", "status": []}),
            unreadable(Unreadable::NoDestination),
        ),
        (
            json!({"status": null}),
            unreadable(Unreadable::NeverReconciled),
        ),
        (
            json!({"status": {"sync": {"status": "Unknown"}}}),
            unreadable(Unreadable::FailedComparison),
        ),
        (
            json!({"status": {"conditions": [{"type": "ComparisonError"}]}}),
            unreadable(Unreadable::FailedComparison),
        ),
        (
            json!({"status": {"conditions": [{"type": "ComparisonError"}], "resources": one}}),
            Recorded,
        ),
        (
            json!({"status": {"sync": {"status": "Unknown"}, "resources": one}}),
            Partial,
        ),
        (
            json!({"status": {"resources": [one[0], {"kind": "Service"}]}}),
            unreadable(Unreadable::BadEntry),
        ),
        (
            json!({"status": {"resources": [{"kind": "Service", "name": "web", "group": 1}]}}),
            unreadable(Unreadable::BadEntry),
        ),
        (
            json!({"status": {"resources": "none"}}),
            unreadable(Unreadable::BadEntry),
        ),
    ] {
        assert_eq!(application(&patch).list.state, state, "{patch}");
    }
}

#[test]
fn an_entry_asks_for_pruning_only_while_git_can_be_read() {
    for (mut entry, sync, role) in [
        (json!({"status": "OutOfSync"}), "OutOfSync", Role::InGit),
        (
            json!({"status": "OutOfSync", "requiresPruning": true}),
            "OutOfSync",
            Role::PruneCandidate,
        ),
        (
            json!({"status": "Unknown", "requiresPruning": true}),
            "OutOfSync",
            Role::InGit,
        ),
        (
            json!({"status": "OutOfSync", "requiresPruning": true}),
            "Unknown",
            Role::InGit,
        ),
        (
            json!({"hook": true, "requiresPruning": true}),
            "Synced",
            Role::Hook,
        ),
        (json!({}), "Synced", Role::Uncompared),
    ] {
        json_patch::merge(&mut entry, &json!({"kind": "Service", "name": "web"}));
        let manager =
            application(&json!({"status": {"sync": {"status": sync}, "resources": [entry]}}));
        assert_eq!(manager.list.entries().next().unwrap().role, role, "{entry}");
    }
}

#[test]
fn flux_inventories() {
    let with = |ids: &[&str]| json!({"status": {"inventory": {"entries": ids.iter().map(|id| json!({"id": id})).collect::<Value>()}}});
    for (object, state) in [
        (json!({}), ListState::Unreadable(Unreadable::NoInventory)),
        (with(&[]), ListState::Recorded),
        (
            with(&["ns_c__ConfigMap", "nonsense"]),
            ListState::Unreadable(Unreadable::BadEntry),
        ),
        (
            with(&["ns___ConfigMap"]),
            ListState::Unreadable(Unreadable::BadEntry),
        ),
        (
            json!({"spec": {"kubeConfig": {"configMapRef": {"name": "edge"}}}}),
            ListState::Remote,
        ),
    ] {
        assert_eq!(
            [KUSTOMIZATION, HELM_RELEASE].map(|kind| read(kind, &object).list.state),
            [state; 2],
            "{object}"
        );
    }
    let rbac = "rbac.authorization.k8s.io";
    for (id, object) in [
        (
            "_system__foo_rbac.authorization.k8s.io_ClusterRole",
            ObjectRef::new(rbac, "ClusterRole", "", "system:foo"),
        ),
        (
            "stray_view_rbac.authorization.k8s.io_ClusterRole",
            ObjectRef::new(rbac, "ClusterRole", "", "view"),
        ),
        (
            "ns_a_b_rbac.authorization.k8s.io_Role",
            ObjectRef::new(rbac, "Role", "ns", "a_b"),
        ),
        (
            "ns_c__ConfigMap",
            ObjectRef::new("", "ConfigMap", "ns", "c"),
        ),
        (
            "_x:y_flowcontrol.apiserver.k8s.io_FlowSchema",
            ObjectRef::new("flowcontrol.apiserver.k8s.io", "FlowSchema", "", "x:y"),
        ),
    ] {
        let mut index = Index::default();
        index.upsert(read(KUSTOMIZATION, &with(&[id])));
        assert_eq!(index.recorders(&object).count(), 1, "{id}");
    }
}

#[test]
fn five_sources_of_claims_in_order() {
    let metadata = json!({
        "labels": {
            "kustomize.toolkit.fluxcd.io/name": "k", "kustomize.toolkit.fluxcd.io/namespace": "flux",
            "helm.toolkit.fluxcd.io/name": "h", "helm.toolkit.fluxcd.io/namespace": "flux",
            "argocd.argoproj.io/instance": "team_app", "app.kubernetes.io/instance": "chart",
        },
        "annotations": {
            "argocd.argoproj.io/tracking-id": "app:/Service:shop/web",
            "meta.helm.sh/release-name": "r", "meta.helm.sh/release-namespace": "shop",
        },
    });
    let web = ObjectRef::new("", "Service", "shop", "web");
    let expected = [
        "flux-helm-labels flux/h",
        "flux-kustomize-labels flux/k",
        "argo-tracking-id app",
        "argo-instance-label team/app",
        "helm-release shop/r",
    ];
    assert_eq!(claims_of(&web, &metadata), expected);
    assert_eq!(
        claims_of(
            &web,
            &json!({"labels": {"helm.toolkit.fluxcd.io/name": "h", "argocd.argoproj.io/instance": "a_b_c"}})
        ),
        [""; 0]
    );
}

fn tracked(object: &ObjectRef, id: &str) -> String {
    claims_of(
        object,
        &json!({"annotations": {"argocd.argoproj.io/tracking-id": id}}),
    )
    .concat()
    .replace("argo-tracking-id ", "")
}

#[test]
fn tracking_ids() {
    let web = ObjectRef::new("apps", "Deployment", "shop", "web");
    for (id, claim) in [
        ("team_app:apps/Deployment:shop/web", "team/app"),
        ("app:apps/Deployment:other/web", "app copied"),
        ("app:apps/deployment:shop/web", "app copied"),
        ("a_b_c:apps/Deployment:shop/web", ""),
        (":apps/Deployment:shop/web", ""),
        ("app:apps/v1/Deployment:shop/web", ""),
        ("app:apps/Deployment:web", ""),
        ("app", ""),
    ] {
        assert_eq!(tracked(&web, id), claim, "{id}");
    }
    assert_eq!(
        tracked(
            &ObjectRef::new("g", "ClusterRole", "", "system:foo"),
            "app:g/ClusterRole:any/system:foo"
        ),
        "app"
    );
    let long = format!("{}-{}", "a".repeat(62), "tail");
    let metadata = json!({"labels": {"argocd.argoproj.io/instance": "a".repeat(62)}, "annotations": {"argocd.argoproj.io/tracking-id": format!("{long}:apps/Deployment:shop/web")}});
    assert_eq!(
        claims_of(&web, &metadata)[1],
        format!("argo-instance-label {long}")
    );
}

#[test]
fn a_random_tracking_id_is_the_objects_own_only_if_it_is_spelled_exactly() {
    let mut random = fastrand::Rng::with_seed(7);
    let web = ObjectRef::new("", "K", "n", "w");
    let mut own = 0;
    for _ in 0..20_000 {
        let mut pieces = vec!["a", ":", "/", "K", ":", "n", "/", "w"];
        for _ in 0..random.u8(..4) {
            let at = random.usize(..pieces.len());
            let piece = random.choice([":", "/", "_", "é", "", "a", " "]).unwrap();
            if random.bool() {
                pieces.insert(at, piece);
            } else {
                pieces[at] = piece;
            }
        }
        let id = pieces.concat();
        let claim = tracked(&web, &id);
        let instance = id
            .strip_suffix(":/K:n/w")
            .filter(|instance| !instance.contains(':'));
        let is_well_formed = instance.is_some_and(|instance| {
            instance.split('_').count() <= 2 && instance.split('_').all(|part| !part.is_empty())
        });
        assert_eq!(
            !claim.is_empty() && !claim.ends_with(" copied"),
            is_well_formed,
            "{id}"
        );
        own += usize::from(is_well_formed);
    }
    assert!((1000..19_000).contains(&own), "the generator is one-sided");
}

#[test]
fn no_shape_of_manager_breaks_a_reader() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let mut junk = || crate::k8s::json::tests::random_value(&mut random, 2);
        let object = json!({
            "spec": {"destination": {"name": "in-cluster"}, "source": junk(), "sources": junk(), "ignoreDifferences": junk(), "ignore": junk()},
            "status": {"resources": junk(), "inventory": {"entries": junk()}, "conditions": junk()},
        });
        for kind in KINDS {
            assert!(read(kind.kind(), &object).list.is_empty(), "{object}");
        }
    }
}

#[test]
fn urls_lose_credentials_and_query() {
    for (url, shown) in [
        (
            "https://git.example.com/a.git",
            "https://git.example.com/a.git",
        ),
        (
            "https://bot:SECRET@git.example.com/a.git?token=SECRET#SECRET",
            "https://git.example.com/a.git",
        ),
        (
            "https://SECRET@git.example.com/a.git",
            "https://git.example.com/a.git",
        ),
        (
            "https://bot:SE/CR@ET@git.example.com/a.git",
            "https://git.example.com/a.git",
        ),
        (
            "https://git.example.com/a.git?user=a@b&token=SECRET",
            "https://git.example.com/a.git",
        ),
        ("https://bot:SECRET?x@git.example.com/a.git", "https://…"),
        (
            "git@git.example.com:team/a.git",
            "git@git.example.com:team/a.git",
        ),
        (
            "ssh://git:SECRET@git.example.com/a.git",
            "ssh://git.example.com/a.git",
        ),
        (
            "oci://registry.example.com/a@sha256:abc",
            "oci://registry.example.com/a@sha256:abc",
        ),
        (
            "oci://bot:SECRET@registry.example.com/a@sha256:abc",
            "oci://registry.example.com/a@sha256:abc",
        ),
    ] {
        assert_eq!(Repository::new(url, "", "").url(), shown);
    }
}
