// Telling whether a file is the one that a source describes.
#ifndef TROUPE_RUNTIME_DATA_RECORDS_DESCRIBED_FILE_H_
#define TROUPE_RUNTIME_DATA_RECORDS_DESCRIBED_FILE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "runtime/core/cancellation.h"
#include "runtime/device/files/data_file.h"

namespace troupe {

// Of the bytes [begin, end).
absl::StatusOr<uint32_t> ChecksumOfBytes(const DataFile& file, int64_t begin,
                                         int64_t end, const StopSignal& stop);

// Fails unless this is the file that was described, or a copy of it.
absl::Status CheckIsDescribed(const DataFile& file,
                              const pb::SourceFile& described,
                              const StopSignal& stop);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_RECORDS_DESCRIBED_FILE_H_
