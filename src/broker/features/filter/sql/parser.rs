//! Checks an expression's grammar and types, and writes its steps in postfix order.
//!
//! ```text
//! any        = all { OR all }
//! all        = equality { AND equality }
//! equality   = comparison { (= | <>) comparison | IS [NOT] NULL }
//! comparison = unary { (< | <= | > | >=) unary | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN ( string {, string} )
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string }
//! unary      = (+ | - | NOT) unary | ( any ) | name | literal
//! ```

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::Display;

use super::lexer::{Lexer, SyntaxError, Token};
use super::program::{Name, Program, Step};
use super::value::Value;

/// The limit on nested parentheses and prefix operators. Nothing else recurses.
const MAX_DEPTH: usize = 100;
/// With the limit on a message's properties, this bounds the work of judging one message.
const MAX_STEPS: usize = 4096;

/// What is known of a part of the expression before any message is seen.
#[derive(Clone, Copy)]
enum Kind {
    Literal(Value<'static>),
    Property,
    Condition,
    /// The part has a minus sign. Apache checks no such operand before it meets a message.
    Negation,
}

#[derive(Clone, Copy)]
struct Part {
    kind: Kind,
    at: usize,
}

type Parsed<T = Part> = Result<T, SyntaxError>;

struct Parser<'a> {
    source: &'a str,
    lexer: Lexer<'a>,
    /// The next token, and where it starts.
    token: Token<'a>,
    at: usize,
    depth: usize,
    steps: Vec<Step>,
    names: BTreeMap<&'a str, Name>,
}

pub fn compile(source: &str) -> Parsed<Program> {
    let mut lexer = Lexer::new(source);
    let (token, at) = lexer.token()?;
    let (steps, names) = Default::default();
    let mut parser = Parser { source, lexer, token, at, depth: 0, steps, names };
    let whole = parser.any()?;
    // Only a comment can start with `--` here, and it is on the last line.
    if parser.token != Token::End && !source[parser.at..].starts_with("--") {
        return parser.expected("an operator or the end");
    }
    parser.check_condition(whole)?;
    Ok(Program::new(parser.steps, parser.names.into_values().collect()))
}

impl Parser<'_> {
    fn any(&mut self) -> Parsed {
        self.joined(Token::Or, || Step::Or, Self::all)
    }

    fn all(&mut self) -> Parsed {
        self.joined(Token::And, || Step::And, Self::equality)
    }

    fn joined(&mut self, by: Token, step: fn() -> Step, part: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = part(self)?;
        while self.take(by)? {
            self.check_condition(left)?;
            let right = part(self)?;
            self.check_condition(right)?;
            self.emit(step())?;
            left.kind = Kind::Condition;
        }
        Ok(left)
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        loop {
            let negated = match self.token {
                operator @ (Token::Equal | Token::Unequal) => {
                    self.advance()?;
                    let right = self.comparison()?;
                    self.check_equatable(left, right)?;
                    self.emit(Step::Equal)?;
                    operator == Token::Unequal
                }
                Token::Is => {
                    self.advance()?;
                    let negated = self.take(Token::Not)?;
                    self.require(Token::Null, "NULL")?;
                    self.emit(Step::IsNull)?;
                    negated
                }
                _ => return Ok(left),
            };
            self.invert_if(negated)?;
            left.kind = Kind::Condition;
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let negated = self.take(Token::Not)?;
            match self.token {
                Token::Order(order) if !negated => {
                    self.check_ordered(left)?;
                    self.bound()?;
                    self.emit(Step::Order(order))?;
                }
                Token::Between => self.between(left, negated)?,
                Token::In => self.list(left, negated)?,
                Token::Search(anchor) => {
                    self.advance()?;
                    let part = self.string()?;
                    self.emit(Step::Search { anchor, part, wanted: !negated })?;
                }
                _ if negated => {
                    return self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH");
                }
                _ => return Ok(left),
            }
            left.kind = Kind::Condition;
        }
    }

    /// Passes an operator, and reads the number that follows it.
    fn bound(&mut self) -> Parsed {
        self.advance()?;
        let bound = self.unary()?;
        self.check_ordered(bound).map(|()| bound)
    }

    fn between(&mut self, left: Part, negated: bool) -> Parsed<()> {
        self.check_ordered(left)?;
        let low = self.bound()?;
        if self.token != Token::And {
            return self.expected("AND");
        }
        let high = self.bound()?;
        if let (Kind::Literal(least), Kind::Literal(most)) = (low.kind, high.kind)
            && least.compare(most) == Some(Ordering::Greater)
            && !negated
        {
            return self.refuse(low.at, "the lower bound is above the upper one");
        }
        self.emit(Step::Between)?;
        self.invert_if(negated)
    }

    fn list(&mut self, left: Part, negated: bool) -> Parsed<()> {
        if !matches!(left.kind, Kind::Property) {
            return self.refuse(left.at, "only a property can stand before IN");
        }
        self.advance()?;
        self.require(Token::Open, "(")?;
        let mut list = vec![self.string()?];
        while self.take(Token::Comma)? {
            list.push(self.string()?);
        }
        self.require(Token::Close, "a comma or )")?;
        list.sort_unstable();
        self.emit(Step::In(list.into()))?;
        self.invert_if(negated)
    }

    fn unary(&mut self) -> Parsed {
        let (token, at) = (self.token, self.at);
        if !matches!(token, Token::Open | Token::Plus | Token::Minus | Token::Not) {
            return Ok(Part { kind: self.operand()?, at });
        }
        if self.depth == MAX_DEPTH {
            return self.refuse(at, format_args!("nesting has a limit of {MAX_DEPTH} levels"));
        }
        self.advance()?;
        self.depth += 1;
        let inner = if token == Token::Open { self.any() } else { self.unary() }?;
        self.depth -= 1;
        let kind = match token {
            Token::Open => self.require(Token::Close, "an operator or )").map(|()| inner.kind)?,
            Token::Minus => self.emit(Step::Negate).map(|()| Kind::Negation)?,
            Token::Not => {
                self.check_condition(inner)?;
                self.emit(Step::Not).map(|()| Kind::Condition)?
            }
            _ => inner.kind,
        };
        Ok(Part { kind, at })
    }

    fn operand(&mut self) -> Parsed<Kind> {
        let constant = |value| (Step::Constant(value), Kind::Literal(value));
        let (step, kind) = match self.token {
            Token::Null => constant(Value::Null),
            Token::Bool(truth) => constant(Value::Bool(truth)),
            Token::Integer(integer) => constant(Value::integer(integer)),
            Token::Float(float) => constant(Value::Float(float)),
            // No check asks what a string says.
            Token::Text(text) => (Step::Text(unquoted(text)), Kind::Literal(Value::Text(b""))),
            Token::Name(text) => {
                let slot = self.names.len();
                let new = || Name { text: text.as_bytes().into(), slot, mentions: 0 };
                let name = self.names.entry(text).or_insert_with(new);
                name.mentions += 1;
                (Step::Property(name.slot), Kind::Property)
            }
            _ => return self.expected("a property or a value"),
        };
        self.emit(step)?;
        self.advance().map(|()| kind)
    }

    fn string(&mut self) -> Parsed<Box<[u8]>> {
        let Token::Text(text) = self.token else { return self.expected("a string") };
        self.advance().map(|()| unquoted(text))
    }

    fn check_condition(&self, part: Part) -> Parsed<()> {
        match part.kind {
            Kind::Condition | Kind::Property | Kind::Literal(Value::Bool(_) | Value::Null) => {
                Ok(())
            }
            _ => self.refuse(part.at, "this is neither true nor false"),
        }
    }

    fn check_ordered(&self, part: Part) -> Parsed<()> {
        match part.kind {
            Kind::Literal(Value::Int(_) | Value::Long(_) | Value::Float(_)) => Ok(()),
            Kind::Property | Kind::Negation => Ok(()),
            _ => self.refuse(part.at, "only numbers and properties have an order"),
        }
    }

    fn check_equatable(&self, left: Part, right: Part) -> Parsed<()> {
        use Kind::Literal;
        match (left.kind, right.kind) {
            (Literal(Value::Null), _) => self.refuse(left.at, "write IS NULL or IS NOT NULL"),
            (_, Literal(Value::Null)) => self.refuse(right.at, "write IS NULL or IS NOT NULL"),
            (Literal(Value::Bool(_)), Literal(other)) if !matches!(other, Value::Bool(_)) => {
                self.refuse(right.at, "this cannot be compared with TRUE or FALSE")
            }
            _ => Ok(()),
        }
    }

    fn emit(&mut self, step: Step) -> Parsed<()> {
        if self.steps.len() == MAX_STEPS {
            let problem = format_args!("there is a limit of {MAX_STEPS} operands and operators");
            return self.refuse(self.at, problem);
        }
        self.steps.push(step);
        Ok(())
    }

    fn invert_if(&mut self, negated: bool) -> Parsed<()> {
        if negated { self.emit(Step::Not) } else { Ok(()) }
    }

    fn advance(&mut self) -> Parsed<()> {
        (self.token, self.at) = self.lexer.token()?;
        Ok(())
    }

    /// Passes the next token if it is this one.
    fn take(&mut self, token: Token) -> Parsed<bool> {
        if self.token == token { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn require(&mut self, token: Token, what: &str) -> Parsed<()> {
        if self.take(token)? { Ok(()) } else { self.expected(what) }
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        self.refuse(self.at, format_args!("expected {what}"))
    }

    fn refuse<T>(&self, at: usize, problem: impl Display) -> Parsed<T> {
        Err(SyntaxError::new(self.source, at, problem))
    }
}

fn unquoted(text: &str) -> Box<[u8]> {
    text.replace("''", "'").into_bytes().into()
}
