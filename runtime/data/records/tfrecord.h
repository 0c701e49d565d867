#ifndef TROUPE_RUNTIME_DATA_RECORDS_TFRECORD_H_
#define TROUPE_RUNTIME_DATA_RECORDS_TFRECORD_H_

#include "absl/strings/string_view.h"
#include "runtime/data/records/record_file.h"

namespace troupe {

// A TFRecord is a length of 8 bytes and then so many bytes, each of the two
// followed by its checksum. Both are verified.
class TfRecordFormat final : public RecordFormat {
 public:
  // Whether `bytes` start with a length and its checksum.
  static bool Starts(absl::string_view bytes);

  absl::StatusOr<bool> Next(ByteStream& stream,
                            FileRecord& record) const override;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_RECORDS_TFRECORD_H_
