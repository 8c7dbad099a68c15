//! Runs the command in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

pub struct Shell {
    folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// The command, with arguments that are separated by spaces, and none of the user's settings.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
        command.args(arguments.split(' ')).current_dir(&self.folder);
        command.env_clear().envs(self.variables.clone());
        command
    }

    /// Checks the exit status. Returns standard output, followed by standard error.
    #[track_caller]
    pub fn exits(&self, status: i32, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "tilewright {arguments}\n{text}");
        text
    }

    #[track_caller]
    pub fn says(&self, status: i32, arguments: &str, phrases: &[&str]) {
        let text = self.exits(status, arguments);
        for phrase in phrases {
            assert!(text.contains(phrase), "tilewright {arguments} should say {phrase:?}:\n{text}");
        }
    }
}
