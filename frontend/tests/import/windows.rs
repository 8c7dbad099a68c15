//! Transposed convolutions, which are imported by phase, against their definition.

use crate::sketch::{counting, run, sketch};
use itertools::iproduct;
use tensor_ir::DType;

const GROUPS: usize = 2;
/// The input and output channels of each group.
const INPUTS: usize = 2;
const OUTPUTS: usize = 3;

#[test]
fn each_input_adds_its_kernel_to_the_result() {
    for (taps, stride, dilation, [before, after]) in
        iproduct!([1, 2, 5], 1..4, 1..3, [[0, 0], [1, 0], [4, 2]])
    {
        let (weights, extra) = (counting(&[GROUPS * INPUTS, OUTPUTS, taps]), stride - 1);
        let model = sketch()
            .input("x", DType::F32, &format!("1 {} n", GROUPS * INPUTS))
            .weight("w", &weights);
        let compiled = model
            .node(&format!(
                "y ConvTranspose x w group={GROUPS} strides=[{stride}] dilations=[{dilation}] \
             pads=[{before},{after}] output_padding=[{extra}]"
            ))
            .compile();
        for length in [7, 8] {
            let full = (length - 1) * stride + (taps - 1) * dilation + 1 + extra;
            let mut rows = vec![vec![0.0; full]; GROUPS * OUTPUTS];
            for (input, output, place, tap) in
                iproduct!(0..GROUPS * INPUTS, 0..OUTPUTS, 0..length, 0..taps)
            {
                let product = (input * length + place) * ((input * OUTPUTS + output) * taps + tap);
                rows[input / INPUTS * OUTPUTS + output][place * stride + tap * dilation] +=
                    product as f32;
            }
            let expected: Vec<_> =
                rows.iter().flat_map(|row| &row[before..full - after]).copied().collect();
            let y = run(&compiled, &[&counting(&[1, GROUPS * INPUTS, length])]);
            assert_eq!(
                *y.elements::<f32>().unwrap(),
                expected,
                "{taps} taps, stride {stride}, dilation {dilation}"
            );
        }
    }
}
