//! What settles a table that could be read in two ways.

/// How to read a table, where the file does not show it. Each field is the command's flag of the same name, and an
/// error names the one that is needed.
///
/// ```
/// use tinsmith_data::{Reader, TableOptions};
///
/// let options = TableOptions { encoding: Some("windows-1252".into()), header: Some(false), ..Default::default() };
/// let reader = Reader::new().table_options(options);
/// ```
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// The encoding of a file that has no byte order mark, such as `windows-1252`. By default, UTF-8.
    pub encoding: Option<String>,
    /// Whether the first row holds the columns' names.
    pub header: Option<bool>,
    /// The name of a workbook's sheet.
    pub sheet: Option<String>,
    /// The decimal mark, for numbers such as `1,234`.
    pub decimal: Option<DecimalMark>,
    /// The order of dates such as `01/02/2024`.
    pub date_order: Option<DateOrder>,
    /// What to do with a row that could be either a sample or else a comment, units or totals.
    pub suspect_rows: Option<SuspectRows>,
}

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// Which comes first in a date that ends in its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// `31/01/2024`
    DayFirst,
    /// `01/31/2024`
    MonthFirst,
}

/// What becomes of a row that looks like a comment, units or totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuspectRows {
    /// It is a sample.
    Keep,
    /// It is left out.
    Skip,
}
