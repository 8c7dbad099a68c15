//! Tilewright's types, sizes, stages, loop IR and interpreters.
