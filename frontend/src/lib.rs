//! Tilewright's ONNX importer.
