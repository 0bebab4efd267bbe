//! The files that `pimc run` reads and writes.

use crate::support::arrays::{npy, npz};
use crate::support::assembly::{Assembly, X, Y, program};
use crate::support::{Outcome, Sandbox};

fn copying_bundle() -> Sandbox {
    Assembly::ideal(2, 2, &[program().ld(0, X, 2).st(Y, 0, 2)]).write()
}

fn run(sandbox: &Sandbox, input: &[u8]) -> Outcome {
    sandbox.write("x", input);
    sandbox.pimc(&["run", "b", "--input", "x", "-o", "y.npz"])
}

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn outputs_hold_their_samples_as_the_input_did() {
    let sandbox = copying_bundle();
    for shape in [&[1, 2][..], &[3, 2], &[3, 1, 2], &[1, 1, 2]] {
        let values = Vec::from_iter((0..shape.iter().product()).map(|value: u64| value as f32));
        run(&sandbox, &npy(shape, &values)).ok();
        assert_eq!(sandbox.array("y.npz", "y"), (shape.to_vec(), values));
    }
    run(&sandbox, &npy(&[2, 3], &[0f32; 6])).fails(2, "has shape [2, 3], but the model");
}

#[test]
fn any_numeric_array_that_numpy_writes_is_read() {
    let sandbox = copying_bundle();
    let values = [1u8, 2, 3, 4];
    let columns_first = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2)}";
    let files = [
        npy(&[2, 2], &values.map(f64::from)),
        npy(&[2, 2], &values.map(half::f16::from)),
        npy(&[2, 2], &values.map(i64::from)),
        with_header(columns_first, &[0, 1, 0, 3, 0, 2, 0, 4]),
        npz(&[("arr_0", npy(&[2, 2], &values))]),
    ];
    for file in files {
        run(&sandbox, &file).ok();
        assert_eq!(sandbox.array("y.npz", "y").1, [1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn a_bad_array_is_refused_by_cause() {
    let sandbox = copying_bundle();
    let array = |descr: &str, shape: &str| {
        with_header(
            &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"),
            &[0; 8],
        )
    };
    let cases = [
        (b"1,2\n".to_vec(), "not a NumPy file"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "header is damaged"),
        (array("'<f4'", "(100000, 100000)"), "cut short"),
        (array("'<f4'", "(4294967296, 4294967296)"), "cut short"),
        (array("'<f4'", "(0, 2)"), "empty"),
        (array("'|O'", "(1, 2)"), "Python objects"),
        (array("'<U1'", "(1, 2)"), "not numbers"),
        (array("[('a', '<f4')]", "(1, 2)"), "not numbers"),
    ];
    for (file, message) in cases {
        run(&sandbox, &file).fails(3, message);
    }
}

#[test]
fn the_input_is_never_overwritten() {
    let sandbox = copying_bundle();
    sandbox.write("x.npy", npy(&[1, 2], &[1f32, 2.0]));
    sandbox.pimc(&["run", "b", "--input", "x.npy", "-o", "./x.npy"]).fails(2, "would overwrite");
    sandbox.pimc(&["run", "b", "--input", "x.npy", "-o", "y.npy"]).ok();
    assert_eq!(std::fs::read(sandbox.path("y.npy")).unwrap(), npy(&[1, 2], &[1f32, 2.0]));
}

#[test]
fn arrays_that_the_model_does_not_take_are_ignored() {
    let sandbox = copying_bundle();
    let names = with_header("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", b"pickle");
    run(&sandbox, &npz(&[("names", names), ("x", npy(&[1, 2], &[1f32, 2.0]))])).ok();
    assert_eq!(sandbox.array("y.npz", "y").1, [1.0, 2.0]);
}

#[test]
fn the_ending_chooses_the_format_in_either_case() {
    let sandbox = copying_bundle();
    let array = npy(&[1, 2], &[1f32, 2.0]);
    sandbox.write("x.npy", &array);
    sandbox.line("run b --input x.npy -o Y.NPY").ok();
    assert_eq!(std::fs::read(sandbox.path("Y.NPY")).unwrap(), array);
    sandbox.line("run b --input x.npy -o y.csv").fails(2, ".npz or .npy");
    assert!(!sandbox.path("y.csv").exists());
}
