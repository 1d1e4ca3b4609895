//! Opens a page in headless Chromium and asks it questions.

use std::process::Command;

use serde_json::Value;

use crate::command::{Folder, succeed};

/// Before the page's own script, so that none of its faults is missed.
const WATCH: &str = r#"<script>
const faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => faults.push(event.blockedURI));
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((found) => found.textContent);
const click = (selector, text) => all(selector).find((found) => found.textContent.startsWith(text)).click();
const size = (found) => found.getBoundingClientRect();
const choose = (selector, value) => {
  all(selector)[0].value = value;
  for (const kind of ["input", "change"]) all(selector)[0].dispatchEvent(new Event(kind));
};
const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const lines = (title) => all(".name").map((name) => `${name.textContent} ${name.closest("tr").cells[texts("th").indexOf(title)].textContent}`);
</script>"#;

/// What `script`, the body of an async function, returns on the loaded page.
#[track_caller]
pub fn ask(page: &str, flags: &[&str], script: &str) -> Value {
    let probe = format!(
        r#"<script>onload = async () => {{
          let answer = null;
          try {{ answer = await (async () => {{ {script} }})(); }} catch (error) {{ faults.push(error.stack); }}
          faults.push(...performance.getEntriesByType("resource").map((entry) => entry.name));
          const text = JSON.stringify({{ answer, faults }});
          document.documentElement.textContent = [...new TextEncoder().encode(text)].join();
        }};</script>"#
    );
    let folder = Folder::new();
    folder.put(
        "page.html",
        page.replacen("<style>", &format!("{WATCH}<style>"), 1) + &probe,
    );

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1280,900",
        // The page is dumped once it has nothing left to do, and not as soon as it has loaded.
        "--virtual-time-budget=60000",
        "--dump-dom",
    ]);
    chromium.args(flags);
    // Chromium does not start as root with its sandbox.
    if succeed(Command::new("id").arg("-u")).stdout.trim() == "0" {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!(
        "--user-data-dir={}",
        folder.path("profile").display()
    ));
    let dom = succeed(chromium.arg(folder.path("page.html"))).stdout;

    // The answer comes as a list of bytes, which HTML has no need to escape.
    let (_, bytes) = dom.split_once(r#"<html lang="en">"#).unwrap();
    let bytes = bytes.trim().trim_end_matches("</html>").split(',');
    let bytes: Result<Vec<u8>, _> = bytes.map(str::parse).collect();
    let bytes = bytes.unwrap_or_else(|_| panic!("the probe did not run:\n{dom}"));
    let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(reply["faults"], Value::Array(Vec::new()));
    reply["answer"].take()
}
