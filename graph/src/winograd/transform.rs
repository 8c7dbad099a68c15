//! The transform along one window. With a stride, a window is a sum of windows without one, each over
//! its own *phase*: every so many inputs and taps. Their elements interleave in a tile, as the inputs do.

use super::toom::Toom;
use tensor_ir::{Expr, Index};

#[derive(Clone, Copy)]
pub struct Transform {
    pub outputs: i64,
    pub taps: i64,
    /// Less than `taps`, unless it is one.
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
        if tap % stride == phase {
            self.phase(phase).filter(row / stride, tap / stride)
        } else {
            0.0
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::iproduct;
    use tensor_ir::DType;

    #[test]
    fn every_transform_gives_the_direct_sums() {
        let [input, weight] = [0.7, 1.9].map(|rate| move |n: i64| (rate * (n + 1) as f64).sin());
        let number = |value| Expr::number(DType::F64, value);
        for (taps, stride) in iproduct!(2..=9, 1..=3).filter(|(taps, stride)| stride < taps) {
            let longest = Transform { outputs: 1, taps, stride }.phase(0);
            for transform in
                Toom::outputs(longest.taps).map(|outputs| Transform { outputs, taps, stride })
            {
                let product = |row: i64| {
                    let filter = (0..taps).map(|tap| transform.filter(row, tap) * weight(tap));
                    transform.input(&row.into(), |n| number(input(n))) * filter.sum::<f64>()
                };
                for output in 0..transform.outputs {
                    let got = transform.output(&output.into(), product).as_constant().unwrap();
                    let want: f64 =
                        (0..taps).map(|tap| input(output * stride + tap) * weight(tap)).sum();
                    assert!((got.to_f64() - want).abs() < 1e-10, "{taps} by {stride}: {output}");
                }
            }
        }
    }
}
