//! Downloads from the Hugging Face hub, into the cache that its other clients share.

use crate::error::Cause;
use crate::{Error, Result, onnx_file};
use hf_hub::Cache;
use hf_hub::api::sync::ApiBuilder;
use std::env;
use std::path::{Component, Path, PathBuf};

/// Fetches a model and the files that hold its weights, unless they are cached. Returns its path.
pub(crate) fn download(repository: &str, file: &str) -> Result<PathBuf> {
    let fetch = |file: &str| {
        let failed =
            |cause| Error::Download { repository: repository.into(), file: file.into(), cause };
        fetch(repository, file).map_err(failed)
    };
    let path = fetch(file)?;
    let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    for location in onnx_file::external_files(&path)? {
        fetch(&format!("{folder}{}", location.trim_start_matches("./")))?;
    }
    Ok(path)
}

fn fetch(repository: &str, file: &str) -> Result<PathBuf, Cause> {
    // The name becomes a path in the cache, and may come from inside a downloaded model.
    if !Path::new(file).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err("the path leaves the model's folder".into());
    }
    let home = Cache::from_env();
    let cache =
        variable("HF_HUB_CACHE").map_or_else(|| home.clone(), |path| Cache::new(path.into()));
    if let Some(path) = cache.model(repository.into()).get(file) {
        return Ok(path);
    }
    if is_on("HF_HUB_OFFLINE") {
        return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into());
    }
    let client = ApiBuilder::from_env()
        .with_cache_dir(cache.path().clone())
        .with_token(variable("HF_TOKEN").or_else(|| home.token()))
        .with_progress(!is_on("HF_HUB_DISABLE_PROGRESS_BARS"))
        .build()?;
    Ok(client.model(repository.into()).download(file)?)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}
