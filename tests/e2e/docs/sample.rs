//! Whether what a page quotes is true to its source.

use regex_lite::Regex;

/// Measured times and white space may differ, and `...` stands for any text.
pub fn is_sample_of(sample: &str, output: &str) -> bool {
    let times = Regex::new(r"\b[\d.]+(ns|µs|ms|s)\b").unwrap();
    let plain = |text: &str| String::from_iter(times.replace_all(text, "TIME").split_whitespace());
    let output = plain(output);
    sample.split("...").map(plain).try_fold(&*output, |rest, part| Some(rest.split_once(&part)?.1)).is_some()
}

pub fn is_excerpt_of(excerpt: &str, source: &str) -> bool {
    let code = |text: &str| Vec::from_iter(text.lines().map(|line| line.split("//").next().unwrap().trim().to_owned()));
    let excerpt = code(excerpt);
    code(source).windows(excerpt.len()).any(|lines| lines == excerpt)
}

#[test]
fn a_sample_may_differ_only_in_times_spaces_and_gaps() {
    let output = "passed in 1.2s, 2 workers\n  moved 1 MiB\n  digest 12s4\n";
    assert!(is_sample_of("passed in 30.5µs, 2 workers\n...\ndigest   12s4", output));
    for wrong in ["passed in 1.2s, 3 workers", "2 workers\ndigest", "digest ... moved", "digest 13s4"] {
        assert!(!is_sample_of(wrong, output), "{wrong}");
    }
}

#[test]
fn an_excerpt_is_whole_lines_in_a_row() {
    let source = "{\n    a();\n    b();\n    c();\n}\n";
    assert!(is_excerpt_of("a();\nb(); // then this\n", source));
    assert!(!is_excerpt_of("a();\nc();\n", source) && !is_excerpt_of("a()\n", source));
}
