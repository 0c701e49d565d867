#include "tests/fuzz/mutate.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/escaping.h"
#include "runtime/io/crc32c.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;
using Proto = google::protobuf::Message;

constexpr int64_t kMaxChosenElements = 1 << 17;

void SetElement(Tensor& tensor, int64_t index, const Tensor& value) {
  Tensor element = tensor.Reshaped({tensor.size()})->Rows(index, index + 1);
  ConvertElements(value, element).IgnoreError();
}

void MutateElement(Choices& choices, Tensor& tensor) {
  const int index = choices.Below(tensor.size());
  if (tensor.dtype() == DType::kString) {
    MutateBytes(choices, tensor.data<std::string>()[index]);
  } else {
    SetElement(tensor, index,
               IsInteger(tensor.dtype()) ? Tensor::Scalar(choices.Integer())
                                         : Tensor::Scalar(choices.Real()));
  }
}

void MutateShape(Choices& choices, Shape& shape) {
  const int axis = choices.Below(std::ssize(shape) + 1);
  if (axis == std::ssize(shape) || choices.OneIn(4)) {
    shape.insert(shape.begin() + axis, choices.Among({1, 2, 0}));
  } else if (choices.OneIn(3)) {
    shape.erase(shape.begin() + axis);
  } else if (choices.OneIn(4)) {
    // Without elements, a tensor may have any other dimension.
    shape[axis] =
        choices.Among<int64_t>({1 << 30, int64_t{1} << 32, INT64_MAX});
    shape[choices.Below(std::ssize(shape))] = 0;
  } else {
    shape[axis] = choices.Among({0, 1, 2, 3, 4, 5, 7, 17, 67});
  }
}

// Replaces the first decimal number from `at` on.
void MutateNumber(Choices& choices, std::string& text, size_t at) {
  constexpr char kDigits[] = "0123456789";
  at = std::min(text.find_first_of(kDigits, at), text.size());
  text.replace(at, text.find_first_not_of(kDigits, at) - at,
               std::to_string(choices.Integer()));
}

// A map's order differs between runs, so its entries are sorted.
std::vector<Proto*> ChildrenOf(Proto& message, const FieldDescriptor* field) {
  const auto& access = *message.GetReflection();
  if (!field->is_repeated()) return {access.MutableMessage(&message, field)};
  std::multimap<std::string, Proto*> sorted;
  for (int i = 0; i < access.FieldSize(message, field); ++i) {
    Proto* child = access.MutableRepeatedMessage(&message, field, i);
    std::string key;
    if (field->is_map())
      google::protobuf::TextFormat::PrintFieldValueToString(
          *child, field->message_type()->map_key(), -1, &key);
    sorted.emplace(key, child);
  }
  std::vector<Proto*> children;
  for (const auto& [key, child] : sorted) children.push_back(child);
  return children;
}

void MutateValue(Choices& choices, Proto& message,
                 const FieldDescriptor* field) {
  const auto& access = *message.GetReflection();
  const int size = field->is_repeated() ? access.FieldSize(message, field) : 0;
  const int index = choices.Below(size + 1);
#define TROUPE_STORE(Type, value)                                   \
  (!field->is_repeated() ? access.Set##Type(&message, field, value) \
   : index == size       ? access.Add##Type(&message, field, value) \
                   : access.SetRepeated##Type(&message, field, index, value))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return TROUPE_STORE(Int32, static_cast<int32_t>(choices.Integer()));
    case FieldDescriptor::CPPTYPE_UINT32:
      return TROUPE_STORE(UInt32, static_cast<uint32_t>(choices.Integer()));
    case FieldDescriptor::CPPTYPE_INT64:
      return TROUPE_STORE(Int64, choices.Integer());
    case FieldDescriptor::CPPTYPE_UINT64:
      return TROUPE_STORE(UInt64, choices.Integer());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return TROUPE_STORE(Float, static_cast<float>(choices.Real()));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return TROUPE_STORE(Double, choices.Real());
    case FieldDescriptor::CPPTYPE_BOOL:
      return TROUPE_STORE(Bool, choices.OneIn(2));
    case FieldDescriptor::CPPTYPE_ENUM:
      return TROUPE_STORE(
          EnumValue, choices.Below(26) + choices.Among({0, 0, 0, 100, -30}));
    default:
      break;
  }
  std::string text = !field->is_repeated() ? access.GetString(message, field)
                     : size == 0           ? ""
                                           : access.GetRepeatedString(
                                                 message, field, choices.Below(size));
  if (size < 2 || choices.OneIn(2)) MutateBytes(choices, text);
  // Protobuf itself refuses a string that is not UTF-8.
  if (field->type() == FieldDescriptor::TYPE_STRING) text = absl::CEscape(text);
  TROUPE_STORE(String, text);
#undef TROUPE_STORE
}

}  // namespace

DType ChooseType(Choices& choices) {
  if (!choices.OneIn(3))
    return choices.Among({DType::kFloat, DType::kInt32, DType::kInt64});
  const auto dtype = static_cast<DType>(1 + choices.Below(23));
  return IsPlain(dtype) ? dtype : DType::kString;
}

Shape ChooseShape(Choices& choices) {
  Shape shape(choices.Among({0, 1, 1, 2, 2, 3, 4, 5}));
  for (int64_t& dim : shape) dim = choices.Among({2, 1, 3, 2, 1, 4, 0});
  return shape;
}

Tensor ChooseTensor(Choices& choices, DType dtype, const Shape& shape) {
  Tensor tensor = Tensor::Allocate(dtype, shape).value();
  SetZero(tensor);
  int64_t value = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (dtype == DType::kString) {
      tensor.data<std::string>()[i] = i < 4 ? choices.Text() : "text";
    } else {
      value = i < 4 ? choices.Among({1, 0, 2, 3, -1}) : (value + i) % 3;
      SetElement(tensor, i, Tensor::Scalar(value));
    }
  }
  if (choices.OneIn(4)) MutateTensor(choices, tensor);
  return tensor;
}

void MutateBytes(Choices& choices, std::string& bytes) {
  const size_t at = choices.Below(std::ssize(bytes) + 1);
  const size_t length = choices.Among({1, 2, 4, 8, 30});
  const int64_t number = choices.Integer();
  const std::string word(BytesOfValue(number).substr(0, length));
  switch (choices.Below(9)) {
    case 0:
      bytes.replace(at, word.size(), word);
      break;
    case 1:
      bytes.replace(at, word.size(), std::string(word.rbegin(), word.rend()));
      break;
    case 2:
      bytes.replace(at, 1, 1, static_cast<char>(choices.Below(256)));
      break;
    case 3:
      bytes.erase(at, length);
      break;
    case 4:
      bytes.insert(at, choices.Text());
      break;
    case 5:
      for (int count = choices.Among({1, 2, 300}); count > 0; --count)
        bytes.insert(at, bytes.substr(at, length));
      break;
    case 6:
      MutateNumber(choices, bytes, at);
      break;
    case 7:
      bytes.resize(at);
      break;
    default:
      bytes = choices.Text();
  }
}

void MutateTensor(Choices& choices, Tensor& tensor) {
  const bool reshape = tensor.size() == 0 || choices.OneIn(2);
  Shape shape = tensor.shape();
  if (reshape) MutateShape(choices, shape);
  if (NumElements(shape) < 0 || NumElements(shape) > kMaxChosenElements) return;
  Tensor changed = Tensor::Allocate(tensor.dtype(), shape).value();
  SetZero(changed);
  CopyElements(tensor.dtype(), tensor.raw(), changed.raw(),
               std::min(tensor.size(), changed.size()));
  if (!reshape) MutateElement(choices, changed);
  tensor = changed;
}

void MutateProto(Choices& choices, Proto& message) {
  const auto& type = *message.GetDescriptor();
  const auto& access = *message.GetReflection();
  if (type.field_count() == 0) return;
  std::vector<const FieldDescriptor*> present;
  access.ListFields(message, &present);
  const FieldDescriptor* field =
      present.empty() || choices.OneIn(8)
          ? type.field(choices.Below(type.field_count()))
          : choices.From(present);
  if (choices.OneIn(16)) return access.ClearField(&message, field);
  if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE)
    return MutateValue(choices, message, field);
  const std::vector<Proto*> children = ChildrenOf(message, field);
  Proto* child = children.empty() ? access.AddMessage(&message, field)
                                  : choices.From(children);
  if (field->is_repeated() && !field->is_map() && choices.OneIn(12)) {
    access.AddMessage(&message, field)->CopyFrom(*child);
  } else {
    MutateProto(choices, *child);
  }
}

}  // namespace troupe
