//! A loaded model in `fit`.

use tinsmith_data::{Array, Dataset};
use tinsmith_models::layers::tensor::Result;
use tinsmith_models::layers::{SparseCategoricalCrossentropy, set_seed};
use tinsmith_models::{Architecture, BertClassifier, Pretrained};
use tinsmith_optim::Adam;
use tinsmith_train::Trainer;

use crate::fixture;

#[test]
fn a_classifier_learns_from_named_inputs_or_from_its_tokens_alone() -> Result<()> {
    set_seed(0);
    let source = Pretrained::open(fixture("bert-base"))?.with_labels(["cat", "dog"])?.with_dropout(0.0);
    let tokenizer = source.tokenizer()?;
    let texts = ["the cat", "a dog ran", "a cat sat on", "dog"].map(|text| tokenizer.encode(text).unwrap());
    let [ids, mask, segments] = tokenizer.pad(&texts)?.map(|x| Array::from_vec(x.to_vec::<i32>()?, x.shape()));
    let (ids, mask, labels) = (ids?, mask?, vec![0, 1, 0, 1]);
    let inputs = [("token_type_ids", segments?), ("attention_mask", mask), ("input_ids", ids.clone())];
    for data in [Dataset::new(inputs, labels.clone())?, Dataset::new(ids, labels)?] {
        let mut model = source.load::<BertClassifier>()?.model;
        model.set_recompute(true);
        let mut trainer = Trainer::new(Adam::new(0.01), SparseCategoricalCrossentropy::from_logits()).verbose(false);
        trainer.fit(&model, &data).epochs(80).run()?;
        assert!(trainer.evaluate(&model, &data)?.get("loss")? < 0.1);
    }
    Ok(())
}
