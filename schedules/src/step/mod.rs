//! The steps of a schedule, as data.

mod text;

use tensor_ir::Index;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub stage: String,
    pub action: Action,
}

/// The inside of one stage's loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub stage: String,
    pub name: String,
}

/// A factor of the product that a contraction sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Left,
    Right,
}

/// As few equal shares as keep each to `most` iterations, rounded up to a multiple of `among`, but
/// no more than give each `least`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shares {
    pub among: i64,
    pub least: i64,
    pub most: i64,
}

impl Shares {
    /// The iterations in each share of `extent`.
    pub(crate) fn length(self, extent: &Index) -> Index {
        let count =
            (extent.div_ceil(self.most * self.among) * self.among).lesser(extent / self.least);
        extent.div_ceil(count.greater(1)).greater(1).lesser(self.most)
    }
}

/// How an axis is cut into consecutive pieces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pieces {
    /// Of this many iterations each.
    Of(i64),
    /// Into this many pieces, whatever the extent is.
    Among(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Makes two loops of one, the inner of `factor` iterations or, the last time, fewer.
    Split {
        name: String,
        factor: i64,
        outer: String,
        inner: String,
    },
    /// A split whose factor follows the extent, so that the outer loop has equal shares.
    Divide {
        name: String,
        shares: Shares,
        outer: String,
        inner: String,
    },
    /// Splits several loops, and puts all the outer parts outside the inner ones.
    Tile {
        names: Vec<String>,
        factors: Vec<i64>,
        outer: Vec<String>,
        inner: Vec<String>,
    },
    /// Makes one loop of two adjacent ones.
    Fuse {
        outer: String,
        inner: String,
        fused: String,
    },
    /// Puts these loops, outermost first, in the places that they hold between them. The loops that
    /// end up inside a reduction's loops span its accumulator, which is in registers if they are
    /// all unrolled or vectorised.
    Reorder(Vec<String>),
    Unroll(String),
    /// Runs the innermost loop, which may span several vectors, in vector lanes.
    Vectorize(String),
    /// Shares one of the outermost loops among the threads.
    Parallel(String),
    /// Shares a loop among at most this many tasks. The loop keeps its name within each task, and
    /// the loop over the tasks is `name.task`.
    ParallelOn(String, i64),
    /// Where the parallel loops give fewer than `among` tasks, repeats each, and gives each repeat a
    /// share of this loop. Work outside the loop is repeated too.
    Spread {
        name: String,
        among: i64,
    },
    /// Gives the first and last iterations code of their own, so that the rest need no border tests.
    Peel(String),
    /// Computes the stage wherever it is read.
    Inline,
    /// Computes, in each iteration of a consumer's loop, just the part that the iteration reads.
    /// A buffer's definition and its updates move together.
    ComputeAt(Site),
    /// Keeps the stage's elements throughout an iteration of a loop further out, or with no site
    /// throughout a task, so that an iteration computes only what the one before it has not.
    StoreAt(Option<Site>),
    /// Keeps the part that is computed in registers.
    InRegisters,
    /// Gives each piece of a reduction's axis, or of an accumulating update's, a result of its own in
    /// a new `stage`, whose outermost axis is `piece`. The old stage then combines those results.
    Rfactor {
        axis: String,
        pieces: Pieces,
        stage: String,
        piece: String,
    },
    /// Reads `buffer` from a copy: a new stage called `name`, which is computed at `site`.
    Stage {
        buffer: String,
        site: Site,
        name: String,
    },
    /// Makes every part of a stage that is computed in parts cover all of this axis, whose extent
    /// is then known.
    Whole(String),
    /// Copies a factor into a buffer that is laid out in the order in which the loops read it: in
    /// each iteration of a loop, or with no site all at once, which for constants is at compile time.
    Pack(Side, Option<Site>),
    /// Fetches the packed right factor of a loop's next iteration during this one, evenly, but
    /// at most `rate` elements in each iteration of the reduction. If this one reads 16-bit
    /// elements only once, it fetches a little way ahead in those instead.
    Prefetch {
        name: String,
        rate: i64,
    },
    /// In each iteration of this loop, stops the reductions at the furthest reach of the elements that
    /// it computes: the stage's own, and those of the stages inside it.
    Shorten(String),
    /// On a GPU, gives each iteration of one of the outermost loops a block of threads.
    Blocks(String),
    /// Gives each iteration a thread of the block. Those of the innermost such loop are neighbours.
    Threads(String),
    /// Does the three innermost loops, over rows, columns and terms, by a matrix instruction.
    Matrix([String; 3]),
    /// Loads what the next iteration keeps in shared memory while this one works.
    DoubleBuffer(String),
}
