//! Numbers written with either decimal mark, with or without digit grouping.

/// The character that separates a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn from_char(mark: char) -> Option<Self> {
        match mark {
            '.' => Some(Self::Point),
            ',' => Some(Self::Comma),
            _ => None,
        }
    }
}

/// What a text is worth under each decimal mark. `1,234` is a number under both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Readings {
    pub point: Option<f64>,
    pub comma: Option<f64>,
}

impl Readings {
    pub fn of(text: &str) -> Self {
        let point = parse(text, '.', ',');
        let has_mark = text.bytes().any(|byte| byte == b'.' || byte == b',');
        Self { point, comma: if has_mark { parse(text, ',', '.') } else { point } }
    }

    pub fn is_number(self) -> bool {
        self.point.or(self.comma).is_some()
    }

    pub fn is_ambiguous(self) -> bool {
        self.point.zip(self.comma).is_some_and(|(point, comma)| point != comma)
    }

    /// The mark that this text proves to be in use.
    pub fn proves(self) -> Option<Mark> {
        match (self.point, self.comma) {
            (Some(_), None) => Some(Mark::Point),
            (None, Some(_)) => Some(Mark::Comma),
            _ => None,
        }
    }

    pub fn preferring(self, mark: Mark) -> Option<f64> {
        match mark {
            Mark::Point => self.point.or(self.comma),
            Mark::Comma => self.comma.or(self.point),
        }
    }
}

fn parse(text: &str, mark: char, group: char) -> Option<f64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
        return None;
    }
    let (whole, rest) = unsigned.split_at(unsigned.find([mark, 'e', 'E']).unwrap_or(unsigned.len()));
    if rest.contains(group) {
        return None;
    }
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        return if mark == '.' { text.parse().ok() } else { text.replace(mark, ".").parse().ok() };
    };
    if ![group, ' ', '\''].contains(&separator) || rest.contains(['e', 'E', separator]) {
        return None;
    }
    is_grouped(whole, separator).then(|| text.replace(separator, "").replace(mark, ".").parse().ok())?
}

/// Whether digits are grouped in threes, or as India groups them (12,34,567).
fn is_grouped(whole: &str, separator: char) -> bool {
    let digits = |group: &str, fewest: usize| {
        (fewest..=3).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    let mut groups = whole.split(separator);
    groups.next().is_some_and(|first| digits(first, 1) && !first.starts_with('0'))
        && groups.next_back().is_some_and(|last| digits(last, 3))
        && groups.all(|middle| digits(middle, if separator == ',' { 2 } else { 3 }))
}
