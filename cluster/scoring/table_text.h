// Results as the lines of a CSV or TSV file. Numbers read back exactly, and a
// spreadsheet takes no text for a formula.
#ifndef TROUPE_CLUSTER_SCORING_TABLE_TEXT_H_
#define TROUPE_CLUSTER_SCORING_TABLE_TEXT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cluster/scoring/result_column.h"
#include "runtime/core/tensor.h"

namespace troupe {

// A column with several elements in each row becomes one for each, as in "p_0"
// and "p_1". Two of one name, or a type that has no text, are an error.
absl::StatusOr<std::string> HeaderLine(absl::Span<const ResultColumn> columns,
                                       char separator);

// A line for each row. `batch` has a tensor for each of `columns`, which
// HeaderLine has accepted.
absl::StatusOr<std::string> LinesOfBatch(absl::Span<const ResultColumn> columns,
                                         std::vector<Tensor> batch,
                                         char separator);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_TABLE_TEXT_H_
