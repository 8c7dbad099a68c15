//! Winograd's convolution, and the guard that sends uneven inputs to the direct form.

use crate::*;
use itertools::{Itertools, iproduct, izip};
use tilewright::ViewMut;
use tilewright_tests::{fixtures::*, native_targets};

const CHANNELS: usize = 64;

/// A convolution with symbolic spatial sizes, and the same stride, dilation and padding on each axis.
struct Convolution {
    weights: Tensor,
    stride: usize,
    dilation: usize,
    padding: usize,
}

fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().map(|&size| 0..size).multi_cartesian_product().collect()
}

impl Convolution {
    fn new(rng: &mut StdRng, taps: &[usize], dilation: usize, padding: usize) -> Self {
        let weights = random(rng, DType::F32, &[&[CHANNELS, CHANNELS], taps].concat());
        Self { weights, stride: 1, dilation, padding }
    }

    fn taps(&self) -> &[usize] {
        &self.weights.shape()[2..]
    }

    fn model(&self) -> Model {
        let (rank, channels) = (self.taps().len(), CHANNELS.to_string());
        let conv = with_ints(node("Conv", &["x", "w"], "y"), "pads", &vec![self.padding; 2 * rank]);
        let conv = with_ints(conv, "dilations", &vec![self.dilation; rank]);
        let conv = with_ints(conv, "strides", &vec![self.stride; rank]);
        let x = floats("x", &["1", &channels, "a", "b", "c"][..2 + rank]);
        model(&[x], &[("w", self.weights.clone())], &[conv])
    }

    /// An input that gives an output of these sizes.
    fn input(&self, rng: &mut StdRng, outputs: &[usize]) -> Tensor {
        let size = |(output, taps)| {
            (output - 1) * self.stride + 1 + (taps - 1) * self.dilation - 2 * self.padding
        };
        let sizes = outputs.iter().zip(self.taps()).map(size);
        random(rng, DType::F32, &[1, CHANNELS].into_iter().chain(sizes).collect_vec())
    }

    fn direct(&self, x: &Tensor, outputs: &[usize]) -> Tensor {
        let sizes = &x.shape()[2..];
        let source = |output: &[usize], tap: &[usize]| {
            izip!(output, tap, sizes).try_fold(0, |flat, (output, tap, &size)| {
                let at = (output * self.stride + tap * self.dilation).checked_sub(self.padding)?;
                (at < size).then_some(flat * size + at)
            })
        };
        let taps = positions(self.taps());
        let window = |output: Vec<_>| taps.iter().map(|tap| source(&output, tap)).collect_vec();
        let windows = positions(outputs).into_iter().map(window).collect_vec();
        let (planes, weights) = (values(x), values(&self.weights));
        let pairs = weights.chunks(CHANNELS * taps.len()).cartesian_product(&windows);
        let sums = pairs.map(|(filter, window)| {
            let channels = planes.chunks(sizes.iter().product()).zip(filter.chunks(taps.len()));
            let terms = channels.flat_map(|(plane, weights)| {
                window.iter().zip(weights).filter_map(|(at, weight)| Some(plane[(*at)?] * weight))
            });
            terms.sum()
        });
        rounded(&[&[1, CHANNELS], outputs].concat(), sums)
    }
}

fn changed(x: &Tensor, change: impl Fn(usize, f64) -> f64) -> Tensor {
    rounded(x.shape(), values(x).into_iter().enumerate().map(|(n, value)| change(n, value)))
}

#[test]
fn any_window_and_size_gives_the_direct_result() {
    let rng = &mut StdRng::seed_from_u64(0);
    let windows: [(&[usize], _, _); 11] = [
        (&[2], 1, 0),
        (&[3], 5, 2),
        (&[4], 1, 1),
        (&[5], 2, 0),
        (&[6], 1, 2),
        (&[7], 3, 9),
        (&[3, 3], 1, 1),
        (&[3, 3], 2, 0),
        (&[2, 4], 1, 0),
        (&[5, 5], 1, 2),
        (&[3, 3, 3], 1, 1),
    ];
    let strided: [(&[usize], _, _); 4] =
        [(&[5], 2, 1), (&[7], 2, 0), (&[8], 3, 2), (&[4, 4], 2, 1)];
    let windows = windows.map(|(taps, dilation, padding)| (taps, 1, dilation, padding));
    let strided = strided.map(|(taps, stride, padding)| (taps, stride, 1, padding));
    for (taps, stride, dilation, padding) in windows.into_iter().chain(strided) {
        let convolution = Convolution { stride, ..Convolution::new(rng, taps, dilation, padding) };
        let cases = [[1, 1, 1], [2, 3, 1], [11, 5, 3]].map(|outputs| {
            let outputs = &outputs[..taps.len()];
            let x = convolution.input(rng, outputs);
            (convolution.direct(&x, outputs), x)
        });
        let mut is_transformed = false;
        for target in native_targets() {
            let context = format!("{taps:?} by {stride}, dilated by {dilation}, on {target}");
            let compiled = compile(&convolution.model(), target);
            cases.iter().for_each(|(want, x)| assert_close(&run(&compiled, x), want, &context));
            assert_eq!(compiled.versions(), 1, "{context}");
            // Only Winograd's form has a guard to trip.
            run(&compiled, &changed(&cases[0].1, |_, _| f64::NAN));
            is_transformed |= compiled.versions() == 2;
        }
        assert!(is_transformed, "{taps:?} is direct on every target");
    }
}

#[test]
fn a_huge_input_reaches_only_the_outputs_that_depend_on_it() {
    const SIDE: usize = 9;
    let rng = &mut StdRng::seed_from_u64(1);
    let convolution = Convolution::new(rng, &[3, 3], 1, 1);
    let x = convolution.input(rng, &[SIDE, SIDE]);
    let one = |huge| changed(&x, |n, value| if n == 1000 { huge } else { value });
    let half = changed(&x, |n, value| if n % SIDE < SIDE / 2 { 1e8 } else { value });
    let uneven = [one(f64::INFINITY), one(f64::NAN), one(1e8), one(-1e8), half];
    // The tolerance follows the largest value, so huge outputs would hide errors in the others.
    let ordinary =
        |y: &Tensor| changed(y, |_, v| if v.is_finite() && v.abs() > 1e3 { 0.0 } else { v });
    for (x, target) in uneven.iter().cartesian_product(native_targets().collect_vec()) {
        let (compiled, want) =
            (compile(&convolution.model(), target), convolution.direct(x, &[SIDE; 2]));
        let mut y = vec![0f32; CHANNELS * SIDE * SIDE];
        let buffer = ViewMut::new(want.shape(), &mut y).unwrap();
        compiled.run_into(&[("x", x.view())], &mut [buffer]).unwrap();
        let got = run(&compiled, x);
        assert_eq!(got.bytes(), Tensor::new(want.shape(), y).unwrap().bytes());
        assert_close(&got, &want, &target.to_string());
        assert_close(&ordinary(&got), &ordinary(&want), &target.to_string());
        assert_eq!(compiled.versions(), 2);
    }
}

#[test]
fn evenly_large_inputs_need_no_second_version() {
    let rng = &mut StdRng::seed_from_u64(2);
    let convolution = Convolution::new(rng, &[3, 3], 1, 1);
    let x = changed(&convolution.input(rng, &[9, 9]), |_, value| value * 1e8);
    for target in native_targets() {
        let compiled = compile(&convolution.model(), target);
        assert_close(&run(&compiled, &x), &convolution.direct(&x, &[9, 9]), &target.to_string());
        assert_eq!(compiled.versions(), 1, "{target}");
    }
}

#[test]
fn bytes_give_exactly_the_direct_result() {
    let rng = &mut StdRng::seed_from_u64(0);
    let windows: [&[usize]; 3] = [&[3, 3], &[2, 3], &[3, 3, 3]];
    for (taps, is_extreme) in iproduct!(windows, [false, true]) {
        let mut bytes = |dtype: DType, shape: &[usize]| {
            let (least, most) = dtype.integer_range();
            let extreme = |it: Scalar| if it.to_i128() % 4 == 0 { least } else { most };
            let any = random(rng, dtype, shape);
            let chosen = |it| if is_extreme { Scalar::from(extreme(it) as i32) } else { it };
            Tensor::from_scalars(dtype, shape, any.scalars().map(chosen)).unwrap()
        };
        let weights = [
            ("w", bytes(DType::I8, &[&[40, CHANNELS], taps].concat())),
            ("zero", bytes(DType::U8, &[])),
        ];
        let conv = node("ConvInteger", &["x", "w", "zero"], "y");
        let conv = with_ints(conv, "pads", &vec![1; 2 * taps.len()]);
        let x = declare("x", DType::U8, Some(&["n", "64", "a", "b", "c"][..2 + taps.len()]));
        let model = model(&[x], &weights, &[conv]);
        assert!(listing(&model, Target::X86V3, Stage::Compute).contains("32768"), "{taps:?}");

        let x = bytes(DType::U8, &[2, CHANNELS, 3, 4, 1][..2 + taps.len()]);
        let want = run(&compile(&model, Target::Interpreter), &x);
        for target in native_targets() {
            assert_eq!(run(&compile(&model, target), &x), want, "{taps:?} on {target}");
        }
    }
}
