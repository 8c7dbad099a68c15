//! The importer, from bytes to results. ONNX's own operator tests cover each operator's usual
//! cases at fixed sizes; these cover the file format, symbolic sizes and malformed models.

mod control;
mod corners;
mod loading;
mod malformed;
mod quantized;
mod schema;
mod sizes;
mod sketch;
mod tensors;
mod windows;
