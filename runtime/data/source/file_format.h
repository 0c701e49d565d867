#ifndef TROUPE_RUNTIME_DATA_SOURCE_FILE_FORMAT_H_
#define TROUPE_RUNTIME_DATA_SOURCE_FILE_FORMAT_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "runtime/data/source/input_data.h"

namespace troupe {

// A file's path, format, packing and stamp. Its first bytes decide the format,
// and where they do not, its name and the request. What is nothing else is an
// array. Errors name the file.
absl::StatusOr<pb::SourceFile> IdentifyFile(const std::string& path,
                                            const InputRequest& request);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_FILE_FORMAT_H_
