//! The `.pim` file: a header, then one fixed-size record for each instruction.

use super::{Instruction, Opcode};
use std::io::{self, Write};

const MAGIC: &[u8; 4] = b"PIMB";
const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 12;
pub const RECORD_BYTES: usize = 20;

pub fn encode_header(count: u32, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[*MAGIC, VERSION.to_le_bytes(), count.to_le_bytes()].concat())
}

pub fn encode_records(instructions: &[Instruction], out: &mut impl Write) -> io::Result<()> {
    instructions.iter().try_for_each(|i| {
        let [arg, a, b, n] = [i.arg, i.a, i.b, i.n].map(i32::to_le_bytes);
        out.write_all([[i.op as u8, i.rd, i.rs1, 0], arg, a, b, n].as_flattened())
    })
}

/// The error says what is wrong with the bytes.
pub fn decode_program(bytes: &[u8]) -> Result<Vec<Instruction>, String> {
    if bytes.len() < HEADER_BYTES || !bytes.starts_with(MAGIC) {
        return Err("not a PIM program: it lacks the PIMB header".into());
    }
    let (header, body) = bytes.split_at(HEADER_BYTES);
    let [version, count] = [1, 2].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
    if version != VERSION {
        return Err(format!("program version {version}, but pimc reads version {VERSION}"));
    }
    let expected = u64::from(count) * RECORD_BYTES as u64;
    if body.len() as u64 != expected {
        let found = body.len();
        return Err(format!(
            "the header declares {count} instructions ({expected} bytes), but {found} bytes follow"
        ));
    }
    let mut program = Vec::with_capacity(count as usize);
    for (index, record) in body.as_chunks::<RECORD_BYTES>().0.iter().enumerate() {
        let words = record.as_chunks::<4>().0;
        let [code, rd, rs1, _] = words[0];
        let op = Opcode::from_code(code)
            .ok_or_else(|| format!("instruction {index} has the unknown opcode {code}"))?;
        let [arg, a, b, n] = [1, 2, 3, 4].map(|word| i32::from_le_bytes(words[word]));
        program.push(Instruction { op, rd, rs1, arg, a, b, n });
    }
    Ok(program)
}
