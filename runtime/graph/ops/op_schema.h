#ifndef TROUPE_RUNTIME_GRAPH_OPS_OP_SCHEMA_H_
#define TROUPE_RUNTIME_GRAPH_OPS_OP_SCHEMA_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/core/attributes.h"
#include "runtime/core/status.h"
#include "runtime/graph/ops/op_traits.h"

namespace troupe {

// What flows along an edge. The output of an unknown op has kInvalid.
struct PortType {
  bool operator==(const PortType&) const = default;

  DType dtype = DType::kInvalid;
  bool is_ref = false;  // A reference variable itself, and not its value.
};

// One named input or output: a tensor, or a list of them.
struct ArgSchema {
  // How many tensors it stands for on a node with completed attributes.
  int Length(const Attributes& attrs) const;

  std::string name;
  DType dtype = DType::kInvalid;  // Exactly one of these three is set.
  std::string type_attr;
  std::string type_list_attr;
  std::string number_attr;  // If set, a list of this many tensors of one type.
  bool is_ref = false;
};

struct AttrSchema {
  std::string name;
  AttrKind kind = AttrKind::kNone;
  bool is_list = false;
  std::optional<int64_t> minimum;  // Of an int, or of a list's length.
  std::optional<AttrValue> default_value;
};

// The signature of an op or a function.
struct OpSchema {
  // The most inputs or outputs that a node may have.
  static constexpr int kMaxPorts = 1 << 20;

  // Reads a custom op's signature, in the notation of docs/ops.md. Most traits
  // are refused, since they let passes put built-in kernels in an op's place.
  static absl::StatusOr<OpSchema> Parse(absl::string_view signature);
  // Reads a line of op_table.txt, which may have any trait.
  static absl::StatusOr<OpSchema> ParseBuiltin(absl::string_view signature);

  const AttrSchema* FindAttr(absl::string_view attr_name) const;

  // Restores defaults, and checks that each declared attribute is there and of
  // the right kind.
  absl::Status CompleteAttributes(Attributes& attrs) const;

  std::string name;
  std::vector<ArgSchema> inputs;
  std::vector<ArgSchema> outputs;
  std::vector<AttrSchema> attrs;
  bool is_stateful = false;
  OpTraits traits;
};

// The type of each tensor that `args` stand for, given completed attributes.
std::vector<PortType> PortTypes(const std::vector<ArgSchema>& args,
                                const Attributes& attrs);

// Kinds as signatures spell them: "int", "list(type)".
std::string AttrTypeName(AttrKind kind, bool is_list);
absl::Status ParseAttrType(absl::string_view text, AttrSchema& attr);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_OPS_OP_SCHEMA_H_
