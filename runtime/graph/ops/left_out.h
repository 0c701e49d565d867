// The families of TensorFlow's ops that Troupe leaves out, as left_out.txt has
// them.
#ifndef TROUPE_RUNTIME_GRAPH_OPS_LEFT_OUT_H_
#define TROUPE_RUNTIME_GRAPH_OPS_LEFT_OUT_H_

#include <optional>
#include <string>

namespace troupe {

struct LeftOutFamily {
  std::string name;    // To follow "Troupe leaves out".
  std::string reason;  // Whole sentences, with what a user can do.
};

// For an op that Troupe lacks: the first family that lists it, if any does.
std::optional<LeftOutFamily> FamilyLeavingOut(const std::string& op);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_OPS_LEFT_OUT_H_
