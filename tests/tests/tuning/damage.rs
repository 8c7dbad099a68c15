//! A damaged file of records changes no result. What cannot be used of it is skipped.

use crate::*;
use itertools::Itertools;
use rand::prelude::*;
use tilewright_tests::{catch, for_seeds};

const NUMBERS: [&str; 10] =
    ["0", "1", "2", "7", "40", "-1", "4096", "9223372036854775807", "1e400", "null"];
const STRAYS: [&str; 8] = ["\n", "\\n", "\"", "{", "]", ",", "\u{feff}", "\0"];

const SCHEDULES: [&str; 4] = [
    "out: split i1 by 16 into a b; out: reorder a i0 r0 b; out: vectorize b; out: pack right; \
     out: prefetch a by 32",
    "out: divide i0 among 2 by 4 to 16 into a b; out: split b by 4 into c d; out: unroll d; \
     out: parallel a; out: reorder a i1 c r0 d; out: pack left at out a",
    "out: fuse i0 i1 into a; out: split r0 by 8 into b c; out: vectorize c; out: peel b",
    "out: split i1 by 8 into a b; out: parallel i0; out: spread a among 2; out: vectorize b",
];

/// Words and single symbols. The `n` of an escaped newline is no part of a word.
fn pieces(text: &str) -> Vec<String> {
    let class = |c: &char| if c.is_alphanumeric() { 0 } else { u32::from(*c) };
    let text = text.replace("\\n", "\t");
    let words = text.chars().chunk_by(class);
    words.into_iter().map(|(_, piece)| piece.collect::<String>().replace('\t', "\\n")).collect()
}

fn mutate(pieces: &mut Vec<String>, rng: &mut StdRng) {
    let words = pieces.iter().positions(|it| it.starts_with(char::is_alphanumeric)).collect_vec();
    let [at, other] = [(); 2].map(|()| *words.choose(rng).unwrap());
    match rng.random_range(0..10) {
        0 => drop(pieces.remove(at)),
        1 => pieces.insert(at, STRAYS.choose(rng).unwrap().to_string()),
        _ if pieces[at].starts_with(char::is_numeric) => {
            pieces[at] = NUMBERS.choose(rng).unwrap().to_string()
        }
        _ => pieces[at] = pieces[other].clone(),
    }
}

#[test]
fn damaged_records_change_no_result() {
    let line = |(count, schedule)| records(&[(key(count), schedule)]).to_string();
    let lines = [1, 12].into_iter().cartesian_product(SCHEDULES).map(line).collect_vec();
    for_seeds(300, |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut pieces = pieces(&lines.sample(rng, 2).join(""));
        (0..rng.random_range(1..4)).for_each(|_| mutate(&mut pieces, rng));
        let text = pieces.concat();
        let check = || {
            assert_computes_the_product(&options(&Records::parse(&text)), &[0, 1, 12, 17]);
            Ok(())
        };
        catch(check).map_err(|fault| format!("{fault}\n{text}"))
    });
}
