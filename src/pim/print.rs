//! The text forms of a program's flows, kernels and schedule, for `--emit`.

use super::{
    CallId, EdgeId, Location, Movement, OpRun, Program, Slot, StopId, Transport, Unit, Work,
};
use crate::spatial::Network;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Each edge of each tensor, with the transports that it allows.
pub fn flows(program: &Program, network: &Network, out: &mut impl Write) -> io::Result<()> {
    let flows = &program.flows;
    let mut by_tensor = BTreeMap::<_, Vec<EdgeId>>::new();
    for (id, edge) in flows.edges.iter_enumerated() {
        by_tensor.entry(flows.stops[edge.to].tensor).or_default().push(id);
    }
    for (tensor, edges) in by_tensor {
        writeln!(out, "{} {:?}", tensor.layer, tensor.name(network))?;
        for edge in edges.into_iter().map(|id| &flows.edges[id]) {
            let transports: Vec<_> = edge.transports.iter().copied().map(Transport::name).collect();
            let from = stop(program, edge.from);
            let to = stop(program, edge.to);
            writeln!(out, "  {from} -> {to}: {}", transports.join(", "))?;
        }
    }
    Ok(())
}

/// Each routine: its lanes, the grids of its slots, and its kernels with their offset tables.
pub fn kernels(program: &Program, network: &Network, out: &mut impl Write) -> io::Result<()> {
    for ((id, routine), launch) in program.plan.routines.iter_enumerated().zip(&program.launches) {
        writeln!(out, "{id} of {} {:?}", routine.layer, network[routine.layer].name)?;
        let lanes: Vec<_> =
            launch.lanes.iter().map(|lane| format!("{} x{}", lane.core, lane.turns)).collect();
        writeln!(out, "  lanes: {}", lanes.join(", "))?;
        for (slot, grid) in Slot::all().zip(&launch.bases) {
            grid.iter().try_for_each(|grid| writeln!(out, "  {slot} = {grid}"))?;
        }
        for (id, kernel) in routine.kernels.iter_enumerated() {
            writeln!(out, "  {id} {} x{}", kernel.name, kernel.steps)?;
            for (id, table) in kernel.offset_tables.iter_enumerated() {
                writeln!(out, "    {id} = {table}")?;
            }
            kernel.body.iter().try_for_each(|op| writeln!(out, "    {op}"))?;
        }
    }
    Ok(())
}

/// Each core's order. A call is described where it first appears.
pub fn schedule(program: &Program, out: &mut impl Write) -> io::Result<()> {
    for (core, order) in
        program.schedule.orders.iter_enumerated().filter(|(_, order)| !order.is_empty())
    {
        writeln!(out, "{core}")?;
        let mut described = rustc_hash::FxHashSet::default();
        for &OpRun { call, unit, count } in order {
            let unit = match unit {
                Unit::Transfer => "transfer",
                Unit::Vector => "vector",
                Unit::Matrix => "matrix",
            };
            if described.insert(call) {
                writeln!(out, "  {call} {unit} x{count}: {}", describe(program, call))?
            } else {
                writeln!(out, "  {call} {unit} x{count}")?
            }
        }
    }
    Ok(())
}

fn describe(program: &Program, call: CallId) -> String {
    let plan = &program.plan;
    let at = |location: Location| {
        let address =
            program.address(location).map_or("nowhere".into(), |address| address.to_string());
        format!(
            "{} at {address} of {}",
            stop(program, plan.buffers[location.buffer].stop),
            location.core
        )
    };
    let transfer = match plan.calls[call].work {
        Work::Task(task) => {
            return format!("{} of {}", plan.tasks[task].routine, plan.calls[call].layer);
        }
        Work::Transfer(transfer) => transfer,
    };
    let ends = match transfer.movement {
        Movement::Copy { from, to } | Movement::Mesh { from, to } => {
            format!("{} -> {}", at(from), at(to))
        }
        Movement::Load { address, to } => format!("DDR at {address} -> {}", at(to)),
        Movement::Store { from, address } => format!("{} -> DDR at {address}", at(from)),
        Movement::Fill { byte, to } => format!("{byte} -> {}", at(to)),
    };
    format!("{} {}, {ends}", transfer.movement.transport().name(), plan.patterns[transfer.pattern])
}

fn stop(program: &Program, id: StopId) -> String {
    let stop = program.flows.stops[id].stop;
    stop.layer.map_or(stop.kind.buffer().into(), |layer| format!("{layer}.{}", stop.kind.buffer()))
}
