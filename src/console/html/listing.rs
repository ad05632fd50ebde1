//! Tables. A long one is searched, sorted and paged here, so that a page has only what it shows.

use maud::{Markup, html};

use super::forms;
use super::parts::{absent, count};
use crate::console::address::Address;
use crate::display::format::thousands;

pub const PAGE_ROWS: usize = 50;

/// In a heading, a leading `>` marks numbers, and a trailing `?` a column that a phone leaves out.
fn column(heading: &str) -> (&str, String) {
    let classes = [(heading.starts_with('>'), "number"), (heading.ends_with('?'), "optional")];
    let classes = Vec::from_iter(classes.iter().filter(|it| it.0).map(|it| it.1));
    (heading.trim_start_matches('>').trim_end_matches('?'), classes.join(" "))
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    let head = html! { @for (name, class) in headings.map(column) { th scope="col" class=(class) { (name) } } };
    grid(&headings, head, rows.into_iter().map(Vec::from))
}

fn grid(headings: &[&str], head: Markup, rows: impl Iterator<Item = Vec<Markup>>) -> Markup {
    let classes =
        Vec::from_iter(headings.iter().map(|it| Some(column(it).1).filter(|it| !it.is_empty())));
    html! {
        .scroll {
            table {
                thead { tr { (head) } }
                tbody {
                    @for row in rows {
                        tr { @for (cell, class) in row.iter().zip(&classes) { td class=[class] { (cell) } } }
                    }
                }
            }
        }
    }
}

type Cell<'a, T> = Box<dyn Fn(&T) -> Markup + 'a>;
type Figure<'a, T> = Box<dyn Fn(&T) -> Option<f64> + 'a>;

struct Column<'a, T> {
    heading: &'a str,
    cell: Cell<'a, T>,
    /// What it is sorted by.
    figure: Option<Figure<'a, T>>,
}

/// The rows come in the order of the first column. Any column of figures can be chosen in its place.
pub struct Listing<'a, T> {
    here: Address,
    /// Goes before `sort` and `page` in the address, where a view has several listings.
    prefix: &'a str,
    rows: Vec<T>,
    columns: Vec<Column<'a, T>>,
    /// As in the field `sort`.
    usual_order: &'a str,
}

impl<'a, T> Listing<'a, T> {
    pub fn new(here: Address, prefix: &'a str, rows: impl IntoIterator<Item = T>) -> Self {
        Self {
            here,
            prefix,
            rows: rows.into_iter().collect(),
            columns: Vec::new(),
            usual_order: "",
        }
    }

    pub fn column(mut self, heading: &'a str, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.columns.push(Column { heading, cell: Box::new(cell), figure: None });
        self
    }

    pub fn figures(
        mut self,
        heading: &'a str,
        figure: impl Fn(&T) -> Option<f64> + 'a,
        cell: impl Fn(&T) -> Markup + 'a,
    ) -> Self {
        self.columns.push(Column { heading, cell: Box::new(cell), figure: Some(Box::new(figure)) });
        self
    }

    pub fn counts(self, heading: &'a str, of: impl Fn(&T) -> Option<u64> + Copy + 'a) -> Self {
        self.figures(
            heading,
            move |it| Some(of(it)? as f64),
            move |it| of(it).map_or_else(absent, count),
        )
    }

    /// With more rows than a page has, those that matter come first unless the address says otherwise.
    pub fn if_long(self, order: &'a str) -> Self {
        Self { usual_order: if self.rows.len() > PAGE_ROWS { order } else { "" }, ..self }
    }

    /// `none` stands in for a table without rows.
    pub fn render(self, none: Markup) -> Markup {
        let Self { here, prefix, mut rows, columns, usual_order } = self;
        if rows.is_empty() {
            return none;
        }
        let (sort_field, page_field) = (format!("{prefix}sort"), format!("{prefix}page"));
        let key =
            |heading| column(heading).0.to_lowercase().replace(|it: char| !it.is_alphabetic(), "");
        let wanted = here.query.get(&sort_field).unwrap_or(usual_order);
        let by = columns
            .iter()
            .position(|it| key(it.heading) == wanted.trim_start_matches('-'))
            .unwrap_or(0);
        let is_falling = wanted.starts_with('-');
        match &columns[by].figure {
            Some(figure) => rows.sort_by(|a, b| {
                let [a, b] = [a, b].map(|it| figure(it).unwrap_or(-1.0));
                if is_falling { b.total_cmp(&a) } else { a.total_cmp(&b) }
            }),
            None if is_falling => rows.reverse(),
            None => {}
        }
        let head = html! {
            @for (at, Column { heading, figure, .. }) in columns.iter().enumerate() {
                @let (name, class) = column(heading);
                @let order = (at == by).then_some(if is_falling { "descending" } else { "ascending" });
                @let falls_next = if at == by { !is_falling } else { figure.is_some() };
                @let sort = format!("{}{}", if falls_next { "-" } else { "" }, key(heading));
                th scope="col" class=(class) aria-sort=[order] {
                    @if at == 0 || figure.is_some() {
                        a href=(here.clone().without(&[&page_field]).with(&sort_field, sort)) { (name) }
                    } @else { (name) }
                }
            }
        };
        let (shown, pager) = page_of(&here, &page_field, &rows, PAGE_ROWS);
        let cells = shown.iter().map(|row| columns.iter().map(|it| (it.cell)(row)).collect());
        html! { (grid(&Vec::from_iter(columns.iter().map(|it| it.heading)), head, cells)) (pager) }
    }
}

/// The rows of the page that `field` asks for, or of the nearest, and the links to the others.
pub fn page_of<'a, T>(
    here: &Address,
    field: &str,
    rows: &'a [T],
    size: usize,
) -> (&'a [T], Markup) {
    let pages = rows.len().div_ceil(size).max(1);
    let page = here.query.get(field).and_then(|it| it.parse().ok()).unwrap_or(1).clamp(1, pages);
    let (start, end) = ((page - 1) * size, rows.len().min(page * size));
    let to = |page: usize| (1..=pages).contains(&page).then(|| here.clone().with(field, page));
    let [first, last, all] = [start + 1, end, rows.len()].map(|it| thousands(it as u64));
    let links = [("Previous", to(page - 1)), ("Next", to(page + 1))];
    (
        &rows[start..end],
        html! { @if pages > 1 { (pager(&format!("{first}–{last} of {all}"), links)) } },
    )
}

pub fn pager<const N: usize>(status: &str, links: [(&str, Option<Address>); N]) -> Markup {
    html! {
        nav.pager aria-label="Pages" {
            span.muted { (status) }
            @for (words, address) in links { a.button href=[address] { (words) } }
        }
    }
}

/// The box for the field `q`.
pub fn search(here: &Address, label: &str) -> Markup {
    html! {
        form.search.instant role="search" action=(here.path) {
            (forms::hidden(&here.clone().without(&["q", "page"]).query))
            input type="search" name="q" value=(here.query.raw("q")) placeholder=(label) aria-label=(label)
                autocomplete="off" spellcheck="false" autocapitalize="off";
        }
    }
}

/// Whether a name has what the search box asks for.
pub fn matcher(here: &Address) -> impl Fn(&str) -> bool + use<> {
    let wanted = here.query.get("q").unwrap_or_default().to_lowercase();
    move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
}
