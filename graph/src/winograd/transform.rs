//! The transform along one window. With a stride, a window is a sum of windows without one, each over
//! its own *phase*: every so many inputs and taps. Their elements interleave in a tile, as the inputs do.

use super::toom::Toom;
use tensor_ir::{Expr, Index};

#[derive(Clone, Copy)]
pub struct Transform {
    pub outputs: i64,
    pub taps: i64,
    /// At most `taps`.
    pub stride: i64,
}

impl Transform {
    /// The inputs in a tile, which is also the number of multiplies.
    pub fn size(self) -> i64 {
        (self.outputs - 1) * self.stride + self.taps
    }

    /// The first phase has the most taps.
    pub fn phase(self, phase: i64) -> Toom {
        Toom { outputs: self.outputs, taps: (self.taps - phase - 1) / self.stride + 1 }
    }

    /// What one tap of the filter contributes to element `row` of the transformed filter.
    pub fn filter(self, row: i64, tap: i64) -> f64 {
        let (stride, phase) = (self.stride, row % self.stride);
        if tap % stride == phase { self.phase(phase).filter(row / stride, tap / stride) } else { 0.0 }
    }

    /// Element `row` of a transformed tile of inputs.
    pub fn input(self, row: &Index, input: impl Fn(i64) -> Expr) -> Expr {
        Expr::cases(row, self.size(), |row| {
            let (stride, phase) = (self.stride, row % self.stride);
            self.phase(phase).input(row / stride, |n| input(n * stride + phase))
        })
    }

    /// Output `row` of a tile, from its products.
    pub fn output(self, row: &Index, product: impl Fn(i64) -> Expr) -> Expr {
        Expr::cases(row, self.outputs, |row| {
            let part = |phase| self.phase(phase).output(row, |n| product(n * self.stride + phase));
            (1..self.stride).fold(part(0), |sum, phase| sum + part(phase))
        })
    }
}
