//! The manual's Rust, word for word, among what it takes for granted. Those that write files share one folder.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs};

use tinsmith::prelude::*;

#[test]
fn every_snippet_of_the_manual_is_compiled() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let bare = |text: &str| String::from_iter(text.split_whitespace());
    let mut code = String::new();
    for file in ["tinsmith/tests/manual/snippets.rs", "tinsmith/tests/manual/own_layer.rs"]
        .into_iter()
        .chain(["tensor/src/ops/activation.rs", "layers/src/leaky_relu.rs"])
    {
        code += &bare(&fs::read_to_string(root.join("crates").join(file))?);
    }
    let pages = fs::read_dir(root.join("docs"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>>>()?;
    // That page's program depends on one crate alone, so it is built outside the workspace.
    for page in pages.iter().chain([&root.join("README.md")]).filter(|page| !page.ends_with("installing.md")) {
        for rest in fs::read_to_string(page)?.split("```rust").skip(1) {
            let snippet = rest.split("```").next().unwrap_or_default();
            assert!(code.contains(&bare(snippet)), "copy this from {} to {}:{snippet}", page.display(), file!());
        }
    }
    Ok(())
}

/// Moves to an empty folder, and gives a classifier of two classes and its data.
fn start() -> Result<(Sequential, Trainer, Dataset)> {
    static MOVED: Once = Once::new();
    MOVED.call_once(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual");
        _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).and_then(|()| env::set_current_dir(folder)).unwrap();
    });
    set_seed(1);
    let x = Random::new(1).normal([64, 2], 0.0, 1.0)?;
    let model = Sequential::new([2]).add(Dense::new(1).activation(Sigmoid)).build()?;
    let trainer = Trainer::new(Adam::new(0.1), BinaryCrossentropy::default()).verbose(false);
    Ok((model, trainer, Dataset::new(&x, x.sum(-1)?.greater(0)?)?))
}

#[test]
#[rustfmt::skip]
fn readme() -> Result<()> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/mnist-sample");
    set_seed(1);
    use tinsmith::prelude::*;

    let (train, test) = datasets::mnist(folder)?;
    let model = Sequential::new([28, 28])
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10).activation(Softmax))
        .build()?;
    let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default()).metric(Accuracy);
    trainer.fit(&model, &train).epochs(5).run()?;
    println!("{}", trainer.evaluate(&model, &test)?);
    assert_eq!(trainer.optimizer().iterations()?, 5 * train.len().div_ceil(32));
    Ok(())
}

#[test]
#[rustfmt::skip]
fn tensors() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], [2, 2])?;
    let y = (x.matmul(&x)? * 0.5 + &x)?.sum(-1)?;
    assert_eq!(y.to_vec::<f32>()?, [11.5, 25.5]);

    let (train, model) = (start()?.2, Dense::new(2).build_for([2])?);
    let (mut adam, mut context) = (Adam::default(), Context::training(next_seed()));
    for batch in train.batches(32).shuffle(next_seed()) {
        let Batch { x, y, .. } = batch?;
        let (_loss, gradients) = value_and_grad(&model, || cross_entropy(&model.forward(&x, &mut context)?, &y))?;
        adam.step(gradients)?;
    }
    assert_eq!(adam.iterations()?, 2);
    Ok(())
}

#[test]
#[rustfmt::skip]
fn layers() -> Result<()> {
    struct Residual { up: Dense, down: Dense }
    impl_module!(Residual { up, down });

    impl Layer for Residual {
        fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
            x + self.down.forward(&self.up.forward(x, context)?, context)
        }
    }

    let model = Residual { up: Dense::new(32).activation(Gelu).build_for([8])?, down: Dense::new(8).build_for([32])? };
    assert_eq!(model.forward(&Tensor::ones([4, 8])?, &mut Context::inference())?.shape(), [4, 8]);

    let dense = Dense::new(64).kernel_regularizer(Regularizer::l2(1e-4)).kernel_constraint(Constraint::max_norm(3.0));
    assert!(dense.build_for([8])?.penalty(&mut Context::inference())?.is_some());
    Ok(())
}

#[test]
#[rustfmt::skip]
fn training() -> Result<()> {
    let (model, _, train) = start()?;
    let test = train.clone();
    use tinsmith::optim::schedules::CosineDecay;
    use tinsmith::prelude::*;

    let adam = Adam::new(0.001).schedule(CosineDecay::new(5_000)).global_clipnorm(1.0);
    let mut trainer = Trainer::new(adam, BinaryCrossentropy::default().label_smoothing(0.1))
        .metric(metrics::AUC::default())
        .metric(metrics::Recall::default());
    let history = trainer.fit(&model, &train).epochs(10).class_weight([(0, 1.0), (1, 5.0)]).run()?;
    println!("{}", trainer.evaluate(&model, &test)?.get("auc")?);
    assert_eq!(history.get("recall")?.len(), 10);

    let (title, body) = (Symbol::input("title", [2]), Symbol::input("body", [2]));
    let both = Symbol::join([&title, &body], Concatenate::new());
    let heads = [both.apply_named("topic", Dense::new(3)), both.apply_named("urgency", Dense::new(1))];
    let model = Functional::new([title, body], heads)?;
    let [titles, bodies, topics, urgencies] = [train.x(), train.x(), train.y(), train.y()];
    let data = Dataset::new([("title", titles), ("body", bodies)], [("topic", topics), ("urgency", urgencies)])?;
    let mut trainer = Trainer::new(Adam::default(), MeanSquaredError::default())
        .output("topic", Head::new(SparseCategoricalCrossentropy::from_logits()).loss_weight(0.5).metric(Accuracy));
    trainer.fit(&model, &data).run()?; // loss, topic_loss, urgency_loss, topic_accuracy
    let outputs = predict(&model, data.inputs()).run_all()?;
    assert_eq!([outputs[0].shape(), outputs[1].shape()], [[64, 3], [64, 1]]);
    let scores = trainer.evaluate(&model, &data)?;
    assert!(scores.iter().map(|(name, _)| name).eq(["loss", "topic_loss", "urgency_loss", "topic_accuracy"]), "{scores}");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn runs_and_keras_files() -> Result<()> {
    let (model, mut trainer, data) = start()?;
    use tinsmith::prelude::callbacks::{EarlyStopping, ModelCheckpoint, TensorBoard};

    let history = (trainer.fit(&model, &data).epochs(100).validation_split(0.2))
        .callback(EarlyStopping::default().patience(5).restore_best_weights(true))
        .callback(ModelCheckpoint::new("best.keras").save_best_only(true))
        .callback(TensorBoard::new("logs").histogram_freq(1))
        .checkpoint("run")
        .resume(true)
        .run()?;
    println!("{:?} on the {}", history.get("val_loss")?, history.device());
    assert!(["run/checkpoint.tinsmith", "logs"].iter().all(|path| Path::new(path).exists()));

    fs::rename("best.keras", "model.keras")?;
    let saved = load_model("model.keras")?;
    println!("{}", saved.model.summary());
    let mut trainer = saved.trainer()?;
    trainer.fit(&saved.model, &data).epochs(3).run()?;
    trainer.save(&saved.model, "trained.keras")?;
    assert_eq!(load_model("trained.keras")?.trainer()?.optimizer().iterations()?, trainer.optimizer().iterations()?);
    Ok(())
}

#[test]
#[rustfmt::skip]
fn data() -> Result<()> {
    start()?;
    fs::write("visits.csv", "Pages,Revenue\n1,FALSE\n2,FALSE\n7,TRUE\n3,FALSE\n9,TRUE\n")?;
    let data = Reader::new().label("Revenue").open("visits.csv", Purpose::Fit)?.dataset()?;
    let (train, test) = data.shuffled(1).validation_split(0.2)?;
    assert_eq!((train.len(), test.len()), (4, 1));

    let (texts, labels) = (["Dull.", "A joy."], vec![0, 1]);
    let vectorizer = TextVectorization::new().max_tokens(20_000).output_sequence_length(200).adapt(&texts)?;
    let data = Dataset::new(vectorizer.vectorize(&texts)?, labels)?;
    vectorizer.save("vocabulary.json")?;   // for `TextVectorization::load`
    assert_eq!(data.x().shape(), [2, 200]);
    assert_eq!(TextVectorization::load("vocabulary.json")?.vocabulary(), vectorizer.vocabulary());
    Ok(())
}

#[test]
#[rustfmt::skip]
fn memory_profiling_and_several_machines() -> Result<()> {
    let _world = tinsmith::distributed::init()?;
    let device = Device::cpu();
    set_memory_limit(Some("8GiB".parse()?));            // every device, also one that is opened later
    device.set_memory_limit(Some("2GiB".parse()?));     // this one only
    assert_eq!(device.memory_limit().0, 2 << 30);

    let (model, mut trainer, train) = start()?;
    let (history, report) = profile(|| trainer.fit(&model, &train).run())?;
    println!("{report}");
    report.write("profile")?;
    assert!(history.epochs().len() == 1 && Path::new("profile/report.html").exists());
    debug_nan(|| trainer.fit(&model, &train).run())?;
    Ok(())
}

#[test]
#[cfg(feature = "onnx")]
#[rustfmt::skip]
fn onnx() -> Result<()> {
    let (sequential, ..) = start()?;
    let own = Embedding::new(10, 4).build_for([1])?;
    use tinsmith::onnx::Export;

    Export::new(&sequential).write("model.onnx")?;
    Export::new(&own).input("tokens", [ANY], DType::I32).output_names(["logits"]).write("own.onnx")?;
    assert!(Path::new("model.onnx").exists() && Path::new("own.onnx").exists());
    Ok(())
}

#[test]
#[ignore = "fetches a checkpoint"]
#[cfg(all(feature = "hub", feature = "text"))]
#[rustfmt::skip]
fn generation() -> Result<()> {
    use tinsmith::models::{LanguageModel, Pretrained, Sampling};

    let source = Pretrained::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let (tokenizer, model) = (source.tokenizer()?, source.load::<LanguageModel>()?.model);
    let prompt = tokenizer.encode_whole("Gravity is")?;
    for piece in tokenizer.stream(&prompt, model.generate(&prompt, 50, &Sampling::greedy())?) {
        print!("{}", piece?);
    }
    assert_eq!(tokenizer.decode(&prompt)?, "Gravity is");
    Ok(())
}

#[test]
#[ignore = "fetches a checkpoint"]
#[cfg(all(feature = "hub", feature = "text"))]
#[rustfmt::skip]
fn chat() -> Result<()> {
    use tinsmith::models::{Chat, LanguageModel, Pretrained, Sampling};

    let source = Pretrained::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let template = source.chat_template(&source.tokenizer()?)?.expect("an instruct model has one");
    let model = source.load::<LanguageModel>()?.model;
    let mut chat = Chat::new(&model, &template).system("Answer in one sentence.");
    let reply = chat.reply("What is gravity?", 200, &Sampling::greedy(), |_piece| Ok(()))?;
    println!("{}", reply.text);
    assert!(reply.text.contains("force"));
    Ok(())
}

#[test]
#[ignore = "fetches a checkpoint"]
#[cfg(all(feature = "hub", feature = "text"))]
#[rustfmt::skip]
fn new_heads() -> Result<()> {
    start()?;
    use tinsmith::models::{Architecture, BertClassifier, Pretrained};

    let source = Pretrained::open("google-bert/bert-base-uncased")?.with_labels(["bad", "good"])?.with_dropout(0.1);
    let mut model = source.load::<BertClassifier>()?.model;   // `.notes` says which weights are new or unused
    model.set_recompute(true);                                // keeps only each block's input for the backward pass
    // … train …
    source.save(&model, "reviews")?;
    assert!(Path::new("reviews/model.safetensors").exists());
    Ok(())
}

#[test]
#[ignore = "fetches a checkpoint"]
#[cfg(all(feature = "hub", feature = "text"))]
#[rustfmt::skip]
fn fine_tuning() -> Result<()> {
    start()?;
    use tinsmith::finetune::{FineTuner, labelled_texts};
    use tinsmith::models::{BertClassifier, Pretrained};

    Device::auto()?.make_current();   // it trains where it is loaded
    let source = Pretrained::open("google-bert/bert-base-uncased")?.with_labels(["bad", "good"])?;
    let tokenizer = source.tokenizer()?;
    let data = labelled_texts(&tokenizer, &[tokenizer.encode("Dull.")?, tokenizer.encode("A joy.")?], &[0, 1])?;
    let mut tuner = FineTuner::new(source.load::<BertClassifier>()?.model).lora(8);
    tuner.fit(&data)?.epochs(2).checkpoint("tuning").run()?;
    source.save(&tuner.finish()?, "reviews-model")?;
    assert!(Path::new("reviews-model/model.safetensors").exists());
    Ok(())
}

#[test]
#[rustfmt::skip]
fn programs() -> Result<()> {
    let (model, mut adam, mut context) = (Dense::new(2).build_for([2])?, Adam::new(0.1), Context::training(0));
    let batches = vec![[Tensor::eye(2)?, Tensor::arange(2)?]; 10];
    let mut train_step = |batch: &[Tensor]| {
        let loss = || cross_entropy(&model.forward(&batch[0], &mut context)?, &batch[1]);
        let (loss, gradients) = value_and_grad(&model, loss)?;
        adam.step(gradients)?;
        Ok(vec![loss])
    };
    let step = Program::capture(&batches[0], &mut train_step)?;   // computes nothing, and changes nothing
    let outputs = step.run(&batches[0])?;                         // one step, with none of your code
    let all_outputs = step.run_each(&batches)?;                   // many steps in one call
    assert!(all_outputs[9][0].item::<f32>()? < outputs[0].item::<f32>()? / 2.0 && adam.iterations()? == 11);
    Ok(())
}
