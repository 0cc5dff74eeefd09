//! Which of a file's arrays are the inputs, the targets and the weights.

use std::path::{Path, PathBuf};

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::bytes::{open_maybe_gzipped, up_to};
use crate::reader::{Contents, Purpose, Reader, children};
use crate::{Array, Arrays, datasets, idx, npy, npz};

pub(crate) const WEIGHTS: &str = "sample_weight";

/// What takes the place of the `x` in the name of a file of inputs.
const TARGETS: [&str; 2] = ["y", "Y"];

/// The files that are named as this one is, with one of these starts for its `x`.
fn arrays_beside(path: &Path, starts: &[&str]) -> impl Iterator<Item = PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let named = move |start| Some(path.with_file_name(format!("{start}{}", name.strip_prefix(['x', 'X'])?)));
    starts.iter().filter_map(named).filter(|other| other.is_file())
}

/// The labels of an idx file, if it is named as one of images is.
fn labels_beside(path: &Path) -> Option<Result<PathBuf>> {
    let name = path.file_name()?.to_string_lossy();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Some(datasets::find(folder, &format!("{}-labels", name.split_once("-images")?.0), 1))
}

impl Reader {
    /// The files beside an `.npy` or idx file that hold its targets and weights, as `y.npy` does for `x.npy`.
    pub fn companions(path: impl AsRef<Path>) -> Vec<PathBuf> {
        let path = path.as_ref();
        let start = || up_to(&mut open_maybe_gzipped(path)?, 4);
        match path.is_file().then(start).and_then(Result::ok).as_deref() {
            Some(b"\x93NUM") => arrays_beside(path, &TARGETS).chain(arrays_beside(path, &[WEIGHTS])).collect(),
            Some([0, 0, ..]) => labels_beside(path).into_iter().flatten().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn read_npz(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let mut archive = npz::Archive::open(path)?;
        self.assign(&archive.names.clone(), purpose, |name| archive.read(name, self.stream_above))
    }

    /// A folder of `.npy` files is read as an `.npz` of them would be.
    pub(crate) fn read_npy_folder(&self, files: &[&PathBuf], purpose: Purpose) -> Result<Contents> {
        let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let names: Vec<_> = files.iter().map(|path| stem(path)).collect();
        self.assign(&names, purpose, |name| {
            let path = files[names.iter().take_while(|ours| *ours != name).count()];
            npy::open(path, self.stream_above).map_err(|error| error.within(format!("{name}.npy")))
        })
    }

    /// One array of inputs. Beside `x_train.npy`, the targets are `y_train.npy`.
    pub(crate) fn read_npy(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let inputs = Arrays::new().with("x", npy::open(path, self.stream_above)?)?;
        let mut contents = Contents::new(inputs);
        if purpose != Purpose::Predict {
            let beside = |starts: &[&str]| {
                let found = arrays_beside(path, starts).next()?;
                let name = found.file_name().unwrap_or_default().display();
                Some(npy::open(&found, self.stream_above).map_err(|error| error.within(name)))
            };
            let Some(targets) = beside(&TARGETS) else {
                let fix = "name the inputs x.npy and put y.npy beside them, or save both in an .npz as `x` and `y`";
                return Err(Error::new(ErrorKind::Data, "an .npy file has no targets", fix));
            };
            contents.targets = Arrays::new().with("y", targets?)?;
            contents.sample_weight = beside(&[WEIGHTS]).transpose()?;
        }
        Ok(contents)
    }

    /// One idx file of inputs. Beside `train-images-idx3-ubyte`, the targets are `train-labels-idx1-ubyte`.
    pub(crate) fn read_idx(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let mut contents = Contents::new(Arrays::new().with("x", idx::load(path)?)?);
        if purpose != Purpose::Predict {
            let Some(labels) = labels_beside(path) else {
                let fix = "name it NAME-images-idx3-ubyte, and put NAME-labels-idx1-ubyte beside it";
                return Err(Error::new(ErrorKind::Data, "an idx file has no targets", fix));
            };
            contents.targets = Arrays::new().with("y", idx::read(labels?)?)?;
        }
        Ok(contents)
    }

    /// A folder of `.npy` files, of MNIST's idx files, or else of images.
    pub(crate) fn read_folder(&self, folder: &Path, purpose: Purpose) -> Result<Contents> {
        let children = children(folder)?;
        let arrays: Vec<_> = children.iter().filter(|path| path.extension().is_some_and(|end| end == "npy")).collect();
        if !arrays.is_empty() {
            return self.read_npy_folder(&arrays, purpose);
        }
        if ["train-images", "t10k-images"].iter().any(|stem| datasets::find(folder, stem, 3).is_ok()) {
            let path = datasets::find(folder, if purpose == Purpose::Fit { "train-images" } else { "t10k-images" }, 3)?;
            let name = path.file_name().unwrap_or_default().display();
            return self.read_idx(&path, purpose).map_err(|error| error.within(name));
        }
        self.read_images(folder, purpose)
    }

    fn assign(
        &self,
        names: &[String],
        purpose: Purpose,
        mut read: impl FnMut(&str) -> Result<Array>,
    ) -> Result<Contents> {
        let find = |name: &str| {
            let exact = names.iter().find(|ours| *ours == name);
            exact.or_else(|| names.iter().find(|ours| ours.eq_ignore_ascii_case(name)))
        };
        // Keras's `mnist.npz` has `x_train`, `y_train`, `x_test` and `y_test`.
        let firsts = || ["x"].into_iter().chain(self.inputs.first().map(|input| &*input.name));
        let has = |suffix: &str| firsts().any(|name| find(&format!("{name}{suffix}")).is_some());
        let is_split = !has("") && (has("_train") || has("_test"));
        let suffix = match purpose {
            _ if !is_split => "",
            Purpose::Fit => "_train",
            Purpose::Evaluate | Purpose::Predict => "_test",
        };
        let part = |name: &str| find(&format!("{name}{suffix}"));
        let mut used = Vec::new();
        let mut gather = |wanted: Vec<&str>, usual: &str, role: &str| {
            let mut arrays = Arrays::new();
            for &name in if wanted.is_empty() { std::slice::from_ref(&usual) } else { &wanted } {
                let is_alone = wanted.len() <= 1;
                let Some(found) = part(usual).filter(|_| is_alone).or_else(|| part(name)) else {
                    let subject =
                        format!("no array \"{}{suffix}\" for the {role}", if is_alone { usual } else { name });
                    return Err(Error::new(ErrorKind::Data, subject, format!("it has {names:?}")));
                };
                used.push(found);
                arrays = arrays.with(name, read(found)?)?;
            }
            Ok(arrays)
        };
        let mut inputs: Vec<_> = self.inputs.iter().map(|input| &*input.name).collect();
        let outputs: Vec<_> = self.outputs.iter().map(|output| &*output.name).collect();
        let is_target = |name: &str| ["y", WEIGHTS].iter().chain(&outputs).any(|ours| name.eq_ignore_ascii_case(ours));
        let is_lone = names.len() == 1 && inputs.len() == 1 && purpose == Purpose::Predict;
        if !is_split && !has("") && (inputs.is_empty() || is_lone) {
            inputs = names.iter().map(|name| &**name).filter(|name| !is_target(name)).collect();
        }
        let mut contents = Contents::new(gather(inputs, "x", "model's input")?);
        if purpose != Purpose::Predict {
            contents.targets = gather(outputs, "y", "targets")?;
            used.extend(part(WEIGHTS));
            contents.sample_weight = part(WEIGHTS).map(|name| read(name)).transpose()?;
            let other_part = if purpose == Purpose::Fit { "_test" } else { "_train" };
            let unused = names.iter().filter(|name| !(used.contains(name) || is_split && name.ends_with(other_part)));
            contents.notes.extend(unused.map(|name| format!("the array {name:?} is not used")));
        }
        Ok(contents)
    }
}
