#ifndef TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_
#define TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_

#include <map>
#include <memory>
#include <string>

#include "runtime/graph/op_schema.h"

namespace troupe {
namespace pb {
class FunctionDef;
}  // namespace pb

struct Function {
  OpSchema signature;
  std::shared_ptr<const pb::FunctionDef> definition;
};

// Functions by name. Copies share the functions, which never change.
class FunctionLibrary {
 public:
  using Map = std::map<std::string, std::shared_ptr<const Function>>;

  // Adding the same function again is fine; another under its name is not,
  // nor one named as an op.
  absl::Status Add(const pb::FunctionDef& definition);

  const Function* Find(const std::string& name) const;
  const Map& all() const { return functions_; }

 private:
  Map functions_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_FUNCTION_LIBRARY_H_
