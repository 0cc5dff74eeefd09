//! Dates and times of day in their usual spellings, as days since the start of 1970 in UTC.

use std::borrow::Cow;

use chrono::{DateTime, FixedOffset, Month, NaiveDate, NaiveTime, Timelike, Weekday};

const DAY: f64 = 86_400.0;

/// What a date is if its day comes first, and if its month does. Most spellings give the same for both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Date {
    pub day_first: Option<f64>,
    pub month_first: Option<f64>,
}

pub(super) fn date(text: &str) -> Option<Date> {
    if !(6..64).contains(&text.len()) {
        return None;
    }
    let (day, time) = day_and_time(text)?;
    let parts = day.split(['-', '/', '.', ',', ' ', '\'', '\u{a0}', '年', '月', '日']).flat_map(around_month);
    let mut parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    if parts.first()?.parse::<Weekday>().is_ok() {
        parts.remove(0);
    }
    let is_year = |part: &str| part.len() == 4 && digits(part).is_some();
    let days = |year: &str, month: Option<u32>, day: &str| {
        let day = ["st", "nd", "rd", "th"].iter().find_map(|end| day.strip_suffix(end)).unwrap_or(day);
        let year = match (year.len(), digits(year)?) {
            // As in `strptime`.
            (2, year @ ..69) => 2000 + year,
            (2, year) => 1900 + year,
            (4, year) => year,
            _ => return None,
        };
        let date = NaiveDate::from_ymd_opt(year as i32, month?, digits(day).filter(|_| day.len() <= 2)?)?;
        Some(date.and_time(NaiveTime::MIN).and_utc().timestamp() as f64 / DAY + time)
    };
    let number = |month: &str| digits(month).filter(|_| month.len() <= 2);
    // `1/4000` is a fraction.
    let is_month_of = |year: &str| day.contains(['/', '-']) && matches!(digits(year), Some(1900..2100));
    let plain = match parts[..] {
        [year, month, day] if is_year(year) => days(year, number(month).or(named(month)), day),
        [day, month, year] if named(month).is_some() => days(year, named(month), day),
        [month, day, year] if named(month).is_some() => days(year, named(month), day),
        // `1.2.10` is likelier a version, and `24-01-02` may begin with its year.
        [first, second, year]
            if is_year(year) && !day.contains(',') || day.contains('/') || day.contains('.') && day.len() == 8 =>
        {
            let (day_first, month_first) = (days(year, number(second), first), days(year, number(first), second));
            return day_first.or(month_first).map(|_| Date { day_first, month_first });
        }
        [year, month] if is_year(year) && (day.contains('-') || is_month_of(year)) => {
            days(year, number(month).or(named(month)), "1")
        }
        [month, year] if is_month_of(year) => days(year, number(month).or(named(month)), "1"),
        // `Jan-24` is a spreadsheet's January 2024. Its 24th of January is `24-Jan`.
        [month, year] if is_year(year) || day.contains(['-', '\'']) => days(year, named(month), "1"),
        _ => None,
    };
    plain.map(|_| Date { day_first: plain, month_first: plain })
}

/// The part of a date that gives its day, and its time as a share of a day.
fn day_and_time(text: &str) -> Option<(Cow<'_, str>, f64)> {
    let leading_digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    // ISO 8601 without its marks: `20240131T130500`.
    if leading_digits(text) == 8 {
        let time = text[8..].strip_prefix(['T', 't', ' ', '_', '-'])?;
        let time = match leading_digits(time) {
            4 => format!("{}:{}", &time[..2], &time[2..]),
            6 => format!("{}:{}:{}", &time[..2], &time[2..4], &time[4..]),
            _ => time.into(),
        };
        return Some((format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..8]).into(), time_of_day(&time)?));
    }
    let Some((before, after)) = text.split_once(':') else { return Some((text.into(), 0.0)) };
    let (day, time) = text.split_at(before.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    // SAS and web servers put a colon after the year: `31JAN2024:13:05:00`.
    let Some(day) = day.strip_suffix([' ', 'T', 't', '\u{a0}']).filter(|_| around_month(before)[1].is_empty()) else {
        return Some((before.into(), time_of_day(after).filter(|_| before.contains(char::is_alphabetic))?));
    };
    let day = day.strip_suffix(" at").unwrap_or(day);
    // C's `ctime` puts the year after the time.
    match time.split(' ').find(|word| word.len() == 4 && leading_digits(word) == 4) {
        Some(year) => Some((format!("{day} {year}").into(), time_of_day(&time.replacen(&format!(" {year}"), "", 1))?)),
        None => Some((day.into(), time_of_day(time)?)),
    }
}

/// `31JAN2024` as its three parts. Anything with no month's name in it is the first part.
fn around_month(part: &str) -> [&str; 3] {
    let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
    let month = rest.trim_end_matches(|c: char| c.is_ascii_digit());
    match named(month) {
        Some(_) => [&part[..part.len() - rest.len()], month, &rest[month.len()..]],
        None => [part, "", ""],
    }
}

/// A time such as `13:05`, `1:05:30 PM` or `13:05:30.5+01:00`, as a share of a day.
pub(super) fn time_of_day(text: &str) -> Option<f64> {
    if !text.contains(':') || text.len() > 40 {
        return None;
    }
    let text = without_zone(text).trim_end_matches(['Z', 'z']);
    let (time, offset) = match text.find(['+', '-']).map(|sign| text.split_at(sign)) {
        Some((time, hours)) if hours.len() == 3 => (time, format!("{hours}:00").parse().ok()?),
        Some((time, offset)) if offset.len() <= 6 => (time, offset.parse().ok()?),
        Some(_) => return None,
        None => (text, FixedOffset::east_opt(0)?),
    };
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    let time =
        formats.iter().find_map(|format| NaiveTime::parse_from_str(without_zone(time).trim_end(), format).ok())?;
    let seconds = f64::from(time.num_seconds_from_midnight()) - f64::from(offset.local_minus_utc());
    Some((seconds + f64::from(time.nanosecond()) / 1e9) / DAY)
}

fn without_zone(time: &str) -> &str {
    time.strip_suffix("UTC").or(time.strip_suffix("GMT")).unwrap_or(time)
}

/// The ISO spelling of a count since 1970, of units of which a second has so many.
pub(super) fn spelled(count: i64, per_second: i64) -> Option<String> {
    let nanoseconds = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    let moment = DateTime::from_timestamp(count.div_euclid(per_second), nanoseconds as u32)?.naive_utc();
    Some(if moment.time() == NaiveTime::MIN { moment.date().to_string() } else { moment.to_string() })
}

fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn named(month: &str) -> Option<u32> {
    let month = if month.eq_ignore_ascii_case("sept") { "sep" } else { month };
    month.parse::<Month>().ok().map(|month| month.number_from_month())
}
