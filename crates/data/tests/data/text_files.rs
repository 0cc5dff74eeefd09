//! From bytes to lines of text.

use std::fs;

use tinsmith_data::read_lines;
use tinsmith_data::tensor::Result;

use crate::failure;
use crate::tables::Draws;

fn lines(bytes: impl AsRef<[u8]>, encoding: Option<&str>) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    read_lines(file.path(), encoding)?.collect()
}

#[test]
fn a_byte_order_mark_decides_then_the_named_encoding_then_utf_8() -> Result<()> {
    assert_eq!(lines(b"na\xefve \xa3", Some("latin-1"))?, ["naïve £"]);
    assert_eq!(lines("\u{feff}naïve", Some("windows-1252"))?, ["naïve"]);
    assert_eq!(lines(b"a\0\n\0", Some("utf-16"))?, ["a"]);
    failure(lines(b"fine\nna\xefve", None), "line 2 is not text in UTF-8: if the file is text, name its encoding");
    failure(lines(b"a\0\n\0", None), "--encoding");
    failure(lines("a", Some("klingon")), "--encoding klingon: there is no such encoding");
    Ok(())
}

#[test]
fn any_lines_come_back_wherever_the_files_chunks_end() -> Result<()> {
    let mut draws = Draws::new(17);
    for end in ["\n", "\r\n", "\r"] {
        let line = |_| String::from_iter((0..draws.below(40)).map(|_| ['a', 'é', '日', '🙂'][draws.below(4)]));
        let expected = Vec::from_iter((0..5000).map(line));
        let text = expected.join(end) + end;
        let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes));
        assert!(lines(text, None)? == expected && lines(utf16, None)? == expected, "{end:?}");
    }
    Ok(())
}
