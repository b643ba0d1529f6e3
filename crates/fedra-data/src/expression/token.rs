//! Cuts an expression into its words, values and signs.

use super::Flaw;

/// A longer sign comes before any that it starts with.
const SIGNS: [&str; 16] =
    ["<=", ">=", "<>", "!=", "==", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Number(f64),
    Text(String),
    /// In double quotes.
    Name(String),
    /// A keyword, a function or a column, in lower case.
    Word(String),
    Sign(&'static str),
    End,
}

/// The tokens with their places, ending in [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token)>, Flaw> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let (token, length) = first_token(first, rest).map_err(|problem| Flaw(at, problem.into()))?;
        tokens.push((at, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn first_token(first: char, text: &str) -> Result<(Token, usize), &'static str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let needs_quotes = "a name with a dot or a space, or that starts with a digit, goes in double quotes";
    match first {
        '\'' => quoted(text, '\'').map(|(inner, length)| (Token::Text(inner), length)),
        '"' => quoted(text, '"').map(|(inner, length)| (Token::Name(inner), length)),
        '0'..='9' | '.' => {
            let is_in_number = |&(at, c): &(usize, char)| {
                is_in_word(c) || c == '.' || ("+-".contains(c) && text[..at].ends_with(['e', 'E']))
            };
            let length = text.char_indices().find(|it| !is_in_number(it)).map_or(text.len(), |(at, _)| at);
            let number: f64 = text[..length].parse().map_err(|_| needs_quotes)?;
            number.is_finite().then_some((Token::Number(number), length)).ok_or("this number is too large")
        }
        _ if is_in_word(first) => {
            let length = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
            (!text[length..].starts_with('.'))
                .then(|| (Token::Word(text[..length].to_lowercase()), length))
                .ok_or(needs_quotes)
        }
        '-' if text.starts_with("--") => Err("there are no comments; for two minus signs, write `- -`"),
        '^' => Err("write a power as `power(x, 2)`"),
        '&' | '|' => Err("write `and` or `or`"),
        _ => {
            let sign = SIGNS
                .into_iter()
                .find(|sign| text.starts_with(sign))
                .ok_or("this character has no meaning")?;
            Ok((Token::Sign(sign), sign.len()))
        }
    }
}

/// What the quotes at the start of `text` hold, and their length. Two in a row stand for one.
fn quoted(text: &str, quote: char) -> Result<(String, usize), &'static str> {
    let (mut inner, mut characters) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((at, character)) = characters.next() {
        if character == quote && characters.next_if(|&(_, next)| next == quote).is_none() {
            return Ok((inner, at + 1));
        }
        inner.push(character);
    }
    Err("this quote is not closed")
}
