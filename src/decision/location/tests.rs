//! Where a message sends the caller.

use serde_json::{Value, json};

use crate::decision::message::advice::place_text;
use crate::decision::tests::Scene;
use crate::decision::{Edit, Evaluator, Objects, Policy};
use crate::gitops::cache::WatchedKind;
use crate::gitops::cache::dump::Dump;
use crate::k8s::admission::Review;
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

const PLATFORM: &str = "https://git.example.com/platform.git";
const FLEET: &str = "ssh://git@git.example.com/fleet";

#[track_caller]
fn assert_place(scene: &Scene, place: &str) {
    let denial = scene.hear().unwrap().denial;
    let shown = denial
        .lines()
        .find_map(|line| line.strip_prefix("  change it in:  "));
    assert_eq!(shown, Some(place));
}

fn sourced(spec: Value) -> Scene {
    Scene::scaled().manager(&Value::from_iter([("spec", spec)]))
}

fn from_file(scene: Scene, file: &str) -> Scene {
    let annotations = json!({"config.kubernetes.io/origin": format!("path: {file}\n")});
    scene.asked(&json!({"oldObject": {"metadata": {"annotations": annotations}}}))
}

fn hiding(hidden: &'static [&'static str], scene: Scene) -> Scene {
    Scene { hidden, ..scene }
}

#[test]
fn places() {
    let chart = json!({"repoURL": "https://charts.example.com", "chart": "web", "helm": {"valueFiles": ["$v/shop/values.yaml"]}});
    let release = || {
        Scene::scaled()
            .in_helm_release(&json!({"valuesFrom": [{"kind": "ConfigMap", "name": "tuning"}]}))
    };
    let values = "the values of HelmRelease shop/web (also from ConfigMap tuning)";
    let base = "an overlay of apps/base/release.yaml";
    for (scene, place) in [
        (
            from_file(Scene::scaled(), "web.yaml"),
            "https://git.example.com/platform.git, apps/shop/web.yaml (main)",
        ),
        (
            sourced(json!({"sourceHydrator": {"drySource": {"repoURL": "dry.git", "path": "."}}})),
            "dry.git (HEAD)",
        ),
        (
            sourced(json!({"sources": [{"repoURL": "a.git"}, {"repoURL": "b.git", "path": "x"}]})),
            "a.git (HEAD) or b.git, x (HEAD)",
        ),
        (
            sourced(json!({"sources": [chart, {"repoURL": "v.git", "ref": "v"}]})),
            "v.git, shop/values.yaml (HEAD)",
        ),
        (
            sourced(json!({"source": chart})),
            "the values of Application argocd/shop",
        ),
        (
            release(),
            &format!("{values}, defined in {FLEET}, apps/prod (v1), {base}"),
        ),
        (
            hiding(&["GitRepository"], release()),
            &format!("{values}, defined in GitRepository flux/fleet, apps/prod, {base}"),
        ),
        (hiding(&["Kustomization"], release()), values),
    ] {
        assert_eq!(scene.warnings()[1], format!("Change it in {place}."));
    }
}

#[test]
fn an_overlay_comes_before_its_base() {
    for (origin, place) in [
        (
            "../base/web.yaml",
            "apps/shop (main), an overlay of apps/base/web.yaml",
        ),
        (
            "../shop-base/web.yaml",
            "apps/shop (main), an overlay of apps/shop-base/web.yaml",
        ),
        ("../shop/web.yaml", "apps/shop/web.yaml (main)"),
        ("../../../web.yaml", "apps/shop (main)"),
        ("/tmp/build/web.yaml", "apps/shop (main)"),
        (
            "web.yaml\nrepo: https://example.com/theirs",
            "apps/shop (main)",
        ),
    ] {
        assert_place(
            &from_file(Scene::scaled(), origin),
            &format!("{PLATFORM}, {place}"),
        );
    }
}

#[test]
fn the_values_file_that_wins_is_named() {
    let given = |files: Value| {
        sourced(json!({"source": {"helm": Value::from_iter([("valueFiles", files)])}}))
    };
    for (files, file) in [
        (json!(["values-prod.yaml"]), "apps/shop/values-prod.yaml"),
        (json!(["values.yaml", "./prod.yaml"]), "apps/shop/prod.yaml"),
        (json!(["../../envs/prod.yaml"]), "envs/prod.yaml"),
        (json!(["/envs/prod.yaml"]), "envs/prod.yaml"),
        (
            json!(["https://example.com/v.yaml", "a.yaml"]),
            "apps/shop/a.yaml",
        ),
        (
            json!([
                "a.yaml",
                "secrets://b.yaml",
                "$none/c.yaml",
                "../../../d.yaml",
                5
            ]),
            "apps/shop/a.yaml",
        ),
    ] {
        assert_place(
            &given(files),
            &format!("{PLATFORM}, {file} (main) or the chart in apps/shop"),
        );
    }
    assert_place(
        &given(json!([
            "a.yaml",
            "https://u:CANARY@example.com/v.yaml?token=CANARY"
        ])),
        &format!(
            "https://example.com/v.yaml or {PLATFORM}, apps/shop/a.yaml (main) or the chart in apps/shop"
        ),
    );
    let chart = json!({"repoURL": "c.git", "path": "web", "helm": {"valueFiles": ["a.yaml", "$v/prod.yaml"]}});
    assert_place(
        &sourced(json!({"sources": [chart, {"repoURL": "v.git", "ref": "v"}]})),
        "v.git, prod.yaml (HEAD) or the chart in c.git, web (HEAD)",
    );
    assert_place(
        &sourced(json!({"source": {"chart": "web", "helm": {"valueFiles": ["packaged.yaml"]}}})),
        "the values of Application argocd/shop",
    );
}

#[test]
fn an_applications_own_values_win_over_files() {
    let unless = "unless it is set in the values of Application argocd/shop";
    for mut helm in [
        json!({"values": "a: 1"}),
        json!({"valuesObject": {"a": 1}}),
        json!({"parameters": [{"name": "a", "value": "1"}]}),
    ] {
        assert_place(
            &sourced(json!({"source": {"helm": helm}})),
            &format!("{PLATFORM}, apps/shop (main), {unless}"),
        );
        assert_place(
            &sourced(json!({"source": {"repoURL": "oci://example.com/web", "helm": helm}})),
            "the values of Application argocd/shop",
        );
        helm["valueFiles"] = json!(["a.yaml"]);
        assert_place(
            &sourced(json!({"source": {"helm": helm}})),
            &format!("{PLATFORM}, apps/shop/a.yaml (main) or the chart in apps/shop, {unless}"),
        );
    }
}

#[test]
fn a_releases_values_file_is_named_if_it_is_in_git() {
    let release = |kind: &str, values: Value| {
        let source = json!({"kind": kind, "name": "fleet", "namespace": "flux"});
        let chart =
            json!({"sourceRef": source, "valuesFiles": ["./web/values.yaml", "./web/prod.yaml"]});
        Scene::scaled().in_helm_release(&Value::from_iter([
            ("chart", json!({"spec": chart})),
            ("values", values),
        ]))
    };
    let file = format!("{FLEET}, web/prod.yaml (v1)");
    let own = format!(
        "the values of HelmRelease shop/web, defined in {FLEET}, apps/prod (v1), an overlay of apps/base/release.yaml"
    );
    assert_place(&release("GitRepository", json!({})), &file);
    assert_place(
        &release("GitRepository", json!({"a": 1})),
        &format!("{file}, unless it is set in {own}"),
    );
    assert_place(&release("HelmRepository", json!({})), &own);
}

/// A Kustomization applies `path` of the artifact `web`. Each copy is `FROM TO` or `FROM TO STRATEGY`.
///
/// The cluster is the Kustomization, the GitRepository, the generator and the artifact, in that order.
fn generated(path: &str, copies: &[&str]) -> Scene {
    let mut scene = Scene::scaled().in_helm_release(&json!({}));
    scene.cluster.remove(0);
    scene.cluster.extend(generator("web", copies));
    scene.manager(&json!({
        "spec": {"path": path, "sourceRef": {"kind": "ExternalArtifact", "name": "web"}},
        "status": {"inventory": {"entries": [{"id": "shop_web_apps_Deployment"}]}},
    }))
}

fn generator(artifact: &str, copies: &[&str]) -> [Value; 2] {
    let copy = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        json!({"from": words[0], "to": words[1], "strategy": words.get(2)})
    };
    let sources = json!([
        {"alias": "git", "kind": "GitRepository", "name": "fleet"},
        {"alias": "other", "kind": "Bucket", "name": "files", "namespace": "blog"},
        {"alias": "inner", "kind": "ExternalArtifact", "name": "inner"},
    ]);
    let name = format!("make-{artifact}");
    [
        json!({
            "apiVersion": "source.extensions.fluxcd.io/v1beta1", "kind": "ArtifactGenerator", "metadata": {"name": name, "namespace": "flux"},
            "spec": {"sources": sources, "artifacts": [{"name": artifact, "copy": copies.iter().map(copy).collect::<Value>()}]},
        }),
        json!({
            "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "ExternalArtifact", "metadata": {"name": artifact, "namespace": "flux"},
            "spec": {"sourceRef": {"kind": "ArtifactGenerator", "name": name}},
        }),
    ]
}

#[test]
fn a_path_in_an_artifact_is_traced_to_git() {
    let layered = [
        "@git/apps/base/** @artifact/base/",
        "@git/apps/eu/** @artifact/prod/",
    ];
    for (path, copies, in_git) in [
        ("./", &["@git/apps/web/** @artifact/"][..], "apps/web"),
        ("./prod", &["@git/apps/web/** @artifact/"], "apps/web/prod"),
        ("./prod/", &layered, "apps/eu"),
        (
            "x/web/prod",
            &["@git/apps/web/ @artifact/x/"],
            "apps/web/prod",
        ),
        ("web/prod", &["@git/apps/web @artifact/"], "apps/web/prod"),
        ("", &["@git/apps/web @artifact/"], "apps/web"),
        ("x/apps", &["@git/ @artifact/x/"], "apps"),
        ("apps", &["@git/** @artifact/"], "apps"),
        (
            "x/apps/web",
            &["@git/apps/*/*.yaml @artifact/x/"],
            "apps/web",
        ),
        ("", &["@git/eu.yaml @artifact/web.yaml"], "eu.yaml"),
        ("x/prod", &["@git/dist/*.tgz @artifact/x/ Extract"], "dist"),
        (
            "",
            &[
                "@git/a/1 @artifact/",
                "@git/a/2 @artifact/",
                "@git/a/3 @artifact/",
                "@git/a/b/4 @artifact/",
            ],
            "a",
        ),
    ] {
        assert_place(&generated(path, copies), &format!("{FLEET}, {in_git} (v1)"));
    }
    assert_place(
        &from_file(generated("prod", &layered), "../base/web.yaml"),
        &format!("{FLEET}, apps/eu (v1), an overlay of apps/base/web.yaml"),
    );
    assert_place(
        &generated("prod", &["@git/a/** @artifact/", "@other/b/** @artifact/"]),
        &format!("Bucket blog/files, b or {FLEET}, a (v1)"),
    );
}

#[test]
fn captures_nested_artifacts_and_a_dump_without_the_artifact_are_traced() {
    let mut captured = generated("", &["@git/apps/{app}/envs/{env}/** @artifact/"]);
    captured.cluster[2]["spec"]["artifacts"][0]["name"] = json!("{app}");
    captured.cluster[3]["metadata"]["labels"] = json!({"app": "web", "env": "eu"});
    assert_place(&captured, &format!("{FLEET}, apps/web/envs/eu (v1)"));

    let mut nested = generated("eu", &["@inner/web/** @artifact/"]);
    nested
        .cluster
        .extend(generator("inner", &["@git/apps/** @artifact/"]));
    assert_place(&nested, &format!("{FLEET}, apps/web/eu (v1)"));

    let mut partial = generated("eu", &["@git/apps/** @artifact/"]);
    partial.cluster.pop();
    assert_place(&partial, &format!("{FLEET}, apps/eu (v1)"));
}

#[test]
fn an_artifact_that_cannot_be_traced_is_named_itself() {
    let plain = || generated("eu", &["@git/apps/** @artifact/"]);
    let mut foreign = plain();
    foreign.cluster[3]["spec"]["sourceRef"]["kind"] = json!("Pipeline");
    for scene in [
        foreign,
        generated("eu", &["@git/apps/** @artifact/europe/"]),
        generated("eu", &["@git/apps/** @artifact/", "@none/** @artifact/"]),
        generated("eu", &["@git/{app}/** @artifact/"]),
        generated("eu", &["@git/../** @artifact/"]),
        generated("eu", &["@git/apps/** @artifact/"; 65]),
        hiding(&["ExternalArtifact"], plain()),
        hiding(&["ArtifactGenerator"], plain()),
    ] {
        assert_place(&scene, "ExternalArtifact flux/web, eu");
    }
    assert_place(
        &hiding(&["GitRepository"], plain()),
        "GitRepository flux/fleet, apps/eu",
    );

    let mut endless = generated("eu", &["@inner/** @artifact/"]);
    endless
        .cluster
        .extend(generator("inner", &["@inner/** @artifact/"]));
    assert_place(&endless, "ExternalArtifact flux/inner, eu");
}

#[test]
fn show_repository_tells_a_caller_who_may_read_nothing() {
    let everything = &[
        "Kustomization",
        "GitRepository",
        "ExternalArtifact",
        "ArtifactGenerator",
    ];
    let scene = || hiding(everything, generated("eu", &["@git/apps/** @artifact/"]));
    let headline = "Deployment shop/web is managed by a GitOps manager that is not visible to you";
    assert_eq!(
        scene().warnings(),
        [
            &format!("{headline}; the next reconcile will undo this edit."),
            "Put it in Git, in a checkout: handsoff backport deployment/web -n shop --repo ."
        ]
    );
    assert_eq!(
        scene().under("message: {showRepository: true}").warnings(),
        [
            format!("{headline}; the next reconcile will undo this edit."),
            format!("Change it in {FLEET}, apps/eu (v1).")
        ]
    );
}

#[test]
fn a_hub_needs_its_own_show_repository() {
    let scene = generated("eu", &["@git/apps/** @artifact/"])
        .manager(&json!({"spec": {"kubeConfig": {"secretRef": {"name": "eu"}}}}));
    let place = |on_hub: bool, in_messages: bool| {
        let hub = json!({"name": "mgmt", "kubeconfig": "k", "identities": ["hub"], "destinations": ["flux/eu"], "showRepository": on_hub});
        let policy = json!({"hubs": [hub], "message": {"showRepository": in_messages}});
        let policy = Policy::parse(&policy.to_string()).unwrap();
        let settings = policy.settings();
        let hub_settings = settings.on_hub("mgmt", &policy.hubs[0].destinations);
        let mut dump = Dump::new(settings.clone());
        for object in scene.cluster.iter().map(Document::from_value) {
            let watched = WatchedKind::of(&ObjectRef::of(object.root())).unwrap();
            dump.cache
                .upsert(watched.digest(object.root(), &hub_settings));
        }
        let body = json!({"request": scene.request}).to_string();
        let review = Review::new(body.as_bytes()).unwrap();
        let request = review.request().unwrap();
        let objects = Objects::of(&request, review.objects().unwrap());
        let edit = Edit::new(&request, &objects);
        let evaluator = Evaluator {
            cache: &dump.cache,
            policy: &policy,
            settings: &settings,
            lookups: &dump,
            now: jiff::Timestamp::UNIX_EPOCH,
        };
        let judgement = evaluator.judge(&edit, |_| true).unwrap();
        place_text(&judgement.advice.unwrap().locations)
    };
    assert_eq!(place(false, true), None);
    assert_eq!(place(true, false), Some(format!("{FLEET}, apps/eu (v1)")));
}

#[test]
fn a_record_has_the_source_as_fields() {
    let source = |scene: Scene| json!(scene.hear().unwrap().record.source);
    let in_platform = |path| json!({"repository": PLATFORM, "path": path, "revision": "main"});
    let in_fleet = |path| json!({"repository": FLEET, "path": path, "revision": "v1"});
    let with_file = |mut source: Value, file: &str| {
        source["file"] = json!(file);
        source
    };
    let given = |file| sourced(json!({"source": {"helm": {"valueFiles": [file]}}}));
    let git = json!({"kind": "GitRepository", "name": "fleet", "namespace": "flux"});
    let chart = json!({"chart": {"spec": {"sourceRef": git, "valuesFiles": ["./prod.yaml"]}}});
    let from_artifact = |copy| from_file(generated("", &[copy]), "web.yaml");
    for (scene, expected) in [
        (
            hiding(&["Application"], Scene::scaled()),
            in_platform("apps/shop"),
        ),
        (
            from_file(Scene::scaled(), "web.yaml"),
            with_file(in_platform("apps/shop"), "apps/shop/web.yaml"),
        ),
        (
            from_file(Scene::scaled(), "../base/web.yaml"),
            in_platform("apps/shop"),
        ),
        (
            given("/envs/prod.yaml"),
            with_file(in_platform("envs"), "envs/prod.yaml"),
        ),
        (given("https://example.com/v.yaml"), Value::Null),
        (
            Scene::scaled().in_helm_release(&json!({})),
            in_fleet("apps/prod"),
        ),
        (
            Scene::scaled().in_helm_release(&chart),
            with_file(in_fleet("."), "prod.yaml"),
        ),
        (
            from_artifact("@git/apps/** @artifact/"),
            with_file(in_fleet("apps"), "apps/web.yaml"),
        ),
        (
            from_artifact("@git/dist/*.tgz @artifact/ Extract"),
            in_fleet("dist"),
        ),
        (from_artifact("@other/** @artifact/"), Value::Null),
        (
            sourced(json!({"sources": [{"repoURL": "a.git"}, {"repoURL": "b.git"}]})),
            Value::Null,
        ),
    ] {
        assert_eq!(source(scene), expected);
    }
}
