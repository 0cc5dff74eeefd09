//! The back end's own kernels, which belong to no plan. Slot 0 is the status record, and slot 1 a buffer to treat.

use tinsmith_shaders::{POISON_CHECK, POISON_FILL, TICK};

use super::shader::Shader;
use super::{Launch, Source, Target};

/// NaN as a float and as two halves.
pub(crate) const POISON: u32 = 0x7fff_7fff;
const POISON_GROUPS: usize = 16;

/// The kernel that counts passes, the one that poisons a buffer, and the one that checks its padding.
/// The last two take the buffer's size in words and the bytes in use as arguments.
pub(crate) fn kernels(target: &Target) -> Vec<(Source, Launch)> {
    let [mut tick, mut fill, mut check] = [(); 3].map(|()| Shader::new(target, usize::MAX));
    tick.threads = 1;
    let status = tick.raw_words(0);
    tick.kernel("tick", 1, 0, TICK, &[("status", &status)]);

    for (shader, variant, template) in
        [(&mut fill, "poison.fill", POISON_FILL), (&mut check, "poison.check", POISON_CHECK)]
    {
        let [status, buffer] = [0, 1].map(|slot| shader.raw_words(slot));
        let [words, used_bytes] = [0, 1].map(|arg| shader.param_plus_arg(0, arg));
        shader.kernel(
            variant,
            POISON_GROUPS,
            0,
            template,
            &[
                ("status", &status),
                ("buffer", &buffer),
                ("words", &words),
                ("used_bytes", &used_bytes),
                ("groups", &POISON_GROUPS),
                ("poison", &POISON),
            ],
        );
    }
    [tick, fill, check].into_iter().filter_map(|shader| shader.finish(|_| 0)).collect()
}
