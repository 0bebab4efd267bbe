//! The instruction set on real bytes, as `docs/isa.md` states it.

use crate::support::assembly::{Assembly, X, Y, program};
use serde_json::json;

/// One vector instruction on `x`. A second vector is the second half of `x`.
fn apply(op: &str, [from, to]: [i32; 2], x: &[f32], second: i32, results: usize) -> Assembly {
    let bytes = x.len() as i32 * from / 8;
    let is_binary = op.starts_with("vv");
    let (second, len) = if is_binary { (bytes / 2, x.len() / 2) } else { (second, x.len()) };
    let keeps_width = ["vvadd", "vvsub", "vvmax", "vrelu"].contains(&op);
    let stored = if keeps_width { from } else { to };
    // An odd address, since no alignment is required.
    let code = program().ld(0, X, bytes).setbw(from, to).vector(op, 101, 0, second, len as i32);
    let code = code.st(Y, 101, results as i32 * stored / 8);
    Assembly::int8((x.len(), from), (results, stored), &[code])
}

#[test]
fn each_vector_instruction_computes_its_function() {
    let check = |op, widths, x: &[f32], second, expected: &[f32]| {
        assert_eq!(apply(op, widths, x, second, expected.len()).gives(x), expected, "{op}");
    };
    check("vvadd", [16, 8], &[300.0, -7.0, 400.0, 2.0], 0, &[700.0, -5.0]);
    check("vvsub", [8, 32], &[-1.0, 127.0], 0, &[-128.0]);
    check("vvmax", [32, 8], &[-70000.0, -1.0], 0, &[-1.0]);
    check("vrelu", [16, 8], &[-300.0, 300.0], 0, &[0.0, 300.0]);
    check("vvmul", [8, 16], &[-128.0, 5.0, -128.0, -3.0], 0, &[16384.0, -15.0]);
    check("vvdmul", [8, 16], &[-128.0, 5.0, -128.0, -3.0], 0, &[16369.0]);
    check("vvsra", [32, 8], &[-5.0, 1023.0, -1.0, 1.0, 3.0, 99.0], 0, &[-3.0, 127.0, -1.0]);
    check("vvsll", [8, 16], &[-3.0, 8.0], 0, &[-768.0]);
    check("vavg", [8, 8], &[-3.0, -4.0], 1, &[-4.0]);
    check("vrsu", [32, 8], &[70000.0, -128.0], 127, &[127.0, -128.0]);
    check("vrsl", [8, 32], &[-100.0, 9.0], -7, &[-7.0, 9.0]);
    check("vsigm", [16, 8], &[0.0, 4096.0, 32767.0], 0, &[64.0, 94.0, 127.0]);
    check("vtanh", [8, 16], &[-16.0], 0, &[-24956.0]);
}

#[test]
fn a_result_that_does_not_fit_is_a_fault() {
    let check = |op, widths, x: &[f32], second, message| {
        apply(op, widths, x, second, 1).faults(x, message);
    };
    check("vvadd", [8, 32], &[127.0, 1.0], 0, "the result 128 does not fit 8 bits");
    check("vvmul", [32, 32], &[65536.0, 32768.0], 0, "2147483648 does not fit 32 bits");
    check("vrsu", [16, 8], &[-129.0], 127, "-129 does not fit 8 bits");
    check("vvsll", [8, 32], &[1.0, 64.0], 0, "does not fit 32 bits");
    check("vvsra", [8, 8], &[1.0, -1.0], 0, "the shift count -1 is negative");
}

#[test]
fn mvmul_sums_into_the_output_width() {
    let product = |[from, to]: [i32; 2]| {
        let code = program().ld(0, X, from / 4).setbw(from, to).mvmul(16, 0, 0).st(Y, 16, to / 4);
        Assembly::int8((2, from), (2, to), &[code]).with_matrix(2, &[-128i8, 1, -128, -2])
    };
    assert_eq!(product([8, 32]).gives(&[-128.0, -128.0]), [32768.0, 128.0]);
    product([8, 16]).faults(&[-128.0, -128.0], "32768 does not fit 16 bits");
    assert_eq!(product([32, 32]).gives(&[67108864.0, -67108864.0]), [0.0, 201326592.0]);
}

#[test]
fn memory_is_little_endian_bytes_and_offsets_count_elements() {
    let filled = program().lldi(0, 0x01, 1).lldi(1, 0xff, 1).lldi(2, 0, 2).setbw(16, 16);
    // Offset select 1: the destination moves on by one 16-bit element.
    let code = filled.set(0, 0).raw("vvadd", [0, 0], [0, 1, 1, 1]).st(Y, 0, 4);
    assert_eq!(Assembly::int8((1, 8), (2, 16), &[code]).gives(&[0.0]), [-255.0, -510.0]);
}

#[test]
fn ports_round_half_to_even_and_saturate() {
    let mut assembly = Assembly::int8((5, 8), (5, 8), &[program().ld(0, X, 5).st(Y, 0, 5)]);
    let quantization = json!({ "bits": 8, "scale": 0.5, "zero_point": 1 });
    assembly.manifest["inputs"][0]["quantization"] = quantization.clone();
    let x = [0.25, 0.75, -1.25, 1e30, f32::NEG_INFINITY];
    assert_eq!(assembly.gives(&x), [1.0, 3.0, -1.0, 127.0, -128.0]);
    assembly.manifest["outputs"][0]["quantization"] = quantization;
    assert_eq!(assembly.gives(&x), [0.0, 1.0, -1.0, 63.0, -64.5]);
    assembly.run_with(&[f32::NAN; 5], None, &[]).1.fails(3, "holds a NaN");
}
