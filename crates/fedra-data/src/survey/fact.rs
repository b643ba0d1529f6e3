//! The statements a site makes about its table, as strings that a union can combine.

use crate::cell::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact<'a> {
    /// What an undeclared column holds.
    Kind { column: &'a str, kind: Kind },
    /// A category that enough people share.
    Level { column: &'a str, key: &'a str },
    /// A column with more common values than an encoding may have, none of which is sent.
    Overflow { column: &'a str },
    /// A label value that enough people share, as it is spelled.
    Label { value: &'a str },
}

impl<'a> Fact<'a> {
    /// Tabs are safe separators, because cleaning removes them from names and values.
    pub fn write(self) -> String {
        match self {
            Self::Kind { column, kind } => format!("kind\t{column}\t{}", kind.plural()),
            Self::Level { column, key } => format!("level\t{column}\t{key}"),
            Self::Overflow { column } => format!("overflow\t{column}"),
            Self::Label { value } => format!("label\t{value}"),
        }
    }

    pub fn read(text: &'a str) -> Option<Self> {
        let is_value = |value: &str| {
            // Case mapping can make a spelling up to three times as long as its key.
            (1..=3 * crate::limits::LEVEL_BYTES).contains(&value.len()) && !value.contains(char::is_control)
        };
        match text.splitn(3, '\t').collect::<Vec<_>>()[..] {
            ["kind", column, held] => {
                let kind =
                    [Kind::Number, Kind::Date, Kind::Category].into_iter().find(|k| k.plural() == held)?;
                Some(Self::Kind { column, kind })
            }
            ["level", column, key] if is_value(key) => Some(Self::Level { column, key }),
            ["overflow", column] => Some(Self::Overflow { column }),
            ["label", value] if is_value(value) => Some(Self::Label { value }),
            _ => None,
        }
    }
}
