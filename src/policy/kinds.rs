//! Patterns for kinds, in the policy's own notation and in kubectl's.

use std::sync::LazyLock;

use schemars::JsonSchema;

use super::notation::{Notation, deserialize_as_notation, is_glob, is_made_of};
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};
use crate::k8s::object::{NAMESPACE, glob};

const SPELLING: &str =
    "a kind is written KIND or GROUP/KIND, with no version, such as apps/Deployment";

static WELL_KNOWN: LazyLock<Catalog> = LazyLock::new(Catalog::well_known);

/// The only groups without a dot. No custom resource can join them.
const CLOSED_GROUPS: [&str; 6] = ["", "apps", "autoscaling", "batch", "extensions", "policy"];

/// The kinds of the closed groups that the catalog leaves out.
const RARE_KINDS: [&str; 7] = [
    "binding",
    "componentstatus",
    "controllerrevision",
    "eviction",
    "podsecuritypolicy",
    "podtemplate",
    "scale",
];

/// Endings that many groups share, but that are not groups.
const GROUP_FAMILIES: [&str; 4] = ["k8s.io", "x-k8s.io", "fluxcd.io", "toolkit.fluxcd.io"];

/// Spelled like this, these are custom kinds and not kubectl's short names.
const KINDS_LIKE_SHORT_NAMES: [&str; 5] = ["App", "GitRepo", "HelmRepo", "Limits", "Quota"];

/// `KIND` or `GROUP/KIND`, with globs and in any letter case, or a name that kubectl takes. The core group is `core`.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct KindPattern {
    group: String,
    /// Globs in lower case: the kind as it was written, and the kinds whose plural or short name it may be.
    kinds: Vec<String>,
}

deserialize_as_notation!(KindPattern);

impl std::str::FromStr for KindPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::read_leniently(text).map_err(|_| SPELLING)
    }
}

impl Notation for KindPattern {
    fn read(text: &str) -> Result<Self, String> {
        let (group, kind) = split(text);
        let group = group.to_ascii_lowercase();
        let is_well_formed = !kind.is_empty()
            && is_made_of(kind, "-*?")
            && is_made_of(&group, "-.*?")
            && !is_version(kind)
            && !is_version(&group);
        if !is_well_formed {
            return Err(SPELLING.into());
        }
        let mut pattern = Self {
            group: if group == "core" {
                String::new()
            } else {
                group
            },
            kinds: with_singulars(&kind.to_ascii_lowercase()),
        };
        if !KINDS_LIKE_SHORT_NAMES.contains(&kind) {
            pattern.add_kind_with_short_name(&kind.to_ascii_lowercase());
        }
        match pattern.misspelled_kind() {
            Some(api) => Err(format!(
                "did you mean {}? Write a custom kind of such a name as GROUP/KIND",
                spelled(api)
            )),
            None => pattern.in_its_real_group(),
        }
    }

    fn literally(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (group, kind) = text.split_once('/').unwrap_or(("*", &text));
        let is_a_kind = !kind.is_empty() && !kind.contains(['/', '.', ' ', ',']) && group != "v1";
        is_a_kind.then(|| Self {
            group: if group == "core" { "" } else { group }.into(),
            kinds: vec![kind.into()],
        })
    }
}

impl KindPattern {
    pub fn matches(&self, group: &str, kind: &str) -> bool {
        self.matches_group(group) && self.matches_kind(kind)
    }

    fn matches_group(&self, group: &str) -> bool {
        self.group == "*" || glob(&self.group, group)
    }

    fn matches_kind(&self, kind: &str) -> bool {
        let kind = kind.to_ascii_lowercase();
        self.kinds.iter().any(|pattern| glob(pattern, &kind))
    }

    /// Whether it names a kind that is known to lie in no namespace.
    pub(super) fn is_outside_namespaces(&self) -> bool {
        self.well_known().is_some_and(|api| {
            // Storage and network add-ons have a namespaced kind called Node.
            let may_be_custom = api.kind == "Node" && is_glob(&self.group);
            api.scope == Scope::Cluster
                && api.kind != NAMESPACE.kind
                && self.matches_group(&api.group)
                && !may_be_custom
        })
    }

    /// The well-known kind of this name, in whichever group.
    fn well_known(&self) -> Option<&'static ApiKind> {
        let is_named = |api: &&ApiKind| self.kinds.contains(&api.kind.to_ascii_lowercase());
        WELL_KNOWN.kinds.iter().find(is_named)
    }

    /// The well-known kind that a name with no group misses by one letter.
    fn misspelled_kind(&self) -> Option<&'static ApiKind> {
        /// Shorter names are a letter away from other words, as `Role` is from `Rule`.
        const MIN_LETTERS: usize = 6;
        if self.group != "*" || is_glob(&self.kinds[0]) || self.well_known().is_some() {
            return None;
        }
        WELL_KNOWN.kinds.iter().find(|api| {
            let kind = api.kind.to_ascii_lowercase();
            let is_close = |name: &String| {
                name.len().abs_diff(kind.len()) <= 1 && strsim::osa_distance(name, &kind) == 1
            };
            kind.len() >= MIN_LETTERS && self.kinds.iter().any(is_close)
        })
    }

    fn add_kind_with_short_name(&mut self, name: &str) {
        let has_it = |api: &&ApiKind| {
            api.short_names.iter().any(|short| short == name) && self.matches_group(&api.group)
        };
        if let Some(api) = WELL_KNOWN.kinds.iter().find(has_it) {
            self.kinds.push(api.kind.to_ascii_lowercase());
        }
    }

    /// Corrects the group where only one can be meant, and refuses a group that cannot hold the kind.
    fn in_its_real_group(mut self) -> Result<Self, String> {
        if is_glob(&self.group) {
            return Ok(self);
        }
        let is_closed = CLOSED_GROUPS.contains(&&*self.group);
        let is_family = GROUP_FAMILIES.contains(&&*self.group);
        let is_known = WELL_KNOWN.kinds.iter().any(|api| api.group == self.group);
        let has_dot = self.group.contains('.');
        match self.well_known() {
            Some(api) if api.group == self.group => Ok(self),
            Some(api) if is_closed || api.group.split('.').next() == Some(&*self.group) => {
                self.group.clone_from(&api.group);
                Ok(self)
            }
            Some(api) if is_known || is_family || !has_dot => Err(format!(
                "that kind is in another group; write {}",
                spelled(api)
            )),
            None if is_closed => self.in_a_closed_group(),
            None if is_family => Err(format!(
                "{0} is only the end of a group's name; write GROUP/KIND, or *.{0}/* for all such groups",
                self.group
            )),
            None if !has_dot => Err(format!(
                "{SPELLING}; a group is written in full, such as cert-manager.io/*"
            )),
            _ => Ok(self),
        }
    }

    fn in_a_closed_group(self) -> Result<Self, String> {
        let members: Vec<_> = WELL_KNOWN
            .kinds
            .iter()
            .filter(|api| api.group == self.group)
            .collect();
        let mut kinds = members.iter().map(|api| &*api.kind).chain(RARE_KINDS);
        if kinds.any(|kind| self.matches_kind(kind)) {
            return Ok(self);
        }
        let distance =
            |api: &&ApiKind| strsim::osa_distance(&self.kinds[0], &api.kind.to_ascii_lowercase());
        Err(match members.into_iter().min_by_key(distance) {
            Some(api) => format!(
                "that group has no such kind; its closest is {}",
                spelled(api)
            ),
            None => SPELLING.into(),
        })
    }
}

fn spelled(api: &ApiKind) -> String {
    let group = if api.group.is_empty() {
        "core"
    } else {
        &api.group
    };
    format!("{group}/{}", api.kind)
}

/// Returns the group and the kind of `GROUP/KIND`, `KIND`, `KIND.GROUP` or `KIND.VERSION.GROUP`.
fn split(text: &str) -> (&str, &str) {
    if let Some(group_and_kind) = text.split_once('/') {
        return group_and_kind;
    }
    let Some((kind, rest)) = text.split_once('.') else {
        return ("*", text);
    };
    let (first, after_first) = rest.split_once('.').unwrap_or((rest, ""));
    (if is_version(first) { after_first } else { rest }, kind)
}

/// Whether this is an API version, such as `v1` or `v2beta1`.
fn is_version(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('v') else {
        return false;
    };
    let stage = rest.trim_matches(|c: char| c.is_ascii_digit());
    rest.starts_with(|c: char| c.is_ascii_digit()) && ["", "alpha", "beta"].contains(&stage)
}

/// Returns the name, and each word that it may be the English plural of.
fn with_singulars(name: &str) -> Vec<String> {
    const ENDINGS: [(&str, &str); 7] = [
        ("s", ""),
        ("ies", "y"),
        ("ses", "s"),
        ("xes", "x"),
        ("ches", "ch"),
        ("shes", "sh"),
        ("oes", "o"),
    ];
    let mut names = vec![name.to_owned()];
    if name == "endpoints" || name.ends_with("ss") {
        return names;
    }
    for (plural, singular) in ENDINGS {
        // `*s` is not the plural of `*`.
        let stem = name.strip_suffix(plural);
        if let Some(stem) = stem.filter(|stem| stem.ends_with(char::is_alphanumeric)) {
            names.push(format!("{stem}{singular}"));
        }
    }
    names
}
