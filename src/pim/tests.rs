//! Flows decide the transfers, and the checkers catch what they claim to.

use super::plan::BufferId;
use super::*;
use crate::frontend::{LoadOptions, Model};
use crate::options::Replication;
use crate::spatial::state::Keeping;
use crate::spatial::{self, Candidates, Placement, Planner, ResidentId, Strategy};
use pimc_target::CoreId;
use pimc_target::isa::{Instruction, Opcode};

struct Fixture {
    network: Network,
    mapping: Mapping,
    target: Target,
    options: Options,
}

impl Fixture {
    fn new() -> Self {
        Self::of(&Model::load("models/tiny.onnx", &LoadOptions::default()).unwrap())
    }

    fn with_state() -> Self {
        let dims = [("T".into(), 1), ("P".into(), 40)].into();
        let options = LoadOptions { dims, auto_state: true, ..LoadOptions::default() };
        Self::of(&Model::load("tests/fixtures/decoder.onnx", &options).unwrap())
    }

    fn of(model: &Model) -> Self {
        let keeping = Keeping { pairs: &model.state, cores: 4 };
        let target = pimc_target::Chip::default().resolve(8, 4).unwrap();
        let options = Options::default();
        let network = spatial::network(
            &model.graph,
            options.bits,
            target.plain_core().addressable_bytes(),
            keeping,
        );
        let candidates = Candidates::new(&network, target.plain_core(), &options).unwrap();
        let planner = Planner::new(&candidates, &target, Replication::Balanced, 4);
        let mapping = planner.map(&Strategy::plain(4)).unwrap().unwrap();
        Self { network, mapping, target, options }
    }

    fn program(&self, change: impl FnOnce(&mut Flows)) -> Result<Program> {
        let context = Context::new(&self.network, &self.mapping, &self.target, &self.options);
        let mut flows = flow::analyse(&context);
        change(&mut flows);
        Program::new(context.draft_from(flows)?)
    }

    /// How many instructions of one kind the changed flows give.
    fn emitted(&self, opcode: Opcode, change: impl FnOnce(&mut Flows)) -> usize {
        let program = self.program(change).unwrap();
        let mut count = 0;
        program.check(self.target.plain_core().local_bytes()).unwrap();
        let mut tally = |some: &[Instruction]| {
            count += some.iter().filter(|instruction| instruction.op == opcode).count();
            Ok(())
        };
        for core in program.schedule.orders.indices() {
            crate::codegen::unroll(&program, core, &mut tally).unwrap();
        }
        count
    }
}

fn forbid(way: Way) -> impl Fn(&mut Flows) {
    move |flows| flows.edges.iter_mut().for_each(|edge| edge.ways.retain(|other| *other != way))
}

#[test]
fn an_edge_that_allows_no_view_copies() {
    let fixture = Fixture::new();
    assert!(fixture.emitted(Opcode::Lmv, forbid(Way::View)) > fixture.emitted(Opcode::Lmv, |_| ()));
}

#[test]
fn constants_whose_flow_has_no_relay_are_loaded_by_every_core() {
    let fixture = Fixture::new();
    let no_relays = |flows: &mut Flows| {
        let supplies = flows.layers.iter_mut().filter_map(|junction| junction.constants.as_mut());
        supplies.for_each(|supply| supply.relay = None);
    };
    let more_loads = fixture.emitted(Opcode::Ld, no_relays) - fixture.emitted(Opcode::Ld, |_| ());
    let fewer_messages =
        fixture.emitted(Opcode::Send, |_| ()) - fixture.emitted(Opcode::Send, no_relays);
    assert!(more_loads > 0);
    assert_eq!(more_loads, fewer_messages);
}

#[test]
fn no_transfer_is_made_without_an_edge_for_it() {
    let fixture = Fixture::new();
    for way in [Way::Mesh, Way::Fill, Way::Load, Way::Store] {
        let error = fixture.program(forbid(way)).err().unwrap().to_string();
        assert!(error.contains(&format!("the flows lack the {}", way.name())), "{error}");
    }
}

#[track_caller]
fn assert_caught(message: &str, damage: impl FnOnce(&mut Program)) {
    assert_caught_in(&Fixture::new(), message, damage);
}

#[track_caller]
fn assert_caught_in(fixture: &Fixture, message: &str, damage: impl FnOnce(&mut Program)) {
    let mut program = fixture.program(|_| ()).unwrap();
    program.check(fixture.target.plain_core().local_bytes()).unwrap();
    damage(&mut program);
    let error = program.check(fixture.target.plain_core().local_bytes()).unwrap_err();
    assert!(
        matches!(&error, pimc_base::Error::Internal(text) if text.contains(message)),
        "{error}"
    );
}

fn first_order(program: &mut Program) -> &mut Vec<Burst> {
    &mut program.schedule.orders[CoreId::new(0)]
}

fn rebuild(program: &mut Program) {
    let flows = program.flows.clone();
    let plan = program.plan.clone();
    let schedule = program.schedule.clone();
    *program = Program::new(Draft { flows, plan, schedule }).unwrap();
}

#[test]
fn the_checker_catches_an_operation_that_does_not_run_once() {
    assert_caught("each operation", |program| _ = first_order(program).pop());
    assert_caught("each operation", |program| first_order(program)[0].count += 1);
    assert_caught("each of its steps", |program| _ = program.plan.routines.raw[0].runs.pop());
    assert_caught("another core", |program| {
        let is_foreign = |burst: &&Burst| program.plan.cores(burst.call).all(|core| core != 0);
        let stray = *program.schedule.orders[CoreId::new(1)].iter().find(is_foreign).unwrap();
        first_order(program).push(stray);
    });
}

#[test]
fn the_checker_catches_a_misplaced_buffer() {
    let two_of_a_task = |program: &Program| -> [BufferId; 2] {
        let task = &program.plan.tasks.raw[0];
        [Slot::Result, Slot::Operand(0)].map(|slot| task.spot(slot).unwrap().buffer)
    };
    let onto_its_operand = |program: &mut Program| {
        let [result, operand] = two_of_a_task(program);
        program.schedule.addresses[result] = program.schedule.addresses[operand].map(|at| at + 1);
    };
    assert_caught("misses the buffer", onto_its_operand);
    assert_caught("overlap", |program| {
        onto_its_operand(program);
        rebuild(program);
    });
    assert_caught("overruns the scratchpad", |program| {
        let [result, _] = two_of_a_task(program);
        program.schedule.addresses[result] = Some((256 << 10) - 1);
        rebuild(program);
    });
    assert_caught("has no address", |program| program.schedule.addresses.raw[0] = None);
    assert_caught("overruns b0", |program| program.plan.buffers.raw[0].bytes -= 1);
}

#[test]
fn the_checker_catches_messages_in_two_orders() {
    assert_caught("waits for ever", |program| {
        // Two constants from one sender: each lives from then to its layer's end, so none overlaps.
        let plan = program.plan.clone();
        let is_between = |burst: &Burst, peer| {
            plan.cores(burst.call).filter(|&core| core == 0 || core == peer).count() == 2
        };
        let order = first_order(program);
        let places: Vec<usize> = (0..order.len()).filter(|&at| is_between(&order[at], 1)).collect();
        order.swap(places[0], places[1]);
    });
}

#[test]
fn the_mapping_checker_catches_each_fault() {
    let caught = |message: &str, damage: &dyn Fn(&mut Mapping)| {
        let Fixture { network, mut mapping, target, .. } = Fixture::new();
        mapping.verify(&network, &target).unwrap();
        damage(&mut mapping);
        let error = mapping.verify(&network, &target).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    };
    caught("no placement", &|mapping| _ = mapping.layers.pop());
    caught("the chip lacks", &|mapping| mapping.residents.raw[0].cores[0] = CoreId::new(4));
    caught("no core", &|mapping| mapping.residents.raw[0].copies += 1);
    caught("cannot hold", &|mapping| mapping.residents.raw[0].layout.in_core_copies = 65);
    caught("another layer's weights", &|mapping| {
        let owner = mapping.residents.raw[0].owner;
        let tile = mapping.layers[owner].tile();
        mapping.layers[owner] = Placement::Crossbars { resident: ResidentId::new(1), tile };
    });
}

/// A call that overwrites a tile of state, and that tile.
fn overwriting(plan: &Plan) -> (CallId, Spot) {
    let written = |call: CallId| Some((call, plan.calls[call].transfer()?.carry.to()?));
    plan.calls
        .indices()
        .filter_map(written)
        .find(|(_, to)| plan.buffers[to.buffer].lasting.is_some())
        .unwrap()
}

#[test]
fn the_checker_catches_harm_to_what_lasts() {
    let fixture = Fixture::with_state();
    assert_caught_in(&fixture, "read after it is overwritten", |program| {
        let (call, to) = overwriting(&program.plan);
        program.schedule.orders[to.core].sort_by_key(|burst| burst.call != call);
    });
    assert_caught_in(&fixture, "not overwritten once", |program| {
        let (_, to) = overwriting(&program.plan);
        program.plan.buffers[to.buffer].bytes += 1;
    });
    assert_caught_in(&fixture, "are overwritten", |program| {
        let (_, to) = overwriting(&program.plan);
        program.plan.buffers[to.buffer].lasting = Some(Lasting::Constants { address: 0 });
    });
    assert_caught_in(&fixture, "overlap", |program| {
        let (_, to) = overwriting(&program.plan);
        let is_passing = |held: &plan::Buffer| held.core == to.core && held.lasting.is_none();
        let other = program.plan.buffers.position(is_passing).unwrap();
        program.schedule.addresses[other] = program.schedule.addresses[to.buffer];
        rebuild(program);
    });
}
