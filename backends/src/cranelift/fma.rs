//! `x * y + z` for processors that cannot fuse them. The elementary functions rely on the product
//! being exact, and here it is. The sum is rounded twice, which rarely shows.

use super::arithmetic::Arithmetic;
use super::memory::reinterpret;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};

impl Arithmetic<'_, '_> {
    pub fn emulated_fma(&mut self, x: Value, y: Value, z: Value) -> Value {
        match self.type_of(x) {
            types::F64 => self.compensated_fma(x, y, z),
            types::F32 => {
                let [x, y, z] = [x, y, z].map(|x| self.ins().fpromote(types::F64, x));
                let sum = self.unfused(x, y, z);
                self.ins().fdemote(types::F32, sum)
            }
            _ => {
                let upper = [x, y, z].map(|x| self.join(x, x, 8));
                let [low, high] = [[x, y, z], upper].map(|operands| {
                    let [x, y, z] = operands.map(|x| self.ins().fvpromote_low(x));
                    let sum = self.unfused(x, y, z);
                    self.ins().fvdemote(sum)
                });
                self.join(low, high, 0)
            }
        }
    }

    /// The half of `a` that begins at byte `start`, and then the same half of `b`.
    fn join(&mut self, a: Value, b: Value, start: u8) -> Value {
        let sources: Vec<u8> = (start..start + 8).chain(start + 16..start + 24).collect();
        let sources = self.0.func.dfg.immediates.push(sources.into());
        let [a, b] = [a, b].map(|vector| reinterpret(self.0, vector, types::I8X16));
        let bytes = self.ins().shuffle(a, b, sources);
        reinterpret(self.0, bytes, types::F32X4)
    }

    fn unfused(&mut self, x: Value, y: Value, z: Value) -> Value {
        let product = self.ins().fmul(x, y);
        self.ins().fadd(product, z)
    }

    /// Adds back the rounding errors of the product (by Dekker's method) and the sum (by Knuth's).
    fn compensated_fma(&mut self, x: Value, y: Value, z: Value) -> Value {
        let product = self.ins().fmul(x, y);
        let (x_halves, y_halves) = (self.halves(x), self.halves(y));
        let mut error = self.ins().fneg(product);
        for (x, y) in itertools::iproduct!(x_halves, y_halves) {
            error = self.unfused(x, y, error);
        }
        let sum = self.ins().fadd(product, z);
        let kept_z = self.ins().fsub(sum, product);
        let kept_product = self.ins().fsub(sum, kept_z);
        for (whole, kept) in [(product, kept_product), (z, kept_z)] {
            let lost = self.ins().fsub(whole, kept);
            error = self.ins().fadd(error, lost);
        }
        // An infinity makes the error NaN, and adding a zero could change the sign of another.
        let zero = self.ins().f64const(0.0);
        let matters = self.ins().fcmp(FloatCC::OrderedNotEqual, error, zero);
        let corrected = self.ins().fadd(sum, error);
        self.ins().select(matters, corrected, sum)
    }

    /// Two `f64`s of 26 significant bits whose sum is `x`.
    fn halves(&mut self, x: Value) -> [Value; 2] {
        let bits = reinterpret(self.0, x, types::I64);
        let bits = self.ins().iadd_imm_s(bits, 1 << 26);
        let bits = self.ins().band_imm_s(bits, -1 << 27);
        let high = reinterpret(self.0, bits, types::F64);
        [high, self.ins().fsub(x, high)]
    }
}
