//! The targets in a table of texts that are not one class for each row: numbers, and lists of labels.

use serde_json::Value;
use tinsmith_tensor::Result;

use super::TextTable;
use super::categories::{self, Lookup, Spelling};
use super::cell::{Cell, clean};
use super::columns::Decoder;
use super::message::{listed, quoted};
use crate::schema::{Column, Encoding};

impl TextTable {
    /// The numbers in a column, where `TRUE` is 1 and `FALSE` is 0. A cell that is missing or no number is an error.
    pub fn numbers(&self, name: &str) -> Result<Vec<f32>> {
        let read = |column| {
            let decoder = Decoder::new(&self.grid, &self.options, vec![column], &[]);
            let values = decoder.decode(column, &Column::new(name, Encoding::Number, Vec::new()))?;
            match values.iter().position(|value| value.is_nan()) {
                Some(row) => Err(self.grid.error(row, column, "is a missing number; give the row one or remove it")),
                None => Ok(values.into_iter().map(|value| value as f32).collect()),
            }
        };
        self.grid.need(name).and_then(read).map_err(|error| error.within(self.path.display()))
    }

    /// Whether the file itself stores lists in a column, as JSON can.
    pub fn has_lists(&self, name: &str) -> bool {
        self.grid.find(name).is_some_and(|column| self.grid.columns[column].has_lists)
    }

    /// The different labels in a column whose cells each list any number of them, in the order of
    /// [`classes`](Self::classes). A cell is such as `a, b`, `a;b`, `a|b` or `['a', 'b']`, and an empty one has none.
    pub fn listed_classes(&mut self, name: &str) -> Result<Vec<String>> {
        let classes = self.lists(name).and_then(|(column, lists)| {
            let labels = lists.iter().enumerate().flat_map(|(row, list)| list.iter().map(move |label| (row, &**label)));
            categories::learn_from(&self.grid, column, labels, Spelling::Loose, &mut self.notes)
        });
        classes.map_err(|error| error.within(self.path.display()))
    }

    /// For each row of such a column, 1 for each of these classes that it lists and 0 for the others. A label that is not
    /// among them is an error.
    pub fn multi_hot(&self, name: &str, classes: &[String]) -> Result<Vec<Vec<f32>>> {
        let lookup = Lookup::new(classes);
        let flags = |list: &[String]| {
            let mut flags = vec![0.0; classes.len()];
            for label in list {
                let Some(class) = lookup.find(label) else {
                    return Err(match Cell::read(label) {
                        Cell::Missing => "has a missing label; leave the cell empty if no label holds".into(),
                        _ => format!("has {}, which is not among the classes {}", quoted(label), listed(classes)),
                    });
                };
                if std::mem::replace(&mut flags[class], 1.0) == 1.0 {
                    let fix = "if it is a 0 or a 1 for each label, give each label a column of its own";
                    return Err(format!("lists {} twice; {fix}", quoted(label)));
                }
            }
            Ok(flags)
        };
        let rows = self.lists(name).and_then(|(column, lists)| {
            let rows = lists.iter().enumerate();
            rows.map(|(row, list)| flags(list).map_err(|what| self.grid.error(row, column, what))).collect()
        });
        rows.map_err(|error| error.within(self.path.display()))
    }

    /// The column's place, and each row's labels.
    fn lists(&self, name: &str) -> Result<(usize, Vec<Vec<String>>)> {
        let column = self.grid.need(name)?;
        let cells = if self.has_lists(name) { &self.grid.columns[column] } else { self.grid.cells(column)? };
        Ok((column, cells.iter().map(items).collect()))
    }
}

/// The labels that a cell lists. Within quotes, as JSON and Python write them, a label may have any separator.
fn items(cell: &str) -> Vec<String> {
    if let Ok(values) = serde_json::from_str::<Vec<Value>>(cell) {
        return values.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), String::from)).collect();
    }
    let bracketed = cell.strip_prefix('[').and_then(|cell| cell.strip_suffix(']'));
    // NumPy parts the items of an array by spaces alone.
    let parts = |c: char| ",;|".contains(c) || c.is_whitespace() && bracketed.is_some_and(is_numbers);
    let (mut rest, mut items) = (bracketed.unwrap_or(cell), Vec::new());
    loop {
        rest = rest.trim_start_matches(|c: char| parts(c) || c.is_whitespace());
        let Some(first) = rest.chars().next() else { return items };
        let in_quotes = rest.strip_prefix(['\'', '"']).and_then(|within| within.split_once(first));
        let item;
        (item, rest) = in_quotes.or_else(|| rest.split_once(parts)).unwrap_or((rest, ""));
        items.push(clean(item).into());
    }
}

fn is_numbers(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace())
}

#[cfg(test)]
mod tests {
    use super::items;

    #[test]
    fn lists_are_read_as_people_and_programs_write_them() {
        for cell in ["a b, c", "a b;c;", "a b | c", r#"["a b","c"]"#, "['a b', 'c']", "['a b' 'c']", "[a b, c]"] {
            assert_eq!(items(cell), ["a b", "c"], "{cell}");
        }
        for cell in ["3,12", "[3, 12]", "[ 3 12]"] {
            assert_eq!(items(cell), ["3", "12"], "{cell}");
        }
        assert_eq!(items(r#"['a, b', "it's"]"#), ["a, b", "it's"]);
        assert!(items("").is_empty() && items("[]").is_empty());
    }
}
