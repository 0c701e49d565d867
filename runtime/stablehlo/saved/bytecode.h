#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_BYTECODE_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_BYTECODE_H_

#include "runtime/stablehlo/saved/module.h"

namespace troupe::saved {

// Reads a StableHLO portable artifact, which is MLIR bytecode of the VHLO
// dialect. The bytes may be anything. An op that is unknown is kept without its
// attributes, since it may lie in a branch for another platform.
absl::StatusOr<Module> ReadModule(absl::string_view bytes);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_BYTECODE_H_
