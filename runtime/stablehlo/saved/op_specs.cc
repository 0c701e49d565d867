#include "runtime/stablehlo/saved/op_specs.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"

namespace troupe::saved {
namespace {

struct SpecRow {
  absl::string_view ops;
  absl::string_view attrs;
  absl::string_view more_attrs;  // Beyond those that it shares with other rows.
};

// Every op here is in StableHLO 1.13, or is rewritten to ops that are.
constexpr SpecRow kShapeKeepingOps[] = {
    {"abs_v1 add_v1 and_v1 atan2_v1 cbrt_v1 ceil_v1 complex_v1 convert_v1 "
     "cosine_v1 count_leading_zeros_v1 divide_v1 exponential_v1 "
     "exponential_minus_one_v1 floor_v1 imag_v1 is_finite_v1 log_v1 "
     "log_plus_one_v1 logistic_v1 maximum_v1 minimum_v1 multiply_v1 negate_v1 "
     "not_v1 or_v1 popcnt_v1 power_v1 real_v1 remainder_v1 "
     "round_nearest_afz_v1 round_nearest_even_v1 rsqrt_v1 select_v1 "
     "shift_left_v1 shift_right_arithmetic_v1 shift_right_logical_v1 sign_v1 "
     "sine_v1 sqrt_v1 subtract_v1 tan_v1 tanh_v1 xor_v1"},
    {"cbrt_v2 cosine_v2 exponential_v2 exponential_minus_one_v2 log_v2 "
     "log_plus_one_v2 logistic_v2 rsqrt_v2 sine_v2 sqrt_v2 tan_v2 tanh_v2",
     "result_accuracy"},
    {"cholesky_v1", "lower"},
    {"compare_v1", "compare_type comparison_direction"},
    {"map_v1 reverse_v1", "dimensions"},
    {"reduce_precision_v1", "exponent_bits mantissa_bits"},
    {"sort_v1", "dimension is_stable"},
    {"triangular_solve_v1", "left_side lower transpose_a unit_diagonal"},
};

constexpr absl::string_view kConvolutionAttrs =
    "batch_group_count feature_group_count input_batch_dimension "
    "input_feature_dimension input_spatial_dimensions "
    "kernel_input_feature_dimension kernel_output_feature_dimension "
    "kernel_spatial_dimensions lhs_dilation output_batch_dimension "
    "output_feature_dimension output_spatial_dimensions precision_config "
    "rhs_dilation window_reversal window_strides";
constexpr absl::string_view kCustomCallAttrs =
    "api_version backend_config call_target_name called_computations "
    "has_side_effect operand_layouts output_operand_aliases result_layouts";
constexpr absl::string_view kDotAttrs =
    "lhs_batching_dimensions lhs_contracting_dimensions precision_config "
    "rhs_batching_dimensions rhs_contracting_dimensions";
constexpr absl::string_view kGatherAttrs =
    "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims "
    "start_index_map";
constexpr absl::string_view kScatterAttrs =
    "index_vector_dim indices_are_sorted inserted_window_dims "
    "scatter_dims_to_operand_dims unique_indices update_window_dims";

constexpr SpecRow kOtherOps[] = {
    {"after_all_v1 bitcast_convert_v1 case_v1 clamp_v1 create_token_v1 "
     "dynamic_pad_v1 dynamic_reshape_v1 dynamic_update_slice_v1 if_v1 "
     "optimization_barrier_v1 real_dynamic_slice_v1 reshape_v1 return_v1 "
     "while_v1"},
    {"batch_norm_grad_v1 batch_norm_inference_v1 batch_norm_training_v1",
     "epsilon feature_index"},
    {"broadcast_v1", "broadcast_sizes"},
    {"broadcast_in_dim_v1", "broadcast_dimensions"},
    {"call_v1", "callee"},
    {"composite_v1 composite_v2",
     "composite_attributes decomposition name version"},
    {"concatenate_v1 get_dimension_size_v1", "dimension"},
    {"constant_v1", "value"},
    {"convolution_v1 dynamic_conv_v1", kConvolutionAttrs, "padding"},
    {"custom_call_v1", kCustomCallAttrs},
    {"custom_call_v2", kCustomCallAttrs, "result_tilings"},
    {"dot_v1", "precision_config"},
    {"dot_general_v1", kDotAttrs},
    {"dot_general_v2", kDotAttrs,
     "accumulation_type allow_imprecise_accumulation lhs_component_count "
     "lhs_precision_type num_primitive_operations rhs_component_count "
     "rhs_precision_type"},
    {"dynamic_broadcast_in_dim_v1",
     "broadcast_dimensions known_expanding_dimensions "
     "known_nonexpanding_dimensions"},
    {"dynamic_conv_v2", kConvolutionAttrs},
    {"dynamic_gather_v1", kGatherAttrs},
    {"dynamic_gather_v2", kGatherAttrs,
     "operand_batching_dims start_indices_batching_dims"},
    {"dynamic_iota_v1 iota_v1", "iota_dimension"},
    {"dynamic_slice_v1", "slice_sizes"},
    {"fft_v1", "fft_length fft_type"},
    {"func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"},
    {"gather_v1", kGatherAttrs, "slice_sizes"},
    {"gather_v2", kGatherAttrs,
     "operand_batching_dims slice_sizes start_indices_batching_dims"},
    {"pad_v1", "edge_padding_high edge_padding_low interior_padding"},
    {"reduce_v1", "dimensions"},
    {"reduce_window_v1",
     "base_dilations padding window_dilations window_dimensions "
     "window_strides"},
    {"rng_v1", "rng_distribution"},
    {"rng_bit_generator_v1", "rng_algorithm"},
    {"scatter_v1", kScatterAttrs},
    {"scatter_v2", kScatterAttrs,
     "input_batching_dims scatter_indices_batching_dims"},
    {"select_and_scatter_v1", "padding window_dimensions window_strides"},
    {"slice_v1", "limit_indices start_indices strides"},
    {"transpose_v1", "permutation"},
};

using SpecsByName = absl::flat_hash_map<absl::string_view, OpSpec>;

void AddSpecs(absl::Span<const SpecRow> rows, bool keep_shape,
              SpecsByName& specs) {
  for (const SpecRow& row : rows) {
    OpSpec spec{.keeps_shape = keep_shape};
    for (const absl::string_view names : {row.attrs, row.more_attrs}) {
      for (const absl::string_view name :
           absl::StrSplit(names, ' ', absl::SkipEmpty()))
        spec.attrs.push_back(name);
    }
    std::sort(spec.attrs.begin(), spec.attrs.end());
    for (const absl::string_view op : absl::StrSplit(row.ops, ' '))
      specs.emplace(op, spec);
  }
}

constexpr size_t kLongestName = 100;

}  // namespace

const OpSpec* FindOpSpec(absl::string_view vhlo_name) {
  static const SpecsByName* const kSpecs = [] {
    auto* specs = new SpecsByName;
    AddSpecs(kShapeKeepingOps, true, *specs);
    AddSpecs(kOtherOps, false, *specs);
    return specs;
  }();
  if (vhlo_name.size() > kLongestName) return nullptr;
  const auto found = kSpecs->find(vhlo_name);
  return found == kSpecs->end() ? nullptr : &found->second;
}

const OpSpec* FindOpSpec(const Op& op) {
  return op.dialect == "vhlo" ? FindOpSpec(op.name) : nullptr;
}

absl::Status UnsupportedOp(const Op& op) {
  return Unimplemented("the saved module uses the op ", Printable(op.dialect),
                       ".", Printable(op.name), ", which is not supported");
}

std::string Printable(absl::string_view name) {
  return absl::CHexEscape(name.substr(0, kLongestName));
}

}  // namespace troupe::saved
