//! `demo`, in an empty folder.

use crate::Desk;

#[test]
fn the_demo_learns_its_sample_and_leaves_nothing_behind() {
    let desk = Desk::new();
    let output = desk.command("demo --epochs 2 --device cpu").env("TMPDIR", desk.path("")).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && stderr.contains("Epoch 2/2 - 157 steps"), "{stderr}");
    assert!(stdout.contains("LeCun, Cortes and Burges (CC BY-SA 3.0)"), "{stdout}");
    let accuracy = stdout.lines().last().and_then(|line| line.strip_prefix("test accuracy: ")).unwrap();
    assert!(accuracy.parse::<f32>().unwrap() > 0.85, "{stdout}");
    assert_eq!(desk.path("").read_dir().unwrap().count(), 0);

    desk.refuses("demo --epochs 0", "at least 1");
}
