//! Tilewright's schedule steps, templates and lowering to loop IR.
