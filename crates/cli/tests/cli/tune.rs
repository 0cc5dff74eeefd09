//! `tinsmith tune`. The GPU back end's own tests measure tiles.

use crate::Desk;

#[test]
fn only_a_gpu_is_tuned() {
    let desk = Desk::new();
    desk.refuses("tune --device cpu", "only a GPU has tiles to tune");
    desk.refuses("tune --device tpu", "is not one of auto, cpu, gpu");
    desk.refuses("tune --time-limit 0", "--time-limit");
}

#[test]
#[cfg(target_os = "linux")]
fn having_no_gpu_gets_advice() {
    let desk = Desk::new();
    let output =
        desk.command("tune").envs([("VK_ICD_FILENAMES", "none"), ("VK_DRIVER_FILES", "none")]).output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("libvulkan1"),
        "{output:?}"
    );
}
