//! The table of `bench --kernels`.

use std::collections::BTreeMap;

const ROWS: usize = 30;

/// `totals` has the calls and seconds of each shader at each number of workgroups, over so many steps.
pub fn print(totals: BTreeMap<(String, usize), (usize, f64)>, steps: usize) {
    let mut rows = Vec::from_iter(totals);
    rows.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let a_step = |seconds: f64| 1e3 * seconds / steps as f64;
    let sum = |rows: &[(_, (_, f64))]| a_step(rows.iter().map(|(_, (_, seconds))| seconds).sum());
    eprintln!("ms a step   calls  µs a call  workgroups  kernel");
    for ((name, groups), (calls, seconds)) in rows.iter().take(ROWS) {
        let (each, calls) = (1e6 * seconds / *calls as f64, calls.div_ceil(steps));
        eprintln!("{:9.3} {calls:7} {each:10.1} {groups:11}  {name:.70}", a_step(*seconds));
    }
    let rest = rows.get(ROWS..).unwrap_or_default();
    eprintln!("{:9.3} in {} others\n{:9.3} in all", sum(rest), rest.len(), sum(&rows));
}
