// The rows of a CSV or TSV file, and their cells.
#ifndef TROUPE_RUNTIME_DATA_TABLE_CSV_RECORDS_H_
#define TROUPE_RUNTIME_DATA_TABLE_CSV_RECORDS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/data.pb.h"
#include "runtime/data/records/record_file.h"

struct csv_parser;

namespace troupe {

// Finds where rows end, which libcsv does not tell, and passes over the empty
// ones. Records are numbered as a spreadsheet numbers its rows. Text after a
// closing quote is INVALID_ARGUMENT, and a quote that is left open DATA_LOSS.
class CsvFormat final : public RecordFormat {
 public:
  explicit CsvFormat(const pb::CsvDialect& dialect);

  absl::StatusOr<bool> Next(ByteStream& stream,
                            FileRecord& record) const override;

 private:
  // In characters, which for UTF-16 are two bytes.
  struct Line {
    size_t length = 0;
    size_t with_ending = 0;  // 0 if more text is needed to tell.
    bool is_empty = false;
  };

  // The row that `text` starts with. `is_all` says that the file ends there.
  absl::StatusOr<Line> Measure(absl::string_view text, bool is_all) const;
  absl::StatusOr<Line> MeasureUtf16(absl::string_view bytes, bool is_all) const;
  bool IsSpace(char c) const {
    return (c == ' ' || c == '\t') && c != delimiter_;
  }
  bool StartsCell(absl::string_view before) const;
  bool IsEmpty(absl::string_view row) const;

  const pb::CsvDialect::Encoding encoding_;
  const char delimiter_;
  const bool ignores_quotes_;
  const bool has_one_column_;
};

// Divides rows into cells. For one thread at a time.
class CsvCells {
 public:
  explicit CsvCells(const pb::CsvDialect& dialect);
  ~CsvCells();
  CsvCells(const CsvCells&) = delete;
  CsvCells& operator=(const CsvCells&) = delete;

  // Calls `use` with each cell of a row that CsvFormat has found, without its
  // quotes or the spaces around them.
  absl::Status ForEach(absl::string_view row,
                       absl::FunctionRef<void(absl::string_view)> use);
  absl::StatusOr<std::vector<std::string>> Split(absl::string_view row);

 private:
  const pb::CsvDialect::Encoding encoding_;
  const std::unique_ptr<csv_parser> parser_;
  std::string decoded_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_CSV_RECORDS_H_
