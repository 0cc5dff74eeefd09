//! `fit` under `auto`, on a GPU whose driver refuses or miscompiles one family of kernels after another.

use std::io::Write;
use std::sync::Arc;

use tinsmith_data::Dataset;
use tinsmith_layers::{Context, Layer, MeanSquaredError, set_seed};
use tinsmith_optim::SGD;
use tinsmith_tensor::record::{GatedCell, RecurrentPass};
use tinsmith_tensor::{AttentionOptions, INFER, Padding, Random, Sliding, Tensor, Visitor};
use tinsmith_wgpu::{Family, Form, Gpu, GpuOptions, Sabotage};

use super::tests::{FAKE_GPU, FakeGpu};
use super::*;
use crate::Trainer;

/// Each family, with the start of its kernels' names.
const FAMILIES: [(Family, &str); 11] = [
    (Family::Map, "map"),
    (Family::Reduce, "reduce"),
    (Family::Matmul, "matmul"),
    (Family::Conv, "conv"),
    (Family::Depthwise, "depthwise"),
    (Family::Pool, "pool"),
    (Family::Scatter, "scatter"),
    (Family::Sort, "argsort"),
    (Family::CumSum, "cumsum"),
    (Family::Recurrence, "recurrence"),
    (Family::Attention, "attention"),
];

/// A model whose training needs one family, beside maps and reductions.
struct Needs {
    family: Family,
    weight: Param,
}

impl Module for Needs {
    fn visit(&self, visitor: &mut Visitor) {
        self.weight.visit(visitor);
    }
}

impl Layer for Needs {
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let (weight, sliding) = (self.weight.value(), Sliding::new().padding(Padding::Same));
        let y = (x * &weight)?;
        let y = match self.family {
            Family::Map | Family::Reduce => y,
            Family::Matmul => x.matmul(&weight)?,
            Family::Conv => x.conv(&weight.reshape([2, 2, 4, 4])?, &sliding)?,
            Family::Depthwise => x.depthwise_conv(&weight.reshape([4, 4, 4, 1])?, &sliding)?,
            Family::Pool => y.max_pool(2, 1, Padding::Same)?,
            Family::Scatter => y.gather(&Tensor::from_vec(vec![3, 0, 0, 2], [4])?, 1)?,
            Family::Sort => (y * x.argsort(-1)?.cast(x.dtype())?)?,
            Family::CumSum => y.cumsum(-1)?,
            Family::Recurrence => {
                let pass = RecurrentPass { cell: GatedCell::Lstm, reverse: false, mask: None, dropout: None };
                let (sums, state) = (y.reshape([INFER, 4, 16])?, x.slice(1, ..2)?.index(2, 0)?.swap_axes(0, 1)?);
                pass.run([&sums, &weight.reshape([4, 16])?, &state])?[0].expand_dims(1)?
            }
            Family::Attention => y.attention(x, x, &AttentionOptions::new().force_tiled(true))?,
        };
        y.tanh()?.mean([1, 2])
    }
}

/// The weights, and where the run ended.
fn trained(family: Family, named: Option<&Device>) -> Result<(Vec<f32>, Device)> {
    let make = move || {
        set_seed(1);
        let mut random = Random::new(1);
        let model = Needs { family, weight: Param::new(random.normal([4, 4, 4], 0.0, 0.3)?)? };
        let data = Dataset::new(random.normal([24, 4, 4, 4], 0.0, 1.0)?, random.normal([24, 4], 0.0, 1.0)?)?;
        Device::cpu().flush()?;
        Result::<_>::Ok((
            model,
            data,
            Trainer::new(SGD::new(0.5), MeanSquaredError::default()).batch_size(4).verbose(false),
        ))
    };
    // A seed on this thread would have the device chosen by estimate.
    let (model, data, mut trainer) = thread::spawn(make).join().unwrap()?;
    named.into_iter().try_for_each(|device| model.move_to(device))?;
    let history = trainer.fit(&model, &data).epochs(2).run()?;
    Ok((model.weight.value().to_vec()?, history.device().clone()))
}

fn ends_with_the_right_weights(compiles: bool) -> Result<()> {
    let cache = tempfile::tempdir()?;
    for (family, kernel) in FAMILIES {
        let (wanted, _) = trained(family, Some(&Device::cpu()))?;
        for through in [Form::Fastest, Form::Smallest] {
            let options = GpuOptions::default().allow_software(true).cache_folder(Some(cache.path().into()));
            let gpu = match Gpu::open(&options.sabotage(Sabotage { family, through, compiles })) {
                Ok(gpu) => Arc::new(gpu),
                Err(error) if std::env::var("TINSMITH_REQUIRE_GPU").is_ok_and(|value| value == "1") => {
                    return Err(error);
                }
                // The test harness hides what `eprintln!` prints.
                Err(error) => return Ok(writeln!(std::io::stderr(), "skipped a GPU test: {}", error.message())?),
            };
            let device = Device::from_backend(gpu.clone());
            FAKE_GPU.set(Some(FakeGpu { gpu: device.clone(), seconds: [0.4, 0.001] }));
            let ((got, ended_on), what) =
                (trained(family, None)?, format!("{family:?} through {through:?}: {:?}", gpu.warnings()));
            assert!(got.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-5), "{what}");

            let (home, remedy) =
                if through == Form::Fastest { (&device, "A plainer kernel") } else { (&Device::cpu(), "the CPU does") };
            let says_so = |line: &String| line.contains(kernel) && line.contains(remedy) && line.contains("report");
            assert!(ended_on == *home && gpu.warnings().iter().any(says_so), "{what}");
            if through == Form::Smallest {
                let error = trained(family, Some(&device)).unwrap_err();
                assert!(error.message().contains(kernel), "{what}: {error}");
            }
        }
    }
    Ok(())
}

#[test]
fn when_the_driver_refuses_a_family() -> Result<()> {
    ends_with_the_right_weights(false)
}

#[test]
fn when_the_driver_gets_a_family_wrong() -> Result<()> {
    ends_with_the_right_weights(true)
}
