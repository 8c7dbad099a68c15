//! Loops, branches and lookups. A local that a statement sets becomes a parameter of the blocks
//! where its paths meet.

use super::index::Word;
use super::item::Item;
use super::scope::{Induction, Scope};
use super::{Result, Selector};
use crate::x86::program::{Address, Arg, Condition, Effect, Exit, GENERAL, Heat, Reg, Width};
use crate::x86::tables;
use iced_x86::Code;
use regalloc2::VReg;
use tensor_ir::loops::{Local, Stmt, Value};
use tensor_ir::{Binary, Index, Machine, Var};

/// How many registers of a class an innermost loop may keep for copies of what it only reads.
const GENERAL_COPIES: usize = 12;
const VECTOR_COPIES: usize = 4;

/// From this many statements for each result of a loop, what follows it needs registers of its own.
const LONG_EPILOGUE: usize = 6;

/// Steps up to this cannot overflow when the loop's end is multiplied by them.
const SMALL_STEP: i64 = 1 << 16;

/// What some statements contain, at any depth.
#[derive(Default)]
struct Contents {
    set: Vec<Local>,
    has_loop: bool,
}

impl Contents {
    fn of(blocks: &[&[Stmt]]) -> Self {
        let mut contents = Self::default();
        blocks.iter().for_each(|block| contents.scan(block));
        contents.set.sort_unstable_by_key(|local| local.0);
        contents.set.dedup();
        contents
    }

    fn scan(&mut self, statements: &[Stmt]) {
        for statement in statements {
            match statement {
                Stmt::Set(local, _) => self.set.push(*local),
                Stmt::For { body, .. } => {
                    self.has_loop = true;
                    self.scan(body);
                }
                Stmt::If { then, otherwise, .. } => {
                    self.scan(then);
                    self.scan(otherwise);
                }
                _ => {}
            }
        }
    }
}

impl<'f> Selector<'f> {
    /// A loop that tests at its bottom, behind a test at its top if it may be empty.
    pub(super) fn repeat(
        &mut self,
        var: &'f Var,
        start: &Index,
        end: &Index,
        body: &'f [Stmt],
    ) -> Result<()> {
        let may_be_empty = !start.is_below(end);
        let (start, end) = (self.word(start)?, self.word(end)?);
        let Contents { set, has_loop } = Contents::of(&[body]);
        let initial = self.local_registers(&set);
        let before = self.block;
        let entry = self.start_block(Heat::Plain);
        let header = self.start_block(if has_loop { Heat::Plain } else { Heat::Hot });
        let counter = self.fresh(GENERAL);
        self.levels[counter.vreg()] += 1;
        let inductions = vec![Induction { id: counter, start, step: 1.into() }];
        let scope = Scope { first: header, paused: 0, inductions, is_innermost_loop: !has_loop };
        let last = self.within(before, scope, |this| {
            this.vars.push((var, counter.into()));
            this.receive(&set);
            this.statements(body)?;
            let last = this.local_registers(&set);
            this.close_loop(entry, end, initial.clone(), last.clone());
            Ok(last)
        })?;

        if may_be_empty {
            let (done, skipped) = (self.block, self.start_block(Heat::Plain));
            self.branch_on(before, Binary::Lt, [start, end], [entry, skipped]);
            self.join(&set, [(done, last), (skipped, initial)]);
        } else {
            self.blocks[before].exit = Exit::Jump(entry, Vec::new());
        }
        Ok(())
    }

    /// Steps the inductions, and adds the edges into the header, back to it and out of the loop.
    fn close_loop(&mut self, entry: usize, end: Word, mut first: Vec<VReg>, mut next: Vec<VReg>) {
        let scope = self.scopes.last().expect("the loop's own scope");
        let (header, inductions) = (scope.first, scope.inductions.clone());
        // Testing a multiple of the counter often leaves the counter itself unused.
        let tested =
            inductions.iter().rposition(|i| matches!(i.step, Word::Constant(1..SMALL_STEP)));
        let tested = tested.expect("the counter steps by one");
        let bound = self.multiply(end, inductions[tested].step);
        let tested = next.len() + tested;
        for induction in inductions {
            self.blocks[header].params.push(induction.id);
            first.push(self.in_block(entry, |this| this.reg(induction.start.into()).id));
            next.push(self.step(Reg::qword(induction.id), induction.step.into()).id);
        }
        let (latch, counted) = (self.block, Reg::qword(next[tested]));
        match bound {
            Word::Register(id) => {
                let args = [counted.into(), Arg::Anywhere(Reg::qword(id))];
                self.push(Code::Cmp_r64_rm64, Effect::None, &args);
            }
            Word::Constant(_) => {
                _ = self.test(Binary::Lt, Word::from(counted.id).into(), bound.into())
            }
        }
        if self.blocks[header].heat == Heat::Hot {
            self.copy_invariants(entry);
        }
        let again = self.start_block(Heat::Plain);
        let done = self.start_block(Heat::Plain);
        self.blocks[entry].exit = Exit::Jump(header, first);
        self.blocks[latch].exit = Exit::Branch(Condition::Less, [again, done]);
        self.blocks[again].exit = Exit::Jump(header, next);
    }

    /// Gives the loop after `entry` its own copies of the long-lived registers that it only reads.
    ///
    /// When the allocator splits such a value, it reloads it just before each use, which is in the
    /// loop. A copy that lives only as long as the loop outweighs whatever it competes with.
    fn copy_invariants(&mut self, entry: usize) {
        let (depth, mut copies) = (self.scopes.len() - 1, Vec::<(VReg, VReg)>::new());
        let mut blocks = self.blocks.split_off(entry + 1);
        let args = blocks.iter_mut().flat_map(|block| &mut block.insts).flat_map(|i| &mut i.args);
        for id in args.flat_map(Arg::reads_mut) {
            let class = id.class();
            // A vector made just before the loop is short-lived already.
            let (margin, room) =
                if class == GENERAL { (0, GENERAL_COPIES) } else { (1, VECTOR_COPIES) };
            if self.levels[id.vreg()] + margin >= depth {
                continue;
            }
            if let Some(&(_, copy)) = copies.iter().find(|(original, _)| original == id) {
                *id = copy;
            } else if copies.iter().filter(|(_, copy)| copy.class() == class).count() < room {
                let width = Width::whole(class, self.isa);
                let (code, from) = (self.code(tables::load(width)), Reg { id: *id, width });
                let copy =
                    self.in_block(entry, |this| this.compute(code, width, &[Arg::Anywhere(from)]));
                copies.push((std::mem::replace(id, copy.id), copy.id));
            }
        }
        self.blocks.append(&mut blocks);
    }

    /// Continues with copies of the vectors that a loop has carried, if they are many and much is done
    /// with them. Then the allocator can spill them where that needs room, rather than in the loop.
    pub(super) fn detach_results(&mut self, body: &[Stmt], after: &[Stmt]) {
        let carried = Contents::of(&[body]).set;
        let is_crowded = carried.len() > Machine::new(self.isa, 1).registers() / 4
            && after.len() > LONG_EPILOGUE * carried.len();
        for local in carried.into_iter().filter(|_| is_crowded) {
            let item = self.locals[local.0 as usize];
            let reg = self.reg(item);
            let copy = self.compute(self.code(tables::load(reg.width)), reg.width, &[reg.into()]);
            self.locals[local.0 as usize] = Item::new(item.ty, copy);
        }
    }

    pub(super) fn branch(&mut self, inside: &[Index], arms: [&'f [Stmt]; 2]) -> Result<()> {
        // Or-ing the indices keeps the sign of any negative one.
        let mut words = inside.iter().map(|index| self.word(index)).collect::<Result<Vec<_>>>()?;
        words.sort_by_key(|&word| self.level(word));
        let signs = words.into_iter().reduce(|all, word| self.combine(Binary::Or, all, word));

        let (before, set) = (self.block, Contents::of(&arms).set);
        let initial: Vec<_> = set.iter().map(|local| self.locals[local.0 as usize]).collect();
        let mut arm = |statements| {
            for (local, &item) in set.iter().zip(&initial) {
                self.locals[local.0 as usize] = item;
            }
            let first = self.start_block(Heat::Plain);
            self.within(before, Scope { first, ..Scope::default() }, |this| {
                this.statements(statements)?;
                Ok((first, (this.block, this.local_registers(&set))))
            })
        };
        let ((then, then_end), (otherwise, otherwise_end)) = (arm(arms[0])?, arm(arms[1])?);
        let signs = signs.unwrap_or(0.into());
        self.branch_on(before, Binary::Lt, [signs, 0.into()], [otherwise, then]);
        self.join(&set, [then_end, otherwise_end]);
        Ok(())
    }

    pub(super) fn lookup(&mut self, var: &'f Var, position: Value, extent: &Index) -> Result<()> {
        let position = self.take(position);
        let (position, extent) = (self.settled(position), Item::from(self.word(extent)?));
        let word = |reg: Reg| Item::from(Word::from(reg.id));
        let sign = self.word_operation(Binary::Shr, position, Word::Constant(63).into());
        let wrap = self.word_operation(Binary::And, word(sign), extent);
        let wrapped = self.word_operation(Binary::Add, word(wrap), position);
        self.test(Binary::Lt, word(wrapped), extent);

        let (before, fault) = (self.block, self.start_block(Heat::Cold));
        for (offset, item) in [(0, position), (8, extent)] {
            let args = [Address::new(Some(self.scratch), offset).into(), self.reg(item).into()];
            self.push(Code::Mov_rm64_r64, Effect::Memory, &args);
        }
        self.blocks[fault].exit = Exit::Return(1);
        let found = self.start_block(Heat::Plain);
        self.blocks[before].exit = Exit::Branch(Condition::Below, [found, fault]);
        self.vars.push((var, wrapped.id.into()));
        Ok(())
    }

    /// Ends `block`, once nothing more will be hoisted into it.
    fn branch_on(&mut self, block: usize, op: Binary, [a, b]: [Word; 2], targets: [usize; 2]) {
        let condition = self.in_block(block, |this| this.test(op, a.into(), b.into()));
        self.blocks[block].exit = Exit::Branch(condition, targets);
    }

    /// Continues where two blocks meet, each with its own values of `locals`.
    fn join(&mut self, locals: &[Local], paths: [(usize, Vec<VReg>); 2]) {
        let join = self.start_block(Heat::Plain);
        for (block, args) in paths {
            self.blocks[block].exit = Exit::Jump(join, args);
        }
        self.receive(locals);
    }

    fn local_registers(&mut self, locals: &[Local]) -> Vec<VReg> {
        locals.iter().map(|local| self.reg(self.locals[local.0 as usize]).id).collect()
    }

    /// Makes `locals` the parameters of the present block.
    fn receive(&mut self, locals: &[Local]) {
        for local in locals {
            let ty = self.function.locals[local.0 as usize];
            let width = self.width(ty);
            let id = self.fresh(width.class());
            self.blocks[self.block].params.push(id);
            self.locals[local.0 as usize] = Item::new(ty, Reg { id, width });
        }
    }
}
