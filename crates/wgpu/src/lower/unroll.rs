//! Writes out a template's counted lines, so that every index is a constant and nothing meant for registers ends up in memory.

/// Writes each line that has a `$` and a counter's letter once for each of its values, the first counter changing most slowly.
pub(super) fn unroll(template: &str, counters: &[(char, usize)]) -> String {
    counters.iter().fold(template.into(), |text, &(letter, count)| {
        let mark = format!("${letter}");
        let copies = |line: &str| -> String {
            (0..if line.contains(&mark) { count } else { 1 }).map(|n| line.replace(&mark, &n.to_string())).collect()
        };
        text.split_inclusive('\n').map(copies).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::unroll;

    #[test]
    fn a_line_is_written_for_each_value_of_its_counters() {
        assert_eq!(unroll("a;\nb$i_$j;\nc$j;\n", &[('i', 2), ('j', 2)]), "a;\nb0_0;\nb0_1;\nb1_0;\nb1_1;\nc0;\nc1;\n");
    }
}
