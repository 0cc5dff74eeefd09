//! Asking the hub for files: redirects, retries, and downloads that go on where they broke off.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tinsmith_formats::Value;
use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::progress::{Progress, note};
use super::{Settings, checksum};
use crate::pretrained::CONFIG;

pub(super) const ATTEMPTS: u32 = 5;
const MAX_REDIRECTS: usize = 10;
/// The hub counts requests over five minutes, so it has no reason to ask for a longer pause.
const MAX_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub(super) struct Client {
    agent: Agent,
    pub settings: Settings,
    learned: Arc<Mutex<Learned>>,
}

/// What earlier answers mean for later requests.
#[derive(Debug, Default)]
struct Learned {
    /// When the server last asked for a pause, and for how long.
    pause: Option<(Instant, Duration)>,
    is_token_refused: bool,
}

/// What the hub says of a file.
pub(super) struct FileMetadata {
    pub commit: String,
    /// The SHA-256 of a large file, and Git's hash of a small one.
    pub etag: String,
    pub size: Option<u64>,
}

pub(super) enum Failure {
    /// Another attempt may succeed.
    Transient(String),
    /// The hub says that the commit has no such file. A 404 alone does not say so: any proxy may give one.
    NoSuchFile,
    /// The server's answer.
    Status(u16),
    Lasting(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let reason = match failure {
            Failure::Transient(reason) | Failure::Lasting(reason) => reason,
            Failure::NoSuchFile => "the hub has no such file".into(),
            Failure::Status(status @ (401 | 403)) => {
                format!("the hub answers {status}: check the name, and for a private or gated model, HF_TOKEN")
            }
            Failure::Status(status) => format!("the hub answers {status}"),
        };
        Self::new(ErrorKind::Io, "cannot download it", reason)
    }
}

fn transient(reason: impl Display) -> Failure {
    Failure::Transient(reason.to_string())
}

fn unwritable(error: io::Error) -> Failure {
    Failure::Lasting(format!("cannot write to the cache: {error}"))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The pause that an answer asks for: in seconds, as a date, or as the time until the hub's rate limit starts anew.
fn pause_asked(response: &Response<Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until = |text: &str| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let limit = || header(response, "ratelimit")?.split(';').find_map(|part| seconds(part.trim().strip_prefix("t=")?));
    let asked = header(response, "retry-after").and_then(|text| seconds(text).or_else(|| until(text)));
    asked.or_else(|| limit().filter(|_| response.status() == 429))
}

/// Whether what the server calls something can be the name of a file.
pub(super) fn is_hash(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The scheme, the host and the port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme_str()?, uri.authority()?))
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        #[allow(deprecated, reason = "the provider with post-quantum algorithms is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        let mut config = (Agent::config_builder().tls_config(tls.build()))
            .user_agent(concat!("tinsmith/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(settings.patience.min(Duration::from_secs(20))))
            .timeout_per_read(Some(settings.patience));
        // A proxy cannot reach this machine's own servers.
        if settings.endpoint.parse::<Uri>().is_ok_and(|uri| matches!(uri.host(), Some("localhost" | "127.0.0.1"))) {
            config = config.proxy(None);
        }
        Self { agent: config.build().new_agent(), settings, learned: Arc::default() }
    }

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits out what is left of a pause that the server has asked for.
    fn wait(&self) -> Result<(), Failure> {
        let left = self.learned().pause.map_or(Duration::ZERO, |(since, pause)| pause.saturating_sub(since.elapsed()));
        if left > MAX_PAUSE {
            return Err(Failure::Lasting(format!("the hub asks for a pause of {} s; try again then", left.as_secs())));
        }
        if left > Duration::from_secs(1) {
            note(format_args!("waiting {:.0} s, as the hub asks", left.as_secs_f32()));
        }
        thread::sleep(left);
        Ok(())
    }

    /// One `HEAD`, or a `GET` from a byte on. The token goes to the endpoint alone.
    fn send(&self, url: &str, from: Option<u64>) -> Result<Response<Body>, Failure> {
        let call = |token: Option<&String>| {
            let mut request = if from.is_some() { self.agent.get(url) } else { self.agent.head(url) };
            request = request.header("Accept-Encoding", "identity");
            if let Some(token) = token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if let Some(from @ 1..) = from {
                request = request.header("Range", format!("bytes={from}-"));
            }
            request.call().map_err(transient)
        };
        self.wait()?;
        let sends_token = origin(url) == origin(&self.settings.endpoint) && !self.learned().is_token_refused;
        let token = self.settings.token.as_ref().filter(|_| sends_token);
        let mut response = call(token)?;
        // The hub refuses a token that has expired even for a model that needs none.
        if response.status() == 401 && token.is_some() {
            response = call(None)?;
            if response.status().as_u16() < 400 {
                note("the hub refuses the token, which may have expired; going on without it");
                self.learned().is_token_refused = true;
            }
        }
        if let Some(pause) = pause_asked(&response).filter(|_| response.status().as_u16() >= 400) {
            self.learned().pause = Some((Instant::now(), pause));
        }
        Ok(response)
    }

    /// Follows redirects until a response succeeds or `is_enough`.
    fn ask(
        &self,
        url: &str,
        from: Option<u64>,
        mut is_enough: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(&url, from)?;
            let (status, is_enough) = (response.status().as_u16(), is_enough(&response));
            url = match (status, header(&response, "location")) {
                (200..300, _) => return Ok(response),
                (300..400, _) if is_enough => return Ok(response),
                (300..400, Some(path)) if path.starts_with('/') => origin(&url).unwrap_or_default() + path,
                (300..400, Some(next)) if next.starts_with("https://") || url.starts_with("http://") => next.into(),
                (404, _) if header(&response, "x-error-code") == Some("EntryNotFound") => {
                    return Err(Failure::NoSuchFile);
                }
                (408 | 429 | 500.., _) => return Err(transient(format_args!("the hub answers {status}"))),
                _ => return Err(Failure::Status(status)),
            };
        }
        Err(Failure::Lasting("there are too many redirects".into()))
    }

    /// Runs `attempt` until it has had so many passing failures.
    fn retry<T>(&self, attempts: u32, mut attempt: impl FnMut(&mut u32) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut failures = 0;
        loop {
            match attempt(&mut failures) {
                Err(Failure::Transient(reason)) if failures + 1 < attempts => {
                    note(format_args!("{reason}; trying again"))
                }
                outcome => return outcome,
            }
            thread::sleep(self.settings.pause * (1 << failures));
            failures += 1;
        }
    }

    pub fn url(&self, model: &str, revision: &str, file: &str) -> String {
        format!("{}/{model}/resolve/{revision}/{file}", self.settings.endpoint)
    }

    /// The commit that `main` is at.
    pub fn latest(&self, model: &str, attempts: u32) -> Result<String, Failure> {
        self.retry(attempts, |_| Ok(self.head(&self.url(model, "main", CONFIG))?.commit))
    }

    /// What the hub says of a commit's file, or `None` if it is certain that there is none.
    pub fn list(&self, model: &str, commit: &str, file: &str) -> Result<Option<FileMetadata>, Failure> {
        self.retry(ATTEMPTS, |_| match self.head(&self.url(model, commit, file)) {
            Ok(listing) if listing.commit == commit => Ok(Some(listing)),
            Ok(listing) => Err(transient(format_args!("the server answers for the commit {}", listing.commit))),
            Err(Failure::NoSuchFile) => Ok(None),
            // Some mirrors say no more than this of a file that is absent.
            Err(Failure::Status(404)) => match self.files(model, commit) {
                Some(files) if files.iter().all(|other| other != file) => Ok(None),
                Some(_) => Err(transient("the server answers 404 for a file that the model has")),
                None => Err(transient("the server answers 404, and does not say which files the model has")),
            },
            Err(failure) => Err(failure),
        })
    }

    fn head(&self, url: &str) -> Result<FileMetadata, Failure> {
        let mut commit = None;
        // A large file is described by the redirect to where it is kept.
        let response = self.ask(url, None, |response| {
            commit = commit.take().or_else(|| header(response, "x-repo-commit").map(str::to_owned));
            header(response, "x-linked-etag").is_some() && header(response, "x-linked-size").is_some()
        })?;
        let either = |linked, own| header(&response, linked).or_else(|| header(&response, own));
        let etag = either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let size = either("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        match (commit, etag) {
            (Some(commit), Some(etag)) if is_hash(&commit) && is_hash(etag) => {
                Ok(FileMetadata { commit, etag: etag.into(), size })
            }
            _ => Err(transient("the answer names no commit or no ETag, so it is not a hub's; check HF_ENDPOINT")),
        }
    }

    /// The names of all of a commit's files, if the server tells them.
    fn files(&self, model: &str, commit: &str) -> Option<Vec<String>> {
        let url = format!("{}/api/models/{model}/revision/{commit}", self.settings.endpoint);
        let body = self.ask(&url, Some(0), |_| false).ok()?.into_body().read_to_vec().ok()?;
        let about: Value = serde_json::from_slice(&body).ok()?;
        let names = about["siblings"].as_array()?.iter().map(|file| file["rfilename"].as_str().map(str::to_owned));
        let names: Vec<_> = names.collect::<Option<_>>()?;
        (about["sha"] == commit && names.iter().any(|name| name == CONFIG)).then_some(names)
    }

    /// Makes `file` the whole of what is listed. What it holds already is kept only if a checksum will vouch for it.
    pub fn download(&self, url: &str, listing: &FileMetadata, file: &mut File, label: &str) -> Result<(), Failure> {
        let has_checksum = checksum::is_checksum(&listing.etag);
        if !has_checksum {
            file.set_len(0).map_err(unwritable)?;
        }
        let mut furthest = 0;
        self.retry(ATTEMPTS, |failures| {
            let outcome = self.receive(url, listing.size, file, label);
            let length = file.metadata().map_err(unwritable)?.len();
            if outcome.is_err() && length > furthest {
                (furthest, *failures) = (length, 0);
            }
            outcome?;
            if has_checksum && !checksum::matches(file, &listing.etag).map_err(unwritable)? {
                file.set_len(0).map_err(unwritable)?;
                return Err(transient("its checksum is not the one that the hub lists"));
            }
            Ok(())
        })
    }

    fn receive(&self, url: &str, size: Option<u64>, file: &mut File, label: &str) -> Result<(), Failure> {
        let mut length = file.metadata().map_err(unwritable)?.len();
        if size.is_none_or(|size| length >= size) {
            length = 0;
        }
        let response = self.ask(url, Some(length), |_| false).map_err(|failure| match failure {
            Failure::NoSuchFile | Failure::Status(404) => {
                transient("the server answers 404 for a file that it has listed")
            }
            failure => failure,
        })?;
        if response.status() != 206 {
            length = 0;
        } else if !header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {length}-")))
        {
            file.set_len(0).map_err(unwritable)?;
            return Err(transient("the server sent the wrong part"));
        }
        file.set_len(length).and_then(|()| file.seek(io::SeekFrom::End(0))).map_err(unwritable)?;
        let (mut body, mut bytes) = (response.into_body().into_reader(), vec![0; 1 << 18]);
        let mut progress = Progress::new(label, size);
        loop {
            let count = body.read(&mut bytes).map_err(|error| transient(format_args!("it broke off: {error}")))?;
            length += count as u64;
            match size {
                Some(size) if length > size || (count == 0 && length < size) => {
                    return Err(transient(format_args!("it does not have the {size} bytes that the hub lists")));
                }
                _ if count == 0 => return Ok(()),
                _ => file.write_all(&bytes[..count]).map_err(unwritable)?,
            }
            progress.show(length);
        }
    }
}
