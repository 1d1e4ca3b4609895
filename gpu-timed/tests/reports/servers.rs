//! Live programs under the real Prometheus and the real node exporter, all on loopback.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use gpu_timed::{gpu_timed, mock};
use serde_json::Value;

use crate::build::assert_has;
use crate::command::{Folder, Running, play};

#[gpu_timed]
fn request(stream: &mock::Stream, micros: u64) {
    stream.launch(Duration::from_micros(micros));
}

/// Makes the calls that each line of standard input asks for, and then writes its files.
fn serve() {
    let stream = mock::Clock::new().stream(0);
    for line in io::stdin().lines() {
        let line = line.unwrap();
        let (count, micros) = line.split_once(' ').unwrap();
        for _ in 0..count.parse().unwrap() {
            request(&stream, micros.parse().unwrap());
        }
        gpu_timed::report();
        println!("served");
    }
}

/// A process that runs [`serve`].
struct Server(Running, BufReader<ChildStdout>);

impl Server {
    fn start(folder: &Folder, out: &str) -> Self {
        let mut command = folder.program("", out);
        command.env("GPU_TIMED_QUIET", "1");
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child: Child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self(Running(child), stdout)
    }

    fn serve(&mut self, count: u32, micros: u64) {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{count} {micros}").unwrap();
        let mut lines = self.1.by_ref().lines();
        assert!(lines.any(|line| line.unwrap().ends_with("served")));
    }
}

/// One of Prometheus's programs, on a port that the system chose for it.
struct Service {
    _process: Running,
    address: String,
}

impl Service {
    fn start(folder: &Folder, program: &str, arguments: &[&str]) -> Self {
        let log = format!("{program}.log");
        let mut command = Command::new(program);
        command.current_dir(folder.path("")).args(arguments);
        command.arg("--web.listen-address=127.0.0.1:0");
        command.stderr(File::create(folder.path(&log)).unwrap());
        let mut process = Running(command.spawn().expect(program));
        let address = eventually(program, || {
            let log = folder.text(&log);
            assert!(process.0.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once(r#"msg="Listening on" address="#)?;
            Some(rest.split_once('\n')?.0.trim().to_owned())
        });
        Self {
            _process: process,
            address,
        }
    }

    fn node_exporter(folder: &Folder) -> Self {
        let arguments = [
            "--collector.disable-defaults",
            "--collector.textfile",
            "--collector.textfile.directory=.",
        ];
        Self::start(folder, "prometheus-node-exporter", &arguments)
    }

    fn get(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// The time and the value of a query's only result, once there is one.
    fn query(&self, query: &str) -> Option<(f64, f64)> {
        let encoded = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let answer = self.get(&format!("/api/v1/query?query={encoded}"));
        let answer: Value = serde_json::from_str(&answer).ok()?;
        assert_eq!(answer["status"], "success", "{answer}");
        let value = &answer["data"]["result"][0]["value"];
        Some((value[0].as_f64()?, value[1].as_str()?.parse().unwrap()))
    }
}

#[track_caller]
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(began.elapsed().as_secs() < 300, "gave up on {what}");
        thread::sleep(Duration::from_millis(200));
    }
}

#[test]
#[ignore = "needs the node exporter"]
fn the_node_exporter_serves_every_process_of_one_program() {
    play(serve);
    let folder = Folder::new();
    for (out, calls) in [("a.prom", 3), ("b.prom", 5)] {
        Server::start(&folder, out).serve(calls, 100);
    }
    let exporter = Service::node_exporter(&folder);
    let page = exporter.get("/metrics");
    assert_has(&page, "\nnode_textfile_scrape_error 0\n");
    let ours = |text: &str| text.matches("\ngpu_timed_").count();
    assert_eq!(
        ours(&page),
        ours(&folder.text("a.prom")) + ours(&folder.text("b.prom"))
    );
    let calls = page
        .lines()
        .filter(|line| line.starts_with("gpu_timed_calls_total"));
    let mut calls = Vec::from_iter(calls.map(|line| line.rsplit_once(' ').unwrap().1));
    calls.sort();
    assert_eq!(calls, ["3", "5"]);
    let log = folder.text("prometheus-node-exporter.log");
    assert!(!log.contains("level=error"), "{log}");
}

#[test]
#[ignore = "needs Prometheus and the node exporter"]
fn prometheus_finds_the_slow_requests_of_the_last_moments_over_two_processes() {
    play(serve);
    let folder = Folder::new();
    let mut servers = ["a.prom", "b.prom"].map(|out| Server::start(&folder, out));
    servers.iter_mut().for_each(|it| it.serve(3000, 240));
    let exporter = Service::node_exporter(&folder);
    let settings = format!(
        "scrape_configs:\n- job_name: node\n  scrape_interval: 1s\n  static_configs:\n  - targets: ['{}']\n",
        exporter.address
    );
    fs::write(folder.path("prometheus.yml"), settings).unwrap();
    let arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"];
    let prometheus = Service::start(&folder, "prometheus", &arguments);
    let scraped = |calls: f64| {
        let answer = || prometheus.query("sum(gpu_timed_calls_total)");
        eventually("a scrape", || answer().filter(|it| it.1 == calls)).0
    };

    let before = scraped(6000.0);
    servers.iter_mut().for_each(|it| it.serve(10, 120_000));
    let after = scraped(6020.0);
    // The window holds a scrape from before the slow requests, however slow this machine is.
    let window = (after - before) as u64 + 120;
    let ask = |query: &str| prometheus.query(&query.replace("[1m]", &format!("[{window}s]")));

    let documented = "histogram_quantile(0.99, sum by (le, path) (rate(gpu_timed_call_duration_seconds_bucket[1m])))";
    assert_has(include_str!("../../../docs/servers.md"), documented);
    let (_, p99) = ask(documented).unwrap();
    assert!((0.1..=0.25).contains(&p99), "{p99}");
    let (_, p99_of_the_run) = ask(r#"max(gpu_timed_call_seconds{quantile="0.99"})"#).unwrap();
    assert!(p99_of_the_run < 0.00025, "{p99_of_the_run}");
    let mean = "sum by (path) (rate(gpu_timed_call_seconds_sum[1m])) / sum by (path) (rate(gpu_timed_call_seconds_count[1m]))";
    assert_has(include_str!("../../../docs/servers.md"), mean);
    let (_, mean) = ask(mean).unwrap();
    // It is 120 ms, but `rate` extrapolates the two series differently when both are this young.
    assert!((0.05..0.25).contains(&mean), "{mean}");
}
