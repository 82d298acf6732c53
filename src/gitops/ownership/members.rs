//! A manager's member list, packed so that a million entries stay small.

use std::borrow::Cow;
use std::num::TryFromIntError;

use crate::k8s::object::ObjectRef;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListState {
    Recorded,
    /// The listed objects are members, but the list says nothing reliable about any other object.
    Partial,
    Remote,
    Unreadable(Unreadable),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    NeverReconciled,
    NoInventory,
    FailedComparison,
    NoDestination,
    BadEntry,
}

impl ListState {
    /// Why the list cannot be used. It is meaningful only for a partial or unreadable list.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unreadable(Unreadable::NeverReconciled) => "it was never reconciled",
            Self::Unreadable(Unreadable::NoInventory) => "it has no inventory",
            Self::Unreadable(Unreadable::NoDestination) => "it has no destination",
            Self::Unreadable(Unreadable::FailedComparison) | Self::Partial => {
                "its comparison with Git failed"
            }
            Self::Unreadable(Unreadable::BadEntry) | Self::Recorded | Self::Remote => {
                "an entry of its list names no object"
            }
        }
    }
}

/// Why an entry is on the list. If an object is listed twice, the role with the lower `rank` is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    InGit,
    Hook,
    PruneCandidate,
    /// The entry has no sync status. The object is only a copy of a member if its tracking id names another object.
    Uncompared,
}

impl Role {
    pub(super) fn rank(self) -> u8 {
        match self {
            Self::InGit => 0,
            Self::Hook => 1,
            Self::PruneCandidate => 2,
            Self::Uncompared => 3,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Spelling {
    #[default]
    Literal,
    /// Colons in the names of RBAC objects are written as `__`. That cannot be decoded reliably, so a search encodes
    /// the name that it looks for.
    EscapedColons,
}

impl Spelling {
    pub(super) fn escaped_name(object: &ObjectRef) -> Option<String> {
        let needs_escaping =
            object.group == "rbac.authorization.k8s.io" && object.name.contains(':');
        needs_escaping.then(|| object.name.replace(':', "__"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberEntry<'a> {
    pub group: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub role: Role,
}

impl MemberEntry<'_> {
    fn key(&self) -> MemberKey<'_> {
        [&self.group, &self.kind, &self.namespace, &self.name]
    }

    fn sort_key(&self) -> (MemberKey<'_>, u8) {
        (self.key(), self.role.rank())
    }
}

/// Group, kind, namespace and name.
pub(super) type MemberKey<'a> = [&'a str; 4];

/// The position of one entry in the list's text. Group, kind and namespace are stored next to each other from `start`,
/// once for each run of entries that share them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Packed {
    start: u32,
    lengths: [u8; 3],
    name_start: u32,
    name_length: u16,
    role: Role,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberList {
    pub state: ListState,
    /// The namespace of an entry that has a namespaced kind but names no namespace.
    pub default_namespace: Box<str>,
    pub spelling: Spelling,
    text: Box<str>,
    entries: Box<[Packed]>,
}

impl MemberList {
    pub fn unreadable(cause: Unreadable) -> Self {
        Self::new(ListState::Unreadable(cause), [])
    }

    /// `None` stands for an entry that could not be read. Such an entry, or one without a kind or a name, makes a local
    /// list unreadable, because it might have been any object. A remote list just leaves it out.
    pub fn new<'a>(
        state: ListState,
        entries: impl IntoIterator<Item = Option<MemberEntry<'a>>>,
    ) -> Self {
        let mut sorted: Vec<_> = entries.into_iter().collect();
        // Sorting puts duplicates next to each other, with the role that takes precedence first.
        sorted.sort_unstable_by(|left, right| {
            let left = left.as_ref().map(MemberEntry::sort_key);
            let right = right.as_ref().map(MemberEntry::sort_key);
            left.cmp(&right)
        });
        let mut packer = Packer {
            text: String::new(),
            entries: Vec::with_capacity(sorted.len()),
            last_key: None,
        };
        for entry in &sorted {
            let added = entry
                .as_ref()
                .ok_or(BadEntry)
                .and_then(|entry| packer.add(entry));
            if added.is_err() && state != ListState::Remote {
                return Self::unreadable(Unreadable::BadEntry);
            }
        }
        Self {
            state,
            default_namespace: "".into(),
            spelling: Spelling::Literal,
            text: packer.text.into(),
            entries: packer.entries.into(),
        }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            default_namespace: namespace.into(),
            ..self
        }
    }

    pub fn spelled(self, spelling: Spelling) -> Self {
        Self { spelling, ..self }
    }

    pub fn is_local(&self) -> bool {
        self.state != ListState::Remote
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = MemberEntry<'_>> {
        (0..self.len()).map(|position| {
            let [group, kind, namespace, name] = self.key(position).map(Cow::Borrowed);
            MemberEntry {
                group,
                kind,
                namespace,
                name,
                role: self.role(position),
            }
        })
    }

    /// Each combination of group, kind and namespace that the entries have.
    pub(super) fn places(&self) -> impl Iterator<Item = [&str; 3]> {
        let starts_a_run = |&position: &usize| {
            position == 0 || self.entries[position - 1].start != self.entries[position].start
        };
        (0..self.len()).filter(starts_a_run).map(|position| {
            let [group, kind, namespace, _] = self.key(position);
            [group, kind, namespace]
        })
    }

    pub(super) fn has_same_keys(&self, other: &Self) -> bool {
        let layout = |entry: &Packed| (entry.start, entry.lengths, entry.name_length);
        self.default_namespace == other.default_namespace
            && self.text == other.text
            && self
                .entries
                .iter()
                .map(layout)
                .eq(other.entries.iter().map(layout))
    }

    pub(super) fn role(&self, position: usize) -> Role {
        self.entries[position].role
    }

    pub(super) fn key(&self, position: usize) -> MemberKey<'_> {
        let Packed {
            start,
            lengths,
            name_start,
            name_length,
            ..
        } = self.entries[position];
        let rest = &self.text[start as usize..];
        let (group, rest) = rest.split_at(lengths[0].into());
        let (kind, rest) = rest.split_at(lengths[1].into());
        let namespace = &rest[..lengths[2].into()];
        let name = &self.text[name_start as usize..][..name_length.into()];
        [group, kind, namespace, name]
    }
}

/// Builds the text and the entries of a [`MemberList`] from entries in sorted order.
struct Packer<'a> {
    text: String,
    entries: Vec<Packed>,
    last_key: Option<MemberKey<'a>>,
}

/// An entry that cannot name an object: its kind or name is empty, or a part is longer than Kubernetes allows.
struct BadEntry;

impl From<TryFromIntError> for BadEntry {
    fn from(_: TryFromIntError) -> Self {
        Self
    }
}

impl<'a> Packer<'a> {
    /// Skips an entry that names the same object as the one before it.
    fn add(&mut self, entry: &'a MemberEntry<'_>) -> Result<(), BadEntry> {
        let key = entry.key();
        let [group, kind, namespace, name] = key;
        if self.last_key == Some(key) {
            return Ok(());
        }
        if kind.is_empty() || name.is_empty() {
            return Err(BadEntry);
        }
        let lengths = [
            group.len().try_into()?,
            kind.len().try_into()?,
            namespace.len().try_into()?,
        ];
        let name_length = name.len().try_into()?;
        let prefix = [group, kind, namespace];
        let start = match (self.last_key, self.entries.last()) {
            (Some(last_key), Some(last)) if last_key.starts_with(&prefix) => last.start,
            _ => self.append(&prefix)?,
        };
        let name_start = self.append(&[name])?;
        self.entries.push(Packed {
            start,
            lengths,
            name_start,
            name_length,
            role: entry.role,
        });
        self.last_key = Some(key);
        Ok(())
    }

    /// Adds `parts` to the text, and returns where they start.
    fn append(&mut self, parts: &[&str]) -> Result<u32, BadEntry> {
        let start = self.text.len().try_into()?;
        self.text.extend(parts.iter().copied());
        Ok(start)
    }
}
