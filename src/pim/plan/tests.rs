//! What the plans of small networks must hold.

use super::{CallId, Movement, Persistent, Plan, ids};
use crate::pim::fixture::Fixture;
use crate::pim::{Flows, Transport};
use pimc_base::Result;

fn plan_with(change: impl FnOnce(&mut Flows)) -> Result<Plan> {
    let fixture = Fixture::residual_block();
    let mut flows = fixture.flows();
    change(&mut flows);
    Ok(fixture.checked(fixture.context().schedule_flows(flows)?)?.plan)
}

/// How many transfers go one way under the changed flows.
fn count(transport: Transport, change: impl FnOnce(&mut Flows)) -> usize {
    let plan = plan_with(change).unwrap();
    plan.calls
        .iter()
        .filter_map(|call| call.transfer())
        .filter(|one| one.movement.transport() == transport)
        .count()
}

fn forbid(transport: Transport) -> impl Fn(&mut Flows) {
    move |flows| {
        flows.edges.iter_mut().for_each(|edge| edge.transports.retain(|other| *other != transport))
    }
}

#[test]
fn an_edge_that_allows_no_view_copies() {
    assert!(count(Transport::Copy, forbid(Transport::View)) > count(Transport::Copy, |_| ()));
}

#[test]
fn constants_whose_flow_has_no_relay_are_loaded_by_every_core() {
    let no_relays = |flows: &mut Flows| {
        let constant_transfers =
            flows.layers.iter_mut().filter_map(|layer_flows| layer_flows.constants.as_mut());
        constant_transfers.for_each(|supply| supply.relay = None);
    };
    assert_eq!(count(Transport::Load, no_relays), count(Transport::Load, |_| ()) + 1);
    assert_eq!(count(Transport::Mesh, no_relays), count(Transport::Mesh, |_| ()) - 1);
}

#[test]
fn no_transfer_is_made_without_an_edge_for_it() {
    for transport in [Transport::Mesh, Transport::Fill, Transport::Load, Transport::Store] {
        let error = plan_with(forbid(transport)).unwrap_err().to_string();
        assert!(error.contains(&format!("the flows lack the {}", transport.name())), "{error}");
    }
}

#[test]
fn a_padded_tile_fetches_its_rows_and_fills_its_borders_from_front_to_back() {
    let fixture = Fixture::residual_block();
    let plan = fixture.plan();
    // The top three rows of `a` read four rows of `x`, in two tiles, into 5x8 positions of 4 bytes.
    let job =
        plan.jobs.iter().find(|job| plan.waves[job.wave].layer == fixture.layer("a")).unwrap();
    let describe = |call: CallId| {
        let call = plan.calls[call];
        let transfer = call.transfer().unwrap();
        let name = transfer.movement.transport().name();
        format!("{name} {} to {}", plan.patterns[transfer.pattern], call.first_byte())
    };
    let expected = [
        "fill 32 bytes to 0",
        "fill 4 x 4 bytes to 32",
        "copy 2 x 24 bytes to 36",
        "fill 4 x 4 bytes to 60",
        "copy 2 x 24 bytes to 100",
    ];
    assert_eq!(Vec::from_iter(ids(&job.fetches).map(describe)), expected);
}

#[test]
fn the_cores_that_made_the_terms_of_a_tile_each_add_up_a_part() {
    let fixture = Fixture::residual_block();
    let plan = fixture.plan();
    let jobs = plan.jobs.iter().filter(|job| plan.waves[job.wave].layer == fixture.layer("b"));
    let first_tile =
        jobs.take(4).map(|job| (job.core.index(), job.block.rows.range(), job.is_final));
    let expected = [(2, 0..2, false), (3, 0..2, false), (2, 0..1, true), (3, 1..2, true)];
    assert_eq!(Vec::from_iter(first_tile), expected);
}

#[test]
fn tiles_of_one_shape_share_a_routine() {
    let plan = Fixture::residual_block().plan();
    // One for `a`, one for the slices of `b`, and one for its sums.
    assert_eq!([plan.routines.len(), plan.tasks.len()], [3, 2 + 6 + 6]);
}

#[test]
fn beside_a_state_constants_are_resident_and_never_loaded() {
    let fixture = Fixture::with_state();
    let plan = fixture.plan();
    let constants = plan.buffers.iter().filter(|buffer| buffer.constants.is_some());
    let resident = Some(Persistent::Constants { address: plan.global.blocks.raw[0].address });
    assert_eq!(Vec::from_iter(constants.map(|buffer| buffer.persistent)), [resident; 2]);
    let mut loads = plan.calls.iter().filter(|call| {
        call.transfer().is_some_and(|transfer| matches!(transfer.movement, Movement::Load { .. }))
    });
    assert!(loads.all(|call| call.layer == fixture.layer("x")));
}
