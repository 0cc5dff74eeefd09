//! Whether the hardware rounds floats to halves as IEEE 754 does. WGSL does not promise it, and doing it with
//! integers takes twenty instructions, which cost a product of halves a quarter of its time.

use std::sync::OnceLock;

use half::f16;
use tinsmith_shaders::{ROUNDING_TEST, fill};

use crate::tester::Tester;

/// `x` as a half and back. A compiler would drop the two conversions, were it not for a `zero` that it cannot see.
pub(crate) const ROUND_TRIP: &str = "f32(bitcast<vec2<f16>>(bitcast<u32>(vec2(f16(x))) | zero).x)";

/// Ties and their neighbours, both ends of the range, and what lies beyond them.
const PROBES: [f32; 18] = [
    0.0,
    0.3,
    0.7,
    2049.0,
    2049.001,
    2050.999,
    2051.0,
    65519.0,
    65520.0,
    1e30,
    f32::INFINITY,
    f32::NAN,
    6.1e-5,
    1e-6,
    0.5 / 16_777_216.0,
    0.6 / 16_777_216.0,
    1.5 / 16_777_216.0,
    1e-30,
];

/// It is tested when it is first asked for.
#[derive(Debug, Default)]
pub(crate) struct Rounding {
    tester: Tester,
    exact: OnceLock<bool>,
}

impl Rounding {
    pub fn new(tester: Tester) -> Self {
        Self { tester, exact: OnceLock::new() }
    }

    pub fn is_exact(&self) -> bool {
        *self.exact.get_or_init(|| {
            let probes = [PROBES, PROBES.map(|probe| -probe)].concat();
            let results = self.tester.run(
                &fill(ROUNDING_TEST, &[("count", &probes.len()), ("round_trip", &ROUND_TRIP)]),
                &probes,
                probes.len(),
            );
            results.is_ok_and(|results| agree(&probes, &results))
        })
    }
}

fn agree(probes: &[f32], results: &[f32]) -> bool {
    probes.iter().zip(results).all(|(&probe, result)| {
        result.to_bits() == f16::from_f32(probe).to_f32().to_bits() || probe.is_nan() && result.is_nan()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_ways_of_rounding_are_noticed() {
        let nearest = |x: f32| f16::from_f32(x).to_f32();
        assert!(agree(&PROBES, &PROBES.map(nearest)));
        assert!(!agree(&PROBES, &PROBES));
        assert!(!agree(&PROBES, &PROBES.map(|x| nearest(f32::from_bits(x.to_bits() & !0x1fff)))));
        assert!(!agree(&PROBES, &PROBES.map(|x| nearest(x.clamp(0.0, 65504.0)))));
        assert!(!agree(&PROBES, &PROBES.map(|x| if x < 6e-5 { 0.0 } else { nearest(x) })));
    }
}
