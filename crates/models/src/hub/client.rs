//! Asking the hub for files: redirects, retries, and downloads that go on where they broke off.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::Settings;
use super::progress::{Progress, note};

pub(super) const ATTEMPTS: u32 = 5;
const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Debug)]
pub(super) struct Client {
    agent: Agent,
    pub settings: Settings,
}

/// What the hub says of a file.
pub(super) struct Listing {
    pub commit: Option<String>,
    /// The SHA-256 of a large file, and Git's hash of a small one.
    pub etag: Option<String>,
    pub size: Option<u64>,
}

pub(super) enum Failure {
    /// Another attempt may succeed.
    Passing(String),
    /// The server's answer.
    Status(u16),
    Lasting(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let reason = match failure {
            Failure::Passing(reason) | Failure::Lasting(reason) => reason,
            Failure::Status(status @ (401 | 403)) => {
                format!("the hub answers {status}: check the name, and for a private or gated model, HF_TOKEN")
            }
            Failure::Status(status) => format!("the hub answers {status}"),
        };
        Self::new(ErrorKind::Io, "cannot download it", reason)
    }
}

fn passing(reason: impl Display) -> Failure {
    Failure::Passing(reason.to_string())
}

fn unwritable(error: io::Error) -> Failure {
    Failure::Lasting(format!("cannot write to the cache: {error}"))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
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
        Self { agent: config.build().new_agent(), settings }
    }

    /// Follows redirects until a response succeeds or `is_enough`. The token goes to the endpoint alone.
    fn ask(
        &self,
        url: &str,
        from: Option<u64>,
        mut is_enough: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let mut request = if from.is_some() { self.agent.get(&url) } else { self.agent.head(&url) };
            request = request.header("Accept-Encoding", "identity");
            if let Some(token) =
                self.settings.token.as_ref().filter(|_| origin(&url) == origin(&self.settings.endpoint))
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if let Some(from @ 1..) = from {
                request = request.header("Range", format!("bytes={from}-"));
            }
            let response = request.call().map_err(passing)?;
            let (status, is_enough) = (response.status().as_u16(), is_enough(&response));
            url = match (status, header(&response, "location")) {
                (200..300, _) => return Ok(response),
                (300..400, _) if is_enough => return Ok(response),
                (300..400, Some(path)) if path.starts_with('/') => origin(&url).unwrap_or_default() + path,
                (300..400, Some(next)) if next.starts_with("https://") || url.starts_with("http://") => next.into(),
                (408 | 429 | 500.., _) => return Err(passing(format_args!("the hub answers {status}"))),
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
                Err(Failure::Passing(reason)) if failures + 1 < attempts => {
                    note(format_args!("{reason}; trying again"))
                }
                outcome => return outcome,
            }
            thread::sleep(self.settings.pause * (1 << failures));
            failures += 1;
        }
    }

    pub fn list(&self, url: &str, attempts: u32) -> Result<Listing, Failure> {
        self.retry(attempts, |_| {
            let mut commit = None;
            // A large file is described by the redirect to where it is kept.
            let response = self.ask(url, None, |response| {
                commit = commit.take().or_else(|| header(response, "x-repo-commit").map(str::to_owned));
                header(response, "x-linked-etag").is_some() && header(response, "x-linked-size").is_some()
            })?;
            let either = |linked, own| header(&response, linked).or_else(|| header(&response, own));
            let etag =
                either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"').into());
            Ok(Listing {
                commit,
                etag,
                size: either("x-linked-size", "content-length").and_then(|size| size.parse().ok()),
            })
        })
    }

    /// Makes `file` the whole of what is listed. What it holds already is kept only if a checksum will vouch for it.
    pub fn download(&self, url: &str, listing: &Listing, file: &mut File, label: &str) -> Result<(), Failure> {
        let checksum = listing.etag.as_deref().filter(|etag| etag.len() == 64);
        if checksum.is_none() {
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
            if let Some(expected) = checksum
                && !sha256(file).map_err(unwritable)?.eq_ignore_ascii_case(expected)
            {
                file.set_len(0).map_err(unwritable)?;
                return Err(passing("its SHA-256 is not the one that the hub lists"));
            }
            Ok(())
        })
    }

    fn receive(&self, url: &str, size: Option<u64>, file: &mut File, label: &str) -> Result<(), Failure> {
        let mut length = file.metadata().map_err(unwritable)?.len();
        if size.is_none_or(|size| length >= size) {
            length = 0;
        }
        let response = self.ask(url, Some(length), |_| false)?;
        if response.status() != 206 {
            length = 0;
        } else if !header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {length}-")))
        {
            file.set_len(0).map_err(unwritable)?;
            return Err(passing("the server sent the wrong part"));
        }
        file.set_len(length).and_then(|()| file.seek(io::SeekFrom::End(0))).map_err(unwritable)?;
        let (mut body, mut bytes) = (response.into_body().into_reader(), vec![0; 1 << 18]);
        let mut progress = Progress::new(label, size);
        loop {
            let count = body.read(&mut bytes).map_err(|error| passing(format_args!("it broke off: {error}")))?;
            length += count as u64;
            match size {
                Some(size) if length > size || (count == 0 && length < size) => {
                    return Err(passing(format_args!("it does not have the {size} bytes that the hub lists")));
                }
                _ if count == 0 => return Ok(()),
                _ => file.write_all(&bytes[..count]).map_err(unwritable)?,
            }
            progress.show(length);
        }
    }
}

pub(super) fn sha256(file: &mut (impl Read + Seek)) -> io::Result<String> {
    let (mut hash, mut bytes) = (Sha256::new(), vec![0; 1 << 18]);
    file.rewind()?;
    while let count @ 1.. = file.read(&mut bytes)? {
        hash.update(&bytes[..count]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
