//! Specs and files, apart from any model.

use std::io::Error;

use tinsmith_formats::{FromValue, Spec, ToValue, Value, json};

fn spec(config: Value) -> Spec {
    Spec::from_value(&json!({"module": "keras.layers", "class_name": "Pool", "config": config})).unwrap()
}

#[test]
fn each_option_must_be_accounted_for() {
    let read = |config| {
        let size = spec(config).read(|config| {
            config.only("stride", json!(1))?;
            config.harmless("seed");
            config.take::<usize>("size")
        });
        size.map_err(|error: Error| error.to_string())
    };
    assert_eq!(read(json!({"size": 3.0, "stride": 1.0, "seed": 9})), Ok(3));
    assert_eq!(read(json!({})).unwrap_err(), "Pool: option `size`: it is missing");
    assert_eq!(read(json!({"size": 3, "stride": 2})).unwrap_err(), "Pool: option `stride`: 2 is not supported, only 1");
    assert!(read(json!({"size": 3, "new": null})).unwrap_err().starts_with("Pool: option `new`: it is not supported"));
    assert!(read(json!({"size": 2.5})).unwrap_err().contains("whole number"));
}

#[test]
fn values_are_read_as_python_means_them() -> Result<(), Error> {
    assert_eq!(Vec::<isize>::from_value(&json!({"class_name": "__tuple__", "config": [1, -2]}))?, [1, -2]);
    assert_eq!(Vec::<isize>::from_value(&json!(-1))?, [-1]);
    assert_eq!(
        f32::from_value(&json!({"class_name": "__numpy__", "config": {"value": 0.5, "dtype": "float32"}}))?,
        0.5
    );
    assert_eq!(0.1f32.to_value()?, json!(0.1));
    assert_eq!(f32::from_value(&f32::NEG_INFINITY.to_value()?)?, f32::NEG_INFINITY);
    Ok(())
}

#[cfg(feature = "files")]
mod files {
    use std::fs;
    use std::io::{Error, Write};

    use tinsmith_formats::files::*;
    use tinsmith_formats::{json, write_atomically};

    #[test]
    fn arrays_come_back_from_every_format() -> Result<(), Error> {
        let arrays = Arrays::from([
            ("a/b/0".into(), Array { shape: vec![2, 1], values: Values::F32(vec![0.1, f32::INFINITY]) }),
            ("a/count".into(), Array { shape: vec![], values: Values::I32(vec![-7]) }),
            ("empty".into(), Array { shape: vec![0, 3], values: Values::F32(vec![]) }),
        ]);
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("file");
        write_safetensors(&path, &arrays)?;
        assert_eq!(read_safetensors(&path)?, arrays);
        write_hdf5(&path, &arrays)?;
        assert_eq!(read_hdf5(&path)?, arrays);
        assert!(Archive::read(&path).unwrap_err().to_string().contains("it is an HDF5 file"));

        let mut archive = Archive::new(json!({"class_name": "Sequential"}), arrays);
        archive.write(&path)?;
        assert_eq!(Archive::read(&path)?, archive);
        archive.keras_version = [2, 15, 0];
        archive.write(&path)?;
        assert!(Archive::read(&path).unwrap_err().to_string().contains("Keras 2.15.0 wrote it"));
        Ok(())
    }

    #[test]
    fn a_write_that_fails_halfway_leaves_the_old_file_and_no_other() -> Result<(), Error> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("file");
        fs::write(&path, "old")?;
        let failed = write_atomically(&path, |file| file.write_all(&[0; 100_000]).and(Err(Error::other("disk full"))));
        assert!(failed.unwrap_err().to_string().ends_with("file: disk full"));
        assert_eq!((fs::read(&path)?, fs::read_dir(folder.path())?.count()), (b"old".to_vec(), 1));
        Ok(())
    }
}
