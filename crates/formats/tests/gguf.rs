//! Headers of GGUF files that claim what is not so.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Cursor, Result, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use tinsmith_formats::gguf::{Header, Value};

/// The `gguf` package wrote it.
const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures/gguf/sentence-piece.gguf");

static LARGEST_ALLOCATION: AtomicUsize = AtomicUsize::new(0);

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

#[expect(unsafe_code, reason = "an allocator that notes what it is asked for")]
// SAFETY: it passes each call on unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn read(bytes: &[u8]) -> Result<Header> {
    Header::read(bytes, bytes.len() as u64)
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, types: &[u32], value: &[u8]) -> Vec<u8> {
    [text(name), types.iter().flat_map(|code| code.to_le_bytes()).collect(), value.into()].concat()
}

fn tensor(name: &str, sizes: &[u64], code: u32, offset: u64) -> Vec<u8> {
    let (axes, sizes) = ((sizes.len() as u32).to_le_bytes(), sizes.iter().flat_map(|size| size.to_le_bytes()));
    [text(name), axes.into(), sizes.collect(), code.to_le_bytes().into(), offset.to_le_bytes().into()].concat()
}

fn file(keys: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors, keys].map(|all| (all.len() as u64).to_le_bytes()).concat();
    [b"GGUF\x03\0\0\0".into(), counts, keys.concat(), tensors.concat(), vec![0; 256]].concat()
}

#[test]
fn a_file_reads_as_it_was_written() -> Result<()> {
    let header = read(&std::fs::read(FILE)?)?;
    assert_eq!(header.metadata["general.architecture"], "llama".into());
    assert_eq!(header.metadata["tokenizer.ggml.tokens"].as_texts().unwrap()[..2], ["<unk>", "<s>"]);
    assert!(header.metadata["tokenizer.ggml.token_type"].as_numbers().unwrap().take(2).eq([2.0, 3.0]));
    assert!(header.tensors[0].shape[1] == 2 && header.tensors[0].element_type.to_string() == "F16");

    let (mut copy, bytes) = (Cursor::new(Vec::new()), header.tensors[0].bytes()? as usize);
    header.write(&mut copy, |_, file| file.write_all(&vec![0; bytes]))?;
    assert_eq!(read(copy.get_ref())?, header);
    assert!(header.write(&mut Cursor::new(Vec::new()), |_, file| file.write_all(&[0])).is_err());

    let signed = read(&file(&[key("a", &[3], &(-2i16).to_le_bytes())], &[]))?;
    assert!(signed.metadata["a"].to_json() == -2 && signed.metadata["a"].as_u32().is_none());
    assert_eq!(Value::from(7).as_u32(), Some(7));
    Ok(())
}

#[test]
fn each_false_claim_is_named() {
    let (huge, flag) = (u64::MAX.to_le_bytes(), key("a", &[7], &[1]));
    let cases = [
        (b"PK".into(), "not a GGUF file"),
        ([&b"GGUF\0\0\0\x03"[..], &[0; 16]].concat(), "big-endian"),
        ([&b"GGUF\x04\0\0\0"[..], &[0; 16]].concat(), "version 4"),
        ([&b"GGUF\x03\0\0\0"[..], &huge, &[0; 8]].concat(), "cut short"),
        (file(&[key("a", &[8], &huge)], &[]), "`a`: the header claims more"),
        (file(&[key("a", &[9, 8], &huge)], &[]), "claims more"),
        (file(&[key("a", &[9, 10], &(1u64 << 61).to_le_bytes())], &[]), "claims more"),
        (file(&[key("a", &[9, 9], &[0; 8])], &[]), "arrays within arrays"),
        (file(&[key("a", &[13], &[])], &[]), "its type, 13, is unknown"),
        (file(&[key("a\x1b", &[7], &[1])], &[]), "control characters"),
        (file(&[flag.clone(), flag], &[]), "given twice"),
        (file(&[key("general.alignment", &[4], &[0; 4])], &[]), "power of two"),
        (file(&[], &[tensor("t", &[1; 5], 0, 0)]), "5 axes"),
        (file(&[], &[tensor("t", &[1 << 32, 1 << 32], 0, 0)]), "too large"),
        (file(&[], &[tensor("t", &[1 << 62], 0, 0)]), "too large"),
        (file(&[], &[tensor("t", &[16, 2], 2, 0)]), "not whole blocks of Q4_0"),
        (file(&[], &[tensor("t", &[1], 4, 0)]), "its type, 4, is unknown"),
        (file(&[], &[tensor("t", &[1], 0, 4)]), "not a multiple of 32"),
        (file(&[], &[tensor("t", &[1], 0, u64::MAX - 31)]), "ends beyond"),
        (file(&[], &[tensor("t", &[100], 0, 0)]), "ends beyond"),
        (file(&[], &[tensor("t", &[9], 0, 0), tensor("u", &[1], 0, 32)]), "`u`: it overlaps"),
        (file(&[], &[tensor("t", &[1], 0, 0), tensor("t", &[1], 0, 32)]), "stored twice"),
    ];
    for (bytes, words) in cases {
        let error = read(&bytes).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
    let long = file(&[key("a", &[8], &(1u64 << 30).to_le_bytes())], &[]);
    assert!(Header::read(&long[..], 1 << 40).unwrap_err().to_string().contains("more than 128 MiB"));
}

#[test]
fn random_damage_causes_no_panic_and_no_large_allocation() -> Result<()> {
    let (sound, mut state, mut outcomes) = (std::fs::read(FILE)?, 0u64, [0; 2]);
    let header_end = read(&sound)?.tensors[0].start as usize;
    let mut draw = |below: usize| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for _ in 0..10_000 {
        let mut bytes = sound.clone();
        for _ in 0..=draw(3) {
            // Most of the header is tokens, and its structure is at both ends.
            let at = [draw(header_end), draw(800), header_end - draw(120)][draw(3)];
            let number = [0, 1, u64::MAX, 1 << draw(64), draw(300) as u64][draw(5)].to_le_bytes();
            let width = 1 << draw(4);
            bytes[at..at + width].copy_from_slice(&number[..width]);
        }
        bytes.truncate(if draw(8) == 0 { draw(sound.len()) } else { sound.len() });
        let outcome = read(&bytes);
        for tensor in outcome.iter().flat_map(|header| &header.tensors) {
            assert!(tensor.start + tensor.bytes()? <= bytes.len() as u64);
        }
        outcomes[usize::from(outcome.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
    assert!(LARGEST_ALLOCATION.load(Ordering::Relaxed) < 8 * sound.len());
    Ok(())
}
