//! Tilewright's code emitters.
