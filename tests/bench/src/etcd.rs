//! What a lab's etcd holds, and what has been written to it.

use serde_json::{Value, json};
use shimwright_lab::{Lab, Run};

use crate::error::Result;

/// Where etcd listens, on the lab's own network.
const ADDRESS: &str = "http://127.0.0.1:2379";
const WRITTEN: &str = "etcd_debugging_mvcc_total_put_size_in_bytes ";

/// The bytes of all keys and of their present values.
pub(crate) fn stored_bytes(lab: &Lab) -> Result<f64> {
    // A range from a zero byte to a zero byte stands for every key.
    let everything = json!({"key": "AA==", "range_end": "AA=="}).to_string();
    let answer: Value = serde_json::from_str(&ask(lab, "/v3/kv/range", &["--data", &everything])?)?;
    let pairs = answer["kvs"].as_array().ok_or("etcd has listed no keys")?;
    let texts = pairs.iter().flat_map(|pair| [&pair["key"], &pair["value"]]);
    let decoded_length = |base64: &str| base64.trim_end_matches('=').len() * 3 / 4;
    Ok(texts.filter_map(Value::as_str).map(decoded_length).sum::<usize>() as f64)
}

/// The bytes of all keys and values that have been written since etcd started.
pub(crate) fn written_bytes(lab: &Lab) -> Result<f64> {
    let metrics = ask(lab, "/metrics", &[])?;
    let value = metrics.lines().find_map(|line| line.strip_prefix(WRITTEN));
    Ok(value.ok_or("this etcd does not count what is written")?.parse()?)
}

fn ask(lab: &Lab, path: &str, flags: &[&str]) -> Result<String> {
    Ok(lab.client("curl".as_ref(), flags).arg("-sSf").arg(format!("{ADDRESS}{path}")).read()?)
}
