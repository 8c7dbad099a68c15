//! `tilewright tune`: searches for faster schedules, and says what they gain.

use crate::inputs::Inputs;
use crate::model::Named;
use crate::options::{Compilation, MODEL_HELP};
use crate::outcome::{changed_algorithms, summary};
use crate::{notify, page, text};
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use models::Peaks;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use tuner::{KernelReport, Outcome, Progress, Shard, Tuning};

#[derive(clap::Args)]
#[command(after_help = MODEL_HELP)]
pub struct Tune {
    #[command(flatten)]
    model: Named,
    #[command(flatten)]
    inputs: Inputs,
    /// How long to take in all, such as 5s or 2m
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = budget)]
    budget: Duration,
    /// Start from random schedules, and not from the default ones or the records
    #[arg(long)]
    from_scratch: bool,
    /// Do the I-th of N parts of the work, counting from 1
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    /// Also write a page with charts and each kernel's schedule
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    compilation: Compilation,
}

fn budget(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let budget = seconds.or_else(|| humantime::parse_duration(text).ok());
    budget.filter(|budget| !budget.is_zero()).ok_or("expected a time, such as 500ms, 5s or 2m")
}

impl Tune {
    pub fn execute(self, out: &mut impl Write) -> Result<ExitCode> {
        let (start, options) = (Instant::now(), self.compilation.options());
        let subject = self.model.open()?;
        let inputs = self.inputs.or_sample(&subject, &options)?;
        let tuning = Tuning {
            budget: self.budget.saturating_sub(start.elapsed()),
            file: self.compilation.records_file().map(PathBuf::from),
            from_scratch: self.from_scratch,
            shard: self.shard,
        };
        let bar = progress_bar(tuning.budget);
        let report = tuner::tune(&subject.model, &options, &inputs.views(), &tuning, |progress| {
            show(&bar, progress);
            ControlFlow::Continue(())
        });
        bar.finish_and_clear();
        let report = match report {
            Err(tuner::Error::Model(error)) => subject.blame(Err(error))?,
            report => report?,
        };

        notify(&report.notices);
        if report.outcomes.is_empty() {
            bail!("the budget ran out before the model had been compiled and timed");
        }
        report.outcomes.iter().try_for_each(|outcome| print_outcome(out, outcome))?;
        let (count, seconds) = (report.candidates(), report.seconds);
        let rate = count as f64 / seconds;
        writeln!(out, "measured {count} candidates in {seconds:.1} s, {rate:.0} a second")?;
        if tuning.file.is_none() && !report.records.is_empty() {
            writeln!(out, "nothing was saved: add --records FILE to keep what is found")?;
        }
        if let Some(path) = &self.html {
            let page = page::of_tuning(&subject.name, Peaks::measure(&options)?, &report);
            models::write_file(path, page.into())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// It draws itself only on a terminal.
fn progress_bar(budget: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>3} [{bar:24}] {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(budget.as_millis() as u64).with_style(style)
}

fn show(bar: &ProgressBar, Progress { seconds, candidates, gain, activity }: &Progress) {
    let gain = text::cell(*gain, text::times);
    bar.set_message(format!("{gain}  {candidates} candidates  {}", text::line(activity)));
    bar.set_position((seconds * 1e3) as u64);
}

fn print_outcome(out: &mut impl Write, outcome: &Outcome) -> Result<()> {
    let row = |KernelReport { kernel, before, after, candidates, best_alone }: &KernelReport| {
        [
            text::cell(*before, text::milliseconds),
            text::milliseconds(*after),
            text::cell(before.map(|before| before / after), text::times),
            text::rate(kernel.flops, *after),
            candidates.to_string(),
            text::cell(*best_alone, text::times),
            kernel.name.clone(),
            kernel.label.clone(),
        ]
    };
    let header =
        ["ms before", "ms after", "gain", "GFLOP/s", "candidates", "best alone", "kernel", "label"];
    let kernels = outcome.kernels.iter().sorted_by(|a, b| b.after.total_cmp(&a.after));
    writeln!(out, "{}", text::table(header, 0..6, kernels.map(row)))?;
    for line in changed_algorithms(outcome).chain([summary(outcome)]) {
        writeln!(out, "{}", text::line(&line))?;
    }
    Ok(writeln!(out)?)
}
