//! Rules by which a manager leaves fields of its members alone.

use std::cell::OnceCell;

use crate::fields::pattern::Pattern;
use crate::fields::pattern::expression::Expression;
use crate::fields::pattern::work::Work;
use crate::k8s::json::Node;
use crate::k8s::object::{ObjectRef, glob};
use crate::k8s::selector::{Labels, Requirement, Selector, labels_of};

/// Tenants write these rules, so their number is bounded.
const MAX_PATTERNS: usize = 256;
/// The memory for one manager's rules. At worst, 2,000 managers take 63 MiB.
const MAX_MANAGER_BYTES: usize = 32 << 10;
/// The memory for rules that all the managers of an installation share.
pub(super) const MAX_SHARED_BYTES: usize = 128 << 10;
const MAX_UNSUPPORTED_RULES: usize = 8;
const MAX_UNSUPPORTED_RULE_LENGTH: usize = 120;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Ignores {
    pub rules: Vec<IgnoreRule>,
    /// The text of rules that could not be understood. They ignore nothing.
    pub unsupported: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct IgnoreRule {
    pub target: IgnoreTarget,
    pub patterns: Vec<Pattern>,
    pub field_managers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum IgnoreTarget {
    /// The group and kind are globs. The namespace and name must match exactly, unless they are empty.
    Globs(ObjectRef),
    Selected(Box<SelectorTarget>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SelectorTarget {
    /// The expressions for group, version, kind, namespace and name. `None` matches anything.
    expressions: [Option<Expression>; 5],
    labels: Selector,
    annotations: Selector,
}

/// An object that targets are matched with. Its labels and annotations are read at most once.
pub(crate) struct Candidate<'a> {
    object: &'a ObjectRef,
    version: &'a str,
    metadata: Node<'a>,
    labels: OnceCell<Labels>,
    annotations: OnceCell<Labels>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn new(object: &'a ObjectRef, version: &'a str, metadata: Node<'a>) -> Self {
        Self {
            object,
            version,
            metadata,
            labels: OnceCell::new(),
            annotations: OnceCell::new(),
        }
    }
}

impl SelectorTarget {
    fn matches(&self, candidate: &Candidate<'_>, work: &Work) -> bool {
        let object = candidate.object;
        let parts = [
            &object.group,
            candidate.version,
            &object.kind,
            &object.namespace,
            &object.name,
        ];
        let fits = |(expression, part): (&Option<Expression>, &str)| {
            expression
                .as_ref()
                .is_none_or(|expression| expression.matches(part, work) == Ok(true))
        };
        let selects = |selector: &Selector, map: &OnceCell<Labels>, field| {
            *selector == Selector::default()
                || selector.matches(map.get_or_init(|| labels_of(candidate.metadata.get(field))))
        };
        self.expressions.iter().zip(parts).all(fits)
            && selects(&self.labels, &candidate.labels, "labels")
            && selects(&self.annotations, &candidate.annotations, "annotations")
    }

    fn bytes(&self) -> usize {
        let expressions = self
            .expressions
            .iter()
            .flatten()
            .map(Expression::heap_bytes);
        let requirements = [&self.labels, &self.annotations].map(|selector| {
            let requirements = &selector.match_expressions;
            let texts = requirements
                .iter()
                .map(|it| it.key.len() + bytes_of_texts(&it.values));
            requirements.capacity() * size_of::<Requirement>() + texts.sum::<usize>()
        });
        size_of::<Self>() + expressions.chain(requirements).sum::<usize>()
    }
}

fn bytes_of_texts(texts: &[String]) -> usize {
    size_of_val(texts) + texts.iter().map(String::len).sum::<usize>()
}

impl IgnoreTarget {
    /// Reads a kustomize-style target, which has anchored regular expressions and selector strings.
    fn selected(target: Node<'_>) -> Option<Self> {
        let mut expressions = [const { None }; 5];
        let fields = ["group", "version", "kind", "namespace", "name"];
        for (slot, field) in expressions.iter_mut().zip(fields) {
            let text = target.get(field).text();
            if !text.is_empty() {
                *slot = Some(Expression::anchored(&text)?);
            }
        }
        let labels = Selector::parse(&target.get("labelSelector").text())?;
        let annotations = Selector::parse(&target.get("annotationSelector").text())?;
        Some(Self::Selected(Box::new(SelectorTarget {
            expressions,
            labels,
            annotations,
        })))
    }

    /// Like [`Self::matches`], but a regular expression matches nothing once `work` is used up.
    pub(crate) fn matches_within(&self, candidate: &Candidate<'_>, work: &Work) -> bool {
        let object = candidate.object;
        match self {
            Self::Globs(wanted) => {
                glob(&wanted.group, &object.group)
                    && glob(&wanted.kind, &object.kind)
                    && (wanted.namespace.is_empty() || wanted.namespace == object.namespace)
                    && (wanted.name.is_empty() || wanted.name == object.name)
            }
            Self::Selected(selection) => selection.matches(candidate, work),
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            Self::Globs(wanted) => {
                wanted.group.len() + wanted.kind.len() + wanted.namespace.len() + wanted.name.len()
            }
            Self::Selected(selection) => selection.bytes(),
        }
    }
}

impl IgnoreRule {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.target.heap_bytes()
            + self.patterns.iter().map(Pattern::bytes).sum::<usize>()
            + bytes_of_texts(&self.field_managers)
    }
}

/// What is left of the limits on one set of rules.
struct Room {
    patterns: usize,
    bytes: usize,
    max_bytes: usize,
}

impl Room {
    /// Takes room, or names the limit that does not allow it.
    fn take(&mut self, patterns: usize, bytes: usize) -> Result<(), String> {
        if patterns > self.patterns || self.patterns == 0 {
            return Err(too_many());
        }
        if bytes > self.bytes {
            return Err(format!(
                "over the limit of {} KiB for all the rules",
                self.max_bytes >> 10
            ));
        }
        self.patterns -= patterns;
        self.bytes -= bytes;
        Ok(())
    }
}

fn too_many() -> String {
    format!("over the limit of {MAX_PATTERNS} patterns")
}

impl Ignores {
    /// Reads Flux's rules, each of which has a `target` and `paths`.
    pub(super) fn of_selected(rules: Node<'_>) -> Self {
        let mut ignores = Self::default();
        let mut rules = rules.items();
        for rule in rules.by_ref().take(MAX_PATTERNS) {
            match IgnoreTarget::selected(rule.get("target")) {
                Some(target) => ignores.add(target, rule.get("paths"), Node::ABSENT, Node::ABSENT),
                None => ignores.report(rule.get("target").raw()),
            }
        }
        if let Some(rule) = rules.next() {
            ignores.report_limit(rule.raw(), &too_many());
        }
        ignores
    }

    /// Adds a rule from lists of JSON pointers, jq paths and field managers. A pattern that is not understood, or that
    /// exceeds a limit, is reported as unsupported.
    pub(super) fn add(
        &mut self,
        target: IgnoreTarget,
        pointers: Node<'_>,
        jq_paths: Node<'_>,
        field_managers: Node<'_>,
    ) {
        self.add_within(
            MAX_MANAGER_BYTES,
            target,
            [pointers, jq_paths, field_managers],
        );
    }

    /// Like [`Self::add`], with a limit on the memory of all the rules.
    pub(super) fn add_within(
        &mut self,
        max_bytes: usize,
        target: IgnoreTarget,
        lists: [Node<'_>; 3],
    ) {
        let [pointers, jq_paths, field_managers] = lists;
        let Some(first) = lists.into_iter().flat_map(Node::items).next() else {
            return;
        };
        let mut rule = IgnoreRule {
            target,
            patterns: Vec::new(),
            field_managers: Vec::new(),
        };
        let mut room = self.room(max_bytes);
        if let Err(limit) = room.take(0, rule.bytes()) {
            self.report_limit(&first.text(), &limit);
            return;
        }
        for name in field_managers.items().map(Node::to_text) {
            match room.take(0, size_of::<String>() + name.len()) {
                Ok(()) => rule.field_managers.push(name),
                Err(limit) => self.report_limit(&name, &limit),
            }
        }
        let pointers = pointers.items().map(|text| {
            let pattern = text.string().and_then(|text| Pattern::pointer(&text));
            (text, pattern.map(|pattern| vec![pattern]))
        });
        let jq_paths = jq_paths
            .items()
            .map(|text| (text, Pattern::jq(&text.text())));
        for (text, parsed) in pointers.chain(jq_paths) {
            let Some(parsed) = parsed else {
                self.report(&text.text());
                continue;
            };
            match room.take(parsed.len(), parsed.iter().map(Pattern::bytes).sum()) {
                Ok(()) => rule.patterns.extend(parsed),
                Err(limit) => self.report_limit(&text.text(), &limit),
            }
        }
        self.keep(rule);
    }

    pub(super) fn add_patterns(
        &mut self,
        target: IgnoreTarget,
        patterns: impl Iterator<Item = Pattern>,
    ) {
        let mut rule = IgnoreRule {
            target,
            patterns: Vec::new(),
            field_managers: Vec::new(),
        };
        let mut room = self.room(MAX_MANAGER_BYTES);
        room.bytes = room.bytes.saturating_sub(rule.bytes());
        for pattern in patterns.take(MAX_PATTERNS / 2) {
            match room.take(1, pattern.bytes()) {
                Ok(()) => rule.patterns.push(pattern),
                Err(limit) => self.report_limit("a preserved field", &limit),
            }
        }
        self.keep(rule);
    }

    fn room(&self, max_bytes: usize) -> Room {
        let patterns = self.rules.iter().map(|rule| rule.patterns.len().max(1));
        let bytes = self.rules.iter().map(IgnoreRule::bytes);
        Room {
            patterns: MAX_PATTERNS.saturating_sub(patterns.sum()),
            bytes: max_bytes.saturating_sub(bytes.sum()),
            max_bytes,
        }
    }

    /// Spare capacity would be memory that no limit counts.
    fn keep(&mut self, mut rule: IgnoreRule) {
        rule.patterns.shrink_to_fit();
        rule.field_managers.shrink_to_fit();
        self.rules.reserve_exact(1);
        self.rules.push(rule);
    }

    pub(super) fn report(&mut self, text: &str) {
        if self.unsupported.len() < MAX_UNSUPPORTED_RULES {
            self.unsupported.push(shortened(text));
        }
    }

    fn report_limit(&mut self, text: &str, limit: &str) {
        if self.unsupported.len() < MAX_UNSUPPORTED_RULES {
            self.unsupported
                .push(format!("{} ({limit})", shortened(text)));
        }
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_UNSUPPORTED_RULE_LENGTH).collect()
}

#[cfg(test)]
mod tests;
