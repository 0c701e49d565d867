// Attributes and arguments across the C boundary, for graph operations and
// eager ops alike.
#ifndef TROUPE_CLIENT_C_ATTRIBUTES_H_
#define TROUPE_CLIENT_C_ATTRIBUTES_H_

#include <string>
#include <vector>

#include "client/c/status.h"
#include "runtime/graph/ops/op_schema.h"

namespace troupe::c {

// A list of ints, bools or types.
template <typename T>
AttrValue NumberList(AttrKind kind, const T* values, int count) {
  const absl::Span<const T> items = Array(values, count);
  return {.kind = kind, .is_list = true, .ints = {items.begin(), items.end()}};
}
AttrValue FloatList(const float* values, int count);
AttrValue StringList(const void* const* values, const size_t* lengths,
                     int count);
AttrValue ShapeList(const int64_t* const* dims, const int* ranks, int count);

// These copy the tensors.
absl::StatusOr<AttrValue> TensorAttr(const TF_Tensor* tensor);
absl::StatusOr<AttrValue> TensorList(TF_Tensor* const* tensors, int count);

// From a serialized AttrValue.
absl::StatusOr<AttrValue> ParseAttr(absl::string_view bytes);

// Sets the attribute if there is a value, and reports how that went.
void SetAttr(Attributes& attrs, const char* name,
             absl::StatusOr<AttrValue> value, TF_Status* status);

TF_AttrType AttrTypeToC(AttrKind kind);

inline bool IsList(const ArgSchema& arg) {
  return !arg.number_attr.empty() || !arg.type_list_attr.empty();
}

// Sets the attribute that gives the length of a list argument, if it is unset.
void InferListLength(const ArgSchema& arg, const std::vector<DType>& types,
                     Attributes& attrs);

// How many tensors the argument called `name` stands for.
absl::StatusOr<int> ArgumentLength(const std::vector<ArgSchema>& args,
                                   const char* name, const Attributes& attrs);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_ATTRIBUTES_H_
