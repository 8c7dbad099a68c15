//! Downloads from the Hugging Face hub, into the cache that its Python client also uses:
//! `models--OWNER--REPO/refs/main` holds a commit, and `snapshots/COMMIT` that commit's files.
//!
//! The `hf-hub` crate is not used because its small versions fail on mirrors that give a file's
//! commit only in answer to `HEAD`, and its latest brings an asynchronous stack with it.

use crate::error::{Cause, InFile};
use crate::staging::{self, write_whole};
use crate::{Error, Result, onnx_file};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const MOST_REDIRECTS: u32 = 5;

/// Fetches a model and the files that hold its weights, unless they are cached. Returns its path.
pub(crate) fn download(repository: &str, file: &str) -> Result<PathBuf> {
    let failed =
        |cause| Error::Download { repository: repository.into(), file: file.into(), cause };
    Repository::new(repository).and_then(|repository| repository.download(file)).map_err(failed)
}

struct Repository<'a> {
    name: &'a str,
    endpoint: String,
    token: Option<String>,
    cache: PathBuf,
}

impl<'a> Repository<'a> {
    fn new(name: &'a str) -> Result<Self, Cause> {
        let path = |name| variable(name).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home =
            path("HF_HOME").or_else(|| Some(caches?.join("huggingface"))).ok_or("set HF_HOME")?;
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = variable("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned());
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let cache = path("HF_HUB_CACHE").unwrap_or(home.join("hub"));
        Ok(Self {
            name,
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token
                .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            cache: cache.join(format!("models--{}", name.replace(['/', '\\'], "--"))),
        })
    }

    fn download(&self, model: &str) -> Result<PathBuf, Cause> {
        let reference = self.cache.join("refs/main");
        let cached = fs::read_to_string(&reference).ok();
        let absent = |_: &str, _: &Path| Err("it is not cached".into());
        if let Some(Ok(path)) = cached.map(|commit| self.gather(commit.trim(), model, absent)) {
            return Ok(path);
        }
        if is_on("HF_HUB_OFFLINE") {
            return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into());
        }
        let commit = self.latest_commit(model)?;
        let path = self.gather(&commit, model, |file, path| self.fetch(&commit, file, path))?;
        create_parent(&reference)?;
        write_whole(&[(reference, commit.into_bytes())])?;
        Ok(path)
    }

    /// Completes a snapshot's copy of the model and its weights, calling `obtain` for what it lacks.
    fn gather(
        &self,
        commit: &str,
        model: &str,
        obtain: impl Fn(&str, &Path) -> Result<(), Cause>,
    ) -> Result<PathBuf, Cause> {
        let place = |file: &str| -> Result<PathBuf, Cause> {
            // The name may come from inside a downloaded model.
            if !Path::new(file).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(format!("{file:?} leaves the model's folder").into());
            }
            let path = self.cache.join("snapshots").join(commit).join(file);
            if !path.is_file() {
                obtain(file, &path).map_err(|cause| {
                    if file == model { cause } else { format!("{file:?}: {cause}").into() }
                })?;
            }
            Ok(path)
        };
        let path = place(model)?;
        let folder = &model[..model.rfind('/').map_or(0, |slash| slash + 1)];
        for location in onnx_file::external_files(&path)? {
            place(&format!("{folder}{}", location.trim_start_matches("./")))?;
        }
        Ok(path)
    }

    /// The hub names the commit in its own answer, not in that of the store that it redirects to.
    /// So only the redirects of renamed repositories, which are relative, are followed.
    fn latest_commit(&self, file: &str) -> Result<String, Cause> {
        let mut address = self.address("main", file);
        for _ in 0..MOST_REDIRECTS {
            let response = self.request(Method::HEAD, &address, 0)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            let is_hash =
                |text: &&str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_hexdigit());
            match (header("x-repo-commit").filter(is_hash), header("location")) {
                (Some(commit), _) => return Ok(commit.into()),
                (None, Some(moved)) if moved.starts_with('/') => address = moved.into(),
                (None, _) => break,
            }
        }
        Err(format!("{} does not say which commit holds it", self.endpoint).into())
    }

    fn fetch(&self, commit: &str, file: &str, path: &Path) -> Result<(), Cause> {
        let body =
            self.request(Method::GET, &self.address(commit, file), MOST_REDIRECTS)?.into_body();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = match body.content_length() {
            Some(length) if !is_on("HF_HUB_DISABLE_PROGRESS_BARS") => ProgressBar::new(length),
            _ => ProgressBar::hidden(),
        };
        let bar = bar
            .with_style(style)
            .with_message(format!("{file:?}"))
            .with_finish(ProgressFinish::AndClear);

        create_parent(path)?;
        let staging = staging::folder_beside(path)?;
        let partial = staging.path().join("partial");
        let mut staged = fs::File::create(&partial)?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut staged)?;
        staged.sync_data()?;
        Ok(fs::rename(partial, path)?)
    }

    fn address(&self, revision: &str, file: &str) -> String {
        utf8_percent_encode(&format!("/{}/resolve/{revision}/{file}", self.name), ESCAPED)
            .to_string()
    }

    fn request(
        &self,
        method: Method,
        address: &str,
        redirects: u32,
    ) -> Result<Response<Body>, Cause> {
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let patience = Some(Duration::from_secs(seconds.unwrap_or(30u32).into()));
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .max_redirects(redirects)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(patience)
            .timeout_per_read(patience);
        let mut request =
            Request::builder().method(method).uri(format!("{}{address}", self.endpoint));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        config.build().new_agent().run(request.body(())?).map_err(|error| match error {
            ureq::Error::StatusCode(status @ (401 | 403 | 404)) => {
                format!("there is no such file, or it needs an HF_TOKEN (HTTP status {status})")
                    .into()
            }
            error => error.into(),
        })
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).in_file(path)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}
