//! Tilewright's end-to-end and property tests.

pub mod fixtures;
