//! Models that need no file and no network: whole networks and single operators, written as ONNX
//! with seeded weights, so that every runtime reads the same bytes.

mod builder;
mod families;
mod graphs;
mod networks;
mod operator;

pub use networks::Network;
pub use operator::Operator;
