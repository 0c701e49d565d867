#ifndef TROUPE_RUNTIME_IO_UNICODE_LOAD_ICU_H_
#define TROUPE_RUNTIME_IO_UNICODE_LOAD_ICU_H_

#include "absl/status/statusor.h"
#include "runtime/io/unicode/icu_module.h"

namespace troupe {

// Loads the module, unless the process has it. If it or ICU is absent, that is
// FAILED_PRECONDITION with what to install. Thread-safe.
absl::StatusOr<const IcuModule*> LoadIcu();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_UNICODE_LOAD_ICU_H_
