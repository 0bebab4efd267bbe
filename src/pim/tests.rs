//! Flows decide the transfers that a program makes.

use super::fixture::{CORES, Fixture};
use super::{Flows, Plan, Way};
use crate::spatial::{Mapping, Placement, ResidentId};
use pimc_base::Result;
use pimc_target::CoreId;

fn plan_with(change: impl FnOnce(&mut Flows)) -> Result<Plan> {
    let fixture = Fixture::residual_block();
    let mut flows = fixture.flows();
    change(&mut flows);
    Ok(fixture.checked(fixture.context().draft_from(flows)?)?.plan)
}

/// How many transfers go one way under the changed flows.
fn count(way: Way, change: impl FnOnce(&mut Flows)) -> usize {
    let plan = plan_with(change).unwrap();
    plan.calls
        .iter()
        .filter_map(|call| call.transfer())
        .filter(|one| one.carry.way() == way)
        .count()
}

fn forbid(way: Way) -> impl Fn(&mut Flows) {
    move |flows| flows.edges.iter_mut().for_each(|edge| edge.ways.retain(|other| *other != way))
}

#[test]
fn an_edge_that_allows_no_view_copies() {
    assert!(count(Way::Copy, forbid(Way::View)) > count(Way::Copy, |_| ()));
}

#[test]
fn constants_whose_flow_has_no_relay_are_loaded_by_every_core() {
    let no_relays = |flows: &mut Flows| {
        let supplies = flows.layers.iter_mut().filter_map(|junction| junction.constants.as_mut());
        supplies.for_each(|supply| supply.relay = None);
    };
    assert_eq!(count(Way::Load, no_relays), count(Way::Load, |_| ()) + 1);
    assert_eq!(count(Way::Mesh, no_relays), count(Way::Mesh, |_| ()) - 1);
}

#[test]
fn no_transfer_is_made_without_an_edge_for_it() {
    for way in [Way::Mesh, Way::Fill, Way::Load, Way::Store] {
        let error = plan_with(forbid(way)).unwrap_err().to_string();
        assert!(error.contains(&format!("the flows lack the {}", way.name())), "{error}");
    }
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
