#ifndef TROUPE_RUNTIME_DATA_PARQUET_LOAD_ARROW_H_
#define TROUPE_RUNTIME_DATA_PARQUET_LOAD_ARROW_H_

#include "absl/status/statusor.h"
#include "runtime/data/parquet/arrow_module.h"

namespace troupe {

// Loads pyarrow's C++ libraries and Troupe's module for them, which then stay
// loaded, so that later calls are quick. FAILED_PRECONDITION says what to
// install. Thread-safe.
absl::StatusOr<const ArrowModule*> LoadArrow();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_LOAD_ARROW_H_
