#ifndef TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_
#define TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_

#include <map>
#include <memory>
#include <string>

#include "runtime/core/mutex.h"
#include "runtime/graph/ops/op_schema.h"

namespace troupe {
namespace pb {
class FunctionDef;
}  // namespace pb

struct Function {
  // Decodes the attributes of the definition's node `index`. Tensors are
  // decoded only once, and are shared by all copies of the body. Thread-safe.
  absl::StatusOr<Attributes> NodeAttributes(int index) const;

  OpSchema signature;
  std::shared_ptr<const pb::FunctionDef> definition;

 private:
  mutable Mutex mutex_;
  mutable std::map<int, Attributes> with_tensors_ ABSL_GUARDED_BY(mutex_);
};

// Functions by name. Copies share the functions, which never change. So each
// thread may change a copy of its own, or all may read one.
class FunctionLibrary {
 public:
  using Map = std::map<std::string, std::shared_ptr<const Function>>;

  // There is no moving, which would leave a library without a map.
  FunctionLibrary() = default;
  FunctionLibrary(const FunctionLibrary&) = default;
  FunctionLibrary& operator=(const FunctionLibrary&) = default;

  // Adding the same function again is fine; another under its name is not,
  // nor one named as an op.
  absl::Status Add(const pb::FunctionDef& definition);

  const Function* Find(const std::string& name) const;
  const Map& all() const { return *functions_; }

 private:
  // Shared until a copy changes, since each body of a function has a copy.
  std::shared_ptr<Map> functions_ = std::make_shared<Map>();
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_
