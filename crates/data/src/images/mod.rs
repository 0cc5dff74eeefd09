//! A folder of images, with a folder in it for each class.

mod decode;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, thread};

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::reader::children;
use crate::schema::{Column, Encoding};
use crate::values::{Stream, Values};
use crate::{Array, Arrays, Contents, Purpose, Reader, Schema};

const EXTENSIONS: [&str; 6] = ["bmp", "gif", "jpeg", "jpg", "png", "webp"];

/// The folders that archivers and systems leave among a user's own.
const LITTER: [&str; 5] = ["__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"];

/// Keras's height, width and channels, for those that the model leaves open.
const USUAL_SHAPE: [usize; 3] = [256, 256, 3];
const MAX_SIDE: usize = 8192;

struct Images {
    folder: PathBuf,
    /// Within the folder.
    files: Vec<PathBuf>,
    shape: [usize; 3],
    preparation: Option<Preparation>,
    /// Whether each is turned as its EXIF orientation says.
    is_upright: bool,
}

type Prepare = dyn Fn(&[u8], usize, usize) -> Result<Vec<f32>> + Send + Sync;

/// What takes the place of Keras's resizing.
#[derive(Clone)]
pub(crate) struct Preparation {
    shape: [usize; 3],
    function: Arc<Prepare>,
}

impl fmt::Debug for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Preparation to {:?}", self.shape)
    }
}

impl Reader {
    /// Reads only images, a folder of them or one file, and has `prepare` make each into a sample of this shape.
    /// It is given an image's red, green and blue bytes row by row, its height and its width.
    pub fn prepare_images(
        self,
        shape: [usize; 3],
        prepare: impl Fn(&[u8], usize, usize) -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Self {
        Self { preparation: Some(Preparation { shape, function: Arc::new(prepare) }), ..self }
    }

    pub(crate) fn read_images(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let (folder, entries) = match path.parent().filter(|_| path.is_file()) {
            Some(parent) => (parent, vec![path.to_owned()]),
            None => (path, children(path)?),
        };
        let (mut files, mut skipped, mut labels, mut schema) = (Vec::new(), Vec::new(), Vec::new(), None);
        let entries = entries.into_iter().filter(|path| self.as_version_1 || !is_litter(path));
        let (folders, loose): (Vec<_>, Vec<_>) = entries.partition(|path| path.is_dir());
        let names =
            Vec::from_iter(folders.iter().map(|path| path.file_name().unwrap_or_default().display().to_string()));
        if purpose == Purpose::Predict {
            (files, skipped) = loose.into_iter().partition(|path| is_image(path));
            folders.iter().try_for_each(|folder| walk(folder, &mut files, &mut skipped))?;
        } else {
            skipped.extend(loose);
            let classes = self.known_classes()?.unwrap_or(&names);
            check_classes(&names, classes)?;
            if self.known_classes()?.is_none() && !names.is_empty() {
                self.check_class_count(0, classes)?;
            }
            for (folder, name) in folders.iter().zip(&names) {
                walk(folder, &mut files, &mut skipped).map_err(|error| error.within(name))?;
                if self.as_version_1 {
                    files.retain(|file| !file.extension().is_some_and(|end| end.eq_ignore_ascii_case("webp")));
                }
                labels.resize(files.len(), classes.iter().take_while(|class| *class != name).count());
            }
            let label = Column::new("class", Encoding::Index, classes.to_vec());
            schema = Some(Schema { inputs: Vec::new(), labels: vec![label], ignored: Default::default() });
        }
        if files.is_empty() {
            let wanted = match (&self.preparation, purpose) {
                (None, _) => "a folder needs .npy files, MNIST's idx files, or for each class a folder of images",
                (Some(_), Purpose::Predict) => "the model needs an image, or a folder of them",
                (Some(_), _) => "the model needs for each class a folder of images",
            };
            return Err(Error::new(ErrorKind::Data, "no data", format!("{wanted} ({})", EXTENSIONS.join(", "))));
        }
        let within = |path: &PathBuf| path.strip_prefix(folder).unwrap_or(path).to_owned();
        let (files, shape) = (Vec::from_iter(files.iter().map(within)), self.image_shape()?);
        let (count, shown) = (files.len(), files.iter().map(|file| file.display().to_string()).collect());
        let mut images = Images {
            folder: folder.into(),
            files,
            shape,
            preparation: self.preparation.clone(),
            is_upright: !self.as_version_1,
        };
        let bytes = (count as u64).saturating_mul((shape.iter().product::<usize>() * size_of::<f32>()) as u64);
        let shape = [&[count], &shape[..]].concat();
        let x = if bytes > self.stream_above {
            images.folder = std::path::absolute(folder).unwrap_or(images.folder);
            Array::from_stream(images, &shape)
        } else {
            Array::from_values(images.decode(&Vec::from_iter(0..count))?, &shape)
        };
        let mut contents = Contents { files: shown, is_grouped: true, ..Contents::new(Arrays::new().with("x", x)?) };
        if let Some(classes) = schema.as_ref().and_then(Schema::classes) {
            contents.targets = Arrays::new().with("y", labels)?;
            contents.notes.push(format!("found {count} images of {} classes", classes.len()));
        }
        if let Some(first) = skipped.first().map(within) {
            contents.notes.push(format!("files that are not used: {}, such as {}", skipped.len(), first.display()));
        }
        Ok(Contents { schema, ..contents })
    }

    fn image_shape(&self) -> Result<[usize; 3]> {
        let [height, width, channels] = match self.inputs.first().map(|port| &port.shape[..]) {
            _ if let Some(preparation) = &self.preparation => preparation.shape.map(Some),
            None => [None; 3],
            Some(&[height, width]) => [height, width, Some(1)],
            Some(&[height, width, channels]) => [height, width, channels],
            Some(_) => [Some(0); 3],
        };
        let shape = [(height, 0), (width, 1), (channels, 2)].map(|(size, axis)| size.unwrap_or(USUAL_SHAPE[axis]));
        if matches!(shape, [1..=MAX_SIDE, 1..=MAX_SIDE, 1 | 3 | 4]) {
            return Ok(shape);
        }
        let reason =
            format!("images need [height, width, channels], with sides up to {MAX_SIDE} and 1, 3 or 4 channels");
        let subject = self.inputs.first().map_or_else(|| format!("{shape:?}"), |port| format!("input {:?}", port.name));
        Err(Error::new(ErrorKind::Shape, subject, reason))
    }
}

fn check_classes(folders: &[String], classes: &[String]) -> Result<()> {
    let has = |names: &[&str]| folders.iter().any(|folder| names.contains(&&*folder.to_lowercase()));
    if has(&["train", "training"]) && has(&["test", "testing", "val", "valid", "validation"]) && folders.len() <= 3 {
        let reason = "these look like parts of the data, not classes; name the one that you want";
        return Err(Error::new(ErrorKind::Data, format!("the folders {folders:?}"), reason));
    }
    match folders.iter().find(|folder| !classes.contains(folder)) {
        Some(folder) => {
            let reason = format!("it is not among the model's classes {classes:?}; rename it or move it away");
            Err(Error::new(ErrorKind::Data, format!("the folder {folder:?}"), reason))
        }
        None => Ok(()),
    }
}

fn is_litter(path: &Path) -> bool {
    path.file_name().is_some_and(|name| LITTER.iter().any(|litter| name == *litter))
}

fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|ours| EXTENSIONS.iter().any(|extension| ours.eq_ignore_ascii_case(extension)))
}

/// Lists a folder's images at any depth in Keras's order: by folder, and then by name. Links to folders are not
/// followed, since they can make a loop.
fn walk(top: &Path, images: &mut Vec<PathBuf>, skipped: &mut Vec<PathBuf>) -> Result<()> {
    let (start, mut folders) = (images.len(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in children(&folder)? {
            match path.is_dir() {
                true if is_litter(&path) => {}
                true if !path.is_symlink() => folders.push(path),
                false if is_image(&path) => images.push(path),
                _ => skipped.push(path),
            }
        }
    }
    images[start..].sort_by(|a, b| a.parent().map(Path::as_os_str).cmp(&b.parent().map(Path::as_os_str)));
    Ok(())
}

impl Images {
    fn fill(&self, path: &Path, sample: &mut [f32]) -> Result<()> {
        let image = decode::open(path, self.is_upright)?;
        let Some(Preparation { shape, function }) = &self.preparation else {
            decode::resize(image, self.shape, sample);
            return Ok(());
        };
        let (height, width) = (image.height() as usize, image.width() as usize);
        let prepared = function(&image.into_rgb8(), height, width)?;
        if prepared.len() != sample.len() {
            let reason = format!("{} numbers are not a sample of {shape:?}", prepared.len());
            return Err(Error::new(ErrorKind::Shape, "prepare_images", reason));
        }
        sample.copy_from_slice(&prepared);
        Ok(())
    }

    /// Decodes on every core. Of several errors, the one for the earliest row is returned.
    fn decode(&self, rows: &[usize]) -> Result<Values> {
        let width: usize = self.shape.iter().product();
        let mut pixels = Vec::new();
        (pixels.try_reserve_exact(rows.len().saturating_mul(width)))
            .map_err(|error| Error::new(ErrorKind::Memory, "cannot read the images", error))?;
        pixels.resize(rows.len() * width, 0.0);
        let share = rows.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get)).max(1);
        let fill = |rows: &[usize], pixels: &mut [f32]| {
            rows.iter().zip(pixels.chunks_mut(width)).try_for_each(|(&row, pixels)| {
                let file = &self.files[row];
                self.fill(&self.folder.join(file), pixels).map_err(|error| error.within(file.display()))
            })
        };
        thread::scope(|scope| {
            let shares = rows.chunks(share).zip(pixels.chunks_mut(share * width));
            let workers =
                shares.map(|(rows, pixels)| thread::Builder::new().spawn_scoped(scope, move || fill(rows, pixels)));
            let results = Vec::from_iter(workers).into_iter().map(|worker| worker.ok()?.join().ok());
            let stopped =
                || Err(Error::new(ErrorKind::Io, "cannot read the images", "a thread that decodes them failed"));
            Vec::from_iter(results).into_iter().try_for_each(|result| result.unwrap_or_else(stopped))
        })?;
        Ok(Values::F32(pixels))
    }
}

impl Stream for Images {
    fn read(&self, rows: &[usize]) -> Result<Values> {
        self.decode(rows).map_err(|error| error.within(self.folder.display()))
    }
}
