//! The fastest path for JSON headers. A producer's sends differ in only four values, so a header is
//! first compared with the last send's, which takes a third of the time of [`super::compact`].

use super::compact::{Cursor, Variables};
use super::fields::{Fields, LETTERS, Span};
use super::head::Head;

const QUEUE: usize = (b'e' - b'a') as usize;
const BORN_AT: usize = (b'g' - b'a') as usize;
const PROPERTIES: usize = (b'i' - b'a') as usize;
/// A longer header is not worth keeping.
const MAX_BYTES: usize = 4 << 10;

type Letters = [Span; LETTERS.len()];

#[derive(Debug, Default)]
pub(super) struct Template {
    /// Empty until there has been a send.
    text: Vec<u8>,
    variables: Variables,
    head: Head,
    letters: Letters,
}

impl Template {
    /// Keeps a header that has been parsed, and that has no field but `letters` and no remark.
    pub fn learn(&mut self, text: &[u8], variables: Variables, head: Head, letters: &Letters) {
        let is_in_text = |(at, span): (usize, &Span)| at == PROPERTIES || !span.is_unescaped();
        if text.len() <= MAX_BYTES && letters.iter().enumerate().all(is_in_text) {
            self.text.clear();
            self.text.extend_from_slice(text);
            (self.variables, self.head, self.letters) = (variables, head, *letters);
        }
    }

    /// `None` says nothing about the header, and leaves the fields to be cleared.
    #[inline(always)]
    pub fn parse(
        &self,
        text: &[u8],
        Fields { letters, unescaped, .. }: &mut Fields,
    ) -> Option<Head> {
        let [queue, born_at, properties, opaque] = &self.variables;
        let mut cursor = Cursor::new(text);
        let mut start = 0;
        macro_rules! constants_until {
            ($variable:expr, $letters:expr) => {
                let shift = cursor.at().wrapping_sub(start);
                $letters.for_each(|at| letters[at] = self.letters[at].moved(shift));
                cursor.rest = cursor.rest.strip_prefix(self.text.get(start..$variable.start)?)?;
                start = $variable.end;
            };
        }
        if self.text.is_empty() {
            return None;
        }
        constants_until!(queue, 0..QUEUE);
        letters[QUEUE] = cursor.string(unescaped)?;
        constants_until!(born_at, QUEUE + 1..BORN_AT);
        letters[BORN_AT] = cursor.string(unescaped)?;
        constants_until!(properties, BORN_AT + 1..PROPERTIES);
        letters[PROPERTIES] = cursor.string(unescaped)?;
        constants_until!(opaque, PROPERTIES + 1..LETTERS.len());
        let opaque = cursor.int()?;
        (cursor.rest == &self.text[start..]).then_some(Head { opaque, ..self.head })
    }
}

#[cfg(test)]
mod tests {
    use crate::protocol::Decoder;

    fn send(queue: &str, key: &str, opaque: &str) -> Vec<u8> {
        let fields = format!(
            r#""a":"app","b":"T","c":"","d":"4","e":"{queue}","f":"0","g":"1798174593207","h":"0","i":"KEYS\u0001{key}\u0002","j":"0","m":"false","n":"a""#
        );
        let rest = format!(r#""flag":0,"language":"JAVA","opaque":{opaque},"version":513"#);
        format!(r#"{{"code":310,"extFields":{{{fields}}},{rest}}}"#).into()
    }

    /// `None` if the header is malformed.
    fn decoded(decoder: &mut Decoder, header: &[u8]) -> Option<String> {
        let lengths = [header.len() + 4, header.len()].map(|it| (it as u32).to_be_bytes());
        let frame = [lengths.as_flattened(), header].concat();
        let command = decoder.decode(&frame).ok()?;
        Some(format!(
            "{:?} {:?} {}",
            command.head,
            Vec::from_iter(command.fields()),
            command.remark()
        ))
    }

    #[test]
    fn a_header_reads_the_same_whatever_came_before_it() {
        let (mut random, mut decoder, mut matched) =
            (fastrand::Rng::with_seed(1), Decoder::default(), 0);
        let values = ["", "7", "15", "a-value-of-more-than-sixteen-bytes", r"\u0003", r#"\""#];
        let additions =
            [r#","e":"9""#, r#","x":"y""#, r#","remark":"r""#, r#","opaque":3"#, r"\u0001"];
        for _ in 0..30_000 {
            let [queue, key] = [(); 2].map(|()| values[random.usize(..values.len())]);
            let mut header = send(queue, key, &(random.i32(..) >> random.u8(..32)).to_string());
            let at = random.usize(..header.len());
            let comma = header[..at].iter().rposition(|byte| b",}".contains(byte)).unwrap_or(at);
            match random.u8(..8) {
                0 => header[at] = random.choice(*br#"{}":,\-u09 "#).unwrap(),
                1 => drop(header.remove(at)),
                2 => drop(header.splice(comma..comma, random.choice(additions).unwrap().bytes())),
                _ => {}
            }
            // White space keeps a header off the fast paths. The second time, a header that has
            // become the template meets itself.
            let expected = decoded(&mut Decoder::default(), &[b" ", &header[..]].concat());
            let hit = decoder.template.parse(&header, &mut Default::default());
            matched += usize::from(hit.is_some());
            for _ in 0..2 {
                assert_eq!(decoded(&mut decoder, &header), expected, "{}", header.escape_ascii());
            }
        }
        assert!(matched > 10_000, "only {matched} headers matched the one before");
    }
}
