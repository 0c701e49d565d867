#include "partition/rewrite/support.h"

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "partition/rewrite/calls.h"
#include "partition/rewrite/repeat_steps.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/ops/left_out.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {
namespace {

// The executor takes these on trust.
bool IsSetByLaterPasses(const std::string& attr) {
  return attr == kFramePathAttr || attr == kMemoizeAttr ||
         attr == kStableInputAttr || attr == kSelfPacedAttr;
}

}  // namespace

void SupportCheck::Add(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (const absl::Status refusal = RefusalOf(*node); !refusal.ok()) {
      refusal_.Update(refusal);
    } else if (node->schema == nullptr || (node->role == NodeRole::kOrdinary &&
                                           !kernels_.Contains(node->op))) {
      missing_ops_.try_emplace(node->op, node->name);
    } else if (AddAttributes(*node) && check_node_) {
      if (const absl::Status check = check_node_(*node); !check.ok())
        refused_nodes_.try_emplace({node->op, std::string(check.message())},
                                   node->name);
    }
  }
}

bool SupportCheck::AddAttributes(const Node& node) {
  bool all_known = true;
  for (const auto& [name, value] : node.attrs.entries()) {
    if (name.starts_with('_') && !IsSetByLaterPasses(name)) continue;
    const bool unknown = node.schema->FindAttr(name) == nullptr;
    if (!unknown && value.kind != AttrKind::kOpaque &&
        value.kind != AttrKind::kPlaceholder)
      continue;
    const std::string what =
        unknown ? "attribute '"
                : absl::StrCat("a ", DTypeName(node.attrs.Type("dtype")),
                               " value in attribute '");
    refused_attrs_.try_emplace(absl::StrCat(what, name, "' of ", node.op),
                               node.name);
    all_known = false;
  }
  return all_known;
}

absl::Status SupportCheck::status() const {
  std::vector<std::string> lacks;
  std::map<std::string, std::string> reasons;  // By family.
  for (const auto& [op, node] : missing_ops_) {
    lacks.push_back(absl::StrCat("op ", op, " (node '", node, "')"));
    if (const std::optional<LeftOutFamily> family = FamilyLeavingOut(op))
      reasons[family->name] = family->reason;
  }
  for (const auto& [attr, node] : refused_attrs_)
    lacks.push_back(absl::StrCat(attr, " (node '", node, "')"));
  for (const auto& [refused, node] : refused_nodes_) {
    lacks.push_back(absl::StrCat("this use of ", refused.first, " (node '",
                                 node, "': ", refused.second, ")"));
  }
  if (lacks.empty()) return refusal_;
  std::string message = absl::StrCat(
      "Troupe does not support ", absl::StrJoin(lacks, ", "),
      "; feed the outputs of such nodes, or export the model without them");
  for (const auto& [family, reason] : reasons) {
    absl::StrAppend(&message, ". Troupe leaves out ", family, ". ",
                    absl::StripSuffix(reason, "."));
  }
  return Unimplemented(message);
}

}  // namespace troupe
