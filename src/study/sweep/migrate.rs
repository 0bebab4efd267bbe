//! Bringing a stored sweep to the present format. No other code knows the older one.

use serde_json::{Value, json};

/// Format 1 has one model. The earliest files name it only at the top, as `model`.
pub(super) fn from_format_1(sweep: &mut Value) {
    if sweep.get("models").is_some() {
        return;
    }
    let Some(model) = sweep.get("model").cloned() else { return };
    let points = sweep.get_mut("points").and_then(Value::as_array_mut).into_iter().flatten();
    for point in points.filter_map(Value::as_object_mut) {
        point.insert("model".into(), model.clone());
    }
    sweep["models"] = json!([model]);
}
