//! A run keeps its GPU's tiles, whatever the GPU has been given since it began.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tinsmith_train::Trainer;
use tinsmith_train::callbacks::{Callback, Run};
use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::{Device, Error, ErrorKind, Module, Result};
use tinsmith_wgpu::{Gpu, GpuOptions, Start};

/// Sees that nobody else can change the tuning, and fails in the given epoch.
struct Meddler<'a>(&'a str, usize);

impl Callback for Meddler<'_> {
    fn on_epoch_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        assert!(run.device().keep_tuning_as(self.0).is_err());
        if run.epoch() == self.1 { Err(Error::new(ErrorKind::Io, "crash", "as planned")) } else { Ok(()) }
    }
}

fn train(device: &Device, folder: &Path, meddler: Meddler<'_>) -> Result<Vec<f32>> {
    set_seed(0);
    let x = Array::from_vec(Vec::from_iter((0..9600).map(|at| (at * at % 97) as f32 / 49.0 - 1.0)), [24, 400])?;
    let data = Dataset::new(x, Array::from_vec(vec![0.5f32; 24 * 20], [24, 20])?)?;
    device.scope(|| {
        let model = Sequential::new([400]).add(Dense::new(132)).add(Dense::new(4)).add(Dense::new(20)).build()?;
        let mut trainer = Trainer::new(SGD::new(0.01), MeanSquaredError::default());
        let fit = trainer.fit(&model, &data).epochs(3).verbose(false).callback(meddler);
        fit.checkpoint(folder).checkpoint_every(Duration::MAX).resume(true).run()?;
        model.params()[0].value().to_vec()
    })
}

#[test]
fn a_resumed_run_has_the_tiles_that_it_began_with() -> Result<()> {
    let options = GpuOptions::default().allow_software(true).cache_folder(None).safeguards(false);
    let gpu = match Gpu::open(&options.start_from(Start::Wrong)) {
        Ok(gpu) => gpu,
        Err(error) if std::env::var("TINSMITH_REQUIRE_GPU").as_deref() == Ok("1") => return Err(error),
        Err(_) => return Ok(writeln!(std::io::stderr(), "skipped a GPU test: no adapter")?),
    };
    let (first, third, device) = (gpu.starting_tuning(), gpu.hand_tuning(), Device::from_backend(gpu));
    let (own, folders) = (device.tuning(), [(); 3].map(|()| tempfile::tempdir().unwrap()));
    let run = |folder: usize, crash| train(&device, folders[folder].path(), Meddler(&third, crash));

    let kept = device.keep_tuning_as(&first)?;
    let unbroken = run(0, usize::MAX)?;
    assert!(run(1, 1).is_err_and(|error| error.kind() == ErrorKind::Io));
    drop(kept);
    assert_ne!(run(2, usize::MAX)?, unbroken, "the two tunings must differ in their bits");
    assert_eq!(run(1, usize::MAX)?, unbroken);
    assert_eq!(device.tuning(), own);
    Ok(())
}
