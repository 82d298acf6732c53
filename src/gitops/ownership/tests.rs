//! Managers here are of the made-up kind `Manager`, so nothing depends on a real one's format.

use std::collections::BTreeMap;

use super::chain::Stop;
use super::*;
use crate::k8s::object::{Kind, ObjectRef, OwnerReference};

const MANAGER: Kind = Kind {
    group: "test",
    kind: "Manager",
};
const OTHER: Kind = Kind {
    group: "test",
    kind: "Other",
};

fn thing(name: &str) -> ObjectRef {
    ObjectRef::new("", "Thing", "ns", name)
}

fn entry(object: &ObjectRef) -> MemberEntry<'_> {
    let ObjectRef {
        group,
        kind,
        namespace,
        name,
        ..
    } = object;
    MemberEntry {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        role: Role::InGit,
    }
}

/// Each word is a manager in the namespace `m`: `NAME=THING,THING`. A mark before the name makes it remote (`@`),
/// unreadable (`!`) or partial (`~`). The word `gap` puts the whole kind in doubt.
fn index(managers: &str) -> Index<()> {
    let mut index = Index::default();
    for word in managers.split_whitespace() {
        let Some((name, members)) = word.split_once('=') else {
            index.set_gap(MANAGER, "", Some(GapReason::Forbidden));
            continue;
        };
        let state = match &name[..1] {
            "@" => ListState::Remote,
            "!" => ListState::Unreadable(Unreadable::NoInventory),
            "~" => ListState::Partial,
            _ => ListState::Recorded,
        };
        let members: Vec<_> = members.split_terminator(',').map(thing).collect();
        let list = MemberList::new(state, members.iter().map(entry).map(Some));
        index.upsert(Manager {
            reference: MANAGER.named("m", name.trim_start_matches(['@', '!', '~'])),
            list,
            profile: (),
            lineage: Lineage::default(),
        });
    }
    index
}

/// Each word is `SOURCE:MANAGER`.
fn subject(name: &str, claims: &str, controller: Option<&str>) -> Subject {
    let claim = |word: &str| {
        let (source, name) = word.split_once(':').unwrap();
        let (namespace, inheritance) = match source {
            "id" | "copy" => ("m", Inheritance::Never),
            "bare" => ("", Inheritance::Never),
            "flux" => ("m", Inheritance::WhenDisowned),
            _ => ("m", Inheritance::Always),
        };
        let manager = if source == "helm" { OTHER } else { MANAGER }.named(namespace, name);
        Claim {
            manager,
            source: "test",
            copied: source == "copy",
            inheritance,
            recording: source != "helm",
        }
    };
    let controller = controller.map(|name| OwnerReference {
        api_version: if name == "unresolvable" {
            "a/b/c"
        } else {
            "v1"
        }
        .into(),
        kind: if name == "excluded" { "Event" } else { "Thing" }.into(),
        name: name.into(),
        uid: "uid".into(),
    });
    let uid = if name == "replaced" { "another" } else { "uid" }.into();
    Subject {
        reference: thing(name),
        uid,
        claims: claims.split_whitespace().map(claim).collect(),
        controller,
    }
}

fn by_name(object: &ObjectRef) -> Access {
    match &*object.name {
        "hidden" => Access::Denied,
        "slow" => Access::Undecided,
        _ => Access::Allowed,
    }
}

/// The answer for the first of `objects`.
fn walk(managers: &str, objects: &[Subject], viewer: Viewer<'_>) -> Answer {
    answer(
        &index(managers),
        &objects[0],
        viewer,
        |_, owner| match &*owner.name {
            "withheld" => Err(OwnerState::Withheld),
            "unknown" => Err(OwnerState::Unknown),
            name => objects
                .iter()
                .find(|object| object.reference.name == name)
                .cloned()
                .ok_or(OwnerState::Gone),
        },
    )
}

#[test]
fn every_state_with_its_lead() {
    use OwnershipState::{Agree, Claimed, Disagree, Listed, Shared, Unknown};
    for (managers, claims, state, lead) in [
        ("a=x b=x", "", Shared, ""),
        ("a=x b=x", "id:b", Shared, "m/b"),
        ("a=x b=x", "id:b label:c", Shared, "m/b"),
        ("a=x b=x", "id:a label:b", Shared, ""),
        ("a=x b=x", "copy:a", Shared, ""),
        ("a=x", "id:a label:b", Disagree, ""),
        ("a=x", "bare:a label:a helm:h", Agree, "m/a"),
        ("~a=x", "id:a", Agree, "m/a"),
        ("a=x", "", Listed, "m/a"),
        ("a=x", "copy:b helm:h", Listed, "m/a"),
        ("a=", "bare:a id:a", Claimed, "m/a"),
        ("", "bare:a", Claimed, "a"),
        ("", "id:a label:b", Claimed, ""),
        ("", "id:a helm:h", Claimed, "m/a"),
        ("", "copy:a helm:h", Claimed, "m/h"),
        ("!a=", "", Unknown, ""),
        ("~a=y", "", Unknown, ""),
        ("@a=x", "", Unknown, ""),
        ("gap", "copy:a", Unknown, ""),
        ("a=y @b=y", "copy:a", OwnershipState::None, ""),
    ] {
        let answer = walk(
            managers,
            &[subject("x", claims, None)],
            Viewer::Unrestricted,
        );
        let named = answer
            .lead
            .map(|lead| lead.qualified_name())
            .unwrap_or_default();
        assert_eq!(
            (answer.state, &*named),
            (state, lead),
            "{managers} / {claims}"
        );
    }
}

#[test]
fn every_check_and_when_it_makes_a_childs_claim_weak() {
    for (managers, claim, check, weak) in [
        ("a=x", "flux:a", Check::Recorded, false),
        ("a=x", "bare:a", Check::Recorded, false),
        ("a=x", "label:a", Check::Recorded, true),
        ("a=x", "copy:a", Check::Recorded, true),
        ("", "helm:h", Check::NotRecording, true),
        ("a=", "bare:a", Check::Unresolved, false),
        ("hidden=x", "flux:hidden", Check::Withheld, false),
        ("!a=", "flux:a", Check::Unreadable, false),
        ("~a=y gap", "flux:a", Check::Unreadable, false),
        ("@a=x", "flux:a", Check::Remote, false),
        ("", "flux:a", Check::Missing, true),
        ("", "id:a", Check::Missing, false),
        ("a=y", "flux:a", Check::Omitted, true),
        ("gap", "flux:a", Check::Unchecked, false),
        ("a=y gap", "flux:a", Check::Unchecked, false),
        ("slow=x", "flux:slow", Check::Unchecked, false),
    ] {
        let checked = |controller| {
            Evidence::gather(
                &index(managers),
                &subject("x", claim, controller),
                Viewer::Restricted(&by_name),
            )
            .claims
            .remove(0)
        };
        assert_eq!(
            (checked(Some("parent")).check, checked(Some("parent")).weak),
            (check, weak),
            "{managers} / {claim}"
        );
        assert_eq!(
            checked(None).weak,
            claim.starts_with("copy"),
            "{managers} / {claim}"
        );
    }
}

#[test]
fn every_end_of_the_chain() {
    for (owner, stop, state) in [
        ("gone", OwnerState::Gone, OwnershipState::None),
        ("replaced", OwnerState::Replaced, OwnershipState::None),
        ("excluded", OwnerState::Excluded, OwnershipState::None),
        (
            "unresolvable",
            OwnerState::Unresolvable,
            OwnershipState::Unknown,
        ),
        ("withheld", OwnerState::Withheld, OwnershipState::Unknown),
        ("unknown", OwnerState::Unknown, OwnershipState::Unknown),
    ] {
        let objects = [
            subject("x", "", Some("y")),
            subject("y", "", Some(owner)),
            subject("replaced", "id:a", None),
        ];
        let answer = walk("", &objects, Viewer::Unrestricted);
        let Stop {
            at,
            reference,
            owner: found,
        } = answer.stop.unwrap();
        assert_eq!(
            (answer.chain_end, at, &*reference.name, found, answer.state),
            (Some(ChainEnd::Unfollowed), thing("y"), owner, stop, state)
        );
    }
    let cycle = walk(
        "",
        &[subject("x", "", Some("y")), subject("y", "", Some("x"))],
        Viewer::Unrestricted,
    );
    assert_eq!(
        (cycle.chain_end, cycle.stop, cycle.state),
        (Some(ChainEnd::Cycle), None, OwnershipState::Unknown)
    );
    for (length, end, state) in [
        (16, None, OwnershipState::Listed),
        (17, Some(ChainEnd::Truncated), OwnershipState::Unknown),
    ] {
        let link = |at: usize| {
            subject(
                &at.to_string(),
                "",
                (at < length).then(|| (at + 1).to_string()).as_deref(),
            )
        };
        let answer = walk(
            &format!("a={length}"),
            &(1..=length).map(link).collect::<Vec<_>>(),
            Viewer::Unrestricted,
        );
        assert_eq!((answer.chain_end, answer.state), (end, state));
    }
}

#[test]
fn via_and_between() {
    for (managers, claims, state, via, between) in [
        (
            "a=top",
            ["", "copy:a", "id:a"],
            OwnershipState::Agree,
            "top",
            "mid",
        ),
        (
            "a=top",
            ["label:b", "", ""],
            OwnershipState::Listed,
            "top",
            "",
        ),
        ("a=top", ["id:b", "", ""], OwnershipState::Claimed, "", ""),
        ("a=top,mid", ["", "", ""], OwnershipState::Listed, "mid", ""),
        (
            "",
            ["label:a", "label:b", ""],
            OwnershipState::Claimed,
            "",
            "mid",
        ),
        (
            "",
            ["copy:a", "label:b", "copy:c"],
            OwnershipState::Claimed,
            "mid",
            "top",
        ),
        ("", ["", "copy:a", ""], OwnershipState::None, "", "mid"),
        ("@a=mid", ["", "", ""], OwnershipState::Unknown, "", "mid"),
        ("gap", ["", "", ""], OwnershipState::Unknown, "", ""),
    ] {
        let objects = [
            subject("x", claims[0], Some("mid")),
            subject("mid", claims[1], Some("top")),
            subject("top", claims[2], None),
        ];
        let answer = walk(managers, &objects, Viewer::Unrestricted);
        let names = |evidence: &[Evidence]| {
            evidence
                .iter()
                .map(|evidence| &*evidence.object.name)
                .collect::<String>()
        };
        let found = (
            answer.state,
            &*names(answer.via.as_slice()),
            &*names(&answer.between),
        );
        assert_eq!(found, (state, via, between), "{managers} / {claims:?}");
    }
}

#[test]
fn a_narrowed_answer_holds_only_what_the_caller_may_read() {
    let narrowed =
        |managers, objects: &[Subject]| walk(managers, objects, Viewer::Restricted(&by_name));
    let shared = narrowed("a=x hidden=x", &[subject("x", "", None)]);
    assert_eq!(
        (shared.state, shared.narrowed, shared.direct.undecided),
        (OwnershipState::Listed, true, false)
    );
    assert!(!serde_json::to_string(&shared).unwrap().contains("hidden"));
    let undecided = narrowed("slow=x", &[subject("x", "", None)]);
    assert_eq!(
        (undecided.state, undecided.direct.undecided),
        (OwnershipState::Unknown, true)
    );
    let child = narrowed(
        "a=hidden",
        &[
            subject("x", "", Some("hidden")),
            subject("hidden", "", None),
        ],
    );
    assert_eq!(
        (child.via, child.stop.unwrap().owner),
        (None, OwnerState::Withheld)
    );
}

/// The rules of matching, stated the slow way. `Some(None)` is a list that fits but gives no namespace.
#[expect(
    clippy::option_option,
    reason = "no entry fits, or one does and has no place"
)]
fn scan(list: &MemberList, object: &ObjectRef) -> Option<Option<Role>> {
    let is_escaped = list.spelling == Spelling::EscapedColons && object.group.starts_with("rbac");
    let fits = |entry: &MemberEntry<'_>| {
        (&*entry.group, &*entry.kind) == (&object.group, &object.kind)
            && (entry.name == object.name
                || (is_escaped && entry.name == object.name.replace(':', "__")))
    };
    let place = |entry: &MemberEntry<'_>| {
        if entry.namespace.is_empty() {
            list.default_namespace.to_string()
        } else {
            entry.namespace.to_string()
        }
    };
    let role = list
        .entries()
        .filter(fits)
        .filter(|entry| object.namespace.is_empty() || place(entry) == object.namespace)
        .map(|entry| entry.role)
        .min();
    (role.is_some()
        || list
            .entries()
            .filter(fits)
            .any(|entry| place(&entry).is_empty()))
    .then_some(role)
}

fn random_manager(random: &mut fastrand::Rng, kind: Kind, objects: &[ObjectRef]) -> Manager<()> {
    let state = random
        .choice([
            ListState::Recorded,
            ListState::Recorded,
            ListState::Partial,
            ListState::Remote,
        ])
        .unwrap();
    let entries = (0..random.u8(..5)).map(|_| {
        let role = random.choice([Role::InGit, Role::Hook]).unwrap();
        (random.u8(..20) > 0).then(|| MemberEntry {
            role,
            ..entry(random.choice(objects).unwrap())
        })
    });
    let list = MemberList::new(state, entries.collect::<Vec<_>>())
        .in_namespace(random.choice(["", "a"]).unwrap());
    let list = list.spelled(
        random
            .choice([Spelling::Literal, Spelling::EscapedColons])
            .unwrap(),
    );
    Manager {
        reference: kind.named(
            random.choice(["m", "n"]).unwrap(),
            &random.u8(..3).to_string(),
        ),
        list,
        profile: (),
        lineage: Lineage::default(),
    }
}

fn assert_matches_scan(
    index: &Index<()>,
    plain: &BTreeMap<ObjectRef, MemberList>,
    object: &ObjectRef,
    seed: u64,
) {
    let mut recorders = Vec::new();
    let mut remote = 0;
    let mut unreadable = 0;
    for (reference, list) in plain {
        match (list.state, scan(list, object)) {
            (ListState::Remote, found) => {
                remote += usize::from(found.flatten().is_some());
            }
            (_, Some(Some(role))) => recorders.push((reference, role)),
            (ListState::Recorded, None) => {}
            _ => unreadable += 1,
        }
    }
    let evidence = Evidence::gather(
        index,
        &Subject {
            reference: object.clone(),
            ..Subject::default()
        },
        Viewer::Unrestricted,
    );
    let found: Vec<_> = index
        .recorders(object)
        .map(|(manager, role)| (&manager.reference, role))
        .collect();
    assert!(
        evidence
            .recorders
            .iter()
            .eq(found.iter().map(|(reference, _)| *reference)),
        "seed {seed}"
    );
    assert_eq!(
        (found, evidence.remote, evidence.unreadable),
        (recorders, remote, unreadable),
        "seed {seed}, {object}"
    );
}

#[test]
fn the_index_equals_a_plain_scan_after_any_sequence_of_changes() {
    let objects: Vec<_> = (["", "rbac.authorization.k8s.io"].into_iter())
        .flat_map(|group| {
            ["", "a", "b"].map(|namespace| {
                ["x", "x:y", "x__y"].map(|name| ObjectRef::new(group, "Role", namespace, name))
            })
        })
        .flatten()
        .collect();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut index = Index::default();
        let mut plain = BTreeMap::new();
        for _ in 0..60 {
            let kind = random.choice([MANAGER, OTHER]).unwrap();
            let one = random_manager(&mut random, kind, &objects);
            match random.u8(..10) {
                0 => {
                    let all: Vec<_> = (0..random.u8(..4))
                        .map(|_| random_manager(&mut random, kind, &objects))
                        .collect();
                    plain.retain(|reference: &ObjectRef, _| !reference.is(kind));
                    plain.extend(
                        all.iter()
                            .map(|manager| (manager.reference.clone(), manager.list.clone())),
                    );
                    index.relist(kind, "", all.into_iter().map(std::sync::Arc::new).collect());
                }
                1..=3 => {
                    plain.remove(&one.reference);
                    index.remove(&one.reference);
                }
                _ => {
                    plain.insert(one.reference.clone(), one.list.clone());
                    index.upsert(one);
                }
            }
            assert_eq!(
                index.member_count(),
                plain.values().map(MemberList::len).sum::<usize>(),
                "seed {seed}"
            );
            for object in &objects {
                assert_matches_scan(&index, &plain, object, seed);
            }
        }
    }
}
