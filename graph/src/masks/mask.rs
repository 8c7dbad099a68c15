//! What attention adds to its products: the scores, if all the products were zero.

use itertools::Itertools;
use std::slice;
use tensor_ir::{BufferId, Expr, Index, Stage, Substitution, Var};

pub struct Mask {
    /// The dimensions of the scores along which it varies, with the keys' last.
    dims: Vec<usize>,
    /// A stage over them, whose buffer means nothing.
    stage: Stage,
    /// One at the sizes at which there can be enough to skip, and else zero.
    pub pays: Index,
}

impl Mask {
    /// `bias` is in terms of the stage of the `scores`, whose dimension `keys` it must depend on.
    pub fn new(scores: &Stage, bias: &Expr, keys: usize, pays: Index) -> Option<Self> {
        let axis = |dim: &usize| scores.store[*dim].as_var().filter(|axis| bias.mentions(axis));
        axis(&keys)?;
        let rows = (0..scores.store.len()).filter(|dim| *dim != keys && axis(dim).is_some());
        let dims = rows.chain([keys]).collect_vec();
        let axes = dims.iter().filter_map(axis).cloned().collect_vec();
        let store = axes.iter().map(Index::from).collect();
        let stage = Stage::new(BufferId(0), axes, store, bias.clone());
        Some(Self { dims, stage: stage.substituted(Substitution::default()), pays })
    }

    /// The same for layers that have the same mask. Different sizes may print alike.
    pub fn key(&self) -> (String, Vec<Var>, Index) {
        let sizes = self.stage.sizes();
        let numbered = (0..)
            .zip(&sizes)
            .map(|(n, size)| (size.clone(), (&size.renamed(&format!("s{n}"))).into()));
        let stage = self.stage.substituted(Substitution::of(numbered));
        (stage.text(&|id| id.0.to_string()), sizes, self.pays.clone())
    }

    pub fn at(&self, row: &[Index], key: &Index) -> Expr {
        self.stage.at(&[row, slice::from_ref(key)].concat())
    }

    pub fn shape(&self) -> Vec<Index> {
        self.stage.axes.iter().map(|axis| axis.extent().clone()).collect()
    }

    pub fn keys(&self) -> &Index {
        self.stage.axes[self.dims.len() - 1].extent()
    }

    /// The row that applies to a reduction over `axis` that reads the `scores` at this index, if it runs
    /// along one row of keys.
    pub fn row(&self, scores: &[Index], axis: &Var) -> Option<Vec<Index>> {
        let (&keys, rows) = self.dims.split_last()?;
        let is_along = scores.iter().positions(|i| i.mentions(axis)).eq([keys])
            && scores[keys].as_var() == Some(axis)
            && axis.extent() == self.keys();
        is_along.then(|| rows.iter().map(|&dim| scores[dim].clone()).collect())
    }
}
