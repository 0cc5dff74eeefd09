//! A file is parsed with line feeds alone. Offsets into a cell need the line ends that it had.

use csv::StringRecord;

use super::layout::Row;

#[derive(Default)]
pub(super) struct LineEnds {
    /// Whether each of the file's is a carriage return and a line feed. Any other is one character, as a line feed is.
    are_pairs: Vec<bool>,
    /// How many of them come before `byte` of the parsed text.
    pub passed: usize,
    byte: usize,
}

impl LineEnds {
    pub fn of(text: &str) -> Self {
        let ends = text.match_indices(['\r', '\n']).map(|(at, _)| at);
        let starts = ends.filter(|&at| !(text[at..].starts_with('\n') && text[..at].ends_with('\r')));
        Self { are_pairs: starts.map(|at| text[at..].starts_with("\r\n")).collect(), ..Self::default() }
    }

    /// Gives a row of the parsed `text` its carriage returns back. Rows must come in order.
    pub fn restore(&mut self, row: Row, text: &str) -> Row {
        if self.are_pairs.is_empty() || !row.cells.as_slice().contains('\n') {
            return row;
        }
        let position = row.cells.position().cloned();
        let rest = &text[position.as_ref().map_or(self.byte, |position| position.byte() as usize)..];
        let start = text.len() - rest.trim_start_matches('\n').len();
        self.passed += text[self.byte..start].matches('\n').count();
        self.byte = start;
        let mut are_pairs = self.are_pairs[self.passed..].iter();
        let mut cells = StringRecord::from_iter(row.cells.iter().map(|cell| {
            let mut lines = cell.split('\n');
            let first = lines.next().unwrap_or_default().to_owned();
            lines.fold(first, |cell, line| cell + if are_pairs.next() == Some(&true) { "\r\n" } else { "\n" } + line)
        }));
        cells.set_position(position);
        Row { cells, ..row }
    }
}
