//! Each test breaks a good program, and sees the checker name the fault.

use crate::pim::fixture::{CORES, Fixture};
use crate::pim::kernel::Routine;
use crate::pim::plan::{Buffer, Task};
use crate::pim::{
    BufferId, CallId, Location, Movement, Op, OpRun, Persistent, Plan, Program, ScheduledPlan,
    Slot, Transport, Unit, Work,
};
use crate::spatial::{Mapping, Placement, ResidentId, Unfolding};
use pimc_base::{Error, Result};
use pimc_target::CoreId;

const CORE_0: CoreId = CoreId::from_raw_unchecked(0);

/// `pattern` is the message, with `*` for any text.
#[track_caller]
fn assert_says<T>(outcome: Result<T>, pattern: &str) {
    let Err(Error::Internal(message)) = outcome else { panic!("nothing says `{pattern}`") };
    let pattern = format!("program: {pattern}");
    assert!(
        glob::Pattern::new(&pattern).unwrap().matches(&message),
        "`{message}` is not `{pattern}`"
    );
}

#[track_caller]
fn assert_caught(fixture: &Fixture, pattern: &str, damage: impl FnOnce(&mut ScheduledPlan)) {
    let mut scheduled = fixture.schedule();
    damage(&mut scheduled);
    assert_says(fixture.checked(scheduled), pattern);
}

/// The verdict on the dataflow alone, even if the structure is broken too.
fn dataflow(fixture: &Fixture, damage: impl FnOnce(&mut ScheduledPlan)) -> Result<()> {
    let mut scheduled = fixture.schedule();
    damage(&mut scheduled);
    Program::new(scheduled).unwrap().check_dataflow(&fixture.network, &fixture.mapping)
}

fn transfers(plan: &Plan) -> impl Iterator<Item = (CallId, Movement)> {
    plan.calls.iter_enumerated().filter_map(|(id, call)| Some((id, call.transfer()?.movement)))
}

/// The transfers of a layer that go one way.
fn calls(fixture: &Fixture, layer: &str, transport: Transport) -> Vec<CallId> {
    let plan = fixture.plan();
    let is_wanted = |&(id, movement): &(CallId, Movement)| {
        plan.calls[id].layer == fixture.layer(layer) && movement.transport() == transport
    };
    transfers(&plan).filter(is_wanted).map(|(id, _)| id).collect()
}

/// The spills, or the reloads, that the scheduler adds.
fn spills(fixture: &Fixture, transport: Transport) -> Vec<CallId> {
    let plan = fixture.schedule().plan;
    let added = transfers(&plan).filter(|(id, _)| *id >= fixture.plan().calls.next_idx());
    added.filter(|(_, movement)| movement.transport() == transport).map(|(id, _)| id).collect()
}

fn movement(scheduled: &mut ScheduledPlan, call: CallId) -> &mut Movement {
    let Work::Transfer(transfer) = &mut scheduled.plan.calls[call].work else { panic!("a task") };
    &mut transfer.movement
}

fn source(scheduled: &mut ScheduledPlan, call: CallId) -> &mut Location {
    movement(scheduled, call).locations_mut().next().unwrap()
}

fn destination(scheduled: &mut ScheduledPlan, call: CallId) -> &mut Location {
    movement(scheduled, call).locations_mut().last().unwrap()
}

fn global_address(scheduled: &mut ScheduledPlan, call: CallId) -> &mut u64 {
    let (Movement::Load { address, .. } | Movement::Store { address, .. }) =
        movement(scheduled, call)
    else {
        panic!("no load or store")
    };
    address
}

fn first_task(scheduled: &mut ScheduledPlan) -> &mut Task {
    &mut scheduled.plan.tasks.raw[0]
}

fn first_routine(scheduled: &mut ScheduledPlan) -> &mut Routine {
    &mut scheduled.plan.routines.raw[0]
}

/// The first operation of the first routine's kernel of this name.
fn first_op<'a>(scheduled: &'a mut ScheduledPlan, kernel: &str) -> &'a mut Op {
    &mut first_routine(scheduled).kernels.iter_mut().find(|one| one.name == kernel).unwrap().body[0]
}

fn drop_call(scheduled: &mut ScheduledPlan, call: CallId) {
    scheduled.schedule.orders.iter_mut().for_each(|order| order.retain(|run| run.call != call));
}

/// Moves some runs to the end of their cores' orders.
fn delay(scheduled: &mut ScheduledPlan, is_late: impl Fn(&OpRun) -> bool) {
    scheduled.schedule.orders.iter_mut().for_each(|order| order.sort_by_key(&is_late));
}

#[test]
fn good_programs_pass() {
    let unfoldings = [Unfolding::Im2col, Unfolding::Rows, Unfolding::Columns, Unfolding::Taps];
    let blocks = unfoldings.map(Fixture::residual_block_with);
    for fixture in blocks.into_iter().chain([Fixture::spilling(), Fixture::with_state()]) {
        fixture.checked(fixture.schedule()).unwrap();
    }
}

#[test]
fn an_operation_that_does_not_run_once_is_caught() {
    let fixture = Fixture::residual_block();
    let not_once = "core 0 does not run each operation of c* once";
    assert_caught(&fixture, not_once, |scheduled| _ = scheduled.schedule.orders[CORE_0].pop());
    assert_caught(&fixture, not_once, |scheduled| scheduled.schedule.orders[CORE_0][0].count += 1);
    assert_caught(&fixture, "r0 does not run each of its steps once", |scheduled| {
        first_routine(scheduled).runs.pop();
    });
    assert_caught(&fixture, "core 0 runs c*, a call of another core", |scheduled| {
        let stray = *scheduled.schedule.orders.last().unwrap().last().unwrap();
        scheduled.schedule.orders[CORE_0].push(stray);
    });
}

#[test]
fn a_misplaced_buffer_is_caught() {
    let fixture = Fixture::residual_block();
    let [result, operand]: [BufferId; 2] = [Slot::Result, Slot::Operand(0)]
        .map(|slot| fixture.plan().tasks.raw[0].location(slot).unwrap().buffer);
    assert_caught(&fixture, "b* and b* overlap on core 0 at *", |scheduled| {
        scheduled.schedule.addresses[result] =
            scheduled.schedule.addresses[operand].map(|at| at + 1);
    });
    assert_caught(&fixture, &format!("{result} overruns the scratchpad of core 0"), |scheduled| {
        scheduled.schedule.addresses[result] =
            Some(fixture.target.core(CORE_0).local_bytes() as u32 - 1);
    });
    assert_caught(&fixture, "c0 overruns b0", |scheduled| scheduled.plan.buffers.raw[0].bytes -= 1);

    let mut program = fixture.checked(fixture.schedule()).unwrap();
    program.schedule.addresses[result] = Some(10_000);
    assert_says(program.check(&fixture.target), "the grid of result misses the buffer of c*");
    program.schedule.addresses[result] = None;
    let error = program.check(&fixture.target).unwrap_err().to_string();
    assert!(error.contains(&format!("{result} has no address")), "{error}");
}

#[test]
fn an_address_that_is_reused_too_early_is_caught() {
    let fixture = Fixture::spilling();
    assert_caught(&fixture, "b* and b* overlap on core *", |scheduled| {
        let store = calls(&fixture, "y.store", Transport::Store)[0];
        delay(scheduled, |run| run.call == store);
    });
}

#[test]
fn messages_that_one_side_swaps_are_caught() {
    let fixture = Fixture::residual_block();
    assert_caught(&fixture, "core 0 waits for ever at the message c*", |scheduled| {
        // Two rows of `x` for one buffer of core 1, whose sources nothing has replaced in between.
        let [first, second, ..] = calls(&fixture, "a", Transport::Mesh)[..] else {
            panic!("too few")
        };
        let order = &mut scheduled.schedule.orders[CoreId::new(1)];
        let [first, second] =
            [first, second].map(|call| order.iter().position(|run| run.call == call).unwrap());
        order.swap(first, second);
    });
}

#[test]
fn harm_to_a_persistent_buffer_is_caught() {
    let fixture = Fixture::with_state();
    let update = *calls(&fixture, "present.store", Transport::Copy).last().unwrap();
    let Location { buffer, core, .. } = *destination(&mut fixture.schedule(), update);
    assert_caught(
        &fixture,
        &format!("the state in {buffer} is read after it is overwritten"),
        |scheduled| {
            scheduled.schedule.orders[core].sort_by_key(|run| run.call != update);
        },
    );
    assert_caught(
        &fixture,
        &format!("the state in {buffer} is not overwritten once"),
        |scheduled| {
            scheduled.plan.buffers[buffer].bytes += 1;
        },
    );
    assert_caught(&fixture, &format!("the constants in {buffer} are overwritten"), |scheduled| {
        scheduled.plan.buffers[buffer].persistent = Some(Persistent::Constants { address: 0 });
    });
    assert_caught(&fixture, "b* and b* overlap on *", |scheduled| {
        let is_transient = |other: &Buffer| other.core == core && other.persistent.is_none();
        let other = scheduled.plan.buffers.position(is_transient).unwrap();
        scheduled.schedule.addresses[other] = scheduled.schedule.addresses[buffer];
    });
}

#[test]
fn a_reader_before_its_writer_is_caught() {
    let fixture = Fixture::residual_block();
    let load = calls(&fixture, "x", Transport::Load)[0];
    assert_says(
        dataflow(&fixture, |scheduled| delay(scheduled, |run| run.call == load)),
        "core 0, c*, copy operation 0: reads address * (b0+0), which nothing has written",
    );
    let copy = calls(&fixture, "a", Transport::Copy)[0];
    assert_says(
        dataflow(&fixture, |scheduled| delay(scheduled, |run| run.call == copy)),
        "core 0, c*, transfer operation 1 `* = copy operand0*`: \
         reads address * (b*+36) before byte 0 of global memory is written there",
    );
}

#[test]
fn a_reader_may_start_early_but_not_overtake() {
    let fixture = Fixture::residual_block();
    let task =
        fixture.plan().jobs.iter().find(|job| job.call > Some(CallId::new(3))).unwrap().clone();
    let [fetch, task] = [task.fetches.end - 1, task.call.unwrap()];
    // The last fetch brings the end of the task's last input row. Moving it on by one run at a
    // time is fine for a while, and then never again.
    let delayed_by = |runs: usize| {
        dataflow(&fixture, |scheduled| {
            let order = &mut scheduled.schedule.orders[CORE_0];
            let place = order.iter().rposition(|run| run.call == fetch).unwrap();
            let moved = order.remove(place);
            let mut own = (0..order.len()).filter(|&at| order[at].call == task);
            order.insert(own.nth(runs).unwrap().max(place), moved);
        })
    };
    let runs = fixture.schedule().schedule.orders[CORE_0].iter().filter(|b| b.call == task).count();
    let passes: Vec<bool> = (0..runs).map(|count| delayed_by(count).is_ok()).collect();
    assert!(passes[..runs / 4].iter().all(|&passes| passes), "{passes:?}");
    assert!(passes.is_sorted_by(|earlier, later| earlier >= later), "{passes:?}");
    assert_says(delayed_by(runs - 1), "core 0, c*: reads address * before * is written there");
}

#[test]
fn a_result_that_is_sent_before_its_last_write_is_caught() {
    let fixture = Fixture::residual_block();
    assert_says(
        dataflow(&fixture, |scheduled| {
            // The last addition of the first task makes the end of its tile.
            let task = scheduled.plan.calls.position(|call| call.is_task()).unwrap();
            let order = &mut scheduled.schedule.orders[CORE_0];
            let last = order.iter().rposition(|run| run.call == task).unwrap();
            order[last].count -= 1;
            order.push(OpRun { count: 1, ..order[last] });
        }),
        "core 0, c*, mesh operation *: reads address *, which nothing has written",
    );
}

#[test]
fn operations_of_a_task_that_lose_their_order_are_caught() {
    let fixture = Fixture::residual_block();
    let task = fixture.plan().calls.position(|call| call.is_task()).unwrap();
    let delayed = |unit: Unit| {
        let is_late = |run: &OpRun| (run.call, run.unit) == (task, unit) || run.call > task;
        dataflow(&fixture, |scheduled| delay(scheduled, is_late))
    };
    assert_says(
        delayed(Unit::Transfer),
        "core 0, c*, matrix operation 0 `* = mvmul *`: \
         reads address * before transfer operation 1 `* = copy *` has written it",
    );
    // Windows go round a ring of three, so the fourth takes the place of the first.
    assert_says(
        delayed(Unit::Matrix),
        "core 0, c*, transfer operation 9 `* = copy *`: \
         writes address * before matrix operation * `* = mvmul *` has used it",
    );
}

#[test]
fn every_dropped_transfer_is_caught() {
    for fixture in [Fixture::residual_block(), Fixture::spilling()] {
        // One in a few, where there are hundreds.
        let all = Vec::from_iter(transfers(&fixture.schedule().plan));
        for (call, movement) in all.iter().step_by(1 + all.len() / 100) {
            let outcome = dataflow(&fixture, |scheduled| drop_call(scheduled, *call));
            assert!(matches!(outcome, Err(Error::Internal(_))), "{call}: {movement:?}");
        }
    }
}

#[test]
fn a_dropped_fill_load_or_store_is_named() {
    let fixture = Fixture::residual_block();
    let dropping = |layer, transport, nth: usize| {
        dataflow(&fixture, |scheduled| drop_call(scheduled, calls(&fixture, layer, transport)[nth]))
    };
    assert_says(
        dropping("a", Transport::Fill, 0),
        "core 0, *+0) before padding 0 is written there",
    );
    assert_says(dropping("a", Transport::Load, 0), "core 0, c*: reads address *");
    assert_says(
        dropping("y.store", Transport::Store, 1),
        "nothing stores the output at address 240",
    );
}

#[test]
fn a_fill_of_the_wrong_value_or_place_is_caught() {
    let fixture = Fixture::residual_block();
    let fill = calls(&fixture, "a", Transport::Fill)[0];
    assert_caught(&fixture, "core 0, *, which holds padding 1 and not padding 0", |scheduled| {
        let to = *destination(scheduled, fill);
        *movement(scheduled, fill) = Movement::Fill { byte: 1, to };
    });
    assert_caught(
        &fixture,
        "core 0, c*, fill operation 0: overwrites padding 0 at address *",
        |scheduled| {
            destination(scheduled, fill).offset += 1;
        },
    );
}

#[test]
fn a_shifted_address_is_caught() {
    let fixture = Fixture::residual_block();
    assert_caught(
        &fixture,
        "*, which holds byte 1 of global memory and not byte 0 of global memory",
        |scheduled| {
            *global_address(scheduled, calls(&fixture, "x", Transport::Load)[0]) += 1;
        },
    );
    assert_caught(
        &fixture,
        "core 0, c0, load operation 0: reads global address 144, which nothing has written",
        |scheduled| {
            *global_address(scheduled, calls(&fixture, "x", Transport::Load)[0]) = 100;
        },
    );
    assert_caught(
        &fixture,
        "core 3, c*, store operation 0: writes byte 0 of l2 to global address 145, where byte 1 of l2 belongs",
        |scheduled| {
            *global_address(scheduled, calls(&fixture, "y.store", Transport::Store)[0]) += 1;
        },
    );
    // The other half of the channels.
    assert_caught(
        &fixture,
        "core 2, *, which holds byte 4 of l1 and not byte 0 of l1",
        |scheduled| {
            source(scheduled, calls(&fixture, "b", Transport::Mesh)[0]).offset += 4;
        },
    );
}

#[test]
fn a_transfer_from_the_wrong_tile_is_caught() {
    let fixture = Fixture::residual_block();
    let [first, second, ..] = calls(&fixture, "a", Transport::Copy)[..] else { panic!("too few") };
    assert_says(
        dataflow(&fixture, |scheduled| *source(scheduled, second) = *source(scheduled, first)),
        "core 0, *, which holds byte 0 of global memory and not byte 48 of global memory",
    );
}

#[test]
fn transfers_with_swapped_destinations_are_caught() {
    let fixture = Fixture::residual_block();
    let [first, second, ..] = calls(&fixture, "a", Transport::Mesh)[..] else { panic!("too few") };
    assert_says(
        dataflow(&fixture, |scheduled| {
            // Both have arrived when their reader starts.
            let early = [calls(&fixture, "x", Transport::Load), vec![first, second]].concat();
            delay(scheduled, |run| !early.contains(&run.call));
            let other = *destination(scheduled, second);
            *destination(scheduled, second) =
                std::mem::replace(destination(scheduled, first), other);
        }),
        "core 1, *, which holds byte 96 of global memory and not byte 48 of global memory",
    );
}

#[test]
fn a_sum_that_has_one_term_twice_is_caught() {
    let fixture = Fixture::residual_block();
    let plan = fixture.plan();
    let is_of_a_term = |&(_, movement): &(CallId, Movement)| {
        let made = |from: Location| plan.jobs.iter().find(|job| job.result == Some(from.buffer));
        movement.from().and_then(made).is_some_and(|job| !job.is_final)
    };
    let (call, message) = transfers(&plan).find(is_of_a_term).unwrap();
    let to = message.to().unwrap();
    let own_term = plan.jobs.iter().find(|job| !job.is_final && job.core == to.core).unwrap();
    let outcome = dataflow(&fixture, |scheduled| {
        *movement(scheduled, call) =
            Movement::Copy { from: plan.start_of(own_term.result.unwrap()), to };
        drop_call(scheduled, call);
        let sum = plan.jobs.iter().find(|job| job.fetches.contains(&call)).unwrap().call;
        let order = &mut scheduled.schedule.orders[to.core];
        let start = order.iter().position(|run| Some(run.call) == sum).unwrap();
        order.insert(start, OpRun { call, unit: Unit::Transfer, count: 1 });
    });
    assert_says(
        outcome,
        "*, which holds byte 0 of the term of job * and not byte * of the term of job *",
    );
}

#[test]
fn a_task_with_the_wrong_weights_or_constants_is_caught() {
    let fixture = Fixture::residual_block();
    assert_caught(
        &fixture,
        "core 0, c*: the task for * does not find its weights in group 3",
        |scheduled| {
            first_task(scheduled).first_group += 1;
        },
    );
    assert_caught(
        &fixture,
        "core *: the task for * is given another task's constants",
        |scheduled| {
            scheduled.plan.global.blocks.raw[0].first_channel += 1;
        },
    );
    assert_caught(
        &fixture,
        "*, which holds byte 0 of global memory and not byte 432 of global memory",
        |scheduled| {
            *global_address(scheduled, calls(&fixture, "a", Transport::Load)[0]) = 0;
        },
    );
}

#[test]
fn a_faulty_routine_is_caught() {
    let fixture = Fixture::residual_block();
    let with_first_copy = |pattern: &str, change: fn(&mut Op)| {
        assert_caught(&fixture, pattern, |scheduled| change(first_op(scheduled, "multiply")));
    };
    with_first_copy("r0 of l1, `* = mvmul *`: reads scratch+*, which nothing has written", |op| {
        let Op::Copy { bytes, .. } = op else { panic!("{op}") };
        *bytes -= 1;
    });
    with_first_copy("r0 of l1, `operand0* = copy *`: writes operand0", |op| {
        let Op::Copy { to, .. } = op else { panic!("{op}") };
        to.slot = Slot::Operand(0);
    });
    with_first_copy("core *: reads address *, which is no part of operand0", |op| {
        let Op::Copy { from, .. } = op else { panic!("{op}") };
        from.offset += 1000;
    });

    assert_caught(&fixture, "r0 of l1 never writes result+*", |scheduled| {
        let last = first_routine(scheduled).kernels.last_mut().unwrap().body.last_mut().unwrap();
        let Op::Elementwise { len, .. } = last else { panic!("{last}") };
        *len -= 1;
    });
    assert_caught(&fixture, "core 0, c*: the task for * writes 144 of 96 bytes", |scheduled| {
        let job = scheduled.plan.jobs.iter_mut().find(|job| job.block.rows.len == 3).unwrap();
        job.block.rows.len = 2;
    });
    assert_caught(
        &fixture,
        "core 0, c*: the task for * overruns its scratch buffer",
        |scheduled| {
            let scratch = first_task(scheduled).location(Slot::Scratch).unwrap().buffer;
            scheduled.plan.buffers[scratch].bytes /= 2;
        },
    );
}

#[test]
fn a_faulty_spill_or_reload_is_caught() {
    let fixture = Fixture::spilling();
    let stores = spills(&fixture, Transport::Store);
    let reload = spills(&fixture, Transport::Load)[0];
    assert_says(
        dataflow(&fixture, |scheduled| drop_call(scheduled, reload)),
        "core 0, c*: reads address *+0) before byte 0 of global memory is written there",
    );
    assert_says(
        dataflow(&fixture, |scheduled| drop_call(scheduled, stores[0])),
        "core *, c*, load operation 0: reloads global address *, where it has not spilled",
    );

    let plan = fixture.schedule().plan;
    let on = |core: usize| {
        Vec::from_iter(stores.iter().copied().filter(|&call| plan.cores(call).any(|on| on == core)))
    };
    let redirect = |call: CallId, like: CallId| {
        move |scheduled: &mut ScheduledPlan| {
            *global_address(scheduled, call) = *global_address(scheduled, like)
        }
    };
    assert_caught(
        &fixture,
        "core *: spills to global address *, as core * does",
        redirect(on(1)[0], on(0)[0]),
    );
    assert_caught(&fixture, "*, which holds byte * and not byte *", |scheduled| {
        let [first, second, ..] = on(0)[..] else { panic!("too few") };
        let other = *global_address(scheduled, second);
        *global_address(scheduled, second) =
            std::mem::replace(global_address(scheduled, first), other);
    });
    // A spill may carry gaps, but not only gaps.
    assert_says(
        dataflow(&fixture, |scheduled| {
            scheduled.schedule.orders[CORE_0].sort_by_key(|run| run.call != on(0)[0]);
        }),
        "core 0, c*, store operation 0: reads address *, which nothing has written",
    );
}

#[test]
fn a_wrong_state_or_resident_constant_is_caught() {
    let fixture = Fixture::with_state();
    // The first tile would keep its oldest entry, and lose the next.
    let shifting = calls(&fixture, "present.store", Transport::Copy)[0];
    assert_caught(
        &fixture,
        "core 0, c*, copy operation 0: writes byte 0 of l* to address 0 (b*+0), where byte 8 of l* belongs",
        |scheduled| {
            source(scheduled, shifting).offset -= 8;
        },
    );
    assert_caught(
        &fixture,
        "core *, which holds byte 0 of global memory and not byte * of global memory",
        |scheduled| {
            let constants = scheduled
                .plan
                .buffers
                .iter_mut()
                .find(|buffer| buffer.constants.is_some())
                .unwrap();
            assert!(constants.persistent.is_some());
            constants.persistent = Some(Persistent::Constants { address: 0 });
        },
    );
}

#[test]
fn the_mapping_checker_catches_each_fault() {
    let caught = |message: &str, damage: &dyn Fn(&mut Mapping)| {
        let Fixture { network, mut mapping, target, .. } = Fixture::residual_block();
        mapping.verify(&network, &target).unwrap();
        damage(&mut mapping);
        let error = mapping.verify(&network, &target).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    };
    caught("no placement", &|mapping| _ = mapping.layers.pop());
    caught("the chip lacks", &|mapping| mapping.residents.raw[0].cores[0] = CoreId::new(CORES));
    caught("no core", &|mapping| mapping.residents.raw[0].copies += 1);
    caught("cannot hold", &|mapping| mapping.residents.raw[0].layout.in_core_copies = 65);
    caught("another layer's weights", &|mapping| {
        let owner = mapping.residents.raw[0].owner;
        let tile = mapping.layers[owner].tile();
        mapping.layers[owner] = Placement::Crossbars { resident: ResidentId::new(1), tile };
    });
}
