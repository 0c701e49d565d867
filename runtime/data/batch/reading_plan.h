#ifndef TROUPE_RUNTIME_DATA_BATCH_READING_PLAN_H_
#define TROUPE_RUNTIME_DATA_BATCH_READING_PLAN_H_

#include <vector>

#include "absl/types/span.h"
#include "proto/data.pb.h"
#include "runtime/data/source/input_data.h"

namespace troupe {

// How workers are to read the inputs of a step.
struct ReadingPlan {
  struct Place {
    int source = 0;
    int field = 0;
  };

  // Inputs from the same files become fields of one source. All have one order:
  // `order`, which is made a shuffle by blocks if the data needs that. The
  // inputs have equal numbers of rows.
  static ReadingPlan For(absl::Span<const InputData> inputs,
                         pb::RowOrder order);

  std::vector<pb::Source> sources;
  std::vector<Place> places;  // For each input.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_BATCH_READING_PLAN_H_
