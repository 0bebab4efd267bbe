//! The flags that would let a refused model compile.
//!
//! A stage that refuses knows what it lacks, but not whether more of it would do: the next stage may
//! lack something else, and more chips do not help a layer that no chip holds. So each setting that
//! might help is tried. Where the trial is refused in turn, a further setting is changed, until the
//! model compiles or the changes prove useless. Only remedies that have worked are offered.

mod setting;
mod trial;

use crate::frontend::Model;
use crate::options::Options;
use crate::spatial::spec::MappingSpec;
use pimc_base::error::{Resource, Shortage};
use pimc_base::{Error, Result};
use pimc_target::Chip;
use setting::{Request, Setting};

const MOST_REMEDIES: usize = 4;
/// Enough to double a scratchpad from a few bytes to megabytes, and to mend what that uncovers.
const MOST_TRIALS_OF_A_REMEDY: usize = 24;

/// Makes a shortage a refusal that says what to pass. Any other error stays as it is, and one that
/// is fatal to a trial takes the shortage's place.
pub fn added_to(
    error: Error,
    model: &Model,
    chip: &Chip,
    options: &Options,
    spec: &MappingSpec,
) -> Error {
    let Error::DoesNotFit(mut shortage) = error else { return error };
    let options = Options { monitor: options.monitor.silenced(), ..options.clone() };
    let given = Request::new(chip, &options);
    let mut remedies = Vec::new();
    for &setting in Setting::against(shortage.resource) {
        match find_remedy(setting, &shortage, model, spec, &given) {
            Ok(request) => remedies.extend(request.map(|request| request.flags())),
            Err(fatal) => return fatal,
        }
        if remedies.len() == MOST_REMEDIES {
            break;
        }
    }
    let mut advice = Vec::new();
    if !remedies.is_empty() {
        advice.push(format!("pass {}", remedies.join(", or ")));
    }
    if shortage.resource == Resource::ProgramSize {
        advice.push("use a smaller input".into());
    }
    if !advice.is_empty() {
        shortage.cause += &format!("; {}", advice.join(", or "));
    }
    Error::DoesNotFit(shortage)
}

/// A request that compiles, reached by changing `main` for the first shortage, and the most direct
/// setting for any other. `None` if there is no such request.
fn find_remedy(
    main: Setting,
    first: &Shortage,
    model: &Model,
    spec: &MappingSpec,
    given: &Request,
) -> Result<Option<Request>> {
    let mut request = given.clone();
    let mut shortage = first.clone();
    for _ in 0..MOST_TRIALS_OF_A_REMEDY {
        given.options.monitor.check()?;
        let changed = if is_same_shortage(first.resource, shortage.resource) {
            main.changed(&request, &shortage)
        } else {
            let mut settings = Setting::against(shortage.resource).iter();
            settings.find_map(|setting| setting.changed(&request, &shortage))
        };
        let Some(changed) = changed else { break };
        request = changed;
        match trial::run(model, spec, &request, first.resource) {
            Ok(()) => return Ok(Some(request)),
            Err(Error::DoesNotFit(next)) if !is_unchanged(&shortage, &next) => shortage = next,
            Err(error) if error.is_fatal() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(None)
}

/// Too few cores and too few chips are both too few crossbars.
fn is_same_shortage(first: Resource, next: Resource) -> bool {
    let is_crossbars = |resource| matches!(resource, Resource::Cores | Resource::Chips);
    first == next || is_crossbars(first) && is_crossbars(next)
}

/// Whether a change left the need just as it was.
fn is_unchanged(before: &Shortage, after: &Shortage) -> bool {
    let amounts = before.amounts.zip(after.amounts);
    before.resource == after.resource
        && amounts.is_some_and(|(before, after)| before.needed == after.needed)
}
