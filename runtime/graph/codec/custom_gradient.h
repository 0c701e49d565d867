// An author may choose the gradient of a node or of a function. The name of
// that gradient is then an attribute of the node or of the function.
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_CUSTOM_GRADIENT_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_CUSTOM_GRADIENT_H_

#include <string>

#include "runtime/graph/function_library.h"

namespace troupe {
namespace pb {
class FunctionDefLibrary;
}  // namespace pb

inline constexpr char kCustomGradientAttr[] = "_gradient_op_type";

// Empty if there is no such function, or if it has the ordinary gradient.
std::string CustomGradientOf(const FunctionLibrary& functions,
                             const std::string& name);

// Adds a function that has the gradient of that name.
absl::Status AddWithCustomGradient(pb::FunctionDef definition,
                                   const std::string& gradient,
                                   FunctionLibrary& functions);

// A GraphDef lists its functions' gradients apart from them. This hands those
// to the functions, which must have been added.
absl::Status AddCustomGradients(const pb::FunctionDefLibrary& library,
                                FunctionLibrary& functions);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_CUSTOM_GRADIENT_H_
