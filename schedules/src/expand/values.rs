//! Expressions. A value stays scalar until it depends on the lane.

use super::Expander;
use super::vector::{Memo, Vector, varying};
use crate::nest::Scope;
use tensor_ir::loops::{Access, Lanes, Op, Type, Value};
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Scalar, Var, legalize};

impl Expander<'_> {
    pub(super) fn vector_type(&self, dtype: DType) -> Type {
        Type { dtype, lanes: self.machine.lanes() }
    }

    pub(super) fn can_mask(&self, buffer: BufferId) -> bool {
        self.machine.masks(legalize::memory_type(self.slots[buffer.0].buffer.dtype, self.machine))
    }

    pub(super) fn mask(&self, vector: &Vector) -> Option<Lanes> {
        let Lanes { start, end } = &vector.active;
        (*start != 0 || *end != self.machine.lanes() as i64).then(|| vector.active.clone())
    }

    /// Resolves all of `index` but the lane variable.
    pub(super) fn resolve_but(&self, index: &Index, lane: Option<&Var>) -> Index {
        index
            .substitute(&|var| if Some(var) == lane { None } else { self.values.get(var).cloned() })
    }

    pub(super) fn look_up(&mut self, var: &Var, position: &Expr, memo: &mut Memo) {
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
    pub(super) fn value(&mut self, expr: &Expr, vector: Option<&Vector>, memo: &mut Memo) -> Value {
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

    pub(super) fn operand(
        &mut self,
        expr: &Expr,
        vector: Option<&Vector>,
        memo: &mut Memo,
    ) -> Value {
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
}
