//! Refuses the attributes that an operator's row does not list, and those of the wrong type.

use super::Operator;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{AttributeProto, NodeProto};
use tract_onnx::pb::attribute_proto::AttributeType::{self, Float, Floats, Int, Ints, String};

/// Runtimes disagree on what any value of these but 0 and 1 means.
const FLAGS: &str = "allowzero ceil_mode count_include_pad is_causal keepdims noop_with_empty_axes";

/// Any other attribute is an integer, a tensor, a graph or a list of strings.
const TYPES: [(AttributeType, &str); 4] = [
    (
        Float,
        "activation_alpha activation_beta alpha beta bias clip cubic_coeff_a epsilon \
         extrapolation_value gamma k_norm_epsilon lambd mask_filter_value max min momentum \
         q_norm_epsilon qk_norm_epsilon ratio scale softcap spatial_scale threshold value",
    ),
    (Floats, "activation_alpha activation_beta activation_params offset scale scales"),
    (
        Ints,
        "axes dilations directions ends kernel_shape output_padding output_shape pads perm \
         qkv_hidden_sizes scan_input_axes scan_input_directions scan_output_axes \
         scan_output_directions split starts strides",
    ),
    (
        String,
        "activation approximate auto_pad coordinate_transformation_mode direction equation \
         k_quant_type keep_aspect_ratio_policy mode nearest_mode norm padding_mode reduction \
         round_mode v_quant_type",
    ),
];

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub fn check(node: &NodeProto, operator: &Operator) -> Result<()> {
    // ONNX leaves names with two underscores to each tool, for its own notes.
    for attribute in node.attribute.iter().filter(|attribute| !attribute.name.starts_with("__")) {
        let name = &attribute.name;
        if !operator.attribute_names().any(|known| known == name) {
            unsupported!("pimc does not know its attribute {name:?}");
        }
        check_type(attribute, operator)?;
        if lists(FLAGS, name) && !matches!(attribute.i, 0 | 1) {
            invalid!("its {name} is {}, and must be 0 or 1", attribute.i);
        }
    }
    Ok(())
}

/// A number in the wrong field would be read as zero.
fn check_type(attribute: &AttributeProto, operator: &Operator) -> Result<()> {
    let name = &attribute.name;
    let found = attribute.r#type();
    // GroupNorm numbers the activations that other operators name.
    let is_numbered = name == "activation" && operator.name.ends_with("GroupNorm");
    let listed =
        TYPES.iter().filter(|(_, names)| lists(names, name) && !is_numbered).map(|(kind, _)| *kind);
    let wanted = Some(Vec::from_iter(listed)).filter(|all| !all.is_empty()).unwrap_or(vec![Int]);
    if [Int, Ints, Float, Floats, String].contains(&found) && !wanted.contains(&found) {
        let [found, wanted] = [found, wanted[0]].map(|kind| kind.as_str_name());
        invalid!("its attribute {name:?} has the type {found}, and must have {wanted}");
    }
    Ok(())
}
