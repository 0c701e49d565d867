#ifndef TROUPE_RUNTIME_EXECUTOR_SEQUENCE_H_
#define TROUPE_RUNTIME_EXECUTOR_SEQUENCE_H_

#include <memory>
#include <string>

#include "runtime/executor/program.h"

namespace troupe {

// The fast path, for a graph in which nothing waits or branches: a flat array
// of kernels that a plain loop runs.
absl::StatusOr<std::unique_ptr<Routine>> BindSequence(const Graph& graph,
                                                      const std::string& scope,
                                                      FunctionSource& source);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_SEQUENCE_H_
