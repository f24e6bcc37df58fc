//! Headless Chromium, driven by its DevTools protocol over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1200,900";
/// Chromium reads descriptor 3 and writes 4. The time limit turns a hang into a failure.
const LAUNCH: &str = r#"exec timeout 600 chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    tab: Option<Value>,
    calls: u64,
    /// Since the last page was opened.
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCH, "sh"]).args(FLAGS.split_whitespace());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // It refuses to start as root otherwise.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, tab: None, calls: 0, events: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.tab = Some(attached["sessionId"].take());
        for domain in ["Page", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.answers.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "chromium has ended, or is missing; tests/run installs it");
        serde_json::from_slice(&message).unwrap()
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(tab) = &self.tab {
            request["sessionId"] = tab.clone();
        }
        // If it has ended, the next read says so.
        let _ = self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes());
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn seen(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).map(|event| &event["params"]).collect()
    }

    /// Also requires that the page asks for no other file, and that nothing in it breaks its policy or is malformed.
    #[track_caller]
    pub fn open(&mut self, file: &Path) {
        let address = format!("file://{}", file.display());
        self.events.clear();
        let opened = self.call("Page.navigate", json!({"url": address}));
        assert!(opened["errorText"].is_null(), "{opened}");
        let is_loaded = format!("location.href == {} && document.readyState == 'complete'", json!(address));
        crate::host::eventually("the page", || self.evaluate(&is_loaded));
        let requests = Vec::from_iter(self.seen("Network.requestWillBeSent").iter().map(|it| &it["request"]["url"]));
        assert_eq!(requests, [&address]);
        assert_eq!(self.seen("Log.entryAdded"), Vec::<&Value>::new());
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    #[track_caller]
    pub fn evaluate<T: DeserializeOwned>(&mut self, script: &str) -> T {
        let mut answer = self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        serde_json::from_value(answer["result"]["value"].take()).unwrap()
    }

    /// The value of an expression for each element `it` that matches.
    #[track_caller]
    pub fn each<T: DeserializeOwned>(&mut self, selector: &str, expression: &str) -> Vec<T> {
        self.evaluate(&format!("[...document.querySelectorAll({})].map(it => {expression})", json!(selector)))
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        self.each(selector, "it.textContent")
    }

    /// The cells of each row in the body of a section's table, as they are shown.
    pub fn rows(&mut self, section: &str) -> Vec<Vec<String>> {
        self.each(&format!("{section} tbody tr"), "[...it.cells].map(cell => cell.innerText.trim())")
    }
}

impl Drop for Browser {
    /// It exits when its pipe closes.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = std::io::copy(&mut self.answers, &mut std::io::sink());
        let _ = self.child.wait();
    }
}
