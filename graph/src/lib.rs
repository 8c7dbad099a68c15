//! Tilewright's dataflow graph: rewrites, fusion, layouts and lowering to stages.
