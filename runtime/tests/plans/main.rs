//! Runs small hand-made plans of interpreted kernels.

mod builder;
mod control;
mod folding;
mod running;
