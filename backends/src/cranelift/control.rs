//! Translates statements into Cranelift's blocks.

use super::arithmetic::Arithmetic;
use super::index::Scopes;
use super::memory::{self, Address};
use super::{is_x86, register_type};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, SourceLoc, types};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, Variable};
use itertools::Itertools;
use smallvec::SmallVec;
use tensor_ir::loops::{Access, Function, Op, Place, Stmt, Symbol, Type, Value};
use tensor_ir::{Index, Var};

pub struct Translator<'a> {
    pub function: &'a Function,
    pub builder: FunctionBuilder<'a>,
    has_fma: bool,
    is_x86: bool,
    pub scopes: Scopes,
    /// A variable for the address of each parameter.
    parameters: Vec<Var>,
    scratch: Var,
    values: Vec<Option<ir::Value>>,
    locals: Vec<Variable>,
    /// Returns its parameter.
    pub exit: ir::Block,
    /// What follows each open loop, outermost first.
    pub loop_ends: Vec<ir::Block>,
    /// By the index of the external name that stands for each.
    pub symbols: Vec<Symbol>,
}

/// Fills the empty function of `builder`, whose arguments `bind` takes from its first block. Only
/// the last instruction has a source location, which tells where the constants begin.
pub fn translate<'a>(
    function: &'a Function,
    mut builder: FunctionBuilder<'a>,
    isa: &dyn TargetIsa,
    bind: fn(&mut Translator<'a>, ir::Block),
) -> Vec<Symbol> {
    let (entry, exit) = (builder.create_block(), builder.create_block());
    builder.append_block_params_for_function_params(entry);
    let status = builder.append_block_param(exit, types::I64);
    builder.set_cold_block(exit);
    builder.switch_to_block(entry);
    let result = builder.func.signature.returns.first().map(|it| it.value_type);
    let mut translator = Translator {
        function,
        has_fma: isa.has_native_fma(),
        is_x86: is_x86(isa),
        scopes: Scopes::default(),
        parameters: (0..function.parameters).map(|_| Var::signed("parameter")).collect(),
        scratch: Var::signed("scratch"),
        values: vec![None; function.values.len()],
        locals: function.locals.iter().map(|&t| builder.declare_var(register_type(t))).collect(),
        builder,
        exit,
        loop_ends: Vec::new(),
        symbols: Vec::new(),
    };
    bind(&mut translator, entry);
    translator.block(&function.body);
    translator.leave(0);

    translator.builder.switch_to_block(exit);
    let result = result.map(|ty| translator.narrowed(status, ty));
    let mut builder = translator.builder;
    builder.set_srcloc(SourceLoc::new(0));
    builder.ins().return_(result.as_slice());
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    translator.symbols
}

impl<'a> Translator<'a> {
    pub fn bind_arguments(&mut self, entry: ir::Block) {
        let [arguments, task, scratch] = [0, 1, 2].map(|n| self.builder.block_params(entry)[n]);
        self.scopes.bind(&self.function.task, task);
        self.scopes.bind(&self.scratch, scratch);
        for (var, offset) in
            self.parameters.iter().chain(&self.function.sizes).zip((0..).step_by(8))
        {
            let word =
                self.builder.ins().load(types::I64, MemFlagsData::trusted(), arguments, offset);
            self.scopes.bind(var, word);
        }
    }

    fn leave(&mut self, status: i64) {
        let status = self.builder.ins().iconst(types::I64, status);
        self.builder.ins().jump(self.exit, &[status.into()]);
    }

    fn block(&mut self, body: &[Stmt]) {
        body.iter().for_each(|stmt| self.statement(stmt));
    }

    fn statement(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value, op) => {
                let result = self.operation(op, self.function.type_of(*value));
                self.values[value.0 as usize] = Some(result);
            }
            Stmt::Set(local, value) => {
                self.builder.def_var(self.locals[local.0 as usize], self.value(*value));
            }
            Stmt::Store(access, value) => {
                let (address, value) = (self.address(access), self.value(*value));
                memory::store(&mut self.builder, &address, value);
            }
            // Cranelift has no such instruction.
            Stmt::Prefetch(_) => {}

            Stmt::Barrier | Stmt::Subgroup { .. } => unreachable!("a CPU has no block of threads"),
            Stmt::Control(control) => self.control(control),
            Stmt::Define(var, index) => self.scopes.define(&mut self.builder, var, index),
            Stmt::Lookup { var, position, extent } => self.look_up(var, *position, extent),
            Stmt::For { var, start, end, body } => self.repeat(var, start, end, body),
            Stmt::If { inside, then, otherwise } => self.branch(inside, then, otherwise),
        }
    }

    fn look_up(&mut self, var: &Var, position: Value, extent: &Index) {
        let (position, extent) = (self.value(position), self.index(extent));
        let scratch = self.index(&Index::from(&self.scratch));
        let b = &mut self.builder;
        let sign = b.ins().sshr_imm_u(position, 63);
        let from_end = b.ins().band(sign, extent);
        let index = b.ins().iadd(position, from_end);
        let is_inside = b.ins().icmp(IntCC::UnsignedLessThan, index, extent);
        let (inside, fault) = (b.create_block(), b.create_block());
        b.ins().brif(is_inside, inside, &[], fault, &[]);
        b.set_cold_block(fault);
        b.switch_to_block(fault);
        b.ins().store(MemFlagsData::trusted(), position, scratch, 0);
        b.ins().store(MemFlagsData::trusted(), extent, scratch, 8);
        self.leave(1);
        self.builder.switch_to_block(inside);
        self.scopes.bind(var, index);
    }

    fn repeat(&mut self, var: &Var, start: &Index, end: &Index, body: &[Stmt]) {
        let (start, end) = (self.index(start), self.index(end));
        let [test, iteration, after] = [(); 3].map(|()| self.builder.create_block());
        let counter = self.builder.append_block_param(test, types::I64);
        let entrance = self.builder.ins().jump(test, &[start.into()]);
        self.builder.switch_to_block(test);
        let goes_on = self.builder.ins().icmp(IntCC::SignedLessThan, counter, end);
        self.builder.ins().brif(goes_on, iteration, &[], after, &[]);

        self.builder.switch_to_block(iteration);
        self.scopes.enter(entrance);
        self.scopes.bind(var, counter);
        self.loop_ends.push(after);
        self.block(body);
        self.loop_ends.pop();
        self.scopes.leave();
        let next = self.builder.ins().iadd_imm_u(counter, 1);
        self.builder.ins().jump(test, &[next.into()]);
        self.builder.switch_to_block(after);
        if !self.is_x86 {
            self.copy_accumulators(body);
        }
    }

    /// Ends the lives of the vectors that a loop's `body` carries. If they went on into a crowded
    /// epilogue, the allocator would spill them in the loop too. A copy costs nothing where vectors
    /// have instructions of three operands.
    fn copy_accumulators(&mut self, body: &[Stmt]) {
        let (mut read, mut set) = (Vec::new(), Vec::new());
        for stmt in body {
            match *stmt {
                // A local that is set before it is read begins in the body, and a copy would prolong it.
                Stmt::Let(_, Op::Get(local)) if !set.contains(&local) => read.push(local),
                Stmt::Set(local, _) => set.push(local),
                _ => {}
            }
        }
        for local in read.into_iter().unique() {
            if set.contains(&local) && self.function.locals[local.0 as usize].lanes > 1 {
                let variable = self.locals[local.0 as usize];
                let value = self.builder.use_var(variable);
                let copy = self.builder.ins().bor(value, value);
                self.builder.def_var(variable, copy);
            }
        }
    }

    fn branch(&mut self, inside: &[Index], then: &[Stmt], otherwise: &[Stmt]) {
        let [holds, fails, after] = [(); 3].map(|()| self.builder.create_block());
        // The union of the sign bits.
        let signs = inside.iter().map(|index| self.index(index)).collect_vec();
        let signs = signs.into_iter().reduce(|a, b| self.builder.ins().bor(a, b));
        let signs = signs.unwrap_or_else(|| self.index(&0.into()));
        let is_inside = self.builder.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, signs, 0);
        let entrance = self.builder.ins().brif(is_inside, holds, &[], fails, &[]);
        for (block, body) in [(holds, then), (fails, otherwise)] {
            self.builder.switch_to_block(block);
            self.scopes.enter(entrance);
            self.block(body);
            self.scopes.leave();
            self.builder.ins().jump(after, &[]);
        }
        self.builder.switch_to_block(after);
    }

    fn operation(&mut self, op: &Op, result: Type) -> ir::Value {
        let operands = op.operands();
        let source = operands.first().map_or(result, |&first| self.function.type_of(first)).dtype;
        let x: SmallVec<_, 3> = operands.iter().map(|&a| self.value(a)).collect();
        match op {
            Op::Const(value) => self.arithmetic().constant(*value, result.lanes),
            Op::Index(index) => self.index(index),
            Op::Within(lanes) => {
                let (start, end) = (self.index(&lanes.start), self.index(&lanes.end));
                self.arithmetic().within(start, end)
            }
            Op::Load(access) => {
                let address = self.address(access);
                memory::load(&mut self.builder, &address, register_type(result))
            }
            Op::Get(local) => self.builder.use_var(self.locals[local.0 as usize]),
            Op::Splat(_) => self.arithmetic().splat(x[0], source),
            Op::Unary(op, _) => self.arithmetic().unary(*op, source, x[0]),
            Op::Binary(op, ..) => self.arithmetic().binary(*op, source, x[0], x[1]),
            Op::Fma(..) if self.has_fma => self.builder.ins().fma(x[0], x[1], x[2]),
            Op::Fma(..) => self.arithmetic().emulated_fma(x[0], x[1], x[2]),
            Op::Dot(..) | Op::Gather(..) => unreachable!("the portable machine has no {op:?}"),
            // With no narrow lanes, this is the only one.
            Op::FixedPoint(..) => self.arithmetic().multiply_high(x[0], x[1]),
            Op::Permute(..) => self.arithmetic().permute(x[0], x[1]),
            Op::First(_) => self.builder.ins().extractlane(x[0], 0),
            Op::Select(..) => self.arithmetic().select(x[0], x[1], x[2]),
            Op::Convert(_) => self.arithmetic().convert(x[0], source, result),
            Op::Bitcast(_) => memory::reinterpret(&mut self.builder, x[0], register_type(result)),
            Op::LaneNumbers => self.arithmetic().lane_numbers(),
            Op::Shuffle(_, _, picks) => self.arithmetic().shuffle_lanes(x[0], x[1], picks),
            Op::Fold(op, _) => self.arithmetic().fold(*op, source, x[0]),
        }
    }

    fn address(&mut self, access: &Access) -> Address {
        let memory = &self.function.buffers[access.buffer.0];
        let base = match &memory.place {
            Place::Parameter(word) => Index::from(&self.parameters[*word]),
            Place::Shared(_) | Place::Private(_) => unreachable!("a CPU has no block of threads"),
            Place::Scratch(offset) => offset + &self.scratch,
        };
        let address = base + &access.at * memory.dtype.size() as i64;
        let displacement = i32::try_from(address.offset()).unwrap_or(0);
        let pointer = self.index(&(address - i64::from(displacement)));
        Address { dtype: memory.dtype, pointer, displacement }
    }

    pub fn index(&mut self, index: &Index) -> ir::Value {
        self.scopes.value(&mut self.builder, index)
    }

    fn value(&self, value: Value) -> ir::Value {
        self.values[value.0 as usize].expect("the function is verified")
    }

    fn arithmetic(&mut self) -> Arithmetic<'_, 'a> {
        Arithmetic(&mut self.builder)
    }
}
