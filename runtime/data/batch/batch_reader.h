#ifndef TROUPE_RUNTIME_DATA_BATCH_BATCH_READER_H_
#define TROUPE_RUNTIME_DATA_BATCH_BATCH_READER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/data/source/row_source.h"

namespace troupe {

// One device's reader of one source's batches, for all the nodes that take a
// field or a share of them. Thread-safe.
class BatchReader {
 public:
  // `description` is a serialized pb::Source from a ReadingPlan.
  static absl::StatusOr<std::unique_ptr<BatchReader>> Open(
      const std::string& description, const SourceTools& tools,
      const StopSignal& stop);

  virtual ~BatchReader() = default;

  // The rows [first, first + count) of a step's batch, of one field. It is
  // OUT_OF_RANGE if the batch lacks them, as an epoch's last may.
  virtual absl::StatusOr<Tensor> Read(int64_t step, int64_t first,
                                      int64_t count, int64_t field,
                                      const StopSignal& stop) = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_BATCH_BATCH_READER_H_
