//! Against a server of our own, which misbehaves as it is told.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Cursor};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::*;

const BODY: &str = "0123456789";
const WEIGHTS: &str = "model.safetensors";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Status(u16),
    Cut,
    Stall,
    Corrupt,
    IgnoreRange,
}

#[derive(Default)]
struct State {
    /// For the next downloads.
    faults: VecDeque<Fault>,
    requests: Vec<String>,
    /// Where the weights are kept, if not here.
    elsewhere: Option<String>,
    down: bool,
}

struct Server {
    url: String,
    state: Arc<Mutex<State>>,
    home: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), state.clone());
        thread::spawn(move || {
            // A stalled connection stays open for as long as it is kept here.
            let _stalled: Vec<_> = listener.incoming().filter_map(|stream| answer(stream.unwrap(), &shared)).collect();
        });
        Self { url, state, home: tempfile::tempdir().unwrap() }
    }

    fn open(&self, name: &str, offline: bool) -> Result<Repository> {
        let variables = |variable: &str| match variable {
            "HF_HOME" => Some(self.home.path().display().to_string()),
            "HF_ENDPOINT" => Some(format!("{}/", self.url)),
            "HF_TOKEN" => Some("secret".into()),
            "HF_HUB_OFFLINE" => Some(if offline { "1" } else { "0" }.into()),
            _ => None,
        };
        let patience = Duration::from_secs(2);
        Repository::open(name, Settings { pause: Duration::ZERO, patience, ..Settings::from_variables(variables)? })
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    fn fetch(&self, faults: &[Fault]) -> Result<String> {
        let repository = self.open("us/tiny", false)?;
        self.state.lock().unwrap().faults.extend(faults);
        Ok(fs::read_to_string(repository.file(WEIGHTS)?.unwrap())?)
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join("hub/models--us--tiny")
    }
}

fn checksum() -> String {
    client::sha256(&mut Cursor::new(BODY)).unwrap()
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> Option<TcpStream> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (request, mut state) = (Vec::from_iter(lines).join("\n").to_lowercase(), state.lock().unwrap());
    let (is_get, path) = (request.starts_with("get"), request.split(' ').nth(1).unwrap_or_default());
    let fault = if is_get { state.faults.pop_front() } else { None };
    let range = request.split_once("range: bytes=").filter(|_| fault != Some(Fault::IgnoreRange));
    let from: usize = range.map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
    let (status, headers, body) = match (path, fault, &state.elsewhere) {
        _ if state.down => (503, String::new(), ""),
        (_, Some(Fault::Status(status)), _) => (status, String::new(), ""),
        ("/us/tiny/resolve/main/config.json" | "/us/tiny/resolve/c0ffee/config.json", ..) => {
            (307, "Location: /small\r\nX-Repo-Commit: c0ffee\r\n".into(), "")
        }
        ("/small", ..) => (200, "ETag: W/\"abc\"\r\n".into(), "{}"),
        ("/us/tiny/resolve/c0ffee/model.safetensors", _, elsewhere) => {
            let place = elsewhere.as_deref().unwrap_or_default();
            (302, format!("Location: {place}/large\r\nX-Linked-Etag: \"{}\"\r\nX-Linked-Size: 10\r\n", checksum()), "")
        }
        ("/large", Some(Fault::Corrupt), _) => (200, String::new(), "9876543210"),
        ("/large", ..) if from > 0 => (206, format!("Content-Range: bytes {from}-9/10\r\n"), &BODY[from..]),
        ("/large", ..) => (200, String::new(), BODY),
        _ => (404, String::new(), ""),
    };
    // The fault is for where the redirect leads.
    if let (302, Some(fault)) = (status, fault) {
        state.faults.push_front(fault);
    }
    let is_short = status != 302 && matches!(fault, Some(Fault::Cut | Fault::Stall));
    let sent = &body[..if is_short { 1 } else { body.len() * usize::from(is_get) }];
    state.requests.push(request);
    let length = body.len();
    _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{sent}");
    (fault == Some(Fault::Stall)).then_some(stream)
}

#[test]
fn files_are_fetched_once_into_the_standard_places_and_serve_offline() -> Result<()> {
    let server = Server::start();
    assert!(server.open("us/tiny", true).unwrap_err().message().contains("HF_HUB_OFFLINE"));
    assert!(server.requests().is_empty());
    assert_eq!(server.fetch(&[])?, BODY);
    assert_eq!(server.open("us/tiny", false)?.file("absent.json")?, None);
    let read = |path: &str| fs::read_to_string(server.folder().join(path)).unwrap();
    assert_eq!([read("refs/main"), read("blobs/abc"), read("snapshots/c0ffee/config.json")], ["c0ffee", "{}", "{}"]);
    assert_eq!([read(&format!("blobs/{}", checksum())), read(".no_exist/c0ffee/absent.json")], [BODY, ""]);

    server.requests();
    assert_eq!(server.fetch(&[])?, BODY);
    assert!(server.requests().iter().all(|request| request.starts_with("head")));
    assert!(server.open("us/tiny", true)?.file(WEIGHTS)?.is_some() && server.requests().is_empty());
    assert!(server.open("us/other", false).unwrap_err().message().contains("nor a model on the hub"));
    server.state.lock().unwrap().down = true;
    assert_eq!(server.fetch(&[])?, BODY);
    assert!(server.open("us/other", false).unwrap_err().message().contains("503"));
    Ok(())
}

#[test]
fn a_broken_download_goes_on_where_it_broke_off() -> Result<()> {
    use Fault::{Corrupt, Cut, IgnoreRange, Stall, Status};
    for faults in [&[Cut; 8][..], &[Status(503), Stall, Status(429)], &[Cut, IgnoreRange], &[Cut, Corrupt]] {
        let server = Server::start();
        assert_eq!(server.fetch(faults)?, BODY);
        assert!(server.requests().iter().any(|request| request.contains("range: bytes=1-")));
    }
    // What a killed process left, and wrong at that.
    let server = Server::start();
    let partial = server.folder().join(format!("blobs/{}.incomplete", checksum()));
    fs::write(make_parent(&partial)?, "xxx")?;
    assert_eq!(server.fetch(&[])?, BODY);
    Ok(())
}

#[test]
fn a_download_that_fails_leaves_nothing() {
    let cases = [(Fault::Corrupt, "SHA-256"), (Fault::Status(500), "500"), (Fault::Status(401), "HF_TOKEN")];
    for (fault, words) in cases {
        let server = Server::start();
        let error = server.fetch(&[Fault::Cut, fault, fault, fault, fault, fault]).unwrap_err();
        assert!(error.message().contains(words), "{error}");
        for folder in ["blobs", "snapshots/c0ffee"] {
            assert_eq!(fs::read_dir(server.folder().join(folder)).unwrap().count(), 1, "only config.json");
        }
    }
}

#[test]
fn the_token_goes_to_the_endpoint_alone() -> Result<()> {
    let (hub, store) = (Server::start(), Server::start());
    hub.state.lock().unwrap().elsewhere = Some(store.url.clone());
    assert_eq!(hub.fetch(&[])?, BODY);
    assert!(hub.requests().iter().all(|request| request.contains("authorization: bearer secret")));
    assert!(matches!(&store.requests()[..], [only] if !only.contains("secret")));
    assert!(!format!("{:?}", hub.open("us/tiny", false)?).contains("secret"));
    Ok(())
}
