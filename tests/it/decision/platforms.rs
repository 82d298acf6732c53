//! Platforms and tools that cannot run here, replayed behind the chart's `matchConditions`, and ways round the guard.

use serde_json::{Value, json};

use super::table::check;
use crate::fixtures::{identity, patched, synced, workload};
use crate::testbed::argo::{self, CONTROLLER};
use crate::testbed::flux::{self, config_map, helm_release, kustomization};
use crate::testbed::guard::Guard;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT, open_crd};

const POLICY: &str = "
mode: deny
rules: [{namespaceSelector: {matchLabels: {env: sandbox}}, mode: 'off'}]
operations: [{kinds: [example.com/Queue], paths: [/metadata/annotations/example.com~1drain, /metadata/annotations/argocd*]}]
";

/// An alias, the user name with `/` for the service account prefix, and what the identity holds.
const PERSONAS: &[(&str, &str, &[&str])] = &[
    (
        "aggregated-argo",
        "/argocd:argocd-application-controller",
        &["credential-id", "pod-name"],
    ),
    (
        "aggregated-collector",
        "/kube-system:generic-garbage-collector",
        &["credential-id"],
    ),
    ("bare-argocd-manager", "/kube-system:argocd-manager", &[]),
    ("gke-neg", "system:l7-lb-controller-neg", &[]),
    ("system-admin", "system:admin", &[]),
    ("rancher", "/cattle-system:cattle", &["uid"]),
    ("as-kustomize", "/flux-system:kustomize-controller", &[]),
    ("as-helm", "/flux-system:helm-controller", &[]),
    ("as-operator", "/flux-system:flux-operator", &[]),
    ("as-syncer", "/shop:syncer", &[]),
    (
        "other-argo",
        "/argo-cd:argocd-application-controller",
        &["uid", "credential-id", "pod-name"],
    ),
    ("legacy-reconciler", "/shop:reconciler", &["uid"]),
];

const MACHINES: &str = r#"
    aggregated-argo | allow | kubectl patch route/web --type merge -p '{"spec":{"host":"b"}}' --field-manager argocd-controller
    aggregated-collector | allow | kubectl patch route/web --type merge -p '{"spec":{"host":"c"}}' --field-manager ''
    bare-argocd-manager | allow | kubectl patch route/web --type merge -p '{"spec":{"host":"d"}}' --field-manager argocd-controller
    bare-argocd-manager | deny managed | kubectl patch route/web --type merge -p '{"spec":{"host":"e"}}'
    bare-argocd-manager | deny managed | kubectl delete cm/settings
    gke-neg | allow | kubectl annotate svc/web cloud.google.com/neg-status=x --field-manager ''
    gke-neg | allow | kubectl patch svc/web --subresource status -p '{"metadata":{"annotations":{"neg":"y"}}}' --field-manager ''
    gke-neg | warn automation | kubectl patch cm/settings -p '{"data":{"colour":"green"}}' --field-manager ''
    gke-neg | deny managed | kubectl label svc/web a=b
    system-admin | deny managed | kubectl label svc/web a=b --field-manager ''
    rancher | allow | kubectl annotate ns/shop cattle.io/status=x --field-manager ''
    rancher | deny managed | kubectl annotate ns/shop mine=x
    rancher | warn automation | kubectl scale deploy/web --replicas 3
    as-kustomize | allow | kubectl patch cm/locked -p '{"data":{"colour":"red"}}' --field-manager kustomize-controller
    as-kustomize | warn automation | kubectl delete cm/defaulted
    as-kustomize | deny managed | kubectl label cm/locked a=b
    as-operator | allow | kubectl patch cm/operated -p '{"data":{"colour":"red"}}' --field-manager flux-operator
    as-helm | allow | echo '{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"apps","labels":{"team":"b"}}}' | kubectl apply --server-side --force-conflicts --field-manager helm-controller -f -
    other-argo | allow | kubectl patch cm/elsewhere -p '{"data":{"colour":"red"}}' --field-manager argocd-controller
    other-argo | allow | kubectl -n argo-cd patch application/own --type merge -p '{"status":{"sync":{"revision":"abc"}}}' --field-manager ''
    other-argo | warn automation | kubectl patch cm/settings -p '{"data":{"colour":"grey"}}' --field-manager argocd-controller
    other-argo | warn automation | kubectl -n argo-cd patch application/own --type json -p '[{"op":"add","path":"/status/resources/-","value":{"kind":"Service","namespace":"shop","name":"web","status":"Synced"}}]' --field-manager ''
    other-argo | allow | kubectl -n argo-cd patch application/own --type json -p '[{"op":"remove","path":"/status/resources/1"}]' --field-manager ''
"#;

const ROUTINE_WORK: &str = r#"
    dev | dry warn | kubectl create cm settings --from-literal colour=red --dry-run=client -o yaml | (kubectl diff -f - || true) | grep -q '^+  colour: red' => The real write would be denied
    argocd-server | dry warn | kubectl -n shop create cm settings --from-literal colour=red --dry-run=client -o yaml | kubectl apply --server-side --force-conflicts --field-manager argocd-controller --dry-run=server -f -
    dev | audit operation | kubectl annotate externalsecret/key force-sync=1
    dev | audit operation | kubectl annotate cluster/db kubectl.kubernetes.io/restartedAt=now
    dev | audit operation | kubectl patch rollout/web --type merge -p '{"spec":{"paused":true}}' --field-manager ''
    dev | audit operation | kubectl patch rollout/web --type merge -p '{"spec":{"paused":false}}' --field-manager ''
    dev | audit operation | kubectl -n flux-system patch ks/child --type merge -p '{"spec":{"suspend":true},"metadata":{"annotations":{"fluxcd.controlplane.io/suspendedBy":"dev"}}}'
    dev | audit operation | kubectl annotate resourcesetinputprovider/pulls fluxcd.controlplane.io/reconcile=disabled
    dev | audit operation | kubectl annotate artifactgenerator/apps reconcile.fluxcd.io/requestedAt=now
    dev | audit operation | kubectl debug pod/owned --image shell --profile general
    dev | deny managed | kubectl annotate cm/settings force-sync=1
    dev | deny managed | kubectl patch cronjob/nightly -p '{"spec":{"suspend":true}}'
    # The policy's own operations
    dev | warn likely-operation | kubectl annotate queue/jobs example.com/purge=1 => looks like a trigger
    dev | deny managed | kubectl annotate queue/jobs example.org/purge=1 => operations: [{kinds: [example.com/Queue], paths: [/metadata/annotations/example.org~1purge]}]
    dev | audit operation | kubectl annotate queue/jobs example.com/drain=1
    dev | deny managed | kubectl annotate queue/jobs argocd.argoproj.io/tracking-id- 2>&1 | tee /dev/stderr | grep -q operations: && exit 0; exit 1
    # What the manager lists, but does not keep as Git has it
    dev | audit not-in-git | echo '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"skipped","annotations":{"argocd.argoproj.io/hook":"Skip"}}}' | kubectl create -f -
    dev | audit not-in-git | kubectl patch crd/gadgets.example.com --type merge -p '{"spec":{"names":{"shortNames":["g"]}}}'
    dev | deny managed | kubectl patch crd/gizmos.example.com --type merge -p '{"spec":{"names":{"shortNames":["z"]}}}'
    dev | deny contains-managed | kubectl -n argocd delete application/half-kept => deletes 1 object managed
    dev | deny contains-managed | kubectl -n argocd delete application/unreadable => deletes up to 1 object managed
    dev | audit manager-changed | kubectl -n argocd delete application/kept --wait=false
    dev | audit manager-changed | kubectl -n argocd delete application/keeping --wait=false
"#;

const WAYS_ROUND: &str = r#"
    # A real token of an account that Flux impersonates
    reconciler | deny managed | kubectl patch cm/tenants -p '{"data":{"colour":"red"}}' --field-manager kustomize-controller
    legacy-reconciler | deny managed | kubectl patch cm/tenants -p '{"data":{"colour":"red"}}' --field-manager kustomize-controller
    legacy-reconciler | deny managed | kubectl label cm/settings kustomize.toolkit.fluxcd.io/name=tenant kustomize.toolkit.fluxcd.io/namespace=shop --field-manager kustomize-controller
    # Argo CD's UI, as the project's account. It names no field manager, so the API server takes the program's name.
    as-syncer | deny managed | ./argocd-server patch cm/teams -p '{"data":{"colour":"red"}}' --field-manager ''
    as-syncer | allow | kubectl patch cm/teams -p '{"data":{"colour":"red"}}' --field-manager argocd-controller
    # The object's own inputs
    dev | deny managed | kubectl patch svc/web --subresource status -p '{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"gone","uid":"1"}]}}'
    dev | deny managed | kubectl patch svc/web --subresource status -p '{"metadata":{"finalizers":["example.com/hold"]}}'
    dev | deny managed | kubectl annotate --overwrite svc/web kubectl.kubernetes.io/last-applied-configuration={} => last-applied-configuration
    dev | deny managed | kubectl annotate svc/web kubectl.kubernetes.io/last-applied-configuration-
    dev | deny managed | kubectl annotate --overwrite queue/jobs example.com/drain=2 kubectl.kubernetes.io/last-applied-configuration={}
    dev | deny managed | kubectl patch cm/tenants --type merge -p '{"metadata":{"managedFields":[{}]}}' => metadata.managedFields
    dev | deny managed | kubectl patch cm/tenants --type json -p '[{"op":"remove","path":"/metadata/managedFields/0/fieldsV1/f:data"}]'
    dev | deny managed | echo '{"apiVersion":"v1","kind":"Service","metadata":{"name":"web"},"spec":{"type":"ClusterIP"}}' | kubectl apply --server-side --field-manager argocd-controller -f -
    dev | deny managed | kubectl annotate queue/jobs argocd.argoproj.io/hook=PreSync
    operator | warn automation | kubectl annotate --overwrite cm/teams kubectl.kubernetes.io/last-applied-configuration={} --field-manager ''
    operator | warn automation | kubectl annotate cm/locked kustomize.toolkit.fluxcd.io/reconcile=disabled --field-manager ''
    # A stale last-applied on an object that Flux applies server-side is not what Git declares.
    dev | allow | kubectl annotate cm/tenants kubectl.kubernetes.io/last-applied-configuration={}
    operator | warn automation | kubectl patch cm/tenants -p '{"data":{"colour":"red"}}' --field-manager ''
    # Empty values that mean something, beside an operation
    dev | deny managed | kubectl -n argocd patch application/child --type merge -p '{"metadata":{"annotations":{"argocd.argoproj.io/refresh":"normal"}},"spec":{"syncPolicy":{"automated":null}}}'
    argocd-server | deny managed | kubectl patch application/child --type merge -p '{"metadata":{"annotations":{"argocd.argoproj.io/refresh":"normal"}},"spec":{"ignoreDifferences":[{},{}]}}'
    dev | deny managed | kubectl patch queue/jobs --type merge -p '{"metadata":{"annotations":{"example.com/drain":"3"}},"spec":{"podSelector":{}}}'
    # The manager's inputs
    dev | audit manager-changed | kubectl -n argocd annotate application/team argocd.argoproj.io/skip-reconcile=true
    dev | audit manager-changed | kubectl -n argocd patch application/half-kept --type merge -p '{"metadata":{"finalizers":null}}'
    dev | audit manager-changed | kubectl annotate -n flux-system resourceset/apps fluxcd.controlplane.io/reconcile=disabled
    dev | audit manager-changed | echo '{"apiVersion":"argoproj.io/v1alpha1","kind":"Application","metadata":{"name":"mine"}}' | kubectl create -f -
    dev | allow | kubectl -n argocd label application/team colour=blue
    dev | deny member-list | kubectl -n argocd patch application/team --type merge -p '{"status":{"controllerNamespace":"shop"}}'
    dev | deny member-list | kubectl -n argocd patch application/team --type merge -p '{"status":{"history":[{"source":{"repoURL":"mine"}}]}}'
    dev | deny member-list | kubectl -n argocd patch application/team --type merge -p '{"status":{"sync":{"revision":"mine"}}}'
    # Their settings
    dev | audit manager-changed | kubectl -n argocd patch cm/argocd-cm -p '{"data":{"resource.customizations.ignoreDifferences.Secret":"jsonPointers: [/data]"}}'
    dev | allow | kubectl -n argocd patch cm/argocd-cm -p '{"data":{"url":"https://argo.example.com"}}'
    dev | audit manager-changed | kubectl -n argocd patch appproject/team --type merge -p '{"spec":{"destinationServiceAccounts":[]}}'
    dev | audit manager-changed | kubectl -n flux-system patch gitrepository/fleet --type merge -p '{"spec":{"ref":{"branch":"mine"}}}'
    dev | deny lowers-mode | echo '{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"later","labels":{"env":"sandbox"}}}' | kubectl create -f -
    dev | allow | echo '{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"play","labels":{"env":"sandbox"}}}' | kubectl create -f -
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn unknown_machines_and_routine_work_pass_and_no_input_changes_unseen() {
    let plane = cluster();
    let guard = Guard::start_behind_the_chart(&plane, POLICY);
    check(
        &plane,
        &guard,
        &[MACHINES, ROUTINE_WORK, WAYS_ROUND].concat(),
    );

    guard.set_policy("{mode: deny, dryRun: same, message: {showRepository: true}}");
    let rows = "
        dev | dry deny | kubectl label deploy/web a=b --dry-run=server
        tenant | deny managed | kubectl -n shop delete deploy/web => https://git.example.com/platform.git, apps/shop (main)
        tenant | deny managed | kubectl -n shop delete deploy/web => self-heal will recreate it";
    check(&plane, &guard, rows);
}

fn cluster() -> Plane {
    let plane = Plane::start();
    argo::install(&plane);
    flux::install(&plane);
    plane.add_operator("shop", "operator");
    plane.add_account("argocd", "argocd-server", "cluster-admin");
    plane.add_account("shop", "reconciler", "cluster-admin");
    plane.add_user(DEV, &plane.token(DEV), "shop");
    for (alias, name, parts) in PERSONAS {
        plane.add_persona(
            alias,
            &identity(&name.replace('/', "system:serviceaccount:"), parts),
        );
    }
    plane.ok(
        ADMIN,
        &format!(
            "kubectl create ns argo-cd && kubectl -n shop create sa default \
         && kubectl -n shop create rolebinding tenants --clusterrole cluster-admin --user {TENANT} \
         && ln -s $(command -v kubectl) argocd-server"
        ),
    );
    let custom = custom_resources(&plane);
    add_applications(&plane, custom);
    add_cascading_applications(&plane);
    add_flux_managers(&plane);
    plane
}

fn object(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// Installs the CRDs, and returns an object of each.
fn custom_resources(plane: &Plane) -> Vec<Value> {
    let kinds = [
        ("route.openshift.io", "Route", "web"),
        ("external-secrets.io", "ExternalSecret", "key"),
        ("postgresql.cnpg.io", "Cluster", "db"),
        ("argoproj.io", "Rollout", "web"),
        (
            "fluxcd.controlplane.io",
            "ResourceSetInputProvider",
            "pulls",
        ),
        ("source.extensions.fluxcd.io", "ArtifactGenerator", "apps"),
        ("example.com", "Queue", "jobs"),
    ];
    let crds = kinds.map(|(group, kind, _)| open_crd(group, "v1", kind, &json!({})));
    plane.install_crds(
        &(crds.concat() + &open_crd("fluxcd.controlplane.io", "v1", "ResourceSet", &json!({}))),
    );
    let spec = json!({"host": "a"});
    kinds
        .map(|(group, kind, name)| object(&format!("{group}/v1"), kind, name, &spec))
        .into()
}

fn add_applications(plane: &Plane, mut members: Vec<Value>) {
    let unborn = |namespace, name, status| {
        patched(
            config_map(namespace, name),
            &json!({"entry": {"status": status, "absent": true}}),
        )
    };
    let child = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": null}}, "ignoreDifferences": [{}]}});
    members.extend([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
        object("v1", "Service", "web", &json!({"ports": [{"port": 80}]})),
        workload("Deployment", "shop", "web"),
        workload("CronJob", "shop", "nightly"),
        config_map("shop", "settings"),
        unborn("shop", "skipped", ""),
        unborn("later", "settings", "OutOfSync"),
        synced(plane, "child", &[], &child),
    ]);
    let elsewhere =
        json!({"metadata": {"namespace": "argo-cd"}, "status": {"controllerNamespace": "argo-cd"}});
    let accounts = json!([{"server": "*", "namespace": "shop", "defaultServiceAccount": "syncer"}]);
    let project = object(
        "argoproj.io/v1alpha1",
        "AppProject",
        "team",
        &json!({"destinationServiceAccounts": accounts}),
    );
    let objects = [
        synced(plane, "shop", &members, &json!({})),
        synced(plane, "own", &[config_map("shop", "elsewhere")], &elsewhere),
        synced(
            plane,
            "team",
            &[config_map("shop", "teams")],
            &json!({"spec": {"project": "team"}}),
        ),
        patched(project, &json!({"metadata": {"namespace": "argocd"}})),
    ];
    plane.apply(
        CONTROLLER,
        &objects.map(|object| object.to_string()).concat(),
    );
    let uid = plane.field("deploy/web -n shop", ".metadata.uid");
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid, "controller": true});
    let pod = patched(
        workload("Pod", "shop", "owned"),
        &json!({"metadata": {"ownerReferences": [owner]}}),
    );
    plane.apply(ADMIN, &pod.to_string());
}

fn add_cascading_applications(plane: &Plane) {
    let marked = |name, key: &str, value| {
        patched(
            config_map("shop", name),
            &json!({"metadata": {"annotations": {key: value}}}),
        )
    };
    let kept = |name| {
        marked(
            name,
            "argocd.argoproj.io/sync-options",
            "Prune=false, Delete=false",
        )
    };
    let cascading = json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}});
    let keeping = patched(
        cascading.clone(),
        &json!({"spec": {"syncPolicy": {"syncOptions": ["Delete=false"]}}}),
    );
    let unreadable = patched(
        object("example.com/v1", "Unserved", "u", &json!({})),
        &json!({"entry": {"absent": true}}),
    );
    let applications = [
        synced(
            plane,
            "kept",
            &[
                kept("kept-a"),
                marked("kept-b", "helm.sh/resource-policy", "keep"),
            ],
            &cascading,
        ),
        synced(
            plane,
            "half-kept",
            &[kept("kept-c"), config_map("shop", "lost")],
            &cascading,
        ),
        synced(plane, "keeping", &[config_map("shop", "kept-d")], &keeping),
        synced(plane, "unreadable", &[unreadable], &cascading),
    ];
    plane.apply(
        CONTROLLER,
        &applications.map(|object| object.to_string()).concat(),
    );
}

fn add_flux_managers(plane: &Plane) {
    let map = |name| config_map("shop", name);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "apps", "labels": {"team": "a"}}});
    let child = kustomization("flux-system", "child", &json!({}));
    let locked_down = kustomization(
        "flux-system",
        "flux-system",
        &json!({"serviceAccountName": "kustomize-controller"}),
    );
    flux::reconcile(
        plane,
        &locked_down,
        &[map("locked"), namespace, child.clone()],
    );
    flux::reconcile(plane, &child, &[map("defaulted")]);
    let tenant = kustomization(
        "shop",
        "tenant",
        &json!({"serviceAccountName": "reconciler"}),
    );
    flux::reconcile(plane, &tenant, &[map("tenants")]);

    let crd = |kind| {
        serde_json::from_str::<Value>(&open_crd("example.com", "v1", kind, &json!({}))).unwrap()
    };
    let templated = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "chart"}}});
    let spec = json!({"serviceAccountName": "helm-controller", "targetNamespace": "apps", "install": {"createNamespace": true}});
    let release = helm_release("flux-system", "chart", &spec);
    flux::reconcile(
        plane,
        &release,
        &[crd("Gadget"), patched(crd("Gizmo"), &templated)],
    );

    let resource_set = json!({
        "apiVersion": "fluxcd.controlplane.io/v1",
        "kind": "ResourceSet",
        "metadata": {"name": "apps", "namespace": "flux-system"},
        "status": {"inventory": {"entries": [{"id": "shop_operated__ConfigMap"}]}},
    });
    plane.apply(ADMIN, &format!("{resource_set}{}", map("operated")));
}
