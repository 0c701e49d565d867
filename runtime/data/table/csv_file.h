// CSV and TSV files as tables. Errors do not name the file.
#ifndef TROUPE_RUNTIME_DATA_TABLE_CSV_FILE_H_
#define TROUPE_RUNTIME_DATA_TABLE_CSV_FILE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "proto/data.pb.h"
#include "runtime/data/records/record_file.h"
#include "runtime/data/table/table_file.h"

namespace troupe {

// IndexRecords for a file whose path, packing and dialect are in `described`.
// A last row that says that it has the totals is refused.
absl::Status IndexCsv(const DataFile& file, int64_t source_bytes,
                      const StopSignal& stop, pb::SourceFile& described);

// The arguments are those of RecordFile.
std::unique_ptr<TableFile> OpenCsv(std::string path, DataFile::Stamp stamp,
                                   const pb::SourceFile& described,
                                   PausedReads& paused);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_CSV_FILE_H_
