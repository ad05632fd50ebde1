//! Cuts an expression into tokens, one at a time.

use std::fmt::Display;

use super::value::{Anchor, Order};

/// Why an expression is refused.
#[derive(Debug, thiserror::Error)]
#[error("at character {position}: {problem}")]
pub struct SyntaxError {
    /// Counts from 1. One past the last character stands for the end.
    pub position: usize,
    pub problem: String,
}

impl SyntaxError {
    #[cold]
    pub(super) fn new(source: &str, byte: usize, problem: impl Display) -> Self {
        let before = source.char_indices().take_while(|(at, _)| *at < byte).count();
        Self { position: before + 1, problem: problem.to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// What is between the quotes, with inner quotes still doubled.
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Bool(bool),
    Null,
    Not,
    And,
    Or,
    Is,
    In,
    Between,
    Search(Anchor),
    Order(Order),
    Equal,
    Unequal,
    Plus,
    Minus,
    Comma,
    Open,
    Close,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("AND", Token::And),
    ("OR", Token::Or),
    ("NOT", Token::Not),
    ("IS", Token::Is),
    ("IN", Token::In),
    ("BETWEEN", Token::Between),
    ("NULL", Token::Null),
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
    ("CONTAINS", Token::Search(Anchor::Anywhere)),
    ("STARTSWITH", Token::Search(Anchor::Start)),
    ("ENDSWITH", Token::Search(Anchor::End)),
];

const LINE_BREAKS: [char; 2] = ['\n', '\r'];

pub struct Lexer<'a> {
    source: &'a str,
    at: usize,
    /// On the last line, `--` may also be two signs. The parser decides.
    last_line_at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, at: 0, last_line_at: source.rfind(LINE_BREAKS).unwrap_or(0) }
    }

    /// The next token, and the byte at which it starts.
    pub fn token(&mut self) -> Result<(Token<'a>, usize), SyntaxError> {
        let found = self.skip_blanks().and_then(|()| first_token(&self.source[self.at..]));
        let (token, length) =
            found.map_err(|problem| SyntaxError::new(self.source, self.at, problem))?;
        self.at += length;
        Ok((token, self.at - length))
    }

    fn skip_blanks(&mut self) -> Result<(), &'static str> {
        loop {
            let rest = &self.source[self.at..];
            self.at += match rest.as_bytes() {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'-', b'-', ..] if self.at < self.last_line_at => {
                    rest.find(LINE_BREAKS).unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => rest[2..].find("*/").ok_or("this comment has no end")? + 4,
                _ => return Ok(()),
            };
        }
    }
}

/// A token and its length, or what is wrong with it.
type Scanned<'a> = Result<(Token<'a>, usize), &'static str>;

fn first_token(text: &str) -> Scanned<'_> {
    Ok(match text.as_bytes() {
        [] => (Token::End, 0),
        [b'<', b'>', ..] => (Token::Unequal, 2),
        [b'<', b'=', ..] => (Token::Order(Order::AtMost), 2),
        [b'>', b'=', ..] => (Token::Order(Order::AtLeast), 2),
        [b'<', ..] => (Token::Order(Order::Below), 1),
        [b'>', ..] => (Token::Order(Order::Above), 1),
        [b'=', ..] => (Token::Equal, 1),
        [b'+', ..] => (Token::Plus, 1),
        [b'-', ..] => (Token::Minus, 1),
        [b',', ..] => (Token::Comma, 1),
        [b'(', ..] => (Token::Open, 1),
        [b')', ..] => (Token::Close, 1),
        [b'\'', ..] => string(text)?,
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text)?,
        [byte, ..] if is_of_word(*byte) => word(text),
        [b'!', b'=', ..] => return Err("write <> for !="),
        [b'"', ..] => return Err("a string takes single quotes"),
        _ => return Err("this character has no meaning outside a string"),
    })
}

fn is_of_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn word(text: &str) -> (Token<'_>, usize) {
    let word = &text[..text.bytes().take_while(|byte| is_of_word(*byte)).count()];
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Token::Name(word), |(_, token)| *token), word.len())
}

fn string(text: &str) -> Scanned<'_> {
    let mut end = 1;
    loop {
        end += text[end..].find('\'').ok_or("this string has no closing quote")? + 1;
        if !text[end..].starts_with('\'') {
            return Ok((Token::Text(&text[1..end - 1]), end));
        }
        end += 1;
    }
}

fn number(text: &str) -> Scanned<'_> {
    let after_digits = |at: usize| at + text[at..].bytes().take_while(u8::is_ascii_digit).count();
    let whole = after_digits(0);
    let mut end = if text[whole..].starts_with('.') { after_digits(whole + 1) } else { whole };
    if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
        text.as_bytes()[end..]
    {
        end = after_digits(end + 2);
    }
    if end > whole {
        let float = text[..end].parse().ok().filter(|float: &f64| float.is_finite());
        return Ok((Token::Float(float.ok_or("this number is too large")?), end));
    }
    if whole > 1 && text.starts_with('0') {
        return Err("an integer cannot start with 0");
    }
    let integer = text[..end].parse().map_err(|_| "this integer does not fit in 64 bits")?;
    Ok((Token::Integer(integer), end + usize::from(text[end..].starts_with(['l', 'L']))))
}
