//! The JSON form of an instruction, as pimsim-nn reads it.

use super::{Instruction, Opcode, Unit};
use serde_json::{Value, json};

const SELECT: &str = "offset_select";
const OFFSET: &str = "offset_value";

impl Instruction {
    pub fn to_json(self) -> Value {
        let mut object = json!({ "op": self.op.name() });
        let values = [self.rd.into(), self.rs1.into(), self.arg, self.a, self.b, self.n];
        for (key, value) in keys(self.op).into_iter().zip(values) {
            match key {
                "" => {}
                key if is_nested(self.op, key) => object["offset"][key] = value.into(),
                key => object[key] = value.into(),
            }
        }
        object
    }

    /// A missing field is zero. The error says what is wrong with the object.
    pub fn from_json(object: &Value) -> Result<Self, String> {
        let name = object["op"].as_str().ok_or("it has no \"op\"")?;
        let op = Opcode::from_name(name).ok_or_else(|| format!("unknown opcode {name:?}"))?;
        let field = |key: &str| {
            let value = if is_nested(op, key) { &object["offset"][key] } else { &object[key] };
            if value.is_null() {
                return Ok(0);
            }
            let number = value.as_i64().and_then(|number| i32::try_from(number).ok());
            number.ok_or_else(|| format!("\"{key}\" is not a 32-bit integer"))
        };
        let register = |key| u8::try_from(field(key)?).map_err(|_| format!("{key} is no register"));
        let [rd, rs1, arg, a, b, n] = keys(op);
        Ok(Self {
            op,
            rd: register(rd)?,
            rs1: register(rs1)?,
            arg: field(arg)?,
            a: field(a)?,
            b: field(b)?,
            n: field(n)?,
        })
    }
}

/// The keys of rd, rs1, arg, a, b and n; empty for a field that the opcode does not use.
fn keys(op: Opcode) -> [&'static str; 6] {
    use Opcode::*;
    match op {
        Nop => [""; 6],
        Sldi => ["rd", "", "imm", "", "", ""],
        Sld => ["rd", "rs1", "", "", OFFSET, ""],
        Sadd | Ssub | Smul => ["rd", "rs1", "rs2", "", "", ""],
        Saddi | Smuli => ["rd", "rs1", "imm", "", "", ""],
        Setbw => ["", "", "", "ibiw", "obiw", ""],
        Mvmul => ["rd", "rs1", "mbiw", "relu", "group", ""],
        Ld | St => ["rd", "rs1", "", SELECT, OFFSET, "size"],
        Lldi => ["rd", "", "imm", SELECT, OFFSET, "len"],
        Lmv => ["rd", "rs1", "", SELECT, OFFSET, "len"],
        Send | Recv => ["rd", "rs1", "core", SELECT, OFFSET, "size"],
        Wait => ["", "", "", "event_register", "wait_value", ""],
        Sync => ["", "", "core", "event_register", "", ""],
        _ => ["rd", "rs1", "rs2", SELECT, OFFSET, "len"],
    }
}

fn is_nested(op: Opcode, key: &str) -> bool {
    op.unit() != Unit::Scalar && [SELECT, OFFSET].contains(&key)
}
