//! From a file's bytes to its text.

use std::io::Read;
use std::panic::Location;
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::bytes::{no_room, open_maybe_gzipped, up_to};

const CHUNK_BYTES: usize = 1 << 16;

/// A file that is decoded a chunk at a time: by its byte order mark, else by the encoding that was named, else as UTF-8.
pub(crate) struct TextFile {
    file: Box<dyn Read>,
    decoder: Decoder,
    /// The line ends so far.
    lines: usize,
    has_ended: bool,
}

impl TextFile {
    pub fn open(path: &Path, encoding: Option<&str>) -> Result<Self> {
        let decoder = encoding.map_or(Ok(UTF_8), by_name)?.new_decoder();
        Ok(Self { file: open_maybe_gzipped(path)?, decoder, lines: 0, has_ended: false })
    }

    /// Adds the next chunk to `text`. It is false once there is no more.
    fn read_more(&mut self, text: &mut String) -> Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        let (bytes, start) = (up_to(&mut self.file, CHUNK_BYTES)?, text.len());
        self.has_ended = bytes.len() < CHUNK_BYTES;
        let room = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut chunk = String::with_capacity(room.unwrap_or_default());
        let (result, _) = self.decoder.decode_to_string_without_replacement(&bytes, &mut chunk, self.has_ended);
        // No text has a NUL, but UTF-16 seems to if it is taken for anything else.
        let sound = chunk.split('\0').next().unwrap_or_default();
        text.try_reserve(sound.len()).map_err(no_room)?;
        text.push_str(sound);
        self.lines += text[start..].matches('\n').count();
        if result != DecoderResult::InputEmpty || sound.len() < chunk.len() {
            let subject = format!("line {} is not text in {}", self.lines + 1, self.decoder.encoding().name());
            let fix = "if the file is text, name its encoding, as in --encoding windows-1252 or --encoding utf-16";
            return Err(Error::new(ErrorKind::Data, subject, fix));
        }
        Ok(true)
    }

    /// All of the text, for which `bytes` are set aside at once. It stops soon after `limit` bytes.
    pub fn read_all(mut self, bytes: usize, limit: usize) -> Result<String> {
        let mut text = String::new();
        text.try_reserve_exact(bytes).map_err(no_room)?;
        while text.len() <= limit && self.read_more(&mut text)? {}
        Ok(text)
    }
}

fn by_name(name: &str) -> Result<&'static Encoding> {
    // Python writes `latin-1` for `latin1`.
    let found = [name, &name.replace(['-', '_'], "")].map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
    found[0].or(found[1]).ok_or_else(|| {
        let reason = "there is no such encoding; some names are windows-1252, latin1, utf-16, shift_jis and gbk";
        Error::new(ErrorKind::Argument, format!("--encoding {name}"), reason)
    })
}

/// A text file's lines, empty ones too, read as they are asked for. The file may be gzipped, or a pipe.
///
/// A byte order mark decides the encoding, else `encoding` does, such as `windows-1252`, and else it is UTF-8.
#[track_caller]
pub fn read_lines(path: &Path, encoding: Option<&str>) -> Result<impl Iterator<Item = Result<String>> + use<>> {
    let (name, here) = (path.display().to_string(), Location::caller());
    let blame = move |error: Error| error.within(&name).at(here);
    let file = TextFile::open(path, encoding).map_err(&blame)?;
    let mut lines = Lines { file, text: String::new(), start: 0, line_end: '\n' };
    Ok(std::iter::from_fn(move || {
        let line = lines.next_line().map_err(&blame);
        if line.is_err() {
            (lines.file.has_ended, lines.start) = (true, lines.text.len());
        }
        line.transpose()
    }))
}

struct Lines {
    file: TextFile,
    text: String,
    /// Where in `text` the next line starts.
    start: usize,
    line_end: char,
}

impl Lines {
    fn next_line(&mut self) -> Result<Option<String>> {
        let mut searched = self.start;
        let end = loop {
            if let Some(at) = self.text[searched..].find(self.line_end) {
                break searched + at;
            }
            self.text.drain(..std::mem::take(&mut self.start));
            searched = self.text.len();
            if self.file.read_more(&mut self.text)? {
                continue;
            }
            // A file with no line feed may end its lines as old Macs did.
            if self.file.lines == 0 && self.line_end == '\n' {
                (self.line_end, searched) = ('\r', 0);
            } else if self.text.is_empty() {
                return Ok(None);
            } else {
                break self.text.len();
            }
        };
        let line = &self.text[self.start..end];
        self.start = self.text.len().min(end + 1);
        Ok(Some(line.strip_suffix('\r').unwrap_or(line).to_owned()))
    }
}
