//! A tuning as lines of text, which is how the cache and checkpoints hold it. `docs/formats.md` lists the format.

use std::fmt::{Display, Write};
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{APPLE, CORES, Combine, Cost, DISCRETE, MEASURED, PASSES, SOFTWARE, Tuning};
use super::{all_attention_shares, all_attention_tiles, all_tiles};

const FIRST_LINE: &str = "tinsmith tuning 1";

/// FNV-1a, which no release of Rust changes.
pub(super) fn checksum(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Puts the version and the adapter before the lines, and a checksum after them.
pub(super) fn seal(adapter: &str, lines: &str) -> String {
    let text = format!("{FIRST_LINE}\nadapter {adapter}\n{lines}");
    format!("{text}checksum {:016x}\n", checksum(&text))
}

/// The lines that were sealed, or why they cannot be used.
pub(super) fn unseal<'t>(adapter: &str, text: &'t str) -> Result<&'t str, String> {
    let sealed = text.rsplit_once("checksum ").filter(|(all, sum)| *sum == format!("{:016x}\n", checksum(all)));
    let parts = sealed.map(|(all, _)| all.splitn(3, '\n').collect::<Vec<_>>());
    let Some(&[first, owner, lines]) = parts.as_deref() else { return Err("it is damaged".into()) };
    match owner.strip_prefix("adapter ") {
        _ if first != FIRST_LINE => Err("it has a version that this Tinsmith does not read".into()),
        Some(owner) if owner == adapter => Ok(lines),
        owner => Err(format!("it is for {}", owner.unwrap_or("no adapter"))),
    }
}

pub(super) fn write(tuning: &Tuning) -> String {
    fn names(all: &[impl Display]) -> String {
        all.iter().map(|one| format!(" {one}")).collect::<Vec<_>>().concat()
    }
    let Tuning { name, cores, combine: Combine { start, per_1024_sums }, .. } = tuning;
    let mut text = format!("name {name}\ncores {cores}\ncombine {start} {per_1024_sums}\n");
    _ = writeln!(text, "attention{}", names(tuning.attention));
    for (pass, shares) in PASSES.iter().zip(tuning.attention_shares) {
        _ = writeln!(text, "attention.{pass}{}", names(shares));
    }
    for (key, tiles) in [("tile", tuning.tiles), ("half_tile", tuning.half_tiles.unwrap_or_default())] {
        for (tile, Cost { round, alone, ends, resident }) in tiles {
            _ = writeln!(text, "{key} {tile} {round} {alone} {ends} {resident}");
        }
    }
    text
}

/// What the lines leave out is taken from `row`. `None` if they name what we do not have, or hold what no GPU could.
pub(super) fn read(lines: &str, row: &Tuning, is_software: bool) -> Option<&'static Tuning> {
    let lines: Vec<Vec<_>> = lines.lines().map(|line| line.split(' ').collect()).collect();
    let all = |key: &str| Vec::from_iter(lines.iter().filter(|words| words[0] == key).map(|words| &words[1..]));
    let one = |key: &str| all(key).first().copied();
    let tiles = |key| {
        let parse = |words: &[&str]| {
            let &[name, round, alone, ends, resident] = words else { return None };
            let tile = named(&[name], &all_tiles())?[0];
            let cycles = |word| within(word, Cost::possible(tile, is_software));
            let resident = within(resident, Cost::RESIDENT)?;
            Some((tile, Cost { round: cycles(round)?, alone: cycles(alone)?, ends: cycles(ends)?, resident }))
        };
        all(key).into_iter().map(parse).collect::<Option<Vec<_>>>()
    };
    let (&[name], &[cores], &[start, sums]) = (one("name")?, one("cores")?, one("combine")?) else { return None };
    let name = named(&[name], &[MEASURED, DISCRETE.name, APPLE.name, SOFTWARE.name])?[0];
    let cores = within(cores, CORES)?;
    let [start, per_1024_sums] = [start, sums].map(|word| within(word, Combine::POSSIBLE));
    let combine = Combine { start: start?, per_1024_sums: per_1024_sums? };
    let attention = named(one("attention")?, &all_attention_tiles())?;
    let [forward, queries, keys] =
        PASSES.map(|pass| named(one(&format!("attention.{pass}"))?, &all_attention_shares()));
    let (shares, tiles, half_tiles) = ([forward?, queries?, keys?], tiles("tile")?, tiles("half_tile")?);
    let tuning = Tuning {
        name,
        combine,
        attention: attention.leak(),
        attention_shares: shares.map(|shares| &*shares.leak()),
        tiles: tiles.leak(),
        half_tiles: (!half_tiles.is_empty()).then(|| &*half_tiles.leak()),
        ..row.with_cores(cores)
    };
    Some(tuning.keep())
}

pub(super) fn within<T: FromStr + PartialOrd>(word: &str, range: RangeInclusive<T>) -> Option<T> {
    word.parse().ok().filter(|number| range.contains(number))
}

fn named<T: Display + Copy>(names: &[&str], known: &[T]) -> Option<Vec<T>> {
    names.iter().map(|&name| known.iter().copied().find(|one| one.to_string() == name)).collect()
}
