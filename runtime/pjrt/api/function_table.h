#ifndef TROUPE_RUNTIME_PJRT_API_FUNCTION_TABLE_H_
#define TROUPE_RUNTIME_PJRT_API_FUNCTION_TABLE_H_

#include <pjrt_c_api.h>

#include <cstddef>
#include <functional>
#include <string>

#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"

// Declares the arguments of a plug-in's function, zeroed but for their size.
#define TROUPE_PJRT_ARGS(function, name) \
  function##_Args name = {.struct_size = function##_Args_STRUCT_SIZE}

// Whether a plug-in's table is long enough to have a function, and has it.
#define TROUPE_PJRT_HAS(table, function)                           \
  ((table)->struct_size >= PJRT_STRUCT_SIZE(PJRT_Api, function) && \
   (table)->function != nullptr)

namespace troupe {

// The functions of a loaded plug-in. Thread-safe, and cheap to copy.
class FunctionTable {
 public:
  // Loads and initialises the plug-in, whose table must have every function
  // that Troupe calls without asking TROUPE_PJRT_HAS.
  static absl::StatusOr<FunctionTable> Load(const std::string& path);

  const PJRT_Api* operator->() const { return api_; }

  bool DrivesGpus() const;

  // Frees `error`, which may be null.
  absl::Status Check(PJRT_Error* error) const;

  // Waits for an event, and frees it. With `stop` the wait may end early, so
  // that is only for work that touches none of the caller's memory.
  absl::Status Await(PJRT_Event* event, const StopSignal* stop = nullptr) const;

  // Calls `done` with the outcome of an event, on any thread.
  absl::Status WhenReady(PJRT_Event* event,
                         std::function<void(absl::Status)> done) const;
  void Free(PJRT_Event* event) const;

 private:
  explicit FunctionTable(const PJRT_Api* api) : api_(api) {}

  const PJRT_Api* api_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_API_FUNCTION_TABLE_H_
