//! The path from an object's root to a change, with the old and the new value at every step.

use std::borrow::Cow;
use std::fmt::Write;

use crate::k8s::json::Node;

/// A label shows this much of an item's key. No name in Kubernetes is longer.
pub(crate) const MAX_KEY_CHARS: usize = 253;

#[derive(Debug, Clone)]
pub struct Step<'a> {
    pub segment: Segment<'a>,
    pub old: Node<'a>,
    pub new: Node<'a>,
}

#[derive(Debug, Clone)]
pub enum Segment<'a> {
    Field(Cow<'a, str>),
    /// A list item's position before and after. Without a key the list was aligned by position.
    Item {
        old: Option<usize>,
        new: Option<usize>,
        key: Option<ItemKey>,
    },
}

/// The fields that identify an item. With none, the item is its own key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ItemKey(pub &'static [&'static str]);

impl ItemKey {
    /// The key's parts as JSON text, or `None` if the first part is missing or is not a scalar.
    pub(super) fn of(self, item: Node<'_>) -> Option<[&str; 2]> {
        let first = self.0.first().map_or(item, |field| item.get(field));
        let second = self.0.get(1).map_or(Node::ABSENT, |field| item.get(field));
        if first.is_absent() || first.is_object() || first.is_list() {
            return None;
        }
        Some([first.raw(), second.raw()])
    }

    /// The key's fields and their values, or `None` if the item is its own key.
    pub fn to_value(self, item: Node<'_>) -> Option<serde_json::Value> {
        if self.0.is_empty() {
            return None;
        }
        let fields = self.0.iter().filter_map(|&field| {
            let value = item.get(field).to_value()?;
            (!value.is_null()).then_some((field, value))
        });
        Some(fields.collect())
    }

    fn label(self, item: Node<'_>) -> Cow<'_, str> {
        let first = self.0.first().map_or(item, |field| item.get(field));
        first.string().unwrap_or(Cow::Borrowed(first.raw()))
    }
}

impl<'a> Step<'a> {
    pub fn field(&self) -> Option<&str> {
        match &self.segment {
            Segment::Field(name) => Some(name),
            Segment::Item { .. } => None,
        }
    }

    /// The old value, or else the new one.
    pub fn either(&self) -> Node<'a> {
        if self.old.is_present() {
            self.old
        } else {
            self.new
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Path<'a>(Vec<Step<'a>>);

impl<'a> std::ops::Deref for Path<'a> {
    type Target = Vec<Step<'a>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl std::ops::DerefMut for Path<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Path<'_> {
    /// The memory that a copy of the path, or its label, can take.
    pub(super) fn bytes(&self) -> usize {
        let of_step = |step: &Step<'_>| size_of::<Step<'_>>() + step.field().map_or(0, str::len);
        self.iter().map(of_step).sum()
    }

    /// The names, if the path is exactly `N` fields long.
    pub fn fields<const N: usize>(&self) -> Option<[&str; N]> {
        let steps: &[Step<'_>; N] = self.0.as_slice().try_into().ok()?;
        let mut names = [""; N];
        for (name, step) in names.iter_mut().zip(steps) {
            *name = step.field()?;
        }
        Some(names)
    }

    pub fn starts_with(&self, fields: &[&str]) -> bool {
        self.len() >= fields.len()
            && self
                .iter()
                .zip(fields)
                .all(|(step, field)| step.field() == Some(field))
    }

    /// The path as a JSON pointer (RFC 6901). An item is named by its old position, or by its new one if it was added.
    pub fn pointer(&self) -> String {
        pointer(self)
    }

    /// The pointer of the first `steps` steps.
    pub fn pointer_to(&self, steps: usize) -> String {
        pointer(&self[..steps.min(self.len())])
    }

    /// The path for people to read, such as `spec.containers[web].env[DEBUG]`. An item's key is part of the object's
    /// content and may be secret, so from step `hidden_from` on, positions are shown instead.
    pub fn label(&self, hidden_from: usize) -> String {
        let mut label = String::new();
        for (depth, step) in self.iter().enumerate() {
            let _ = match &step.segment {
                Segment::Field(name)
                    if !name.is_empty() && !name.contains(['.', '[', ']', ' ']) =>
                {
                    write!(label, "{}{name}", if depth == 0 { "" } else { "." })
                }
                Segment::Field(name) => write!(label, "[{name}]"),
                Segment::Item { key: Some(key), .. } if depth < hidden_from => {
                    write!(label, "[{:.MAX_KEY_CHARS$}]", key.label(step.either()))
                }
                Segment::Item { old, new, .. } => {
                    write!(label, "[{}]", old.or(*new).unwrap_or_default())
                }
            };
        }
        label
    }
}

fn pointer(steps: &[Step<'_>]) -> String {
    let mut pointer = json_patch::jsonptr::PointerBuf::new();
    for step in steps {
        match &step.segment {
            Segment::Field(name) => pointer.push_back(name.as_ref()),
            Segment::Item { old, new, .. } => pointer.push_back(old.or(*new).unwrap_or_default()),
        }
    }
    pointer.to_string()
}
