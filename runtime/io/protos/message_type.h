// The types of protobuf messages that graphs name. Each lives in a pool of its
// own, so that it meets neither another graph's types nor the program's.
#ifndef TROUPE_RUNTIME_IO_PROTOS_MESSAGE_TYPE_H_
#define TROUPE_RUNTIME_IO_PROTOS_MESSAGE_TYPE_H_

#include <google/protobuf/descriptor.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/device/file_access.h"

namespace troupe {

struct MessageType {
  // `source` is "bytes://" before a serialized FileDescriptorSet, or the path
  // of a file with one. It may also be "local://", for TensorFlow's Example,
  // SequenceExample and TensorProto, and the messages within them.
  static absl::StatusOr<MessageType> Find(const std::string& name,
                                          const std::string& source,
                                          const FileAccess& files);

  std::shared_ptr<const google::protobuf::DescriptorPool> pool;
  const google::protobuf::Descriptor* descriptor = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_MESSAGE_TYPE_H_
