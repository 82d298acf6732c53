//! What the name of a field manager says about who wrote. Anybody can pass any name, so it proves nothing.

use crate::k8s::object::glob;

/// The field manager of handsoff's own writes.
pub(crate) const HANDSOFF: &str = "handsoff";
pub(crate) const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";
/// The API server's own name for its upkeep of the last-applied annotation.
const LAST_APPLIED_UPKEEP: &str = "kubectl-last-applied";

/// Each also stands for its parts, as `kubectl` does for `kubectl-edit`.
const TOOLS: [&str; 9] = [
    "argocd-server",
    "flux-operator-ctl",
    "flux-operator-web",
    "k9s",
    "kn",
    "kubectl",
    "oc",
    "virtctl",
    "node-fetch",
];
/// People edit with these too, but so do pipelines.
const SCRIPTING_TOOLS: [&str; 19] = [
    // These are what HTTP and Kubernetes libraries call themselves, unless a program gives them a name.
    "axios",
    "curl",
    "go-http-client",
    "httpie",
    "insomnia",
    "kubernetes java client",
    "okhttp",
    "openapi-generator",
    "postmanruntime",
    "python",
    "swagger-codegen",
    "undici",
    "wget",
    // These apply what a person has written.
    "ansible",
    "hashicorp",
    "opentofu",
    "pulumi",
    "terraform",
    "tofu",
];
/// Controllers whose name does not say that they are one.
const CONTROLLERS: [&str; 15] = [
    "argocd",
    "before-first-apply",
    "cert-manager",
    "cainjector",
    "k3s",
    "keda",
    "kube-apiserver",
    "kube-scheduler",
    LAST_APPLIED_UPKEEP,
    "kubelet",
    "kube-webhook-certgen",
    "pilot-discovery",
    "reloader",
    "rollouts",
    "vpa",
];
/// Tools whose name with a suffix is a controller's, as `helm-controller` is.
const TOOLS_WITHOUT_PARTS: [&str; 3] = ["flux", "helm", "node"];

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
    Controller,
    Unknown,
}

impl Writer {
    pub(crate) fn of(field_manager: &str) -> Self {
        let name = field_manager.to_ascii_lowercase();
        let is_part_of = |known: &&str| is_part(&name, known);
        let is_tool = TOOLS.iter().chain(&SCRIPTING_TOOLS).any(is_part_of)
            || TOOLS_WITHOUT_PARTS.contains(&&*name)
            || has_word(&name, &DASHBOARD_WORDS);
        // An operator is often named after what it installs or runs, as `console-operator` is.
        let is_a_controller = name
            .rsplit('-')
            .next()
            .is_some_and(|last| ["controller", "operator"].contains(&last));
        if has_word(&name, &["mcp"]) || (is_tool && !is_a_controller && name != LAST_APPLIED_UPKEEP)
        {
            Self::Tool
        } else if has_word(&name, &["controller", "operator"]) || CONTROLLERS.iter().any(is_part_of)
        {
            Self::Controller
        } else {
            Self::Unknown
        }
    }

    /// `tools` are the policy's `actors.tools`.
    pub(crate) fn with_tools(field_manager: &str, tools: &[String]) -> Self {
        if tools.iter().any(|tool| glob(tool, field_manager)) {
            Self::Tool
        } else {
            Self::of(field_manager)
        }
    }
}

fn is_part(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// Such a tool is no sign that an account is a person's.
pub(crate) fn is_scripting_tool(field_manager: &str) -> bool {
    SCRIPTING_TOOLS
        .iter()
        .any(|tool| is_part(&field_manager.to_ascii_lowercase(), tool))
}

/// A release may be installed under one of these names, and upgraded under another.
pub(crate) fn is_helm(field_manager: &str) -> bool {
    ["helm", "helm3", "helm4", "helm.exe"].contains(&field_manager)
        || field_manager.starts_with("terraform-provider-helm")
}

/// Flux goes by this prefix too, when it removes what people have added.
pub(crate) fn is_kubectl(field_manager: &str) -> bool {
    field_manager.starts_with("kubectl")
}

/// An agent's MCP server does what somebody asks of it, as kubectl does.
pub(crate) fn is_interactive(field_manager: &str) -> bool {
    is_kubectl(field_manager) || has_word(field_manager, &["mcp"])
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
            "flux-operator-mcp",
            "OpenAPI-Generator",
            "python-requests",
            "Terraform",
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
