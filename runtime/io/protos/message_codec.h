// Between protobuf messages of any type and tensors, for callers that see no
// protobuf. One thread at a time may use each object.
#ifndef TROUPE_RUNTIME_IO_PROTOS_MESSAGE_CODEC_H_
#define TROUPE_RUNTIME_IO_PROTOS_MESSAGE_CODEC_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"
#include "runtime/device/file_access.h"

namespace troupe {

// Some fields of a type of message, and the type of the tensor for each.
struct MessageFields {
  std::string message_type;
  std::string descriptor_source;   // See message_type.h.
  std::vector<std::string> names;  // An extension goes by its full name.
  std::vector<DType> types;
};

// The fields of a tensor of messages. Each tensor has the messages' shape and
// one more axis.
struct FieldTensors {
  Tensor sizes;  // Of int32: how many values each field has.
  // For each field. A field that is a message has its serialized form.
  std::vector<Tensor> values;
};

enum class MessageForm {
  kBinary,
  kUncheckedBinary,  // Parsed as a whole first, which merges what is repeated.
  kText,
};

class MessageCodec {
 public:
  static absl::StatusOr<std::unique_ptr<MessageCodec>> For(
      const MessageFields& fields, const FileAccess& files);
  virtual ~MessageCodec() = default;

  // Pads each field with its default, to at least one value. A damaged message
  // is DATA_LOSS.
  virtual absl::StatusOr<FieldTensors> Decode(const Tensor& messages,
                                              MessageForm form,
                                              Allocator& allocator) = 0;

  // The tensors must have the fields' types.
  virtual absl::StatusOr<Tensor> Encode(const FieldTensors& tensors,
                                        Allocator& allocator) const = 0;
};

// Turns Example records in protobuf's JSON form into serialized ones.
class JsonExampleReader {
 public:
  static absl::StatusOr<std::unique_ptr<JsonExampleReader>> Create();
  virtual ~JsonExampleReader() = default;

  virtual absl::StatusOr<std::string> Read(const std::string& json) const = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_MESSAGE_CODEC_H_
