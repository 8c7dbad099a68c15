//! Turns an allocated [`Program`] into bytes: the frame, the blocks, then the constant pool.
//!
//! Blocks that allocation left empty are jumped over, so a loop's back edge is a single branch.

use super::allocate::{CALLEE_SAVED, SLOT_BYTES};
use super::program::{Address, Arg, Condition, Exit, Heat, Inst, Program, Width, general};
use super::tables;
use crate::{Code, Emitter, Error};
use iced_x86::{Code as Opcode, Encoder, Instruction, MemoryOperand, OpKind, Register};
use regalloc2::{Allocation, Edit, Output, PRegSet, ProgPoint};
use tensor_ir::Isa;

const PAGE: usize = 4096;
const LOOP_ALIGNMENT: usize = 32;

/// The no-operation of each length from one to nine bytes that Intel and AMD recommend.
const NOPS: [&[u8]; 9] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

pub fn encode(program: &Program, allocation: &Output) -> Result<Code, Error> {
    let layout = Layout::new(program, allocation);
    let mut writer = Writer::new(program, allocation);
    let mut offsets = vec![0; program.blocks.len()];
    writer.prologue()?;
    for (position, &number) in layout.order.iter().enumerate() {
        let block = &program.blocks[number];
        if block.heat == Heat::Hot {
            writer.align(LOOP_ALIGNMENT);
        }
        offsets[number] = writer.offset;
        writer.body(&block.insts, &layout.spans[number])?;
        writer.exit(&block.exit, &layout, layout.order.get(position + 1).copied())?;
    }
    Ok(writer.finish(&offsets))
}

/// A block's share of the allocator's output.
struct Span<'a> {
    first_inst: usize,
    edits: &'a [(ProgPoint, Edit)],
}

struct Layout<'a> {
    spans: Vec<Span<'a>>,
    /// For each block, the first one from there on that does anything.
    destinations: Vec<usize>,
    order: Vec<usize>,
}

impl<'a> Layout<'a> {
    fn new(program: &Program, allocation: &'a Output) -> Self {
        let (mut spans, mut first_inst, mut rest) = (Vec::new(), 0, &allocation.edits[..]);
        for block in &program.blocks {
            let end = first_inst + block.insts.len() + 1;
            let edits;
            (edits, rest) = rest.split_at(rest.partition_point(|(at, _)| at.inst().index() < end));
            spans.push(Span { first_inst, edits });
            first_inst = end;
        }
        let destination = |mut number: usize| loop {
            let block = &program.blocks[number];
            let is_empty = block.insts.is_empty() && spans[number].edits.is_empty();
            match block.exit {
                Exit::Jump(to, _) if is_empty && number != 0 => number = to,
                _ => return number,
            }
        };
        let destinations: Vec<_> = (0..spans.len()).map(destination).collect();
        let mut order: Vec<_> = (0..spans.len()).filter(|&n| destinations[n] == n).collect();
        order.sort_by_key(|&number| program.blocks[number].heat == Heat::Cold);
        Self { spans, destinations, order }
    }
}

struct Writer<'a> {
    program: &'a Program,
    allocation: &'a Output,
    encoder: Encoder,
    offset: usize,
    saved: Vec<Register>,
    /// The bytes of the spill slots and, above them, of the caller's stack pointer.
    frame: usize,
    /// Where a 32-bit distance to a block goes, and which block.
    jumps: Vec<(usize, usize)>,
    /// Where a 32-bit displacement still lacks the pool's offset.
    constants: Vec<usize>,
}

impl<'a> Writer<'a> {
    fn new(program: &'a Program, allocation: &'a Output) -> Self {
        let moved = allocation.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used: PRegSet =
            allocation.allocs.iter().chain(moved).filter_map(|a| a.as_reg()).collect();
        let saved = CALLEE_SAVED.into_iter().filter(|&r| used.contains(general(r))).collect();
        let frame = match allocation.num_spillslots {
            0 => 0,
            slots => ((slots + 1) * SLOT_BYTES).next_multiple_of(64),
        };
        let (encoder, jumps, constants) = (Encoder::new(64), Vec::new(), Vec::new());
        Self { program, allocation, encoder, offset: 0, saved, frame, jumps, constants }
    }

    fn write(&mut self, instruction: Instruction) -> Result<(), Error> {
        let start = self.offset;
        self.offset += self.encoder.encode(&instruction, start as u64)?;
        if instruction.memory_base() == Register::RIP {
            self.constants.push(start + self.encoder.get_constant_offsets().displacement_offset());
        }
        Ok(())
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.offset += bytes.len();
    }

    fn align(&mut self, alignment: usize) {
        while !self.offset.is_multiple_of(alignment) {
            let gap = alignment - self.offset % alignment;
            self.write_bytes(NOPS[gap.min(NOPS.len()) - 1]);
        }
    }

    fn prologue(&mut self) -> Result<(), Error> {
        use Register::{RAX, RSP};
        for register in self.saved.clone() {
            self.write(Instruction::with1(Opcode::Push_r64, register)?)?;
        }
        if self.frame == 0 {
            return Ok(());
        }
        self.write(Instruction::with2(Opcode::Mov_r64_rm64, RAX, RSP)?)?;
        self.write(Instruction::with2(Opcode::And_rm64_imm8, RSP, -64)?)?;
        // Each page is touched on the way down, so that no guard page is stepped over.
        for done in (0..self.frame).step_by(PAGE) {
            let step = (self.frame - done).min(PAGE);
            self.write(Instruction::with2(Opcode::Sub_rm64_imm32, RSP, step as i32)?)?;
            if self.frame >= PAGE {
                self.write(Instruction::with2(Opcode::Test_rm64_r64, stack(0, 0), RAX)?)?;
            }
        }
        // Only now, since Windows has no red zone: it may overwrite what is below the stack pointer.
        self.write(Instruction::with2(Opcode::Mov_rm64_r64, stack(self.frame, -8), RAX)?)
    }

    fn epilogue(&mut self, status: u32) -> Result<(), Error> {
        if self.frame != 0 {
            let caller = stack(self.frame, -8);
            self.write(Instruction::with2(Opcode::Mov_r64_rm64, Register::RSP, caller)?)?;
        }
        for register in self.saved.clone().into_iter().rev() {
            self.write(Instruction::with1(Opcode::Pop_r64, register)?)?;
        }
        self.write(Instruction::with2(Opcode::Mov_r32_imm32, Register::EAX, status)?)?;
        self.write(Instruction::with(Opcode::VEX_Vzeroupper))?;
        self.write(Instruction::with(Opcode::Retnq))
    }

    fn body(&mut self, insts: &[Inst], span: &Span) -> Result<(), Error> {
        let mut edits = span.edits.iter().peekable();
        for (number, inst) in (span.first_inst..).map(regalloc2::Inst::new).zip(insts) {
            while let Some((_, edit)) = edits.next_if(|(at, _)| *at <= ProgPoint::before(number)) {
                self.edit(edit)?;
            }
            let allocations = self.allocation.inst_allocs(number);
            let is_copy = matches!(inst.args[..], [Arg::Def(_), Arg::Anywhere(_)]);
            if !is_copy || allocations[0] != allocations[1] {
                self.write(instruction(inst, allocations, self.program.isa)?)?;
            }
        }
        edits.try_for_each(|(_, edit)| self.edit(edit))
    }

    fn edit(&mut self, &Edit::Move { from, to }: &Edit) -> Result<(), Error> {
        let register = from.as_reg().or(to.as_reg()).expect("no move is from slot to slot");
        let width = Width::whole(register.class(), self.program.isa);
        let row = if to.is_stack() { tables::store(width) } else { tables::load(width) };
        let mut instruction = Instruction::default();
        instruction.set_code(row.on(self.program.isa));
        set_allocation(&mut instruction, 0, width, to);
        set_allocation(&mut instruction, 1, width, from);
        self.write(instruction)
    }

    fn exit(&mut self, exit: &Exit, layout: &Layout, next: Option<usize>) -> Result<(), Error> {
        let last = match *exit {
            Exit::Return(status) => return self.epilogue(status),
            Exit::Jump(to, _) => layout.destinations[to],
            Exit::Branch(condition, targets) => {
                let [yes, no] = targets.map(|target| layout.destinations[target]);
                let (condition, taken, last) =
                    if next == Some(yes) { (!condition, no, yes) } else { (condition, yes, no) };
                self.jump(Some(condition), taken);
                last
            }
        };
        if next != Some(last) {
            self.jump(None, last);
        }
        Ok(())
    }

    fn jump(&mut self, condition: Option<Condition>, to: usize) {
        match condition {
            Some(condition) => self.write_bytes(&[0x0f, 0x80 + condition as u8]),
            None => self.write_bytes(&[0xe9]),
        }
        self.jumps.push((self.offset, to));
        self.write_bytes(&[0; 4]);
    }

    fn finish(mut self, block_offsets: &[usize]) -> Code {
        let mut bytes = self.encoder.take_buffer();
        let text = bytes.len();
        let pool = text.next_multiple_of(Code::ALIGNMENT);
        let mut add = |at: usize, distance: i32| {
            let field = bytes[at..].first_chunk_mut().expect("the field was written");
            *field = (i32::from_le_bytes(*field) + distance).to_le_bytes();
        };
        for (at, block) in self.jumps {
            add(at, block_offsets[block] as i32 - (at + 4) as i32);
        }
        for at in self.constants {
            add(at, pool as i32);
        }
        bytes.resize(pool, 0xcc);
        bytes.extend(&self.program.pool);
        Code { bytes, is_x86: true, emitter: Emitter::X86, text }
    }
}

fn stack(offset: usize, plus: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset as i64 + plus)
}

/// `inst` with physical registers in place of the virtual ones.
fn instruction(inst: &Inst, allocations: &[Allocation], isa: Isa) -> Result<Instruction, Error> {
    let mut allocations = allocations.iter().copied();
    let mut next = || allocations.next().expect("each operand has an allocation");
    let register = |width: Width, at: Allocation| width.of(at.as_reg().expect("a register"));
    let mut instruction = Instruction::default();
    instruction.set_code(inst.code);
    for (position, arg) in (0..).zip(&inst.args) {
        match *arg {
            Arg::Def(reg) | Arg::Use(reg) | Arg::Anywhere(reg) => {
                set_allocation(&mut instruction, position, reg.width, next());
            }
            Arg::Tied(reg, _) => {
                set_allocation(&mut instruction, position, reg.width, next());
                next();
            }
            Arg::Again => instruction.set_op_register(position, instruction.op0_register()),
            Arg::Memory(Address { base, index, scale, offset, broadcast }) => {
                let base = base.map_or(Register::RIP, |_| register(Width::Qword, next()));
                set_memory(&mut instruction, position, base, offset.into());
                if let Some(index) = index {
                    instruction
                        .set_memory_index(register(Width::whole(index.class(), isa), next()));
                    instruction.set_memory_index_scale(scale.into());
                }
                instruction.set_is_broadcast(broadcast);
            }
            Arg::Immediate(kind, value) => {
                instruction.set_op_kind(position, kind);
                instruction.try_set_immediate_i64(position, value)?;
            }
            Arg::Merging(_) | Arg::Zeroing(_) => {
                instruction.set_op_mask(register(Width::Mask, next()));
                instruction.set_zeroing_masking(matches!(arg, Arg::Zeroing(_)));
            }
            Arg::Input(..) | Arg::Output(..) => _ = next(),
        }
    }
    Ok(instruction)
}

fn set_allocation(instruction: &mut Instruction, position: u32, width: Width, at: Allocation) {
    match at.as_reg() {
        Some(register) => instruction.set_op_register(position, width.of(register)),
        None => set_memory(instruction, position, Register::RSP, (at.index() * SLOT_BYTES) as i64),
    }
}

fn set_memory(instruction: &mut Instruction, position: u32, base: Register, offset: i64) {
    instruction.set_op_kind(position, OpKind::Memory);
    instruction.set_memory_base(base);
    instruction.set_memory_displacement64(offset as u64);
    // The encoder takes a size of one to mean the shortest that fits.
    instruction.set_memory_displ_size(u32::from(offset != 0));
}
