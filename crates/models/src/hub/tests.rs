//! Against a server of our own, which misbehaves as it is told.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::*;

const BODY: &str = "0123456789";
const WEIGHTS: &str = "model.safetensors";
/// By `sha256sum`.
const BODY_HASH: &str = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
/// By `git hash-object`, of `{}`.
const SMALL_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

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
    /// The latest commit, if not `c0ffee`.
    commit: Option<&'static str>,
    /// For the next requests that have this text: a status, headers and a body.
    replies: VecDeque<(&'static str, u16, String, &'static str)>,
    /// Whether it is a mirror, whose 404 gives no reason.
    is_terse: bool,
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

    fn reply(&self, times: usize, when: &'static str, status: u16, headers: &str, body: &'static str) {
        self.state.lock().unwrap().replies.extend(vec![(when, status, headers.into(), body); times]);
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join("hub/models--us--tiny")
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> Option<TcpStream> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (request, mut state) = (Vec::from_iter(lines).join("\n").to_lowercase(), state.lock().unwrap());
    let (is_get, path) = (request.starts_with("get"), request.split(' ').nth(1).unwrap_or_default());
    let fault = if is_get { state.faults.pop_front() } else { None };
    let range = request.split_once("range: bytes=").filter(|_| fault != Some(Fault::IgnoreRange));
    let from: usize = range.map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
    let reply = state.replies.pop_front_if(|(when, ..)| request.contains(*when));
    let (revision, file) =
        path.strip_prefix("/us/tiny/resolve/").and_then(|rest| rest.split_once('/')).unwrap_or(("", path));
    let commit = if revision == "main" { state.commit.unwrap_or("c0ffee") } else { revision };
    let (status, headers, body) = match (file, fault, &state.elsewhere) {
        _ if state.down => (503, String::new(), ""),
        _ if let Some((_, status, headers, body)) = reply => (status, headers, body),
        (_, Some(Fault::Status(status)), _) => (status, String::new(), ""),
        ("config.json" | "modules.json", ..) => (307, format!("Location: /small\r\nX-Repo-Commit: {commit}\r\n"), ""),
        ("/small", ..) => (200, format!("ETag: W/\"{SMALL_HASH}\"\r\n"), "{}"),
        (WEIGHTS, _, elsewhere) => {
            let place =
                format!("Location: {}/large\r\nX-Repo-Commit: {commit}\r\n", elsewhere.as_deref().unwrap_or_default());
            (302, format!("{place}X-Linked-Etag: \"{BODY_HASH}\"\r\nX-Linked-Size: 10\r\n"), "")
        }
        ("/api/models/us/tiny/revision/c0ffee", ..) => (
            200,
            String::new(),
            r#"{"sha":"c0ffee","siblings":[{"rfilename":"config.json"},{"rfilename":"modules.json"}]}"#,
        ),
        ("/large", Some(Fault::Corrupt), _) => (200, String::new(), "9876543210"),
        ("/large", ..) if from > 0 => (206, format!("Content-Range: bytes {from}-9/10\r\n"), &BODY[from..]),
        ("/large", ..) => (200, String::new(), BODY),
        _ if revision.is_empty() || state.is_terse => (404, String::new(), ""),
        _ => (404, "X-Error-Code: EntryNotFound\r\n".into(), ""),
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
    assert_eq!(
        [read("refs/main"), read(&format!("blobs/{SMALL_HASH}")), read("snapshots/c0ffee/config.json")],
        ["c0ffee", "{}", "{}"]
    );
    assert_eq!([read(&format!("blobs/{BODY_HASH}")), read(".no_exist/c0ffee/absent.json")], [BODY, ""]);

    server.requests();
    assert_eq!(server.fetch(&[])?, BODY);
    assert!(server.requests().iter().all(|request| request.starts_with("head")));
    assert!(server.open("us/tiny", true)?.file(WEIGHTS)?.is_some() && server.requests().is_empty());
    assert!(server.open("us/other", false).unwrap_err().message().contains("no such folder"));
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
    let partial = server.folder().join(format!("blobs/{BODY_HASH}.incomplete"));
    fs::write(make_parent(&partial)?, "xxx")?;
    assert_eq!(server.fetch(&[])?, BODY);
    Ok(())
}

#[test]
fn a_download_that_fails_leaves_nothing() {
    let cases = [(Fault::Corrupt, "checksum"), (Fault::Status(500), "500"), (Fault::Status(401), "HF_TOKEN")];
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

#[test]
fn no_odd_reply_makes_a_file_absent_or_enters_the_cache() -> Result<()> {
    let replies = [
        ("/modules.json", 404, "", ""),
        ("/modules.json", 429, "", ""),
        ("/modules.json", 200, "ETag: \"portal\"\r\n", "<html>"),
        ("/modules.json", 200, "ETag: \"other\"\r\nX-Repo-Commit: 0ther\r\n", "[]"),
        ("get /small", 404, "", ""),
        ("get /small", 200, "", "[]"),
    ];
    for (when, status, headers, body) in replies {
        for times in [1, ATTEMPTS as usize] {
            let server = Server::start();
            let repository = server.open("us/tiny", false)?;
            // Its contents are those of `config.json`, and must be fetched again.
            fs::remove_dir_all(server.folder().join("blobs"))?;
            server.reply(times, when, status, headers, body);
            assert_eq!(repository.file("modules.json").is_ok_and(|file| file.is_some()), times == 1, "{when} {status}");
            assert!(!server.folder().join(MARKS).exists());
            assert_eq!(fs::read_to_string(repository.file("modules.json")?.unwrap())?, "{}");
        }
    }
    Ok(())
}

#[test]
fn a_mirror_s_bare_404_is_believed_only_if_its_list_of_files_agrees() -> Result<()> {
    let server = Server::start();
    server.state.lock().unwrap().is_terse = true;
    let repository = server.open("us/tiny", false)?;
    server.reply(ATTEMPTS as usize, "/api/", 200, "", r#"{"sha":"c0ffee","siblings":[]}"#);
    assert!(repository.file("absent.json").unwrap_err().message().contains("which files"));
    assert_eq!(repository.file("absent.json")?, None);
    Ok(())
}

#[test]
fn a_file_that_was_never_asked_for_is_not_taken_to_be_absent() -> Result<()> {
    let server = Server::start();
    server.open("us/tiny", false)?.file("absent.json")?;
    let offline = server.open("us/tiny", true)?;
    assert_eq!(offline.file("absent.json")?, None);
    assert!(offline.file("modules.json").unwrap_err().message().contains("not in the cache"));
    // The cached commit stands in for the latest, and the rest of it is still fetched.
    for (status, body) in [(429, ""), (200, "<html>")] {
        server.reply(1, "/main/", status, "", body);
        assert!(server.open("us/tiny", false)?.file("modules.json")?.is_some());
    }
    assert!(offline.file("other.json").is_err());
    fs::write(server.folder().join("snapshots/c0ffee/.gitattributes"), "")?;
    assert_eq!(offline.file("other.json")?, None);
    Ok(())
}

#[test]
fn a_new_commit_replaces_the_cached_one_only_with_all_that_was_known_of_that() -> Result<()> {
    let server = Server::start();
    let known = ["modules.json", "absent.json", WEIGHTS];
    let offline = || -> Result<_> {
        let repository = server.open("us/tiny", true)?;
        let found = known.iter().map(|name| Ok(repository.file(name)?.is_some())).collect::<Result<Vec<_>>>()?;
        assert_eq!(found, [true, false, true]);
        Ok(repository.commit)
    };
    known.iter().try_for_each(|name| server.open("us/tiny", false)?.file(name).map(drop))?;
    server.state.lock().unwrap().commit = Some("decaf");
    let update = server.open("us/tiny", false)?;
    update.file(WEIGHTS)?;
    assert_eq!(offline()?, "c0ffee");
    server.reply(1, "/absent.json", 403, "", "");
    update.adopt();
    assert_eq!(offline()?, "c0ffee");
    update.adopt();
    assert_eq!(offline()?, "decaf");
    Ok(())
}

#[test]
fn a_pause_that_the_hub_asks_for_is_kept_unless_it_is_too_long() -> Result<()> {
    let (server, start) = (Server::start(), Instant::now());
    server.reply(1, "/main/", 429, "Retry-After: 1\r\n", "");
    assert_eq!(server.fetch(&[])?, BODY);
    assert!(start.elapsed() >= Duration::from_secs(1));
    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
    for header in ["Retry-After: 86400", &format!("Retry-After: {tomorrow}"), "RateLimit: \"resolvers\";r=0;t=86400"] {
        let server = Server::start();
        server.reply(1, "/main/", 429, &format!("{header}\r\n"), "");
        assert!(server.fetch(&[]).unwrap_err().message().contains("a pause of 86"), "{header}");
        assert_eq!(server.requests().len(), 1);
    }
    Ok(())
}

#[test]
fn a_public_model_is_fetched_without_a_token_that_has_expired() -> Result<()> {
    let server = Server::start();
    server.reply(100, "bearer secret", 401, "", "");
    assert_eq!(server.fetch(&[])?, BODY);
    assert_eq!(server.requests().iter().filter(|request| request.contains("secret")).count(), 1);
    Ok(())
}
