//! `tilewright test`.

use crate::fixtures::test_folder;
use crate::shell::Shell;

fn cases() -> Shell {
    let shell = Shell::new();
    test_folder(&shell, "cases/right", 15.0);
    test_folder(&shell, "cases/wrong", 15.5);
    shell.write("cases/README.md", "not a case");
    shell
}

#[test]
fn each_failure_is_one_line_and_the_rest_still_run() {
    let shell = cases();
    shell.write("cases/bare/model.onnx", "");
    let expected = "\
bare: the folder holds no test_data_set_N
wrong: test_data_set_1: `result` differs in 1 of 1 elements: [0] is 15.0, expected 15.5
1 passed, 2 failed
";
    assert_eq!(shell.exits(1, "test cases"), expected);
    assert_eq!(
        shell.exits(0, "test cases/right/ cases/wrong/test_data_set_0"),
        "2 passed, 0 failed\n"
    );
}

#[test]
fn a_folder_may_set_its_own_tolerance() {
    let shell = cases();
    shell.write("cases/wrong/data.json", r#"{"rtol": 0.02, "atol": 0.2}"#);
    shell.exits(0, "test cases/wrong");
    shell.write("cases/wrong/data.json", r#"{"rtol": 0.02, "atol": 0.1}"#);
    shell.exits(1, "test cases/wrong");
}

#[test]
fn a_data_set_without_expected_outputs_does_not_pass() {
    let shell = cases();
    std::fs::remove_file(shell.path("cases/right/test_data_set_1/output_0.pb")).unwrap();
    shell.says(1, "test cases/right", &["test_data_set_1: 1 outputs, expected 0"]);
}

#[test]
fn the_list_of_known_failures_only_shrinks() {
    let shell = cases();
    let test = "test cases --known-failures known.txt";
    shell.write("known.txt", "\u{feff}# why\r\n\r\nwrong: its expected value is wrong\r\n");
    assert_eq!(shell.exits(0, test), "1 passed, 0 failed, 1 known to fail\n");
    shell.write("known.txt", "wrong\tas before\nright it used to fail\n");
    shell.says(1, test, &["right: passes: remove it", "0 passed, 1 failed"]);
    shell.write("known.txt", "\nwrong\n");
    shell.says(1, test, &["known.txt:2", "reason"]);
}

#[test]
fn locating_tells_when_the_generated_code_is_not_to_blame() {
    cases().says(1, "test cases/wrong --locate", &["the interpreter gives the same results"]);
}

#[test]
fn i16_results_are_listed_with_their_error() {
    let shell = cases();
    test_folder(&shell, "cases/close", 15.025);
    shell.exits(1, "test cases/close");
    let phrases =
        ["close: ok, relative L2 error 1.7e-3", "relative L2 error of 3.23e-2", "2 passed"];
    shell.says(1, "test cases --precision i16", &phrases);
}
