//! Tickets, approval and grants.

use serde_json::{Value, json};

use super::{COLLEAGUE, Installation};
use crate::fixtures::{patched, with_one_member};
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::{Output, eventually, until};

const UNLOCK: &str = "handsoff unlock cm/settings -n shop --reason 'INC-9 the cart is down'";
const GRANTEE: &str = "grantee@example.com";

fn edit(plane: &Plane, user: &str) -> Output {
    plane.sh(
        user,
        &format!(
            r#"kubectl -n shop patch cm/settings -p '{{"data":{{"colour":"{}"}}}}'"#,
            fastrand::u32(..)
        ),
    )
}

fn create(plane: &Plane, user: &str, kind: &str, spec: &Value) -> Output {
    let spec = patched(
        json!({"user": user, "reason": "INC-9", "duration": "10m", "namespace": "shop"}),
        spec,
    );
    let metadata = json!({"generateName": "direct-", "namespace": "shop"});
    let manifest = json!({"apiVersion": "handsoff.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
    plane.pipe(user, "kubectl create -f -", &manifest.to_string())
}

/// Every way round the second person that we know of. `request` is the tenant's, and pending.
fn nothing_gets_round_the_approval(plane: &Plane, request: &str) {
    for user in [TENANT, DEV] {
        create(plane, user, "Unlock", &json!({})).fails(1, "needs approval");
        for kind in ["Unlock", "UnlockRequest"] {
            create(plane, user, kind, &json!({"approvedBy": COLLEAGUE}))
                .fails(1, "is set by `handsoff approve`");
        }
    }
    create(plane, DEV, "ClusterUnlock", &json!({})).fails(1, "needs approval");
    create(plane, DEV, "UnlockRequest", &json!({"user": TENANT})).fails(1, "grantedBy");
    plane
        .sh(TENANT, &format!("handsoff approve {request} -n shop"))
        .fails(1, "a second person must approve");
    plane
        .sh(
            ADMIN,
            &format!("handsoff approve {request} -n shop --as patcher"),
        )
        .fails(1, "needs the verb `approve`");
    let patch = |user, spec: Value| {
        plane.sh(
            user,
            &format!(
                "kubectl -n shop patch unlockrequest/{request} --type merge -p '{}'",
                json!({"spec": spec})
            ),
        )
    };
    patch(TENANT, json!({"approvedBy": COLLEAGUE})).fails(1, "your own user name");
    patch(
        COLLEAGUE,
        json!({"approvedBy": COLLEAGUE, "duration": "3h"}),
    )
    .fails(1, "not changed");
    patch(TENANT, json!({"user": COLLEAGUE, "approvedBy": TENANT})).fails(1, "not changed");
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn an_unlock_needs_a_ticket_and_a_second_person() {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    let terms = json!({"reasonPattern": "^(INC|CHG)-[0-9]+", "approval": {"namespaces": ["sh*"]}});
    let installation = Installation::start(&plane, &json!({"policy": {"unlock": terms}}));
    plane.add_persona(GRANTEE, &json!({"as": GRANTEE, "as-groups": []}));
    plane.ok(ADMIN, &format!(
        "kubectl -n shop create rolebinding approvers --clusterrole handsoff-approver --group tenants \
         && kubectl -n shop create rolebinding grantee --clusterrole edit --user {GRANTEE} \
         && kubectl -n shop create role patcher --verb get,patch --resource unlockrequests \
         && kubectl -n shop create rolebinding patcher --role patcher --user patcher"
    ));
    plane
        .sh(TENANT, "handsoff unlock cm/settings -n shop --reason asdf")
        .fails(1, "must name a ticket");

    let request = plane
        .sh(TENANT, &format!("{UNLOCK} --no-wait -o json"))
        .json();
    assert_eq!(request["kind"], "UnlockRequest");
    let request = request["metadata"]["name"].as_str().unwrap();
    edit(&plane, TENANT).fails(1, "denied");
    // A replica of the first release reads only these two kinds.
    assert_eq!(
        plane.ok(ADMIN, "kubectl get unlocks,clusterunlocks -A -o name"),
        ""
    );
    installation
        .controller
        .await_metric(&plane, "handsoff_unlock_requests_pending 1");
    nothing_gets_round_the_approval(&plane, request);
    each_guard_holds_alone(&plane, request);
    assert!(
        plane
            .ok(TENANT, "handsoff lock cm/settings -n shop")
            .contains("Withdrew")
    );

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| plane.ok(TENANT, UNLOCK));
        let name = eventually("the request is made", || {
            plane.try_field("unlockrequests -n shop", ".items[0].metadata.name")
        });
        plane.ok(COLLEAGUE, &format!("handsoff approve {name} -n shop"));
        let said = waiting.join().unwrap();
        assert!(
            said.contains(&format!("handsoff approve {name} -n shop"))
                && said.contains("Unlocked ConfigMap"),
            "{said}"
        );
    });
    edit(&plane, TENANT).ok();
    a_grantee_can_end_their_own(&plane);
    what_is_approved_is_what_was_shown_and_opens(&plane);
    plane.ok(TENANT, "handsoff lock cm/settings -n shop");
    let row = installation.await_outcome("INC-9", "unknown");
    assert_eq!(
        json!([row["users"], row["approvers"], row["edits"]]),
        json!([[GRANTEE, TENANT], [COLLEAGUE, DEV], 3])
    );
}

/// The admission policies hold without the webhook, and the webhook without them.
fn each_guard_holds_alone(plane: &Plane, request: &str) {
    let approve = r#"'{"spec":{"approvedBy":"nobody"}}'"#;
    let refusal = || {
        plane.sh(DEV, &format!("kubectl -n shop patch unlockrequest/{request} --dry-run=server --type merge -p {approve}")).stderr
    };
    assert!(
        refusal().contains("ValidatingAdmissionPolicy"),
        "the API server asks the policies first"
    );
    let bindings =
        "validatingadmissionpolicybindings handsoff-unlock-creator handsoff-unlock-approver";
    plane.ok(
        ADMIN,
        &format!("kubectl get {bindings} -o json > bindings.json && kubectl delete {bindings}"),
    );
    until("only the webhook is left", || {
        refusal().contains("guard.handsoff.dev")
    });
    nothing_gets_round_the_approval(plane, request);
    plane.ok(ADMIN, "kubectl create -f bindings.json");
    until("the policies are back", || {
        refusal().contains("ValidatingAdmissionPolicy")
    });
}

fn a_grantee_can_end_their_own(plane: &Plane) {
    let request = plane
        .sh(DEV, &format!("{UNLOCK} --user {GRANTEE} --no-wait -o json"))
        .json();
    let approve = format!(
        "handsoff approve {} -n shop",
        request["metadata"]["name"].as_str().unwrap()
    );
    plane
        .sh(DEV, &approve)
        .fails(1, "a second person must approve");
    plane.ok(COLLEAGUE, &approve);
    edit(plane, GRANTEE).ok();
    plane
        .sh(
            GRANTEE,
            &format!("handsoff lock cm/settings -n shop --user {TENANT}"),
        )
        .fails(1, "cannot delete");
    assert!(
        plane
            .ok(GRANTEE, "handsoff lock cm/settings -n shop")
            .contains("Still open")
    );
    edit(plane, GRANTEE).fails(1, "denied");
    edit(plane, TENANT).ok();
}

fn what_is_approved_is_what_was_shown_and_opens(plane: &Plane) {
    let open = plane.field("unlocks -n shop", ".items[0].metadata.name");
    let request = |status: Value| {
        let spec =
            json!({"user": TENANT, "reason": "INC-9", "duration": "10m", "namespace": "shop"});
        let manifest = json!({"apiVersion": "handsoff.dev/v1alpha1", "kind": "UnlockRequest", "metadata": {"name": open, "namespace": "shop"}, "spec": spec, "status": status});
        plane.pipe(TENANT, "kubectl create -f -", &manifest.to_string())
    };
    request(json!({"target": "ConfigMap payments/harmless", "isSeen": true}))
        .fails(1, "only the controller writes its status");
    request(json!({})).ok();
    let approved = plane.sh(
        COLLEAGUE,
        &format!("handsoff approve {open} -n shop -o json"),
    );
    assert!(
        approved
            .stderr
            .contains("asks to edit everything in namespace shop"),
        "{approved:?}"
    );
    let name = approved.json()["unlock"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_ne!(name, open, "another unlock has the request's name");
    assert_eq!(
        plane.field(&format!("unlock/{name} -n shop"), ".spec.namespace"),
        "shop"
    );
    plane.ok(TENANT, "handsoff lock namespace/shop");
}
