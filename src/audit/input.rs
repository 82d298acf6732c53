//! Reads records from files, folders, stdin, PostgreSQL and an installation through one interface.

pub(crate) mod apiserver_log;
pub(crate) mod export;
pub(crate) mod filtered_records;
mod installation;
mod lines;
mod parser;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anstream::eprintln;
use anyhow::Context;
use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};

use self::installation::Installation;
use self::lines::Follower;
use self::parser::{LineParser, OnRecord};
use super::journal::segment::Segment;
use super::postgres::{PostgresStore, Reader, WantedRecords};
use super::url::{self, SinkUrl};
use super::verify::{Integrity, IntegrityVerdict, Period, Verifier};
use crate::cluster::Connector;
use crate::k8s::json::Node;
use crate::text::files::{self, Extensions};
use crate::text::{Usage, credentials, output};

const EXTENSIONS: Extensions =
    Extensions::Rotated(&["jsonl", "ndjson", "json", "log", "txt", "out", "gz"]);

/// The extensions of the files in a journal that are not segments.
const SIDECAR_STATE: [&str; 4] = ["cursor", "draft", "ends", "status"];

pub(crate) struct RecordSources {
    /// Paths, or PostgreSQL URLs. Without any, the installation is read.
    pub sources: Vec<String>,
    /// The installation's namespace, if the user named it.
    pub installation: Option<String>,
}

/// Returns whether the line has completed a record.
type ParseLine<'a> = dyn FnMut(&str) -> anyhow::Result<bool> + 'a;
type OnLine<'a> = dyn FnMut(&str) -> anyhow::Result<()> + 'a;

pub(crate) struct Input {
    sources: Vec<RecordSource>,
    wanted: WantedRecords,
    /// The start of the period that was asked for.
    since: Option<Timestamp>,
    files: FileReader,
    parser: LineParser,
}

impl Input {
    /// PostgreSQL gives only the records of the period. Files are always read in full.
    pub(crate) fn open(
        sources: &RecordSources,
        period: Period,
        connector: &Connector,
    ) -> anyhow::Result<Self> {
        let sources = if sources.sources.is_empty() {
            let installation = Installation::find(sources.installation.as_deref(), connector)?;
            vec![RecordSource::Installation(Box::new(installation))]
        } else {
            let arguments = sources.sources.iter();
            arguments
                .map(|argument| RecordSource::parse(argument))
                .collect::<anyhow::Result<_>>()?
        };
        Ok(Self {
            sources,
            wanted: WantedRecords::Records(period),
            since: period.since,
            files: FileReader::default(),
            parser: LineParser::new(),
        })
    }

    /// Like [`Self::open`], but PostgreSQL also gives what proves the period, and the verifier is told about both.
    pub(crate) fn open_to_verify(
        sources: &RecordSources,
        period: Period,
        verifier: &mut Verifier,
        connector: &Connector,
    ) -> anyhow::Result<Self> {
        let mut input = Self::open(sources, period, connector)?;
        if let [RecordSource::Installation(installation)] = &mut input.sources[..]
            && !verifier.has_keys()
        {
            verifier.use_keys_of_the_installation(installation.public_keys()?);
        }
        let excerpt = period.with_margin();
        input.wanted = WantedRecords::Proof(excerpt);
        let is_excerpt = input.sources.iter().any(RecordSource::is_postgres);
        verifier.keep_to(
            period,
            if is_excerpt {
                excerpt
            } else {
                Period::default()
            },
        );
        Ok(input)
    }

    pub(crate) fn hide_progress(&mut self) {
        self.parser.progress = ProgressBar::hidden();
    }

    /// Reads every source once. An input without any record is an error.
    pub(crate) fn read_all(&mut self, each: &mut OnRecord<'_>) -> anyhow::Result<()> {
        let (mut earliest, is_timed) = (Timestamp::MAX, self.since.is_some());
        let mut each = |record: Node<'_>| {
            if is_timed {
                earliest = record
                    .get("time")
                    .text()
                    .parse()
                    .map_or(earliest, |time| earliest.min(time));
            }
            each(record)
        };
        self.read(&mut each)?;
        self.parser.finish(&mut each)?;
        // PostgreSQL applies the period itself, so it may rightly return nothing.
        let may_be_empty = !self.wanted.period().is_all_time()
            && self.sources.iter().any(RecordSource::is_postgres);
        anyhow::ensure!(
            self.parser.counts.records > 0 || may_be_empty,
            "the input holds no audit record: {}",
            self.parser.why_there_is_no_record()
        );
        if self.parser.counts.damaged_lines > 0 {
            eprintln!(
                "warning: records that are cut short, or inside broken JSON: {}",
                self.parser.counts.damaged_lines
            );
        }
        for (path, remark) in &self.files.left_out {
            output::warn(&format!("{} {remark}", path.display()));
        }
        self.warn_of_a_late_beginning(earliest);
        Ok(())
    }

    fn warn_of_a_late_beginning(&self, earliest: Timestamp) {
        // PostgreSQL gives nothing from before the period, and its first checkpoint in it comes a little later.
        let slack =
            SignedDuration::from_mins(if self.sources.iter().any(RecordSource::is_postgres) {
                2
            } else {
                0
            });
        match self.since {
            Some(_) if earliest == Timestamp::MAX => {
                output::warn("the input has no record of that period");
            }
            Some(since) if earliest.duration_since(since) > slack => output::warn(&format!(
                "the records begin at {earliest:.0}, which is later than the period asked for ({since:.0})"
            )),
            _ => {}
        }
    }

    /// Reads the records that arrived since the last call. Returns whether more can arrive.
    pub(crate) fn follow(&mut self, each: &mut OnRecord<'_>) -> anyhow::Result<bool> {
        self.files.follower.get_or_insert_default();
        self.read(each)?;
        // Stdin has now been read to its end.
        self.sources.retain(|source| !source.is_stdin());
        Ok(!self.sources.is_empty())
    }

    /// Tells the verifier what only the reader knows (damaged lines and segment names), and returns
    /// its result.
    pub(crate) fn finish_verifying(&self, mut verifier: Verifier) -> anyhow::Result<Integrity> {
        verifier.note_damaged_lines(self.parser.counts.damaged_lines);
        let installation = match &self.sources[..] {
            [RecordSource::Installation(installation)] => Some(installation),
            _ => None,
        };
        for replica in installation.into_iter().flat_map(|it| &it.left_out) {
            verifier.note_unread_replica(replica);
        }
        let served = installation.into_iter().flat_map(|it| it.segments());
        for segment in self.files.segments.iter().chain(served) {
            verifier.note_segment(&segment.stream, segment.first_seq);
        }
        let integrity = verifier.finish();
        // The sidecar removes delivered segments from a live journal, which can look like tampering.
        let was_removed =
            self.files.was_file_removed || installation.is_some_and(|it| it.was_segment_removed);
        if was_removed && integrity.verdict == IntegrityVerdict::Tampered {
            anyhow::bail!(
                "files were removed while the folder was read; try again, or read a copy"
            );
        }
        Ok(integrity)
    }

    fn read(&mut self, each: &mut OnRecord<'_>) -> anyhow::Result<()> {
        for source in &mut self.sources {
            let mut parse = |line: &str| {
                let before = self.parser.counts.records;
                self.parser
                    .parse(line, each)
                    .map(|()| self.parser.counts.records > before)
            };
            match source {
                RecordSource::Path(path) => self.files.read_path(path, &mut parse)?,
                RecordSource::Installation(installation) => {
                    installation.read(&mut |line| parse(line).map(drop))?;
                }
                RecordSource::Postgres(reader) => {
                    read_postgres(reader, self.wanted, &mut |line| parse(line).map(drop))?;
                }
            }
        }
        self.parser.progress.finish_and_clear();
        Ok(())
    }
}

enum RecordSource {
    /// A file, a folder, or `-` for stdin.
    Path(PathBuf),
    Installation(Box<Installation>),
    Postgres(Box<Reader>),
}

impl RecordSource {
    fn parse(argument: &str) -> anyhow::Result<Self> {
        let text = url::expand(argument)?;
        if url::is_postgres(&text) {
            let store = PostgresStore::new(&SinkUrl::parse(&text, "name")?)?;
            return Ok(Self::Postgres(Box::new(Reader::new(store))));
        }
        let came_from_file = text != argument;
        if came_from_file || text.contains("://") || is_mistyped_url(&text) {
            anyhow::bail!(Usage(
                "a source that is a URL must begin with postgres://".into()
            ));
        }
        Ok(Self::Path(text.into()))
    }

    fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    fn is_stdin(&self) -> bool {
        matches!(self, Self::Path(path) if files::is_stdio(path))
    }
}

/// Whether the text names no file, and has what may be a password.
fn is_mistyped_url(text: &str) -> bool {
    let has_user = text
        .rsplit_once('@')
        .is_some_and(|(user, _)| user.contains(':'));
    (has_user || credentials::secret_start(text).is_some()) && !Path::new(text).exists()
}

fn read_postgres(
    reader: &mut Reader,
    wanted: WantedRecords,
    on_line: &mut OnLine<'_>,
) -> anyhow::Result<()> {
    loop {
        let page = reader.page(wanted).with_context(|| {
            let (host_and_port, _) = reader.store.location();
            format!("PostgreSQL at {host_and_port}")
        })?;
        if page.is_empty() {
            return Ok(());
        }
        for line in &page {
            on_line(line)?;
        }
    }
}

/// Reads files and folders, and notes what a verification needs to know about them.
#[derive(Default)]
struct FileReader {
    /// Present only with `--follow`.
    follower: Option<Follower>,
    /// The files read so far that are segments of a journal.
    segments: HashSet<Segment>,
    /// Whether a file in a folder was removed before it could be read.
    was_file_removed: bool,
    /// The files that gave no record, each with the rest of a sentence that says so.
    left_out: BTreeMap<PathBuf, &'static str>,
}

impl FileReader {
    /// Reads the sidecar's checkpoints first, and then lists the folder again for the other files.
    /// Even in a live journal, the second listing thus has every record that the checkpoints name.
    fn read_path(&mut self, path: &Path, on_line: &mut ParseLine<'_>) -> anyhow::Result<()> {
        for file in files::under(path, EXTENSIONS)? {
            if holds_checkpoints(&file) {
                self.read_file(&file, path, on_line)?;
            }
        }
        for file in files::under(path, EXTENSIONS)? {
            if !holds_checkpoints(&file) {
                self.read_file(&file, path, on_line)?;
            }
        }
        let is_sidecars_state = |file: &PathBuf| {
            file.extension()
                .is_some_and(|extension| SIDECAR_STATE.iter().any(|known| extension == *known))
        };
        let unread = files::others_under(path, EXTENSIONS)?
            .into_iter()
            .filter(|file| !is_sidecars_state(file));
        self.left_out.extend(unread.map(|file| {
            (
                file,
                "was not read, since it is not named like a log; unpack it, or give it as a SOURCE",
            )
        }));
        Ok(())
    }

    /// `source` is the path that the user gave: the file itself, or a folder above it.
    fn read_file(
        &mut self,
        file: &Path,
        source: &Path,
        on_line: &mut ParseLine<'_>,
    ) -> anyhow::Result<()> {
        let mut has_record = false;
        let on_line = |line: &str| on_line(line).map(|is_record| has_record |= is_record);
        let result = match &mut self.follower {
            Some(follower) => follower.read_new(file, on_line),
            None => lines::read_file(file, on_line),
        };
        if result.is_err() && file != source && !file.exists() {
            self.was_file_removed = true;
            return Ok(());
        }
        result.with_context(|| file.display().to_string())?;
        if let Some(segment) = segment_of(file) {
            self.segments.insert(segment);
        } else if !has_record {
            self.left_out.insert(file.into(), "holds no audit record");
        }
        Ok(())
    }
}

fn segment_of(file: &Path) -> Option<Segment> {
    Segment::named(file.file_name()?)
}

fn holds_checkpoints(file: &Path) -> bool {
    segment_of(file).is_some_and(|segment| segment.is_sidecars())
}
