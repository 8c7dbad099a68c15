//! Compiling with records: those that apply do, and no other does any harm.

use crate::*;
use itertools::Itertools;
use tilewright::records::{Notice, Subject};
use tilewright_tests::fixtures::with_ints;

const PANELS: &str =
    "out: split i1 by 16 into a b; out: reorder a i0 r0 b; out: vectorize b; out: pack right";

#[test]
fn a_record_serves_the_sizes_around_those_measured() {
    // The one that packs its rows shows in a profile.
    let records = records(&[(key(12), "out: pack left"), (key(1), PANELS), (key(15), "")]);
    let options = options(&records);
    let schedule = listing(&options, Stage::Schedule);
    let variants = schedule.lines().filter(|line| line.starts_with("when")).collect_vec();
    assert_eq!(variants[..3], ["when s0 = 10..22", "when s0 = 1", "when s0 = 8..18"]);
    assert_computes_the_product(&options, &(0..25).collect_vec());

    let compiled = product().compile(&options).unwrap();
    for count in 1..25 {
        let phases = compiled.profile(&[("x", rows(count).view())]).unwrap();
        let packs = phases.iter().any(|phase| phase.kernel.ends_with("left"));
        assert_eq!(packs, (8..10).contains(&count), "{count} rows");
        assert_eq!(phases.len(), 1 + usize::from(packs), "weights are packed at compile time");
        let flops: u64 = phases.iter().map(|phase| phase.flops).sum();
        assert_eq!(flops as usize, 2 * count * DEPTH * COLUMNS);
    }
    assert_eq!(records.take_notices(), []);
}

#[test]
fn variants_that_pack_alike_share_the_weights() {
    let packings = |entries: &[(Key, &str)]| {
        let options = options(&records(entries));
        assert_computes_the_product(&options, &[1, 12, 40]);
        listing(&options, Stage::Loops).matches("function out.right").count()
    };
    let (parallel, wider) = (format!("{PANELS}; out: parallel a"), PANELS.replace("16", "32"));
    let alone = packings(&[(key(12), PANELS)]);
    assert_eq!(packings(&[(key(12), PANELS), (key(40), &parallel)]), alone);
    assert_eq!(packings(&[(key(12), PANELS), (key(40), &wider)]), alone + 1);
}

#[test]
fn a_stale_record_is_skipped_and_its_neighbours_are_not() {
    let mut misnamed = key(40);
    let Subject::Kernel { sizes, .. } = &mut misnamed.subject else { unreachable!() };
    sizes.insert("height".into(), [1, 2]);
    for (key, steps, cause) in [
        (key(40), "out: levitate i0", "levitate"),
        (key(40), "out: unroll q", "no loop q"),
        (key(40), "out: parallel r0", "add to one result"),
        (misnamed, PANELS, "no such size"),
    ] {
        let records = records(&[(key, steps), (crate::key(12), PANELS)]);
        assert_computes_the_product(&options(&records), &[12, 40]);
        let notices = records.take_notices();
        assert!(matches!(&notices[..], [it] if it.to_string().contains(cause)), "{notices:?}");
        assert!(listing(&options(&records), Stage::Schedule).contains("when s0 = 8..18"));
    }
}

#[test]
fn records_for_something_else_are_skipped_with_the_reason() {
    let untuned = listing(&options(&Records::default()), Stage::Schedule);
    let label =
        build(&product(), &options(&Records::default()), &rows(12)).kernels[0].label.clone();
    let changed = Subject::Kernel { hash: "0".into(), sizes: [("s0".into(), [8, 18])].into() };
    let changed = Key { subject: changed, ..key(12) };
    let elsewhere =
        Notice::OtherTarget { label: label.clone(), target: key(12).target, threads: 7 };
    for (key, label, notice) in [
        (Key { threads: 7, ..key(12) }, &*label, elsewhere),
        (changed.clone(), &*label, Notice::OtherKernel { label: label.clone() }),
        (changed, "another model's", Notice::Unrelated),
    ] {
        let mut records = Records::default();
        records.overrule(key, label, choice(PANELS));
        assert_eq!(listing(&options(&records), Stage::Schedule), untuned);
        assert_eq!(records.take_notices(), [notice]);
    }
}

#[test]
fn a_record_takes_the_place_of_an_authors_schedule() {
    let text = "input x: float32[height, 40]\noutput twice[y, c] = x[y, c] + x[y, c]\n\
                schedule\ntwice: parallel y\n";
    let (model, x) = (Model::from_text(text).unwrap(), rows(1));
    let written = build(&model, &options(&Records::default()), &x);
    let rig = written.rig(&written.kernels[0], 1e-6).unwrap();
    let (steps, _) = rig.template(&Default::default()).unwrap();
    let records = records(&[(written.kernels[0].key.clone(), &steps.to_string())]);
    let tuned = build(&model, &options(&records), &x);
    assert_eq!(tuned.kernels[0].schedule.variants[0].steps, steps.steps);
    assert_eq!(tuned.kernels[0].schedule.steps, rig.default_schedule().steps);
    assert_eq!(tuned.run().unwrap(), [filled(&[1, DEPTH], |n| 2 * (n % 5))]);
}

#[test]
fn a_record_chooses_an_algorithm_if_it_is_on_offer() {
    let conv = with_ints(node("Conv", &["x", "w"], "y"), "pads", &[1; 4]);
    let weights = [("w", filled(&[32, 32, 3, 3], |n| n % 3))];
    let model = model(&[floats("x", &["1", "32", "16", "16"])], &weights, &[conv]);
    let x = filled(&[1, 32, 16, 16], |n| n % 5);
    let untuned = build(&model, &options(&Records::default()), &x);
    let (key, knob) = &untuned.algorithms[0];
    let with_option = |option| {
        let mut records = Records::default();
        let settings = [(knob.name.clone(), option)].into();
        records.overrule(key.clone(), &knob.name, choice("").map(|it| Choice { settings, ..it }));
        let build = build(&model, &options(&records), &x);
        let (got, want) = (build.run().unwrap(), untuned.run().unwrap());
        models::Tolerance::default().check("y", &got[0], &want[0]).unwrap();
        (build.algorithms[0].1.value, records.take_notices().len())
    };
    knob.options.iter().for_each(|&option| assert_eq!(with_option(option), (option, 0)));
    assert_eq!(with_option(99), (knob.default, 1));
}
