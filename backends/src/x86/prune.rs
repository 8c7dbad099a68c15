//! Removes the instructions and block parameters on which no store or branch depends.
//!
//! This lets selection be generous: it carries every local that a loop sets, and makes loop
//! counters and addresses without knowing whether anything will read them.

use super::program::{Effect, Exit, Inst, Program};
use regalloc2::{OperandKind, VReg};

pub fn prune(program: &mut Program) {
    let mut needed = vec![false; program.registers];
    while mark(program, &mut needed) {}

    for block in 0..program.blocks.len() {
        let Exit::Jump(to, args) = &program.blocks[block].exit else { continue };
        let passed = args.iter().zip(&program.blocks[*to].params);
        let args = passed.filter(|(_, param)| needed[param.vreg()]).map(|(arg, _)| *arg).collect();
        program.blocks[block].exit = Exit::Jump(*to, args);
    }
    for block in &mut program.blocks {
        block.params.retain(|param| needed[param.vreg()]);
        let mut flags_read = matches!(block.exit, Exit::Branch(..));
        block.insts.reverse();
        block.insts.retain(|inst| is_kept(inst, &needed, &mut flags_read));
        block.insts.reverse();
    }
}

/// One backward sweep. Only a back edge can carry news forwards, and then another is called for.
fn mark(program: &Program, needed: &mut [bool]) -> bool {
    let mut back_edges = Vec::new();
    let passed_on = |args: &[VReg], to: usize, needed: &mut [bool]| {
        let mut changed = false;
        for (arg, param) in args.iter().zip(&program.blocks[to].params) {
            changed |= needed[param.vreg()] && !std::mem::replace(&mut needed[arg.vreg()], true);
        }
        changed
    };
    for (number, block) in program.blocks.iter().enumerate().rev() {
        if let Exit::Jump(to, args) = &block.exit {
            passed_on(args, *to, needed);
            if *to <= number {
                back_edges.push((args, *to));
            }
        }
        let mut flags_read = matches!(block.exit, Exit::Branch(..));
        for inst in block.insts.iter().rev() {
            if is_kept(inst, needed, &mut flags_read) {
                inst.for_each_operand(|operand| needed[operand.vreg().vreg()] = true);
            }
        }
    }
    back_edges.into_iter().fold(false, |changed, (args, to)| changed | passed_on(args, to, needed))
}

/// `flags_read` says whether the next instruction reads the flags, and is left saying so of `inst`.
fn is_kept(inst: &Inst, needed: &[bool], flags_read: &mut bool) -> bool {
    let mut kept = *flags_read || inst.effect == Effect::Memory;
    inst.for_each_operand(|operand| {
        kept |= operand.kind() == OperandKind::Def && needed[operand.vreg().vreg()];
    });
    *flags_read = kept && inst.effect == Effect::ReadsFlags;
    kept
}
