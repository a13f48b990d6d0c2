//! The results on disk: JSON, and a table and a chart made from it. They are rewritten after every case.

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{chart, row::Row};

#[derive(Deserialize, Serialize)]
struct Measured {
    case: String,
    at: Timestamp,
    machine: String,
    rows: Vec<Row>,
}

pub struct Report {
    folder: PathBuf,
    order: Vec<&'static str>,
    started: Timestamp,
    results: RefCell<Vec<Measured>>,
}

impl Report {
    /// Keeps the earlier results of the cases in `order`.
    pub fn open(folder: &Path, order: Vec<&'static str>) -> Self {
        fs::create_dir_all(folder).expect("the output folder");
        let earlier = fs::read(folder.join("results.json")).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut results: Vec<Measured> = earlier.unwrap_or_default();
        results.retain(|it| order.contains(&it.case.as_str()));
        Self { folder: folder.into(), order, started: Timestamp::now(), results: results.into() }
    }

    pub fn record(&self, case: &str, rows: Vec<Row>) {
        rows.iter().for_each(|row| eprintln!("  {row}"));
        let mut results = self.results.borrow_mut();
        results.retain(|it| it.case != case);
        results.push(Measured { case: case.into(), at: Timestamp::now(), machine: machine(), rows });
        results.sort_by_key(|it| self.order.iter().position(|case| *case == it.case));
        let rows: Vec<_> = results.iter().flat_map(|it| &it.rows).collect();
        let json = serde_json::to_string_pretty(&*results).unwrap() + "\n";
        for (name, text) in [("results.json", json), ("results.md", table(&rows)), ("chart.svg", chart::draw(&rows))] {
            fs::write(self.folder.join(name), text).expect(name);
        }
    }

    pub fn table_of_this_run(&self) -> String {
        let results = self.results.borrow();
        table(&results.iter().filter(|it| it.at >= self.started).flat_map(|it| &it.rows).collect::<Vec<_>>())
    }
}

fn table(rows: &[&Row]) -> String {
    rows.iter().fold(format!("{}\n", Row::HEADING), |table, row| format!("{table}{row}\n"))
}

fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").expect("the benchmarks need Linux's /proc");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!("{} cores, {}", std::thread::available_parallelism().unwrap(), model.map_or("unknown", |it| it.1))
}
