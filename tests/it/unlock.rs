//! Emergency unlocks, with the chart and two replicas.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::fixtures::{await_denial, install_chart, patched, review, synced, with_one_member};
use crate::testbed::argo::{Argo, CONTROLLER, deployment};
use crate::testbed::flux::config_map;
use crate::testbed::guard::{Guard, of_type};
use crate::testbed::node::{Node, Pod};
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::{Output, until};

fn manifest(spec: &Value) -> String {
    let spec = patched(
        json!({
            "user": TENANT,
            "reason": "INC-1",
            "duration": "10m",
            "object": {"kind": "ConfigMap", "name": "settings"},
        }),
        spec,
    );
    json!({
        "apiVersion": "handsoff.dev/v1alpha1",
        "kind": "Unlock",
        "metadata": {"name": "mine", "namespace": "shop"},
        "spec": spec,
    })
    .to_string()
}

fn apply(plane: &Plane, user: &str, spec: &Value) -> Output {
    plane.pipe(user, "kubectl apply -f -", &manifest(spec))
}

/// Sends a review straight to each replica, as the API server would, with no wait or retry. Both
/// must agree. Returns whether they allow the edit.
#[track_caller]
fn passes(plane: &Plane, pods: &[Pod<'_>], user: &str, namespace: &str, name: &str) -> bool {
    let mut review = review("u", name, &json!({"colour": "red"}));
    review["request"] = patched(
        review["request"].take(),
        &json!({"namespace": namespace, "userInfo": {"username": user}}),
    );
    let answers = pods.iter().map(|pod| {
        let url = format!("https://127.0.0.1:{}/validate", pod.port);
        plane
            .client
            .send("POST", &url, &[], &review.to_string())
            .unwrap()
            .json()["response"]["allowed"]
            == true
    });
    let [first, second] = answers.collect::<Vec<_>>()[..] else {
        panic!("two replicas")
    };
    assert_eq!(first, second);
    first
}

/// The tenant may edit in the namespaces `shop` and `blog`, and the Application `shop` has members
/// in both.
fn cluster() -> Plane {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    plane.ok(
        ADMIN,
        "kubectl create ns blog \
         && kubectl create clusterrolebinding tenants --clusterrole edit --group tenants",
    );
    let members = [
        config_map("shop", "settings"),
        config_map("shop", "other"),
        config_map("blog", "posts"),
    ];
    let cascading = json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}});
    let applications = [
        synced(&plane, "shop", &members, &cascading),
        synced(
            &plane,
            "second",
            &[config_map("shop", "seconds")],
            &json!({}),
        ),
    ];
    plane.apply(
        CONTROLLER,
        &applications
            .map(|application| application.to_string())
            .concat(),
    );
    // With a certificate for 127.0.0.1 too, a test can ask each replica by itself.
    let [certificate, key] = plane.authority.issue("127.0.0.1,handsoff.handsoff.svc");
    plane.sandbox.write("own.crt", &certificate);
    plane.sandbox.write("own.key", &key);
    plane.ok(
        ADMIN,
        "kubectl create ns handsoff \
         && kubectl -n handsoff create secret tls own --cert own.crt --key own.key",
    );
    let certificates =
        json!({"mode": "files", "files": {"secretName": "own", "caBundle": plane.authority.pem()}});
    install_chart(
        &plane,
        &json!({
            "certificates": certificates,
            "webhook": {"failurePolicy": "Ignore"},
            "policy": {"unlock": {"maxDuration": "1h"}},
        }),
    );
    plane
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn an_unlock_opens_one_door_for_one_person_for_a_while() {
    let plane = cluster();
    let pods = Node::start(&plane).run::<2>();
    await_denial(&plane);

    refused_unlocks_open_nothing(&plane, &pods);
    each_scope_opens_only_what_it_covers(&plane, &pods);
    invalid_manifests_are_refused(&plane);
    an_applied_unlock_works_but_cannot_be_prolonged(&plane, &pods);
    a_cascading_delete_needs_a_cluster_unlock(&plane);
    an_unlock_expires_and_is_deleted(&plane, &pods);
    let stream: Vec<_> = pods.into_iter().flat_map(Pod::delete).collect();
    every_unlock_and_edit_is_recorded(&stream);
}

fn unlock(plane: &Plane, user: &str, arguments: &str) -> Output {
    plane.sh(
        user,
        &format!("handsoff unlock {arguments} --reason INC-123"),
    )
}

fn lock(plane: &Plane, user: &str, arguments: &str) -> Output {
    plane.sh(user, &format!("handsoff lock {arguments}"))
}

/// Whether `user` may edit each of the four guarded ConfigMaps.
fn editable(plane: &Plane, pods: &[Pod<'_>], user: &str) -> [bool; 4] {
    [
        ("shop", "settings"),
        ("shop", "other"),
        ("shop", "seconds"),
        ("blog", "posts"),
    ]
    .map(|(namespace, name)| passes(plane, pods, user, namespace, name))
}

/// Also gives the tenant the right to unlock in `shop`, which the later steps need.
fn refused_unlocks_open_nothing(plane: &Plane, pods: &[Pod<'_>]) {
    unlock(plane, TENANT, "cm/settings -n shop")
        .fails(1, "ClusterRole handsoff-unlocker gives that right");
    plane.ok(
        ADMIN,
        "kubectl -n shop create rolebinding unlockers --clusterrole handsoff-unlocker \
         --group tenants",
    );
    unlock(plane, TENANT, "cm/settings -n shop --for 61m").fails(1, "at most 1h");
    unlock(plane, TENANT, &format!("cm/settings -n shop --user {DEV}"))
        .fails(1, "unless you may `grant`");
    unlock(plane, TENANT, "cm/posts -n blog").fails(1, "cannot create");
    unlock(plane, TENANT, "cm/settings -n shop --cluster").fails(1, "cannot create");
    unlock(plane, DEV, "cm/nothing -n shop").fails(1, "ConfigMap shop/nothing not found");
    assert_eq!(editable(plane, pods, TENANT), [false; 4]);
}

fn each_scope_opens_only_what_it_covers(plane: &Plane, pods: &[Pod<'_>]) {
    for (target, within, open) in [
        ("cm/settings -n shop", "", [true, false, false, false]),
        ("ns/shop", "", [true, true, true, false]),
        (
            "application/shop -n argocd --members",
            "--within shop",
            [true, true, false, false],
        ),
    ] {
        let said = unlock(plane, TENANT, &format!("{target} {within}")).ok();
        assert_eq!(
            (editable(plane, pods, TENANT), editable(plane, pods, DEV)),
            (open, [false; 4]),
            "{target}"
        );
        lock(plane, DEV, target).fails(1, "has no unlock");
        plane.ok(TENANT, said.split_once("To end it early: ").unwrap().1);
        assert_eq!(editable(plane, pods, TENANT), [false; 4], "{target}");
    }
    unlock(
        plane,
        DEV,
        &format!("application/shop -n argocd --members --user {TENANT}"),
    )
    .ok();
    assert_eq!(
        (editable(plane, pods, TENANT), editable(plane, pods, DEV)),
        ([true, true, false, true], [false; 4])
    );
    lock(
        plane,
        DEV,
        &format!("application/shop -n argocd --members --user {TENANT}"),
    )
    .ok();
}

fn invalid_manifests_are_refused(plane: &Plane) {
    for (spec, cause) in [
        (json!({"reason": " "}), "spec.reason"),
        (json!({"duration": "0s"}), "must be positive"),
        (json!({"duration": "2h"}), "at most 1h"),
        (json!({"user": DEV}), "unless you may `grant`"),
        (json!({"namespace": "shop"}), "exactly one of"),
        (
            json!({"object": null, "namespace": "blog"}),
            "beyond its own namespace",
        ),
        (
            json!({"object": {"namespace": "blog", "name": "posts"}}),
            "beyond its own namespace",
        ),
    ] {
        apply(plane, TENANT, &spec).fails(1, cause);
    }
}

fn an_applied_unlock_works_but_cannot_be_prolonged(plane: &Plane, pods: &[Pod<'_>]) {
    apply(plane, TENANT, &json!({})).ok();
    apply(plane, ADMIN, &json!({"duration": "20m"})).fails(1, "cannot be changed or extended");
    let warning = plane.sh(
        TENANT,
        "kubectl -n shop patch cm/settings -p '{\"data\":{\"colour\":\"red\"}}'",
    );
    assert!(
        warning.code == 0
            && warning.stderr.contains("Z: INC-1")
            && !warning.stderr.contains("argocd/"),
        "{warning:?}"
    );
    assert!(warning.stderr.contains("ask its owner to pause it"));
    plane.ok(
        ADMIN,
        concat!(
            "kubectl -n shop patch unlock/mine --type merge -p ",
            r#"'{"metadata":{"finalizers":["example.com/hold"]}}'"#
        ),
    );
    lock(plane, TENANT, "cm/settings -n shop").ok();
    assert_eq!(
        editable(plane, pods, TENANT),
        [false; 4],
        "a finalizer keeps nothing open"
    );
}

fn a_cascading_delete_needs_a_cluster_unlock(plane: &Plane) {
    // Deleting the Application would reach into other namespaces, which a namespaced Unlock cannot
    // allow.
    unlock(plane, DEV, "application/shop -n argocd").ok();
    let delete = "kubectl -n argocd delete application/shop";
    let denial = plane.sh(DEV, delete).fails(1, "--cluster");
    let offered = denial
        .lines()
        .find_map(|line| line.trim().strip_prefix("in emergency:"))
        .unwrap();
    plane.ok(DEV, &offered.replace("...", "INC-2"));
    plane
        .sh(DEV, &format!("{delete} --dry-run=server"))
        .fails(0, "would be allowed");
}

fn an_unlock_expires_and_is_deleted(plane: &Plane, pods: &[Pod<'_>]) {
    unlock(plane, TENANT, "cm/other -n shop --for 6s").ok();
    assert!(passes(plane, pods, TENANT, "shop", "other"));
    until("it has ended and is cleared away", || {
        !plane
            .field("unlocks -n shop", ".items[*].spec.duration")
            .contains("6s")
    });
    assert!(!passes(plane, pods, TENANT, "shop", "other"));
}

fn every_unlock_and_edit_is_recorded(stream: &[Value]) {
    let events = |event: &str| {
        of_type(stream.to_vec(), "unlock")
            .iter()
            .filter(|record| record["event"] == event)
            .count()
    };
    assert_eq!(
        ["created", "ended", "expired", "refused"].map(events),
        [8, 5, 1, 5]
    );
    let edits: Vec<_> = stream
        .iter()
        .filter(|record| record["reason"] == "unlocked")
        .collect();
    assert!(
        edits.len() > 10
            && edits.iter().all(|edit| edit["unlock"]["reason"]
                .as_str()
                .unwrap()
                .starts_with("INC-1"))
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_creator_rule_and_the_cap_hold_while_the_webhook_is_down() {
    let plane = cluster();
    plane.ok(
        ADMIN,
        "kubectl -n shop create rolebinding unlockers --clusterrole handsoff-unlocker \
         --group tenants",
    );
    until("the admission policy is in force", || {
        plane
            .pipe(
                TENANT,
                "kubectl create --dry-run=server -f -",
                &manifest(&json!({"user": DEV})),
            )
            .stderr
            .contains("ValidatingAdmissionPolicy")
    });
    apply(&plane, TENANT, &json!({"duration": "900h"})).ok();
    apply(&plane, ADMIN, &json!({"duration": "901h"})).fails(1, "cannot be changed or extended");
    plane.ok(
        ADMIN,
        "kubectl -n shop create rolebinding granters --clusterrole handsoff-unlock-granter \
         --group tenants",
    );
    plane
        .pipe(
            TENANT,
            "kubectl create --dry-run=server -f -",
            &manifest(&json!({"user": DEV})).replace("mine", "theirs"),
        )
        .ok();

    // The replicas may not delete it, so that only the cap can end it.
    plane.ok(
        ADMIN,
        "kubectl get clusterrole handsoff -o json | sed 's/\"delete\"/\"get\"/' \
         | kubectl replace -f -",
    );
    let pods = Node::start(&plane).run::<2>();
    assert!(passes(&plane, &pods, TENANT, "shop", "settings"));
    plane.ok(
        ADMIN,
        "kubectl -n handsoff get cm/handsoff-policy -o json \
         | sed 's/maxDuration: 1h/maxDuration: 2s/' | kubectl replace -f -",
    );
    pods.iter().for_each(Pod::mount_volumes);
    until("both have the shorter cap", || {
        pods.iter()
            .all(|pod| of_type(pod.stream(), "policy").len() == 2)
    });
    // The replicas are asked one after the other, so around the end they may rightly disagree.
    let created = plane.field("unlock/mine -n shop", ".metadata.creationTimestamp");
    let end = created.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(2);
    until("the cap has passed", || Timestamp::now() > end);
    assert!(!passes(&plane, &pods, TENANT, "shop", "settings"));
    assert_eq!(plane.field("unlock/mine -n shop", ".spec.duration"), "900h");
}

/// Every command is one that an earlier command printed.
#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_steps_for_pausing_by_hand_work_under_an_app_of_apps() {
    const EDIT: &str = "kubectl set image deploy/web web=shop/web:1.1 -n shop";
    let plane = Plane::start();
    let argo = Argo::start(&plane);
    let child = argo.application("shop", "shop", &json!({})).to_string();
    argo.commit(&[
        ("apps/root/shop.json", &child),
        ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
    ]);
    argo.deploy("root", "argocd", &json!({}));
    argo.await_synced("shop");
    let guard = Guard::start(&plane, "mode: deny");
    guard.await_members(2);

    let said = plane.ok(DEV, "handsoff unlock deploy/web -n shop --reason INC-123");
    let pause: Vec<_> = said
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .collect();
    assert!(
        said.contains("self-heal will undo") && pause.len() == 2,
        "{said}"
    );
    let warning = plane.sh(DEV, &format!("{EDIT} --dry-run=server")).stderr;
    for command in pause {
        assert!(warning.contains(command), "{warning}");
        plane.ok(DEV, &command.replace("...", "INC-123"));
    }
    plane.sh(DEV, EDIT).fails(0, "stays until it is resumed");
    argo.push("root", &[]);
    let image = ".spec.template.spec.containers[0].image";
    assert_eq!(plane.field("deploy/web -n shop", image), "shop/web:1.1");
    let patch = plane.ok(DEV, "handsoff audit patch guard-audit --object deploy/web -n shop --reason unlocked -o kustomize");
    assert!(
        patch.contains("# Unlocked for: INC-123") && patch.contains("shop/web:1.1"),
        "{patch}"
    );

    plane.ok(DEV, "handsoff lock --all");
    plane.ok(
        DEV,
        "kubectl annotate application/shop -n argocd argocd.argoproj.io/skip-reconcile-",
    );
    argo.refresh("shop");
    plane.await_field("deploy/web -n shop", image, "shop/web:1.0");
}
