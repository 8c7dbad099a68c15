//! What tuning has found, as it is kept in files of JSON Lines.
//!
//! The order of the lines means nothing, so files merge by concatenation. A record names those that
//! it overrules, and of the rest with one key, the one that gained the most counts.

mod apply;
mod notice;
mod record;

pub use notice::Notice;
pub(crate) use record::stable_hash;
pub use record::{Choice, Key, Record, Settings, Subject};

use crate::Error;
use itertools::Itertools;
use record::VERSION;
use rustc_hash::FxHashSet;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;
use std::{fmt, fs, iter, mem};

/// How a record is written to begin. Quotes are escaped in strings, so this is never inside one.
const OPENING: &str = "{\"version\":";

/// Tuned schedules and algorithms, for [`crate::Options::records`]. Cloning them copies none.
#[derive(Clone, Debug, Default)]
pub struct Records {
    /// Those that nothing has overruled, with the one that counts last.
    standing: Arc<BTreeMap<Key, Vec<Record>>>,
    notices: Arc<Mutex<BTreeSet<Notice>>>,
}

impl Records {
    /// Reads a file. Lines that cannot be read leave [notices](Self::take_notices).
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let refuse = |cause: String| Error::Records { path: path.as_ref().to_owned(), cause };
        let bytes = fs::read(&path).map_err(|cause| refuse(cause.to_string()))?;
        let text = String::from_utf8_lossy(&bytes);
        let (records, start) = (Self::parse(&text), trimmed(&text));
        let has_version = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
        let opens =
            OPENING.starts_with(start) || start.strip_prefix(OPENING).is_some_and(has_version);
        // A tuner appends to its file, which must not turn out to be something else.
        if opens || !records.standing.is_empty() {
            return Ok(records);
        }
        Err(refuse("this is not a file of records".into()))
    }

    /// Reads the text of a file.
    pub fn parse(text: &str) -> Self {
        let lines = iter::zip(1.., text.lines()).flat_map(|(number, line)| read_line(number, line));
        let (records, notices): (Vec<Record>, _) = lines.partition_result();
        let mut standing = BTreeMap::<Key, Vec<Record>>::new();
        for record in records {
            standing.entry(record.key.clone()).or_default().push(record);
        }
        for rivals in standing.values_mut() {
            let replaced: FxHashSet<_> = rivals.iter().flat_map(|it| it.replaces.clone()).collect();
            rivals.retain(|record| !replaced.contains(&record.id));
            rivals.sort_by(|a, b| a.gain().total_cmp(&b.gain()).then(a.id.cmp(&b.id)));
        }
        Self { standing: Arc::new(standing), notices: Arc::new(Mutex::new(notices)) }
    }

    /// The record that counts for `key`.
    #[doc(hidden)]
    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.standing.get(key)?.last()
    }

    /// What overrules the default for `key`.
    #[doc(hidden)]
    pub fn choice(&self, key: &Key) -> Option<&Choice> {
        self.get(key)?.choice.as_ref()
    }

    /// The records that count and overrule a default, in the order of their keys.
    #[doc(hidden)]
    pub fn choices(&self) -> impl Iterator<Item = (&Record, &Choice)> {
        self.standing.values().filter_map(|rivals| with_choice(rivals))
    }

    /// Whether all is left to the defaults.
    pub fn is_empty(&self) -> bool {
        self.choices().next().is_none()
    }

    /// Overrules what is known of `key`. Appending the result to a file has the same effect there.
    #[doc(hidden)]
    pub fn overrule(&mut self, key: Key, label: &str, choice: Option<Choice>) -> &Record {
        let rivals = Arc::make_mut(&mut self.standing).entry(key.clone()).or_default();
        let replaces = rivals.drain(..).map(|record| record.id).collect_vec();
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let id = replaces.iter().map(|id| id.wrapping_add(1)).fold(now, u64::max);
        rivals.push(Record { version: VERSION, id, replaces, key, label: label.into(), choice });
        &rivals[0]
    }

    /// What has been skipped since the last call: in reading these records, and in compiling with
    /// them or with their clones.
    pub fn take_notices(&self) -> Vec<Notice> {
        mem::take(&mut *self.notices()).into_iter().collect()
    }

    pub(crate) fn note(&self, notice: Notice) {
        self.notices().insert(notice);
    }

    fn notices(&self) -> MutexGuard<'_, BTreeSet<Notice>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The text of a file with the same effect.
impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.standing.values().flatten().try_for_each(|record| writeln!(f, "{record}"))
    }
}

fn with_choice(rivals: &[Record]) -> Option<(&Record, &Choice)> {
    let record = rivals.last()?;
    Some((record, record.choice.as_ref()?))
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// A line holds one record, unless one lost its end and the next was appended to what is left.
fn read_line(line: usize, text: &str) -> Vec<Result<Record, Notice>> {
    let starts = text.match_indices(OPENING).map(|(start, _)| start);
    let cuts = iter::once(0).chain(starts).chain([text.len()]).tuple_windows();
    let pieces = cuts.map(|(start, end)| trimmed(&text[start..end]));
    pieces.filter(|piece| !piece.is_empty()).map(|piece| read_record(line, piece)).collect()
}

fn read_record(line: usize, text: &str) -> Result<Record, Notice> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |_| Notice::Damaged { line };
    match serde_json::from_str(text).map_err(damaged)? {
        Versioned { version: VERSION } => serde_json::from_str(text).map_err(damaged),
        Versioned { version } => Err(Notice::Format { line, version }),
    }
}
