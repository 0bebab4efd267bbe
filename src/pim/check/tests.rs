//! Each test breaks a good program, and sees the checker name the fault.

use crate::pim::fixture::Fixture;
use crate::pim::kernel::Routine;
use crate::pim::plan::{Buffer, Task};
use crate::pim::{
    BufferId, Burst, CallId, Carry, Draft, Lasting, Op, Plan, Program, Slot, Spot, Unit, Way, Work,
};
use crate::spatial::Unfolding;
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
fn assert_caught(fixture: &Fixture, pattern: &str, damage: impl FnOnce(&mut Draft)) {
    let mut draft = fixture.draft();
    damage(&mut draft);
    assert_says(fixture.checked(draft), pattern);
}

/// The verdict on the dataflow alone, even if the structure is broken too.
fn dataflow(fixture: &Fixture, damage: impl FnOnce(&mut Draft)) -> Result<()> {
    let mut draft = fixture.draft();
    damage(&mut draft);
    Program::new(draft).unwrap().check_dataflow(&fixture.network, &fixture.mapping)
}

fn transfers(plan: &Plan) -> impl Iterator<Item = (CallId, Carry)> {
    plan.calls.iter_enumerated().filter_map(|(id, call)| Some((id, call.transfer()?.carry)))
}

/// The transfers of a layer that go one way.
fn calls(fixture: &Fixture, layer: &str, way: Way) -> Vec<CallId> {
    let plan = fixture.plan();
    let is_wanted = |&(id, carry): &(CallId, Carry)| {
        plan.calls[id].layer == fixture.layer(layer) && carry.way() == way
    };
    transfers(&plan).filter(is_wanted).map(|(id, _)| id).collect()
}

/// The spills, or the reloads, that the scheduler adds.
fn spills(fixture: &Fixture, way: Way) -> Vec<CallId> {
    let plan = fixture.draft().plan;
    let added = transfers(&plan).filter(|(id, _)| *id >= fixture.plan().calls.next_idx());
    added.filter(|(_, carry)| carry.way() == way).map(|(id, _)| id).collect()
}

fn carry(draft: &mut Draft, call: CallId) -> &mut Carry {
    let Work::Transfer(transfer) = &mut draft.plan.calls[call].work else { panic!("a task") };
    &mut transfer.carry
}

fn source(draft: &mut Draft, call: CallId) -> &mut Spot {
    carry(draft, call).spots_mut().next().unwrap()
}

fn destination(draft: &mut Draft, call: CallId) -> &mut Spot {
    carry(draft, call).spots_mut().last().unwrap()
}

fn global_address(draft: &mut Draft, call: CallId) -> &mut u64 {
    let (Carry::Load { address, .. } | Carry::Store { address, .. }) = carry(draft, call) else {
        panic!("no load or store")
    };
    address
}

fn first_task(draft: &mut Draft) -> &mut Task {
    &mut draft.plan.tasks.raw[0]
}

fn first_routine(draft: &mut Draft) -> &mut Routine {
    &mut draft.plan.routines.raw[0]
}

/// The first operation of the first routine's kernel of this name.
fn first_op<'a>(draft: &'a mut Draft, kernel: &str) -> &'a mut Op {
    &mut first_routine(draft).kernels.iter_mut().find(|one| one.name == kernel).unwrap().body[0]
}

fn drop_call(draft: &mut Draft, call: CallId) {
    draft.schedule.orders.iter_mut().for_each(|order| order.retain(|burst| burst.call != call));
}

/// Moves some bursts to the end of their cores' orders.
fn delay(draft: &mut Draft, is_late: impl Fn(&Burst) -> bool) {
    draft.schedule.orders.iter_mut().for_each(|order| order.sort_by_key(&is_late));
}

#[test]
fn good_programs_pass() {
    let unfoldings = [Unfolding::Im2col, Unfolding::Rows, Unfolding::Columns, Unfolding::Taps];
    let blocks = unfoldings.map(Fixture::residual_block_with);
    for fixture in blocks.into_iter().chain([Fixture::spilling(), Fixture::with_state()]) {
        fixture.checked(fixture.draft()).unwrap();
    }
}

#[test]
fn an_operation_that_does_not_run_once_is_caught() {
    let fixture = Fixture::residual_block();
    let not_once = "core 0 does not run each operation of c* once";
    assert_caught(&fixture, not_once, |draft| _ = draft.schedule.orders[CORE_0].pop());
    assert_caught(&fixture, not_once, |draft| draft.schedule.orders[CORE_0][0].count += 1);
    assert_caught(&fixture, "r0 does not run each of its steps once", |draft| {
        first_routine(draft).runs.pop();
    });
    assert_caught(&fixture, "core 0 runs c*, a call of another core", |draft| {
        let stray = *draft.schedule.orders.last().unwrap().last().unwrap();
        draft.schedule.orders[CORE_0].push(stray);
    });
}

#[test]
fn a_misplaced_buffer_is_caught() {
    let fixture = Fixture::residual_block();
    let [result, operand]: [BufferId; 2] = [Slot::Result, Slot::Operand(0)]
        .map(|slot| fixture.plan().tasks.raw[0].spot(slot).unwrap().buffer);
    assert_caught(&fixture, "b* and b* overlap on core 0 at *", |draft| {
        draft.schedule.addresses[result] = draft.schedule.addresses[operand].map(|at| at + 1);
    });
    assert_caught(&fixture, &format!("{result} overruns the scratchpad of core 0"), |draft| {
        draft.schedule.addresses[result] =
            Some(fixture.target.core(CORE_0).local_bytes() as u32 - 1);
    });
    assert_caught(&fixture, "c0 overruns b0", |draft| draft.plan.buffers.raw[0].bytes -= 1);

    let mut program = fixture.checked(fixture.draft()).unwrap();
    program.schedule.addresses[result] = Some(10_000);
    assert_says(program.check(&fixture.target), "the grid of result misses the buffer of c*");
    program.schedule.addresses[result] = None;
    let error = program.check(&fixture.target).unwrap_err().to_string();
    assert!(error.contains(&format!("{result} has no address")), "{error}");
}

#[test]
fn an_address_that_is_reused_too_early_is_caught() {
    let fixture = Fixture::spilling();
    assert_caught(&fixture, "b* and b* overlap on core *", |draft| {
        let store = calls(&fixture, "y.store", Way::Store)[0];
        delay(draft, |burst| burst.call == store);
    });
}

#[test]
fn messages_that_one_side_swaps_are_caught() {
    let fixture = Fixture::residual_block();
    assert_caught(&fixture, "core 0 waits for ever at the message c*", |draft| {
        // Two rows of `x` for one buffer of core 1, whose sources nothing has replaced in between.
        let [first, second, ..] = calls(&fixture, "a", Way::Mesh)[..] else { panic!("too few") };
        let order = &mut draft.schedule.orders[CoreId::new(1)];
        let [first, second] =
            [first, second].map(|call| order.iter().position(|burst| burst.call == call).unwrap());
        order.swap(first, second);
    });
}

#[test]
fn harm_to_a_persistent_buffer_is_caught() {
    let fixture = Fixture::with_state();
    let update = *calls(&fixture, "present.store", Way::Copy).last().unwrap();
    let Spot { buffer, core, .. } = *destination(&mut fixture.draft(), update);
    assert_caught(
        &fixture,
        &format!("the state in {buffer} is read after it is overwritten"),
        |draft| {
            draft.schedule.orders[core].sort_by_key(|burst| burst.call != update);
        },
    );
    assert_caught(&fixture, &format!("the state in {buffer} is not overwritten once"), |draft| {
        draft.plan.buffers[buffer].bytes += 1;
    });
    assert_caught(&fixture, &format!("the constants in {buffer} are overwritten"), |draft| {
        draft.plan.buffers[buffer].lasting = Some(Lasting::Constants { address: 0 });
    });
    assert_caught(&fixture, "b* and b* overlap on *", |draft| {
        let is_transient = |other: &Buffer| other.core == core && other.lasting.is_none();
        let other = draft.plan.buffers.position(is_transient).unwrap();
        draft.schedule.addresses[other] = draft.schedule.addresses[buffer];
    });
}

#[test]
fn a_reader_before_its_writer_is_caught() {
    let fixture = Fixture::residual_block();
    let load = calls(&fixture, "x", Way::Load)[0];
    assert_says(
        dataflow(&fixture, |draft| delay(draft, |burst| burst.call == load)),
        "core 0, c*, copy operation 0: reads address * (b0+0), which nothing has written",
    );
    let copy = calls(&fixture, "a", Way::Copy)[0];
    assert_says(
        dataflow(&fixture, |draft| delay(draft, |burst| burst.call == copy)),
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
    // The last fetch brings the end of the task's last input row. Moving it on by one burst at a
    // time is fine for a while, and then never again.
    let delayed_by = |bursts: usize| {
        dataflow(&fixture, |draft| {
            let order = &mut draft.schedule.orders[CORE_0];
            let place = order.iter().rposition(|burst| burst.call == fetch).unwrap();
            let moved = order.remove(place);
            let mut own = (0..order.len()).filter(|&at| order[at].call == task);
            order.insert(own.nth(bursts).unwrap().max(place), moved);
        })
    };
    let bursts = fixture.draft().schedule.orders[CORE_0].iter().filter(|b| b.call == task).count();
    let passes: Vec<bool> = (0..bursts).map(|count| delayed_by(count).is_ok()).collect();
    assert!(passes[..bursts / 4].iter().all(|&passes| passes), "{passes:?}");
    assert!(passes.is_sorted_by(|earlier, later| earlier >= later), "{passes:?}");
    assert_says(delayed_by(bursts - 1), "core 0, c*: reads address * before * is written there");
}

#[test]
fn a_result_that_is_sent_before_its_last_write_is_caught() {
    let fixture = Fixture::residual_block();
    assert_says(
        dataflow(&fixture, |draft| {
            // The last addition of the first task makes the end of its tile.
            let task = draft.plan.calls.position(|call| call.transfer().is_none()).unwrap();
            let order = &mut draft.schedule.orders[CORE_0];
            let last = order.iter().rposition(|burst| burst.call == task).unwrap();
            order[last].count -= 1;
            order.push(Burst { count: 1, ..order[last] });
        }),
        "core 0, c*, mesh operation *: reads address *, which nothing has written",
    );
}

#[test]
fn operations_of_a_task_that_lose_their_order_are_caught() {
    let fixture = Fixture::residual_block();
    let task = fixture.plan().calls.position(|call| call.transfer().is_none()).unwrap();
    let delayed = |unit: Unit| {
        let is_late = |burst: &Burst| (burst.call, burst.unit) == (task, unit) || burst.call > task;
        dataflow(&fixture, |draft| delay(draft, is_late))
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
        let all = Vec::from_iter(transfers(&fixture.draft().plan));
        for (call, carry) in all.iter().step_by(1 + all.len() / 100) {
            let outcome = dataflow(&fixture, |draft| drop_call(draft, *call));
            assert!(matches!(outcome, Err(Error::Internal(_))), "{call}: {carry:?}");
        }
    }
}

#[test]
fn a_dropped_fill_load_or_store_is_named() {
    let fixture = Fixture::residual_block();
    let dropping = |layer, way, nth: usize| {
        dataflow(&fixture, |draft| drop_call(draft, calls(&fixture, layer, way)[nth]))
    };
    assert_says(dropping("a", Way::Fill, 0), "core 0, *+0) before padding 0 is written there");
    assert_says(dropping("a", Way::Load, 0), "core 0, c*: reads address *");
    assert_says(dropping("y.store", Way::Store, 1), "nothing stores the output at address 240");
}

#[test]
fn a_fill_of_the_wrong_value_or_place_is_caught() {
    let fixture = Fixture::residual_block();
    let fill = calls(&fixture, "a", Way::Fill)[0];
    assert_caught(&fixture, "core 0, *, which holds padding 1 and not padding 0", |draft| {
        let to = *destination(draft, fill);
        *carry(draft, fill) = Carry::Fill { byte: 1, to };
    });
    assert_caught(
        &fixture,
        "core 0, c*, fill operation 0: overwrites padding 0 at address *",
        |draft| {
            destination(draft, fill).offset += 1;
        },
    );
}

#[test]
fn a_shifted_address_is_caught() {
    let fixture = Fixture::residual_block();
    assert_caught(
        &fixture,
        "*, which holds byte 1 of global memory and not byte 0 of global memory",
        |draft| {
            *global_address(draft, calls(&fixture, "x", Way::Load)[0]) += 1;
        },
    );
    assert_caught(
        &fixture,
        "core 0, c0, load operation 0: reads global address 144, which nothing has written",
        |draft| {
            *global_address(draft, calls(&fixture, "x", Way::Load)[0]) = 100;
        },
    );
    assert_caught(
        &fixture,
        "core 3, c*, store operation 0: writes byte 0 of l2 to global address 145, where byte 1 of l2 belongs",
        |draft| {
            *global_address(draft, calls(&fixture, "y.store", Way::Store)[0]) += 1;
        },
    );
    // The other half of the channels.
    assert_caught(&fixture, "core 2, *, which holds byte 4 of l1 and not byte 0 of l1", |draft| {
        source(draft, calls(&fixture, "b", Way::Mesh)[0]).offset += 4;
    });
}

#[test]
fn a_transfer_from_the_wrong_tile_is_caught() {
    let fixture = Fixture::residual_block();
    let [first, second, ..] = calls(&fixture, "a", Way::Copy)[..] else { panic!("too few") };
    assert_says(
        dataflow(&fixture, |draft| *source(draft, second) = *source(draft, first)),
        "core 0, *, which holds byte 0 of global memory and not byte 48 of global memory",
    );
}

#[test]
fn transfers_with_swapped_destinations_are_caught() {
    let fixture = Fixture::residual_block();
    let [first, second, ..] = calls(&fixture, "a", Way::Mesh)[..] else { panic!("too few") };
    assert_says(
        dataflow(&fixture, |draft| {
            // Both have arrived when their reader starts.
            let early = [calls(&fixture, "x", Way::Load), vec![first, second]].concat();
            delay(draft, |burst| !early.contains(&burst.call));
            let other = *destination(draft, second);
            *destination(draft, second) = std::mem::replace(destination(draft, first), other);
        }),
        "core 1, *, which holds byte 96 of global memory and not byte 48 of global memory",
    );
}

#[test]
fn a_sum_that_has_one_term_twice_is_caught() {
    let fixture = Fixture::residual_block();
    let plan = fixture.plan();
    let is_of_a_term = |&(_, carry): &(CallId, Carry)| {
        let made = |from: Spot| plan.jobs.iter().find(|job| job.result == Some(from.buffer));
        carry.from().and_then(made).is_some_and(|job| !job.is_final)
    };
    let (call, message) = transfers(&plan).find(is_of_a_term).unwrap();
    let to = message.to().unwrap();
    let own_term = plan.jobs.iter().find(|job| !job.is_final && job.core == to.core).unwrap();
    let outcome = dataflow(&fixture, |draft| {
        *carry(draft, call) = Carry::Copy { from: plan.start_of(own_term.result.unwrap()), to };
        drop_call(draft, call);
        let sum = plan.jobs.iter().find(|job| job.fetches.contains(&call)).unwrap().call;
        let order = &mut draft.schedule.orders[to.core];
        let start = order.iter().position(|burst| Some(burst.call) == sum).unwrap();
        order.insert(start, Burst { call, unit: Unit::Transfer, count: 1 });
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
        |draft| {
            first_task(draft).first_group += 1;
        },
    );
    assert_caught(&fixture, "core *: the task for * is given another task's constants", |draft| {
        draft.plan.global.blocks.raw[0].first_channel += 1;
    });
    assert_caught(
        &fixture,
        "*, which holds byte 0 of global memory and not byte 432 of global memory",
        |draft| {
            *global_address(draft, calls(&fixture, "a", Way::Load)[0]) = 0;
        },
    );
}

#[test]
fn a_faulty_routine_is_caught() {
    let fixture = Fixture::residual_block();
    let with_first_copy = |pattern: &str, change: fn(&mut Op)| {
        assert_caught(&fixture, pattern, |draft| change(first_op(draft, "multiply")));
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

    assert_caught(&fixture, "r0 of l1 never writes result+*", |draft| {
        let last = first_routine(draft).kernels.last_mut().unwrap().body.last_mut().unwrap();
        let Op::Elementwise { len, .. } = last else { panic!("{last}") };
        *len -= 1;
    });
    assert_caught(&fixture, "core 0, c*: the task for * writes 144 of 96 bytes", |draft| {
        let job = draft.plan.jobs.iter_mut().find(|job| job.block.rows.len == 3).unwrap();
        job.block.rows.len = 2;
    });
    assert_caught(&fixture, "core 0, c*: the task for * overruns its scratch buffer", |draft| {
        let scratch = first_task(draft).spot(Slot::Scratch).unwrap().buffer;
        draft.plan.buffers[scratch].bytes /= 2;
    });
}

#[test]
fn a_faulty_spill_or_reload_is_caught() {
    let fixture = Fixture::spilling();
    let stores = spills(&fixture, Way::Store);
    let reload = spills(&fixture, Way::Load)[0];
    assert_says(
        dataflow(&fixture, |draft| drop_call(draft, reload)),
        "core 0, c*: reads address *+0) before byte 0 of global memory is written there",
    );
    assert_says(
        dataflow(&fixture, |draft| drop_call(draft, stores[0])),
        "core *, c*, load operation 0: reloads global address *, where it has not spilled",
    );

    let plan = fixture.draft().plan;
    let on = |core: usize| {
        Vec::from_iter(stores.iter().copied().filter(|&call| plan.cores(call).any(|on| on == core)))
    };
    let redirect = |call: CallId, like: CallId| {
        move |draft: &mut Draft| *global_address(draft, call) = *global_address(draft, like)
    };
    assert_caught(
        &fixture,
        "core *: spills to global address *, as core * does",
        redirect(on(1)[0], on(0)[0]),
    );
    assert_caught(&fixture, "*, which holds byte * and not byte *", |draft| {
        let [first, second, ..] = on(0)[..] else { panic!("too few") };
        let other = *global_address(draft, second);
        *global_address(draft, second) = std::mem::replace(global_address(draft, first), other);
    });
    // A spill may carry gaps, but not only gaps.
    assert_says(
        dataflow(&fixture, |draft| {
            draft.schedule.orders[CORE_0].sort_by_key(|burst| burst.call != on(0)[0]);
        }),
        "core 0, c*, store operation 0: reads address *, which nothing has written",
    );
}

#[test]
fn a_wrong_state_or_resident_constant_is_caught() {
    let fixture = Fixture::with_state();
    // The first tile would keep its oldest entry, and lose the next.
    let shifting = calls(&fixture, "present.store", Way::Copy)[0];
    assert_caught(
        &fixture,
        "core 0, c*, copy operation 0: writes byte 0 of l* to address 0 (b*+0), where byte 8 of l* belongs",
        |draft| {
            source(draft, shifting).offset -= 8;
        },
    );
    assert_caught(
        &fixture,
        "core *, which holds byte 0 of global memory and not byte * of global memory",
        |draft| {
            let constants =
                draft.plan.buffers.iter_mut().find(|buffer| buffer.block.is_some()).unwrap();
            assert!(constants.lasting.is_some());
            constants.lasting = Some(Lasting::Constants { address: 0 });
        },
    );
}
