//! Shuffles. Those that an immediate can describe need no vector of lane numbers.

use super::Selector;
use super::item::{Form, Item};
use crate::x86::program::{Arg, Reg, Width};
use crate::x86::tables;
use iced_x86::Code;
use itertools::Itertools;
use tensor_ir::DType;

/// The lanes in each 128 bits.
const GROUP: usize = 4;

/// An order of an AVX2 vector's four pairs of lanes, which is its own inverse.
const MIDDLE_SWAPPED: [usize; 4] = [0, 2, 1, 3];

impl Selector<'_> {
    /// A constant vector of small numbers.
    pub(super) fn numbers(&mut self, lanes: impl Iterator<Item = u8>) -> Item {
        let bytes = lanes.flat_map(|lane| u32::from(lane).to_le_bytes()).collect_vec();
        Item { ty: self.vector(DType::I32), form: Form::Memory(self.pooled(&bytes)) }
    }

    pub(super) fn permute(&mut self, vector: Item, picks: Item) -> Reg {
        let args = [self.reg(picks).into(), self.source(vector)];
        self.compute(self.code(tables::PERMUTE), self.width(vector.ty), &args)
    }

    pub(super) fn shuffle(&mut self, [a, b]: [Item; 2], are_same: bool, picks: &[u8]) -> Reg {
        let (width, lanes) = (self.width(a.ty), self.lanes as u8);
        if let Some(shuffled) = self.shuffle_simply([a, b], are_same, picks) {
            return shuffled;
        }
        let from_b = picks.iter().rfold(0, |bits, &pick| (bits << 1) | u64::from(pick / lanes));
        if picks.iter().zip(0..).all(|(&pick, lane)| pick % lanes == lane) {
            let mask = Item::new(self.vector(DType::Bool), self.constant_mask(from_b));
            return self.choose(mask, b, a);
        }
        let numbers = self.numbers(picks.iter().copied());
        let numbers = self.reg(numbers);
        if width == Width::Zmm && !are_same {
            let args = [self.reg(a).into(), self.source(b)];
            return self.overwrite(Code::EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32, numbers, &args);
        }
        // The instruction ignores the bit that tells the vectors apart.
        let mut permuted =
            |vector| self.permute(vector, Item::new(self.vector(DType::I32), numbers));
        if are_same {
            return permuted(a);
        }

        let args = [permuted(a).into(), permuted(b).into(), Arg::byte(from_b as u8)];
        self.compute(Code::VEX_Vblendps_ymm_ymm_ymmm256_imm8, width, &args)
    }

    /// A shuffle by one or two immediates. Some AVX2 processors take several times as long for one
    /// that moves single lanes between the halves.
    fn shuffle_simply(&mut self, [a, b]: [Item; 2], are_same: bool, picks: &[u8]) -> Option<Reg> {
        let width = self.width(a.ty);
        if let Some(order) = within_groups(picks, are_same) {
            let args = [self.reg(a).into(), self.reg(b).into(), Arg::byte(order)];
            return Some(self.compute(self.code(tables::SHUFFLE_LANES), width, &args));
        }
        if let Some(groups) = whole_groups(picks) {
            let [a, b] = [a, b].map(|vector| self.reg(vector));
            return Some(match groups[..] {
                [low, high] => self.join_halves([(a, low), (b, high)]),
                _ => {
                    let args = [a.into(), b.into(), Arg::byte(packed(groups.into_iter()))];
                    self.compute(self.code(tables::PERMUTE_GROUPS), width, &args)
                }
            });
        }
        // As when every other element is wanted.
        let swapped = MIDDLE_SWAPPED.iter().flat_map(|&pair| picks.chunks(2).nth(pair)).flatten();
        let swapped = swapped.copied().collect_vec();
        within_groups(&swapped, are_same).filter(|_| width == Width::Ymm)?;
        let near = self.shuffle_simply([a, b], are_same, &swapped)?;
        let args = [near.into(), Arg::byte(packed(MIDDLE_SWAPPED.into_iter()))];
        Some(self.compute(Code::VEX_Vpermpd_ymm_ymmm256_imm8, width, &args))
    }

    /// One half of each of two AVX2 vectors.
    fn join_halves(&mut self, [(a, low), (b, high)]: [(Reg, usize); 2]) -> Reg {
        let a = if low == 0 { a } else { self.upper_half(a).part(Width::Ymm) };
        let (code, b, order) = match high {
            0 => (Code::VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, b.part(Width::Xmm), 1),
            _ => (Code::VEX_Vblendps_ymm_ymm_ymmm256_imm8, b, 0xf0),
        };
        self.compute(code, Width::Ymm, &[a.into(), b.into(), Arg::byte(order)])
    }
}

/// An immediate of four fields of two bits.
fn packed(fields: impl DoubleEndedIterator<Item = usize>) -> u8 {
    fields.rfold(0, |order, field| order << 2 | field) as u8
}

/// The order of a shuffle that does the same in each group, and fills its first half from the first
/// vector and the rest from the second.
fn within_groups(picks: &[u8], are_same: bool) -> Option<u8> {
    let lanes = picks.len();
    let field = |lane: usize| usize::from(picks[lane % GROUP]) % GROUP;
    let holds = picks.iter().enumerate().all(|(lane, &pick)| {
        let (vector, from) = (usize::from(pick) / lanes, usize::from(pick) % lanes);
        (are_same || vector == lane % GROUP / 2) && from == lane / GROUP * GROUP + field(lane)
    });
    holds.then(|| packed((0..GROUP).map(field)))
}

/// The groups that a shuffle takes whole: the first half of them from the first vector, and the rest
/// from the second.
fn whole_groups(picks: &[u8]) -> Option<Vec<usize>> {
    let lanes = picks.len();
    let groups = picks.iter().step_by(GROUP).map(|&pick| usize::from(pick) % lanes / GROUP);
    let groups = groups.collect_vec();
    let expected =
        |lane: usize| 2 * lane / lanes * lanes + groups[lane / GROUP] * GROUP + lane % GROUP;
    picks
        .iter()
        .enumerate()
        .all(|(lane, &pick)| usize::from(pick) == expected(lane))
        .then_some(groups)
}
