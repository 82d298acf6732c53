//! The policy file. Its doc comments are also the descriptions in the JSON Schema.

mod diagnostics;
pub(crate) mod file;
mod kinds;
mod layout;
mod names;
mod notation;
mod operations;
mod paths;
mod rules;
mod unlocks;
mod unreachable_rules;
mod values;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::kinds::KindPattern;
use self::layout::Layout;
pub(crate) use self::names::names_one_user;
pub(crate) use self::notation::{Notation, is_glob};
pub use self::operations::built_in_operations;
pub(crate) use self::paths::{FieldPath, is_guarded_input};
pub(crate) use self::rules::{Ignore, Placement, Rule, any_or_empty};
pub(crate) use self::unlocks::{NEEDS_APPROVAL, Unlock};
pub(crate) use self::values::{ManagerPattern, Span};
use crate::gitops::Settings;
use crate::k8s::selector::Selector;
use crate::k8s::yaml;

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Audit,
    #[default]
    Warn,
    Deny,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Audit,
    Warn,
    Deny,
}

impl Mode {
    /// The action taken: the lower of the verdict and the mode.
    pub fn cap(self, verdict: Verdict) -> Verdict {
        verdict.min(match self {
            Self::Off => Verdict::Allow,
            Self::Audit => Verdict::Audit,
            Self::Warn => Verdict::Warn,
            Self::Deny => Verdict::Deny,
        })
    }
}

/// What handsoff does about hand edits. Every key is optional.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    /// The strongest action to take wherever no rule matches. The default is warn.
    pub mode: Mode,
    /// A name for this cluster, written into every record.
    pub cluster: String,
    /// What a dry run gets where the real write would be denied.
    pub dry_run: DryRun,
    /// The first rule that matches sets the mode.
    #[serde(deserialize_with = "or_default")]
    pub rules: Vec<Rule>,
    #[serde(deserialize_with = "or_default")]
    pub verdicts: Verdicts,
    #[serde(deserialize_with = "or_default")]
    pub actors: Actors,
    /// Fields that people may change although they are managed.
    #[serde(deserialize_with = "or_default")]
    pub ignore: Vec<Ignore>,
    /// Run-time writes that are not edits, such as triggers and pauses. They are added to the built-in table.
    #[serde(deserialize_with = "or_default")]
    pub operations: Vec<Ignore>,
    #[serde(deserialize_with = "or_default")]
    pub argo: Argo,
    #[serde(deserialize_with = "or_default")]
    pub flux: Flux,
    #[serde(deserialize_with = "or_default")]
    pub unlock: Unlock,
    #[serde(deserialize_with = "or_default")]
    pub audit: Audit,
    #[serde(deserialize_with = "or_default")]
    pub message: Message,
    /// Clusters whose managers apply to this one.
    #[serde(deserialize_with = "or_default")]
    pub hubs: Vec<Hub>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DryRun {
    /// It passes, with a warning that says what the real write would get.
    #[default]
    Warn,
    /// It gets the same answer as the real write.
    Same,
}

/// What deny mode does in each situation on which teams differ.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Verdicts {
    pub shared: Verdict,
    pub disagree: Verdict,
    pub claimed: Verdict,
    pub uninventoried: Verdict,
    pub inherited: Verdict,
    pub suspended: Verdict,
    pub automation: Verdict,
    pub operation: Verdict,
    pub likely_operation: Verdict,
    pub helm: Verdict,
    pub unknown: Verdict,
    pub other_revision: Verdict,
}

impl Default for Verdicts {
    fn default() -> Self {
        use Verdict::{Allow, Audit, Deny, Warn};
        Self {
            shared: Warn,
            disagree: Warn,
            claimed: Warn,
            uninventoried: Warn,
            inherited: Warn,
            suspended: Deny,
            automation: Warn,
            operation: Audit,
            likely_operation: Warn,
            helm: Allow,
            unknown: Allow,
            other_revision: Warn,
        }
    }
}

/// Globs for user names, added to the built-in lists. `group:NAME` matches a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Actors {
    pub people: Vec<String>,
    pub managers: Vec<String>,
    pub automation: Vec<String>,
    pub exempt: Vec<String>,
    /// Globs for further field managers that people edit with. These are not user names.
    pub tools: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Argo {
    /// Further names and server URLs by which Argo CD knows this cluster.
    pub local_destinations: Vec<String>,
    /// The label that Argo CD tracks by.
    pub instance_label: String,
}

impl Default for Argo {
    fn default() -> Self {
        let Settings {
            local_destinations,
            instance_label,
            ..
        } = Settings::default();
        Self {
            local_destinations,
            instance_label,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Flux {
    /// The value of the controllers' `--default-service-account` flag.
    pub default_service_account: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// Which changed values a record keeps. A Secret's are never kept.
    pub values: Values,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    None,
    #[default]
    Safe,
    All,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Message {
    /// A line of your own, such as a runbook link, added to every warning and denial.
    pub note: String,
    /// Whether people who may not read the manager are told the place in Git too.
    pub show_repository: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Hub {
    pub name: String,
    /// A file, relative to the policy file.
    pub kubeconfig: String,
    /// This cluster's Argo CD names or servers, and its Flux `kubeConfig` references as NAMESPACE/NAME.
    #[serde(default)]
    pub destinations: Vec<String>,
    /// Who the hub's controllers are when they write to this cluster.
    pub identities: Vec<String>,
    /// A paused hub is not watched, and its managers guard nothing.
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub pause_reason: String,
    /// Whether messages name the repository of the hub's managers. Access to those cannot be checked here.
    #[serde(default)]
    pub show_repository: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("the file is empty; write `{{}}` for the defaults")]
    Empty,
    #[error("the file is larger than 1 MiB")]
    TooLarge,
    #[error("the file holds several YAML documents, and a policy is one")]
    SeveralDocuments,
    #[error(
        "hub {0} needs a unique name, of at most 63 characters, and at least one entry in `identities`"
    )]
    Hub(usize),
    #[error(transparent)]
    Yaml(#[from] yaml::YamlError),
}

impl Policy {
    /// Reads a policy file, or the chart's values with the policy under `policy`.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        if text.len() > MAX_FILE_BYTES {
            return Err(PolicyError::TooLarge);
        }
        let policy: Self = Layout::of(text)?.read(text)?;
        let is_bad = |(position, hub): &(usize, &Hub)| {
            let is_repeat = policy.hubs[..*position]
                .iter()
                .any(|earlier| earlier.name == hub.name);
            !(1..=63).contains(&hub.name.len()) || hub.identities.is_empty() || is_repeat
        };
        match policy.hubs.iter().enumerate().find(is_bad) {
            Some((position, _)) => Err(PolicyError::Hub(position + 1)),
            None => Ok(policy),
        }
    }

    /// Draft 7 without any `$ref`, so that it can be embedded in the chart's schema as it is.
    pub fn json_schema() -> schemars::Schema {
        let settings = schemars::generate::SchemaSettings::draft07()
            .with(|settings| settings.inline_subschemas = true);
        settings.into_generator().into_root_schema_for::<Self>()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            local_destinations: self.argo.local_destinations.clone(),
            instance_label: self.argo.instance_label.clone(),
            hub: None,
        }
    }

    pub fn mode_for(&self, placement: Placement<'_>) -> Mode {
        self.rules
            .iter()
            .find(|rule| rule.matches(placement))
            .map_or(self.mode, |rule| rule.mode)
    }

    /// Whether the mode is off wherever no rule with a condition says otherwise.
    pub(crate) fn is_off(&self) -> bool {
        let is_for_all = |rule: &&Rule| {
            any_or_empty(&rule.namespaces, |glob| glob == "*")
                && rule
                    .namespace_selector
                    .as_ref()
                    .is_none_or(|selector| *selector == Selector::default())
                && any_or_empty(&rule.kinds, |kind| {
                    kind.matches("", "") && kind.matches("apps", "Deployment")
                })
                && rule.managers.is_empty()
        };
        self.rules
            .iter()
            .find(is_for_all)
            .map_or(self.mode, |rule| rule.mode)
            == Mode::Off
    }

    pub(crate) fn guards_unmanaged(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.unmanaged > Some(Verdict::Allow))
    }

    /// The verdict on an object that nothing manages. Like the mode, it comes from the first rule that matches.
    pub(crate) fn unmanaged_for(&self, placement: Placement<'_>) -> Verdict {
        let rule = self.rules.iter().find(|rule| rule.matches(placement));
        rule.and_then(|rule| rule.unmanaged)
            .unwrap_or(Verdict::Allow)
    }

    /// The strictest mode that any object can have.
    pub(crate) fn strictest_mode(&self) -> Mode {
        let modes = self.rules.iter().map(|rule| rule.mode);
        modes.fold(self.mode, Mode::max)
    }

    pub fn selects_by_labels(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.namespace_selector.is_some())
    }

    pub fn selects_by_manager(&self) -> bool {
        self.rules.iter().any(|rule| !rule.managers.is_empty())
    }
}

/// A condition that is left out matches everything, and whoever writes an empty one may mean the opposite.
fn not_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let list: Vec<T> = or_default(deserializer)?;
    if list.is_empty() {
        return Err(serde::de::Error::custom(
            "an empty list could mean all or none; for all, leave the key out",
        ));
    }
    Ok(list)
}

fn not_null<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(deserializer)?;
    value.map(Some).ok_or_else(|| {
        serde::de::Error::custom(
            "a key without a value could mean `{}` or nothing; write `{}`, or leave the key out",
        )
    })
}

/// A section whose lines are all commented out is null.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[cfg(test)]
mod tests;
