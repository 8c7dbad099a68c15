//! A model of one operator, named as `matmul,m=128,k=384,n=1536`, and the sweep over all of them.

use super::builder::Builder;
use super::families::{FAMILIES, Family};
use crate::{Error, Result};
use bytes::Bytes;
use itertools::Itertools;
use std::fmt;
use std::str::FromStr;
use tilewright::DType;

/// Keeps the products of a few sizes far from overflow.
const LARGEST_SIZE: usize = 1 << 28;

#[derive(Clone, Debug)]
pub struct Operator {
    family: &'static Family,
    /// One of the family's names.
    pub(super) name: &'static str,
    /// A value for each of the family's parameters.
    sizes: Vec<usize>,
}

impl Operator {
    /// Every operator, at its default sizes and at its family's other ones.
    pub fn sweep() -> impl Iterator<Item = Self> {
        Self::defaults().flat_map(|operator| {
            let variants = [""].iter().chain(operator.family.sweep);
            variants.map(move |sizes| operator.clone().with(sizes).expect("the table is valid"))
        })
    }

    /// The contents of the operator's `.onnx` file.
    pub fn generate(&self) -> Result<Bytes> {
        let mut net = Builder::new();
        (self.family.build)(&mut net, self)?;
        net.finish(self.result())
    }

    pub(super) fn result(&self) -> DType {
        self.family.result
    }

    /// The sizes, in the order of the family's parameters.
    pub(super) fn sizes<const N: usize>(&self) -> [usize; N] {
        self.sizes[..].try_into().expect("a family reads all of its parameters")
    }

    fn defaults() -> impl Iterator<Item = Self> {
        FAMILIES.iter().flat_map(|family| {
            let sizes = || family.parameters.iter().map(|&(_, default)| default).collect();
            family.names.iter().map(move |name| Self { family, name, sizes: sizes() })
        })
    }

    /// Applies settings such as `m=4,n=8`.
    fn with(mut self, settings: &str) -> Result<Self> {
        let usage = self.to_string();
        for setting in settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let refuse = |problem: &str| Error::Parameter {
                given: setting.into(),
                problem: problem.into(),
                usage: usage.clone(),
            };
            let (key, value) = setting.split_once('=').ok_or_else(|| refuse("is not NAME=N"))?;
            let position = self.family.parameters.iter().position(|&(name, _)| name == key);
            let position = position.ok_or_else(|| refuse("names no parameter"))?;
            let allowed = if key == "axis" { 0..=1 } else { 1..=LARGEST_SIZE };
            let size = value.parse().ok().filter(|size| allowed.contains(size));
            self.sizes[position] = size.ok_or_else(|| {
                refuse(&format!("must be from {} to {}", allowed.start(), allowed.end()))
            })?;
        }
        Ok(self)
    }
}

impl FromStr for Operator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, settings) = text.split_once(',').unwrap_or((text, ""));
        let operator = Self::defaults().find(|operator| operator.name.eq_ignore_ascii_case(name));
        let choices = || Self::defaults().map(|operator| format!("  {operator}")).join("\n");
        operator
            .ok_or_else(|| Error::NoSuchOperator { name: name.into(), choices: choices() })?
            .with(settings)
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "op:{}", self.name.to_lowercase())?;
        let mut sizes = self.family.parameters.iter().zip(&self.sizes);
        sizes.try_for_each(|((name, _), size)| write!(f, ",{name}={size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_come_in_any_order_and_have_defaults() {
        let operator: Operator = "MatMul,n=7,m=3".parse().unwrap();
        assert_eq!(operator.to_string(), "op:matmul,m=3,k=384,n=7");
    }

    #[test]
    fn wrong_sizes_are_refused() {
        for (text, complaint) in [
            ("matmul,q=3", "`q=3` names no parameter"),
            ("matmul,m=0", "`m=0` must be from 1"),
            ("softmax,axis=2", "`axis=2` must be from 0 to 1"),
            ("conv,c=5,groups=2", "groups must divide"),
            ("matmul,k=1000000,n=1000000", "too large"),
            ("frobnicate", "op:conv,"),
        ] {
            let error =
                text.parse().and_then(|operator: Operator| operator.generate()).unwrap_err();
            assert!(error.to_string().contains(complaint), "{text}: {error}");
        }
    }

    #[test]
    fn the_sweep_has_no_row_twice() {
        assert_eq!(
            Operator::sweep().map(|operator| operator.to_string()).duplicates().next(),
            None
        );
    }
}
