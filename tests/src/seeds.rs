//! Runs a property for a range of seeds.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{process, thread};

/// How many failures are shown before a run stops.
const MOST_FAILURES: usize = 8;

/// A case that takes this long hangs.
const PATIENCE: Duration = Duration::from_secs(300);

/// The seeds that `TILEWRIGHT_SEEDS` names, or else the first `count`. It is `END` or `FIRST..END`,
/// and an end such as `600s` gives as many as there is time for.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let text = std::env::var("TILEWRIGHT_SEEDS").unwrap_or(count.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("TILEWRIGHT_SEEDS is END or FIRST..END");
    let (end, seconds) = match end.strip_suffix('s') {
        Some(seconds) => (u64::MAX, number(seconds)),
        None => (number(end), u64::MAX),
    };
    let start = Instant::now();
    (number(first)..end).take_while(move |_| start.elapsed().as_secs() < seconds)
}

/// What `check` answers, or the message of its panic.
pub fn catch<T>(check: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|payload| {
        let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
        Err(literal.or(payload.downcast_ref::<String>().cloned()).unwrap_or_default())
    })
}

/// Checks `property` for each seed, and ends the process if it hangs.
///
/// # Panics
/// If it fails for any. Each failure is printed with its seed.
pub fn for_seeds(count: u64, property: impl Fn(u64) -> Result<(), String>) {
    let (started, watched) = mpsc::channel();
    thread::spawn(move || watch(&watched));
    let mut slowest = (Duration::ZERO, 0);
    let mut tried = 0;
    let fails = |&seed: &u64| {
        started.send(seed).expect("the watcher outlives the cases");
        let (start, outcome) = (Instant::now(), catch(|| property(seed)));
        (slowest, tried) = (slowest.max((start.elapsed(), seed)), tried + 1);
        outcome.inspect_err(|report| println!("seed {seed}: {report}\n")).is_err()
    };
    let failed: Vec<_> = seeds(count).filter(fails).take(MOST_FAILURES).collect();
    println!("{tried} seeds, of which {} was the slowest, at {:.1?}", slowest.1, slowest.0);
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}

fn watch(started: &mpsc::Receiver<u64>) {
    let mut current = 0;
    loop {
        match started.recv_timeout(PATIENCE) {
            Ok(seed) => current = seed,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                crate::report(&format!("seed {current} hangs"));
                process::abort();
            }
        }
    }
}
