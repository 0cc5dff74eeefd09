use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tinsmith_data::tensor::{DType, ErrorKind, Random, Result};
use tinsmith_data::{Array, datasets, idx};

fn file(code: u8, shape: &[u32], elements: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, code, shape.len() as u8].into_iter().chain(sizes).chain(elements.iter().copied()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn read(bytes: &[u8]) -> Result<Array> {
    let mut file = tempfile::Builder::new().suffix(".idx").tempfile().unwrap();
    file.write_all(bytes).unwrap();
    idx::read(file.path())
}

fn floats(array: &Array) -> Result<Vec<f32>> {
    array.rows(0..array.len())?.cast(DType::F32)?.to_vec()
}

#[test]
fn every_element_type_is_read_gzipped_or_not() -> Result<()> {
    let cases: [(_, &[u8], _); _] = [
        (0x08, &[0xfe], 254.0),
        (0x09, &[0xfe], -2.0),
        (0x0b, &[0xfe, 0], -512.0),
        (0x0c, &[0, 1, 0, 2], 65_538.0),
        (0x0d, &[0x3f, 0xc0, 0, 0], 1.5),
        (0x0e, &[0xc0, 0x04, 0, 0, 0, 0, 0, 0], -2.5),
    ];
    for (code, element, expected) in cases {
        let plain = file(code, &[2, 1], &element.repeat(2));
        for array in [read(&plain)?, read(&gzip(&plain))?] {
            assert_eq!((array.shape(), floats(&array)?), (&[2, 1][..], vec![expected; 2]));
        }
    }
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_the_cause() {
    let cases = [
        (file(8, &[2, 3], &[1; 5]), "truncated: it has only 5 of the 6 bytes of its elements, of shape [2, 3]"),
        (file(8, &[1 << 30, 2], &[]), "truncated: it has only 0 of the 2147483648 bytes"),
        (file(8, &[2, 3], &[1; 7]), "too long"),
        (file(8, &[u32::MAX; 3], &[]), "too large"),
        (file(8, &[0, u32::MAX, u32::MAX], &[]), "too large"),
        (file(8, &[], &[1]), "not an idx file"),
        (b"<html>".to_vec(), "not an idx file"),
    ];
    for (bytes, cause) in cases {
        let error = read(&bytes).unwrap_err();
        assert!(error.message().contains(&format!(".idx: {cause}")) && error.kind() == ErrorKind::Data, "{error}");
    }
}

#[test]
fn a_file_cut_anywhere_is_truncated_and_a_corrupt_one_is_never_misread() -> Result<()> {
    let plain = file(8, &[4, 5], &Vec::from_iter(0..20));
    for whole in [&plain, &gzip(&plain)] {
        for length in 0..whole.len() {
            let error = read(&whole[..length]).unwrap_err();
            assert!(error.message().contains("truncated"), "{length}: {error}");
        }
    }
    let mut random = Random::new(1);
    for _ in 0..300 {
        let mut bytes = gzip(&plain);
        let at = random.next_u64() as usize % bytes.len();
        bytes[at] = random.next_u64() as u8;
        // Some bytes of gzip's header mean nothing.
        match read(&bytes) {
            Ok(array) => assert_eq!(floats(&array)?, floats(&read(&plain)?)?),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Data, "{error}"),
        }
    }
    Ok(())
}

#[test]
fn mnist_is_found_under_its_usual_names() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let failure = || datasets::mnist(&folder).unwrap_err().to_string();
    let (images, labels) = (file(8, &[1, 1, 3], &[0, 51, 255]), file(8, &[1], &[7]));
    write("train-images-idx3-ubyte", &images);
    write("train-labels-idx1-ubyte.gz", &gzip(&labels));
    write("t10k-images.idx3-ubyte", &images);
    assert!(failure().contains("neither t10k-labels-idx1-ubyte nor"), "{}", failure());
    write("t10k-labels-idx1-ubyte.gz", &file(8, &[2], &[7, 7]));
    assert!(failure().contains("[1, 1, 3] and [2] are not images with one label each"), "{}", failure());
    // A browser may unzip a file and keep its name.
    write("t10k-labels-idx1-ubyte.gz", &labels);
    let (train, test) = datasets::mnist(&folder)?;
    assert_eq!((floats(train.x())?, floats(test.y())?), (vec![0.0, 0.2, 1.0], vec![7.0]));
    Ok(())
}
