// Turns the module that an XlaCallModule node holds into one that a PJRT
// plug-in can compile.
#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_SPECIALIZE_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_SPECIALIZE_H_

#include <string>
#include <vector>

#include "runtime/core/attributes.h"
#include "runtime/core/status.h"
#include "runtime/stablehlo/tensor_type.h"

namespace troupe {

struct SpecializedModule {
  // MLIR text in VHLO, the versioned form of StableHLO. Every shape in it is
  // static. Its main function takes the node's inputs and returns its outputs.
  std::string text;
  std::vector<TensorType> results;
};

// `attrs` are the node's, and `args` are the types of its inputs. `platform` is
// PJRT's name, such as "cpu" or "cuda". A module that was saved only for other
// platforms is accepted unless it calls a kernel of theirs.
//
// Arguments that do not fit the module, and bytes that are no module, give
// INVALID_ARGUMENT. What is not supported gives UNIMPLEMENTED, and a module
// that nests or expands beyond reason gives RESOURCE_EXHAUSTED. Whether each op
// is well formed is left for the plug-in to verify.
absl::StatusOr<SpecializedModule> SpecializeSavedModule(
    const Attributes& attrs, absl::Span<const TensorType> args,
    absl::string_view platform);

// What SpecializeSavedModule would refuse whatever the arguments are. Sizes
// that the module leaves open are made up.
absl::Status CheckSavedModule(const Attributes& attrs,
                              absl::string_view platform);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_SPECIALIZE_H_
