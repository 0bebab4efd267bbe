//! What tokens cost, with and without executing them.

use super::*;

/// Each holds two blocks, with three crossbars to spare.
const SMALL_CHIPS: &str = "--chip reram-edge --cores 5 --xbar 16x128 --xbars-per-core 4";

fn figure(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap()
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, share: f64) {
    assert!((found - wanted).abs() <= share * wanted, "{found} is not {wanted}");
}

#[test]
fn the_figures_are_those_of_the_bundles() {
    let sandbox = with_decoder(2);
    let flags = "--tokens 5 --sequences 2 --chunk 3 --cores 4";
    let result = generate(&sandbox, &format!("{PROMPT_FLAG} {flags} -o kept"));
    let [prefill, decode] =
        ["prefill", "decode"].map(|own| sandbox.json(&format!("kept/{own}.pimc/report.json")));
    let step_ns = figure(&decode["timing"], "latency_ns");
    assert_eq!(figure(&result, "token_ns"), step_ns);
    assert_near(figure(&result, "tokens_per_s"), figure(&decode["state"], "tokens_per_s"), 1e-9);
    assert_near(figure(&result, "token_pj"), figure(&decode["state"], "token_energy_pj"), 1e-9);
    assert_near(figure(&result, "power_w"), figure(&decode["efficiency"], "power_w"), 1e-9);
    // Two chunks and one token, and a little for loading each program's constants.
    let prompt_ns = 2.0 * figure(&prefill["timing"], "latency_ns") + step_ns;
    assert!(figure(&result, "first_token_ns") > prompt_ns);
    assert_near(figure(&result, "first_token_ns"), prompt_ns, 0.02);
    assert_near(
        figure(&result, "total_ns"),
        figure(&result, "first_token_ns") + 4.0 * step_ns,
        1e-9,
    );

    let costs = generate(&sandbox, &format!("--prompt-length 7 {flags}"));
    assert!(tokens(&costs).is_empty());
    for key in ["first_token_ns", "token_ns", "token_pj", "total_pj"] {
        assert_eq!(costs[key], result[key], "{key}");
    }
}

#[test]
fn one_stage_stands_for_all() {
    let sandbox = with_decoder(7);
    let flags = format!("--prompt-length 12 --tokens 4 --chunk 4 {SMALL_CHIPS}");
    let stamped = generate(&sandbox, &flags);
    let whole = generate(&sandbox, &format!("{flags} --every-block"));
    assert_eq!(stamped["sampled_blocks"], serde_json::json!([3, 7]));
    assert!(whole["sampled_blocks"].is_null());
    assert_eq!([&stamped["chips"], &whole["chips"]], [4, 4]);
    for key in ["first_token_ns", "first_token_pj", "token_ns", "token_pj"] {
        assert_near(figure(&stamped, key), figure(&whole, key), 0.02);
    }
    // Chunks follow one another through the chips.
    assert!(figure(&whole, "first_token_ns") < 2.0 * figure(&whole["phases"][0], "latency_ns"));
    assert_eq!(generate(&sandbox, &format!("{flags} --chips 9"))["chips"], 8);

    // A block takes several such chips, and its last layer more than one.
    let flags = "--prompt-length 2 --tokens 2 --cores 1 --xbar 16 --xbars-per-core 1";
    let [stamped, whole] =
        ["", "--every-block"].map(|own| generate(&sandbox, &format!("{flags} {own}")));
    assert_eq!(stamped["sampled_blocks"], serde_json::json!([1, 7]));
    assert_eq!(stamped["chips"], whole["chips"]);
    assert_near(figure(&stamped, "token_ns"), figure(&whole, "token_ns"), 0.02);
}

#[test]
fn a_huge_model_needs_no_weights_and_is_refused_with_advice_that_works() {
    let mut net = decoder(40);
    let is_wide = |dims: &[i64]| dims == [16, 32] || dims == [32, 16];
    let wide = net.graph.initializer.iter().filter(|own| is_wide(&own.dims));
    for name in Vec::from_iter(wide.map(|own| own.name.clone())) {
        net.move_out(&name, "pimc-random-weights");
        net.initializer(&name)
            .dims
            .iter_mut()
            .filter(|size| **size == 32)
            .for_each(|size| *size = 1 << 19);
    }
    let sandbox = Sandbox::new();
    sandbox.write("lm/model.onnx", net.encode());
    let flags = "--prompt-length 1 --tokens 2 --cores 16 --xbar 16x1024 --xbars-per-core 2200 --local-memory 4MiB";
    sandbox.line(&format!("generate lm {flags} --chips 8")).fails(5, "give --chips 41");
    assert_eq!(generate(&sandbox, &format!("{flags} --chips 41"))["chips"], 41);
}
