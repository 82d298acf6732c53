//! Real kubectl and the flux CLI against a real control plane in deny mode.
//!
//! The managers' statuses are written here, so that each stays in the state that a row needs.
//! `argo.rs` has the real controller.

use serde_json::json;

use crate::decision::table::check;
use crate::fixtures::scenario_cluster;
use crate::testbed::guard::Guard;
use crate::testbed::plane::{ADMIN, Plane};
use crate::testbed::sandbox::until;

const POLICY: &str = "
mode: deny
rules: [{namespaceSelector: {matchLabels: {env: sandbox}}, mode: 'off'}]
actors: {exempt: ['*:shop:rescue']}
ignore: [{kinds: [ConfigMap], paths: [/data/scratch]}]
flux: {defaultServiceAccount: deployer}
message: {note: 'Runbook: https://wiki.example.com/gitops'}
";

const HAND_EDITS: &str = r#"
    dev | deny managed | KUBE_EDITOR="sed -i s/blue/red/" kubectl edit cm/settings 2>&1 | sed 's/.*is invalid//' >&2 => data.colour
    dev | deny managed | kubectl patch cm/settings -p '{"data":{"colour":"red"}}' => Error from server (Forbidden)
    dev | deny managed | kubectl apply -f web.json => spec.replicas
    dev | deny managed | kubectl apply --server-side --force-conflicts -f web.json
    dev | deny managed | kubectl create cm settings --from-literal a=b --dry-run=client -o yaml | kubectl apply --server-side -f -
    dev | deny managed | kubectl replace -f web.json
    dev | deny managed | kubectl replace --force -f web.json
    dev | deny managed | kubectl set env deploy/web -c main DEBUG=CANARY => containers[main].env[DEBUG]
    dev | deny managed | kubectl set image deploy/web main=app:9 => https://git.example.com/platform.git, apps/shop (main)
    dev | deny managed | kubectl label deploy/web a=b => Runbook: https://wiki.example.com/gitops
    dev | deny managed | kubectl annotate clusterrole/shop:reader a=b
    dev | deny managed | kubectl rollout undo deploy/web
    dev | deny managed | kubectl scale deploy/web --replicas 0 => self-heal will undo this edit
    dev | deny managed | kubectl scale widget/w --replicas 3
    dev | deny managed | kubectl patch pod/solo --subresource resize -p '{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"20m"}}}]}}'
    dev | deny managed | kubectl debug pod/solo --image shell --profile general
    dev | deny managed | kubectl patch deploy/web --subresource status --type merge -p '{"metadata":{"annotations":{"a":"b"}}}'
    dev | deny managed | kubectl delete deploy/web => self-heal will recreate it
    dev | deny managed | kubectl delete pod/solo
    dev | deny managed | kubectl delete --raw '/api/v1/namespaces/shop/configmaps?labelSelector=batch' => ConfigMap shop/settings
    dev | deny managed | kubectl create cm missing
    dev | deny managed | kubectl create secret generic key --from-literal key=CANARY-new --dry-run=client -o yaml | kubectl apply -f - 2>&1 | grep -v 'Q0FOQVJZ' >&2 => data.key
    dev | deny managed | kubectl patch cm/large --patch-file large.json
    dev | deny managed | kubectl patch widget/w --type merge --patch-file deep.json
    dev | deny managed | kubectl patch cm/fluxed -p '{"data":{"colour":"red"}}' => https://git.example.com/fleet.git, apps/apps (main)
    dev | deny managed | kubectl label cm/charted a=b => the values of HelmRelease shop/chart
    dev | dry warn | kubectl label deploy/web a=b --dry-run=server => The real write would be denied
    dev | deny suspended | kubectl label cm/frozen a=b => stays until it is resumed
    # What lies above guarded objects
    dev | deny contains-managed | kubectl delete ns shop => Argo CD Application argocd/shop (
    dev | deny contains-managed | kubectl delete crd widgets.example.com => 1 object managed by Argo CD Application argocd/shop
    dev | deny contains-managed | kubectl delete crd kustomizations.kustomize.toolkit.fluxcd.io
    dev | deny contains-managed | kubectl delete application/shop -n argocd
    dev | deny contains-managed | kubectl delete hr/chart => 2 objects managed by Flux HelmRelease shop/chart
    dev | deny contains-managed | flux delete kustomization apps --silent => deletes 4 objects
    # Ways round the guard
    dev | deny managed | kubectl annotate deploy/web argocd.argoproj.io/tracking-id-
    dev | deny managed | kubectl label cm/fluxed kustomize.toolkit.fluxcd.io/name-
    dev | deny managed | kubectl annotate cm/fluxed kustomize.toolkit.fluxcd.io/reconcile=disabled
    dev | deny managed | kubectl annotate application/shop -n argocd argocd.argoproj.io/skip-reconcile=true
    dev | warn forged-claim | kubectl annotate cm/free argocd.argoproj.io/tracking-id=shop:/ConfigMap:shop/free => may prune it
    dev | deny member-list | kubectl patch application/root -n argocd --type merge -p '{"status":{"resources":[]}}'
    dev | deny member-list | kubectl patch application/root -n argocd --type merge -p '{"status":{"sync":{"comparedTo":{"destination":{"name":"x"}}}}}'
    dev | deny member-list | kubectl patch ks/apps -n flux-system --subresource status --type merge -p '{"status":{"inventory":null}}'
    dev | deny member-list | kubectl get application/shop -n argocd -o json | sed 's/"namespace": "argocd"/"namespace": "shop"/' | kubectl create -f - => leave out its status
    dev | deny lowers-mode | kubectl label ns shop env=sandbox
    dev | deny lowers-mode | kubectl patch ns shop --subresource status -p '{"metadata":{"labels":{"env":"sandbox"}}}'
    dev | deny foreign-sync | kubectl patch application/root -n argocd --type merge -p '{"operation":{"sync":{"manifests":["CANARY"]}}}'
    dev | deny foreign-sync | kubectl patch application/shop -n argocd --type merge -p '{"operation":{"sync":{"source":{"repoURL":"mine"}}}}'
    argocd-server | deny managed | kubectl -n shop label deploy/web a=b --field-manager argocd-server
    dev | deny managed | kubectl patch deploy/web -p '{"spec":{"replicas":7,"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"x"}}}}}'
    dev | deny managed | kubectl patch deploy/tuned -p '{"spec":{"replicas":7,"revisionHistoryLimit":3}}'
    dev | deny managed | kubectl patch ks/child -n flux-system --type merge -p '{"spec":{"suspend":true,"path":"x"}}'
    dev | deny managed | kubectl set image deploy/tuned main=app:9
    dev | deny managed | kubectl set image deploy/tuned main=app:9 --field-manager tuner
    dev | deny managed | kubectl label deploy/web a=b --field-manager argocd-controller
    dev | deny managed | kubectl label deploy/web a=b --as system:serviceaccount:argocd:argocd-application-controller --field-manager argocd-controller
    dev | deny managed | kubectl delete deploy/web --as system:serviceaccount:kube-system:generic-garbage-collector
    dev | deny managed | kubectl label cm/tenants a=b --as system:serviceaccount:shop:reconciler
    script | deny managed | kubectl label deploy/web a=b
    admin | deny managed | kubectl -n shop label deploy/web a=b
    tenant | deny managed | kubectl -n shop label cm/settings a=b 2>&1 | tee /dev/stderr | grep -q -e argocd/ -e example.com/platform && exit 0; exit 1 => managed by Argo CD Application shop.
    # Git is down
    dev | deny managed | kubectl label cm/dark a=b
    dev | deny managed | kubectl delete cm/dark
    # Doubtful ownership warns
    dev | warn shared | kubectl label cm/both a=b => both Argo CD Application argocd/second and Argo CD Application argocd/shop
    dev | warn disagree | kubectl label cm/disputed a=b => says that it belongs to Argo CD Application other
    dev | warn claimed | kubectl label cm/orphan a=b
    dev | warn uninventoried | kubectl label cm/unlisted a=b
    dev | warn opted-out | kubectl label cm/loose a=b
    dev | warn inherited | kubectl label $(kubectl get pod -l app=tuned -o name | head -1) a=b => belongs to Deployment shop/tuned
    operator | warn automation | kubectl patch cm/settings -p '{"data":{"colour":"green"}}' --field-manager operator
    operator | warn automation | kubectl label cm/settings by=job
"#;

const LEGITIMATE_WRITES: &str = r#"
    # The managers
    argocd-application-controller | allow | kubectl -n shop patch cm/settings -p '{"data":{"colour":"blue"}}' --dry-run=server
    argocd-application-controller | allow | kubectl -n shop patch cm/settings -p '{"data":{"colour":"blue"}}'
    kustomize-controller | allow | kubectl -n shop delete cm/grandchild
    dev | allow | kubectl label cm/tenants a=b --as system:serviceaccount:shop:reconciler --field-manager kustomize-controller
    dev | allow | kubectl delete cm/pruned --as system:serviceaccount:shop:reconciler
    dev | allow | kubectl label --overwrite cm/handed kustomize.toolkit.fluxcd.io/name=tenant kustomize.toolkit.fluxcd.io/namespace=shop --as system:serviceaccount:shop:reconciler --field-manager kustomize-controller
    dev | allow | kubectl patch cm/plain -p '{"data":{"colour":"red"}}' --as system:serviceaccount:shop:deployer --field-manager kustomize-controller
    dev | allow | kubectl patch cm/teams -p '{"data":{"colour":"red"}}' --as system:serviceaccount:shop:syncer --field-manager argocd-controller
    dev | warn automation | kubectl patch cm/fluxed -p '{"data":{"colour":"red"}}' --as system:serviceaccount:shop:syncer --field-manager argocd-controller
    # Controllers
    horizontal-pod-autoscaler | allow | S=/apis/apps/v1/namespaces/shop/deployments/web/scale; kubectl get --raw $S | sed 's/"replicas":2/"replicas":3/' | kubectl replace --raw $S -f -
    operator | audit automation | kubectl scale deploy/web --replicas 4
    operator | audit reverted | kubectl scale deploy/web --replicas 2
    operator | warn automation | kubectl annotate deploy/web by=agent --field-manager kubernetes-mcp-server
    operator | allow | kubectl patch deploy/web --field-manager operator -p '{"metadata":{"finalizers":["example.com/mine"],"annotations":{"mine":"1"}}}'
    operator | allow | kubectl patch deploy/web --field-manager operator --type merge -p '{"metadata":{"finalizers":null}}'
    operator | allow | kubectl patch cm/charted --field-manager operator -p '{"data":{"ca.crt":"x"}}'
    operator | allow | kubectl set image deploy/tuned main=app:3 --field-manager tuner
    operator | allow | kubectl delete cm/orphan
    rescue | audit exempt | kubectl label cm/settings rescued=yes
    # Operations
    dev | allow | kubectl patch deploy/web -p '{}'
    dev | allow | kubectl delete $(kubectl get pod -l app=web -o name | head -1)
    dev | allow | kubectl delete $(kubectl get rs -l app=web -o name | head -1)
    dev | allow | kubectl create job now --from cronjob/nightly
    dev | allow | kubectl delete job/now --cascade=foreground
    dev | audit operation | kubectl rollout restart deploy/web
    dev | audit operation | kubectl rollout pause deploy/web
    dev | audit operation | kubectl rollout resume deploy/web
    dev | audit operation | kubectl rollout restart ds/agent
    dev | allow | echo '{"apiVersion":"v1","kind":"Binding","metadata":{"name":"solo"},"target":{"name":"n1"}}' | kubectl create --raw /api/v1/namespaces/shop/pods/solo/binding -f -
    dev | audit operation | kubectl drain n1 --force --ignore-daemonsets --grace-period 0 --timeout 30s
    dev | audit operation | kubectl uncordon n1
    dev | audit operation | kubectl patch cm/ending --type merge -p '{"metadata":{"finalizers":null}}'
    dev | audit operation | flux reconcile kustomization child --timeout 1s 2>&1 | grep annotated || kubectl get ks/child -n flux-system -o yaml | grep requestedAt
    dev | audit operation | flux suspend kustomization child
    dev | audit operation | flux resume kustomization child --timeout 1s 2>&1 | grep resumed || kubectl get ks/child -n flux-system -o yaml | (! grep 'suspend: true')
    dev | audit operation | kubectl annotate application/shop -n argocd argocd.argoproj.io/refresh=normal
    argocd-server | allow | kubectl annotate --overwrite application/shop argocd.argoproj.io/refresh=hard
    dev | audit operation | kubectl patch application/shop -n argocd --type merge -p '{"operation":{"sync":{"prune":true}}}'
    dev | allow | kubectl patch application/shop -n argocd --type merge -p '{"status":{"operationState":{"phase":"Terminating"}}}'
    # Ignored fields
    dev | audit ignored-fields | kubectl scale deploy/tuned --replicas 1
    dev | audit ignored-fields | kubectl set image deploy/tuned proxy=app:9
    dev | audit ignored-fields | kubectl patch deploy/web -p '{"spec":{"minReadySeconds":5}}'
    dev | audit ignored-fields | kubectl patch cm/chart-a -p '{"data":{"colour":"red"}}'
    dev | audit ignored-fields | kubectl patch cm/settings -p '{"data":{"scratch":"x"}}'
    # What Git does not hold
    dev | audit not-in-git | kubectl delete cm/hook
    dev | audit not-in-git | kubectl delete cm/leftover
    dev | audit not-in-git | kubectl label cm/copy a=b
    dev | allow | kubectl get cm/settings -o json | sed 's/"name": "settings"/"name": "mine"/' | kubectl create -f - && kubectl delete cm/mine
    dev | allow | kubectl create cm helmed && kubectl annotate cm/helmed meta.helm.sh/release-name=r meta.helm.sh/release-namespace=shop && kubectl label cm/helmed a=b
    dev | allow | kubectl -n play label cm/toy a=b
    dev | allow | kubectl label ns shop team=a
    dev | allow | kubectl delete ns play empty
    dev | audit manager-changed | kubectl patch application/second -n argocd --type merge -p '{"spec":{"source":{"path":"x"}}}'
    dev | audit manager-changed | kubectl delete ks/plain
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn every_hand_edit_is_stopped_and_nothing_legitimate_is() {
    let plane = scenario_cluster();
    let mut guard = Guard::start_behind_the_chart(&plane, POLICY);
    let autoscaler = "horizontal-pod-autoscaler";
    plane.add_token("kube-system", autoscaler, None);
    until("the Deployment has two revisions", || {
        plane
            .ok(ADMIN, "kubectl -n shop get rs -l app=web -o name")
            .lines()
            .count()
            == 2
    });
    let table = table_for(&plane);
    check(&plane, &guard, &table);

    let hints = guard.status()["hints"].to_string();
    assert!(
        hints.contains("ignores nothing: ..|.image?")
            && hints.contains("shop:syncer writes as the GitOps controller"),
        "{hints}"
    );
    no_output_leaks_a_secret(&plane, &mut guard);
}

/// Every row that this version of Kubernetes can run.
fn table_for(plane: &Plane) -> String {
    let mut table = [HAND_EDITS, LEGITIMATE_WRITES].concat();
    if !plane
        .api(ADMIN, "GET", "/api/v1", "")
        .body
        .contains("pods/resize")
    {
        // The test runner captures `eprintln!`. A direct write shows even when the test passes.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            b"left out the resize row: this Kubernetes has no such subresource\n",
        )
        .unwrap();
        table = table
            .lines()
            .filter(|row| !row.contains("--subresource resize"))
            .collect::<Vec<_>>()
            .join("\n");
    }
    table
}

fn no_output_leaks_a_secret(plane: &Plane, guard: &mut Guard<'_>) {
    let metrics = guard.admin("/metrics").unwrap();
    let said = [
        json!(guard.stop()).to_string(),
        plane.sandbox.read("guard.log"),
        metrics,
    ]
    .concat();
    let leaks = |text: &str| text.contains("CANARY") || text.contains("Q0FOQVJZ");
    assert!(said.contains(r#""path":"/data/key""#) && !leaks(&said));
    for (command, expected) in [
        ("log", "data.key"),
        ("log -o diff", "data.key"),
        ("log -o csv", "data.key"),
        ("log -o json --all-types", "data/key"),
        ("report", "data.key"),
        ("verify", "no key was given"),
        ("replay --policy guard.yaml", "deny"),
    ] {
        let shown = plane
            .sh(
                ADMIN,
                &format!("handsoff audit {command} guard-sidecar.out 2>&1"),
            )
            .stdout;
        assert!(
            shown.contains(expected) && !leaks(&shown),
            "{command}: {shown}"
        );
    }
}
