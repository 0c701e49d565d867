#ifndef TROUPE_RUNTIME_IO_PROTO_FILE_H_
#define TROUPE_RUNTIME_IO_PROTO_FILE_H_

#include <google/protobuf/message.h>

#include <string>

#include "absl/status/status.h"

namespace troupe {

// Parses protobuf text. An error gives `source`, the line and the column, and
// for a misspelt field the nearest valid name.
absl::Status ParseTextProto(absl::string_view text, const std::string& source,
                            google::protobuf::Message& message);

absl::Status ReadTextProto(const std::string& path,
                           google::protobuf::Message& message);

// Reads a file that holds `message` in either its binary or its text form.
absl::Status ReadProto(const std::string& path,
                       google::protobuf::Message& message);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTO_FILE_H_
