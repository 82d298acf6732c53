//! The fields by which the items of Kubernetes' lists are told apart.

use super::path::ItemKey;

/// Where a client-side apply merges a list item by item. Anywhere else it replaces the list.
#[derive(Clone, Copy)]
enum Merged {
    Anywhere,
    /// Under a field with one of these names. A Pod's spec lies at another depth in each kind, so only that counts.
    Under(&'static [&'static str]),
    /// In this kind, under this field.
    In(&'static str, &'static str),
}

use Merged::{Anywhere, In, Under};

const SPEC: Merged = Under(&["spec"]);
const NAME: &[&str] = &["name"];

/// Each list's name, its key, and where it is merged. An item with no key fields is its own key. A list that may have
/// several keys has a row for each, the likeliest first.
const LISTS: [(&str, &[&str], Merged); 22] = [
    ("containers", NAME, SPEC),
    ("drivers", NAME, In("CSINode", "spec")),
    ("env", NAME, Anywhere),
    ("ephemeralContainers", NAME, SPEC),
    ("finalizers", &[], Under(&["metadata"])),
    ("hostAliases", &["ip"], SPEC),
    ("imagePullSecrets", NAME, SPEC),
    ("initContainers", NAME, SPEC),
    ("matchConditions", NAME, Anywhere),
    ("ownerReferences", &["uid"], Under(&["metadata"])),
    ("podCIDRs", &[], In("Node", "spec")),
    (
        "ports",
        &["containerPort", "protocol"],
        Under(&["containers", "initContainers", "ephemeralContainers"]),
    ),
    ("ports", &["port", "protocol"], In("Service", "spec")),
    ("resourceClaims", NAME, SPEC),
    ("schedulingGates", NAME, SPEC),
    ("secrets", NAME, In("ServiceAccount", "")),
    (
        "topologySpreadConstraints",
        &["topologyKey", "whenUnsatisfiable"],
        SPEC,
    ),
    ("variables", NAME, In("ValidatingAdmissionPolicy", "spec")),
    ("volumeDevices", &["devicePath"], Anywhere),
    ("volumeMounts", &["mountPath"], Anywhere),
    ("volumes", NAME, SPEC),
    ("webhooks", NAME, Under(&[""])),
];

/// The keys that may identify the items of a list with this name. Most lists of custom resources go by `name`.
pub(crate) fn candidates(list_name: &str) -> impl Iterator<Item = ItemKey> {
    let rows = LISTS
        .iter()
        .filter(move |(name, key, _)| *name == list_name && *key != NAME);
    rows.map(|(_, key, _)| ItemKey(key)).chain([ItemKey(NAME)])
}

/// The key of a list that a client-side apply merges in a built-in kind. Only its first field counts there.
pub(crate) fn merged_by(kind: &str, parent: &str, list_name: &str) -> Option<ItemKey> {
    let is_merged = |merged| match merged {
        Anywhere => true,
        Under(parents) => parents.contains(&parent),
        In(own_kind, own_parent) => (own_kind, own_parent) == (kind, parent),
    };
    let row = LISTS
        .iter()
        .find(|(name, _, merged)| *name == list_name && is_merged(*merged));
    row.map(|(_, key, _)| ItemKey(key))
}

/// What the API server fills in for a key field that a manifest leaves out.
pub(crate) fn default_of(key_field: &str) -> Option<&'static str> {
    (key_field == "protocol").then_some("TCP")
}
