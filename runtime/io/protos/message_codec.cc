#include "runtime/io/protos/message_codec.h"

#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/device/string_memory.h"
#include "runtime/io/protos/error_collectors.h"
#include "runtime/io/protos/field_coding.h"
#include "runtime/io/protos/message_type.h"

namespace troupe {
namespace {

class FirstTextError final : public TextErrors {
 public:
  void OnError(int line, int /*column*/, absl::string_view message) override {
    if (text.empty())
      text = line < 0 ? std::string(message)
                      : absl::StrCat("line ", line + 1, ": ", message);
  }

  std::string text;
};

Shape WithLastDim(Shape shape, int64_t dim) {
  shape.push_back(dim);
  return shape;
}

class FieldsCodec final : public MessageCodec {
 public:
  FieldsCodec(MessageType type, std::vector<FieldCoding> fields)
      : type_(std::move(type)), fields_(std::move(fields)) {
    for (size_t i = 0; i < fields_.size(); ++i)
      by_number_.emplace(fields_[i].number(), i);
  }

  absl::StatusOr<FieldTensors> Decode(const Tensor& given, MessageForm form,
                                      Allocator& allocator) override {
    Tensor messages = given;
    if (form != MessageForm::kBinary) {
      TROUPE_ASSIGN_OR_RETURN(messages, Rewritten(given, form, allocator));
    }
    const int64_t count = std::ssize(fields_);
    FieldTensors result;
    TROUPE_ASSIGN_OR_RETURN(
        result.sizes,
        allocator.Allocate(DType::kInt32, WithLastDim(given.shape(), count)));
    Shape widths(count, 1);
    TROUPE_RETURN_IF_ERROR(ForEachValue(
        messages, result.sizes,
        [&](size_t field, int64_t, int64_t place, const WireField&) {
          widths[field] = std::max(widths[field], place + 1);
          return absl::OkStatus();
        }));
    for (int64_t field = 0; field < count; ++field) {
      const int64_t width = widths[field];
      TROUPE_ASSIGN_OR_RETURN(
          Tensor values, allocator.Allocate(fields_[field].dtype(),
                                            WithLastDim(given.shape(), width)));
      for (int64_t row = 0; row < messages.size(); ++row) {
        for (int64_t place = result.sizes.data<int32_t>()[row * count + field];
             place < width; ++place) {
          TROUPE_RETURN_IF_ERROR(
              fields_[field].StoreDefault(values, row * width + place));
        }
      }
      result.values.push_back(std::move(values));
    }
    TROUPE_RETURN_IF_ERROR(ForEachValue(
        messages, result.sizes,
        [&](size_t field, int64_t row, int64_t place, const WireField& value) {
          return fields_[field].Store(value, result.values[field],
                                      row * widths[field] + place);
        }));
    return result;
  }

  absl::StatusOr<Tensor> Encode(const FieldTensors& tensors,
                                Allocator& allocator) const override {
    const int64_t count = std::ssize(fields_);
    Shape shape = tensors.sizes.shape();
    if (shape.empty() || shape.back() != count) {
      return InvalidArgument("sizes has shape ", shape,
                             ", which does not end in the number of fields");
    }
    shape.pop_back();
    for (const Tensor& values : tensors.values) {
      if (values.rank() == 0 ||
          values.shape() != WithLastDim(shape, values.shape().back())) {
        return InvalidArgument("values of shape ", values.shape(),
                               " do not suit messages of shape ", shape);
      }
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor messages,
                            allocator.Allocate(DType::kString, shape));
    for (int64_t row = 0; row < messages.size(); ++row) {
      std::string message;
      for (const auto& [number, field] : by_number_) {
        const Tensor& values = tensors.values[field];
        const int64_t width = values.shape().back();
        const int64_t size = tensors.sizes.data<int32_t>()[row * count + field];
        if (size < 0 || size > width) {
          return InvalidArgument("message ", row, " cannot have ", size,
                                 " of the ", width, " values of field ",
                                 number);
        }
        fields_[field].Append(values, row * width, size, message);
        TROUPE_RETURN_IF_ERROR(
            CheckRoomForString(messages, std::ssize(message)));
      }
      TROUPE_RETURN_IF_ERROR(SetString(messages, row, {message}));
    }
    return messages;
  }

 private:
  using ValueVisitor = absl::FunctionRef<absl::Status(
      size_t field, int64_t row, int64_t place, const WireField& value)>;

  // Also counts the values in `sizes`. Each value of a field that is not
  // repeated takes the place of the one before it.
  absl::Status ForEachValue(const Tensor& messages, Tensor& sizes,
                            ValueVisitor visit) const {
    SetZero(sizes);
    for (int64_t row = 0; row < messages.size(); ++row) {
      const auto visit_field = [&](const WireField& found) {
        for (auto [match, end] = by_number_.equal_range(found.number);
             match != end; ++match) {
          const size_t field = match->second;
          int32_t& size = sizes.data<int32_t>()[row * fields_.size() + field];
          TROUPE_RETURN_IF_ERROR(
              fields_[field].ForEachValue(found, [&](const WireField& value) {
                size = fields_[field].is_repeated() ? size + 1 : 1;
                return visit(field, row, size - 1, value);
              }));
        }
        return absl::OkStatus();
      };
      const absl::Status status =
          ForEachWireField(messages.data<std::string>()[row], visit_field);
      if (!status.ok()) return Annotate(status, absl::StrCat("message ", row));
    }
    return absl::OkStatus();
  }

  // Each message as protobuf itself would serialize it.
  absl::StatusOr<Tensor> Rewritten(const Tensor& messages, MessageForm form,
                                   Allocator& allocator) {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor rewritten, allocator.Allocate(DType::kString, messages.shape()));
    const std::unique_ptr<google::protobuf::Message> message(
        factory_.GetPrototype(type_.descriptor)->New());
    FirstTextError error;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&error);
    parser.SetRecursionLimit(100);  // As for the binary form.
    for (int64_t row = 0; row < messages.size(); ++row) {
      const std::string& text = messages.data<std::string>()[row];
      if (!(form == MessageForm::kText
                ? parser.ParseFromString(text, message.get())
                : message->ParsePartialFromString(text)) ||
          !message->IsInitialized() || message->ByteSizeLong() > INT_MAX) {
        return DataLoss("message ", row, " is not a whole ",
                        type_.descriptor->name(),
                        error.text.empty() ? "" : ": ", error.text);
      }
      TROUPE_RETURN_IF_ERROR(
          SetString(rewritten, row, {message->SerializeAsString()}));
    }
    return rewritten;
  }

  const MessageType type_;
  const std::vector<FieldCoding> fields_;
  std::multimap<int, size_t> by_number_;
  google::protobuf::DynamicMessageFactory factory_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MessageCodec>> MessageCodec::For(
    const MessageFields& fields, const FileAccess& files) {
  if (fields.names.size() != fields.types.size())
    return InvalidArgument("each of field_names needs one type of tensor");
  TROUPE_ASSIGN_OR_RETURN(
      MessageType type,
      MessageType::Find(fields.message_type, fields.descriptor_source, files));
  std::vector<FieldCoding> codings;
  for (size_t i = 0; i < fields.names.size(); ++i) {
    const std::string& name = fields.names[i];
    const auto* field = type.descriptor->FindFieldByName(name);
    if (field == nullptr) field = type.pool->FindExtensionByName(name);
    if (field == nullptr || field->containing_type() != type.descriptor) {
      return InvalidArgument("the message ", fields.message_type,
                             " has no field '", name, "'");
    }
    TROUPE_ASSIGN_OR_RETURN(const FieldCoding coding,
                            FieldCoding::For(*field, fields.types[i]));
    codings.push_back(coding);
  }
  return std::make_unique<FieldsCodec>(std::move(type), std::move(codings));
}

}  // namespace troupe
