//! What operators make of their operands. Every verdict is Apache's, including the odd ones.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A missing property, or an unknown truth.
    Null,
    Bool(bool),
    /// The two widths differ in which texts they can be compared with.
    Int(i32),
    Long(i64),
    Float(f64),
    Text(&'a [u8]),
    /// A text was not of the type that it was compared with. A failure spreads to the verdict, unless
    /// a reading from left to right would have stopped before it.
    Failed,
}

use Value::{Bool, Failed, Float, Int, Long, Null, Text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Below,
    AtMost,
    AtLeast,
    Above,
}

/// Where in a text another is looked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anchor {
    Start,
    Anywhere,
    End,
}

impl Value<'_> {
    pub fn integer(integer: i64) -> Self {
        i32::try_from(integer).map_or(Long(integer), Int)
    }

    pub fn negated(self) -> Self {
        match self {
            Int(int) => Int(int.wrapping_neg()),
            Long(long) => Long(long.wrapping_neg()),
            Float(float) => Float(-float),
            Failed => Failed,
            Null | Bool(_) | Text(_) => Null,
        }
    }

    /// A property that stands for a condition is false, whatever it says.
    fn truth(self) -> Self {
        if let Text(_) = self { Bool(false) } else { self }
    }

    pub fn inverted(self) -> Self {
        match self.truth() {
            Bool(truth) => Bool(!truth),
            other => other,
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self.truth(), other.truth()) {
            (decided @ (Failed | Bool(false)), _) | (_, decided @ (Failed | Bool(false))) => {
                decided
            }
            (Bool(true), Bool(true)) => Bool(true),
            _ => Null,
        }
    }

    pub fn or(self, other: Self) -> Self {
        self.inverted().and(other.inverted()).inverted()
    }

    pub fn nullness(self) -> Self {
        self.equals(Null)
    }

    pub fn equals(self, other: Self) -> Self {
        match (self, other) {
            (Failed, _) | (_, Failed) | (Bool(_), Text(_)) => Failed,
            (Null, Null) => Bool(true),
            (Null, _) => Null,
            (Text(left), Text(right)) => Bool(left == right),
            (Text(left), Bool(right)) => Bool(left.eq_ignore_ascii_case(b"true") == right),
            (Bool(left), Bool(right)) => Bool(left == right),
            (Bool(_), _) | (_, Bool(_) | Null) => Bool(false),
            _ => self.compare(other).map_or(Failed, |ordering| Bool(ordering.is_eq())),
        }
    }

    pub fn ordered(self, order: Order, other: Self) -> Self {
        if let (Null, _) | (Int(_) | Long(_) | Float(_) | Text(_), Null) = (self, other) {
            return Null;
        }
        self.compare(other).map_or(Failed, |ordering| {
            Bool(match order {
                Order::Below => ordering.is_lt(),
                Order::AtMost => ordering.is_le(),
                Order::AtLeast => ordering.is_ge(),
                Order::Above => ordering.is_gt(),
            })
        })
    }

    pub fn between(self, low: Self, high: Self) -> Self {
        self.ordered(Order::AtLeast, low).and(self.ordered(Order::AtMost, high))
    }

    /// `list` is sorted.
    pub fn among(self, list: &[Box<[u8]>]) -> Self {
        let Text(text) = self else { return Null };
        Bool(list.binary_search_by(|item| (**item).cmp(text)).is_ok())
    }

    /// Whether the presence of `part` is as `wanted`. The result is never unknown.
    pub fn search(self, anchor: Anchor, part: &[u8], wanted: bool) -> Self {
        let is_there = match (self, anchor) {
            _ if part.is_empty() => return Bool(false),
            (Text(text), Anchor::Start) => text.starts_with(part),
            (Text(text), Anchor::Anywhere) => memchr::memmem::find(text, part).is_some(),
            (Text(text), Anchor::End) => text.ends_with(part),
            (Failed, _) => return Failed,
            _ => return Bool(false),
        };
        Bool(is_there == wanted)
    }

    /// Orders two numbers. A text is read as the type of the other side, and two texts as floats.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Float(_), _) | (_, Float(_)) | (Text(_), Text(_)) => {
                Some(self.float()?.total_cmp(&other.float()?))
            }
            _ => Some(self.whole_beside(other)?.cmp(&other.whole_beside(self)?)),
        }
    }

    fn whole_beside(self, other: Self) -> Option<i64> {
        match (self, other) {
            (Int(int), _) => Some(int.into()),
            (Long(long), _) => Some(long),
            (Text(text), Int(_)) => str::from_utf8(text).ok()?.parse::<i32>().ok().map(i64::from),
            (Text(text), _) => str::from_utf8(text).ok()?.parse().ok(),
            _ => None,
        }
    }

    fn float(self) -> Option<f64> {
        match self {
            Int(int) => Some(int.into()),
            Long(long) => Some(long as f64),
            Float(float) => Some(float),
            Text(text) => java_float(str::from_utf8(text).ok()?),
            Null | Bool(_) | Failed => None,
        }
    }
}

/// Reads the decimal forms that Java does. Java's NaN is above every number, whatever its sign.
fn java_float(text: &str) -> Option<f64> {
    let text = text.trim_matches(|it| it <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text).as_bytes() {
        b"NaN" => Some(f64::NAN.abs()),
        b"Infinity" => text.parse().ok(),
        [b'0'..=b'9' | b'.', ..] => {
            text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
        }
        _ => None,
    }
}
