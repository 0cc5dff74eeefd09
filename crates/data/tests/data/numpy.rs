use std::fs;
use std::path::Path;

use tinsmith_data::tensor::{DType, ErrorKind, Random, Result};
use tinsmith_data::{Contents, Purpose, Reader, npy, npz};

use crate::{failure, fixture, floats};

fn pixels(samples: std::ops::Range<usize>) -> Vec<f32> {
    (4 * samples.start..4 * samples.end).map(|i| 10.0 * i as f32).collect()
}

#[test]
fn every_dtype_is_read_in_either_order_and_byte_order_held_or_streamed() -> Result<()> {
    let mut cases = Vec::new();
    for code in ["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"] {
        cases.extend(["little_c", "little_f", "big_c", "big_f"].map(|layout| format!("{code}_{layout}")));
    }
    let streaming = Reader::new().stream_above(0).open(fixture("dtypes.npz"), Purpose::Predict)?.inputs;
    for name in cases {
        let expected = Vec::from_iter((0..24).map(|i| 5.0 * i as f32).map(|count| match &name[..1] {
            "b" => count % 2.0,
            "u" => count,
            "i" => count - 60.0,
            _ => (count - 60.0) / 4.0,
        }));
        let streamed = streaming.get(&name).unwrap();
        let held = [npz::read(fixture("dtypes.npz"), &name)?, npz::read(fixture("dtypes_compressed.npz"), &name)?];
        assert!(streamed.is_streamed() && !held[0].is_streamed());
        for array in held.iter().chain([streamed]) {
            assert_eq!((array.shape(), floats(array)), (&[4, 3, 2][..], expected.clone()), "{name}");
            let middle = array.rows(1..3)?;
            assert_eq!(middle.dtype(), if name.starts_with('f') { DType::F32 } else { DType::I32 });
            assert_eq!(middle.cast(DType::F32)?.to_vec::<f32>()?, expected[6..18]);
        }
    }
    assert_eq!(floats(&npy::read(fixture("version3.npy"))?), pixels(0..5));
    Ok(())
}

#[test]
fn what_is_not_numbers_that_fit_is_refused() {
    let cases = [
        ("objects", "it holds pickled Python objects"),
        ("text", "not numbers: it holds text"),
        ("complex", "not real numbers"),
        ("records", "not numbers: it holds records"),
        ("dates", "unsupported dtype \"<M8[D]\""),
        ("scalar", "no samples"),
        ("signed", "-2147483649 does not fit in an i32"),
        ("unsigned", "2147483648 does not fit in an i32"),
        ("vast", "1e300 does not fit in an f32"),
    ];
    for (name, cause) in cases {
        failure(npz::read(fixture("refused.npz"), name), &format!("refused.npz: array {name:?}: {cause}"));
    }
}

#[test]
fn the_purpose_picks_the_part() -> Result<()> {
    let open = |purpose| Reader::new().input("image", [2, 2, 1]).open(fixture("split.npz"), purpose);
    let (train, test) = (open(Purpose::Fit)?, open(Purpose::Evaluate)?.dataset()?);
    assert_eq!((floats(train.dataset()?.x()), floats(train.dataset()?.y())), (pixels(0..3), vec![2.0, 0.0, 1.0]));
    assert_eq!((floats(test.x()), floats(test.y()), test.x().shape()), (pixels(3..5), vec![1.0; 2], &[2, 2, 2, 1][..]));
    let new = open(Purpose::Predict)?;
    assert_eq!(floats(&new.inputs.as_slice()[0]), pixels(3..5));
    assert!(new.targets.as_slice().is_empty() && train.notes.is_empty());

    let hot = Reader::new().one_hot_output("digit", 3).open(fixture("split.npz"), Purpose::Fit)?.dataset()?;
    assert_eq!((hot.y().shape(), floats(hot.y())), (&[3, 3][..], vec![0., 0., 1., 1., 0., 0., 0., 1., 0.]));
    let reader = Reader::new().one_hot_output("digit", 2);
    failure(reader.open(fixture("split.npz"), Purpose::Fit), "sample 0: label 2 is outside the range 0..2");
    let misfit = Reader::new().input("image", [tinsmith_data::tensor::ANY, 3]).open(fixture("split.npz"), Purpose::Fit);
    failure(misfit, "input \"image\": the model takes samples of shape [any, 3], but the data's are [2, 2]");
    Ok(())
}

#[test]
fn arrays_are_matched_to_the_model_by_name() -> Result<()> {
    let inputs = Reader::new().input("a", [2, 2]).input("b", [1]);
    let found = inputs.clone().output("kind").output("price").open(fixture("named.npz"), Purpose::Fit)?;
    assert_eq!(Vec::from_iter(found.inputs.as_slice().iter().map(floats)), [pixels(0..3), vec![10.0, 11.0, 12.0]]);
    assert_eq!(Vec::from_iter(found.targets.as_slice().iter().map(floats)), [[2.0, 1.0, 0.0], [0.0, 0.25, 0.5]]);
    assert_eq!(found.notes, ["the array \"sample_weights\" is not used"]);
    failure(inputs.open(fixture("named.npz"), Purpose::Fit), "no array \"y\" for the targets: it has [\"b\", \"a\",");
    failure(inputs.open(fixture("plain.npz"), Purpose::Predict), "no array \"a\" for the model's input");
    let weighted = Reader::new().open(fixture("plain.npz"), Purpose::Fit)?.dataset()?;
    assert_eq!(floats(weighted.sample_weight().unwrap()), [0.0, 0.5, 1.0]);
    Ok(())
}

#[test]
fn targets_are_found_beside_an_npy_file() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [x, y] = ["X_train.npy", "y_train.npy"].map(|name| folder.path().join(name));
    fs::copy(fixture("version3.npy"), &x).unwrap();
    failure(Reader::new().open(&x, Purpose::Fit), "an .npy file has no targets");
    fs::copy(fixture("floats.npy"), &y).unwrap();
    failure(Reader::new().open(&x, Purpose::Fit), "inputs [5, 2, 2] and targets [2, 3] differ");
    fs::copy(&x, &y).unwrap();
    for path in [&x, folder.path()] {
        assert_eq!(floats(Reader::new().open(path, Purpose::Fit)?.dataset()?.y()), pixels(0..5));
    }
    Ok(())
}

#[test]
fn streamed_batches_are_the_held_ones_and_a_file_that_shrinks_is_an_error() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [x, _] = ["x.npy", "y.npy"].map(|name| folder.path().join(name)).map(|path| {
        fs::copy(fixture("version3.npy"), &path).unwrap();
        path
    });
    let open = |limit| Reader::new().stream_above(limit).open(&x, Purpose::Fit)?.dataset()?.validation_split(0.2);
    let (streamed, held) = (open(0)?.0, open(80)?.0);
    assert!(streamed.x().is_streamed() && !held.x().is_streamed());
    let mixed = tinsmith_data::Dataset::new(streamed.x(), held.y())?;
    for start in 0..3 {
        let pass = |data: &tinsmith_data::Dataset| -> Result<Vec<Vec<i32>>> {
            let batches = data.batches(3).shuffle(5).start_at(start);
            batches.map(|batch| batch.and_then(|batch| Ok([batch.x.to_vec()?, batch.y.to_vec()?].concat()))).collect()
        };
        assert_eq!([pass(&streamed)?, pass(&mixed)?], [pass(&held)?, pass(&held)?]);
    }
    fs::write(&x, "").unwrap();
    let mut batches = streamed.batches(1);
    failure(batches.next().unwrap(), "x.npy: truncated");
    assert!(batches.next().is_none());
    Ok(())
}

#[test]
fn a_claimed_size_is_checked_before_it_is_believed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("claim.npy");
    let cases = [
        ("(2000000000, 1000)", "truncated: it has only 0 of the 8000000000000 bytes"),
        ("(3000000000,)", "too large"),
        ("(0, 4294967296, 4294967296)", "too large"),
        ("(2000000000, 0)", "empty"),
        ("(-1,)", "corrupt"),
    ];
    for (shape, cause) in cases {
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
        fs::write(&path, [&b"\x93NUMPY\x01\0"[..], &[header.len() as u8, 0], header.as_bytes()].concat()).unwrap();
        failure(npy::read(&path), cause);
    }
    fs::write(&path, b"\x93NUMPY\x02\0\xff\xff\xff\xff").unwrap();
    failure(npy::read(&path), "its header claims 4294967295 bytes");
}

/// Every array's shape and bits.
fn everything(path: &Path, purpose: Purpose, stream_above: u64) -> Result<Vec<(Vec<usize>, Vec<u32>)>> {
    let Contents { inputs, targets, sample_weight, notes, .. } =
        Reader::new().stream_above(stream_above).open(path, purpose)?;
    let mut all = Vec::new();
    for array in inputs.as_slice().iter().chain(targets.as_slice()).chain(&sample_weight) {
        let values = array.rows(0..array.len())?.cast(DType::F32)?.to_vec::<f32>()?;
        all.push((array.shape().to_vec(), values.into_iter().map(f32::to_bits).collect()));
    }
    assert_eq!(notes, [""; 0]);
    Ok(all)
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["version3.npy", "plain.npz", "split.npz"] {
        let (whole, path) = (fs::read(fixture(name)).unwrap(), folder.path().join(name));
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            let error = everything(&path, Purpose::Predict, length as u64 % 2 * 1000).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Data, "{error}");
        }
    }
}

#[test]
fn a_corrupt_archive_is_an_error_or_the_right_data() -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random::new(1));
    for name in ["plain.npz", "split.npz"] {
        let (whole, path) = (fs::read(fixture(name)).unwrap(), folder.path().join(name));
        let (right, mut refused) = (everything(&fixture(name), Purpose::Fit, 0)?, 0);
        for at in 0..whole.len() {
            for (change, stream_above) in [(1 << (random.next_u64() % 8), 0), (random.next_u64() as u8 | 0x80, 1000)] {
                let mut bytes = whole.clone();
                bytes[at] ^= change;
                fs::write(&path, bytes).unwrap();
                match everything(&path, Purpose::Fit, stream_above) {
                    Ok(found) => assert_eq!(found, right, "{name}, byte {at}"),
                    Err(_) => refused += 1,
                }
            }
        }
        assert!(refused > whole.len() / 2, "{refused}");
    }
    Ok(())
}

/// The format has no checksum, so a header that is still valid is believed: but never for more than the file holds.
#[test]
fn a_corrupt_npy_header_is_an_error_or_describes_the_file() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random::new(2));
    let (whole, path) = (fs::read(fixture("version3.npy")).unwrap(), folder.path().join("x.npy"));
    let right = everything(&fixture("version3.npy"), Purpose::Predict, 0).unwrap();
    for _ in 0..2000 {
        let mut bytes = whole.clone();
        bytes[random.next_u64() as usize % 128] = random.next_u64() as u8;
        fs::write(&path, &bytes).unwrap();
        match everything(&path, Purpose::Predict, random.next_u64() % 2 * 1000) {
            Ok(found) if bytes.windows(3).any(|descr| descr == b"<i2") => assert_eq!(found, right),
            Ok(found) => assert_eq!(found[0].0, right[0].0),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Data, "{error}"),
        }
    }
}
