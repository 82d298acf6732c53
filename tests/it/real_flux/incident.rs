//! Whole incidents under Flux and the Flux Operator, by a person with no right outside the namespace `shop`.

use serde_json::{Value, json};

use super::namespace;
use crate::backport::faults::check_rows_as;
use crate::backport::{CHART, clone};
use crate::fixtures::patched;
use crate::incident::{Installation, await_no_pause, drawn, five_edits, functions, settings};
use crate::testbed::argo::deployment;
use crate::testbed::flux::{
    Flux, KUSTOMIZE_CONTROLLER, config_map, flux_instance, git_repository, kustomization,
    release_from_git, resource_set,
};
use crate::testbed::plane::{ADMIN, Plane, TENANT};

const IMAGE: &str = ".spec.template.spec.containers[0].image";

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn a_fix_under_a_kustomization_or_a_helm_release_is_never_undone() {
    let plane = Plane::start().with_controllers();
    let flux = Flux::start(&plane);
    let root = kustomization("flux-system", "root", &json!({}));
    let plain = kustomization("flux-system", "plain", &json!({"targetNamespace": "shop"}));
    // The parent would put this `suspend` back, and it also applies the values that get the fix.
    let spec =
        json!({"targetNamespace": "shop", "suspend": false, "driftDetection": {"mode": "enabled"}});
    let release = release_from_git("flux-system", "web", &spec);
    flux.write(
        "apps/root",
        &[
            namespace("shop"),
            plain.clone(),
            release.clone(),
            git_repository("flux-system", &flux.url),
        ],
    );
    flux.push(
        &[
            CHART,
            &[("apps/plain/api.yaml", &*deployment("api", "shop/api:1.0"))],
        ]
        .concat(),
    );
    flux.deploy(&root);
    flux.await_ready(&plain, "True");
    flux.await_ready(&release, "True");
    let installation = Installation::start(&plane, &json!({}));
    // The release's parent must be paused too.
    plane.ok(ADMIN, "kubectl create clusterrolebinding unlockers --clusterrole handsoff-unlocker --group tenants");
    clone(&plane, "fleet.git");
    plane.ok(
        TENANT,
        &format!("git -C work remote add cluster {}", flux.url),
    );

    for (name, manager, paused) in [("api", &plain, "plain"), ("web", &release, "root web")] {
        let (object, image) = (format!("deploy/{name} -n shop"), format!("shop/{name}:2"));
        let suspended = || {
            plane.field(
                "kustomizations,helmreleases -n flux-system",
                ".items[?(@.spec.suspend==true)].metadata.name",
            )
        };
        let assert_fix_stands = || {
            flux.reconcile(&root);
            flux.reconcile(manager);
            assert_eq!(plane.field(&object, IMAGE), image);
        };
        plane.ok(
            TENANT,
            &format!("handsoff unlock {object} --pause --reason INC-{name}"),
        );
        plane.ok(
            TENANT,
            &format!("kubectl set image {object} {name}={image}"),
        );
        assert_fix_stands();
        assert_eq!(suspended(), paused);
        let locked = plane.sh(TENANT, &format!("handsoff lock {object}"));
        assert!(
            locked.code == 1 && locked.stdout.contains("with --repo"),
            "{locked:?}"
        );

        plane.ok(
            TENANT,
            &format!("handsoff backport {object} --repo work --commit"),
        );
        let drift = plane.sh(
            TENANT,
            &format!("handsoff drift {object} --repo work -o json"),
        );
        assert_eq!(drift.json()["edits"][0]["state"], "in-git");
        let unpushed = plane.sh(TENANT, &format!("handsoff lock {object} --repo work"));
        assert!(
            unpushed.code == 1 && unpushed.stdout.contains("has not fetched"),
            "{unpushed:?}"
        );
        assert_fix_stands();
        plane.ok(TENANT, "git -C fleet.git pull -q ../work main");
        flux.reconcile(&git_repository("flux-system", &flux.url));
        await_no_pause(&plane);
        assert_eq!(suspended(), "");
        assert_fix_stands();
        assert_eq!(
            rollouts(&plane, name),
            2,
            "it went back to Git's old image on the way"
        );
        installation.await_outcome(&format!("INC-{name}"), "in-git");
    }
}

/// How many Pod templates the Deployment has gone through.
fn rollouts(plane: &Plane, name: &str) -> u32 {
    let revision = r".metadata.annotations.deployment\.kubernetes\.io/revision";
    plane
        .field(&format!("deploy/{name} -n shop"), revision)
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn a_fix_under_the_flux_operator_is_never_undone() {
    const MANAGERS: &str = "resourcesets,fluxinstances,kustomizations -n flux-system";
    let plane = Plane::start().with_controllers();
    let mut flux = Flux::start(&plane);
    flux.start_operator();
    let set = resource_set(
        "shop",
        &json!({"resources": [namespace("shop"), config_map("shop", "settings")]}),
    );
    flux.deploy(&set);
    flux.write("cluster", &[config_map("shop", "synced")]);
    flux.push(&[]);
    let (instance, root) = (
        flux_instance(&flux.url),
        kustomization("flux-system", "flux-system", &json!({})),
    );
    flux.deploy(&instance);
    flux.await_ready(&root, "True");
    let _installation = Installation::start(&plane, &json!({}));
    // These managers also deploy to `flux-system`.
    plane.ok(ADMIN, "kubectl create clusterrolebinding unlockers --clusterrole handsoff-unlocker --group tenants");
    let before = settings(&plane, MANAGERS);

    for (name, managers) in [("settings", vec![&set]), ("synced", vec![&instance, &root])] {
        let object = format!("cm/{name} -n shop");
        let colour_after_reconciles = |managers: &[&Value]| {
            for manager in managers {
                flux.reconcile(manager);
            }
            plane.field(&object, ".data.colour")
        };
        plane.ok(
            TENANT,
            &format!("handsoff unlock {object} --pause --reason INC-1"),
        );
        plane.ok(
            TENANT,
            &format!(r#"kubectl patch {object} -p '{{"data":{{"colour":"red"}}}}'"#),
        );
        assert_eq!(colour_after_reconciles(&managers), "red");
        assert_eq!(plane.sh(TENANT, &format!("handsoff lock {object}")).code, 1);
        assert_eq!(colour_after_reconciles(&managers), "red");
        plane.ok(TENANT, &format!("handsoff lock {object} --force"));
        assert_ne!(colour_after_reconciles(&managers), "red");
        assert_eq!(settings(&plane, MANAGERS), before);
    }
}

const ROWS: &str = r#"
# shop: a release that waits for a dependency
0 | is paused until | await DependencyNotReady f get helmrelease/web -o 'jsonpath={.status.conditions[*].reason}' && handsoff unlock helmrelease/web -n flux-system --members --within shop --pause --reason INC-1 && handsoff lock --all -n shop --force
# shop: Git comes to declare the pause
0 | true | fresh && unlock deploy/ant INC-2 >/dev/null && land "sed -i 's/\"targetNamespace\"/\"suspend\":true,&/' apps/root/drawn.yaml" && admin flux reconcile kustomization root --with-source && handsoff lock deploy/ant -n shop && f get kustomization/drawn -o jsonpath={.spec.suspend}
0 | !handsoff | f get kustomizations,helmreleases,gitrepositories -o jsonpath='{.items[*].metadata.managedFields[*].manager} {.items[*].metadata.annotations}'
"#;

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn five_edits_and_drawn_cases_end_cleanly_under_flux() {
    let plane = Plane::start().with_controllers();
    let flux = Flux::start(&plane);
    let root = kustomization("flux-system", "root", &json!({}));
    let [store, drawn] = ["store", "drawn"]
        .map(|name| kustomization("flux-system", name, &json!({"targetNamespace": "shop"})));
    let release = release_from_git(
        "flux-system",
        "web",
        &json!({"targetNamespace": "shop", "chart": {"spec": {"chart": "./charts/small"}}}),
    );
    flux.write(
        "apps/root",
        &[namespace("shop"), store.clone(), release.clone()],
    );
    flux.push(
        &[
            &five_edits::files()[..],
            &[
                (drawn::FILE, &*drawn::manifests()),
                ("apps/root/drawn.yaml", &drawn.to_string()),
                (
                    "charts/small/Chart.yaml",
                    "{apiVersion: v2, name: small, version: 1.0.0}",
                ),
                (
                    "charts/small/templates/cm.yaml",
                    "{apiVersion: v1, kind: ConfigMap, metadata: {name: small}}",
                ),
            ],
        ]
        .concat(),
    );
    flux.deploy(&root);
    for manager in [&store, &drawn, &release] {
        flux.await_ready(manager, "True");
    }
    let installation = Installation::start(&plane, &json!({}));
    clone(&plane, "fleet.git");
    plane.ok(
        TENANT,
        &format!("git -C work remote add cluster {}", flux.url),
    );
    five_edits::run(
        &plane,
        &installation,
        "fleet.git",
        KUSTOMIZE_CONTROLLER,
        || flux.sync(&store, &[]),
    );
    drawn::run(&plane, "fleet.git", KUSTOMIZE_CONTROLLER, || {
        flux.sync(&drawn, &[]);
    });

    let waiting = patched(
        release,
        &json!({"spec": {"dependsOn": [{"name": "missing"}]}}),
    );
    flux.write("apps/root", &[namespace("shop"), store, waiting]);
    flux.sync(&root, &[("apps/root/drawn.yaml", &drawn.to_string())]);
    let more = format!(
        r#"{}; f() {{ admin kubectl -n flux-system "$@"; }}"#,
        functions(&plane, "fleet.git")
    );
    check_rows_as(&plane, TENANT, &more, ROWS);
}
