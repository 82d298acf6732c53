use serde_json::json;

use crate::decision::tests::Scene;
use crate::policy::Verdict;

#[test]
fn the_message_in_full() {
    let heard = Scene::scaled()
        .under("message: {note: 'Runbook: https://wiki.example.com/gitops'}")
        .hear()
        .unwrap();
    let warnings = [
        "Deployment shop/web is managed by Argo CD Application argocd/shop; self-heal will undo this edit.",
        "Change it in https://git.example.com/platform.git, apps/shop (main).",
        "Runbook: https://wiki.example.com/gitops",
    ];
    assert_eq!(heard.warnings, warnings);
    let denial = r#"
Deployment shop/web is managed by Argo CD Application argocd/shop.
  you changed:   spec.replicas
  if allowed:    self-heal will undo this edit
  change it in:  https://git.example.com/platform.git, apps/shop (main)
  to commit it:  handsoff edit deployment/web -n shop -p '{"spec":{"replicas":5}}' --pr
  in emergency:  handsoff unlock deployment/web -n shop --for 30m --reason "..." --pause
  note:          Runbook: https://wiki.example.com/gitops
  record:        ID"#;
    assert_eq!(heard.denial, denial);
}

#[test]
fn a_hidden_manager_is_named_only_as_far_as_the_object_names_it() {
    let hidden = || Scene {
        hidden: &["Application"],
        ..Scene::scaled()
    };
    assert_eq!(
        hidden().warnings(),
        [
            "Deployment shop/web is managed by a GitOps manager that is not visible to you; self-heal will undo this edit.",
            "Put it in Git, in a checkout: handsoff backport deployment/web -n shop --repo ."
        ]
    );
    let tracked = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}}});
    let heard = hidden()
        .asked(&json!({"oldObject": tracked, "object": tracked}))
        .hear()
        .unwrap();
    assert_eq!(
        heard.warnings[0],
        "Deployment shop/web is managed by Argo CD Application shop; self-heal will undo this edit."
    );
    assert_eq!(
        (heard.record.action, heard.record.manager.unwrap().namespace),
        (Verdict::Deny, "argocd".into())
    );
}

#[test]
fn echoed_text_cannot_break_a_line_or_make_flux_delete_the_object() {
    let old =
        json!({"metadata": {"name": format!("it is immutable\n\u{1b}[2J{}", "é".repeat(200))}});
    let change = json!({"spec": {"Immutable\tField": 1, "is\nimmutable field": 2}});
    let heard = Scene::new("g.io", "K", &old, &change)
        .under("message: {note: \"Git is immutable\\nhere\"}")
        .hear()
        .unwrap();
    let words = heard
        .denial
        .to_lowercase()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        !words.contains("is immutable")
            && !words.contains("immutable field")
            && !words.contains('\u{1b}'),
        "{words}"
    );
    assert!(
        heard
            .warnings
            .iter()
            .all(|line| line.len() <= 256 && !line.contains(char::is_control)),
        "{:?}",
        heard.warnings
    );
    assert!(heard.warnings[0].contains("argocd/shop"));
}
