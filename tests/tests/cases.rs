//! Runs every folder of `cases/regression` on every target.

use models::TestFolder;
use std::error::Error;
use std::path::Path;
use tilewright::{Model, Options, Target};
use tilewright_tests::{catch, native_targets};

fn check(folder: &TestFolder, target: Target) -> Result<(), Box<dyn Error>> {
    let compiled =
        Model::load(folder.model())?.compile(&Options { target, ..Options::default() })?;
    let data_sets = folder.data_sets()?;
    assert!(!data_sets.is_empty(), "the folder has no data");
    for data_set in data_sets {
        let results = compiled.run(&data_set.inputs(compiled.inputs())?.views())?;
        folder.tolerance()?.check_all(&results, &data_set.outputs(compiled.outputs())?)?;
    }
    Ok(())
}

#[test]
fn every_regression_case_passes_on_every_target() {
    let folders =
        TestFolder::all_at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("cases/regression"));
    let mut failures = Vec::new();
    for folder in folders.unwrap() {
        for target in native_targets().chain([Target::Interpreter]) {
            let outcome = catch(|| check(&folder, target).map_err(|error| error.to_string()));
            failures
                .extend(outcome.err().map(|why| format!("{} on {target}: {why}", folder.name())));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
