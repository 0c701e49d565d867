// The weights of a frozen graph, kept out of its protobuf.
//
// A Const node whose value is set aside becomes a `_LargeConst`, which has only
// the value's type, its shape and a key. The value is then state that never
// changes, and goes straight to the workers that use it. No stored graph has
// such a node: it becomes a Const again on the way out.
#ifndef TROUPE_RUNTIME_IO_MODEL_LARGE_CONSTANTS_H_
#define TROUPE_RUNTIME_IO_MODEL_LARGE_CONSTANTS_H_

#include <google/protobuf/message.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/tensor_source.h"

namespace troupe {

// By key.
using LargeConstants = std::map<std::string, TensorSource>;

// Which constants are set aside.
enum class SetAside { kNone, kOfGraph, kOfGraphAndFunctions };

// Parses a binary message that has graphs somewhere in it, and adds to
// `constants` ranges of `bytes` for those that it sets aside. A message of
// under 8 MiB keeps all, as does a constant of under 4 KiB or of strings or
// bools. False if the bytes are no such message.
absl::StatusOr<bool> ParseSettingAside(const FileRange& bytes, SetAside which,
                                       google::protobuf::Message& message,
                                       LargeConstants& constants);

// A serialized message, of which the values of large constants are read only
// as they are written out.
class MessagePieces {
 public:
  MessagePieces() = default;
  explicit MessagePieces(std::string bytes) { Add(std::move(bytes)); }

  // `message`, with a Const in the place of each `_LargeConst`.
  static absl::StatusOr<MessagePieces> WithConstants(
      const google::protobuf::Message& message,
      const LargeConstants& constants);

  // A TensorProto. Strings are read at once.
  static absl::StatusOr<MessagePieces> OfTensor(const TensorSource& tensor);

  void Add(std::string bytes);
  // Adds `value` as the field of this number, with its tag and length.
  void AddField(int number, MessagePieces value);

  int64_t size() const { return size_; }
  absl::Status ForEachPiece(
      absl::FunctionRef<absl::Status(absl::string_view)> use) const;

 private:
  // Bytes, and then the elements of the source if it has a reader.
  std::vector<std::pair<std::string, TensorSource>> pieces_;
  int64_t size_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_MODEL_LARGE_CONSTANTS_H_
