//! The list of test cases that are expected to fail: a name and a reason on each line.

use anyhow::{Result, anyhow, bail};
use std::collections::BTreeSet;
use std::path::Path;

/// The names in the list. Blank lines and lines that start with `#` are skipped.
pub fn read(path: &Path) -> Result<BTreeSet<String>> {
    let file = path.display();
    let text = std::fs::read_to_string(path).map_err(|cause| anyhow!("{file}: {cause}"))?;
    let mut names = BTreeSet::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((name, _reason)) = line.split_once(char::is_whitespace) else {
            bail!("{file}:{number}: `{line}` needs a reason after its name");
        };
        // With the colon allowed, a line of `tilewright test`'s own output is a valid entry.
        names.insert(name.trim_end_matches(':').to_owned());
    }
    Ok(names)
}
