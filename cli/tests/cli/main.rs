//! The command as its users meet it: arguments and files in; text, files and an exit status out.

mod bench;
mod compile;
mod errors;
mod files;
mod fixtures;
mod folders;
#[cfg(feature = "hub")]
mod hub;
mod kernels;
mod listings;
mod shell;
mod tuning;
#[cfg(unix)]
mod writing;
