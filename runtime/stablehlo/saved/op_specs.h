// The VHLO ops that a saved module may use.
#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_OP_SPECS_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_OP_SPECS_H_

#include <vector>

#include "runtime/stablehlo/saved/module.h"

namespace troupe::saved {

struct OpSpec {
  // In alphabetical order, which is how the bytecode saves them.
  std::vector<absl::string_view> attrs;
  // Whether all its results have the shape of its last operand.
  bool keeps_shape = false;
};

// Gives null for an op that is not supported. Among those are the ops that
// reach other devices or the host.
const OpSpec* FindOpSpec(const Op& op);
const OpSpec* FindOpSpec(absl::string_view vhlo_name);

absl::Status UnsupportedOp(const Op& op);

// An op's name without its version, as in "add" for "add_v1".
inline absl::string_view Unversioned(absl::string_view name) {
  return name.substr(0, name.rfind("_v"));
}

// A name from the module, made short and printable for a message.
std::string Printable(absl::string_view name);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_OP_SPECS_H_
