#ifndef TROUPE_CLUSTER_SCORING_RESULT_COLUMN_H_
#define TROUPE_CLUSTER_SCORING_RESULT_COLUMN_H_

#include <string>

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"

namespace troupe {

// One thing that a scoring job writes for each row: an output of the model, or
// something that is kept from the input.
struct ResultColumn {
  std::string name;
  DType dtype = DType::kInvalid;
  Shape row_shape;  // A guess, until a batch has been scored.
  // Its strings are a table's cells as they were typed, so some are numbers.
  bool holds_cells = false;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_RESULT_COLUMN_H_
