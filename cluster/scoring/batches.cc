#include "cluster/scoring/batches.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace troupe {

std::string Batching::RowsText(int64_t batch) const {
  const int64_t before = batch * size;
  return RowsOf(batch) == 1 ? absl::StrCat("row ", before + 1)
                            : absl::StrCat("rows ", before + 1, " to ",
                                           before + RowsOf(batch));
}

BatchQueue::BatchQueue(std::vector<BatchRange> ranges, int takers)
    : untouched_(std::move(ranges)), held_(takers) {
  std::ranges::reverse(untouched_);
}

std::optional<int64_t> BatchQueue::Take(int taker) {
  const LockGuard lock(mutex_);
  BatchRange& own = held_[taker];
  if (own.size() == 0 && !untouched_.empty()) {
    own = untouched_.back();
    untouched_.pop_back();
  } else if (own.size() == 0) {
    BatchRange& most = *std::ranges::max_element(held_, {}, &BatchRange::size);
    if (most.size() == 0) return std::nullopt;
    own = {most.first + most.size() / 2, most.end};
    most.end = own.first;
  }
  return own.first++;
}

bool BatchQueue::IsEmpty() const {
  const LockGuard lock(mutex_);
  return untouched_.empty() &&
         std::ranges::max(held_, {}, &BatchRange::size).size() == 0;
}

}  // namespace troupe
