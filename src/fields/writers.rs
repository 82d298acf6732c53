//! What the name of a field manager says about who wrote. Anybody can pass any name, so it proves nothing.

/// The field manager of handsoff's own writes.
pub(crate) const HANDSOFF: &str = "handsoff";
pub(crate) const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";
/// The API server's own name for its upkeep of the last-applied annotation.
const LAST_APPLIED_UPKEEP: &str = "kubectl-last-applied";

/// Each also stands for its parts, as `kubectl` does for `kubectl-edit`.
const TOOLS: [&str; 8] = [
    "argocd-server",
    "flux-operator-web",
    "k9s",
    "kn",
    "kubectl",
    "node-fetch",
    "oc",
    "virtctl",
];
/// Tools whose name with a suffix is a controller's, as `helm-controller` is.
const TOOLS_WITHOUT_PARTS: [&str; 2] = ["flux", "helm"];

/// Words in the field manager of a dashboard, or in the name of an account that people use one with.
pub(crate) const DASHBOARD_WORDS: [&str; 14] = [
    "aptakube",
    "backstage",
    "console",
    "dashboard",
    "freelens",
    "headlamp",
    "kubeapps",
    "kubenav",
    "lens",
    "mozilla",
    "openlens",
    "portainer",
    "portal",
    "ui",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    /// Something that people edit with.
    Tool,
    Unknown,
}

impl Writer {
    pub(crate) fn of(field_manager: &str) -> Self {
        let is_part_of = |tool: &&str| {
            field_manager
                .strip_prefix(tool)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        let is_tool = TOOLS.iter().any(is_part_of)
            || TOOLS_WITHOUT_PARTS.contains(&field_manager)
            || is_dashboard(field_manager);
        if is_tool && field_manager != LAST_APPLIED_UPKEEP {
            Self::Tool
        } else {
            Self::Unknown
        }
    }
}

/// An operator that installs a dashboard is named after it too.
fn is_dashboard(field_manager: &str) -> bool {
    has_word(field_manager, &DASHBOARD_WORDS)
        && !has_word(field_manager, &["controller", "operator"])
}

/// Flux goes by this prefix too, when it removes what people have added.
pub(crate) fn is_kubectl(field_manager: &str) -> bool {
    field_manager.starts_with("kubectl")
}

pub(crate) fn has_word(text: &str, words: &[&str]) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| words.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_that_is_named_after_a_tool_is_none() {
        for tool in [
            "kubectl-edit",
            "helm",
            "flux",
            "Mozilla",
            "headlamp",
            "flux-operator-web",
        ] {
            assert_eq!(Writer::of(tool), Writer::Tool, "{tool}");
        }
        for other in [
            "helm-controller",
            "flux-operator",
            "console-operator",
            "ocean",
            LAST_APPLIED_UPKEEP,
            HANDSOFF,
        ] {
            assert_ne!(Writer::of(other), Writer::Tool, "{other}");
        }
    }
}
