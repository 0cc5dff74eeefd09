use std::fs;
use std::path::Path;

use tinsmith_data::tensor::{Random, Result};
use tinsmith_data::{Purpose, Reader, npz};

use crate::{failure, fixture, floats};

fn put(folder: &Path, name: &str, bytes: &[u8]) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), bytes).unwrap();
}

#[test]
fn images_are_ordered_labelled_and_resized_as_in_keras_held_or_streamed() -> Result<()> {
    for (channels, stream_above) in [(1, 0), (3, 0), (3, 1 << 20), (4, 1 << 20)] {
        let reader = Reader::new().input("image", [6, 5, channels]).stream_above(stream_above);
        let found = reader.open(fixture("images"), Purpose::Fit)?;
        let (data, expected) = (found.dataset()?, npz::read(fixture("images.npz"), &format!("channels{channels}"))?);
        assert_eq!(floats(data.y()), floats(&npz::read(fixture("images.npz"), "labels")?));
        assert_eq!((data.x().shape(), data.x().is_streamed()), (expected.shape(), stream_above == 0));
        assert_eq!(found.schema.unwrap().classes().unwrap(), ["Emu", "cat", "dog"]);
        let expected = floats(&expected);
        for ((batch, expected), file) in data.batches(1).zip(expected.chunks(30 * channels)).zip(found.files) {
            // JPEG decoders may round differently, and so may conversions to grey.
            let tolerance = if file.ends_with(".jpg") {
                3.0
            } else if channels == 1 {
                1.0
            } else {
                1e-3
            };
            let ours = batch?.x.to_vec::<f32>()?;
            let worst = ours.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            assert!(worst <= tolerance, "{file}, {channels} channels: {worst}");
        }
    }
    Ok(())
}

#[test]
fn classes_are_remembered_and_a_split_draws_from_all_of_them() -> Result<()> {
    let (folder, png) = (tempfile::tempdir().unwrap(), fs::read(fixture("images/cat/9.PNG")).unwrap());
    let reader = Reader::new().input("image", [2, 2]);
    let trained = reader.clone().schema(reader.open(fixture("images"), Purpose::Fit)?.schema);
    (0..40).for_each(|at| put(folder.path(), &format!("{}/{at}.png", ["cat", "dog"][at % 2]), &png));
    put(folder.path(), "dog/notes.txt", b"");
    put(folder.path(), "dog/._0.png", b"");
    let found = trained.open(&folder, Purpose::Evaluate)?;
    assert_eq!(floats(found.dataset()?.y()), [[1.0; 20], [2.0; 20]].concat());
    assert!(found.notes[1].starts_with("files that are not used: 1, such as dog"), "{:?}", found.notes);
    let held_out = floats(found.dataset()?.validation_split(0.25)?.1.y());
    assert!(held_out.contains(&1.0) && held_out.contains(&2.0));
    assert_eq!(trained.open(folder.path().join("cat"), Purpose::Predict)?.inputs.as_slice()[0].shape(), [20, 2, 2]);
    failure(trained.open(folder.path().join("cat"), Purpose::Fit), "no data");
    failure(Reader::new().input("flat", [4]).open(&folder, Purpose::Fit), "images need [height, width, channels]");
    put(folder.path(), "fox/0.png", &png);
    failure(trained.open(&folder, Purpose::Evaluate), "the folder \"fox\": it is not among the model's classes");
    ["train", "test"].iter().for_each(|part| put(folder.path(), &format!("parts/{part}/cat/0.png"), &png));
    failure(reader.open(folder.path().join("parts"), Purpose::Fit), "these look like parts of the data");
    Ok(())
}

#[test]
fn a_damaged_image_is_named() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random::new(1));
    let open = || Reader::new().input("image", [2, 2, 3]).open(&folder, Purpose::Predict);
    for name in ["cat/10.png", "dog/a.jpg", "dog/b.bmp", "Emu/c.gif"] {
        let whole = fs::read(fixture("images").join(name)).unwrap();
        for length in (0..whole.len() - 20).step_by(13) {
            put(folder.path(), "a.png", &whole[..length]);
            failure(open(), "a.png: not a readable image");
            let mut bytes = whole.clone();
            bytes[length] = random.next_u64() as u8;
            put(folder.path(), "a.png", &bytes);
            assert!(open().err().is_none_or(|error| error.message().contains("a.png: not a readable image")));
        }
    }
}

#[test]
fn a_function_of_ones_own_prepares_a_folder_or_one_file() -> Result<()> {
    let sizes = |pixels: &[u8], height, width| Ok([pixels.len(), height, width].map(|size| size as f32).into());
    let reader = Reader::new().prepare_images([1, 1, 3], sizes);
    let all = reader.open(fixture("images"), Purpose::Fit)?;
    let found = floats(&all.inputs.as_slice()[0]);
    assert!(found.chunks(3).all(|sizes| sizes[0] == 3.0 * sizes[1] * sizes[2]) && found.len() == 3 * all.files.len());
    let one = reader.open(fixture("images").join(&all.files[1]), Purpose::Predict)?;
    assert_eq!(floats(&one.inputs.as_slice()[0]), found[3..6]);
    failure(Reader::new().prepare_images([2, 2, 3], sizes).open(fixture("images"), Purpose::Fit), "3 numbers");
    Ok(())
}

#[test]
fn images_are_turned_upright_as_in_pillow_and_webp_is_read() -> Result<()> {
    let found = Reader::new().input("image", [8, 8, 3]).open(fixture("photos"), Purpose::Predict)?;
    let (ours, theirs) =
        (floats(&found.inputs.as_slice()[0]), floats(&tinsmith_data::npy::read(fixture("photos.npy"))?));
    assert_eq!(found.files, ["a.jpg", "b.jpg", "c.png", "d.webp"]);
    // JPEG decoders may round differently.
    assert!(ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= 3.0) && ours[384..] == theirs[384..]);
    Ok(())
}

#[test]
fn an_archivers_folder_is_no_class_and_an_absent_class_shifts_no_number() -> Result<()> {
    let (folder, png) = (tempfile::tempdir().unwrap(), fs::read(fixture("images/cat/9.PNG")).unwrap());
    ["dog/0.png", "fox/0.png", "__MACOSX/dog/._0.png"].iter().for_each(|name| put(folder.path(), name, &png));
    let labels = |reader: Reader| reader.input("image", [2, 2]).open(&folder, Purpose::Evaluate)?.dataset();
    assert_eq!(floats(labels(Reader::new().class_output("pet", 2))?.y()), [0.0, 1.0]);
    failure(labels(Reader::new().class_output("pet", 3)), "--classes");
    assert_eq!(floats(labels(Reader::new().class_output("pet", 3).classes(["cat", "dog", "fox"]))?.y()), [1.0, 2.0]);
    Ok(())
}
