//! Fetching a data set's files.

use std::io::Write;
use std::panic::Location;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use sha2::{Digest, Sha256};
use tinsmith_formats::write_atomically;
use tinsmith_tensor::{Error, ErrorKind, Result};

/// Plain HTTP is enough, and spares every build a TLS library: a file is kept only if it has the SHA-256 below.
const MNIST_URL: &str = "http://storage.googleapis.com/cvdf-datasets/mnist";

const MNIST: &[Expected] = &[
    Expected {
        name: "train-images-idx3-ubyte.gz",
        bytes: 9_912_422,
        sha256: "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    },
    Expected {
        name: "train-labels-idx1-ubyte.gz",
        bytes: 28_881,
        sha256: "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    },
    Expected {
        name: "t10k-images-idx3-ubyte.gz",
        bytes: 1_648_877,
        sha256: "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    },
    Expected {
        name: "t10k-labels-idx1-ubyte.gz",
        bytes: 4_542,
        sha256: "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
];

#[derive(Debug)]
struct Expected {
    name: &'static str,
    bytes: u64,
    sha256: &'static str,
}

/// Fetches a data set into a folder. Each file is checked against its SHA-256, appears whole or not at all, and is
/// not fetched again.
#[derive(Debug)]
#[must_use]
pub struct Download {
    name: &'static str,
    files: &'static [Expected],
    url: String,
    folder: Option<PathBuf>,
}

impl Download {
    /// MNIST, 11 MB, for [`mnist`](crate::datasets::mnist) to read.
    pub fn mnist() -> Self {
        Self { name: "mnist", files: MNIST, url: MNIST_URL.into(), folder: None }
    }

    /// Fetches from another `http://` address, under which the files have their usual names.
    pub fn mirror(self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self }
    }

    /// Where to keep the files. By default, a folder in `$XDG_CACHE_HOME/tinsmith` or else `~/.cache/tinsmith`.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Fetches the files that are missing or damaged, and returns their folder.
    #[track_caller]
    pub fn run(self) -> Result<PathBuf> {
        let here = Location::caller();
        let Some(folder) = self.folder.clone().or_else(|| Some(cache()?.join("tinsmith").join(self.name))) else {
            return Err(Error::new(ErrorKind::Io, "download", "there is no home folder: name a folder for the files"));
        };
        for file in self.files {
            let path = folder.join(file.name);
            if !fs::read(&path).is_ok_and(|bytes| sha256(&bytes) == file.sha256) {
                let url = format!("{}/{}", self.url.trim_end_matches('/'), file.name);
                let bytes = fetch(&url, file).map_err(|error| error.within(&url).at(here))?;
                if let Err(error) = fs::create_dir_all(&folder) {
                    return Err(Error::new(ErrorKind::Io, path.display(), format!("cannot write it: {error}")));
                }
                write_atomically(&path, |file| file.write_all(&bytes))?;
            }
        }
        Ok(folder)
    }
}

fn cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(".cache")))
}

fn fetch(url: &str, file: &Expected) -> Result<Vec<u8>> {
    let Some(address) = url.strip_prefix("http://") else {
        let reason = "the address must start with http://; a checksum, not TLS, protects the files";
        return Err(Error::new(ErrorKind::Argument, "cannot download it", reason));
    };
    let mut config = (ureq::Agent::config_builder().timeout_connect(Some(Duration::from_secs(20))))
        .timeout_recv_response(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(900)));
    // A proxy cannot reach this machine's own servers.
    if matches!(address.split([':', '/']).next(), Some("localhost" | "127.0.0.1")) {
        config = config.proxy(None);
    }
    let response = config.build().new_agent().get(url).call();
    let bytes =
        response.and_then(|response| response.into_body().into_with_config().limit(file.bytes + 1).read_to_vec());
    let bytes = bytes.map_err(|error| Error::new(ErrorKind::Io, "cannot download it", error))?;
    match sha256(&bytes) {
        found if found == file.sha256 => Ok(bytes),
        found => Err(Error::new(ErrorKind::Data, "wrong checksum", format!("SHA-256 {found}, not {}", file.sha256))),
    }
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::path::Path;
    use std::thread;

    use super::*;

    /// The digest is FIPS 180's example.
    const ABC: &[Expected] = &[Expected {
        name: "abc",
        bytes: 3,
        sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    }];

    /// Downloads from a local server that gives this one response.
    fn download(folder: &Path, status: u32, length: usize, body: &'static str) -> Result<PathBuf> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/set/", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let response = format!("HTTP/1.1 {status} Status\r\nContent-Length: {length}\r\n\r\n{body}");
            stream.write_all(response.as_bytes()).unwrap();
            assert_eq!(request[0], "GET /set/abc HTTP/1.1");
        });
        let result = Download { name: "abc", files: ABC, url, folder: Some(folder.into()) }.run();
        server.join().unwrap();
        result
    }

    #[test]
    fn a_file_is_fetched_once_and_again_if_it_is_damaged() -> Result<()> {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("new");
        assert_eq!(download(&folder, 200, 3, "abc")?, folder);
        Download { name: "abc", files: ABC, url: "no address".into(), folder: Some(folder.clone()) }.run()?;
        fs::write(folder.join("abc"), "ab").unwrap();
        download(&folder, 200, 3, "abc")?;
        assert_eq!(fs::read(folder.join("abc")).unwrap(), b"abc");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        Ok(())
    }

    #[test]
    fn a_bad_response_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let responses = [
            (200, 3, "abd", "wrong checksum"),
            (200, 3, "ab", "cannot download it"),
            (200, 9, "abcabcabc", "cannot download it"),
            (404, 0, "", "404"),
        ];
        for (status, length, body, cause) in responses {
            let error = download(folder.path(), status, length, body).unwrap_err();
            assert!(error.message().split_once("/set/abc: ").unwrap().1.contains(cause), "{error}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        }
    }
}
