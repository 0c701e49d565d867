#include "runtime/stablehlo/saved/result_types.h"

#include <algorithm>

#include "runtime/stablehlo/saved/op_specs.h"
#include "runtime/stablehlo/saved/shape_rules.h"

namespace troupe::saved {

bool Fits(const Type& actual, const Type& declared) {
  return actual.kind == declared.kind && actual.element == declared.element &&
         declared.shape.Accepts(actual.dims());
}

absl::Status CheckSupported(const Type& declared) {
  if (declared.kind == Type::kTensor || declared.kind == Type::kToken)
    return absl::OkStatus();
  return Unimplemented("the saved module has a value of ", declared.ToString(),
                       ", which is not supported");
}

absl::StatusOr<std::vector<Type>> ResultTypes(const Instruction& instruction) {
  std::vector<Type> types = instruction.results;
  std::vector<Shape> shapes = instruction.shapes;
  const bool dynamic = std::ranges::any_of(types, [](const Type& type) {
    return type.kind == Type::kTensor && !type.shape.IsFullyKnown();
  });
  if (dynamic && shapes.empty()) {
    TROUPE_ASSIGN_OR_RETURN(shapes, InferShapes(instruction));
  }
  const absl::string_view name = Unversioned(instruction.name);
  if ((dynamic || !shapes.empty()) && shapes.size() != types.size())
    return Malformed(name, " has ", types.size(), " results");
  for (size_t i = 0; i < types.size(); ++i) {
    TROUPE_RETURN_IF_ERROR(CheckSupported(types[i]));
    if (types[i].kind != Type::kTensor) continue;
    const Shape dims = shapes.empty() ? types[i].dims() : shapes[i];
    if (dims.size() > kMaxRank || NumElements(dims) < 0 ||
        !types[i].shape.Accepts(dims)) {
      return InvalidArgument("with arguments of these shapes, the module's ",
                             name, " would give the shape ", dims, " for ",
                             types[i].ToString());
    }
    types[i].shape = PartialShape(dims);
  }
  return types;
}

}  // namespace troupe::saved
