use std::fs;

use tinsmith_data::tensor::Result;
use tinsmith_data::tensor::ndarray::array;
use tinsmith_data::{Predictions, npy};

use crate::{failure, fixture, floats};

#[test]
fn an_npy_file_has_the_bytes_that_numpy_writes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("y.npy");
    npy::write(&path, &array![[0.5, f32::INFINITY], [-1.25, 1e20], [3e-7, 16_777_216.0]].t())?;
    assert_eq!(fs::read(&path)?, fs::read(fixture("floats.npy"))?);
    npy::write(&path, &array![1.5])?;
    assert!(fs::read(&path)?.windows(4).any(|shape| shape == b"(1,)"));
    assert_eq!(floats(&npy::read(&path)?), [1.5]);
    failure(npy::write(folder.path().join("absent/y.npy"), &array![1.5]), "y.npy: ");
    Ok(())
}

#[test]
fn predictions_keep_their_numbers_and_their_text_is_never_a_formula() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("y.csv");
    let (scores, prices) = (array![[0.1, 0.9], [-1e-10, -3.0]].into_dyn(), array![2.0, 1.0 / 3.0].into_dyn());
    Predictions::new().output("score", &scores).output("price", &prices).write(&path)?;
    assert_eq!(fs::read_to_string(&path)?, "\"score_0\",\"score_1\",\"price\"\n0.1,0.9,2.0\n-1e-10,-3.0,0.33333334\n");

    let (classes, files) = (["=1+1", "Köln;@a"].map(String::from), ["-a.png", " +b.png"].map(String::from));
    Predictions::new().output("score", &scores).classes(&classes).files(&files).write(&path)?;
    let expected = "\u{feff}\"file\",\"'=1+1\",\"Köln;@a\",\"predicted\"\n\
                    \"'-a.png\",0.1,0.9,\"Köln;@a\"\n\"' +b.png\",-1e-10,-3.0,\"'=1+1\"\n";
    assert_eq!(fs::read_to_string(&path)?, expected);

    failure(Predictions::new().output("score", &scores).files(&files[..1]).write(&path), "the same number of samples");
    assert_eq!((fs::read_to_string(&path)?, fs::read_dir(&folder)?.count()), (expected.into(), 1));
    Ok(())
}

#[test]
fn rows_are_written_as_they_come_or_not_at_all() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, rows) = (folder.path().join("y.npy"), [[0.5, -1.25, 3e-7], [f32::INFINITY, 1e20, 16_777_216.0]]);
    assert_eq!(npy::write_rows(&path, 3, rows.map(Ok))?, 2);
    failure(npy::write_rows(&path, 2, rows.map(Ok)), "row 0 has 3 numbers");
    failure(npy::write_rows(&path, 3, [Ok(rows[0]), npy::read("absent.npy").map(|_| rows[1])]), "absent.npy");
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (fs::read(fixture("floats.npy"))?, 1));
    Ok(())
}

#[test]
fn one_score_for_two_classes_names_the_predicted_one() -> Result<()> {
    let (file, classes) = (tempfile::NamedTempFile::new()?, ["no", "yes"].map(String::from));
    let scores = array![[0.25], [0.75], [f32::NAN]].into_dyn();
    let table = || Predictions::new().output("p", &scores).classes(&classes);
    table().write(&file)?;
    assert_eq!(fs::read_to_string(&file)?, "\"p\",\"predicted\"\n0.25,\"no\"\n0.75,\"yes\"\nNaN,\"\"\n");
    table().threshold(0.0).write(&file)?;
    assert!(fs::read_to_string(&file)?.contains("0.25,\"yes\""));
    Predictions::new()
        .output("p", &tinsmith_data::tensor::ndarray::ArrayD::zeros(&[0, 2][..]))
        .classes(&classes)
        .write(&file)?;
    assert_eq!(fs::read_to_string(&file)?, "\"no\",\"yes\",\"predicted\"\n");
    Ok(())
}
