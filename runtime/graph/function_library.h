#ifndef TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_
#define TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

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
  mutable std::mutex mutex_;  // Guards `with_tensors_`.
  mutable std::map<int, Attributes> with_tensors_;
};

// Functions by name. Copies share the functions, which never change.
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
