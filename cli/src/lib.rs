//! The `tilewright` command: a thin front for the library. Results go to standard output, and the
//! exit status is 0 when done, 1 on failure and 2 on wrong usage.

mod bench;
mod compile;
mod inputs;
mod inspect;
mod known_failures;
mod model;
mod options;
mod outcome;
mod page;
mod profile;
mod run;
mod test;
mod text;
mod trace;
mod tune;

use anyhow::Result;
use clap::Parser;
use options::Compilation;
use std::ffi::OsString;
use std::io::{self, Write};
use std::iter;
use std::process::ExitCode;
use tilewright::records::Notice;

/// More notices than this are only counted.
const MOST_NOTICES: usize = 8;

/// Compiles ONNX models to machine code, and runs, checks and times them.
#[derive(Parser)]
#[command(name = "tilewright", version, after_help = options::MODEL_HELP)]
enum Command {
    /// Run a model once
    Run(run::Run),
    /// Check models against the expected outputs in ONNX test folders
    Test(test::Test),
    /// Time models beside other runtimes
    Bench(bench::Bench),
    /// Print a model at one stage of its compilation
    Inspect(inspect::Inspect),
    /// Time each kernel of a model
    Profile(profile::Profile),
    /// Search for faster schedules by measuring them
    Tune(tune::Tune),
    /// Write a model as an object file or as C, with a header
    Compile(compile::Compile),
    /// Serve one runtime to `bench`
    #[command(name = bench::WORKER, hide = true)]
    Worker,
}

impl Command {
    /// The options of a command that only reads its records.
    fn compilation(&mut self) -> Option<&mut Compilation> {
        match self {
            Self::Run(command) => Some(&mut command.compilation),
            Self::Test(command) => Some(&mut command.compilation),
            Self::Bench(command) => Some(&mut command.compilation),
            Self::Inspect(command) => Some(&mut command.compilation),
            Self::Profile(command) => Some(&mut command.compilation),
            Self::Compile(command) => Some(&mut command.compilation),
            Self::Tune(_) | Self::Worker => None,
        }
    }

    fn execute(mut self, program: &[OsString], out: &mut impl Write) -> Result<ExitCode> {
        let records = self.compilation().map(Compilation::read_records).transpose()?;
        let outcome = match self {
            Self::Run(command) => command.execute(out),
            Self::Test(command) => command.execute(out),
            Self::Bench(command) => command.execute(program, out),
            Self::Inspect(command) => command.execute(out),
            Self::Profile(command) => command.execute(out),
            Self::Tune(command) => command.execute(out),
            Self::Compile(command) => command.execute(out),
            Self::Worker => models::bench::serve().map(|()| ExitCode::SUCCESS).map_err(Into::into),
        };
        notify(&records.unwrap_or_default().take_notices());
        outcome
    }
}

/// Does what `arguments` ask. `program` is a command line that starts this command in a new process.
/// Wrong usage and a request for help end the process.
pub fn main(program: &[OsString], arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let command = Command::parse_from(iter::once("tilewright".into()).chain(arguments));
    command.execute(program, &mut io::stdout()).unwrap_or_else(|error| {
        // A reader such as `head` has had all that it wanted, and needs no message.
        if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
            complain(&error);
        }
        ExitCode::FAILURE
    })
}

fn complain(error: &anyhow::Error) {
    // If standard error is closed too, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "error: {}", text::lines(error));
}

fn notify(notices: &[Notice]) {
    let shown = notices.iter().take(MOST_NOTICES).map(text::line);
    let others = notices.len().checked_sub(MOST_NOTICES).filter(|&count| count > 0);
    for line in shown.chain(others.map(|count| format!("skipped {count} more"))) {
        let _ = writeln!(io::stderr(), "note: {line}");
    }
}

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
