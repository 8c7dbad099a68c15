//! Growths that only move elements.

use crate::generate::{Generator, INDEXED, random};
use crate::writer::{Size, Value, int, ints, string};
use itertools::Itertools;
use rand::prelude::*;
use tilewright::DType;

impl Generator {
    pub fn permuted(&mut self, x: &Value, order: &[usize]) -> Value {
        let shape = order.iter().map(|&axis| x.shape[axis]).collect_vec();
        self.writer.node("Transpose", &[x], &[ints("perm", order)], &shape)
    }

    pub fn reshaped(&mut self, x: &Value, sizes: &[i64], shape: &[Size]) -> Value {
        let sizes = self.writer.list(sizes);
        self.writer.node("Reshape", &[x, &sizes], &[], shape)
    }

    /// `x` with `sizes` in the place of some `axes`, by way of its shape as exporters do it.
    fn regrouped(&mut self, x: &Value, axes: [usize; 2], sizes: &[i64], parts: &[Size]) -> Value {
        let before = self.writer.node("Shape", &[x], &[int("end", axes[0])], &[]);
        let after = self.writer.node("Shape", &[x], &[int("start", axes[1])], &[]);
        let middle = self.writer.list(sizes);
        let sizes = self.writer.node("Concat", &[&before, &middle, &after], &[int("axis", 0)], &[]);
        let shape = [&x.shape[..axes[0]], parts, &x.shape[axes[1]..]].concat();
        self.writer.node("Reshape", &[x, &sizes], &[], &shape)
    }

    pub fn transpose(&mut self, x: &Value) -> Option<Value> {
        let mut order = (0..x.rank()).collect_vec();
        order.shuffle(&mut self.rng);
        (x.rank() > 1).then(|| self.permuted(x, &order))
    }

    pub fn merge_axes(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let pair = x.shape.get(axis..axis + 2)?;
        let merged = self.derived(pair[0].most * pair[1].most, pair);
        Some(self.regrouped(x, [axis, axis + 2], &[-1], &[merged]))
    }

    pub fn split_axis(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let size = x.shape[axis].fixed()?;
        let outer = (1..=size).filter(|factor| size % factor == 0).choose(&mut self.rng)?;
        let parts = [outer.into(), (size / outer).into()];
        Some(self.regrouped(x, [axis, axis + 1], &[outer as i64, -1], &parts))
    }

    pub fn slice(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let (size, step) = (x.shape[axis], self.pick(&[1i64, 1, 1, 2, 3, -1]));
        let start = size.fixed().map_or(0, |size| self.rng.random_range(0..=size / 2));
        let end = self.rng.random_range(start + 1..=size.most.max(start + 1));
        let (bounds, length) = match step {
            -1 => ([-1, i64::MIN], size.most),
            _ => ([start as i64, end as i64], (end - start).div_ceil(step as usize)),
        };
        let [start, end, along, step] =
            [bounds[0], bounds[1], axis as i64, step].map(|value| self.writer.list(&[value]));
        let shape = x.resized(axis, self.derived(length, &[size]));
        Some(self.writer.node("Slice", &[x, &start, &end, &along, &step], &[], &shape))
    }

    pub fn concat(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let fits =
            |shape: &[Size]| shape.len() == x.rank() && shape == x.resized(axis, shape[axis]);
        let mut parts = vec![x.clone()];
        for _ in 0..self.pick(&[1, 1, 2, 4]) {
            let shape = x.resized(axis, self.pick(&[1, 5, 16]));
            let given = self.chance(0.2).then(|| self.given(&shape)).flatten();
            parts.push(given.or_else(|| self.earlier(x, fits)).or_else(|| self.activation(x))?);
        }
        parts.shuffle(&mut self.rng);
        let sizes = parts.iter().map(|part| part.shape[axis]).collect_vec();
        let shape = x.resized(axis, self.derived(sizes.iter().map(|size| size.most).sum(), &sizes));
        Some(self.writer.node("Concat", &parts.iter().collect_vec(), &[int("axis", axis)], &shape))
    }

    pub fn pad(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let (size, pads) = (x.shape[axis], [self.pick(&[0, 1, 2]), self.pick(&[1, 3])]);
        let modes = if size.fixed().is_some_and(|size| size > 3) { 4 } else { 2 };
        let mode = self.pick(&["constant", "edge", "reflect", "wrap"][..modes]);
        let shape = x.resized(axis, self.derived(size.most + pads[0] + pads[1], &[size]));
        let (pads, value) = (self.writer.list(&pads.map(|pad| pad as i64)), self.number(0.5));
        let axes = self.writer.list(&[axis as i64]);
        Some(self.writer.node("Pad", &[x, &pads, &value, &axes], &[string("mode", mode)], &shape))
    }

    fn indices(&mut self, shape: &[usize]) -> Value {
        if self.chance(0.5) {
            return self.writer.constant(&random(&mut self.rng, DType::I64, shape, 1.0));
        }
        self.writer.input(DType::I64, &shape.iter().map(|&size| size.into()).collect_vec())
    }

    fn indexable_axis(&mut self, x: &Value) -> Option<usize> {
        self.axis(x).filter(|&axis| x.shape[axis].fixed().is_some_and(|size| size >= INDEXED))
    }

    pub fn gather(&mut self, x: &Value) -> Option<Value> {
        let axis = self.indexable_axis(x)?;
        let shape = self.pick(&[&[][..], &[1], &[5], &[18], &[2, 3]]);
        let indices = self.indices(shape);
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        Some(self.writer.node("Gather", &[x, &indices], &[int("axis", axis)], &shape))
    }

    pub fn overwrite(&mut self, x: &Value) -> Option<Value> {
        let axis = self.indexable_axis(x)?;
        let shape: Option<Vec<_>> = x.shape.iter().map(|size| size.fixed()).collect();
        let (indices, updates) = (self.indices(&shape?), self.activation(x)?);
        let attributes = [int("axis", axis), string("reduction", "max")];
        Some(self.writer.node("ScatterElements", &[x, &indices, &updates], &attributes, &x.shape))
    }

    /// Each element, or the whole, twice along an axis.
    pub fn repeat(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let size = x.shape[axis];
        let doubled = self.derived(2 * size.most, &[size]);
        if self.chance(0.5) {
            let counts = (0..x.rank()).map(|other| 1 + i64::from(other == axis)).collect_vec();
            let counts = self.writer.list(&counts);
            return Some(self.writer.node("Tile", &[x, &counts], &[], &x.resized(axis, doubled)));
        }
        let spread = self.regrouped(x, [axis, axis + 1], &[-1, 1], &[size, 1.into()]);
        let sizes = (axis..x.rank()).map(|other| 1 + i64::from(other == axis)).collect_vec();
        let sizes = self.writer.list(&sizes);
        let twice =
            self.writer.node("Expand", &[&spread, &sizes], &[], &spread.resized(axis + 1, 2));
        Some(self.regrouped(&twice, [axis, axis + 2], &[-1], &[doubled]))
    }
}
