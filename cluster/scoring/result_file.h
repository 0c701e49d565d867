// The file that a scoring job leaves, in the format that its suffix names.
#ifndef TROUPE_CLUSTER_SCORING_RESULT_FILE_H_
#define TROUPE_CLUSTER_SCORING_RESULT_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cluster/scoring/partial_results.h"
#include "cluster/scoring/result_column.h"
#include "runtime/core/cancellation.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Whether a file of that name can hold such columns. Nothing is written.
absl::Status CheckResultFormat(const std::string& path,
                               absl::Span<const ResultColumn> columns);

// Replaces the file at once, or else leaves it as it was. Its bytes depend only
// on the rows, of which `results` must have all.
absl::Status WriteResultFile(const std::string& path,
                             const PartialResults& results,
                             const StopSignal& stop,
                             const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_RESULT_FILE_H_
