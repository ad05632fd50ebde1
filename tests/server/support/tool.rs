//! The commands that run to an end, such as `ringmq bench`.

use std::process::Command;

use serde_json::Value;

pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// Runs `ringmq` with the words of `line`. It works under `target`, so that it neither finds nor
/// changes the `ringmq-data` of a broker that was started in the repository.
pub fn ringmq(line: &str) -> Finished {
    ringmq_with(line, &[])
}

pub fn ringmq_with(line: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().env("TMPDIR", env!("CARGO_TARGET_TMPDIR")).envs(variables.iter().copied());
    command.current_dir(env!("CARGO_TARGET_TMPDIR"));
    let output = command.args(line.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

impl Finished {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).expect("JSON alone on standard output")
    }
}
