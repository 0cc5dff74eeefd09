//! `fit` under `mpirun`, against one process alone.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use tinsmith::data::npz;
use tinsmith::layers::{Reduction, Regularizer};
use tinsmith::ndarray::{ArrayD, IxDyn};
use tinsmith::prelude::*;

use crate::Desk;
use crate::finetune::{desk_with, score};

/// With batches of 10 and 12 rows held back, the last batch has one row, so that some ranks have none.
const ROWS: usize = 53;
const FIT: &str = "fit model.keras --data data.npz --batch-size 10 --validation-split 0.22 --seed 1";

fn mpirun(desk: &Desk, ranks: usize, line: &str) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_tinsmith")]).args(line.split(' '));
    let allowed = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    command.envs(allowed.map(|name| (name, "1"))).current_dir(desk.path("")).stdin(Stdio::null());
    command
}

fn run(desk: &Desk, ranks: usize, line: &str) -> Result<String> {
    let output = mpirun(desk, ranks, line).output()?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && stdout.lines().count() == 1, "{stdout}{stderr}");
    Ok(stderr)
}

/// `x` has whole numbers below `top`, and `y` 0 or 1 in a sample's shape.
fn desk(model: Sequential, trainer: Trainer, top: u64, y: &[usize]) -> Result<Desk> {
    let (desk, mut random) = (Desk::new(), Random::new(1));
    trainer.save(&model.build()?, desk.path("model.keras"))?;
    let mut draw = |top, shape: &[usize]| {
        ArrayD::from_shape_fn(IxDyn(&[&[ROWS], shape].concat()), |_| (random.next_u64() % top) as f32)
    };
    npz::write(desk.path("data.npz"), [("x", &draw(top, &[5])), ("y", &draw(2, y))])?;
    Ok(desk)
}

fn classifier(dropout: f32) -> Result<Desk> {
    set_seed(1);
    let first = Dense::new(6).use_bias(false).kernel_regularizer(Regularizer::l2(0.01));
    let model = Sequential::new([5]).add(first).add(BatchNormalization::new().momentum(0.8)).add(Dropout::new(dropout));
    let trainer = Trainer::new(Adam::new(0.01).global_clipnorm(0.5), BinaryCrossentropy::default());
    let trainer = trainer.metric(metrics::AUC::default()).weighted_metric(Accuracy);
    desk(model.add(Tanh).add(Dense::new(1).activation(Sigmoid)), trainer, 9, &[])
}

/// The weights of `NAME.keras`, and the scores of `NAME.json`.
fn results(desk: &Desk, name: &str) -> Result<Vec<f64>> {
    let history: Value = serde_json::from_slice(&desk.read(&format!("{name}.json"))).unwrap();
    let scores = history.as_object().unwrap().values().flat_map(|scores| scores.as_array().unwrap());
    let mut numbers = Vec::from_iter(scores.map(|score| score.as_f64().unwrap()));
    for param in load_model(desk.path(&format!("{name}.keras")))?.model.params() {
        numbers.extend(param.value().to_vec::<f64>()?);
    }
    Ok(numbers)
}

fn gap(desk: &Desk, names: [&str; 2]) -> Result<f64> {
    let (a, b) = (results(desk, names[0])?, results(desk, names[1])?);
    assert!(a.len() == b.len() && a.iter().chain(&b).all(|number| number.is_finite()));
    Ok(a.iter().zip(b).map(|(a, b)| (a - b).abs() / a.abs().max(1.0)).fold(0.0, f64::max))
}

fn flags(name: &str, epochs: usize) -> String {
    format!("{FIT} --epochs {epochs} --out {name}.keras --history {name}.json")
}

#[test]
fn one_two_and_three_ranks_give_the_same_weights_and_scores() -> Result<()> {
    let masked = || {
        let model = Sequential::new([5]).add(Embedding::new(3, 4).mask_zero(true)).add(BatchNormalization::new());
        model.add(Dense::new(2))
    };
    let labels = |reduction| {
        let loss = SparseCategoricalCrossentropy::from_logits().reduction(reduction);
        Trainer::new(SGD::new(0.02).momentum(0.9), loss).metric(Accuracy)
    };
    set_seed(1);
    let cases = [
        (desk(masked(), labels(Reduction::Mean), 3, &[5])?, ""),
        (desk(masked(), labels(Reduction::Sum), 3, &[5])?, ""),
        (classifier(0.0)?, " --class-weight 0=0.5,1=3"),
    ];
    for (desk, more) in cases {
        desk.run(&(flags("alone", 3) + more));
        for ranks in [2, 3] {
            let stderr = run(&desk, ranks, &(flags("shared", 3) + more))?;
            assert_eq!(stderr.matches("Epoch 3/3").count(), 1, "{stderr}");
            assert!(
                gap(&desk, ["alone", "shared"])? < 2e-5,
                "{ranks} ranks{more}: {}",
                gap(&desk, ["alone", "shared"])?
            );
        }
    }
    Ok(())
}

#[test]
fn dropout_differs_between_ranks() -> Result<()> {
    // Two equal rows through dropout into weights of zero: a weight moves by the number of rows that kept its input.
    let desk = Desk::new();
    let last = Dense::new(1).use_bias(false).kernel_initializer(Initializer::Zeros);
    let model = Sequential::new([64]).add(Dropout::new(0.5)).add(last).build()?;
    Trainer::new(SGD::new(0.5), MeanSquaredError::default()).save(&model, desk.path("model.keras"))?;
    npz::write(desk.path("data.npz"), [("x", &ArrayD::ones(IxDyn(&[2, 64]))), ("y", &ArrayD::ones(IxDyn(&[2, 1])))])?;
    run(&desk, 2, "fit model.keras --data data.npz --seed 1 --out out.keras")?;
    let kept = load_model(desk.path("out.keras"))?.model.params()[0].value().to_vec::<f32>()?;
    assert!([0.0, 1.0, 2.0].iter().all(|count| kept.contains(count)), "{kept:?}");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_dead_rank_ends_the_job_which_resumes_on_other_ranks() -> Result<()> {
    let desk = classifier(0.0)?;
    let line = flags("broken", 1_000_000) + " --checkpoint saved --checkpoint-every 0";
    let mut job = mpirun(&desk, 3, &line).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Epoch 2/")));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id()))?;
    let victim = children.split_whitespace().last().unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -KILL {victim}")]).status()?.success());
    let epochs = lines.filter(|line| line.starts_with("Epoch ")).count() + 4;
    assert!(!job.wait()?.success() && !desk.path("broken.keras").exists());

    let stderr = run(&desk, 2, &(flags("broken", epochs) + " --checkpoint saved --resume"))?;
    desk.run(&flags("alone", epochs));
    assert!(stderr.contains("Resuming") && gap(&desk, ["alone", "broken"])? < 1e-3, "{stderr}");
    Ok(())
}

#[test]
fn an_error_is_printed_once_and_leaves_no_rank_waiting() -> Result<()> {
    let desk = classifier(0.0)?;
    // The first is met by every rank, and the second by rank 0 alone.
    for (more, words) in [("--out a.keras --loss nonsense", "nonsense"), ("--out no/a.keras", "no/a.keras")] {
        let output = mpirun(&desk, 3, &format!("{FIT} {more}")).output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let errors: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(!output.status.success() && matches!(errors[..], [error] if error.contains(words)), "{stderr}");
    }
    Ok(())
}

#[test]
fn fine_tuning_on_three_ranks_follows_one() -> Result<()> {
    for (checkpoint, data) in [("bert", "pets.tsv"), ("gpt2", "pets.tsv --text text --max-length 8")] {
        let desk = desk_with(checkpoint);
        let config = String::from_utf8(desk.read("base/config.json")).unwrap();
        fs::write(desk.path("base/config.json"), config.replace(": 0.1,", ": 0.0,"))?;
        let line = format!("finetune base --data {data} --seed 1 --epochs 3 --batch-size 7 --learning-rate 0.01 --out");
        let alone = score(&desk.run(&format!("{line} alone")).0, "loss");
        let output = mpirun(&desk, 3, &format!("{line} shared --micro-batch-size 2")).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let shared = score(&String::from_utf8_lossy(&output.stdout), "loss");
        assert!((shared - alone).abs() < 3e-4 && desk.path("shared/model.safetensors").exists(), "{shared} {alone}");
    }
    Ok(())
}

#[test]
fn each_rank_resumes_with_its_own_state() -> Result<()> {
    set_seed(1);
    let model = Sequential::new([5]).batch_size(4).add(Reshape::new([5, 1])).add(SimpleRNN::new(3).stateful(true));
    let desk = desk(model.add(Dense::new(1)), Trainer::new(SGD::new(0.1), MeanSquaredError::default()), 2, &[])?;
    let x = ArrayD::from_shape_fn(IxDyn(&[16, 5]), |at| (at[0] * at[1] % 7) as f32 / 7.0);
    npz::write(desk.path("data.npz"), [("x", &x), ("y", &ArrayD::ones(IxDyn(&[16])))])?;
    let line = "fit model.keras --data data.npz --batch-size 8 --no-shuffle --resume";
    for (name, epochs) in [("unbroken", 3), ("broken", 1), ("broken", 3)] {
        run(
            &desk,
            2,
            &format!("{line} --epochs {epochs} --out {name}.keras --history {name}.json --checkpoint {name}"),
        )?;
    }
    assert_eq!(results(&desk, "broken")?, results(&desk, "unbroken")?);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_to_one_rank_stops_all_and_saves_the_model() -> Result<()> {
    let desk = classifier(0.0)?;
    let mut job = mpirun(&desk, 2, &flags("stopped", 1_000_000)).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Epoch 2/")));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id()))?;
    let rank = children.split_whitespace().last().unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -TERM {rank}")]).status()?.success());
    let said = Vec::from_iter(lines);
    assert!(!job.wait()?.success() && !results(&desk, "stopped")?.is_empty(), "{said:?}");
    Ok(())
}
