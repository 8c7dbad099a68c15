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

    /// The same for layers that have the same mask.
    pub fn key(&self) -> (String, Vec<Index>, Index) {
        (self.stage.text(&|id| id.0.to_string()), self.shape(), self.pays.clone())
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

    /// Whether a reduction that reads the `scores` at this index runs along one row of keys.
    pub fn is_along_keys(&self, scores: &[Index], axis: &Var) -> bool {
        let dims = scores.iter().positions(|i| i.mentions(axis)).collect_vec();
        dims == self.dims[self.dims.len() - 1..]
            && scores[dims[0]].as_var() == Some(axis)
            && axis.extent() == self.keys()
    }

    /// The row that applies at an index into the scores.
    pub fn row(&self, scores: &[Index]) -> Vec<Index> {
        self.dims[..self.dims.len() - 1].iter().map(|&dim| scores[dim].clone()).collect()
    }
}
