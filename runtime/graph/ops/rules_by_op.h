#ifndef TROUPE_RUNTIME_GRAPH_OPS_RULES_BY_OP_H_
#define TROUPE_RUNTIME_GRAPH_OPS_RULES_BY_OP_H_

#include <initializer_list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"

namespace troupe {

// What one pass does with each op, where that is code or data of the pass's own
// and no property of the op; for those, see op_traits.h. It is filled once, and
// then any thread may read it.
template <typename Rule>
class RulesByOp {
 public:
  RulesByOp() = default;
  RulesByOp(std::initializer_list<std::pair<absl::string_view, Rule>> rules) {
    for (const auto& [ops, rule] : rules) Add(ops, rule);
  }

  // `ops` is a literal of names with spaces between them.
  void Add(absl::string_view ops, Rule rule) {
    for (absl::string_view op : absl::StrSplit(ops, ' ')) rules_[op] = rule;
  }

  // `Rule()`, such as a null pointer, if the op has none.
  Rule Find(absl::string_view op) const {
    const auto found = rules_.find(op);
    return found != rules_.end() ? found->second : Rule();
  }

 private:
  absl::flat_hash_map<absl::string_view, Rule> rules_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_OPS_RULES_BY_OP_H_
