// Reading the attributes of a graph's operations.
#include <algorithm>

#include "absl/functional/function_ref.h"
#include "client/c/attributes.h"
#include "client/c/graph.h"
#include "client/c/tensor.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe::c {
namespace {

Attributes AttributesOf(const TF_Operation* oper) {
  const LockGuard lock(oper->owner->mutex);
  return oper->node->attrs;
}

// Calls `read` on the attribute, and reports what it returns.
void ReadAny(const TF_Operation* oper, const char* name, TF_Status* status,
             absl::FunctionRef<absl::Status(const AttrValue&)> read) {
  const Attributes attrs = AttributesOf(oper);
  const AttrValue* value = attrs.Find(name);
  Report(value != nullptr ? read(*value)
                          : InvalidArgument(oper->node->Describe(),
                                            " has no attribute '", name, "'"),
         status);
}

// Reads an attribute of one kind into room for `capacity` values.
struct Reader {
  static constexpr bool kOne = false;
  static constexpr bool kList = true;

  // Calls `read(value, index)` for each value that fits.
  void ForEach(
      absl::FunctionRef<absl::Status(const AttrValue&, int)> read) const {
    ReadAny(oper, name, status, [&](const AttrValue& value) -> absl::Status {
      if (value.is_list != is_list ||
          (value.kind != kind && value.size() > 0) ||
          (!is_list && value.size() == 0)) {
        return InvalidArgument("attribute '", name, "' of ",
                               oper->node->Describe(), " is ",
                               AttrTypeName(value.kind, value.is_list),
                               ", not ", AttrTypeName(kind, is_list));
      }
      for (int i = 0; i < std::min(capacity, Count(value)); ++i)
        TROUPE_RETURN_IF_ERROR(read(value, i));
      return absl::OkStatus();
    });
  }

  template <typename T>
  void Numbers(T* numbers) const {
    ForEach([&](const AttrValue& value, int i) {
      if constexpr (std::is_same_v<T, float>) {
        numbers[i] = value.floats[i];
      } else {
        numbers[i] = static_cast<T>(value.ints[i]);
      }
      return absl::OkStatus();
    });
  }

  void Tensors(TF_Tensor** tensors) const {
    std::fill_n(tensors, capacity, nullptr);
    ForEach([&](const AttrValue& value, int i) -> absl::Status {
      TROUPE_ASSIGN_OR_RETURN(tensors[i], ToC(value.tensors[i]));
      return absl::OkStatus();
    });
  }

  const TF_Operation* oper;
  const char* name;
  TF_Status* status;
  AttrKind kind;
  bool is_list = kOne;
  int capacity = 1;
};

absl::Status SerializeShape(const PartialShape& shape, TF_Buffer* buffer) {
  pb::TensorShapeProto proto;
  EncodeShape(shape, proto);
  return Serialize(proto, buffer);
}

absl::Status StorageTooSmall(const char* name) {
  return InvalidArgument("the storage is too small for attribute '", name,
                         "'; TF_OperationGetAttrMetadata gives its total_size");
}

TF_AttrMetadata MetadataOf(const AttrValue& value) {
  TF_AttrMetadata metadata = {value.is_list, value.is_list ? Count(value) : -1,
                              AttrTypeToC(value.kind), -1};
  if (pb::AttrValue proto; value.kind == AttrKind::kOpaque &&
                           proto.ParseFromString(value.strings[0]) &&
                           proto.value_case() == pb::AttrValue::kPlaceholder)
    metadata.type = TF_ATTR_PLACEHOLDER;
  if (value.size() == 0 ||
      (value.kind != AttrKind::kString && value.kind != AttrKind::kShape))
    return metadata;
  metadata.total_size = 0;
  for (const std::string& text : value.strings)
    metadata.total_size += std::ssize(text);
  for (const PartialShape& shape : value.shapes)
    metadata.total_size += value.is_list ? Count(shape.dims()) : shape.rank();
  return metadata;
}

}  // namespace

extern "C" {

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper,
                                            const char* name,
                                            TF_Status* status) {
  TF_AttrMetadata metadata = {};
  ReadAny(oper, name, status, [&](const AttrValue& value) {
    metadata = MetadataOf(value);
    return absl::OkStatus();
  });
  return metadata;
}

int TF_OperationGetNumAttrs(TF_Operation* oper) {
  return Count(AttributesOf(oper).entries());
}

int TF_OperationGetAttrNameLength(TF_Operation* oper, int index) {
  const Attributes attrs = AttributesOf(oper);
  return index >= 0 && index < Count(attrs.entries())
             ? Count(attrs.entries()[index].first)
             : -1;
}

void TF_OperationGetAttrName(TF_Operation* oper, int index, char* name,
                             TF_Status* status) {
  const Attributes attrs = AttributesOf(oper);
  const bool exists = index >= 0 && index < Count(attrs.entries());
  if (exists) std::ranges::copy(attrs.entries()[index].first, name);
  Report(exists ? absl::OkStatus()
                : OutOfRange(oper->node->Describe(),
                             " has no attribute number ", index),
         status);
}

void TF_OperationGetAttrString(TF_Operation* oper, const char* name,
                               void* value, size_t capacity,
                               TF_Status* status) {
  Reader{oper, name, status, AttrKind::kString}.ForEach(
      [&](const AttrValue& attr, int i) {
        attr.strings[i].copy(static_cast<char*>(value), capacity);
        return absl::OkStatus();
      });
}

void TF_OperationGetAttrStringList(TF_Operation* oper, const char* name,
                                   void** values, size_t* lengths, int capacity,
                                   void* storage, size_t storage_size,
                                   TF_Status* status) {
  size_t used = 0;
  Reader{oper, name, status, AttrKind::kString, Reader::kList, capacity}
      .ForEach([&](const AttrValue& attr, int i) {
        char* start = static_cast<char*>(storage) + used;
        values[i] = start;
        lengths[i] = attr.strings[i].size();
        if (lengths[i] > storage_size - used) return StorageTooSmall(name);
        used += attr.strings[i].copy(start, lengths[i]);
        return absl::OkStatus();
      });
}

void TF_OperationGetAttrInt(TF_Operation* oper, const char* name,
                            int64_t* value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kInt}.Numbers(value);
}

void TF_OperationGetAttrIntList(TF_Operation* oper, const char* name,
                                int64_t* values, int capacity,
                                TF_Status* status) {
  Reader{oper, name, status, AttrKind::kInt, Reader::kList, capacity}.Numbers(
      values);
}

void TF_OperationGetAttrFloat(TF_Operation* oper, const char* name,
                              float* value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kFloat}.Numbers(value);
}

void TF_OperationGetAttrFloatList(TF_Operation* oper, const char* name,
                                  float* values, int capacity,
                                  TF_Status* status) {
  Reader{oper, name, status, AttrKind::kFloat, Reader::kList, capacity}.Numbers(
      values);
}

void TF_OperationGetAttrBool(TF_Operation* oper, const char* name,
                             unsigned char* value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kBool}.Numbers(value);
}

void TF_OperationGetAttrBoolList(TF_Operation* oper, const char* name,
                                 unsigned char* values, int capacity,
                                 TF_Status* status) {
  Reader{oper, name, status, AttrKind::kBool, Reader::kList, capacity}.Numbers(
      values);
}

void TF_OperationGetAttrType(TF_Operation* oper, const char* name,
                             TF_DataType* value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kType}.Numbers(value);
}

void TF_OperationGetAttrTypeList(TF_Operation* oper, const char* name,
                                 TF_DataType* values, int capacity,
                                 TF_Status* status) {
  Reader{oper, name, status, AttrKind::kType, Reader::kList, capacity}.Numbers(
      values);
}

void TF_OperationGetAttrShape(TF_Operation* oper, const char* name,
                              int64_t* dims, int capacity, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kShape}.ForEach(
      [&](const AttrValue& attr, int i) {
        CopyOut(attr.shapes[i].dims(), dims, capacity);
        return absl::OkStatus();
      });
}

void TF_OperationGetAttrShapeList(TF_Operation* oper, const char* name,
                                  int64_t** dims, int* num_dims, int capacity,
                                  int64_t* storage, int storage_size,
                                  TF_Status* status) {
  int used = 0;
  Reader{oper, name, status, AttrKind::kShape, Reader::kList, capacity}.ForEach(
      [&](const AttrValue& attr, int i) {
        dims[i] = storage + used;
        num_dims[i] = attr.shapes[i].rank();
        used += CopyOut(attr.shapes[i].dims(), dims[i], storage_size - used);
        return used <= storage_size ? absl::OkStatus() : StorageTooSmall(name);
      });
}

void TF_OperationGetAttrTensor(TF_Operation* oper, const char* name,
                               TF_Tensor** value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kTensor}.Tensors(value);
}

void TF_OperationGetAttrTensorList(TF_Operation* oper, const char* name,
                                   TF_Tensor** values, int capacity,
                                   TF_Status* status) {
  Reader{oper, name, status, AttrKind::kTensor, Reader::kList, capacity}
      .Tensors(values);
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation* oper, const char* name,
                                         TF_Buffer* value, TF_Status* status) {
  Reader{oper, name, status, AttrKind::kShape}.ForEach(
      [&](const AttrValue& attr, int i) {
        return SerializeShape(attr.shapes[i], value);
      });
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* oper,
                                             const char* name,
                                             TF_Buffer** values, int capacity,
                                             TF_Status* status) {
  Reader{oper, name, status, AttrKind::kShape, Reader::kList, capacity}.ForEach(
      [&](const AttrValue& attr, int i) {
        values[i] = TF_NewBuffer();
        return SerializeShape(attr.shapes[i], values[i]);
      });
}

void TF_OperationGetAttrValueProto(TF_Operation* oper, const char* name,
                                   TF_Buffer* value, TF_Status* status) {
  ReadAny(oper, name, status, [&](const AttrValue& attr) {
    pb::AttrValue proto;
    EncodeAttr(attr, proto);
    return Serialize(proto, value);
  });
}

}  // extern "C"
}  // namespace troupe::c
