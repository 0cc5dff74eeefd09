//! Excel's workbooks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use calamine::{DataRef, Dimensions, Reader, SheetType, SheetVisible, Xlsx};
use csv::StringRecord;
use tinsmith_tensor::{Error, Result};

use super::Request;
use super::cell::{clean, spell};
use super::date::spelled;
use super::grid::{Cells, Grid, MAX_BYTES, check_size};
use super::layout::{MAX_PREAMBLE, Row, lay_out};
use super::message::{bad, listed, quoted};
use crate::bytes::{no_room, unreadable};

type Workbook = Xlsx<BufReader<File>>;

/// The cells of a sheet that are not empty, row by row.
#[derive(Default)]
struct Sheet {
    /// Each one's row and column, from 0.
    places: Vec<(u32, u32)>,
    cells: Cells,
    /// The columns that are in use, and whether each has a number with a fraction.
    columns: BTreeMap<u32, bool>,
}

pub(super) fn read(path: &Path, request: &Request<'_>, notes: &mut Vec<String>) -> Result<Grid> {
    check_archive(path)?;
    let mut workbook = Xlsx::new(BufReader::new(File::open(path).map_err(unreadable)?)).map_err(broken)?;
    let name = choose_sheet(&mut workbook, request, notes)?;
    let sheet = Sheet::read(&mut workbook, &name, u32::MAX)?;
    let merges = workbook.merge_cells_by_sheet_name(&name).map_err(broken)?;
    drop(workbook);
    let mut grid = lay_out(sheet.rows(merges).map(Ok), request, notes)?;
    for (column, &has_fraction) in grid.columns.iter_mut().zip(sheet.columns.values()) {
        column.has_stored_fraction = has_fraction;
    }
    Ok(grid)
}

fn broken(error: impl std::fmt::Display) -> Error {
    bad("not a readable .xlsx workbook", error)
}

/// Unpacks every part without keeping it, which checks its size and its checksum.
fn check_archive(path: &Path) -> Result<()> {
    let mut zip = zip::ZipArchive::new(BufReader::new(File::open(path).map_err(unreadable)?)).map_err(broken)?;
    check_size(0, 0, zip.decompressed_size().map_or(0, |claimed| claimed.try_into().unwrap_or(usize::MAX)))?;
    let mut bytes = 0;
    for index in 0..zip.len() {
        let mut part = zip.by_index(index).map_err(broken)?.take((MAX_BYTES + 1 - bytes) as u64);
        bytes += io::copy(&mut part, &mut io::sink()).map_err(broken)? as usize;
        check_size(0, 0, bytes)?;
    }
    Ok(())
}

/// The sheet that was named, or else the only one that looks like a table and not like notes.
fn choose_sheet(workbook: &mut Workbook, request: &Request<'_>, notes: &mut Vec<String>) -> Result<String> {
    let all =
        Vec::from_iter(workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned());
    if let Some(name) = &request.options.sheet {
        let found = all.iter().find(|sheet| sheet.name.to_lowercase() == name.to_lowercase());
        let reason = || format!("it has {}", listed(all.iter().map(|sheet| &sheet.name)));
        return found
            .map(|sheet| sheet.name.clone())
            .ok_or_else(|| bad(format!("no sheet {}", quoted(name)), reason()));
    }
    let (mut filled, mut tables) = (Vec::new(), Vec::new());
    for name in all.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| &sheet.name) {
        let top = Sheet::read(workbook, name, MAX_PREAMBLE as u32)?;
        filled.extend((!top.places.is_empty()).then_some(name));
        tables.extend((top.columns.len() > 1 || top.cells.iter().any(|cell| request.knows(cell))).then_some(name));
    }
    match (&filled[..], &tables[..]) {
        ([], _) => Err(bad("empty", "it has no rows")),
        (&[only], _) => Ok(only.clone()),
        (_, &[table]) => {
            notes.push(format!("the sheet {} is read; --sheet names another", quoted(table)));
            Ok(table.clone())
        }
        _ => Err(bad("which sheet holds the data?", format!("name one of {} with --sheet", listed(filled)))),
    }
}

impl Sheet {
    /// Reads at most so many rows, from the first that is not empty.
    fn read(workbook: &mut Workbook, name: &str, most_rows: u32) -> Result<Self> {
        let (mut sheet, mut reader) = (Self::default(), workbook.worksheet_cells_reader(name).map_err(broken)?);
        while let Some(cell) = reader.next_cell_with_formula().map_err(broken)? {
            let (row, column) = cell.pos;
            let text = match &cell.value {
                DataRef::Empty if cell.formula.is_some() && most_rows == u32::MAX => {
                    let reason = "its formula has no stored result; open the workbook in a spreadsheet and save it";
                    return Err(bad(format!("row {}, column {}", u64::from(row) + 1, u64::from(column) + 1), reason));
                }
                value => text(value),
            };
            if clean(&text).is_empty() {
                continue;
            }
            if sheet.places.last().is_some_and(|&last| last >= cell.pos) || row == u32::MAX {
                return Err(broken("its cells are not in order"));
            }
            let rows = row - sheet.places.first().map_or(row, |first| first.0);
            if rows >= most_rows {
                break;
            }
            *sheet.columns.entry(column).or_default() |= matches!(cell.value, DataRef::Float(_)) && text.contains('.');
            check_size(rows as usize + 1, sheet.columns.len(), sheet.cells.bytes() + text.len())?;
            sheet.places.try_reserve(1).map_err(no_room)?;
            sheet.places.push(cell.pos);
            sheet.cells.push(&text)?;
        }
        Ok(sheet)
    }

    /// Every row from the first that is filled to the last. Cells that are merged downwards all have the top one's value.
    fn rows(&self, merges: Vec<Dimensions>) -> impl Iterator<Item = Row> {
        let merges = BTreeMap::from_iter(merges.into_iter().map(|area| (area.start, area.end.0)));
        let (mut next, mut carried) = (0, BTreeMap::new());
        let rows = self.places.first().zip(self.places.last()).map(|(first, last)| first.0..=last.0);
        rows.into_iter().flatten().map(move |row| {
            let mut cells = StringRecord::new();
            for &column in self.columns.keys() {
                if self.places.get(next) == Some(&(row, column)) {
                    cells.push_field(self.cells.written(next));
                    carried.extend(merges.get(&(row, column)).map(|&last| (column, (next, last))));
                    next += 1;
                } else {
                    let above = carried.get(&column).filter(|&&(_, last)| row <= last);
                    cells.push_field(above.map_or("", |&(cell, _)| self.cells.written(cell)));
                }
            }
            Row { number: row + 1, cells, is_quoted: false }
        })
    }
}

fn text(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => spell(*number),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::Error(error) => error.to_string(),
        // A length of time is its number of days, as is what lies outside Excel's calendar.
        DataRef::DateTime(moment) if moment.is_duration() || !(0.0..2_958_466.0).contains(&moment.as_f64()) => {
            format!("{:e}", moment.as_f64())
        }
        DataRef::DateTime(moment) => {
            let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
            let date = chrono::NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
            let time =
                date.and_then(|date| date.and_hms_milli_opt(hour.into(), minute.into(), second.into(), milli.into()));
            match time.and_then(|time| spelled(time.and_utc().timestamp_millis(), 1000)) {
                Some(date) if moment.as_f64() >= 1.0 => date,
                None if moment.as_f64() >= 1.0 => format!("{year}-{month:02}-{day:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}.{milli:03}"),
            }
        }
    }
}
