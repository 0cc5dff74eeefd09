//! Whether a download is the file that the hub lists.

use std::io::{self, Read, Seek, SeekFrom};

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// Whether an ETag is a hash of the file: the SHA-256 of a large one, or a SHA-1 of a small one.
pub(super) fn is_checksum(etag: &str) -> bool {
    matches!(etag.len(), 40 | 64) && etag.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the file has this checksum.
pub(super) fn matches(file: &mut (impl Read + Seek), checksum: &str) -> io::Result<bool> {
    let checksum = checksum.to_lowercase();
    if checksum.len() == 64 {
        return Ok(hash::<Sha256>("", file)? == checksum);
    }
    // The hub gives Git's hash, which covers a header too. A mirror may give that of the contents alone.
    let header = format!("blob {}\0", file.seek(SeekFrom::End(0))?);
    Ok(hash::<Sha1>(&header, file)? == checksum || hash::<Sha1>("", file)? == checksum)
}

fn hash<D: Digest>(header: &str, file: &mut (impl Read + Seek)) -> io::Result<String> {
    let (mut hash, mut bytes) = (D::new_with_prefix(header), vec![0; 1 << 18]);
    file.rewind()?;
    while let count @ 1.. = file.read(&mut bytes)? {
        hash.update(&bytes[..count]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
