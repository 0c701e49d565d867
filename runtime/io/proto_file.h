#ifndef TROUPE_RUNTIME_IO_PROTO_FILE_H_
#define TROUPE_RUNTIME_IO_PROTO_FILE_H_

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/crc32c.h"

namespace troupe {

// As FileRange::Open, but refuses a file that is too large for a protobuf.
absl::StatusOr<FileRange> OpenProtoFile(const std::string& path);

// Parses protobuf text, however an editor saved it. An error gives `source` and
// the line, and for a misspelt field the nearest valid name. An integer that
// would be octal is an error too.
absl::Status ParseTextProto(
    absl::string_view text, const std::string& source,
    google::protobuf::Message& message,
    google::protobuf::TextFormat::ParseInfoTree* locations = nullptr);

absl::Status ReadTextProto(
    const std::string& path, google::protobuf::Message& message,
    google::protobuf::TextFormat::ParseInfoTree* locations = nullptr);

// Reads a file that holds `message` in either its binary or its text form.
absl::Status ReadProto(const std::string& path,
                       google::protobuf::Message& message);
// The same, with the caller's own parser of the file's binary form.
absl::Status ReadProto(
    const std::string& path, google::protobuf::Message& message,
    absl::FunctionRef<absl::StatusOr<bool>(const FileRange&)> parse_binary);

// Adds a file that ReadProto reads to `checksum`: the bytes of a binary one,
// and the words of a text, however an editor saved it. The result does not
// depend on the version of protobuf.
absl::Status AddProtoFile(const std::string& path, Crc32c& checksum);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTO_FILE_H_
