//! One line of a records file. Users keep these files, so a field may be added but never changed.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use tensor_ir::{Gpu, Isa, Machine};

/// The format that is written, and the only one that is read.
pub(super) const VERSION: u32 = 1;

/// Values for knobs, by name.
pub type Settings = BTreeMap<String, i64>;

/// A tuner's finding. It prints as its line of JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u32,
    /// When it was written, in microseconds since 1970.
    pub(super) id: u64,
    /// The records with this key that its writer knew of, and overruled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) replaces: Vec<u64>,
    #[serde(flatten)]
    pub key: Key,
    /// The model's nodes that were measured. A record applies whatever they are called.
    #[serde(default)]
    pub label: String,
    /// Without one, the default stands.
    pub choice: Option<Choice>,
}

/// What a record applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The instruction set, such as `x86-64-v4+vnni`.
    pub target: String,
    pub threads: usize,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Subject {
    /// The schedule of the kernel whose text has this hash, while its sizes are in these ranges.
    Kernel {
        hash: String,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        sizes: BTreeMap<String, [i64; 2]>,
    },
    /// A choice among algorithms, which decides what the kernels are.
    Algorithm { knob: String, precision: String },
}

/// What was faster than the default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// A kernel's steps. They are kept as text, so that they outlive the template that wrote them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub schedule: String,
    /// An algorithm's one knob, or those of the template from which a later search goes on.
    #[serde(default)]
    pub settings: Settings,
    pub seconds: f64,
    pub default_seconds: f64,
}

impl Record {
    /// How many times faster than the default it was.
    pub fn gain(&self) -> f64 {
        self.choice.as_ref().map_or(1.0, |choice| choice.default_seconds / choice.seconds)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).expect("a record's maps have strings for keys"))
    }
}

impl Key {
    pub(crate) fn new(machine: &Machine, subject: Subject) -> Self {
        if let Some(Gpu { multiprocessors, subgroup, shared_bytes, matrix, .. }) = machine.gpu {
            let matrix = matrix.map(|it| format!("+{}", it.name())).unwrap_or_default();
            let target =
                format!("gpu-{multiprocessors}x{subgroup}-{}k{matrix}", shared_bytes >> 10);
            return Self { target, threads: machine.threads, subject };
        }
        let target = match machine.isa {
            isa @ Isa::Portable => format!("{}-{}", isa.name(), std::env::consts::ARCH),
            isa => isa.name().into(),
        };
        let target = target + if machine.vnni { "+vnni" } else { "" };
        Self { target, threads: machine.threads, subject }
    }

    /// Whether a record with this key applies to the sizes around which `other`'s ranges lie.
    pub fn reaches(&self, other: &Self) -> bool {
        let (Subject::Kernel { sizes: own, .. }, Subject::Kernel { sizes, .. }) =
            (&self.subject, &other.subject)
        else {
            return self == other;
        };
        let has_middle = |(name, [least, most]): (&String, &[i64; 2])| {
            let middle = least.saturating_mul(*most).max(0).isqrt();
            own.get(name).is_none_or(|[least, most]| (*least..=*most).contains(&middle))
        };
        (&self.target, self.threads, self.hash()) == (&other.target, other.threads, other.hash())
            && sizes.iter().all(has_middle)
    }

    /// The hash of the kernel's text, if this is a kernel's key.
    pub fn hash(&self) -> Option<&str> {
        if let Subject::Kernel { hash, .. } = &self.subject { Some(hash) } else { None }
    }
}

/// The 64-bit FNV-1a hash, which unlike the standard library's is the same in every release.
pub(crate) fn stable_hash(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_the_published_one() {
        assert_eq!(super::stable_hash("foobar"), "85944171f73967e8");
    }
}
