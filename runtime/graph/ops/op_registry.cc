#include "runtime/graph/ops/op_registry.h"

#include <utility>

#include "absl/strings/str_split.h"

namespace troupe {
namespace {

constexpr char kOpTable[] =
#include "runtime/graph/op_table.inc"
    ;  // The build wraps op_table.txt in a string literal.

}  // namespace

absl::Status OpRegistry::Add(OpSchema schema) {
  const std::string name = schema.name;
  if (Find(name) != nullptr)
    return AlreadyExists("op ", name, " is already registered");
  schemas_.emplace(name, std::move(schema));
  return absl::OkStatus();
}

const OpSchema* OpRegistry::Find(const std::string& op) const {
  if (const auto found = schemas_.find(op); found != schemas_.end())
    return &found->second;
  return parent_ != nullptr ? parent_->Find(op) : nullptr;
}

std::vector<const OpSchema*> OpRegistry::All() const {
  std::vector<const OpSchema*> all;
  if (parent_ != nullptr) all = parent_->All();
  for (const auto& [name, schema] : schemas_) all.push_back(&schema);
  return all;
}

const OpRegistry& BuiltinOps() {
  static const OpRegistry* const kOps = [] {
    auto* ops = new OpRegistry;
    for (absl::string_view line :
         absl::StrSplit(kOpTable, '\n', absl::SkipEmpty())) {
      // A mistake in the table stops every test, so value() is safe.
      if (line[0] != '#')
        ops->Add(OpSchema::ParseBuiltin(line).value()).IgnoreError();
    }
    return ops;
  }();
  return *kOps;
}

const OpTraits& BuiltinTraits(const std::string& op) {
  const OpSchema* schema = BuiltinOps().Find(op);
  return schema != nullptr ? schema->traits : kNoTraits;
}

}  // namespace troupe
