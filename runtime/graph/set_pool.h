#ifndef TROUPE_RUNTIME_GRAPH_SET_POOL_H_
#define TROUPE_RUNTIME_GRAPH_SET_POOL_H_

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"

namespace troupe {

// Sets of numbers, each kept once and known by a number of its own. It suits an
// analysis in which most nodes have the same set as their neighbours.
class SetPool {
 public:
  static constexpr int kEmpty = 0;

  SetPool() { Find({}); }

  int Of(int member) { return Find({member}); }
  int Union(int a, int b) { return Combine(a, b, /*unites=*/true); }
  int Intersection(int a, int b) { return Combine(a, b, /*unites=*/false); }
  size_t SizeOf(int set) const { return sets_[set]->size(); }

 private:
  int Find(std::vector<int> members) {
    const auto [entry, is_new] =
        numbers_.try_emplace(std::move(members), sets_.size());
    if (is_new) sets_.push_back(&entry->first);
    return entry->second;
  }

  int Combine(int a, int b, bool unites) {
    if (a == b) return a;
    const auto [entry, is_new] =
        combined_.try_emplace({std::minmax(a, b), unites});
    if (!is_new) return entry->second;
    std::vector<int> members;
    if (unites) {
      std::ranges::set_union(*sets_[a], *sets_[b], std::back_inserter(members));
    } else {
      std::ranges::set_intersection(*sets_[a], *sets_[b],
                                    std::back_inserter(members));
    }
    return entry->second = Find(std::move(members));
  }

  absl::node_hash_map<std::vector<int>, int> numbers_;
  std::vector<const std::vector<int>*> sets_;
  absl::flat_hash_map<std::pair<std::pair<int, int>, bool>, int> combined_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_SET_POOL_H_
