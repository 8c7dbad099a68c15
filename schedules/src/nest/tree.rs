//! A loop nest, as a tree.

use itertools::Itertools;
use tensor_ir::loops::SubgroupOp;
use tensor_ir::{BufferId, Expr, Index, Var};

#[derive(Clone)]
pub enum Nest {
    /// Runs through the variable's extent.
    Loop {
        var: Var,
        cuts: Cuts,
        body: Vec<Nest>,
    },
    /// Has at most `most` iterations.
    Unrolled {
        var: Var,
        most: i64,
        body: Vec<Nest>,
    },
    /// Has a copy of `body` for each value, up to `most`, that the extent of `var` can take. If
    /// `masked`, one copy may serve for all short extents.
    Version {
        var: Var,
        most: i64,
        masked: bool,
        body: Vec<Nest>,
    },
    If {
        inside: Vec<Index>,
        then: Vec<Nest>,
        otherwise: Vec<Nest>,
    },
    Store(Store),
    Prefetch(BufferId, Index),
    /// Gives a variable a value from data, which lies in its range, for the rest of the block.
    Bind(Var, Expr),
    /// Gives variables these values within `body`, whatever they are outside it.
    Define {
        values: Vec<(Var, Index)>,
        body: Vec<Nest>,
    },
    Barrier,
    /// Sets all of `results`, which is in registers.
    Subgroup {
        op: SubgroupOp,
        operands: Vec<Expr>,
        results: BufferId,
    },
}

/// How a loop is cut into pieces that each get their own code.
#[derive(Clone, Default)]
pub enum Cuts {
    #[default]
    None,
    /// After so many whole tiles there may be a short one.
    Tail(Index),
    /// The first iteration and the last stand apart.
    Ends,
    /// At these iterations, in rising order, of a constant extent.
    At(Vec<i64>),
}

/// Some consecutive iterations of a loop.
pub struct Piece {
    pub start: Index,
    pub end: Index,
    /// Whether there is one at most.
    pub is_single: bool,
}

impl Cuts {
    pub fn pieces(&self, extent: &Index) -> Vec<Piece> {
        let run = |start, end| Piece { start, end, is_single: false };
        let single = |start, end| Piece { start, end, is_single: true };
        match self {
            Self::None => vec![run(0.into(), extent.clone())],
            Self::Tail(whole) => {
                vec![run(0.into(), whole.clone()), single(whole.clone(), extent.clone())]
            }
            Self::Ends => vec![
                single(0.into(), extent.lesser(1)),
                run(1.into(), extent - 1),
                single((extent - 1).greater(extent.lesser(1)), extent.clone()),
            ],
            Self::At(cuts) => {
                let bounds =
                    [0].iter().chain(cuts).map(|&it| Index::from(it)).chain([extent.clone()]);
                bounds.tuple_windows().map(|(start, end)| run(start, end)).collect()
            }
        }
    }
}

impl Nest {
    /// The lists of nests directly within this one.
    pub(super) fn blocks(&self) -> Vec<&Vec<Self>> {
        match self {
            Self::Loop { body, .. }
            | Self::Unrolled { body, .. }
            | Self::Version { body, .. }
            | Self::Define { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::Store(_)
            | Self::Prefetch(..)
            | Self::Bind(..)
            | Self::Barrier
            | Self::Subgroup { .. } => Vec::new(),
        }
    }

    pub(super) fn blocks_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::Loop { body, .. }
            | Self::Unrolled { body, .. }
            | Self::Version { body, .. }
            | Self::Define { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::Store(_)
            | Self::Prefetch(..)
            | Self::Bind(..)
            | Self::Barrier
            | Self::Subgroup { .. } => Vec::new(),
        }
    }
}

#[derive(Clone)]
pub struct Store {
    /// A loop to run in vector lanes, and a bound on its extent.
    pub lanes: Option<(Var, i64)>,
    pub lookups: Vec<(Var, Expr)>,
    pub when: Vec<Index>,
    pub buffer: BufferId,
    pub at: Index,
    pub value: Expr,
    /// Whether lanes beyond the loop's extent hold partial results that must survive.
    pub keeps_lanes: bool,
}
