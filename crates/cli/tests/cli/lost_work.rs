//! Signals, full disks and mistaken names must cost neither training nor a file.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use tinsmith::data::{npy, npz};
use tinsmith::ndarray::{ArrayD, IxDyn};
use tinsmith::prelude::*;

use crate::Desk;
use crate::finetune::desk_with;

const FIT: &str = "fit model.keras --data data.npz --device cpu --seed 1";
const ENDLESS: &str = "--epochs 100000000";

fn desk(width: usize) -> Result<Desk> {
    let (desk, model) = (Desk::new(), Sequential::new([2]).add(Dense::new(width)).add(Dense::new(1)).build()?);
    Trainer::new(Adam::default(), MeanSquaredError::default()).save(&model, desk.path("model.keras"))?;
    npz::write(desk.path("data.npz"), [("x", &ArrayD::ones(IxDyn(&[8, 2]))), ("y", &ArrayD::ones(IxDyn(&[8, 1])))])?;
    Ok(desk)
}

/// The command, after a line of the shell's.
fn after(desk: &Desk, setting: &str, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setting}; exec \"$0\" {line}"), env!("CARGO_BIN_EXE_tinsmith")]);
    command.current_dir(desk.path(""));
    command
}

/// Reads on until a line starts so.
fn reach(child: &mut Child, awaited: &str) {
    let mut lines = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with(awaited)), "it never printed {awaited}");
}

fn training(mut command: Command) -> Child {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    reach(&mut child, "Epoch ");
    child
}

fn send(child: &Child, signal: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
}

/// Its status, and the rest of its stderr.
fn end(mut child: Child) -> (Option<i32>, String) {
    let mut stderr = String::new();
    child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    (child.wait().unwrap().code(), stderr)
}

fn stopped(desk: &Desk, line: &str, signal: &str) -> (Option<i32>, String) {
    let child = training(desk.command(line));
    send(&child, signal);
    end(child)
}

fn steps(desk: &Desk, name: &str) -> usize {
    load_model(desk.path(name)).unwrap().trainer().unwrap().optimizer().iterations().unwrap()
}

#[test]
fn sigterm_and_sighup_save_the_model_and_the_history() -> Result<()> {
    let desk = desk(2)?;
    // As it is if the tests themselves run under `nohup`.
    let is_ignored = after(&desk, "kill -HUP $$", "--version").output()?.status.success();
    for (signal, status) in [("TERM", 143), ("HUP", 129)] {
        if signal == "HUP" && is_ignored {
            eprintln!("skipped SIGHUP, which this process ignores");
            continue;
        }
        let line = format!("{FIT} {ENDLESS} --out {signal}.keras --history {signal}.json");
        assert_eq!(stopped(&desk, &line, signal).0, Some(status));
        assert!(steps(&desk, &format!("{signal}.keras")) > 0 && desk.path(&format!("{signal}.json")).exists());
    }
    Ok(())
}

#[test]
fn under_nohup_a_run_outlives_its_terminal() -> Result<()> {
    let desk = desk(2)?;
    let child = training(after(&desk, "trap '' HUP", &format!("{FIT} --epochs 2000 --out a.keras")));
    // Its lines fill the pipe, so it cannot have ended.
    send(&child, "HUP");
    assert_eq!((end(child).0, steps(&desk, "a.keras")), (Some(0), 2000));
    Ok(())
}

#[test]
fn a_signal_waits_for_any_commands_save() -> Result<()> {
    let desk = Desk::new();
    save_model(&Sequential::new([1]).add(Dense::new(500)).build()?, desk.path("model.keras"))?;
    npy::write(desk.path("x.npy"), &ArrayD::ones(IxDyn(&[1000, 1])))?;
    fs::create_dir(desk.path("out"))?;
    let mut command = desk.command("predict model.keras --data x.npy --out out/y.csv --device cpu");
    let mut child = command.stderr(Stdio::null()).spawn()?;
    while fs::read_dir(desk.path("out"))?.flatten().all(|file| !file.file_name().to_string_lossy().contains("y.csv")) {
        assert!(child.try_wait()?.is_none_or(|status| status.success()));
    }
    // It may have ended first, and must leave the same.
    Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).output()?;
    child.wait()?;
    assert_eq!(fs::read_dir(desk.path("out"))?.count(), 1);
    assert_eq!(fs::read_to_string(desk.path("out/y.csv"))?.lines().count(), 1001);
    Ok(())
}

#[test]
fn an_interrupted_model_replaces_only_an_earlier_stage_of_itself() -> Result<()> {
    let desk = desk(2)?;
    desk.run(&format!("{FIT} --out a.keras --history a.json"));
    let finished = [desk.read("a.keras"), desk.read("a.json")];
    let line = format!("{FIT} {ENDLESS} --out a.keras --history a.json");
    let resuming = format!("{line} --checkpoint run --resume");
    assert!(stopped(&desk, &resuming, "INT").1.contains("saved a-interrupted.keras"));
    let first = steps(&desk, "a-interrupted.keras");
    stopped(&desk, &resuming, "INT");
    assert!(steps(&desk, "a-interrupted.keras") > first && !desk.path("a-interrupted-2.json").exists());
    assert!(stopped(&desk, &line, "INT").1.contains("saved a-interrupted-2.keras"));
    assert!([desk.read("a.keras"), desk.read("a.json")] == finished && desk.path("a-interrupted-2.json").exists());

    // The mark of version 1 is heeded, and a run that ends does not pass it on.
    fs::write(desk.path("old.keras"), include_bytes!("fixtures/unfinished-1.keras"))?;
    assert!(stopped(&desk, &resuming.replace("a.keras", "old.keras"), "INT").1.contains("saved old.keras"));
    desk.run("fit old.keras --data data.npz --device cpu --out old.keras");
    assert!(stopped(&desk, &resuming.replace("a.keras", "old.keras"), "INT").1.contains("saved old-interrupted.keras"));
    Ok(())
}

#[test]
fn an_interrupted_resume_keeps_a_finished_history() -> Result<()> {
    let desk = desk(2)?;
    let line = format!("{FIT} --history h.json --checkpoint run --resume");
    desk.run(&format!("{line} --epochs 2 --out a.keras"));
    fs::write(desk.path("h-interrupted.json"), "{\"loss\": [7.5]}")?;
    let others = [desk.read("h.json"), desk.read("h-interrupted.json")];
    (0..2).for_each(|_| _ = stopped(&desk, &format!("{line} {ENDLESS} --out b.keras"), "INT"));
    assert!([desk.read("h.json"), desk.read("h-interrupted.json")] == others);
    assert!(desk.path("h-interrupted-2.json").exists() && !desk.path("h-interrupted-3.json").exists());

    // Its own earlier stage is replaced.
    let line = format!("{FIT} {ENDLESS} --history own.json --checkpoint own --resume --out own.keras");
    let sizes = [(); 2].map(|()| (stopped(&desk, &line, "INT"), desk.read("own.json").len()).1);
    assert!(sizes[0] < sizes[1] && !desk.path("own-interrupted.json").exists());
    Ok(())
}

#[test]
fn no_result_replaces_the_labels_or_weights_beside_the_data() -> Result<()> {
    let desk = desk(2)?;
    npy::write(desk.path("x_new.npy"), &ArrayD::ones(IxDyn(&[3, 2])))?;
    for name in ["y_new.npy", "sample_weight_new.npy"] {
        npy::write(desk.path(name), &ArrayD::ones(IxDyn(&[3])))?;
        let before = desk.read(name);
        let lines = [
            format!("predict model.keras --data x_new.npy --out ./{name}"),
            format!("fit model.keras --data x_new.npy --out a.keras --history {name}"),
            format!("{FIT} --validation-data x_new.npy --out a.keras --history {name}"),
        ];
        lines.iter().for_each(|line| desk.refuses(line, "would replace the targets or weights of x_new.npy"));
        assert!(desk.read(name) == before);
    }
    (0..2).for_each(|_| _ = desk.run("predict model.keras --data x_new.npy --out y.npy --device cpu"));
    Ok(())
}

#[test]
fn an_interrupted_run_keeps_an_earlier_best_model() -> Result<()> {
    let desk = desk(2)?;
    let line = format!("{FIT} --out a.keras --save-best best.keras");
    (0..2).for_each(|_| _ = desk.run(&format!("{line} --epochs 3")));
    assert!(!desk.path("best-previous.keras").exists());
    let finished = desk.read("best.keras");
    stopped(&desk, &format!("{line} {ENDLESS} --learning-rate 0.1"), "INT");
    assert!(desk.read("best-previous.keras") == finished && desk.read("best.keras") != finished);
    Ok(())
}

#[test]
fn a_model_whose_folder_has_gone_is_saved_where_the_error_says() -> Result<()> {
    let desk = desk(2)?;
    fs::create_dir(desk.path("gone"))?;
    let child = training(desk.command(&format!("{FIT} --epochs 2000 --out gone/a.keras --history a.json")));
    fs::remove_dir_all(desk.path("gone")).unwrap();
    let (status, stderr) = end(child);
    assert!(status == Some(1) && stderr.contains("\nerror: the model was saved as a-2.keras instead"), "{stderr}");
    assert!(steps(&desk, "a-2.keras") == 2000 && desk.path("a.json").exists());
    Ok(())
}

#[test]
fn a_run_that_fails_saves_what_it_has_trained() -> Result<()> {
    let desk = desk(2)?;
    let line = format!("{FIT} --out a.keras --batch-size 2 --early-stopping --monitor no_such_loss");
    desk.refuses(&line, "what it had trained was saved as a.keras");
    assert_eq!(steps(&desk, "a.keras"), 4);
    Ok(())
}

#[test]
fn a_place_that_cannot_take_the_result_is_found_before_training() -> Result<()> {
    let desk = desk(20_000)?;
    let (long, limit) = (format!("--out {}.keras", "n".repeat(300)), "ulimit -f 128");
    // The model takes 0.96 MB with Adam's state.
    let cases = [
        ("true", &*long, "nnn"),
        ("true", "--out a.keras --history /dev/null", "not a plain file"),
        (limit, "--out a.keras", "a.keras: there is no room for its 1.0 MB"),
    ];
    for (setting, flags, words) in cases {
        let output = after(&desk, setting, &format!("{FIT} {ENDLESS} {flags}")).output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(words) && !stderr.contains("Epoch"), "{stderr}");
    }
    assert_eq!(fs::read_dir(desk.path(""))?.count(), 2);
    Ok(())
}

#[test]
fn no_result_replaces_what_the_command_reads_or_another_result() -> Result<()> {
    let desk = desk(2)?;
    fs::create_dir(desk.path("arrays"))?;
    npy::write(desk.path("x.npy"), &ArrayD::ones(IxDyn(&[3, 2])))?;
    std::os::unix::fs::symlink("../x.npy", desk.path("arrays/x.npy"))?;
    fs::copy(desk.path("x.npy"), desk.path("arrays/y.npy"))?;
    let lines = [
        "predict model.keras --data arrays --out arrays/y.npy".into(),
        "predict model.keras --data arrays --out x.npy".into(),
        "predict model.keras --data arrays/x.npy --out x.npy".into(),
        format!("{FIT} --out a.keras --save-best arrays/../a.keras"),
        format!("{FIT} --out a.keras --save-best model.keras"),
        format!("{FIT} --out a.keras --history model.keras"),
        format!("{FIT} --out a.keras --checkpoint arrays --history arrays/checkpoint.tinsmith"),
        format!("{FIT} --out a.keras --profile found --history found/profile.json"),
    ];
    lines.iter().for_each(|line| desk.refuses(line, "would replace"));
    (0..2).for_each(|_| _ = desk.run("predict model.keras --data arrays --out arrays/scores.csv"));
    Ok(())
}

#[test]
fn a_fine_tuning_keeps_its_base_and_a_finished_model_and_resumes_no_other_model() -> Result<()> {
    let desk = desk_with("bert");
    let line = "finetune base --data pets.tsv --device cpu --seed 1 --out";
    std::os::unix::fs::symlink("base", desk.path("alias"))?;
    for out in ["base", "alias", "base/"] {
        desk.refuses(&format!("{line} {out}"), "the model that this one was loaded from");
    }
    desk.run(&format!("{line} tuned --epochs 1"));
    let (finished, resuming) =
        (desk.read("tuned/model.safetensors"), format!("{line} tuned {ENDLESS} --checkpoint run --resume"));
    (0..2).for_each(|_| assert!(stopped(&desk, &resuming, "TERM").1.contains("saved tuned-interrupted\n")));
    assert!(desk.read("tuned/model.safetensors") == finished);
    let mode = |name| fs::metadata(desk.path("tuned").join(name)).unwrap().permissions();
    assert_eq!(mode("model.safetensors"), mode("config.json"));

    let config = String::from_utf8(desk.read("base/config.json")).unwrap();
    fs::write(desk.path("base/config.json"), config.replace("\"gelu\"", "\"relu\""))?;
    desk.refuses(&resuming, "activation was Gelu, and is now Relu");
    fs::write(desk.path("base/config.json"), config.replacen('{', "{\"output_past\": true,", 1))?;
    desk.refuses(&resuming, "list of settings");
    Ok(())
}
