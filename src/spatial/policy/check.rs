//! Checking a policy's answer, so that a mistake in it is told to its author in the policy's own
//! terms. An answer is right if:
//!
//! - each layer that needs crossbars is in one assignment, with layers of its own group only;
//! - an assignment has one of its group's layouts, a count of copies that the group can use, and a
//!   core on offer for each lane;
//! - no core is given more crossbars than it has;
//! - each layer has some cores for its vector work;
//! - pinned copies, cores and stages are obeyed.

use super::{Assignment, Decision, GroupInfo, LayoutOption, Problem, ReplicatedLayout};
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use std::collections::BTreeMap;

/// What a policy did wrong, as the rest of a sentence that starts with its name.
type Fault = String;

/// Checks all of the above.
pub fn decision(problem: &Problem, decision: &Decision) -> Result<()> {
    assignments(problem, &decision.assignments)
        .and_then(|()| stages(problem, decision))
        .map_err(|fault| blame(problem, &fault))
}

/// Checks what can be checked of one choice for each group, before they have cores.
pub fn choices(problem: &Problem, choices: &[Option<ReplicatedLayout>]) -> Result<()> {
    if choices.len() != problem.groups.len() {
        let made = counted(choices.len(), "choice");
        let groups = counted(problem.groups.len(), "weight group");
        return Err(blame(problem, &format!("packs {made} for {groups}")));
    }
    for (group, choice) in problem.groups.iter().zip(choices) {
        let Some(choice) = choice else { continue };
        layout(problem, group, &choice.option, choice.copies)
            .map_err(|fault| blame_for(problem, group, &fault))?;
    }
    Ok(())
}

/// Checks the cores that some of those choices are given before the others are packed.
pub fn placed_choices(
    problem: &Problem,
    choices: &[Option<ReplicatedLayout>],
    given: &BTreeMap<usize, Vec<usize>>,
) -> Result<()> {
    let mut taken = vec![0; problem.cores.len()];
    for (&index, cores) in given {
        let Some(Some(choice)) = choices.get(index) else {
            return Err(blame(
                problem,
                &format!("places group {index}, for which it has no choice"),
            ));
        };
        let group = &problem.groups[index];
        let assignment = Assignment::new(group.layers.clone(), choice, cores.clone());
        places(problem, group, &assignment, &mut taken)
            .map_err(|fault| blame_for(problem, group, &fault))?;
    }
    Ok(())
}

/// Whether a group may have so many copies.
pub fn copies(problem: &Problem, group: &GroupInfo, copies: usize) -> Result<(), Fault> {
    let rule = match problem.pin(group).copies {
        Some(pinned) if copies != pinned => format!("the mapping pins {pinned}"),
        None if !(1..=group.most_copies).contains(&copies) => {
            format!("it can use from 1 to {}", group.most_copies)
        }
        _ => return Ok(()),
    };
    Err(format!("{copies} {}, but {rule}", if copies == 1 { "copy" } else { "copies" }))
}

/// Not a shortage, after which another strategy or a larger chip would be tried, and hide it.
fn blame(problem: &Problem, fault: &str) -> Error {
    Error::Usage(format!("{} {fault}", problem.policy_label))
}

fn blame_for(problem: &Problem, group: &GroupInfo, gift: &str) -> Error {
    blame(problem, &format!("gives `{}` {gift}", problem.layers[group.layers[0]].name))
}

fn assignments(problem: &Problem, all: &[Assignment]) -> Result<(), Fault> {
    let mut is_assigned = vec![false; problem.layers.len()];
    let mut taken = vec![0; problem.cores.len()];
    for assignment in all {
        let group = group_of(problem, &assignment.layers, &mut is_assigned)?;
        let name = &problem.layers[assignment.layers[0]].name;
        layout(problem, group, &assignment.option, assignment.copies)
            .and_then(|()| places(problem, group, assignment, &mut taken))
            .map_err(|fault| format!("gives `{name}` {fault}"))?;
    }
    let needy = problem.groups.iter().filter(|group| group.needs_crossbars);
    match needy.flat_map(|group| &group.layers).find(|&&layer| !is_assigned[layer]) {
        Some(&layer) => Err(format!("gives `{}` no crossbars", problem.layers[layer].name)),
        None => Ok(()),
    }
}

/// The one group of these layers, which are marked as assigned.
fn group_of<'a>(
    problem: &'a Problem,
    layers: &[usize],
    is_assigned: &mut [bool],
) -> Result<&'a GroupInfo, Fault> {
    let mut common = None;
    for &index in layers {
        let Some(layer) = problem.layers.get(index) else {
            return Err(format!(
                "assigns layer {index}, but the last is {}",
                is_assigned.len() - 1
            ));
        };
        let name = &layer.name;
        let Some(group) = layer.group else {
            return Err(format!("gives crossbars to `{name}`, which cannot use any"));
        };
        if *common.get_or_insert(group) != group {
            let first = &problem.layers[layers[0]].name;
            return Err(format!("puts `{name}` on the crossbars of `{first}`, of another group"));
        }
        if std::mem::replace(&mut is_assigned[index], true) {
            return Err(format!("assigns `{name}` twice"));
        }
    }
    common.map(|group| &problem.groups[group]).ok_or("makes an assignment with no layers".into())
}

fn layout(
    problem: &Problem,
    group: &GroupInfo,
    option: &LayoutOption,
    count: usize,
) -> Result<(), Fault> {
    if !group.layouts.contains(option) {
        return Err("a layout that is not one of its own".into());
    }
    copies(problem, group, count)
}

/// Adds the assignment's lanes to the crossbars that are `taken` on each core.
fn places(
    problem: &Problem,
    group: &GroupInfo,
    Assignment { option, copies, cores, .. }: &Assignment,
    taken: &mut [usize],
) -> Result<(), Fault> {
    let lanes = problem.candidates.lanes(group.id, option, *copies);
    if cores.len() != lanes.len() {
        let given = counted(cores.len(), "core");
        return Err(format!("{given} for {}; each lane needs one", counted(lanes.len(), "lane")));
    }
    let pinned = problem.pin(group).cores.as_ref();
    for (lane, (&core, crossbars)) in cores.iter().zip(lanes).enumerate() {
        let Some(capacity) = problem.cores.get(core).map(|core| core.crossbars) else {
            return Err(format!("core {core}, but the last on offer is {}", taken.len() - 1));
        };
        if let Some(pinned) = pinned {
            let pins_each_lane = pinned.len() == cores.len();
            let allowed = if pins_each_lane { &pinned[lane..=lane] } else { pinned };
            if !allowed.contains(&core) {
                return Err(format!("core {core}, but the mapping pins the cores {pinned:?}"));
            }
        }
        taken[core] += crossbars;
        if taken[core] > capacity {
            return Err(format!(
                "core {core}, which then holds {} crossbars, and has {capacity}",
                taken[core]
            ));
        }
    }
    Ok(())
}

fn stages(problem: &Problem, Decision { stage_cores, .. }: &Decision) -> Result<(), Fault> {
    let Problem { layers, cores, .. } = problem;
    if !stage_cores.is_empty() && stage_cores.len() != layers.len() {
        let given = stage_cores.len();
        return Err(format!("gives `stage_cores` to {given} of the {} layers", layers.len()));
    }
    for (layer, range) in layers.iter().zip(stage_cores) {
        if range.is_empty() || range.end > cores.len() {
            return Err(format!(
                "gives `{}` the `stage_cores` {range:?}, but they must be some of {:?}",
                layer.name,
                0..cores.len()
            ));
        }
    }
    let pinned = Vec::from_iter((0..layers.len()).filter(|&at| layers[at].pin.stage.is_some()));
    for (&before, &after) in pinned.iter().zip(pinned.iter().skip(1)) {
        let are_together = stage_cores.get(before) == stage_cores.get(after);
        if are_together != (layers[before].pin.stage == layers[after].pin.stage) {
            return Err(format!(
                "puts `{}` and `{}` in {}, against the stages that the mapping pins",
                layers[before].name,
                layers[after].name,
                if are_together { "one stage" } else { "different stages" }
            ));
        }
    }
    Ok(())
}
