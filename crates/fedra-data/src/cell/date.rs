//! Dates, as days since 1970-01-01.

use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
pub const SECONDS_PER_DAY: f64 = 86_400.0;

pub const ISO: &str = "%Y-%m-%d";

/// The formats tried on an undeclared column. It must fit exactly one, or several that agree.
pub const COMMON_FORMATS: [&str; 20] = [
    ISO,
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%Y-%m",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%m.%d.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d%b%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%b %Y",
    "%B %Y",
];

/// Reads a date in a strftime format. A time of day may follow even if the format has none.
pub fn parse(format: &str, text: &str) -> Option<f64> {
    parse_since(format, text, None)
}

/// Whether a format writes only the last two digits of a year.
pub fn hides_century(format: &str) -> bool {
    format.contains("%y") || format.contains("%D")
}

/// Like [`parse`], with the earliest year that two digits can mean. Without one, that is 1969.
pub fn parse_since(format: &str, text: &str, first_year: Option<i16>) -> Option<f64> {
    let (mut fields, used) = BrokenDownTime::parse_prefix(format, text).ok()?;
    if let Some((first, year)) = first_year.zip(fields.year()).filter(|_| hides_century(format)) {
        fields.set_year(Some(first + (year - first).rem_euclid(100))).ok()?;
    }
    let day = calendar_day(&fields)?;
    let (time, offset) = match text.get(used..)? {
        "" if fields.hour().is_none() => (Time::midnight(), fields.offset()),
        "" => (fields.to_time().ok()?, fields.offset()),
        // SAS puts a colon between the day and the time.
        rest => time_of_day(rest.strip_prefix([' ', 'T', ':'])?)?,
    };
    let offset = offset.map_or(0, |offset| offset.seconds());
    let seconds = day.to_datetime(time).duration_since(EPOCH).as_secs() - i64::from(offset);
    Some(seconds as f64 / SECONDS_PER_DAY)
}

fn calendar_day(fields: &BrokenDownTime) -> Option<Date> {
    let day = match (fields.to_date(), fields.year(), fields.day()) {
        (Ok(day), ..) => day,
        (_, Some(year), None) if fields.day_of_year().is_none() => {
            Date::new(year, fields.month().unwrap_or(1), 1).ok()?
        }
        _ => return None,
    };
    // `%Y` would take the 24 of 01/02/24 for the first century.
    (day.year() >= 1000).then_some(day)
}

fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let iso = format!("2000-01-01T{}", text.replace(" +", "+").replace(" -", "-"));
    if let Some(pieces) = Pieces::parse(&iso).ok().filter(|_| text.contains(':')) {
        return Some((pieces.time()?, pieces.to_numeric_offset()));
    }
    // ISO 8601 has no AM or PM, and no hour of one digit.
    let clocks = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    clocks.iter().find_map(|clock| Time::strptime(clock, text).ok()).map(|time| (time, None))
}

/// Whether a format can read back the year of a date that it wrote.
pub fn is_usable_format(format: &str) -> bool {
    let mut sample = BrokenDownTime::from(date(2001, 11, 23).at(14, 35, 46, 0));
    sample.set_offset(Some(Offset::UTC));
    format.len() <= 100 && sample.to_string(format).is_ok_and(|text| parse(format, &text).is_some())
}

/// Whether a person would take this text for a date, valid or not.
pub fn looks_like_date(text: &str) -> bool {
    if text.len() < 6 || text.len() > 50 || !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return false;
    }
    is_numeric_date(text.split([' ', 'T']).next().unwrap_or(text)) || is_worded_date(text)
}

fn is_numeric_date(text: &str) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then_some(part.len());
    ['-', '/', '.'].into_iter().any(|separator| {
        let lengths: Option<Vec<usize>> = text.split(separator).map(digits).collect();
        match lengths.as_deref() {
            Some([4, 1..=2, 1..=2] | [1..=2, 1..=2, 2 | 4]) => true,
            Some([4, 2]) => separator == '-' && text.starts_with(['1', '2']),
            Some([2, 4]) => separator == '/',
            _ => false,
        }
    }) || (text.contains('年') && text.contains('月'))
}

fn is_worded_date(text: &str) -> bool {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    const FILLERS: &str =
        "monday tuesday wednesday thursday friday saturday sunday st nd rd th of am pm utc gmt";
    let text = text.to_lowercase();
    let is_among = |names: &str, word: &str| {
        names.split(' ').any(|name| name == word || (word.len() >= 3 && name.starts_with(word)))
    };
    let words = || text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words().any(|word| is_among(MONTHS, word))
        && words().all(|word| is_among(MONTHS, word) || is_among(FILLERS, word))
}

/// The moment so many days after 1970 began, to the second.
pub fn moment(days: f64) -> Option<DateTime> {
    let seconds = Some(days * SECONDS_PER_DAY).filter(|seconds| seconds.is_finite())?;
    EPOCH.checked_add(jiff::SignedDuration::from_secs(seconds.round() as i64)).ok()
}

/// That moment as an ISO 8601 date, with the time unless it is midnight.
pub fn text(days: f64) -> Option<String> {
    let moment = moment(days)?;
    Some(if moment.time() == Time::midnight() { moment.date().to_string() } else { moment.to_string() })
}
