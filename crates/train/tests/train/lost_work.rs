//! A run must not lose what it or an earlier run has learned, nor resume as another run.

use std::fs;
use std::path::Path;

use tinsmith_train::callbacks::{CSVLogger, EarlyStopping, ModelCheckpoint};
use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::{Error, ErrorKind, Module, Result};
use tinsmith_train::{Fit, Trainer, load_model, load_weights};

const FILE: &str = "checkpoint.tinsmith";

/// With one number changed, if a row is given.
fn data(rows: usize, changed: Option<usize>) -> Result<Dataset> {
    let mut x = Vec::from_iter((0..2 * rows).map(|at| (at % 7) as f32 / 7.0));
    changed.into_iter().for_each(|row| x[2 * row] += 1e-4);
    Dataset::new(Array::from_vec(x, [rows, 2])?, vec![1f32; rows])
}

fn model(first: impl Layer + 'static) -> Result<Sequential> {
    Sequential::new([2]).add(Dense::new(3)).add(first).add(Dense::new(1)).build()
}

fn trainer() -> Trainer {
    Trainer::new(SGD::new(0.01), MeanSquaredError::default()).verbose(false).batch_size(1 << 16)
}

fn numbers(model: &dyn Module) -> Vec<f32> {
    model.params().iter().flat_map(|param| param.value().to_vec::<f32>().unwrap()).collect()
}

fn resuming<'a>(fit: Fit<'a>, folder: &Path) -> Fit<'a> {
    fit.checkpoint(folder).resume(true)
}

fn files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(entries);
    names.sort();
    names
}

fn failure() -> Error {
    Error::new(ErrorKind::Io, "failure", "as planned")
}

#[test]
fn a_resume_refuses_other_layers_and_options_but_not_other_names() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, data(4, None)?);
    let huber = |delta| Trainer::new(SGD::new(0.01).momentum(0.5), Huber::default().delta(delta)).verbose(false);
    let resume = |model: &dyn Layer, mut trainer: Trainer, fact: u8| {
        resuming(trainer.fit(model, &data), folder.path()).depends_on("own option", fact).run()
    };
    resume(&model(Dropout::new(0.1))?, huber(1.0), 0)?;
    resume(&model(SharedLayer::new(Dropout::new(0.1)).named("other"))?, huber(1.0), 0)?;

    let frozen = model(Dropout::new(0.1))?;
    frozen.layer("dense")?.set_trainable(false);
    let faster = Trainer::new(SGD::new(0.01).momentum(0.9), Huber::default());
    let others = [
        (model(Dropout::new(0.2))?, huber(1.0), 0, "layer 2's `rate` was 0.1"),
        (model(Identity::new())?, huber(1.0), 0, "layer 2's kind was Dropout, and is now Identity"),
        (frozen, huber(1.0), 0, "layer 1's `trainable` was true"),
        (model(Dropout::new(0.1))?, huber(2.0), 0, "loss's `delta` was 1"),
        (model(Dropout::new(0.1))?, faster, 0, "optimizer's `momentum` was 0.5"),
        (model(Dropout::new(0.1))?, huber(1.0), 1, "own option was 0, and is now 1"),
    ];
    for (model, trainer, fact, cause) in others {
        let error = resume(&model, trainer, fact).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn a_resume_refuses_the_same_layers_joined_in_another_way() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, data(4, None)?);
    let resume = |skips: bool| {
        let x = Symbol::input("x", [2]);
        let first = x.apply(Dense::new(2));
        let second = first.apply(Dense::new(2));
        let sum = Symbol::join([second, if skips { x.clone() } else { first }], Add::new());
        let model = Functional::new([x], [sum.apply(Dense::new(1))])?;
        resuming(trainer().fit(&model, &data), folder.path()).run()
    };
    resume(true)?;
    resume(true)?;
    assert!(resume(false).unwrap_err().message().contains("model's call 3"));
    Ok(())
}

#[test]
fn a_resume_notices_one_number_in_any_of_the_data() -> Result<()> {
    let (folder, model, rows) = (tempfile::tempdir()?, model(Identity::new())?, 100_000);
    let resume = |training, validation| {
        let (training, validation) = (data(rows, training)?, data(9, validation)?);
        resuming(trainer().fit(&model, &training), folder.path()).validation_data(&validation).run()
    };
    resume(None, None)?;
    assert!(resume(Some(77_777), None).unwrap_err().message().contains("all the training data"));
    assert!(resume(None, Some(8)).unwrap_err().message().contains("all the validation data"));
    resume(None, None).map(drop)
}

#[test]
fn a_folder_serves_one_run_at_a_time() -> Result<()> {
    let (folder, model, data) = (tempfile::tempdir()?, model(Identity::new())?, data(4, None)?);
    let second = || resuming(trainer().fit(&model, &data), folder.path()).epochs(2).run();
    let mut refusal = None;
    let mut first = trainer();
    let fit = resuming(first.fit(&model, &data), folder.path()).on_epoch_end(|_| {
        refusal = second().err();
        Ok(())
    });
    fit.run()?;
    assert!(refusal.unwrap().message().contains("another run is using"));
    assert_eq!((second()?.epochs().len(), files(folder.path())), (2, vec![FILE.to_owned()]));
    Ok(())
}

#[test]
fn an_ended_runs_checkpoint_goes_only_when_a_new_one_is_whole() -> Result<()> {
    let (folder, model, data) = (tempfile::tempdir()?, model(Identity::new())?, data(4, None)?);
    trainer().fit(&model, &data).checkpoint(folder.path()).run()?;
    let ended = fs::read(folder.path().join(FILE))?;
    let mut fresh = trainer();
    let fit = fresh.fit(&model, &data).checkpoint(folder.path()).on_epoch_end(|_| {
        // If the run were killed now, a resume must not take the old checkpoint for its own.
        assert!(!folder.path().join(FILE).exists() && fs::read(folder.path().join("previous.tinsmith"))? == ended);
        Err(failure())
    });
    fit.run().unwrap_err();
    assert!(files(folder.path()) == [FILE] && fs::read(folder.path().join(FILE))? == ended);
    trainer().fit(&model, &data).checkpoint(folder.path()).run()?;
    assert!(files(folder.path()) == [FILE] && fs::read(folder.path().join(FILE))? != ended);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_run_outlasts_the_folder_of_its_checkpoint_and_its_log() -> Result<()> {
    let (parent, model, data) = (tempfile::tempdir()?, model(Identity::new())?, data(4, None)?);
    let (folder, mut first) = (parent.path().join("run"), trainer());
    let fit = first.fit(&model, &data).epochs(5).checkpoint(&folder).on_epoch_end(|run| {
        match run.epoch() {
            1 => fs::remove_dir_all(&folder).and_then(|()| fs::write(&folder, "a file"))?,
            3 => fs::remove_file(&folder)?,
            _ => {}
        }
        Ok(())
    });
    let history = fit.callback(CSVLogger::new(folder.join("log.csv"))).run()?;
    assert_eq!(fs::read_to_string(folder.join("log.csv"))?.lines().count(), 6);
    assert_eq!(resuming(trainer().fit(&model, &data), &folder).epochs(5).run()?, history);
    Ok(())
}

#[test]
fn a_trained_model_that_cannot_be_saved_goes_where_the_error_says() -> Result<()> {
    let (parent, model, data, mut trainer) = (tempfile::tempdir()?, model(Identity::new())?, data(4, None)?, trainer());
    let (folder, path) = (parent.path().join("gone"), parent.path().join("gone/model.keras"));
    let check = |error: Error| {
        let (place, _) =
            error.message().strip_prefix("the model was saved as ").unwrap().split_once(" instead").unwrap();
        assert_eq!(numbers(&load_model(place)?.model), numbers(&model));
        Ok::<_, Error>(fs::remove_dir_all(Path::new(place).parent().unwrap())?)
    };
    assert!(!trainer.save(&model, &path).unwrap_err().message().contains("instead"));
    let block = |_: &mut tinsmith_train::callbacks::Run<'_>| Ok(fs::remove_dir(&folder).and(fs::write(&folder, ""))?);
    check(trainer.fit(&model, &data).on_epoch_end(block).callback(ModelCheckpoint::new(&path)).run().unwrap_err())?;
    check(trainer.save(&model, &path).unwrap_err())?;

    let (misnamed, other) = (parent.path().join("model.pt"), self::model(Identity::new())?);
    let error = trainer.save(&model, &misnamed).unwrap_err();
    let (place, _) =
        error.message().strip_prefix("the weights were saved as ").unwrap().split_once(" instead").unwrap();
    load_weights(&other, place)?;
    trainer.fit(&model, &data).callback(ModelCheckpoint::new(misnamed)).run().unwrap_err();
    assert_eq!(numbers(&other), numbers(&model));
    Ok(fs::remove_dir_all(Path::new(place).parent().unwrap())?)
}

#[test]
fn a_run_that_diverges_keeps_its_best_weights_and_its_file() -> Result<()> {
    let (folder, model, data, mut trainer) = (tempfile::tempdir()?, model(Identity::new())?, data(4, None)?, trainer());
    let (path, mut sound) = (folder.path().join("model.keras"), Vec::new());
    let fit = trainer.fit(&model, &data).epochs(9).validation_data(&data).callback(ModelCheckpoint::new(&path));
    let fit = fit.callback(EarlyStopping::default().patience(9).restore_best_weights(true)).on_epoch_end(|run| {
        if run.epoch() == 0 {
            sound = numbers(run.model());
            run.optimizers()[0].set_learning_rate(1e38);
        }
        if run.epoch() == 3 { Err(failure()) } else { Ok(()) }
    });
    fit.run().unwrap_err();
    assert_eq!(numbers(&model), sound);
    assert!(numbers(&load_model(&path)?.model).iter().all(|value| value.is_finite()));
    Ok(())
}

#[test]
fn a_run_in_which_no_step_counts_is_an_error() -> Result<()> {
    let (model, usual) = (model(Identity::new())?, data(4, None)?);
    let huge = Dataset::new(Array::from_vec(vec![1e6f32; 8], [4, 2])?, vec![1f32; 4])?;
    let accumulating = Trainer::new(SGD::new(0.1).gradient_accumulation_steps(4), MeanSquaredError::default());
    let cases = [
        (trainer().precision(Precision::Mixed), huge.clone(), 3, "all 3 were skipped"),
        (trainer().precision(Precision::Mixed), huge, usize::MAX, "all 128 were skipped"),
        (trainer(), usual.with_sample_weight(vec![0f32; 4])?, 3, "all are 0"),
        (accumulating.verbose(false), usual, 3, "an update takes 4 steps"),
    ];
    let before = numbers(&model);
    for (mut trainer, data, epochs, cause) in cases {
        let error = trainer.fit(&model, &data).epochs(epochs).run().unwrap_err();
        assert!(error.message().contains(cause) && numbers(&model) == before, "{error}");
    }
    Ok(())
}
