//! Built-in models, hub downloads, test folders and reference runtimes for Tilewright.
