#ifndef TROUPE_RUNTIME_DATA_BATCH_ROW_ORDER_H_
#define TROUPE_RUNTIME_DATA_BATCH_ROW_ORDER_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"

namespace troupe {

// Which rows make each step's batch. That depends only on the step, so a job's
// place in its data is one number, and any replica can find its own share. An
// epoch has each row once, and its last batch may be short. Checkpoints rely on
// the order, so a change needs a new version of their format.
//
// A plain shuffle is a new permutation of all the rows for each epoch. A
// shuffle by blocks is for data that is read in pieces and does not fit in
// memory:
//
// - The rows are cut into stretches of `stretch_pieces` pieces, and the
//   stretches are permuted and taken in groups of about `ways`.
// - A window has the next piece of each stretch of a group, and its rows are
//   permuted. All windows, end to end and turned to a random start, make the
//   epoch's stream.
// - A batch is cut into `lanes`, each of which has its own part of the stream.
//
// So a batch mixes rows from lanes * ways places, while a replica needs only
// the windows of the lanes that its share has.
class RowOrder {
 public:
  static absl::StatusOr<RowOrder> Create(const pb::RowOrder& settings);

  // Whether the step's batch has the places [first, first + count).
  bool HasRows(int64_t step, int64_t first, int64_t count) const;

  // The rows in those places, which it must have.
  std::vector<int64_t> Rows(int64_t step, int64_t first, int64_t count) const;

 private:
  explicit RowOrder(const pb::RowOrder& settings) : settings_(settings) {}

  int64_t PlaceInStream(int64_t batch, int64_t place) const;
  int64_t RowInStream(int64_t place, uint64_t key) const;

  pb::RowOrder settings_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_BATCH_ROW_ORDER_H_
