// The part of the refiner that deals with custom calls. JAX uses them for the
// dynamic ops that StableHLO lacks, for hints, and for kernels of its own.

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "runtime/stablehlo/saved/dynamic_ops.h"
#include "runtime/stablehlo/saved/op_specs.h"
#include "runtime/stablehlo/saved/refiner.h"
#include "runtime/stablehlo/saved/result_types.h"

namespace troupe::saved {
namespace {

// These give their operand, and say where or how it is to be kept.
constexpr absl::string_view kHintCalls[] = {"LayoutConstraint", "Sharding",
                                            "annotate_device_placement",
                                            "xla.sdy.FuncResultSharding"};

// XLA itself expands these into ordinary ops, on every platform.
constexpr absl::string_view kExpandedCalls[] = {
    "Eigh", "ProductOfElementaryHouseholderReflectors", "Qr", "mhlo.erf"};

absl::Status UnsupportedCall(absl::string_view target) {
  const auto refuse = [&](absl::string_view why) {
    return Unimplemented("the saved module has the custom call ",
                         Printable(target), ", which ", why);
  };
  if (target == "tf.call_tf_function") {
    return refuse(
        "calls back into TensorFlow; save the model without jax2tf.call_tf");
  }
  if (absl::StrContains(target, "ShardShape") ||
      absl::StrContains(target, "ShardToFull") ||
      absl::StartsWith(target, "xla.sdy."))
    return refuse("divides work among devices; save it without shard_map");
  if (absl::StartsWith(target, "lapack_") ||
      absl::StrContains(target, "blas_") ||
      absl::StrContains(target, "solver_")) {
    return refuse(
        "needs a kernel from jaxlib that PJRT plug-ins lack; save the model "
        "with native_serialization_platforms=[\"tpu\"], for which JAX writes "
        "most linear algebra in portable ops");
  }
  return refuse(
      "needs a kernel of one platform, and is not supported; save the model "
      "for another platform, or without that operation");
}

// The message has "{0}" and so on for the operands after the condition.
absl::Status CheckAssertion(const Instruction& call, const Attr& extras) {
  const AttrPtr message = extras.Find("error_message");
  if (call.operands.empty() || message == nullptr)
    return Malformed("an assertion lacks its condition or its message");
  Ints numbers;
  for (const Value& operand : call.operands) {
    if (!operand.known || operand.known->size() != 1) {
      return InvalidArgument(
          "an assertion in the module does not follow from the shapes of its "
          "arguments");
    }
    numbers.push_back(operand.known->front());
  }
  if (numbers[0] != 0) return absl::OkStatus();
  constexpr size_t kMostInputs = 64, kLongestMessage = 1 << 16;
  std::vector<std::pair<std::string, std::string>> inputs;
  for (size_t i = 1; i < std::min(numbers.size(), kMostInputs + 1); ++i)
    inputs.emplace_back(absl::StrCat("{", i - 1, "}"),
                        absl::StrCat(numbers[i]));
  return InvalidArgument(
      absl::StrReplaceAll(message->bytes.substr(0, kLongestMessage), inputs));
}

// A call with dynamic results may take their shapes as its last operands.
absl::Status TakeShapeOperands(Instruction& call, const Attr& extras) {
  const AttrPtr indices = extras.Find("indices_of_shape_operands");
  if (indices == nullptr) return absl::OkStatus();
  if (!indices->numbers) return Malformed("a call's shapes have no places");
  for (auto index = indices->numbers->rbegin();
       index != indices->numbers->rend(); ++index) {
    if (*index != std::ssize(call.operands) - 1) {
      return Unimplemented(
          "the saved module has a custom call whose shapes are not its last "
          "operands, which is not supported");
    }
    TROUPE_RETURN_IF_ERROR(PopAsShape(call));
  }
  std::ranges::reverse(call.shapes);
  return absl::OkStatus();
}

// A number in the dictionary that is the attribute `name`.
absl::StatusOr<int64_t> Setting(const Attr& extras, absl::string_view name,
                                absl::string_view key) {
  const AttrPtr settings = extras.Find(name);
  const AttrPtr value = settings ? settings->Find(key) : nullptr;
  if (value == nullptr || !value->numbers || value->numbers->size() != 1)
    return Malformed("a custom call lacks its ", key);
  return value->numbers->front();
}

absl::StatusOr<int64_t> PopKnownScalar(Instruction& call) {
  TROUPE_ASSIGN_OR_RETURN(const Ints numbers, PopKnown(call));
  if (numbers.size() != 1) return Malformed("a count is not a scalar");
  return numbers[0];
}

// Sorts tensors of one shape along `axis`, and keeps the first `k` of each.
absl::StatusOr<Values> WriteSortedHead(const Values& operands, int64_t axis,
                                       int64_t k, const std::string& comparator,
                                       Writer& writer) {
  Shape dims = operands[0].dims();
  if (axis < 0 || axis >= std::ssize(dims) || k < 0 || k > dims[axis]) {
    return InvalidArgument("the module takes the top ", k, " along axis ", axis,
                           " of the shape ", dims);
  }
  dims[axis] = k;
  std::vector<Type> types;
  for (const Value& operand : operands) {
    if (operand.type.kind != Type::kTensor)
      return Malformed("a token is sorted");
    types.push_back(operand.type);
  }
  Values values = writer.Write(
      "sort_v1", operands,
      {{"dimension", Attr::Integer(axis)}, {"is_stable", Attr::Bool(true)}},
      types, {comparator});
  for (Value& value : values) {
    value = writer.WriteOne(
        "slice_v1", {value},
        {{"start_indices", Attr::List(Ints(dims.size(), 0))},
         {"limit_indices", Attr::List({dims.begin(), dims.end()})},
         {"strides", Attr::List(Ints(dims.size(), 1))}},
        Type::Tensor(value.type.element, dims));
  }
  return values;
}

// Readies a call that the plug-in is to see, in the op's oldest version.
void KeepCall(Instruction& call, const Attr& extras) {
  call.name = "custom_call_v1";
  const auto none = std::make_shared<Attr>(Attr{.kind = Attr::kArray});
  for (NamedAttr& attr : call.attrs) {
    if (absl::EndsWith(attr.name, "_layouts")) attr.value = none;
  }
  std::erase_if(call.attrs, [](const NamedAttr& attr) {
    return attr.name == "result_tilings";
  });
  for (const absl::string_view name : {"mhlo.attributes", "mhlo.version"}) {
    if (AttrPtr value = extras.Find(name))
      call.attrs.push_back({name, std::move(value)});
  }
}

}  // namespace

absl::StatusOr<Values> Refiner::RefineCustomCall(Instruction call,
                                                 const Attr& extras) {
  const absl::string_view target =
      FindAttr(call.attrs, "call_target_name")->bytes;
  if (target == "shape_assertion") {
    if (check_assertions_) TROUPE_RETURN_IF_ERROR(CheckAssertion(call, extras));
    return Values();
  }
  TROUPE_RETURN_IF_ERROR(TakeShapeOperands(call, extras));
  if (std::ranges::count(kHintCalls, target) > 0) return call.operands;
  if (target == "stablehlo.dynamic_reduce_window")
    return RefineReduceWindow(std::move(call));
  if (target == "stablehlo.dynamic_top_k" || target == "mhlo.topk") {
    TROUPE_ASSIGN_OR_RETURN(const int64_t k,
                            target == "mhlo.topk"
                                ? Setting(extras, "mhlo.attributes", "k")
                                : PopKnownScalar(call));
    return RefineTopK(std::move(call), k);
  }
  if (target == "stablehlo.dynamic_approx_top_k" || target == "ApproxTopK")
    return RefineApproxTopK(std::move(call), extras, target != "ApproxTopK");

  if (target == "stablehlo.dynamic_rng_bit_generator") {
    const AttrPtr algorithm = extras.Find("rng_algorithm");
    if (algorithm == nullptr || call.operands.size() != 2)
      return Malformed("a generator lacks its algorithm or its state");
    call.shapes = {call.operands[0].dims()};
    TROUPE_RETURN_IF_ERROR(PopAsShape(call));
    call.name = "rng_bit_generator_v1";
    call.attrs = {{"rng_algorithm", algorithm}};
  } else if (target == "mhlo.tan") {
    call.name = "tan_v1";
    call.attrs.clear();
  } else if (target == "AllocateBuffer") {
    // Its elements may be anything, so they are zeros.
    const Value no =
        Value::Known(Type::Tensor(ElementOf(DType::kBool), {}), {0});
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Type> types, ResultTypes(call));
    if (types.size() != 1 || types[0].kind != Type::kTensor)
      return Malformed("a buffer is not one tensor");
    call.operands = {writer_.WriteOne("convert_v1", {no}, {},
                                      Type::Tensor(types[0].element, {}))};
    call.name = "broadcast_in_dim_v1";
    call.attrs = {{"broadcast_dimensions", Attr::List({})}};
  } else if (std::ranges::count(kExpandedCalls, target) > 0) {
    if (target == "mhlo.erf" && call.operands.size() == 1)
      call.shapes = {call.operands[0].dims()};
    KeepCall(call, extras);
  } else {
    return UnsupportedCall(target);
  }
  return RefinePlain(call);
}

absl::StatusOr<Values> Refiner::RefineReduceWindow(Instruction call) {
  TROUPE_ASSIGN_OR_RETURN(const Region* reducer, CalledFunction(call));
  call.name = "reduce_window_v1";
  call.regions = {reducer};
  call.attrs.clear();
  for (const absl::string_view name :
       {"padding", "window_dilations", "base_dilations", "window_strides",
        "window_dimensions"})
    TROUPE_RETURN_IF_ERROR(PopAsAttr(call, name));
  return RefinePlain(call);
}

// XLA knows this stable sort with its slices, and makes its own top-k of it.
absl::StatusOr<Values> Refiner::RefineTopK(Instruction call, int64_t k) {
  if (call.operands.size() != 1 || call.operands[0].dims().empty())
    return Malformed("top_k does not have one operand with an axis");
  const Type type = call.operands[0].type;
  const int64_t axis = type.shape.rank() - 1;
  const Element* int32 = ElementOf(DType::kInt32);
  call.operands.push_back(
      writer_.WriteOne("iota_v1", {}, {{"iota_dimension", Attr::Integer(axis)}},
                       Type::Tensor(int32, type.dims())));
  const Type element = Type::Tensor(type.element, {});
  const Type index = Type::Tensor(int32, {});
  const Values args = writer_.OpenRegion({element, element, index, index});
  const bool is_float = type.element->kind == Element::kFloat;
  const Value greater = writer_.WriteOne(
      "compare_v1", {args[0], args[1]},
      {{"compare_type",
        Attr::Enum("comparison_type", is_float ? "TOTALORDER" : "NOTYPE")},
       {"comparison_direction", Attr::Enum("comparison_direction", "GT")}},
      Type::Tensor(ElementOf(DType::kBool), {}));
  return WriteSortedHead(call.operands, axis, k, writer_.CloseRegion({greater}),
                         writer_);
}

// The exact answer is also what XLA gives on a CPU or a GPU.
absl::StatusOr<Values> Refiner::RefineApproxTopK(Instruction call,
                                                 const Attr& extras,
                                                 bool dynamic) {
  if (dynamic) TROUPE_RETURN_IF_ERROR(PopKnownScalar(call).status());
  TROUPE_ASSIGN_OR_RETURN(
      const int64_t axis,
      Setting(extras, "mhlo.backend_config", "reduction_dim"));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Type> types, ResultTypes(call));
  // The operands are the inputs and then their initial values.
  if (types.empty() || call.operands.size() != 2 * types.size() || axis < 0 ||
      axis >= types[0].shape.rank())
    return Malformed("approx_top_k does not fit its operands");
  call.operands.resize(types.size());
  TROUPE_ASSIGN_OR_RETURN(const Region* function, CalledFunction(call));
  TROUPE_ASSIGN_OR_RETURN(const std::string comparator,
                          RefineScalarRegion(*function));
  return WriteSortedHead(call.operands, axis, types[0].dims()[axis], comparator,
                         writer_);
}

absl::StatusOr<const Region*> Refiner::CalledFunction(const Instruction& call) {
  const AttrPtr called = FindAttr(call.attrs, "called_computations");
  if (called->items.size() != 1)
    return Malformed("a custom call does not name one function");
  return FindFunction(called->items[0]);
}

}  // namespace troupe::saved
