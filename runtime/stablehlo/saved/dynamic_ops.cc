#include "runtime/stablehlo/saved/dynamic_ops.h"

#include <algorithm>
#include <utility>

#include "runtime/stablehlo/saved/op_specs.h"

namespace troupe::saved {
namespace {

// A slice whose start is only known in a run has a size that is known, since
// its limit is written as the sum of the two.
absl::Status MakeDynamicSlice(Instruction& slice, Writer& writer) {
  TROUPE_ASSIGN_OR_RETURN(const Ints strides, PopKnown(slice));
  const Value start = slice.operands[1];
  const Value limit = slice.operands[2];
  const int64_t rank = std::ssize(slice.operands[0].dims());
  if (start.known || limit.base != start.id || start.dims() != Shape{rank} ||
      std::ranges::count(strides, 1) != rank) {
    return Unimplemented(
        "the saved module takes a slice whose size depends on its data, which "
        "is not supported");
  }
  slice.name = "dynamic_slice_v1";
  slice.attrs = {{"slice_sizes", Attr::List(limit.offset)}};
  slice.operands.resize(1);
  for (int64_t i = 0; i < rank; ++i) {
    const Value one = writer.WriteOne("slice_v1", {start},
                                      {{"start_indices", Attr::List({i})},
                                       {"limit_indices", Attr::List({i + 1})},
                                       {"strides", Attr::List({1})}},
                                      Type::Tensor(start.type.element, {1}));
    slice.operands.push_back(writer.WriteOne(
        "reshape_v1", {one}, {}, Type::Tensor(start.type.element, {})));
  }
  return absl::OkStatus();
}

// `attrs` name the last operands, in their order.
absl::Status Become(Instruction& instruction, absl::string_view name,
                    absl::Span<const absl::string_view> attrs) {
  for (auto attr = attrs.rbegin(); attr != attrs.rend(); ++attr)
    TROUPE_RETURN_IF_ERROR(PopAsAttr(instruction, *attr));
  instruction.name = name;
  return absl::OkStatus();
}

absl::Status BecomeShaped(Instruction& instruction, absl::string_view name) {
  TROUPE_RETURN_IF_ERROR(PopAsShape(instruction));
  instruction.name = name;
  return absl::OkStatus();
}

}  // namespace

absl::Status MakeStatic(Instruction& instruction, Writer& writer) {
  const absl::string_view name = instruction.name;
  if (name == "dynamic_broadcast_in_dim_v1") {
    std::erase_if(instruction.attrs, [](const NamedAttr& attr) {
      return attr.name != "broadcast_dimensions";  // The others are hints.
    });
    return BecomeShaped(instruction, "broadcast_in_dim_v1");
  }
  if (name == "dynamic_iota_v1") return BecomeShaped(instruction, "iota_v1");
  if (name == "dynamic_reshape_v1")
    return BecomeShaped(instruction, "reshape_v1");
  if (name == "dynamic_conv_v1" || name == "dynamic_conv_v2")
    return Become(instruction, "convolution_v1", {"padding"});
  if (name == "dynamic_gather_v1")
    return Become(instruction, "gather_v1", {"slice_sizes"});
  if (name == "dynamic_gather_v2")
    return Become(instruction, "gather_v2", {"slice_sizes"});
  if (name == "dynamic_pad_v1") {
    return Become(
        instruction, "pad_v1",
        {"edge_padding_low", "edge_padding_high", "interior_padding"});
  }
  if (name == "real_dynamic_slice_v1") {
    const Values& operands = instruction.operands;
    if (operands.size() != 4) return Malformed("a slice lacks its bounds");
    if (!operands[1].known || !operands[2].known)
      return MakeDynamicSlice(instruction, writer);
    return Become(instruction, "slice_v1",
                  {"start_indices", "limit_indices", "strides"});
  }
  if (name == "rng_v1") {
    // It has no other form, and keeps its shape as a constant operand.
    Instruction copy = instruction;
    TROUPE_RETURN_IF_ERROR(PopAsShape(copy));
    instruction.shapes = std::move(copy.shapes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Ints> PopKnown(Instruction& instruction) {
  const absl::string_view name = Unversioned(instruction.name);
  if (instruction.operands.empty()) return Malformed(name, " lacks an operand");
  std::optional<Ints> known = std::move(instruction.operands.back().known);
  instruction.operands.pop_back();
  if (!known) {
    return Unimplemented(
        "the saved module gives ", name,
        " a size that does not follow from the shapes of its arguments, which "
        "is not supported");
  }
  return *std::move(known);
}

absl::Status PopAsAttr(Instruction& instruction, absl::string_view name) {
  const Shape dims = instruction.operands.empty()
                         ? Shape()
                         : instruction.operands.back().dims();
  TROUPE_ASSIGN_OR_RETURN(Ints numbers, PopKnown(instruction));
  std::erase_if(instruction.attrs,
                [&](const NamedAttr& attr) { return attr.name == name; });
  instruction.attrs.push_back(
      {name, Attr::Tensor(Type::Tensor(ElementOf(DType::kInt64), dims),
                          std::move(numbers))});
  return absl::OkStatus();
}

absl::Status PopAsShape(Instruction& instruction) {
  TROUPE_ASSIGN_OR_RETURN(const Ints dims, PopKnown(instruction));
  instruction.shapes.emplace_back(dims.begin(), dims.end());
  return absl::OkStatus();
}

}  // namespace troupe::saved
