//! The files of one commit, with the changes that are being tried on top.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::rc::Rc;

use anyhow::{Context, ensure};

use super::scratch::Scratch;
use super::{Checkout, git, is_same_repository};
use crate::git::place::{Edits, Files};
use crate::gitops::paths;
use crate::gitops::source_settings::Revision;
use crate::text::files::text_of;

const MAX_FILE_MIB: u64 = 64;
/// No larger file is searched or changed.
const MAX_EDITABLE_BYTES: usize = 1 << 20;
const LISTINGS_KEPT: usize = 4;
const LINK_MODE: &str = "120000";

#[derive(Clone)]
struct Blob {
    id: String,
    /// Whether it is reached through a link. A change there would reach whoever else uses the file.
    is_linked: bool,
}

type Listing = BTreeMap<String, Blob>;

/// Reads objects through one `git cat-file`, which ends when its stdin closes.
pub(super) struct Store {
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
    _process: Child,
    listings: RefCell<VecDeque<(String, Rc<Listing>)>>,
}

impl Store {
    pub(super) fn open(root: &Path) -> anyhow::Result<Self> {
        let mut command = Command::new("git");
        command.args(["cat-file", "--batch"]).current_dir(root);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (input, output) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .context("git has no pipes")?;
        Ok(Self {
            pipes: RefCell::new((input, BufReader::new(output))),
            _process: process,
            listings: RefCell::default(),
        })
    }

    pub(super) fn read(&self, id: &str) -> anyhow::Result<Vec<u8>> {
        let (input, output) = &mut *self.pipes.borrow_mut();
        writeln!(input, "{id}")?;
        let mut header = String::new();
        output.read_line(&mut header)?;
        let size: u64 = header
            .split_whitespace()
            .nth(2)
            .and_then(|size| size.parse().ok())
            .context("Git does not have it")?;
        let mut bytes = Vec::new();
        output
            .take(size.min(MAX_FILE_MIB << 20))
            .read_to_end(&mut bytes)?;
        // What is past the limit, and the line end after the object.
        std::io::copy(
            &mut output.take(size + 1 - bytes.len() as u64),
            &mut std::io::sink(),
        )?;
        ensure!(
            bytes.len() as u64 == size,
            "it is larger than {MAX_FILE_MIB} MiB"
        );
        Ok(bytes)
    }

    fn listing(&self, root: &Path, commit: &str) -> anyhow::Result<Rc<Listing>> {
        if let Some((_, listing)) = self.listings.borrow().iter().find(|(own, _)| own == commit) {
            return Ok(Rc::clone(listing));
        }
        let (mut files, mut links) = (Listing::new(), Vec::new());
        for entry in git(root, &["ls-tree", "-r", "-z", commit])?.split_terminator('\0') {
            let (about, path) = entry.split_once('\t').unwrap_or_default();
            match about.split(' ').collect::<Vec<_>>()[..] {
                // Git itself refuses to check such a path out.
                _ if paths::join("", path).as_deref() != Some(path) => {}
                [LINK_MODE, _, id] => links.push((path.to_owned(), text_of(&self.read(id)?)?)),
                [_, "blob", id] => drop(files.insert(
                    path.into(),
                    Blob {
                        id: id.into(),
                        is_linked: false,
                    },
                )),
                _ => {}
            }
        }
        // Twice, for a link to a link.
        for _ in 0..2 {
            let linked = follow(&links, &files);
            files.extend(linked);
        }
        let (listing, mut kept) = (Rc::new(files), self.listings.borrow_mut());
        kept.push_front((commit.into(), Rc::clone(&listing)));
        kept.truncate(LISTINGS_KEPT);
        Ok(listing)
    }
}

fn below<'a>(
    files: &'a Listing,
    folder: &str,
) -> impl Iterator<Item = (&'a String, &'a Blob)> + use<'a> {
    let prefix = if folder.is_empty() {
        String::new()
    } else {
        format!("{folder}/")
    };
    files
        .range(prefix.clone()..)
        .take_while(move |(path, _)| path.starts_with(&prefix))
}

/// The files that the links stand for. A link that leads out of the repository, or to a folder above itself, has none.
fn follow(links: &[(String, String)], files: &Listing) -> Listing {
    let mut linked = Listing::new();
    for (link, target) in links.iter().filter(|(_, target)| !target.starts_with('/')) {
        let Some(target) = paths::join(paths::split(link).0, target)
            .filter(|target| paths::below(target, link).is_none())
        else {
            continue;
        };
        for (path, blob) in files
            .get_key_value(&target)
            .into_iter()
            .chain(below(files, &target))
        {
            linked.insert(
                format!("{link}{}", &path[target.len()..]),
                Blob {
                    is_linked: true,
                    ..blob.clone()
                },
            );
        }
    }
    linked
}

/// The default has no file.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    checkout: Option<Rc<Checkout>>,
    commit: String,
    /// The address by which a manager knows the repository.
    url: String,
    listing: Rc<Listing>,
    edits: Edits,
}

impl Tree {
    pub(crate) fn of(checkout: &Rc<Checkout>, commit: &str, url: &str) -> Result<Self, String> {
        let listing = checkout.store.listing(&checkout.root, commit);
        Ok(Self {
            listing: listing.map_err(|_| {
                if commit.is_empty() {
                    "this checkout has no commit".into()
                } else {
                    super::lacks(commit)
                }
            })?,
            checkout: Some(Rc::clone(checkout)),
            commit: commit.into(),
            url: url.into(),
            edits: Edits::new(),
        })
    }

    /// Another commit of the same repository.
    pub(crate) fn at(&self, commit: &str) -> Result<Self, String> {
        self.checkout
            .as_ref()
            .map_or(Ok(Self::default()), |checkout| {
                Self::of(checkout, commit, &self.url)
            })
    }

    pub(crate) fn with(&self, edits: &Edits) -> Self {
        let mut changed = self.clone();
        changed.edits.extend(edits.clone());
        changed
    }

    pub(crate) fn edits(&self) -> &Edits {
        &self.edits
    }

    pub(crate) fn bytes(&self, file: &str) -> anyhow::Result<Vec<u8>> {
        let blob = self.listing.get(file);
        // A link to a file that is being changed shows the change.
        let is_its_target = |(path, _): &(&String, _)| {
            blob.zip(self.listing.get(*path))
                .is_some_and(|(own, other)| own.is_linked && own.id == other.id)
        };
        let read = match (
            self.edits
                .get_key_value(file)
                .or_else(|| self.edits.iter().find(is_its_target)),
            blob,
            &self.checkout,
        ) {
            (Some((_, Some(text))), ..) => Ok(text.clone().into()),
            (None, Some(blob), Some(checkout)) => checkout.store.read(&blob.id),
            _ => Err(anyhow::anyhow!("no such file is committed")),
        };
        read.with_context(|| file.to_owned())
    }

    pub(crate) fn read(&self, file: &str) -> anyhow::Result<String> {
        text_of(&self.bytes(file)?).with_context(|| file.to_owned())
    }

    pub(crate) fn files_below(&self, folder: &str) -> Vec<&str> {
        let new = self.edits.keys().filter(|file| {
            !self.listing.contains_key(*file) && paths::below(folder, file).is_some()
        });
        let all = below(&self.listing, folder)
            .map(|(file, _)| file)
            .chain(new);
        all.map(String::as_str)
            .filter(|file| self.has_file(file))
            .collect()
    }

    /// Leaves out what is large, is not text, or is reached through a link or has one to it.
    pub(crate) fn editable<'a>(&self, files: impl IntoIterator<Item = &'a str>) -> Files {
        let linked: Vec<_> = self
            .listing
            .values()
            .filter(|blob| blob.is_linked)
            .map(|blob| &blob.id)
            .collect();
        let text = |file: &str| {
            let is_alone = self
                .listing
                .get(file)
                .is_none_or(|blob| !linked.contains(&&blob.id));
            Some((
                file.to_owned(),
                self.text(file)
                    .filter(|text| is_alone && text.len() <= MAX_EDITABLE_BYTES)?,
            ))
        };
        files.into_iter().filter_map(text).collect()
    }

    /// Copies what lies below `folder` to `to` in the scratch folder.
    pub(crate) fn export_folder(
        &self,
        folder: &str,
        scratch: &Scratch,
        to: &str,
    ) -> anyhow::Result<()> {
        let files = self.files_below(folder);
        ensure!(!files.is_empty(), "this checkout has no folder {folder}");
        for file in files {
            scratch.write(
                &format!("{to}/{}", paths::below(folder, file).unwrap_or(file)),
                &self.bytes(file)?,
            )?;
        }
        Ok(())
    }
}

impl Revision for Tree {
    fn commit(&self) -> &str {
        &self.commit
    }

    fn has_file(&self, path: &str) -> bool {
        self.edits
            .get(path)
            .map_or_else(|| self.listing.contains_key(path), Option::is_some)
    }

    fn text(&self, path: &str) -> Option<String> {
        self.read(path).ok()
    }

    fn folders_with(&self, path: &str) -> BTreeSet<String> {
        let inner = format!("/{path}/");
        self.listing
            .keys()
            .filter_map(|file| {
                Some(
                    format!("/{file}")
                        .split_once(&inner)?
                        .0
                        .trim_start_matches('/')
                        .to_owned(),
                )
            })
            .collect()
    }

    fn is_of_repository(&self, url: &str) -> bool {
        url.is_empty()
            || is_same_repository(url, &self.url)
            || self
                .checkout
                .as_ref()
                .is_some_and(|checkout| checkout.has_remote(url))
    }
}
