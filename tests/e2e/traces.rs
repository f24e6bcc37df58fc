//! The trace files that `kv-handoff` reads, as people save them.

use std::fs::File;
use std::io::Write;

use tempfile::NamedTempFile;

use crate::host::{Ended, Host};
use crate::kv_handoff::with_trace;

pub const LINES: &str = r#"{"timestamp": 500, "input_length": 600, "hash_ids": [0, 1]}
{"timestamp": 1500, "input_length": 1100, "hash_ids": [0, 2, 3]}
{"timestamp": 4750, "input_length": 1, "hash_ids": [-4]}
"#;
const TABLE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 23:59:59.7500000,512,44
2023-11-17 00:00:01+00:00,513,109
2023-11-17T01:00:04.000+01:00,1025,55
";
const BAILIAN: &str = r#"{"chat_id": 7, "parent_chat_id": -1, "timestamp": 0.5, "input_length": 9, "hash_ids": [0]}
{"chat_id": 8, "parent_chat_id": 7, "timestamp": 1.5, "input_length": 33, "hash_ids": [0, 1, 2]}
{"chat_id": 9, "parent_chat_id": -1, "timestamp": 4.75, "input_length": 32, "hash_ids": [3, 4]}
"#;
const BURSTGPT: &str = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,ChatGPT,1300,18,1318,Conversation log
7,GPT-4,0,0,0,API log
9.25,GPT-4,374,276,650,API log
";

fn read(trace: impl AsRef<[u8]>, arguments: &str) -> Ended {
    with_trace(Host::run("kv-handoff").flags("--sim").arguments(arguments), trace)
}

fn spellings(text: &str) -> Vec<Vec<u8>> {
    let texts = [
        text.to_owned(),
        text.replace('\n', "\r\n").trim_end().to_owned(),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        format!("\t\n{}", text.replace('\n', "\n  \n\n")),
        text.to_uppercase(),
        text.to_lowercase(),
    ];
    let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([wide]).collect()
}

#[track_caller]
fn gives(trace: &[u8], sent: u64, reused: u64) {
    let report = read(trace, "--paced").passed().report;
    let counts = ["requests", "blocks_sent", "blocks_reused"].map(|key| report["results"][key].as_u64().unwrap());
    assert_eq!(counts, [3, sent, reused], "{}", trace.escape_ascii());
    assert!((4.25..4.3).contains(&report["virtual_s"].as_f64().unwrap()), "{}", trace.escape_ascii());
}

#[test]
fn json_lines_read_the_same_however_they_were_saved() {
    for trace in spellings(LINES).iter() {
        gives(trace, 5, 1);
    }
    gives(LINES.replace("\n{", "\n\u{feff}{").as_bytes(), 5, 1);
    gives(LINES.replace("[0, 2", "[\"0\", 2e0").replace("1100", "1.1E+03").as_bytes(), 5, 1);
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let reversed = TABLE.lines().map(|line| Vec::from_iter(line.rsplit(',')).join(",") + "\n");
    let quoted = TABLE.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"")));
    let others = [
        reversed.collect(),
        quoted.collect(),
        TABLE.replace(',', ";"),
        TABLE.replace(',', "\t"),
        TABLE.replace(',', " , ").replace("ContextTokens", "context_tokens"),
        TABLE.replace(",513,", ",513.0,") + ",,\n",
        TABLE.replace(",513,", ",5.13E+02,").replace(",1025,", ",\"1,025.00\","),
        TABLE.replace(',', ";").replace(";513;", ";513,00;").replace(";1025;", ";1\u{a0}025;"),
        format!("[Export] \"Requests, by time; May\n,,\nTIMESTAMP is in UTC\n\n{TABLE}"),
        format!("sep=;\n{}", TABLE.replace(',', ";")),
        format!("\"sep=~\"\nMy trace\n{}", TABLE.replace(',', "~")),
        TABLE.replace(",44\n", ",44\n\u{feff}TIMESTAMP,ContextTokens,GeneratedTokens\n"),
    ];
    for trace in spellings(TABLE).into_iter().chain(others.map(String::into_bytes)) {
        gives(&trace, 6, 0);
    }
}

#[test]
fn burstgpt_has_seconds_and_requests_without_tokens() {
    for trace in spellings(BURSTGPT).iter() {
        gives(trace, 4, 0);
    }
    gives(BURSTGPT.replace(',', ";").replace('.', ",").as_bytes(), 4, 0);
    assert_eq!(read(BURSTGPT, "--block-tokens 100").passed().report["results"]["blocks_sent"], 17);
}

#[test]
fn bailian_has_seconds_and_blocks_of_16_tokens() {
    for trace in spellings(BAILIAN).iter() {
        gives(trace, 5, 1);
    }
    gives(BAILIAN.replace("chat_id", "id").as_bytes(), 5, 1);
    assert_eq!(read(BAILIAN, "--scale 1").passed().report["transfers"]["bytes"], 5 * (2 << 20));
    // The first request alone would fit blocks of 512 too, and the second lies past the first read.
    let far = BAILIAN.replace("chat_id", "id").replacen('\n', &"\n".repeat(100_000), 1);
    assert_eq!(read(far, "--scale 1 --requests 1").passed().report["transfers"]["bytes"], 2 << 20);
}

#[test]
fn a_block_size_or_a_unit_that_cannot_be_told_must_be_given() {
    let other = LINES.replace("600", "128").replace("1100", "130");
    for (trace, cause) in [
        (other.clone(), "line 1: the block size cannot be told: 2 hash_ids for 128 tokens fit neither"),
        (format!("{LINES}{BAILIAN}"), "line 5: the block size cannot be told: 3 hash_ids for 33 tokens do not fit"),
        (LINES.lines().last().unwrap().into(), "the block size cannot be told from requests as short"),
        (r#"{"timestamp": 60.5, "hash_ids": [0]}"#.into(), "line 1: the block size cannot be told: there is no"),
    ] {
        refused(read(trace, ""), cause);
    }
    refused(read(&other, "--block-tokens 64 --paced"), "give --time-unit");
    let report = read(&other, "--block-tokens 64 --paced --time-unit ms --scale 1").passed().report;
    assert_eq!(report["transfers"]["bytes"], 5 * (8 << 20));
    assert!((4.25..4.3).contains(&report["virtual_s"].as_f64().unwrap()));
    refused(read(BURSTGPT.replace("Request tokens", "ContextTokens"), "--paced"), "line 2: TIMESTAMP has \"5\", a num");
}

fn at_times(times: [&str; 3]) -> String {
    String::from("TIMESTAMP;ContextTokens\n") + &times.map(|time| format!("{time};1\n")).concat()
}

#[test]
fn dates_that_can_be_read_only_one_way_are_read() {
    for times in [
        ["11/16/2023 23:59:59.75", "11/17/2023 0:00", "11/17/2023 0:00:04"],
        ["11/16/23 11:59:59.75 PM", "11/17/23 12:00 AM", "11/17/23 12:00:04 AM"],
        // Only the last shows that the day comes first.
        ["12/11/2023 23:59:59.75", "12/11/2023 23:59:59.9", "13/11/2023 00:00:04"],
        ["01.02.2024 23:59:59.75", "02.02.2024 00:00:01", "02.02.2024 00:00:04"],
        ["2024/02/01 23:59:59.75 UTC", "2024/2/2 1:00:01 +01:00", "2024-02-02T00:00:04Z"],
        ["1-Feb-2024 23:59:59.75", "Feb 2, 2024, 12:00:01 AM", "2 February 2024 00:00:04"],
        // Either day gives the same pace.
        ["01/02/2024 10:00:00", "01/02/2024 10:00:01", "01/02/2024 10:00:04.25"],
    ] {
        gives(at_times(times).as_bytes(), 3, 0);
    }
}

#[test]
fn a_time_that_is_ambiguous_or_mangled_matters_only_when_paced() {
    for (times, cause) in [
        (
            ["01/02/2024 23:59", "02/02/2024 0:00", "02/02/2024 0:01"],
            "line 3: TIMESTAMP has \"02/02/2024 0:00\", and no",
        ),
        (
            ["13/01/2024 23:59", "01/14/2024 0:00", "01/14/2024 0:01"],
            "line 3: TIMESTAMP has \"01/14/2024 0:00\", which",
        ),
        (["59:59.7", "00:01.0", "00:04.0"], "line 2: TIMESTAMP has \"59:59.7\", not a time"),
    ] {
        assert_eq!(read(at_times(times), "").passed().report["results"]["blocks_sent"], 3);
        refused(read(at_times(times), "--paced"), cause);
    }
}

#[track_caller]
fn refused(ended: Ended, cause: &str) {
    assert_eq!(ended.status.code(), Some(2));
    let ended = ended.of_kind("bad-input").saying(cause);
    assert_eq!(ended.report["workers"], 0);
}

#[test]
fn a_broken_trace_gets_its_line_and_its_cause() {
    for (trace, cause) in [
        (LINES[..LINES.len() - 4].into(), "line 3: the line ends inside its JSON"),
        (LINES.replace("[0, 2", "[0, 2.5"), "line 2: hash_ids has 2.5, which is not a 64-bit integer"),
        (LINES.replace("hash_ids", "hashes"), "line 1: there is no hash_ids among"),
        (format!("# My trace\n{LINES}"), "line 1: this is not one JSON object"),
        (format!("[{LINES}]"), "this is a JSON list"),
        (TABLE.replace(",1025,55\n", ",10"), "line 4: the header has 3 columns, and this row has 2"),
        (TABLE.replace(",1025,", ",1,025,"), "line 4: the header has 3 columns, and this row has 4"),
        (TABLE.replace('\n', "\r\n\r\n").replace(",513,", ",-1,"), "line 5: ContextTokens has \"-1\""),
        (TABLE.replace(",513,", ",999999999999999,"), "line 3: a request of 1953125000000 blocks is past the limit"),
        (TABLE.replace(",44", ",\"44"), "line 2: a quote opens here"),
        (TABLE.replace("GeneratedTokens", "context tokens"), "ContextTokens is there twice"),
        (format!("{TABLE}Total,2050,208\n"), "line 5: TIMESTAMP has \"Total\""),
        (
            format!("My trace\n{}", TABLE.replace("Context", "")),
            "line 2: as the header of a CSV trace: there is no Con",
        ),
        (
            format!("My trace\n\n{}", TABLE.replace(",513,", ",51.3,")),
            "line 5: ContextTokens has \"51.3\", which is not",
        ),
        (format!("2023-11-16 23:59:58,7,1\n{TABLE}"), "line 1: this request stands above the header"),
        (TABLE.replace(',', ";").replace(";513;", ";1.000;"), "line 3: ContextTokens has \"1.000\", whose mark may"),
        (LINES.replace("3]}", "3], \"hash_ids\": [9]}"), "line 2: hash_ids is there twice"),
        (LINES.replace("[-4]", "[1.8e19]"), "which is not a 64-bit integer"),
        (TABLE.lines().next().unwrap().into(), "the trace has no requests"),
        (String::new(), "the trace has no requests"),
        ("version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        ("\x1f\u{8b}\x08\0\0\0".into(), "this is not text"),
    ] {
        refused(read(trace, ""), cause);
    }
    refused(read(LINES.replace("4750", "4e10"), "--paced"), "line 3: the timestamp is over a year after");
    refused(Host::run("kv-handoff").input("trace", &std::env::temp_dir()).finish(), "this is a folder");
    for time in ["499", "1499"] {
        refused(read(LINES.replace("4750", time), "--paced"), "line 3: the timestamp is earlier than the one before");
    }
}

#[test]
fn only_the_requests_asked_for_are_read() {
    let report = read(format!("{LINES}broken"), "--requests 2").passed().report;
    assert_eq!((&report["results"]["requests"], &report["results"]["blocks_sent"]), (&2.into(), &4.into()));
}

#[test]
fn the_first_requests_are_found_however_far_they_reach() {
    let trace = LINES.replace("input_length", &"x".repeat(50_000)).repeat(10);
    assert_eq!(read(&trace, "--requests 20").passed().report["results"]["requests"], 20);
    assert_eq!(read(&trace, "--requests 99").passed().report["results"]["requests"], 30);
}

#[test]
fn too_many_blocks_are_refused_with_the_number_of_requests_that_fit() {
    let trace = format!("TIMESTAMP,ContextTokens\n{}", format!("1,{}\n", 512 << 16).repeat(300));
    refused(read(trace, ""), "line 258: a run takes at most 1048576 requests and 16777216 blocks; give --requests 256");
}

#[test]
fn a_huge_trace_needs_a_number_of_requests() {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(LINES.repeat(10).as_bytes()).unwrap();
    File::set_len(file.as_file(), 1 << 40).unwrap();
    let run = |arguments| Host::run("kv-handoff").input("trace", file.path()).arguments(arguments).finish();
    refused(run(""), "only the first 256 MiB");
    refused(run("--requests 31"), "only the first 256 MiB");
    assert_eq!(run("--requests 30").passed().report["results"]["requests"], 30);
}
