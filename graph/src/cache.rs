//! Caches: outputs that are an input with more rows after it, as a decoder's keys and values are.
//!
//! If the caller keeps such an output's memory from run to run, only the new rows need be written.

use crate::graph::{Form, Graph, Node, Op};
use itertools::Itertools;
use tensor_ir::{BufferId, DType, Expr, Index, Kind, Stage, Var};

/// A kept cache has room for a multiple of this many rows, so that it seldom has to move.
const ROOM: i64 = 256;

/// An input and an output by position, and the axis along which the one grows into the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub input: usize,
    pub output: usize,
    pub axis: usize,
}

impl Graph {
    /// The caches that grow alike, and that only kernels read.
    pub fn caches(&mut self) -> Vec<Cache> {
        self.prune();
        let found =
            (0..self.outputs.len()).filter_map(|output| self.cache_at(output)).collect_vec();
        let growth = |cache: &Cache| self.lengths(cache).map(|[past, all]| all - past);
        found.iter().copied().filter(|cache| growth(cache) == growth(&found[0])).collect()
    }

    /// Makes each of `caches` an output with room to spare, in which the input's rows are taken to
    /// lie already. The input then gives only its shape. A last output is the new length.
    pub fn keep_caches(&mut self, caches: &[Cache]) {
        let Some([_, length]) = caches.first().and_then(|cache| self.lengths(cache)) else {
            return;
        };
        self.prune();
        caches.iter().for_each(|cache| self.keep_cache(cache));
        let length = self.sizes(DType::I64, &[], vec![length]);
        self.output("cache length", &length);
    }

    fn cache_at(&self, output: usize) -> Option<Cache> {
        let id = self.outputs[output].1;
        let stage = self[id].pure_stage()?;
        let Kind::Guard { inside, then, .. } = stage.value.kind() else { return None };
        let (past, _) = then.as_load().filter(|(_, index)| *index == stage.store)?;
        let shape = &self[past].result.shape;
        let is_within = |axis: &usize| inside[..] == [&shape[*axis] - &stage.store[*axis] - 1];
        let axis =
            (0..shape.len()).find(is_within).filter(|&axis| shape[axis].as_var().is_some())?;
        let outputs = self.outputs.iter().filter(|(_, output)| [id, past].contains(output));
        let is_private = self.users(past).count() == 1
            && outputs.count() == 1
            && self.users(id).all(|user| matches!(self[user].op, Op::Compute(..)));
        let input = self.inputs.iter().position(|&input| input == past).filter(|_| is_private)?;
        Some(Cache { input, output, axis })
    }

    /// The rows of the input and of the output.
    fn lengths(&self, &Cache { input, output, axis }: &Cache) -> Option<[Index; 2]> {
        let length = |id: BufferId| self[id].result.shape.get(axis).cloned();
        Some([length(self.inputs[input])?, length(self.outputs[output].1)?])
    }

    fn keep_cache(&mut self, cache: &Cache) {
        let Some([past, all]) = self.lengths(cache) else { return };
        let (whole, kept) = (self.value(self.outputs[cache.output].1), self.next_id());
        let users = self.users(whole.id).unique().collect_vec();
        let mut shape = whole.shape().to_vec();
        shape[cache.axis] = &all - &past;
        let (axes, mut store): (Vec<Var>, _) = Expr::axes("i", &shape);
        store[cache.axis] = &store[cache.axis] + past;
        shape[cache.axis] = all.div_ceil(ROOM) * ROOM;
        let value = whole.at(&store);
        let append = Op::Compute(vec![Stage::new(kept, axes, store, value)], Form::General);
        self.label_as(whole.id);
        self.add(Node::new(&self.label, whole.dtype(), &shape, append));
        self.outputs[cache.output].1 = kept;

        let moved =
            |id, at: &[Index]| (id == whole.id).then(|| Expr::load(kept, whole.dtype(), at.into()));
        for user in users {
            let mut stages = self[user].stages().to_vec();
            stages.iter_mut().for_each(|stage| stage.map_exprs(|expr| expr.replace_loads(moved)));
            self.redefine(user, Op::Compute(stages, Form::General));
        }
    }
}
