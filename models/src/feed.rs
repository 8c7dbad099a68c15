//! Named tensors that go into or come out of a model, and seeded ones for when the user has none.

use crate::{Error, Result};
use itertools::Itertools;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use std::collections::BTreeMap;
use tensor_ir::Scalar;
use tilewright::{DType, Dim, Port, Tensor, View};

/// Values for a model's named sizes.
pub type Sizes = BTreeMap<String, usize>;

/// Named tensors, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feed(pub Vec<(String, Tensor)>);

/// Seeded integers stay below this, which is within every vocabulary, even one of bytes or phonemes.
const TOKENS: i128 = 100;

impl Feed {
    /// Names a model's results.
    pub fn named(ports: &[Port], tensors: Vec<Tensor>) -> Self {
        Self(ports.iter().map(|port| port.name.clone()).zip(tensors).collect())
    }

    /// Plausible values for these inputs, the same on every call.
    pub fn seeded(ports: &[Port], sizes: &Sizes) -> Result<Self> {
        let missing = named_sizes(ports).filter(|name| !sizes.contains_key(*name));
        let missing = missing.unique().cloned().collect_vec();
        if !missing.is_empty() {
            return Err(Error::NeedsSizes(missing));
        }
        let shapes: Vec<_> = ports.iter().map(|port| shape_of(port, sizes)).try_collect()?;
        let sequence = shapes.iter().find_map(|shape| shape.get(1)).copied().unwrap_or(1);
        let mut random = SmallRng::seed_from_u64(0);
        let tensors = ports.iter().zip(&shapes);
        let tensors = tensors.map(|(port, shape)| match sizes.get(&port.name) {
            // A kernel takes a size that is no dimension of an input as an integer of that name.
            Some(&size) if shape.is_empty() && port.dtype == DType::I64 => {
                Ok(Tensor::new(&[], vec![size as i64]).expect("a scalar has one element"))
            }
            _ => invent(port, shape, sequence, &mut random),
        });
        Ok(Self::named(ports, tensors.try_collect()?))
    }

    /// The values that these inputs give to the ports' named sizes.
    pub fn sizes(&self, ports: &[Port]) -> Sizes {
        let declared = ports.iter().filter_map(|port| port.dims.as_ref().zip(self.get(&port.name)));
        let axes = declared.flat_map(|(dims, tensor)| dims.iter().zip(tensor.shape()));
        axes.filter_map(|(dim, &size)| Some((name_of(dim)?.clone(), size))).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find_map(|(own, tensor)| (own == name).then_some(tensor))
    }

    pub fn views(&self) -> Vec<(&str, View<'_>)> {
        self.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
    }

    pub fn into_tensors(self) -> Vec<Tensor> {
        self.0.into_iter().map(|(_, tensor)| tensor).collect()
    }
}

impl std::ops::Deref for Feed {
    type Target = [(String, Tensor)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

fn name_of(dim: &Dim) -> Option<&String> {
    if let Dim::Named(name) = dim { Some(name) } else { None }
}

fn named_sizes(ports: &[Port]) -> impl Iterator<Item = &String> {
    ports.iter().flat_map(|port| port.dims.iter().flatten()).filter_map(name_of)
}

fn shape_of(port: &Port, sizes: &Sizes) -> Result<Vec<usize>> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => Some(*size),
        Dim::Named(name) => sizes.get(name).copied(),
        Dim::Unknown => None,
    };
    let shape = port.dims.as_ref().and_then(|dims| dims.iter().map(size).collect());
    shape.ok_or_else(|| Error::NeedsInput(port.name.clone()))
}

/// The number of elements in a tensor that is about to be generated. A mistyped size must give an
/// error, not exhaust the memory.
pub(crate) fn generated_length(shape: &[usize]) -> Result<usize> {
    const MOST: usize = 1 << 29;
    let length = shape.iter().try_fold(1usize, |length, &size| length.checked_mul(size));
    length.filter(|&length| length <= MOST).ok_or_else(|| Error::TooLarge(shape.to_vec()))
}

/// ONNX does not say which values an input admits, so go by the names that exporters give them.
fn invent(port: &Port, shape: &[usize], sequence: usize, random: &mut SmallRng) -> Result<Tensor> {
    let name = port.name.to_lowercase();
    let integer = |value: i128| Scalar::int(DType::I64, value);
    let row = shape.last().copied().unwrap_or(1);
    let values = (0..generated_length(shape)?).map(|position| match port.dtype {
        _ if name.contains("mask") => integer(1),
        DType::Bool => integer(random.random_range(0..2)),
        dtype if dtype.is_float() => Scalar::float(DType::F64, random.random_range(-1.0..1.0)),
        _ if name.contains("type") || name.contains("segment") => integer(0),
        _ if name.contains("position") => integer((position % row) as i128),
        _ if name.contains("len") => integer(sequence as i128),
        _ => integer(random.random_range(0..TOKENS)),
    });
    Ok(Tensor::from_scalars(port.dtype, shape, values).expect("one value per element"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(names: &[&str]) -> Vec<Port> {
        let dims = Some(vec![Dim::Named("batch".into()), Dim::Named("sequence".into())]);
        let port =
            |name: &&str| Port { name: (*name).into(), dtype: DType::I64, dims: dims.clone() };
        names.iter().map(port).collect()
    }

    #[test]
    fn seeded_inputs_suit_their_names() {
        let ports = ports(&["input_ids", "attention_mask", "token_type_ids", "position_ids"]);
        let sizes = Sizes::from([("batch".into(), 2), ("sequence".into(), 3)]);
        let feed = Feed::seeded(&ports, &sizes).unwrap();
        let values = |name| feed.get(name).unwrap().elements::<i64>().unwrap().into_owned();
        assert!(values("input_ids").iter().all(|id| (0..100).contains(id)));
        assert_eq!(values("attention_mask"), [1; 6]);
        assert_eq!(values("token_type_ids"), [0; 6]);
        assert_eq!(values("position_ids"), [0, 1, 2, 0, 1, 2]);
        assert_eq!(feed.sizes(&ports), sizes);
        assert_eq!(feed, Feed::seeded(&ports, &sizes).unwrap());
    }

    #[test]
    fn each_missing_size_is_named_once() {
        let error = Feed::seeded(&ports(&["a", "b"]), &Sizes::new()).unwrap_err();
        assert!(error.to_string().ends_with("add --dim batch=N --dim sequence=N"), "{error}");
    }
}
