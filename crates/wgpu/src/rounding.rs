//! Whether the hardware rounds floats to halves as IEEE 754 does. WGSL does not promise it, and doing it with
//! integers takes twenty instructions, which cost a product of halves a quarter of its time.

use std::sync::OnceLock;

use half::f16;
use tinsmith_graph::Result;
use tinsmith_shaders::{ROUNDING_TEST, fill};

use crate::survey::Probe;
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
        *self.exact.get_or_init(|| self.probe().is_ok_and(|probes| probes.iter().all(Probe::is_standard)))
    }

    pub fn probe(&self) -> Result<Vec<Probe>> {
        let probes = [PROBES, PROBES.map(|probe| -probe)].concat();
        let wgsl = fill(ROUNDING_TEST, &[("count", &probes.len()), ("round_trip", &ROUND_TRIP)]);
        Ok(compared(&probes, &self.tester.run(&wgsl, &probes, probes.len())?))
    }
}

fn compared(probes: &[f32], results: &[f32]) -> Vec<Probe> {
    let one =
        |(&x, &got): (&f32, &f32)| Probe { expression: format!("f16({x:?})"), got, standard: f16::from_f32(x).into() };
    probes.iter().zip(results).map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_ways_of_rounding_are_noticed() {
        let agree = |probes: &[f32], results: &[f32]| compared(probes, results).iter().all(Probe::is_standard);
        let nearest = |x: f32| f16::from_f32(x).to_f32();
        assert!(agree(&PROBES, &PROBES.map(nearest)));
        assert!(!agree(&PROBES, &PROBES));
        assert!(!agree(&PROBES, &PROBES.map(|x| nearest(f32::from_bits(x.to_bits() & !0x1fff)))));
        assert!(!agree(&PROBES, &PROBES.map(|x| nearest(x.clamp(0.0, 65504.0)))));
        assert!(!agree(&PROBES, &PROBES.map(|x| if x < 6e-5 { 0.0 } else { nearest(x) })));
    }
}
