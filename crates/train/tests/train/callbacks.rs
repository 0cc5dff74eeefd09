//! Validation and callbacks. `make_callbacks.py` writes the numbers from Keras.

use std::fs;

use approx::assert_relative_eq;
use serde_json::{Value, from_value};
use tinsmith_train::callbacks::*;
use tinsmith_train::data::Dataset;
use tinsmith_train::layers::{Dense, Initializer, MeanSquaredError, Sequential};
use tinsmith_train::metrics::MeanAbsoluteError;
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::{Error, ErrorKind, Module, Result};
use tinsmith_train::{Fit, History, Mode, Trainer, load_model};

fn line(slope: f32) -> Result<Dataset> {
    let x = vec![1.0, 2.0, -1.0, 0.5, 3.0];
    Dataset::new(x.clone(), Vec::from_iter(x.iter().map(|x| slope * x)))
}

fn weight(model: &dyn Module) -> Result<f64> {
    model.params()[0].value().item()
}

fn fit(rate: f64, set_up: impl FnOnce(Fit<'_>) -> Fit<'_>) -> Result<(History, f64)> {
    let model =
        Sequential::new([1]).add(Dense::new(1).use_bias(false).kernel_initializer(Initializer::Zeros)).build()?;
    let mut trainer =
        Trainer::new(SGD::new(rate), MeanSquaredError::default()).metric(MeanAbsoluteError).verbose(false);
    let (data, validation) = (line(2.0)?, line(1.0)?);
    let fit = trainer.fit(&model, &data).batch_size(2).epochs(16).shuffle(false).validation_data(&validation);
    Ok((set_up(fit).run()?, weight(&model)?))
}

fn with_callback<'a>(name: &str, fit: Fit<'a>) -> Fit<'a> {
    let stopping = EarlyStopping::default();
    match name {
        "plain" => fit.callback(stopping),
        "patient" => fit.callback(stopping.patience(3).restore_best_weights(true)),
        "late" => fit.callback(stopping.patience(2).start_from_epoch(6).restore_best_weights(true)),
        "baseline" => fit.callback(stopping.patience(2).baseline(0.0)),
        "delta" => fit.callback(stopping.monitor("mean_absolute_error").min_delta(0.2).patience(1)),
        "maximum" => fit.callback(stopping.monitor("loss").mode(Mode::Max).patience(2)),
        _ => fit.callback(ReduceLROnPlateau::default().factor(0.5).patience(2).cooldown(2).min_lr(0.002)),
    }
}

#[test]
fn callbacks_act_as_kerass_also_when_each_epoch_is_resumed() -> Result<()> {
    let fixture: Value = serde_json::from_str(include_str!("callbacks.json")).unwrap();
    for (name, keras) in fixture.as_object().unwrap() {
        let (history, weight) = fit(0.01, |fit| with_callback(name, fit))?;
        let ours: Value = serde_json::from_str(&history.to_json()).unwrap();
        assert!(ours.as_object().unwrap().keys().eq(keras["history"].as_object().unwrap().keys()), "{name}: {ours}");
        for (score, theirs) in keras["history"].as_object().unwrap() {
            let theirs: Vec<f64> = from_value(theirs.clone()).unwrap();
            assert_relative_eq!(history.get(score)?[..], theirs[..], max_relative = 1e-4, epsilon = 1e-6);
        }
        assert_relative_eq!(weight, keras["weight"].as_f64().unwrap(), max_relative = 1e-5);

        let folder = tempfile::tempdir()?;
        let resumed = (1..=16).map(|epochs| {
            fit(0.01, |fit| with_callback(name, fit).epochs(epochs).checkpoint(folder.path()).resume(true))
        });
        assert_eq!(resumed.collect::<Result<Vec<_>>>()?[15], (history, weight), "{name}");
    }
    Ok(())
}

#[test]
fn the_best_model_and_the_table_are_right_after_a_resume() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [best, each, table] =
        ["models/best.keras", "{epoch:03d}-{loss:.2f}.weights.h5", "log.csv"].map(|name| folder.path().join(name));
    let run = |epochs| {
        fit(0.01, |fit| {
            (fit.epochs(epochs).checkpoint(folder.path()).resume(true))
                .on_epoch_end(|run| {
                    run.log("=weight", weight(run.model())?);
                    Ok(())
                })
                .callback(ModelCheckpoint::new(&best).save_best_only(true))
                .callback(ModelCheckpoint::new(&each))
                .callback(CSVLogger::new(&table))
        })
    };
    let history = run(7).and_then(|_| run(10))?.0;
    let (losses, weights) = (history.get("val_loss")?, history.get("=weight")?);
    let lowest = (0..10).min_by(|&a, &b| losses[a].total_cmp(&losses[b])).unwrap();
    assert!(
        (1..6).contains(&lowest)
            && folder.path().join(format!("010-{:.2}.weights.h5", history.get("loss")?[9])).exists()
    );
    assert_eq!(weight(&load_model(&best)?.model)?, weights[lowest]);

    let text = fs::read_to_string(&table)?;
    let (heading, rows) = text.split_once('\n').unwrap();
    assert_eq!(heading, r#""epoch","'=weight","loss","mean_absolute_error","val_loss","val_mean_absolute_error""#);
    let column = |at| Vec::from_iter(rows.lines().map(|row| row.split(',').nth(at).unwrap().parse::<f64>().unwrap()));
    assert_eq!([column(0), column(1), column(4)], [(0..10).map(f64::from).collect(), weights, losses]);
    Ok(())
}

#[test]
fn a_nan_stops_the_run_and_leaves_the_last_good_checkpoint() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (history, weight) = fit(1e4, |fit| fit.callback(TerminateOnNaN::default()))?;
    let losses = history.get("loss")?;
    assert!(
        losses.len() < 16 && losses.iter().position(|loss| !loss.is_finite()) == Some(losses.len() - 1),
        "{weight}"
    );

    assert!(fit(1e4, |fit| fit.checkpoint(folder.path()))?.1.is_nan());
    let (history, weight) = fit(1e4, |fit| fit.checkpoint(folder.path()).resume(true).epochs(1))?;
    assert!(history.epochs().len() > 1 && weight.is_finite());
    Ok(())
}

#[test]
fn hooks_come_in_order_and_an_error_ends_the_run() -> Result<()> {
    #[derive(Default)]
    struct Trace(String);
    impl Callback for Trace {
        fn on_train_begin(&mut self, _: &mut Run<'_>) -> Result<()> {
            self.0 += "[";
            Ok(())
        }
        fn on_epoch_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
            self.0 += &format!("({}:", run.epoch());
            Ok(())
        }
        fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
            self.0 += &run.batch().to_string();
            if (run.epoch(), run.batch()) == (1, 2) {
                run.stop();
            }
            Ok(())
        }
        fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
            self.0 += ")";
            run.scores()?.get("val_loss").map(drop)
        }
        fn on_train_end(&mut self, _: &mut Run<'_>) -> Result<()> {
            self.0 += "]";
            Ok(())
        }
    }
    let (model, data, mut trace) = (Sequential::new([1]).add(Dense::new(1)).build()?, line(1.0)?, Trace::default());
    let mut trainer = Trainer::new(SGD::default(), MeanSquaredError::default()).batch_size(1).verbose(false);
    trainer.fit(&model, &data).epochs(5).validation_split(0.4).callback(&mut trace).run()?;
    assert_eq!(trace.0, "[(0:123)(1:12)]");

    let before = weight(&model)?;
    let unknown = EarlyStopping::default().monitor("acc");
    for (callback, cause) in [(EarlyStopping::default(), "no validation data"), (unknown, "`acc` is no loss or metric")]
    {
        let error = trainer.fit(&model, &data).callback(callback).run().unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert_eq!(weight(&model)?, before);
    let failing = trainer.fit(&model, &data).epochs(3).on_epoch_end(|_| Err(Error::new(ErrorKind::Io, "a", "b")));
    assert_eq!((failing.run().unwrap_err().message(), trainer.optimizer().iterations()?), ("a: b", 10));
    Ok(())
}
