#include "partition/distribute/shard/effects.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "partition/place/place.h"

namespace troupe {

// TensorFlow numbers a scope that is entered again.
bool IsInScope(const Node& node, absl::string_view scope) {
  if (!absl::StrContains(node.name, scope)) return false;
  std::vector<absl::string_view> scopes = absl::StrSplit(node.name, '/');
  scopes.pop_back();
  return std::ranges::any_of(scopes, [&](absl::string_view each) {
    return absl::ConsumePrefix(&each, scope) &&
           each.find_first_not_of("_0123456789") == absl::string_view::npos;
  });
}

bool IsGradientMark(const Node& node) {
  return node.IsIdentity() && !node.traits().stops_gradient &&
         IsInScope(node, "troupe_all_reduce");
}

bool WritesVariable(const Node& node) {
  const Writes writes = node.traits().writes;
  return writes != Writes::kNothing && writes != Writes::kEntries;
}

bool AppliesGradient(const Node& node) {
  return node.traits().writes == Writes::kGradient;
}

bool ChangesResource(const Node& node) {
  return node.role == NodeRole::kOrdinary && !node.traits().forwards &&
         node.traits().reads == Reads::kNothing &&
         std::ranges::any_of(node.input_types, CarriesHandle);
}

bool IsStatefulRandom(const Node& node) {
  return node.traits().random && node.schema->is_stateful;
}

bool DrawsRandom(const Node& node) { return node.traits().random; }

std::optional<int> SeedInput(const Node& node) {
  if (!DrawsRandom(node) || IsStatefulRandom(node)) return std::nullopt;
  const std::optional<int> seed = node.InputNamed("seed");
  return seed ? seed : node.InputNamed("key");
}

}  // namespace troupe
