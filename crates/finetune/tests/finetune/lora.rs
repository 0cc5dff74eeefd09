//! Adapters, and merging them.

use tinsmith_finetune::FineTuner;
use tinsmith_finetune::models::{Architecture, BertClassifier, LanguageModel, Pretrained, ResNet};
use tinsmith_finetune::train::data::Dataset;
use tinsmith_finetune::train::layers::{Context, Precision};
use tinsmith_finetune::train::tensor::{Param, Random};

use crate::{checkpoint, greatest_difference, images, load, tokens, weights};

fn outputs(model: &impl Architecture, data: &Dataset) -> Vec<f32> {
    model.forward(&data.x().rows(0..4).unwrap(), &mut Context::inference()).unwrap().to_vec().unwrap()
}

fn check<M: Architecture>(name: &str, data: &Dataset, precision: Precision) {
    let source = checkpoint(name);
    let mut model: M = load(&source);
    let (plain, paths) = (outputs(&model, data), model.named_params());
    assert!(model.add_lora(0).is_err() && model.add_lora(1 << 40).is_err());
    model.add_lora(2).unwrap();
    assert!(model.add_lora(2).is_err());
    assert!(greatest_difference(&outputs(&model, data), &plain) < 1e-6, "{name}");

    for (_, up) in model.named_params().iter().filter(|(path, _)| path.ends_with("lora/up")) {
        up.assign(&Random::new(3).normal(up.value().shape(), 0.0, 0.2).unwrap()).unwrap();
    }
    let (adapted, folder) = (outputs(&model, data), tempfile::tempdir().unwrap());
    assert!(greatest_difference(&adapted, &plain) > 1e-2, "{name}");
    source.save(&model, folder.path()).unwrap();
    let unmerged: M = load(&Pretrained::open(folder.path()).unwrap());
    assert!(greatest_difference(&outputs(&unmerged, data), &adapted) < 1e-4, "{name}");
    model.merge_lora().unwrap();
    assert!(model.named_params() == paths && !model.params().iter().any(Param::is_frozen));
    source.save(&model, folder.path()).unwrap();
    let merged: M = load(&Pretrained::open(folder.path()).unwrap());
    assert!(greatest_difference(&outputs(&merged, data), &adapted) < 1e-4, "{name}");

    let before = weights(&model);
    let tuner = FineTuner::new(model).lora(2).learning_rate(0.02).micro_batch_size(5).recompute(true);
    let mut tuner = tuner.precision(precision);
    let losses = tuner.fit(data).unwrap().epochs(12).verbose(false).run().unwrap().get("loss").unwrap();
    assert!(losses[11] < 0.95 * losses[0], "{name}: {losses:?}");
    for (((path, _), before), after) in paths.iter().zip(before).zip(weights(&tuner.finish().unwrap())) {
        let is_head = name != "llama" && (path.starts_with("head") || path.starts_with("pooler"));
        let is_adapted = path.ends_with("kernel") && !path.starts_with("head");
        assert_eq!(before != after, is_head || is_adapted, "{name}: {path}");
    }
}

#[test]
fn adapters_start_at_nothing_train_alone_and_merge_into_a_plain_model() {
    let data = tokens(12, 6);
    check::<BertClassifier>("bert", &data, Precision::Mixed);
    check::<LanguageModel>("llama", &Dataset::new(data.x(), data.x()).unwrap(), Precision::F32);
    check::<ResNet>("resnet-basic", &images(12), Precision::F32);
}
