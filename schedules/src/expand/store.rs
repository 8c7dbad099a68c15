//! Stores, one vector at a time. A tail is a mask, and so is a condition on the lane.

use super::Expander;
use super::abreast::ABREAST;
use super::vector::{Memo, Vector, varying};
use crate::nest::Store;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensor_ir::loops::{Access, Lanes, Op, Type, Value};
use tensor_ir::{Index, Var};

impl Expander<'_> {
    pub(super) fn store(&mut self, store: &Store) {
        let lane = store.lanes.as_ref().map(|(var, _)| var);
        let when = store.when.iter().map(|index| self.resolve_but(index, lane));
        let (by_lane, uniform): (Vec<_>, _) =
            when.partition(|i| lane.is_some_and(|var| i.mentions(var)));
        self.only_if(uniform, &mut |this| {
            let memo = &mut Memo::default();
            for (var, position) in &store.lookups {
                this.look_up(var, position, memo);
            }
            let at = this.resolve_but(&store.at, lane);
            let Some((var, most)) = &store.lanes else {
                let value = this.value(&store.value, None, memo);
                return this.write(store, &at, value, None);
            };
            let varying = &varying(&store.value, [var]);
            let (whole, most) = this.all_lanes(var, *most, varying);
            if by_lane.is_empty() && this.store_narrow(store, &at, &whole, most, memo) {
                return;
            }
            let vectors = whole.pieces(this.machine.lanes(), most).map(|vector| {
                by_lane.iter().fold(vector, |vector, condition| {
                    let [inside, _] = vector.split(condition).expect("it is linear");
                    inside
                })
            });
            this.store_vectors(store, &at, &vectors.collect_vec(), !by_lane.is_empty(), memo);
        });
    }

    /// The iterations of a vector loop of at `most` so many as one long vector, and a closer bound.
    pub(super) fn all_lanes<'v>(
        &self,
        var: &'v Var,
        most: i64,
        varying: &'v FxHashSet<usize>,
    ) -> (Vector<'v>, i64) {
        let end = self.extent(var);
        let most = end.numeric_range().1.min(most);
        (Vector { var, varying, first: 0, active: Lanes { start: 0.into(), end } }, most)
    }

    /// If the store `is_conditional`, any of the `vectors` may have no active lane.
    fn store_vectors(
        &mut self,
        store: &Store,
        at: &Index,
        vectors: &[Vector],
        is_conditional: bool,
        memo: &mut Memo,
    ) {
        for abreast in vectors.chunks(ABREAST) {
            if !is_conditional {
                self.interleave(&store.value, abreast, memo);
            }
            for vector in abreast {
                if is_conditional {
                    self.only_if(vec![vector.is_some_lane()], &mut |this| {
                        memo.scoped(|memo| this.store_vector(store, at, vector, memo));
                    });
                } else {
                    self.store_vector(store, at, vector, memo);
                }
            }
        }
    }

    pub(super) fn store_vector(
        &mut self,
        store: &Store,
        at: &Index,
        vector: &Vector,
        memo: &mut Memo,
    ) {
        if store.value.dtype().bits() > 32 {
            return self.each_value(&store.value, vector, memo, &mut |this, lane, value| {
                this.write(store, &vector.in_lane(at, lane), value, None);
            });
        }
        let value = self.widened(&store.value, vector, memo);
        self.write(store, at, value, Some(vector));
    }

    fn write(&mut self, store: &Store, at: &Index, value: Value, vector: Option<&Vector>) {
        if self.is_in_registers(store.buffer) {
            return self.write_registers(store, at, value, vector);
        }
        let (ty, mask) = (self.out.type_of(value), vector.and_then(|vector| self.mask(vector)));
        let first = vector.map_or_else(|| at.clone(), |vector| vector.in_lane(at, 0));
        let buffer = self.out.memory(store.buffer);
        match vector.filter(|vector| !self.is_direct(buffer, at, vector)) {
            None => self.out.store(Access { buffer, at: first, mask }, value),
            Some(vector) => {
                let lanes = self.spill(value, 0);
                self.each_lane(vector, &mut |this, lane| {
                    let element = Op::Load(Access { buffer: lanes, at: lane.clone(), mask: None });
                    let element = this.out.compute(element, Type { lanes: 1, ..ty });
                    let at = vector.in_lane(at, lane);
                    this.out.store(Access { buffer, at, mask: None }, element);
                });
            }
        }
    }
}
