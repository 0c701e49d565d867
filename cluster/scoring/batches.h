// How a scoring job's rows are cut into batches, and how those are handed out.
#ifndef TROUPE_CLUSTER_SCORING_BATCHES_H_
#define TROUPE_CLUSTER_SCORING_BATCHES_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/mutex.h"

namespace troupe {

// It depends on nothing else, so a row has the same neighbours in every run.
struct Batching {
  int64_t count() const { return rows / size + (rows % size != 0 ? 1 : 0); }
  int64_t RowsOf(int64_t batch) const {
    return std::min(size, rows - batch * size);
  }
  std::string RowsText(int64_t batch) const;  // "rows 33 to 64", from 1.

  int64_t rows = 0;
  int64_t size = 1;
};

struct BatchRange {
  int64_t size() const { return end - first; }

  int64_t first = 0;
  int64_t end = 0;
};

// Gives each batch to one of several takers. A taker gets consecutive batches
// for as long as it can, since files are cheapest read so. One that has none
// left takes half of the most that another has, so nobody waits for a slow one.
// Thread-safe.
class BatchQueue {
 public:
  // `ranges` are in order, and none is empty.
  BatchQueue(std::vector<BatchRange> ranges, int takers);

  // Nothing once all are given out. A sole taker gets them in order.
  std::optional<int64_t> Take(int taker);
  bool IsEmpty() const;

 private:
  mutable Mutex mutex_;
  // Those that nobody has begun, the last first.
  std::vector<BatchRange> untouched_ ABSL_GUARDED_BY(mutex_);
  std::vector<BatchRange> held_ ABSL_GUARDED_BY(mutex_);  // By taker.
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_BATCHES_H_
