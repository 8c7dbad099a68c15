//! The last word on the records. A schedule that wins alone can lose in its model, where its
//! neighbours decide what is in which cache. So each is timed there, and then the model as a whole.

use crate::Verdict;
use crate::desk::Done;
use crate::race::{Laps, Series};
use crate::session::{Session, counterpart};
use std::mem;
use std::ops::RangeInclusive;
use std::rc::Rc;
use tilewright::tuning::Build;

/// As times over the rival's: what a new record must come under, and an old one stay under.
const NEW: f64 = 0.995;
const OLD: f64 = 1.01;

/// The whole model is given the benefit of this much noise.
const WHOLE: f64 = 1.005;

/// With fewer, one noisy run could withdraw what a longer search has found.
const ROUNDS: RangeInclusive<usize> = 3..=41;

impl Session<'_> {
    /// `base` has the records from before the kernels were tuned.
    pub fn give_verdict(&self, base: &Rc<Build>, until: f64) -> Done {
        self.desk.announce("checking the whole model")?;
        let tuned = self.rebuilt(base)?;
        if !Rc::ptr_eq(&tuned, &self.untuned) {
            let halfway = (self.desk.now() + until - self.build_seconds) / 2.0;
            self.judge_kernels(base, &tuned, halfway)?;
        }
        let pruned = self.rebuilt(&tuned)?;
        drop(tuned);
        self.judge_whole(base, &pruned, until)
    }

    /// Leaves each kernel the schedule that is fastest in place: the default, the old or the new.
    fn judge_kernels(&self, base: &Rc<Build>, tuned: &Rc<Build>, until: f64) -> Done {
        let (plain, [old, new]) = self.race_untuned([base, tuned], ROUNDS, until)?;
        let field = [(&self.untuned, plain, OLD), (base, old, OLD), (tuned, new, NEW)];
        for kernel in tuned.kernels.iter().filter(|kernel| self.owns(kernel)) {
            let entries = field.iter().filter_map(|(build, laps, bound)| {
                let at = counterpart(build, kernel)?;
                Some((build, &build.kernels[at].schedule, laps.of(&[at]), bound))
            });
            let best = entries.reduce(|best, rival| {
                let (_, schedule, times, bound) = &rival;
                if *schedule != best.1 && times.ratio(&best.2) < **bound { rival } else { best }
            });
            let (build, ..) = best.expect("the tuned build has it");
            self.desk.record(&kernel.key, &kernel.label, build.records.choice(&kernel.key))?;
            // A record that was made for nearby sizes would otherwise go on overruling the default.
            let beaten = base.records.choices().filter(|_| Rc::ptr_eq(build, &self.untuned));
            for (record, _) in beaten.filter(|(record, _)| record.key.reaches(&kernel.key)) {
                self.desk.record(&record.key, &record.label, None)?;
            }
        }
        Ok(())
    }

    /// Falls back on the old records, or on none, unless the new ones hold up.
    fn judge_whole(&self, base: &Rc<Build>, tuned: &Rc<Build>, until: f64) -> Done {
        let are_right = [self.is_right(base)?, self.is_right(tuned)?];
        let (plain, [old, new]) = self.race_untuned([base, tuned], ROUNDS, until)?;
        let holds = |times: &Laps, rival: &Series, bound| times.total().ratio(rival) < bound;
        let fallback = if are_right[0] && !plain.total().beats(&old.total(), OLD - 1.0) {
            (base, &old)
        } else {
            (&self.untuned, &plain)
        };
        let is_fast = holds(&new, &fallback.1.total(), WHOLE) && holds(&new, &plain.total(), OLD);
        let (verdict, (chosen, times)) = match (are_right[1], is_fast) {
            (true, true) => (Verdict::Kept, (tuned, &new)),
            (true, false) => (Verdict::Slower, fallback),
            (false, _) => (Verdict::Different, fallback),
        };
        let kernels =
            tuned.kernels.iter().filter(|it| self.owns(it)).map(|it| (&it.key, &it.label));
        let algorithms = self.own_algorithms(tuned).map(|(key, knob)| (key, &knob.name));
        // Records that leave the code as it is untuned are stale, and go too.
        if verdict != Verdict::Kept || Rc::ptr_eq(chosen, &self.untuned) {
            for (key, label) in kernels.chain(algorithms) {
                self.desk.record(key, label, chosen.records.choice(key))?;
            }
        }
        self.conclude(verdict, &plain, chosen, times)
    }

    fn conclude(&self, verdict: Verdict, plain: &Laps, chosen: &Rc<Build>, times: &Laps) -> Done {
        let mut kernels = self.compare(plain, chosen, times);
        self.desk.amend(|outcome| {
            for new in &mut kernels {
                if let Some(old) = outcome.kernels.iter().find(|it| it.kernel.key == new.kernel.key)
                {
                    (new.candidates, new.best_alone) = (old.candidates, old.best_alone);
                }
            }
            if Rc::ptr_eq(chosen, &self.untuned) {
                outcome.algorithms.clear();
            }
            let first = mem::replace(&mut outcome.before, plain.total().median());
            // The machine's speed may have drifted since the history began.
            let drift = if first > 0.0 { outcome.before / first } else { 1.0 };
            outcome.history.iter_mut().for_each(|[_, seconds]| *seconds *= drift);
            outcome.after = outcome.before * times.total().ratio(&plain.total());
            outcome.history.push([self.desk.now(), outcome.after]);
            (outcome.verdict, outcome.kernels) = (verdict, kernels);
        })
    }
}
