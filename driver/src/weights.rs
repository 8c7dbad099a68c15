//! The constants of a model as one run of bytes, in the order in which a run first reads them. They
//! are the same whether they are embedded or a file.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};
use tensor_ir::loops::Unit;

const MAGIC: &[u8; 8] = b"TWWEIGHT";

/// Where the bytes have their fingerprint.
pub const FINGERPRINT: usize = MAGIC.len();

pub struct Weights {
    bytes: Vec<u8>,
    /// The offset of a constant, by its hash.
    offsets: FxHashMap<i64, usize>,
}

impl Default for Weights {
    fn default() -> Self {
        Self { bytes: [*MAGIC, [0; 8]].concat(), offsets: FxHashMap::default() }
    }
}

impl Weights {
    /// The offset of `constant`. Equal constants share one.
    pub fn add(&mut self, constant: &[u8]) -> i64 {
        let offset = self.offsets.entry(fingerprint(constant)).or_default();
        if *offset == 0 || !self.bytes[*offset..].starts_with(constant) {
            *offset = self.bytes.len().next_multiple_of(Unit::ALIGNMENT);
            self.bytes.resize(*offset, 0);
            self.bytes.extend_from_slice(constant);
        }
        *offset as i64
    }

    /// The bytes so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes, and the fingerprint that is among them.
    pub fn finish(mut self) -> (Vec<u8>, i64) {
        let fingerprint = fingerprint(&self.bytes);
        self.bytes[FINGERPRINT..][..8].copy_from_slice(&fingerprint.to_le_bytes());
        (self.bytes, fingerprint)
    }
}

/// A hash that is positive, and far from the ends of a word's range.
pub fn fingerprint(value: impl Hash) -> i64 {
    (FxBuildHasher.hash_one(value) >> 2 | 1) as i64
}
