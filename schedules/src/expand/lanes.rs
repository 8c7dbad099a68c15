//! Stores and their expressions, one vector at a time.
//!
//! A value stays scalar until it depends on the lane. Tails and guards become masks, and whatever
//! vectors cannot do is done lane by lane through memory, so any expression can be vectorised.

use super::Expander;
use super::builder::Scoped;
use crate::nest::{Scope, Store};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensor_ir::loops::{Access, Lanes, Op, Stmt, Type, Value};
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Scalar, Var, legalize};

/// How many vectors are worked on at once.
const ABREAST: usize = 4;

/// One vector of a vectorised loop.
#[derive(Clone)]
pub struct Vector<'a> {
    pub var: &'a Var,
    /// The expression nodes that depend on `var`.
    pub varying: &'a FxHashSet<usize>,
    /// The value of `var` in lane zero.
    pub first: i64,
    pub active: Lanes,
}

/// What one execution of a store has worked out so far.
#[derive(Default)]
pub struct Memo {
    values: Scoped<(usize, Option<i64>), Value>,
    addresses: Scoped<usize, Index>,
    /// Where vectors in registers have been put, for code that runs lane by lane, and which lane.
    spilled: FxHashMap<usize, Access>,
}

pub fn varying(expr: &Expr, var: &Var) -> FxHashSet<usize> {
    let mut varying = FxHashSet::default();
    for node in expr.nodes() {
        let inherits = node.children().iter().any(|child| varying.contains(&child.id()));
        if inherits || node.indices().iter().any(|index| index.mentions(var)) {
            varying.insert(node.id());
        }
    }
    varying
}

impl Vector<'_> {
    fn has(&self, expr: &Expr) -> bool {
        self.varying.contains(&expr.id())
    }

    /// Whether no vector instruction computes this node from its children.
    fn is_scalar_work(&self, expr: &Expr) -> bool {
        let wide = |child: &&Expr| self.has(child) && child.dtype().bits() > 32;
        match expr.kind() {
            Kind::Binary(Binary::Div | Binary::Rem, a, _) if !a.dtype().is_float() => true,
            Kind::Cast(to, a)
                if [[DType::U32, DType::F32], [DType::F32, DType::U32]]
                    .contains(&[*to, a.dtype()]) =>
            {
                true
            }
            Kind::Lookup { position, .. } => self.has(position),
            _ => expr.children().iter().any(wide),
        }
    }

    /// The lanes in which `condition` is non-negative, and the others.
    fn split(&self, condition: &Index) -> Option<[Self; 2]> {
        let slope = condition.stride(self.var)?.as_constant()?;
        let base = condition.with(self.var, &self.first.into());
        let Lanes { start, end } = &self.active;
        let boundary = if slope > 0 { (-base).div_ceil(slope) } else { base / -slope + 1 };
        let before = Lanes { start: start.clone(), end: end.lesser(&boundary) };
        let after = Lanes { start: start.greater(boundary), end: end.clone() };
        let halves = if slope > 0 { [after, before] } else { [before, after] };
        Some(halves.map(|active| Self { active, ..self.clone() }))
    }

    fn is_some_lane(&self) -> Index {
        &self.active.end - &self.active.start - 1
    }
}

impl Expander<'_> {
    pub(super) fn vector_type(&self, dtype: DType) -> Type {
        Type { dtype, lanes: self.machine.lanes() }
    }

    pub(super) fn can_mask(&self, buffer: BufferId) -> bool {
        self.machine.masks(legalize::memory_type(self.slots[buffer.0].buffer.dtype, self.machine))
    }

    fn mask(&self, vector: &Vector) -> Option<Lanes> {
        let Lanes { start, end } = &vector.active;
        (*start != 0 || *end != self.machine.lanes() as i64).then(|| vector.active.clone())
    }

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
            let (extent, width) = (this.extent(var), this.machine.lanes());
            let varying = &varying(&store.value, var);
            let vectors = (0..extent.numeric_range().1.min(*most)).step_by(width).map(|first| {
                let active = Lanes { start: 0.into(), end: (&extent - first).lesser(width as i64) };
                let narrow = |vector: Vector<'_>, condition| {
                    let active = vector.split(condition).expect("it is linear")[0].active.clone();
                    Vector { var, varying, first, active }
                };
                by_lane.iter().fold(Vector { var, varying, first, active }, narrow)
            });
            let vectors: Vec<_> = vectors.collect();
            for (position, vector) in vectors.iter().enumerate() {
                if by_lane.is_empty() && position % ABREAST == 0 {
                    this.interleave(
                        &store.value,
                        &vectors[position..vectors.len().min(position + ABREAST)],
                        memo,
                    );
                }
                let needed =
                    if by_lane.is_empty() { Vec::new() } else { vec![vector.is_some_lane()] };
                let mark = memo.values.mark();
                this.only_if(needed, &mut |this| {
                    if store.value.dtype().bits() > 32 {
                        let write = &mut |this: &mut Self, lane: Index, value| {
                            this.write(store, &at.with(var, &(lane + vector.first)), value, None);
                        };
                        return this.each_value(&store.value, vector, memo, write);
                    }
                    let value = this.widened(&store.value, vector, memo);
                    this.write(store, &at, value, Some(vector));
                });
                if !by_lane.is_empty() {
                    memo.values.rewind(mark);
                }
            }
        });
    }

    /// Works out a long expression for several vectors an operation at a time, so that their
    /// latencies overlap and they share each constant.
    fn interleave(&mut self, expr: &Expr, vectors: &[Vector], memo: &mut Memo) {
        let [any, _, ..] = vectors else { return };
        let nodes: Vec<_> = expr.nodes().into_iter().filter(|node| any.has(node)).collect();
        let is_plain = |node: &&Expr| {
            !matches!(node.kind(), Kind::Guard { .. } | Kind::Lookup { .. })
                && !any.is_scalar_work(node)
                && node.dtype().bits() <= 32
        };
        let arithmetic = || nodes.iter().filter(|node| !node.children().is_empty());
        if arithmetic().count() >= 3 && nodes.iter().all(is_plain) {
            for (node, vector) in arithmetic().cartesian_product(vectors) {
                let value = self.value(node, Some(vector), memo);
                if !node.is_shared() {
                    memo.values.insert((node.id(), Some(vector.first)), value);
                }
            }
        }
    }

    /// Resolves all of `index` but the lane variable.
    pub(super) fn resolve_but(&self, index: &Index, lane: Option<&Var>) -> Index {
        index
            .substitute(&|var| if Some(var) == lane { None } else { self.values.get(var).cloned() })
    }

    fn write(&mut self, store: &Store, at: &Index, mut value: Value, vector: Option<&Vector>) {
        let (ty, mask) = (self.out.type_of(value), vector.and_then(|vector| self.mask(vector)));
        let first =
            vector.map_or_else(|| at.clone(), |vector| at.with(vector.var, &vector.first.into()));
        if self.slots[store.buffer.0].scope == Scope::Registers {
            let key = (store.buffer, first.as_constant().expect("registers have fixed addresses"));
            let local = *self.registers.entry(key).or_insert_with(|| self.out.local(ty));
            if let Some(mask) = mask.filter(|_| store.keeps_lanes) {
                let active = self.out.compute(Op::Within(mask), self.vector_type(DType::Bool));
                let old = self.out.get(local);
                value = self.out.compute(Op::Select(active, value, old), ty);
            }
            return self.out.push(Stmt::Set(local, value));
        }
        let buffer = self.out.memory(store.buffer);
        match vector.filter(|vector| !self.is_direct(buffer, at, vector)) {
            None => self.out.store(Access { buffer, at: first, mask }, value),
            Some(vector) => {
                let lanes = self.spill(value, 0);
                self.each_lane(vector, &mut |this, lane| {
                    let element = Op::Load(Access { buffer: lanes, at: lane.clone(), mask: None });
                    let element = this.out.compute(element, Type { lanes: 1, ..ty });
                    let at = at.with(vector.var, &(lane + vector.first));
                    this.out.store(Access { buffer, at, mask: None }, element);
                });
            }
        }
    }

    /// Whether one instruction reaches the active lanes of `at`.
    fn is_direct(&self, memory: BufferId, at: &Index, vector: &Vector) -> bool {
        at.stride(vector.var).is_some_and(|stride| stride == 1)
            && (self.mask(vector).is_none() || self.machine.masks(self.out.memory_type(memory)))
    }

    fn spill(&mut self, value: Value, number: usize) -> BufferId {
        let buffer = self.out.temporary(self.out.type_of(value).dtype, number);
        self.out.store(Access { buffer, at: 0.into(), mask: None }, value);
        buffer
    }

    fn each_lane(&mut self, vector: &Vector, body: &mut dyn FnMut(&mut Self, Index)) {
        self.repeat("lane", vector.active.start.clone(), vector.active.end.clone(), body);
    }

    fn look_up(&mut self, var: &Var, position: &Expr, memo: &mut Memo) {
        let (position, extent) = (self.value(position, None, memo), self.resolve(var.extent()));
        let bound = self.out.look_up(var.name(), position, extent);
        self.values.insert(var.clone(), Index::from(&bound));
    }

    /// The value of `expr` if it is a constant, or an index that unrolling has made one.
    fn constant(&self, expr: &Expr) -> Option<Scalar> {
        match expr.kind() {
            Kind::Index(index) => self.resolve(index).as_constant().map(Scalar::from),
            Kind::Cast(dtype, index) => Some(self.constant(index)?.cast(*dtype)),
            _ => expr.as_constant(),
        }
    }

    /// `expr` as a vector, even if it is the same in every lane.
    pub(super) fn widened(&mut self, expr: &Expr, vector: &Vector, memo: &mut Memo) -> Value {
        let ty = self.vector_type(expr.dtype());
        if let Some(constant) = self.constant(expr).filter(|_| !vector.has(expr)) {
            return self.out.compute(Op::Const(constant), ty);
        }
        let value = self.value(expr, Some(vector), memo);
        if vector.has(expr) { value } else { self.out.compute(Op::Splat(value), ty) }
    }

    /// `expr` as a vector if it depends on the lane, else as a scalar.
    fn value(&mut self, expr: &Expr, vector: Option<&Vector>, memo: &mut Memo) -> Value {
        let vector = vector.filter(|vector| vector.has(expr));
        let key = (expr.id(), vector.map(|vector| vector.first));
        if let Some(value) = memo.values.get(&key) {
            return *value;
        }
        let value = match vector {
            Some(vector) if vector.is_scalar_work(expr) => {
                self.ramp(expr, vector).unwrap_or_else(|| self.lane_by_lane(expr, vector, memo))
            }
            _ => self.operation(expr, vector, memo),
        };
        if expr.is_shared() || vector.is_none() {
            memo.values.insert(key, value);
        }
        value
    }

    /// `expr`, if it is an index that grows evenly with the lane and that 32 bits can stand for.
    fn ramp(&mut self, expr: &Expr, vector: &Vector) -> Option<Value> {
        let Kind::Cast(dtype, number) = expr.kind() else { return None };
        let Kind::Index(index) = number.kind() else { return None };
        let (least, most) = index.numeric_range();
        let fits = i32::try_from(least).and(i32::try_from(most)).is_ok();
        let index = self.resolve_but(index, Some(vector.var));
        let exact = *dtype == DType::I32 || *dtype == DType::F32 && fits;
        let step = index.stride(vector.var).filter(|_| exact)?;
        let ty = self.vector_type(DType::I32);
        let [first, step] = [index.with(vector.var, &vector.first.into()), step].map(|index| {
            let word = self.out.compute(Op::Index(index), Type { dtype: DType::I64, lanes: 1 });
            let low = self.out.compute(Op::Convert(word), Type { lanes: 1, ..ty });
            self.out.compute(Op::Splat(low), ty)
        });
        let mut offsets = self.out.compute(Op::LaneNumbers, ty);
        if index.stride(vector.var)? != 1 {
            offsets = self.out.compute(Op::Binary(Binary::Mul, offsets, step), ty);
        }
        let numbers = self.out.compute(Op::Binary(Binary::Add, first, offsets), ty);
        Some(self.out.compute(Op::Convert(numbers), self.vector_type(*dtype)))
    }

    fn operand(&mut self, expr: &Expr, vector: Option<&Vector>, memo: &mut Memo) -> Value {
        match vector {
            Some(vector) => self.widened(expr, vector, memo),
            None => self.value(expr, None, memo),
        }
    }

    fn operation(&mut self, expr: &Expr, vector: Option<&Vector>, memo: &mut Memo) -> Value {
        let ty = Type { dtype: expr.dtype(), lanes: vector.map_or(1, |_| self.machine.lanes()) };
        if let Some(value) = self.dot(expr, ty, vector, memo) {
            return value;
        }
        let mut operand = |expr| self.operand(expr, vector, memo);
        let op = match expr.kind() {
            Kind::Const(constant) => Op::Const(*constant),
            Kind::Unary(op, a) => Op::Unary(*op, operand(a)),
            Kind::Binary(op, a, b) => Op::Binary(*op, operand(a), operand(b)),
            Kind::Fma(a, b, c) => Op::Fma(operand(a), operand(b), operand(c)),
            Kind::Select(a, b, c) => Op::Select(operand(a), operand(b), operand(c)),
            Kind::Cast(_, a) => Op::Convert(operand(a)),
            Kind::Bitcast(a) => Op::Bitcast(operand(a)),
            Kind::Index(index) => Op::Index(self.resolve(index)),
            Kind::Load(buffer, at) => return self.load(expr, *buffer, &at[0], vector, memo),
            Kind::Guard { .. } => return self.guard(expr, ty, vector, memo),
            Kind::Lookup { var, position, body } => {
                // The variable is new each time, so nothing that was worked out from it may stay.
                let marks = (memo.values.mark(), memo.addresses.mark());
                self.look_up(var, position, memo);
                let value = self.operand(body, vector, memo);
                memo.values.rewind(marks.0);
                memo.addresses.rewind(marks.1);
                return value;
            }
            Kind::Reduce { op, axes, term } => {
                let active = Lanes { start: 0.into(), end: axes[0].extent().clone() };
                let across =
                    Vector { var: &axes[0], varying: &varying(term, &axes[0]), first: 0, active };
                Op::Fold(*op, self.widened(term, &across, memo))
            }
        };
        self.out.compute(op, ty)
    }

    /// `expr`, if it is a dot product that is not a plain instruction, or can absorb a sum.
    fn dot(
        &mut self,
        expr: &Expr,
        ty: Type,
        vector: Option<&Vector>,
        memo: &mut Memo,
    ) -> Option<Value> {
        let accumulates = self.machine.vnni && vector.is_some();
        let (addend, product) = match expr.kind() {
            Kind::Binary(Binary::Add, addend, product) if accumulates => (Some(addend), product),
            _ => (None, expr),
        };
        let Kind::Binary(op, a, b) = product.kind() else { return None };
        let fields = op.fields()?;
        if accumulates {
            let zero = a.like(0.0);
            let [a, b, addend] =
                [a, b, addend.unwrap_or(&zero)].map(|operand| self.operand(operand, vector, memo));
            return Some(self.out.compute(Op::Dot(*op, a, b, addend), ty));
        }
        (vector.is_none() || !self.machine.has_dot(*op)).then(|| {
            let (spelled, mark) = (legalize::dot(fields, a, b), memo.values.mark());
            let lanes = vector.map(|vector| (vector, varying(&spelled, vector.var)));
            let vector =
                lanes.as_ref().map(|(vector, varying)| Vector { varying, ..(*vector).clone() });
            let value = self.value(&spelled, vector.as_ref(), memo);
            memo.values.rewind(mark);
            value
        })
    }

    fn load(
        &mut self,
        expr: &Expr,
        buffer: BufferId,
        at: &Index,
        vector: Option<&Vector>,
        memo: &mut Memo,
    ) -> Value {
        let scalar = Type { dtype: expr.dtype(), lanes: 1 };
        if let Some(access) = memo.spilled.get(&expr.id()) {
            return self.out.compute(Op::Load(access.clone()), scalar);
        }
        if memo.addresses.get(&expr.id()).is_none() {
            memo.addresses.insert(expr.id(), self.resolve_but(at, vector.map(|vector| vector.var)));
        }
        let at = memo.addresses.get(&expr.id()).expect("it was just added");
        let first =
            vector.map_or_else(|| at.clone(), |vector| at.with(vector.var, &vector.first.into()));
        if self.slots[buffer.0].scope == Scope::Registers {
            let address = first.as_constant().expect("registers have fixed addresses");
            return self.out.get(self.registers[&(buffer, address)]);
        }
        let buffer = self.out.memory(buffer);
        match vector {
            None => self.out.compute(Op::Load(Access { buffer, at: first, mask: None }), scalar),
            Some(vector) if self.is_direct(buffer, at, vector) => {
                let access = Access { buffer, at: first, mask: self.mask(vector) };
                self.out.compute(Op::Load(access), self.vector_type(expr.dtype()))
            }
            Some(vector) => match self.cover(buffer, at, vector) {
                Some(cover) => self.load_cover(cover, expr.dtype()),
                None => self.lane_by_lane(expr, vector, memo),
            },
        }
    }

    /// The value that `arm` gives for whichever outcome `inside` has.
    fn choose(
        &mut self,
        mut inside: Vec<Index>,
        ty: Type,
        memo: &mut Memo,
        arm: &mut dyn FnMut(&mut Self, bool, &mut Memo) -> Value,
    ) -> Value {
        inside.retain(|condition| !condition.is_non_negative());
        if inside.is_empty() || inside.iter().any(Index::is_negative) {
            return arm(self, inside.is_empty(), memo);
        }
        let result = self.out.local(ty);
        self.branch(inside, &mut |this, holds| {
            let mark = memo.values.mark();
            let value = arm(this, holds, memo);
            memo.values.rewind(mark);
            this.out.push(Stmt::Set(result, value));
        });
        self.out.get(result)
    }

    fn guard(&mut self, expr: &Expr, ty: Type, vector: Option<&Vector>, memo: &mut Memo) -> Value {
        let Kind::Guard { inside, then, otherwise } = expr.kind() else {
            unreachable!("it is a guard")
        };
        let lane = vector.map(|vector| vector.var);
        let inside = inside.iter().map(|index| self.resolve_but(index, lane));
        let (by_lane, uniform): (Vec<_>, _) =
            inside.partition(|i| lane.is_some_and(|var| i.mentions(var)));
        self.choose(uniform, ty, memo, &mut |this, holds, memo| match vector {
            _ if !holds => this.operand(otherwise, vector, memo),
            Some(vector) if !by_lane.is_empty() => {
                let blended = this.blend(&by_lane, [then, otherwise], vector, memo);
                blended.unwrap_or_else(|| this.lane_by_lane(expr, vector, memo))
            }
            _ => this.operand(then, vector, memo),
        })
    }

    /// Evaluates each of two `sides` under the mask of its own lanes, if those are consecutive.
    fn blend(
        &mut self,
        inside: &[Index],
        sides: [&Expr; 2],
        vector: &Vector,
        memo: &mut Memo,
    ) -> Option<Value> {
        let [chosen, others] = match inside {
            [condition] => vector.split(condition)?,
            _ if sides[1].as_constant().is_none() => return None,
            _ => {
                let chosen = inside
                    .iter()
                    .try_fold(vector.clone(), |v, i| v.split(i).map(|[chosen, _]| chosen));
                [chosen?, vector.clone()]
            }
        };
        if chosen.active == vector.active {
            return Some(self.widened(sides[0], vector, memo));
        }
        if chosen.is_some_lane().is_negative() {
            return Some(self.widened(sides[1], vector, memo));
        }
        let (ty, is_border) =
            (self.vector_type(sides[0].dtype()), sides[1].as_constant().is_some());
        let [then, otherwise] = [(sides[0], &chosen), (sides[1], &others)].map(|(side, vector)| {
            // With no lane to serve, even a load that is the same for all lanes may be out of range.
            let is_masked = is_border && side.as_load().is_some() && vector.has(side);
            let is_safe = side.as_constant().is_some() || is_masked;
            let needed = if is_safe { Vec::new() } else { vec![vector.is_some_lane()] };
            let mark = memo.values.mark();
            let value = self.choose(needed, ty, memo, &mut |this, needed, memo| {
                if needed {
                    this.widened(side, vector, memo)
                } else {
                    this.widened(&side.like(0.0), vector, memo)
                }
            });
            memo.values.rewind(mark);
            value
        });
        let active = self.out.compute(Op::Within(chosen.active), self.vector_type(DType::Bool));
        Some(self.out.compute(Op::Select(active, then, otherwise), ty))
    }

    fn lane_by_lane(&mut self, expr: &Expr, vector: &Vector, memo: &mut Memo) -> Value {
        let buffer = self.out.temporary(expr.dtype(), 0);
        let access = |at| Access { buffer, at, mask: None };
        self.each_value(expr, vector, memo, &mut |this, lane, value| {
            this.out.store(access(lane), value)
        });
        self.out.compute(Op::Load(access(0.into())), self.vector_type(expr.dtype()))
    }

    /// Gives `sink` each active lane, and `expr` in that lane as a scalar.
    fn each_value(
        &mut self,
        expr: &Expr,
        vector: &Vector,
        memo: &mut Memo,
        sink: &mut dyn FnMut(&mut Self, Index, Value),
    ) {
        let in_registers = |node: &&Expr| {
            matches!(node.kind(), Kind::Load(id, _) if self.slots[id.0].scope == Scope::Registers)
                && vector.has(node)
        };
        let held: Vec<_> = expr.nodes().into_iter().filter(in_registers).collect();
        let spill = |(n, node): (usize, &Expr)| {
            let value = self.value(node, Some(vector), memo);
            (node.id(), self.spill(value, n + 1))
        };
        let spilled: Vec<_> = held.into_iter().enumerate().map(spill).collect();
        self.each_lane(vector, &mut |this, lane| {
            let element = |buffer| Access { buffer, at: lane.clone(), mask: None };
            let spilled = spilled.iter().map(|&(node, buffer)| (node, element(buffer))).collect();
            this.values.insert(vector.var.clone(), &lane + vector.first);
            let value = this.value(expr, None, &mut Memo { spilled, ..Memo::default() });
            sink(this, lane, value);
        });
    }
}
