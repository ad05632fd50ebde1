use super::compile;
use crate::message::properties;

fn encoded(pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut text = Vec::new();
    for (name, value) in pairs {
        properties::push(&mut text, name.as_bytes(), value.as_bytes());
    }
    text
}

#[track_caller]
fn matches(source: &str, pairs: &[(&str, &str)]) -> bool {
    let program = compile(source).unwrap_or_else(|mistake| panic!("{source}: {mistake}"));
    program.prepare(&encoded(pairs)).matches()
}

#[test]
fn conditions_are_true_false_or_neither() {
    let pairs = [
        ("n", "7"),
        ("n", "5"),
        ("n", ""),
        ("f", "1.5"),
        ("big", "3000000000"),
        ("s", "it's 订单"),
        ("yes", "True"),
        ("$_1", "x"),
        ("hex", "0x1p2"),
        ("arabic", "٥"),
    ];
    let (yes, no, neither) = ((true, false), (false, true), (false, false));
    for (source, expected) in [
        ("n = 5 aNd n <> 6 AND n >= 5 AND n <= 5L AND n > -1 AND n < +6", yes),
        ("n = 5.0 AND n = '5' AND f = 15e-1 AND f > .5 AND f < n", yes),
        ("n = '5.0'", no),
        ("n = 5 OR n = 6 AND n = 7", yes),
        ("(n = 5 OR n = 6) AND n = 7", no),
        ("n BETWEEN 5 AND 6 AND n NOT BETWEEN f AND 4.5", yes),
        ("n IN ('9', '5', '1') AND n NOT IN ('05')", yes),
        ("s = 'it''s 订单' AND s CONTAINS '''' AND s STARTSWITH 'it' AND s ENDSWITH '单'", yes),
        ("s NOT CONTAINS 'IT' AND s NOT STARTSWITH 't' AND s NOT ENDSWITH '订'", yes),
        ("s CONTAINS '' OR s NOT CONTAINS ''", no),
        ("yes = TRUE AND s = FALSE AND $_1 IS NOT NULL AND N IS NULL", yes),
        ("yes", no),
        ("NOT n = 5", no),
        ("n /* or */ = -- not 6\n 5 -- it's the end", yes),
        // Missing properties.
        ("gone = 1", neither),
        ("gone NOT IN ('a')", neither),
        ("gone > 1 OR n = 5", yes),
        ("gone > 1 AND n = 6", no),
        ("gone CONTAINS 'a' OR gone NOT CONTAINS 'a'", no),
        ("1 = gone", no),
        ("gone = lost", yes),
        // A value of the wrong type spoils all that has not been decided before it.
        ("f > 1", neither),
        ("f > 1 OR n = 5", neither),
        ("n = 5 OR f > 1", yes),
        ("n = 6 AND f > 1", no),
        ("big > 1", neither),
        ("big > 1.0 AND big > 2147483648", yes),
        // Apache differs on these.
        ("n > 0.0 AND n > 0L", yes),
        ("hex = 4.0", neither),
        ("arabic = 5", neither),
    ] {
        let verdicts = (matches(source, &pairs), matches(&format!("NOT ({source}\n)"), &pairs));
        assert_eq!(verdicts, expected, "{source}");
    }
}

#[test]
fn a_mistake_has_its_position_and_its_reason() {
    for (source, position, reason) in [
        ("", 1, "expected a property"),
        ("*", 1, "no meaning"),
        ("a = '订单' AND", 13, "expected a property"),
        ("a != 1", 3, "<>"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = 'x''", 5, "closing quote"),
        ("a = 1 /*/", 7, "comment"),
        ("(a = 1", 7, "or )"),
        ("a = 1)", 6, "the end"),
        ("a LIKE 'x%'", 3, "the end"),
        ("a + 1 > 2", 3, "the end"),
        ("a = 007", 5, "start with 0"),
        ("a = 9223372036854775808", 5, "64 bits"),
        ("a = 1e999", 5, "too large"),
        ("a > 'x'", 5, "order"),
        ("1 < a < 3", 1, "order"),
        ("a = NULL", 5, "IS NULL"),
        ("TRUE = 1", 8, "TRUE or FALSE"),
        ("a IS 1", 6, "expected NULL"),
        ("a NOT > 1", 7, "BETWEEN"),
        ("a BETWEEN 2 AND 1.5", 11, "lower bound"),
        ("a BETWEEN 1 OR 2", 13, "expected AND"),
        ("a IN (1)", 7, "a string"),
        ("a IN ('x' 'y')", 11, "comma"),
        ("'x' IN ('x')", 1, "property"),
        ("a = 1 AND 2", 11, "neither true nor false"),
    ] {
        let mistake = compile(source).expect_err(source);
        assert!(
            mistake.position == position && mistake.problem.contains(reason),
            "{source}: {mistake}"
        );
    }
}

#[test]
fn the_largest_expressions_fit_a_small_stack_and_larger_ones_are_refused() {
    type Shape = fn(usize) -> String;
    let shapes: [(Shape, usize); 6] = [
        (|n| format!("{}a = 1{}", "(".repeat(n), ")".repeat(n)), 100),
        (|n| format!("{}TRUE{}", "a = 1 AND (".repeat(n), ")".repeat(n)), 100),
        (|n| format!("{}TRUE", "NOT ".repeat(n)), 100),
        (|n| format!("a = {}1", "-".repeat(n)), 100),
        (|n| format!("{}a = 1", "a = 2 OR ".repeat(n)), 1023),
        (|n| format!("a{}", " = TRUE = FALSE".repeat(n)), 1023),
    ];
    let check = move || {
        for (shape, most) in shapes {
            assert!(matches(&shape(most), &[("a", "1")]), "{}", shape(2));
            for too_many in [most + 1, 100_000] {
                assert!(compile(&shape(too_many)).unwrap_err().problem.contains("limit"));
            }
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn work_grows_with_the_expression_times_the_values_that_it_reads() {
    let long = "x".repeat(10_000);
    let program = compile(&["a CONTAINS 'y'"; 100].join(" OR ")).unwrap();
    assert!(program.prepare(&encoded(&[("a", &long)])).work > 1_000_000);
    assert!(program.prepare(&encoded(&[("b", &long)])).work < 20_000);
}
