//! What a resume checks.

use tinsmith_finetune::FineTuner;
use tinsmith_finetune::models::BertClassifier;

use crate::{checkpoint, load, tokens};

#[test]
fn a_base_with_the_same_shapes_and_other_settings_is_refused() {
    let (folder, data) = (tempfile::tempdir().unwrap(), tokens(4, 6));
    let run = |dropout, epochs| {
        let mut tuner = FineTuner::new(load::<BertClassifier>(&checkpoint("bert").with_dropout(dropout)));
        tuner.fit(&data)?.epochs(epochs).verbose(false).checkpoint(folder.path()).resume(true).run()
    };
    run(0.0, 1).unwrap();
    let error = run(0.25, 2).unwrap_err();
    assert!(error.message().contains("its base model's dropout was 0, and is now 0.25"), "{error}");
    assert_eq!(run(0.0, 2).unwrap().epochs().len(), 2);
}
