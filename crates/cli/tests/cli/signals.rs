//! Runs that are killed or interrupted. What they must give does not depend on when that happens.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tinsmith::data::npz;
use tinsmith::ndarray::{ArrayD, IxDyn};
use tinsmith::prelude::*;

use crate::Desk;

const EPOCHS: usize = 44;

fn desk() -> Result<Desk> {
    let (desk, mut random) = (Desk::new(), Random::new(1));
    let model = Sequential::new([8]).add(Dense::new(16)).add(BatchNormalization::new()).add(Dropout::new(0.2));
    let trainer =
        Trainer::new(Adam::default().ema(0.9), MeanSquaredError::default()).metric(metrics::R2Score::default());
    trainer.save(&model.add(Dense::new(8)).build()?, desk.path("model.keras"))?;
    let mut noise = || ArrayD::from_shape_fn(IxDyn(&[403, 8]), |_| (random.next_u64() % 100) as f32 / 50.0);
    npz::write(desk.path("data.npz"), [("x", &noise()), ("y", &noise())])?;
    Ok(desk)
}

fn fit(name: &str, epochs: usize) -> String {
    let flags = "--seed 3 --batch-size 4 --validation-split 0.1";
    format!("fit model.keras --data data.npz {flags} --epochs {epochs} --out {name}.keras --history {name}.json")
}

/// Starts a run, and returns once it has printed a line that starts so.
fn start(desk: &Desk, line: &str, awaited: &str) -> Result<Child> {
    let mut child = desk.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with(awaited)));
    Ok(child)
}

#[test]
fn twenty_sigkills_change_no_bit() -> Result<()> {
    let (desk, started, mut random) = (desk()?, Instant::now(), Random::new(2));
    desk.run(&fit("unbroken", EPOCHS));
    let epoch = started.elapsed() / EPOCHS as u32;
    let every = epoch.as_secs_f64() / 3.0;
    let line = format!("{} --checkpoint saved --checkpoint-every {every} --resume", fit("broken", EPOCHS));
    let mut kills = 0;
    while kills < 20 {
        let mut child = start(&desk, &line, "device: ")?;
        thread::sleep(epoch.mul_f64((random.next_u64() % 1000) as f64 / 400.0));
        child.kill()?;
        match child.wait()?.code() {
            None => kills += 1,
            // The machine was so busy that the run ended first.
            Some(0) => kills = fs::remove_dir_all(desk.path("saved")).map(|()| 0)?,
            Some(code) => panic!("the run failed with {code}"),
        }
    }
    desk.run(&line);
    assert!(desk.read("broken.keras") == desk.read("unbroken.keras"));
    assert_eq!(desk.read("broken.json"), desk.read("unbroken.json"));
    assert_eq!(fs::read_dir(desk.path("saved"))?.count(), 1);
    Ok(())
}

#[test]
fn ctrl_c_saves_the_model_and_a_checkpoint() -> Result<()> {
    let desk = desk()?;
    let child = start(&desk, &(fit("broken", 1_000_000) + " --checkpoint saved"), "Epoch 1/")?;
    thread::sleep(Duration::from_millis(3));
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status()?.success());
    let output = child.wait_with_output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(130) && stderr.contains("it can be resumed from saved"), "{stderr}");

    let steps = load_model(desk.path("broken.keras"))?.trainer()?.optimizer().iterations()?;
    let epochs = steps / 91 + 2;
    assert!(steps >= 91);
    desk.run(&(fit("broken", epochs) + " --checkpoint saved --resume"));
    desk.run(&fit("unbroken", epochs));
    assert!(desk.read("broken.keras") == desk.read("unbroken.keras"));
    Ok(())
}
