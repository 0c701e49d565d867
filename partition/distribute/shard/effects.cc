#include "partition/distribute/shard/effects.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "partition/place/place.h"

namespace troupe {

// TensorFlow numbers a scope that is entered again.
bool IsGradientMark(const Node& node) {
  constexpr absl::string_view kMarkScope = "troupe_all_reduce";
  if (node.op != "Identity" || !absl::StrContains(node.name, kMarkScope))
    return false;
  std::vector<absl::string_view> scopes = absl::StrSplit(node.name, '/');
  scopes.pop_back();
  return std::ranges::any_of(scopes, [&](absl::string_view scope) {
    return absl::ConsumePrefix(&scope, kMarkScope) &&
           scope.find_first_not_of("_0123456789") == absl::string_view::npos;
  });
}

bool WritesVariable(const Node& node) {
  return !node.input_types.empty() && CarriesHandle(node.input_types[0]) &&
         !node.op.starts_with("TensorArray") &&
         (absl::StrContains(node.op, "Assign") ||
          absl::StrContains(node.op, "Apply") ||
          absl::StrContains(node.op, "Scatter"));
}

bool AppliesGradient(const Node& node) {
  return WritesVariable(node) && absl::StrContains(node.op, "Apply");
}

bool ChangesResource(const Node& node) {
  constexpr const char* kReaders[] = {
      "DisableCopyOnRead", "Identity",        "IsVariableInitialized",
      "LookupTableExport", "LookupTableFind", "LookupTableSize",
      "ReadVariableOp",    "ResourceGather",  "VarIsInitializedOp",
      "VariableShape"};
  return node.role == NodeRole::kOrdinary &&
         std::ranges::any_of(node.input_types, CarriesHandle) &&
         std::ranges::none_of(kReaders, [&](const char* reader) {
           return node.op.starts_with(reader);
         });
}

bool IsStatefulRandom(const Node& node) {
  return node.schema != nullptr && node.schema->is_stateful &&
         node.schema->FindAttr("seed2") != nullptr;
}

bool DrawsRandom(const Node& node) {
  return IsStatefulRandom(node) || SeedInput(node).has_value();
}

std::optional<int> SeedInput(const Node& node) {
  if (!node.op.starts_with("Stateless")) return std::nullopt;
  const std::optional<int> seed = InputNamed(node, "seed");
  return seed ? seed : InputNamed(node, "key");
}

std::optional<int> InputNamed(const Node& node, absl::string_view name) {
  if (node.schema == nullptr) return std::nullopt;
  int index = 0;
  for (const ArgSchema& argument : node.schema->inputs) {
    if (argument.name == name) return index;
    index += argument.Length(node.attrs);
  }
  return std::nullopt;
}

}  // namespace troupe
