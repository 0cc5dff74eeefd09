//! The table of worst errors, the failures, and the count.

use std::collections::BTreeMap;

use super::compare::limit_of;

/// The result of one check.
pub struct Finding {
    row: String,
    column: &'static str,
    what: String,
    /// The worst error, or what is wrong.
    pub outcome: Result<f64, String>,
}

impl Finding {
    pub fn new(row: &str, column: &'static str, what: String, outcome: Result<f64, String>) -> Self {
        Self { row: row.into(), column, what, outcome }
    }
}

#[derive(Default)]
pub struct Report(Vec<Finding>);

impl Report {
    pub fn extend(&mut self, findings: Vec<Finding>) {
        self.0.extend(findings);
    }

    pub fn failed(&self) -> usize {
        self.0.iter().filter(|finding| finding.outcome.is_err()).count()
    }

    /// Findings in other columns than these are counted under the table.
    pub fn print(&self, columns: &[&str]) {
        let mut rows = BTreeMap::<&str, Vec<&Finding>>::new();
        let mut counts = BTreeMap::<(&str, &str), [usize; 2]>::new();
        for finding in &self.0 {
            if columns.contains(&finding.column) {
                rows.entry(&finding.row).or_default().push(finding);
            } else {
                let [passed, all] = counts.entry((&finding.row, finding.column)).or_default();
                (*passed, *all) = (*passed + usize::from(finding.outcome.is_ok()), *all + 1);
            }
        }
        if !rows.is_empty() {
            let floats = tinsmith_tensor::DType::all().filter(|dtype| dtype.is_float());
            let limits: Vec<_> = floats.map(|dtype| format!("{:e} for {dtype}", limit_of(dtype))).collect();
            println!("\nWorst relative errors. The limits are {}.", limits.join(", "));
            println!("The reference's own are those of its gradients, against finite differences.\n");
            println!(
                "{:<26}{:>6}{}",
                "kernel",
                "checks",
                String::from_iter(columns.iter().map(|c| format!("{c:>14}")))
            );
            for (row, findings) in rows {
                let cells = columns.iter().map(|column| format!("{:>14}", cell(&findings, column)));
                println!("{row:<26}{:>6}{}", findings.len(), String::from_iter(cells));
            }
        }
        println!();
        counts.iter().for_each(|((row, column), [passed, all])| println!("{row} {column}: {passed} of {all}"));

        let mut failures: Vec<_> = self.0.iter().filter_map(|f| Some((f, f.outcome.as_ref().err()?))).collect();
        failures.sort_by_key(|(finding, _)| (&finding.row, &finding.what, finding.column));
        failures.iter().for_each(|(finding, why)| println!("FAILED [{}] {}: {why}", finding.column, finding.what));
        println!("{} passed, {} failed", self.0.len() - failures.len(), failures.len());
    }
}

fn cell(findings: &[&Finding], column: &str) -> String {
    let outcomes = findings.iter().filter(|finding| finding.column == column).map(|finding| finding.outcome.clone());
    match outcomes.collect::<Result<Vec<_>, _>>().map(|errors| errors.into_iter().reduce(f64::max)) {
        Err(_) => "FAILED".into(),
        Ok(None) => "-".into(),
        Ok(Some(0.0)) => "0".into(),
        Ok(Some(worst)) => format!("{worst:.1e}"),
    }
}
