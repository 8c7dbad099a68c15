//! `tilewright bench`: Tilewright's figures beside its peers'.

use crate::inputs::Inputs;
use crate::options::{Compilation, MODEL_HELP, one_of};
use crate::text::{cell, times};
use crate::{complain, exit_code, text};
use anyhow::{Result, anyhow};
use clap::builder::TypedValueParser;
use itertools::Itertools;
use models::Source;
use models::bench::{self, Ratios, Report, Row, Runtime, Summary, Varying, Workload};
use models::generate::Operator;
use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// The hidden subcommand that each runtime's process is started with.
pub const WORKER: &str = "bench-worker";

const BUDGET: Duration = Duration::from_secs(3);
const SWEEP_BUDGET: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[command(after_help = MODEL_HELP)]
pub struct Bench {
    /// The models to time; `sweep` stands for every operator family at several sizes
    #[arg(value_name = "MODEL", required = true, value_parser = selection)]
    models: Vec<Selection>,
    #[command(flatten)]
    inputs: Inputs,
    /// Give a named size another value from this range in each run
    #[arg(long, value_name = "NAME=LOW..HIGH", value_parser = varying, conflicts_with = "inputs")]
    vary: Option<Varying>,
    /// The runtimes to compare with, or none
    #[arg(long, value_name = "PEERS", value_delimiter = ',', value_parser = peer())]
    #[arg(default_values = Runtime::F32_PEERS.map(|peer| &*peer.to_string().leak()))]
    against: Vec<Option<Runtime>>,
    /// A Python environment with onnxruntime and openvino [default: $TILEWRIGHT_VENV, else python3's]
    #[arg(long, value_name = "DIR")]
    venv: Option<PathBuf>,
    /// How long each runtime runs each workload [default: 3, and 0.3 in the sweep]
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Print one JSON object in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub compilation: Compilation,
}

/// What one argument stands for: models, and the time that each gets by default.
#[derive(Clone)]
struct Selection {
    sources: Vec<Source>,
    budget: Duration,
}

fn selection(text: &str) -> models::Result<Selection> {
    Ok(match text {
        "sweep" => Selection {
            sources: Operator::sweep().map(Source::Operator).collect(),
            budget: SWEEP_BUDGET,
        },
        _ => Selection { sources: vec![text.parse()?], budget: BUDGET },
    })
}

fn peer() -> impl TypedValueParser<Value = Option<Runtime>> {
    let names = Runtime::PEERS.map(|peer| peer.to_string()).into_iter().chain(["none".into()]);
    one_of::<String>(&names.collect_vec()).map(|name| name.parse().ok())
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or(anyhow!("expected a number of seconds, such as 0.5"))
}

fn varying(text: &str) -> Result<Varying> {
    let parsed = text.rsplit_once('=').and_then(|(name, range)| {
        let (low, high) = range.split_once("..")?;
        Some(Varying { name: name.into(), range: low.parse().ok()?..=high.parse().ok()? })
    });
    let parsed = parsed.filter(|varying| !varying.range.is_empty());
    parsed.ok_or(anyhow!("expected NAME=LOW..HIGH, such as sequence=8..256"))
}

impl Bench {
    pub fn execute(self, program: &[OsString], out: &mut impl Write) -> Result<ExitCode> {
        let peers = self.against.iter().flatten().copied().unique().collect_vec();
        let venv = self.venv.clone().or_else(|| env::var_os("TILEWRIGHT_VENV").map(PathBuf::from));
        let worker = [program, &[WORKER.into()]].concat();
        let bench = bench::Bench::new(worker, self.compilation.options(), &peers, venv.as_deref());

        let (mut reports, mut all_opened) = (Vec::new(), true);
        for Selection { sources, budget } in &self.models {
            for source in sources {
                let measured = self.measure(&bench, source, self.seconds.unwrap_or(*budget));
                all_opened &= measured.is_ok();
                for report in measured.inspect_err(complain).unwrap_or_default() {
                    if !self.json {
                        print_report(out, &report)?;
                    }
                    reports.push(report);
                }
            }
        }
        let summary = Summary::new(&reports);
        if self.json {
            writeln!(out, "{:#}", serde_json::json!({ "workloads": reports, "summary": summary }))?;
        } else if reports.len() > 1 {
            print_summary(out, &reports, &summary)?;
        }
        let all_timed = reports.iter().all(|report| report.timing(Runtime::Tilewright).is_some());
        Ok(exit_code(all_opened && all_timed))
    }

    fn measure(
        &self,
        bench: &bench::Bench,
        source: &Source,
        budget: Duration,
    ) -> Result<Vec<Report>> {
        let subject = source.open()?;
        let options = self.compilation.options();
        if !options.records.is_empty() || options.target.is_gpu() {
            // The timed process is another, whose notices would be lost. And without the device, the
            // peers are not worth timing.
            subject.blame(subject.model.compile(&options))?;
        }
        let sizes = options.dims;
        let workloads = match &self.vary {
            Some(varying) => vec![Workload::varying(&subject, varying, &sizes)?],
            None => Workload::all(&subject, self.inputs.given(&subject)?, &sizes)?,
        };
        Ok(workloads
            .iter()
            .map(|workload| bench.measure(&subject, workload, budget))
            .try_collect()?)
    }
}

fn print_report(out: &mut impl Write, report: &Report) -> Result<()> {
    let shape = cell(report.inputs.first(), |(_, shape)| format!("{shape:?}"));
    let (name, threads) = (text::line(&report.workload), report.threads);
    writeln!(out, "{name} (first input: {shape}, threads: {threads})")?;
    let fastest = report.fastest_peer.and_then(|peer| report.timing(peer));
    let row = |&Row { runtime, timing, error, ref notes }: &Row| {
        [
            runtime.to_string(),
            cell(timing, |timing| text::milliseconds(timing.median)),
            cell(timing, |timing| format!("{:.1}%", 100.0 * timing.spread)),
            cell(timing.zip(fastest).map(|(own, fastest)| fastest.median / own.median), times),
            cell(timing, |timing| text::milliseconds(timing.first_result)),
            cell(timing.and_then(|timing| timing.peak_memory), |bytes| {
                (bytes / 1_000_000).to_string()
            }),
            cell(error, |error| format!("{:.1e}", error.largest)),
            cell(error, |error| format!("{:.1e}", error.l2)),
            notes.join("; "),
        ]
    };
    let header = [
        "runtime",
        "median ms",
        "spread",
        "speed",
        "first result ms",
        "peak MB",
        "max error",
        "L2 error",
        "",
    ];
    Ok(writeln!(out, "{}\n", text::table(header, 1..8, report.runtimes.iter().map(row)))?)
}

fn print_summary(out: &mut impl Write, reports: &[Report], summary: &Summary) -> Result<()> {
    let row = |report: &Report| {
        let median = |runtime: Option<Runtime>| {
            cell(runtime.and_then(|runtime| report.timing(runtime)), |timing| {
                text::milliseconds(timing.median)
            })
        };
        [
            report.workload.clone(),
            cell(report.fastest_peer, |peer| peer.to_string()),
            median(report.fastest_peer),
            median(Some(Runtime::Tilewright)),
            cell(report.ratio, times),
            cell(report.first_result_ratio, times),
            cell(report.memory_ratio, times),
        ]
    };
    let header =
        ["workload", "fastest peer", "peer ms", "tilewright ms", "speed", "first result", "memory"];
    writeln!(out, "{}\n", text::table(header, 2..7, reports.iter().map(row)))?;
    let lines = [
        ("speed against the fastest peer", &summary.ratio),
        ("ort's time to the first result over ours", &summary.first_result_ratio),
        ("ort's peak memory over ours", &summary.memory_ratio),
    ];
    for (title, ratios) in lines {
        if let &Some(Ratios { workloads, geometric_mean, minimum }) = ratios {
            let (mean, minimum, all) = (times(geometric_mean), times(minimum), reports.len());
            writeln!(
                out,
                "{title}: geometric mean {mean}, minimum {minimum} ({workloads} of {all} workloads)"
            )?;
        }
    }
    Ok(())
}
