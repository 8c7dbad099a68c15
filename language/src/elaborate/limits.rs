//! Limits on what a kernel may expand to, so that no text makes the compiler hang or overflow.

use crate::diagnostic::Result;
use crate::syntax::{MOST_DEPTH, too_deep};
use rustc_hash::FxHashMap;
use tensor_ir::{Atom, Expr, Index, Term, Var};

pub const MOST_STAGES: usize = 512;
/// Of a buffer, a stage or a reduction.
const MOST_AXES: usize = 12;
pub const MOST_SIZES: usize = 64;
/// Within one expression, where a name is found by going through them all.
pub const MOST_LOCALS: usize = 4096;
/// Terms evaluated, operations made and statements run. A local Laplacian filter takes a few thousand.
const MOST_WORK: usize = 200_000;
/// Proofs about an index take time that grows quickly with its variables and operations.
const MOST_ATOMS: usize = 128;
/// Splitting a loop makes a sum of its axis, and a product of sums is multiplied out.
const MOST_DEGREE: usize = 16;
/// Of an index that is multiplied out, once its axes are shifted to start at zero.
const MOST_SHIFTED_TERMS: usize = 1024;

#[derive(Default)]
pub struct Budget {
    work: usize,
    /// The depth of each expression that has been paid for, which is kept so that its id is.
    depths: FxHashMap<usize, (Expr, usize)>,
}

impl Budget {
    pub fn spend(&mut self) -> Result {
        self.work += 1;
        ensure!(self.work <= MOST_WORK, "the kernel expands to over {MOST_WORK} operations");
        Ok(())
    }

    /// Pays for the nodes of `expr` that are new, and gives its depth.
    pub fn admit(&mut self, expr: &Expr) -> Result<usize> {
        if let Some((_, depth)) = self.depths.get(&expr.id()) {
            return Ok(*depth);
        }
        self.spend()?;
        expr.indices().iter().try_for_each(check_index)?;
        let mut depth = 1;
        for child in expr.children() {
            depth = depth.max(1 + self.admit(child)?);
        }
        if depth > MOST_DEPTH {
            return Err(too_deep());
        }
        self.depths.insert(expr.id(), (expr.clone(), depth));
        Ok(depth)
    }
}

pub fn check_axes(count: usize) -> Result {
    ensure!(count <= MOST_AXES, "there may be {MOST_AXES} axes at most, but here are {count}");
    Ok(())
}

pub fn check_index(index: &Index) -> Result {
    let mut atoms = 0;
    count_atoms(index, &mut atoms)?;
    ensure!(atoms <= MOST_ATOMS, "an index here has over {MOST_ATOMS} variables and operations");
    ensure!(
        degree(index) <= MOST_DEGREE,
        "an index here has a degree of over {MOST_DEGREE} in its axes"
    );
    Ok(())
}

/// Checks what `index` would come to with these `values` for its axes, without working it out.
pub fn check_shift(index: &Index, values: &[(Var, Index)]) -> Result {
    ensure!(
        shifted_terms(index, values) <= MOST_SHIFTED_TERMS,
        "an index here has over {MOST_SHIFTED_TERMS} terms once its axes are shifted to where they \
         are read; for arithmetic on data, give it a type first, as in `int64(x)`"
    );
    Ok(())
}

/// The most axes in one product. An axis has an end or, while it is open, no start.
fn degree(index: &Index) -> usize {
    let of_atom = |atom: &Atom| match atom {
        Atom::Var(var) => usize::from(var.end().is_some() || !Index::from(var).is_non_negative()),
        Atom::Op(_, operands) => degree(&operands[0]).max(degree(&operands[1])),
    };
    index.terms().iter().map(|term| term.factors.iter().map(of_atom).sum()).max().unwrap_or(0)
}

/// An operation counts as its operands do, since terms may move out of it when it is simplified.
fn shifted_terms(index: &Index, values: &[(Var, Index)]) -> usize {
    let value = |var: &Var| values.iter().find(|(own, _)| own == var).map(|(_, value)| value);
    let of_atom = |atom: &Atom| match atom {
        Atom::Var(var) => value(var).map_or(1, |value| shifted_terms(value, &[])),
        Atom::Op(..) if !atom.any_var(&mut |var| value(var).is_some()) => 1,
        Atom::Op(_, operands) => {
            shifted_terms(&operands[0], values).saturating_add(shifted_terms(&operands[1], values))
        }
    };
    let of_term = |term: &Term| term.factors.iter().map(of_atom).fold(1, usize::saturating_mul);
    index.terms().iter().map(of_term).fold(usize::from(index.offset() != 0), usize::saturating_add)
}

fn count_atoms(index: &Index, count: &mut usize) -> Result {
    let mut numbers = index.terms().iter().map(|term| term.coefficient).chain([index.offset()]);
    ensure!(
        numbers.all(|number| number.unsigned_abs() < i64::MAX as u64),
        "this overflows; for arithmetic that wraps, give it a type first, as in `int64(x)`"
    );
    for atom in index.terms().iter().flat_map(|term| &term.factors) {
        *count += 1;
        if let (Atom::Op(_, operands), ..=MOST_ATOMS) = (atom, *count) {
            operands.iter().try_for_each(|operand| count_atoms(operand, count))?;
        }
    }
    Ok(())
}
