// How the values of one protobuf field lie on the wire and in a tensor.
#ifndef TROUPE_RUNTIME_IO_PROTOS_FIELD_CODING_H_
#define TROUPE_RUNTIME_IO_PROTOS_FIELD_CODING_H_

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <string>

#include "runtime/core/tensor.h"
#include "runtime/io/protos/wire_fields.h"

namespace troupe {

class FieldCoding {
 public:
  // Fails unless tensors of `dtype` can hold the field's values. The descriptor
  // must outlive the result.
  static absl::StatusOr<FieldCoding> For(
      const google::protobuf::FieldDescriptor& field, DType dtype);

  int number() const { return field_->number(); }
  bool is_repeated() const { return field_->is_repeated(); }
  DType dtype() const { return dtype_; }

  // Visits the values in one occurrence of the field, which may be packed.
  // There are none if it has another type on the wire.
  absl::Status ForEachValue(const WireField& found, WireVisitor visit) const;

  // These set one element of a tensor of dtype().
  absl::Status Store(const WireField& value, Tensor& tensor, int64_t at) const;
  absl::Status StoreDefault(Tensor& tensor, int64_t at) const;

  // Appends the field to a message, with `count` elements from `first` on.
  void Append(const Tensor& tensor, int64_t first, int64_t count,
              std::string& message) const;

 private:
  FieldCoding(const google::protobuf::FieldDescriptor& field, DType dtype);

  void AppendValue(const Tensor& tensor, int64_t at, std::string& bytes) const;

  const google::protobuf::FieldDescriptor* field_;
  DType dtype_;
  WireType wire_type_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_FIELD_CODING_H_
