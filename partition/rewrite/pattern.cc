#include "partition/rewrite/pattern.h"

#include "absl/strings/strip.h"

namespace troupe {
namespace {

// Takes one node's pattern from the front of `rest`, as far as it matches.
bool ConsumePattern(const Node& node, absl::string_view& rest) {
  const absl::string_view op = rest.substr(0, rest.find_first_of("(,)"));
  if (op != "_" && op != node.op) return false;
  rest.remove_prefix(op.size());
  if (!absl::ConsumePrefix(&rest, "(")) return true;
  for (const Output& input : node.inputs) {
    if (!ConsumePattern(*input.node, rest)) return false;
    if (!absl::ConsumePrefix(&rest, ", "))
      return absl::ConsumePrefix(&rest, ")");
  }
  return false;
}

}  // namespace

bool Matches(const Node& node, absl::string_view pattern) {
  return ConsumePattern(node, pattern) && pattern.empty();
}

}  // namespace troupe
