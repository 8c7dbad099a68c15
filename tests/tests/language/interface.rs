//! How a kernel is loaded, called and built from Rust.

use super::*;
use tilewright::kernel::{Kernel, Term, vars};
use tilewright::{DType, Stage};

fn listing(model: &Model) -> String {
    model.inspect(&Options::default(), Stage::Schedule).unwrap()
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    let text =
        example("histogram.tw") + "schedule\nequalised: split y by 4 into yo yi; parallel yo\n";
    let variants = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace(' ', "\t"),
        text.replace(' ', "\u{a0}"),
        format!("\u{feff}version 1\r\n{}", text.trim_end()),
        text.replace('\n', "  \n\n\t"),
    ];
    for variant in variants {
        assert_eq!(listing(&model(&variant)), listing(&model(&text)), "{variant:?}");
    }
}

#[test]
fn a_file_may_hold_several_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("two#1.tw");
    let text = "let base = 40\nkernel one\noutput o = base + 1\nkernel two\noutput o = base + 2";
    std::fs::write(&file, text).unwrap();
    let load = |suffix: &str| Model::load(format!("{}{suffix}", file.display()));
    assert_eq!(run(&load("#two").unwrap(), &[]), [scalar(42)]);
    assert!(load("").err().unwrap().to_string().ends_with("from: one, two"));
    assert!(load("#three").err().unwrap().to_string().contains("no kernel `three`"));
}

#[test]
fn sizes_are_checked_on_entry_and_the_argument_is_named() {
    let text = "
        sizes skip
        input a: int32[n]
        input b: int32[n]
        input pairs: int32[2 * n]
        output o[x] = a[x + skip] + b[x] + pairs[x]";
    let cases = [
        ([3, 4, 6], 0, "size \"n\" is 3 in input \"a\" (int32[3]), but 4 in input \"b\""),
        ([3, 3, 5], 0, "axis 0 of input \"pairs\" must have the size 2*n"),
        ([3, 3, 6], -1, "input \"skip\" is a size, so it cannot be negative"),
        ([3, 3, 6], 4, "and \"skip\": `o` would have a size of -skip + n (skip = 4, n = 3)"),
        ([3, 3, 6], i64::MAX, "its indices would overflow"),
    ];
    for (lengths, skip, reason) in cases {
        let arrays = ["a", "b", "pairs"].into_iter().zip(lengths.map(|length| counting(&[length])));
        let inputs = arrays.chain([("skip", scalar(skip))]).collect_vec();
        let message = run_on(Target::Host, &model(text), &inputs).unwrap_err();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn sizes_constants_and_outputs_can_be_chosen() {
    let text = "
        input a: int32[n]
        constant w: int32[taps]
        products[x, k] = a[x + k] * w[k] for k < taps
        output total[x] = sum(k: products[x, k])";
    let model = model(text).with_constant("w", vector(&[1, 10])).unwrap();
    assert_eq!((model.inputs().len(), model.sizes()), (1, vec!["n".into()]));
    let (dims, outputs) = ([("n".into(), 3)].into(), vec!["total".into(), "products".into()]);
    let compiled = model.compile(&Options { dims, outputs, ..Options::default() }).unwrap();
    let results = compiled.run(&[("a", counting(&[3]).view())]).unwrap();
    assert_eq!(results.iter().map(numbers).collect_vec(), [&[10., 21.][..], &[0., 10., 1., 20.]]);
    assert!(compiled.run(&[("a", counting(&[4]).view())]).is_err());
    assert!(model.with_constant("a", vector(&[1.0f32])).is_err());
}

#[test]
fn rust_and_text_spell_the_same_kernel() {
    let text = "
        kernel mixed
        input image: uint8[h, w]
        input gain: float32
        internal counts: int32[256]
        counts[image[y, x]] += 1 if x > 0
        soft[y, x] = sum(k < 3: clamped(image)[y, x + k - 1] * [1, 2, 1][k]) for y < h, x < w
        output out: uint8[h, w]
        block y < h, b < (w + 7) / 8
            vector v: float32[8] = 0.25 * gain * padded(soft, 0).block(y, 8 * b, 8)
            v.select(4, 2, 0) = counts[3]
            out.block(y, 8 * b, 8) = saturate(uint8, v)
        end
        schedule
        soft: split x by 8 into xo xi; vectorize k
        out: parallel y";
    let mut kernel = Kernel::new("mixed");
    let [y, x, k, b, h, w] = vars(["y", "x", "k", "b", "h", "w"]);
    let image = kernel.input("image", DType::U8, [h, w]);
    let gain = kernel.input("gain", DType::F32, ());
    let counts = kernel.buffer("counts", DType::I32, [256]);
    kernel.add_to(counts.at([image.at([y, x])]), 1).only_if(Term::from(x).gt(0));
    let term = image.clamped().at((y, x + k - 1)) * Term::list([1, 2, 1]).at([k]);
    let soft = kernel.define("soft", [y.below(h), x.below(w)], term.sum_over([k.below(3)]));
    let out = kernel.output_buffer("out", DType::U8, [h, w]);
    kernel.block([y.below(h), b.below((w + 7) / 8)], |kernel| {
        let scaled = 0.25 * &gain * soft.padded(0).block((y, 8 * b), [8]);
        let v = kernel.registers("v", DType::F32, [8], scaled);
        kernel.assign(v.method("select", [4, 2, 0]), counts.at([3]));
        kernel.assign(out.block((y, 8 * b), [8]), v.saturate(DType::U8));
    });
    kernel.schedule(&soft).split(x, 8, ["xo", "xi"]).vectorize(k);
    kernel.schedule(&out).parallel(y);
    assert_eq!(listing(&Model::from_kernel(&kernel).unwrap()), listing(&model(text)));
}

#[test]
fn rust_spells_constants_updates_and_variants() {
    let text = "
        kernel rest
        input a: int32[h, w]
        constant taps: int32[3]
        output o: int32[h, w]
        o[y, x] = if a[y, x] > 2 then max(a[y, x], 4) else 0 for y < h, x < w
        o[y, x] += taps[k] for k < 3, y < h, x < w
        output total[y] = sum(x: a[y, x])
        schedule
        o: fuse y x into p; parallel p on 2
        o.1: unroll k
        total: rfactor x by 2 into part piece
        part: parallel piece
        when w = 1..4
        total: stage a at total y";
    let mut kernel = Kernel::new("rest");
    let [y, x, k, h, w] = vars(["y", "x", "k", "h", "w"]);
    let a = kernel.input("a", DType::I32, [h, w]);
    let taps = kernel.constant("taps", DType::I32, [3]);
    let o = kernel.output_buffer("o", DType::I32, [h, w]);
    let raised = a.at([y, x]).gt(2).choose(Term::call("max", (a.at([y, x]), 4)), 0);
    kernel.assign(o.at([y, x]), raised).over([y.below(h), x.below(w)]);
    kernel.add_to(o.at([y, x]), taps.at([k])).over([k.below(3), y.below(h), x.below(w)]);
    let total = kernel.output("total", [y], a.at([y, x]).sum_over([x]));
    kernel.schedule(&o).fuse(y, x, "p").parallel_on("p", 2);
    kernel.schedule_update(&o, 1).unroll(k);
    let part = kernel.schedule(&total).rfactor(x, 2, "part", "piece");
    kernel.schedule(&part).parallel("piece");
    kernel.when(w, 1..=4);
    kernel.schedule(&total).stage(&a, y);

    let built = Model::from_kernel(&kernel).unwrap();
    assert_eq!(listing(&built), listing(&model(text)));
    let built = built.with_constant("taps", vector(&[10, 20, 70])).unwrap();
    let results = run(&built, &[("a", counting(&[2, 3]))]);
    assert_eq!(numbers(&results[0]), [100., 100., 100., 104., 104., 105.]);
    assert_eq!(numbers(&results[1]), [3., 12.]);
}

#[test]
fn an_error_in_rust_points_at_the_call() {
    let mut kernel = Kernel::new("faulty");
    let a = kernel.input("a", DType::F32, ["n"]);
    let (term, line) = (a.at(["x"]) & 1, line!());
    kernel.output("o", ["x"], term);
    let message = Model::from_kernel(&kernel).err().unwrap().to_string();
    assert!(message.contains("float32") && message.contains(&format!("interface.rs:{line}:")));
}

#[test]
fn a_term_that_rust_uses_twice_is_computed_once() {
    let mut kernel = Kernel::new("squares");
    let start = Term::from(&kernel.input("a", DType::I32, ()));
    kernel.output("o", (), (0..64).fold(start, |term, _| &term * &term + 1));
    let expected = (0..64).fold(3i32, |n, _| n.wrapping_mul(n).wrapping_add(1));
    assert_eq!(run(&Model::from_kernel(&kernel).unwrap(), &[("a", scalar(3))]), [scalar(expected)]);
}
