//! A plan's sizes, each distinct one listed once, so that a run evaluates few and looks up the rest.

use crate::{Error, Shaped};
use rustc_hash::FxHashMap;
use tensor_ir::plan::{MAX_ELEMENTS, TensorInfo};
use tensor_ir::{Index, Var};

/// A position in [`Sizes::formulas`].
pub type Formula = usize;

#[derive(Default)]
pub struct Sizes {
    /// In the order in which they are bound, those of enclosing plans first.
    pub vars: Vec<Var>,
    /// In the order in which they are first needed.
    pub formulas: Vec<Index>,
    known: FxHashMap<Index, Formula>,
}

impl Sizes {
    /// Brings `var` into scope, and gives its position, unless it is in scope already.
    pub fn declare(&mut self, var: &Var) -> Option<usize> {
        self.position(var).is_none().then(|| {
            self.vars.push(var.clone());
            self.vars.len() - 1
        })
    }

    pub fn position(&self, var: &Var) -> Option<usize> {
        self.vars.iter().position(|other| other == var)
    }

    pub fn formula(&mut self, index: &Index) -> Result<Formula, Error> {
        if let Some(&formula) = self.known.get(index) {
            return Ok(formula);
        }
        let mut unbound = None;
        index.for_each_var(|var| {
            if self.position(var).is_none() {
                unbound = Some(Error::Unbound(var.name().into()));
            }
        });
        unbound.map_or(Ok(()), Err)?;
        self.known.insert(index.clone(), self.formulas.len());
        self.formulas.push(index.clone());
        Ok(self.formulas.len() - 1)
    }

    pub fn formulas_of(&mut self, indices: &[Index]) -> Result<Vec<Formula>, Error> {
        indices.iter().map(|index| self.formula(index)).collect()
    }

    /// The value of `index` when the first variables have the values `bound`, and the rest are zero.
    pub fn evaluate(&self, index: &Index, bound: &[i64]) -> i64 {
        index.evaluate(&|var| self.position(var).and_then(|at| bound.get(at)).map_or(0, |&n| n))
    }
}

/// The bytes that `tensor` takes when it has this shape, if a tensor may have that shape.
pub fn measure(
    tensor: &TensorInfo,
    shape: impl Iterator<Item = i64> + Clone,
) -> Result<usize, Error> {
    let shaped = || Shaped::new(tensor.dtype, shape.clone());
    if shape.clone().any(|size| size < 0) {
        return Err(Error::Negative { name: tensor.name.clone(), shaped: shaped() });
    }
    match shape.clone().fold(1, i64::saturating_mul) {
        elements @ ..=MAX_ELEMENTS => Ok(elements as usize * tensor.dtype.size()),
        _ => Err(Error::TooLarge { name: tensor.name.clone(), shaped: shaped() }),
    }
}
