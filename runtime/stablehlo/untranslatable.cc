// What can be told of a node without knowing its inputs.
#include <map>
#include <string>

#include "runtime/core/variant.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/stablehlo/rule.h"
#include "runtime/stablehlo/translate.h"

namespace troupe::hlo {
namespace {

std::string WhyTypesDoNotSuit(const Node& node) {
  for (const auto* types : {&node.input_types, &node.output_types}) {
    for (const PortType& type : *types) {
      if (ElementText(type.dtype).empty() && !CanOwnObjects(type.dtype))
        return absl::StrCat("it works on ", DTypeName(type.dtype), " values");
    }
  }
  return "";
}

// Looks into the functions of loops and branches, each of them once.
class Inspector {
 public:
  explicit Inspector(const Functions& functions) : functions_(functions) {}

  struct Obstacle {
    std::string why;  // Empty if there is none.
    bool is_stateful = false;
  };

  Obstacle In(const Node& node) {
    const bool is_stateful = node.schema != nullptr && node.schema->is_stateful;
    if (node.attrs.Find(kOnHostAttr) != nullptr)
      return {node.attrs.String(kOnHostAttr), true};
    if (node.traits().forwards || node.role == NodeRole::kConst ||
        node.role == NodeRole::kArg || node.role == NodeRole::kRetval)
      return {};
    const Rule rule = FindRule(node);
    if (std::string why = WhyTypesDoNotSuit(node);
        !why.empty() && !rule.takes_any_type)
      return {why, is_stateful};
    if (!rule.translate) return {"its op has no translation", is_stateful};
    // A branch that only computes may be one that is seldom taken.
    Obstacle obstacle;
    bool has_clear_branch = false;
    for (const auto& [name, value] : node.attrs.entries()) {
      for (const FunctionRef& function : value.functions) {
        const Obstacle found = In(function.name);
        has_clear_branch |= found.why.empty();
        if (!found.why.empty() && !obstacle.is_stateful) obstacle = found;
      }
    }
    return has_clear_branch && !obstacle.is_stateful &&
                   node.traits().calls != Calls::kWhile
               ? Obstacle()
               : obstacle;
  }

 private:
  Obstacle In(const std::string& function) {
    constexpr size_t kMostFunctions = 256;
    const auto body = functions_.find(function);
    const auto [known, is_new] = obstacles_.try_emplace(function);
    if (!is_new || body == functions_.end()) return known->second;
    if (obstacles_.size() > kMostFunctions)
      return {"it has too many loops and branches within it", true};
    for (const auto& node : body->second.nodes()) {
      const Obstacle found = In(*node);
      if (!found.why.empty() && !known->second.is_stateful)
        known->second = {absl::StrCat(node->Describe(), ": ", found.why),
                         found.is_stateful};
    }
    return known->second;
  }

  const Functions& functions_;
  std::map<std::string, Obstacle> obstacles_;
};

}  // namespace

std::string WhyUntranslatable(const Node& node, const Functions& functions) {
  if (node.traits().runs_module) return "";
  return Inspector(functions).In(node).why;
}

}  // namespace troupe::hlo
