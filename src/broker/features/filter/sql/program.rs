//! A compiled expression, and what it costs to try it on a message.

use super::value::{Anchor, Order, Value};
use crate::message::properties;

/// Work is counted in bytes that are looked at. A step, or a probe of a table, counts as this many.
const STEP_WORK: usize = 8;
/// The work of getting at a record's properties, which are seldom in a CPU cache.
const MESSAGE_WORK: usize = 128;
/// What the allocator takes beside the bytes that it is asked for.
const ALLOCATION_BYTES: usize = 32;

/// A step takes its operands off a stack, and leaves one value there.
#[derive(Debug)]
pub enum Step {
    Constant(Value<'static>),
    Text(Box<[u8]>),
    /// The value in this slot.
    Property(usize),
    Negate,
    Not,
    IsNull,
    /// The list is sorted.
    In(Box<[Box<[u8]>]>),
    Search {
        anchor: Anchor,
        part: Box<[u8]>,
        wanted: bool,
    },
    And,
    Or,
    Equal,
    Order(Order),
    Between,
}

impl Step {
    fn texts(&self) -> &[Box<[u8]>] {
        match self {
            Self::Text(text) | Self::Search { part: text, .. } => std::slice::from_ref(text),
            Self::In(list) => list,
            _ => &[],
        }
    }

    /// The step's work, apart from the work on the properties' values.
    fn work(&self) -> usize {
        let texts = self.texts();
        let longest = texts.iter().map(|text| text.len()).max().unwrap_or(0);
        STEP_WORK + probes(texts.len()) * (STEP_WORK + longest)
    }
}

/// The most probes that a binary search of so many items takes.
fn probes(items: usize) -> usize {
    items.checked_ilog2().map_or(0, |log| log as usize + 1)
}

/// A property that the expression names.
#[derive(Debug)]
pub struct Name {
    pub text: Box<[u8]>,
    pub slot: usize,
    pub mentions: usize,
}

#[derive(Debug)]
pub struct Program {
    steps: Box<[Step]>,
    /// Sorted by text.
    names: Box<[Name]>,
    least_work: usize,
}

impl Program {
    pub(super) fn new(steps: Vec<Step>, names: Vec<Name>) -> Self {
        let least_work = MESSAGE_WORK + steps.iter().map(Step::work).sum::<usize>();
        Self { steps: steps.into(), names: names.into(), least_work }
    }

    /// The memory that the program takes.
    pub fn bytes(&self) -> usize {
        let names = self.names.iter().map(|name| &name.text);
        let texts = self.steps.iter().flat_map(Step::texts).chain(names);
        size_of_val(&*self.steps)
            + size_of_val(&*self.names)
            + texts.map(|text| size_of_val(text) + ALLOCATION_BYTES + text.len()).sum::<usize>()
    }

    /// Finds the values that the program needs in a message's `properties`, in one pass.
    pub fn prepare<'a>(&'a self, properties: &'a [u8]) -> Evaluation<'a> {
        const USUAL_DEPTH: usize = 8;
        let mut stack = Vec::with_capacity(self.names.len() + USUAL_DEPTH);
        stack.resize(self.names.len(), Value::Null);
        let mut work = self.least_work + properties.len();
        for pair in properties::pairs(properties) {
            work += STEP_WORK * probes(self.names.len());
            // Apache's decoder drops a pair whose value is empty.
            if !pair.value.is_empty()
                && let Ok(at) = self.names.binary_search_by(|name| (*name.text).cmp(pair.name))
            {
                stack[self.names[at].slot] = Value::Text(pair.value);
                work += self.names[at].mentions * pair.value.len();
            }
        }
        Evaluation { steps: &self.steps, stack, work }
    }
}

/// A program that is ready to judge one message.
pub struct Evaluation<'a> {
    steps: &'a [Step],
    /// The properties' slots lie at the bottom.
    stack: Vec<Value<'a>>,
    /// About how many bytes judging looks at, the preparation included.
    pub work: usize,
}

impl<'a> Evaluation<'a> {
    pub fn matches(mut self) -> bool {
        for step in self.steps {
            let value = match step {
                Step::Constant(value) => *value,
                Step::Text(text) => Value::Text(text),
                Step::Property(slot) => self.stack[*slot],
                Step::Negate => self.pop().negated(),
                Step::Not => self.pop().inverted(),
                Step::IsNull => self.pop().nullness(),
                Step::In(list) => self.pop().among(list),
                Step::Search { anchor, part, wanted } => self.pop().search(*anchor, part, *wanted),
                Step::And => self.on_two(Value::and),
                Step::Or => self.on_two(Value::or),
                Step::Equal => self.on_two(Value::equals),
                Step::Order(order) => self.on_two(|left, right| left.ordered(*order, right)),
                Step::Between => {
                    let high = self.pop();
                    self.on_two(|value, low| value.between(low, high))
                }
            };
            self.stack.push(value);
        }
        matches!(self.pop(), Value::Bool(true))
    }

    fn pop(&mut self) -> Value<'a> {
        self.stack.pop().expect("the parser puts operands before their operator")
    }

    fn on_two(&mut self, operator: impl FnOnce(Value<'a>, Value<'a>) -> Value<'a>) -> Value<'a> {
        let right = self.pop();
        operator(self.pop(), right)
    }
}
