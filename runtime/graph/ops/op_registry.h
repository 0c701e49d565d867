#ifndef TROUPE_RUNTIME_GRAPH_OPS_OP_REGISTRY_H_
#define TROUPE_RUNTIME_GRAPH_OPS_OP_REGISTRY_H_

#include <map>
#include <string>
#include <vector>

#include "runtime/graph/ops/op_schema.h"

namespace troupe {

// Op schemas by name. It is filled once, and then any thread may read it.
class OpRegistry {
 public:
  // Ops that are not found here are sought in `parent`, which must outlive
  // this.
  explicit OpRegistry(const OpRegistry* parent = nullptr) : parent_(parent) {}

  // ALREADY_EXISTS if the name is taken, here or in the parent.
  absl::Status Add(OpSchema schema);

  const OpSchema* Find(const std::string& op) const;
  // The parent's first, each by name.
  std::vector<const OpSchema*> All() const;

 private:
  const OpRegistry* parent_;
  std::map<std::string, OpSchema> schemas_;
};

// The ops of op_table.txt.
const OpRegistry& BuiltinOps();

// For a node that is not in a Graph. Any other op has no traits.
const OpTraits& BuiltinTraits(const std::string& op);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_OPS_OP_REGISTRY_H_
