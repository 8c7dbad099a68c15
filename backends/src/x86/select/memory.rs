//! Loads and stores, which widen and narrow, and touch no byte outside their mask.

use super::index::Word;
use super::item::{Form, Item};
use super::{Result, Selector, unsupported};
use crate::x86::program::{Address, Arg, Effect, Reg, Width};
use crate::x86::tables;
use iced_x86::Code;
use smallvec::SmallVec;
use std::array;
use tensor_ir::loops::{Access, Type};
use tensor_ir::{Binary, DType, Machine};

/// The immediate that makes a conversion to `F16` round to the nearest, ties to even.
const NEAREST: u8 = 0;

impl Selector<'_> {
    /// The element type of an access, and the bounds of its lanes unless it has them all.
    fn elements(&mut self, access: &Access, ty: Type) -> Result<(DType, Option<[Word; 2]>)> {
        let dtype = self.function.buffers[access.buffer.0].dtype;
        let is_known =
            dtype.size() == ty.dtype.size() || tables::widening_load(dtype, ty.dtype).is_some();
        let can_mask = ty.lanes > 1 && Machine::new(self.isa, 1).masks(dtype);
        if !is_known
            || dtype.register() != ty.dtype.register()
            || access.mask.is_some() && !can_mask
        {
            return Err(unsupported(format_args!("this access to {dtype} elements"), ty));
        }
        let bounds =
            access.mask.as_ref().map(|lanes| self.lane_bounds(lanes, ty.lanes)).transpose()?;
        let all = [0, ty.lanes as i64].map(Word::Constant);
        Ok((dtype, bounds.filter(|&bounds| bounds != all)))
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Result<Item> {
        let (dtype, bounds) = self.elements(access, ty)?;
        let address = self.address(access)?;
        let widening = tables::widening_load(dtype, ty.dtype);
        if widening.is_none() && bounds.is_none() {
            return Ok(Item { ty, form: Form::Memory(address) });
        }
        let loaded = match tables::widening_scalar_load(dtype) {
            Some(code) if ty.lanes == 1 => self.compute(code, Width::Dword, &[address.into()]),
            _ => {
                let code = widening.map_or(tables::lanes(dtype).avx512_load, |row| self.code(row));
                self.load_vector(code, address, bounds)
            }
        };
        let bits = Item::new(Type { dtype: DType::I32, ..ty }, loaded);
        let widened = match dtype {
            DType::Bool => self.compare(Binary::Eq, bits, Item::constant(bits.ty, 0), true),
            DType::F16 if ty.lanes == 1 => {
                let half = self.bitcast(bits, DType::F32);
                let args = [self.reg(half).into()];
                self.compute(self.code(tables::FROM_HALF), Width::Xmm, &args)
            }
            _ => loaded,
        };
        Ok(Item::new(ty, widened))
    }

    /// Loads by `code`, unless AVX2 has to mask.
    fn load_vector(&mut self, code: Code, address: Address, bounds: Option<[Word; 2]>) -> Reg {
        let width = Width::vector(self.isa);
        match bounds.map(|bounds| self.mask_between(bounds)) {
            None => self.compute(code, width, &[address.into()]),
            Some(mask) if self.is_avx512() => {
                self.compute(code, width, &[address.into(), Arg::Zeroing(mask.id)])
            }
            Some(mask) => self.compute(
                Code::VEX_Vmaskmovps_ymm_ymm_m256,
                width,
                &[mask.into(), address.into()],
            ),
        }
    }

    pub(super) fn gather(&mut self, access: &Access, offsets: Item, ty: Type) -> Result<Reg> {
        let (dtype, bounds) = self.elements(access, ty)?;
        if !Machine::new(self.isa, 1).gathers(dtype) {
            return Err(unsupported(format_args!("a gather of {dtype} elements"), ty));
        }
        let (start, offsets) = (self.address(access)?, self.reg(offsets));
        let base = self.compute(Code::Lea_r64_m, Width::Qword, &[start.into()]);
        let address =
            Address { index: Some(offsets.id), scale: 4, ..Address::new(Some(base.id), 0) };
        // The instruction uses up its mask, so that has to be a copy.
        let mask = self.mask_between(bounds.unwrap_or([0, ty.lanes as i64].map(Word::Constant)));
        let mask = self.compute(self.code(tables::load(mask.width)), mask.width, &[mask.into()]);
        let mask = if self.is_avx512() { Arg::Merging(mask.id) } else { mask.into() };
        let zeros = self.reg(Item::constant(ty, 0));
        Ok(self.overwrite(self.code(tables::GATHER), zeros, &[address.into(), mask]))
    }

    pub(super) fn store(&mut self, access: &Access, item: Item) -> Result<()> {
        let (dtype, bounds) = self.elements(access, item.ty)?;
        let address = self.address(access)?;
        if item.ty.lanes == 1 {
            self.store_scalar(dtype, address, item);
            return Ok(());
        }
        let vector = if dtype == DType::Bool {
            let [one, zero] = [1, 0].map(|bit| Item::constant(self.vector(DType::I32), bit));
            self.choose(item, one, zero)
        } else {
            self.reg(item)
        };
        let lane = 4 * self.lanes / item.ty.lanes;
        match bounds {
            _ if self.is_avx512() => self.store_vector(dtype, lane, address, vector, bounds),
            None if dtype.size() == lane || dtype == DType::F16 => {
                self.store_vector(dtype, lane, address, vector, None);
            }
            None => self.store_narrowed(dtype.size(), lane, address, vector),
            Some([Word::Constant(0), Word::Constant(count)]) => {
                self.store_first(count as usize * 4, address, vector);
            }
            Some(bounds) => {
                let args = [address.into(), self.mask_between(bounds).into(), vector.into()];
                self.push(Code::VEX_Vmaskmovps_m256_ymm_ymm, Effect::Memory, &args);
            }
        }
        Ok(())
    }

    fn store_scalar(&mut self, dtype: DType, address: Address, item: Item) {
        let mut reg = self.reg(item);
        if dtype == DType::F16 {
            let args = [reg.into(), Arg::byte(NEAREST)];
            let half = self.compute(self.code(tables::TO_HALF), Width::Xmm, &args);
            let bits = self.bitcast(Item::new(Type::scalar(DType::F32), half), DType::I32);
            reg = self.reg(bits);
        }
        let reg = match dtype.size() {
            1 => reg.part(Width::Byte),
            2 => reg.part(Width::Word),
            _ => reg,
        };
        let is_float = reg.width == Width::Xmm;
        let row = if is_float { tables::floats(dtype).store } else { tables::store(reg.width) };
        self.push(self.code(row), Effect::Memory, &[address.into(), reg.into()]);
    }

    /// A store, of lanes of `lane` bytes, that one instruction can do.
    fn store_vector(
        &mut self,
        dtype: DType,
        lane: usize,
        to: Address,
        vector: Reg,
        bounds: Option<[Word; 2]>,
    ) {
        let mut args: SmallVec<Arg, 4> = SmallVec::from([to.into(), vector.into()]);
        let code = match (dtype.size(), lane) {
            _ if dtype == DType::F16 => {
                args.push(Arg::byte(NEAREST));
                self.code(tables::STORE_HALVES)
            }
            (1, 2) => Code::EVEX_Vpmovwb_ymmm256_k1z_zmm,
            (1, 4) => Code::EVEX_Vpmovdb_xmmm128_k1z_zmm,
            (2, 4) => Code::EVEX_Vpmovdw_ymmm256_k1z_zmm,
            _ if bounds.is_some() => tables::lanes(dtype).avx512_store,
            _ => self.code(tables::store(vector.width)),
        };
        args.extend(bounds.map(|bounds| Arg::Merging(self.mask_between(bounds).id)));
        self.push(code, Effect::Memory, &args);
    }

    /// Stores the low `size` bytes of each `lane` bytes of an AVX2 vector.
    fn store_narrowed(&mut self, size: usize, lane: usize, address: Address, vector: Reg) {
        let order: [u8; 32] = array::from_fn(|at| ((at % 16 / size * lane + at % size) % 16) as u8);
        let args = [vector.into(), self.pooled(&order).into()];
        let packed = self.compute(Code::VEX_Vpshufb_ymm_ymm_ymmm256, Width::Ymm, &args);
        let join = match lane / size {
            4 => Code::VEX_Vpunpckldq_xmm_xmm_xmmm128,
            _ => Code::VEX_Vpunpcklqdq_xmm_xmm_xmmm128,
        };
        let halves = [packed.part(Width::Xmm).into(), self.upper_half(packed).into()];
        let joined = self.compute(join, Width::Xmm, &halves);
        self.store_first(32 * size / lane, address, joined);
    }

    /// Stores fewer than 32 bytes of an AVX2 vector in pieces: its masked store is slow on AMD.
    fn store_first(&mut self, mut bytes: usize, mut address: Address, vector: Reg) {
        let mut rest = vector.part(Width::Xmm);
        let pieces =
            [(16, tables::store(Width::Xmm)), (8, tables::DOUBLE.store), (4, tables::SINGLE.store)];
        for (size, row) in pieces {
            if bytes < size {
                continue;
            }
            self.push(self.code(row), Effect::Memory, &[address.into(), rest.into()]);
            bytes -= size;
            address.offset += size as i32;
            rest = match size {
                _ if bytes == 0 => return,
                16 => self.upper_half(vector),
                _ => self.compute(Code::VEX_Vmovhlps_xmm_xmm_xmm, Width::Xmm, &[rest.into(); 2]),
            };
        }
    }

    pub(super) fn upper_half(&mut self, vector: Reg) -> Reg {
        let args = [vector.into(), Arg::byte(1)];
        self.compute(Code::VEX_Vextracti128_xmmm128_ymm_imm8, Width::Xmm, &args)
    }
}
