use super::Class::{Automation, Exempt, Manager, Person, System};
use super::*;

/// `/` in a name stands for the service account prefix. The flags are `u` for a UID, `c` for a credential id, `p` for
/// a pod, `k` for kubectl, `m` if a manager impersonates the account, and `o` for the group that is on call.
const CASES: &[(&str, &str, Class)] = &[
    ("/ci:portal", "ucp", Person),
    ("/anywhere:team-argocd-server", "ucp", Person),
    ("/gitops:sync", "k", Person),
    ("/gitops:sync", "", Manager),
    ("hub-user", "", Manager),
    // Only an impersonated account stands for a manager.
    ("/shop:tenant", "mk", Person),
    ("/shop:tenant", "m", Manager),
    ("/shop:tenant", "muc", Person),
    ("/shop:tenant", "mucp", Automation),
    // Built-in accounts, which `--as` does not give.
    ("/argocd:argocd-application-controller", "", Person),
    ("/kube-system:deployment-controller", "", Person),
    ("/argocd:argocd-application-controller", "ucpk", Manager),
    (
        "/openshift-gitops:openshift-gitops-applicationset-controller",
        "ucp",
        Manager,
    ),
    ("/flux-system:helm-controller", "ucp", Manager),
    ("/kube-system:argocd-manager", "u", Manager),
    ("/kube-system:generic-garbage-collector", "uc", System),
    ("system:node:n1", "", System),
    ("eks:addon-manager", "k", System),
    // An aggregated API drops the UID.
    ("/argocd:argocd-application-controller", "cp", Manager),
    ("/argocd:argocd-application-controller", "p", Manager),
    ("/kube-system:generic-garbage-collector", "c", System),
    // Flux under its lockdown.
    ("/flux-system:kustomize-controller", "", Automation),
    ("/flux-system:kustomize-controller", "m", Manager),
    ("/flux-system:kustomize-controller", "mk", Person),
    // A built-in name counts only in its own namespace.
    ("/mine:argocd-application-controller", "ucp", Automation),
    ("/mine:kustomize-controller", "uc", Person),
    (
        "/kube-system:aws-load-balancer-controller",
        "ucp",
        Automation,
    ),
    // Machines that no list knows.
    ("system:l7-lb-controller-neg", "", Automation),
    ("system:l7-lb-controller-neg", "k", Person),
    ("system:bootstrap:abcdef", "", Automation),
    (
        "service-1@container-engine-robot.iam.gserviceaccount.com",
        "",
        Automation,
    ),
    ("/cattle-system:cattle", "u", Automation),
    ("/portainer:agent", "u", Automation),
    ("/portainer:agent", "uk", Person),
    ("/kube-system:gardener-internal", "uc", Automation),
    ("/kube-system:default", "uck", Person),
    ("/shop:script", "uc", Person),
    ("system:admin", "", Person),
    ("system:anonymous", "", Person),
    // The policy's lists, and pods.
    ("dev", "o", Exempt),
    ("terraform", "", Automation),
    ("/shop:operator", "", Automation),
    ("/shop:operator", "ucpk", Automation),
    ("dev", "p", Person),
];

fn user(name: &str, flags: &str) -> User {
    let group = if flags.contains('o') {
        "oncall"
    } else {
        "system:masters"
    };
    let mut user = User {
        username: name.replace('/', "system:serviceaccount:"),
        groups: vec![group.into()],
        ..User::default()
    };
    if flags.contains('u') {
        user.uid = "uid".into();
    }
    for (flag, key) in [('c', CREDENTIAL_ID), ('p', POD_NAME)] {
        if flags.contains(flag) {
            user.extra.insert(key.into(), vec!["x".into()]);
        }
    }
    user
}

#[test]
fn first_match_gives_the_class() {
    let policy = Policy::parse(
        "
actors: {people: ['*:ci:portal'], managers: ['*:gitops:sync'], automation: [terraform], exempt: ['group:oncall']}
hubs: [{name: h, kubeconfig: k, identities: [hub-user]}]",
    )
    .unwrap();
    for &(name, flags, expected) in CASES {
        let class_of =
            |user: &User| classify(user, flags.contains('k'), &policy, |_| flags.contains('m'));
        let user = user(name, flags);
        assert_eq!(class_of(&user), expected, "{name} {flags}");
        let as_recorded = Credential::user(Credential::of(&user), &user.username, &user.groups);
        assert_eq!(
            class_of(&as_recorded),
            expected,
            "{name} {flags}, as recorded"
        );
    }
}
