//! Weights alone.

use tinsmith_tensor::{Result, Tensor, impl_module};
use tinsmith_train::layers::*;
use tinsmith_train::{load_model, load_weights, save_weights};

use crate::{assert_says, fixture};

struct Own {
    norm: BatchNormalization,
    blocks: Vec<Dense>,
}
impl_module!(Own { norm, blocks });

impl Layer for Own {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.blocks.iter().try_fold(self.norm.forward(x, context)?, |x, block| block.forward(&x, context))
    }
}

fn own(widths: &[usize]) -> Result<Own> {
    let blocks = widths.iter().map(|&width| Dense::new(width).build_for([2])).collect::<Result<_>>()?;
    Ok(Own { norm: BatchNormalization::new().build_for([2])?, blocks })
}

fn values(model: &dyn Layer) -> Result<Vec<Vec<f32>>> {
    model.params().iter().map(|param| param.value().to_vec()).collect()
}

#[test]
fn any_model_goes_both_ways_and_a_misfit_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["own.weights.h5", "own.safetensors"] {
        let (path, saved, loaded) = (folder.path().join(name), own(&[2, 3])?, own(&[2, 3])?);
        save_weights(&saved, &path)?;
        assert_ne!(values(&loaded)?, values(&saved)?);
        load_weights(&loaded, &path)?;
        assert_eq!(values(&loaded)?, values(&saved)?);

        for (widths, words) in [(&[2, 4][..], "blocks/1/kernel"), (&[2], "no weight for it"), (&[2, 3, 1], "blocks/2")]
        {
            let other = own(widths)?;
            let before = values(&other)?;
            assert_says(load_weights(&other, &path), &[name, words]);
            assert_eq!(values(&other)?, before);
        }
    }
    assert_says(save_weights(&own(&[])?, folder.path().join("own.bin")), &["own.bin", ".safetensors"]);
    Ok(())
}

#[test]
fn kerass_weights_fill_the_same_model_built_here() -> Result<()> {
    let model = Sequential::new([3]).add(Dense::new(4)).add(Dense::new(3)).build()?;
    load_weights(&model, fixture("adam.keras"))?;
    assert_eq!(values(&model)?, values(&load_model(fixture("adam.keras"))?.model)?);
    Ok(())
}
