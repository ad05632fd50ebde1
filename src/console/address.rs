//! The address of a view: a path, and the fields of its query. A form's body has fields too.

use std::fmt::{self, Display};

use form_urlencoded::{Serializer, byte_serialize};
use maud::Render;

use super::failure::Failure;
use crate::client::Queue;
use crate::limit::Rate;

#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |it| it.0 == name).map(|it| it.1)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Just as it was typed.
    pub fn raw(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// A field that is left blank counts as not given.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.raw(name).trim()).filter(|it| !it.is_empty())
    }

    pub fn read<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        let invalid = |text, why| Failure::invalid(format!("{text:?} is not valid: {why}"));
        self.get(name).map(|text| parse(text).map_err(|why| invalid(text, why))).transpose()
    }

    /// The field `limit`. `None` if it is blank, and `Some(None)` for no limit.
    pub fn limit(&self) -> Result<Option<Option<Rate>>, Failure> {
        self.read("limit", Rate::parse_or_none)
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, Failure> {
        // Pages show numbers with commas, and people copy them.
        let number = |text: &str| u64::try_from(text.replace(',', "").parse::<i64>().ok()?).ok();
        self.read(name, |text| number(text).ok_or("write a whole number, from 0 up"))
    }

    pub fn queue(&self) -> Result<Option<Queue>, Failure> {
        let queue = |(broker, id): (&str, &str)| Some(Queue::new(broker, id.parse().ok()?));
        self.read("queue", |it| {
            it.rsplit_once('/').and_then(queue).ok_or("write it as in broker-a/2")
        })
    }

    /// What destroys something takes its name, typed out.
    pub fn confirm(&self, name: &str) -> Result<(), Failure> {
        match self.get("confirm") == Some(name) {
            true => Ok(()),
            false => Err(Failure::invalid(format!("nothing was changed: type {name} to go ahead"))),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Address {
    /// Percent-encoded.
    pub path: String,
    pub query: Fields,
}

impl Address {
    pub fn of(segments: &[&str]) -> Self {
        let encoded =
            |it: &&str| String::from_iter(byte_serialize(it.as_bytes())).replace('+', "%20");
        let path = format!("/{}", Vec::from_iter(segments.iter().map(encoded)).join("/"));
        Self { path, query: Fields::default() }
    }

    pub fn topic(name: &str) -> Self {
        Self::of(&["topics", name])
    }

    pub fn group(name: &str) -> Self {
        Self::of(&["groups", name])
    }

    pub fn message(topic: &str, queue: &Queue, offset: u64) -> Self {
        Self::topic(topic).at("message").with("queue", queue).with("offset", offset)
    }

    /// A page below this one.
    pub fn at(mut self, page: &str) -> Self {
        self.path = format!("{}/{page}", self.path);
        self
    }

    pub fn with(self, name: &str, value: impl Display) -> Self {
        let mut address = self.without(&[name]);
        address.query.0.push((name.into(), value.to_string()));
        address
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.query.0.retain(|(name, value)| !names.contains(&&**name) && !value.is_empty());
        self
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Serializer::new(String::new()).extend_pairs(self.query.pairs()).finish() {
            query if query.is_empty() => f.write_str(&self.path),
            query => write!(f, "{}?{query}", self.path),
        }
    }
}

impl Render for Address {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}
