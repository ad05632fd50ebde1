//! Java's properties format. Unlike Java, this parser drops the spaces at the end of a line.

use std::str::Chars;

use super::spelled;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    pub line: usize,
}

pub fn parse(text: &str) -> Result<Vec<Property>, String> {
    let mut lines = text.lines().map(str::trim).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut last) = (String::new(), first);
        while let Some(start) = last.strip_suffix('\\').filter(|_| is_continued(last)) {
            whole.push_str(start);
            last = lines.next().map_or("", |(next, _)| next);
        }
        whole.push_str(last);
        let (key, value) = split(&whole).map_err(|problem| format!("line {line}: {problem}"))?;
        properties.push(Property { key, value, line });
    }
    Ok(properties)
}

/// The second byte of a character in GBK may be that of a backslash.
fn is_continued(line: &str) -> bool {
    let start = line.trim_end_matches('\\');
    (line.len() - start.len()) % 2 == 1 && !start.ends_with(char::REPLACEMENT_CHARACTER)
}

fn split(line: &str) -> Result<(String, String), String> {
    let end = line.find(|it: char| it == '=' || it == ':' || it.is_whitespace());
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    // A full-width sign or an invisible character would hide the key, and what it asks for.
    if let Some(sign) = key.chars().find(|it| !it.is_ascii_graphic()).map(spelled) {
        return Err(format!(
            "the key has {sign}, which is not plain ASCII; write key=value, and \
             start a comment with #"
        ));
    }
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    Ok((unescape(key)?, unescape(value)?.trim().into()))
}

fn unescape(text: &str) -> Result<String, String> {
    let (mut rest, mut units) = (text.chars(), Vec::new());
    while let Some(next) = rest.next() {
        let character = match (next == '\\').then(|| rest.next()).flatten() {
            None => next,
            Some('u') => {
                units.push(code_unit(&mut rest).ok_or("\\u needs four hexadecimal digits")?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some(other) => other,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

fn code_unit(rest: &mut Chars) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | rest.next()?.to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_escapes_and_continued_lines_read_as_in_java() {
        let text = "# no \\\na=1\n  b : 2 \nc 3\n! d\ne=x;\\\n   #y\nf=\\u4e2d\\:\\\\\ng\nh=\\";
        let read = parse(text)
            .unwrap()
            .into_iter()
            .map(|it| format!("{} {}={}", it.line, it.key, it.value));
        let expected = ["2 a=1", "3 b=2", "4 c=3", "6 e=x;#y", "8 f=中:\\", "9 g=", "10 h="];
        assert_eq!(Vec::from_iter(read), expected);
    }
}
