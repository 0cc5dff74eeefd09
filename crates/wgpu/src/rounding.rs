//! Whether the hardware rounds floats to halves as IEEE 754 does. WGSL does not promise it, and doing it with
//! integers takes twenty instructions, which cost a product of halves a quarter of its time.

use std::sync::OnceLock;

use half::f16;
use tinsmith_graph::Result;
use tinsmith_shaders::{ROUNDING_TEST, fill};

use crate::survey::Probe;
use crate::tester::Tester;

/// `x` as a half and back. A compiler would drop the two conversions, were it not for a `zero` that it cannot see.
const ROUND_TRIP: &str = "f32(bitcast<vec2<f16>>(bitcast<u32>(vec2(f16(x))) | zero).x)";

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

/// The least that rounds to infinity.
const OVERFLOW: f32 = 65520.0;

/// How kernels round a float to a half, from the slowest way to the quickest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Halving {
    /// With integers alone.
    Bits,
    /// By the hardware, but for overflow and NaN.
    Guarded,
    Native,
}

impl Halving {
    /// WGSL for `x`, rounded but still an `f32`.
    pub fn rounded(self) -> String {
        match self {
            Self::Bits => "round_bits_to_half(x)".to_owned(),
            Self::Guarded => format!("select({ROUND_TRIP}, overflowed(x), overflows_half(x))"),
            Self::Native => ROUND_TRIP.to_owned(),
        }
    }

    /// WGSL for a value that a conversion to `f16` is sure to round rightly.
    pub fn before_conversion(self, value: &str) -> String {
        match self {
            Self::Bits => format!("round_to_half({value})"),
            Self::Guarded => format!("guard_half({value})"),
            Self::Native => value.to_owned(),
        }
    }
}

/// It is tested when it is first asked for.
#[derive(Debug, Default)]
pub(crate) struct Rounding {
    tester: Tester,
    best: OnceLock<Halving>,
}

impl Rounding {
    pub fn new(tester: Tester) -> Self {
        Self { tester, best: OnceLock::new() }
    }

    /// Hardware that is taken to round rightly, to write shaders for a GPU that is not there.
    pub fn assumed() -> Self {
        Self { best: Halving::Native.into(), ..Self::default() }
    }

    /// The quickest way that the test allows.
    pub fn best(&self) -> Halving {
        *self.best.get_or_init(|| self.probe().map_or(Halving::Bits, |probes| best_of(&probes)))
    }

    pub fn probe(&self) -> Result<Vec<Probe>> {
        let probes = [PROBES, PROBES.map(|probe| -probe)].concat();
        Ok(compared(&probes, &self.tester.run(&test_shader(), &probes, probes.len())?))
    }
}

pub(crate) fn test_shader() -> String {
    fill(ROUNDING_TEST, &[("count", &(2 * PROBES.len())), ("round_trip", &ROUND_TRIP)])
}

fn best_of(probes: &[Probe]) -> Halving {
    let failed = probes.iter().zip(PROBES.iter().cycle()).filter(|(probe, _)| !probe.is_standard());
    let allowed = failed.map(|(_, &x)| if x < OVERFLOW { Halving::Bits } else { Halving::Guarded });
    allowed.min().unwrap_or(Halving::Native)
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
        let nearest = |x: f32| f16::from_f32(x).to_f32();
        let best = |round: &dyn Fn(f32) -> f32| best_of(&compared(&PROBES, &PROBES.map(round)));
        assert_eq!(best(&nearest), Halving::Native);
        assert_eq!(best(&|x| nearest(x.clamp(0.0, 65504.0))), Halving::Guarded);
        assert_eq!(best(&|x| x), Halving::Bits);
        assert_eq!(best(&|x| nearest(f32::from_bits(x.to_bits() & !0x1fff))), Halving::Bits);
        assert_eq!(best(&|x| if x < 6e-5 { 0.0 } else { nearest(x) }), Halving::Bits);
    }
}
