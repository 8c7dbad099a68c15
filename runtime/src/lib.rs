//! Tilewright's runtime: memory, threads and host steps.
