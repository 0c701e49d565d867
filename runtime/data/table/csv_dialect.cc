#include "runtime/data/table/csv_dialect.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/data/records/byte_stream.h"
#include "runtime/data/table/cell_number.h"
#include "runtime/data/table/column_names.h"
#include "runtime/data/table/csv_records.h"

namespace troupe {
namespace {

using Dialect = pb::CsvDialect;

constexpr absl::string_view kDelimiters = ",\t;|";
constexpr size_t kRowsForHeader = 100;
constexpr size_t kRowsForWidth = 20;
constexpr int64_t kSampleBytes = 128 << 10;
constexpr size_t kMostColumns = 1 << 17;

struct SampleRow {
  std::vector<std::string> cells;
  size_t width = 0;  // Without the empty cells at the end.
  int64_t number = 0;
  int64_t end = 0;
};

struct Sample {
  std::vector<SampleRow> rows;
  absl::Status error;  // That ended it.
};

// One way to read the file, and how well it suits.
struct Reading {
  // Prefers more of the wanted names, and then a header that is as wide as the
  // rows. Among delimiters, it then prefers more columns.
  auto rank() const { return std::tuple(names_found, is_wide, header.width); }

  Dialect dialect;
  SampleRow header;
  int64_t names_found = -1;
  bool is_wide = false;
};

class Sniffer {
 public:
  Sniffer(const DataFile& file, pb::RecordIndex::Packing packing)
      : file_(file), packing_(packing) {}

  absl::StatusOr<Dialect> Run(absl::Span<const std::string> wanted) {
    TROUPE_RETURN_IF_ERROR(ReadStart());
    std::optional<Reading> best;
    absl::Status error;
    for (const char delimiter : delimiters_) {
      Dialect dialect = common_;
      dialect.set_delimiter(delimiter);
      Sample sample = Take(dialect, kRowsForHeader);
      // Many programs write a TSV's text as it is, with no regard to quotes.
      if (delimiter == '\t' &&
          absl::IsInvalidArgument(Take(dialect, SIZE_MAX).error)) {
        dialect.set_ignores_quotes(true);
        sample = Take(dialect, kRowsForHeader);
      }
      error.Update(sample.error);
      if (sample.rows.empty()) continue;
      Reading reading = FindHeader(sample.rows, wanted);
      reading.dialect = std::move(dialect);
      if (!best || reading.rank() > best->rank()) best = std::move(reading);
    }
    if (best) return Complete(*std::move(best));
    TROUPE_RETURN_IF_ERROR(error);
    return InvalidArgument("the file is empty; a table needs a header row");
  }

 private:
  // The byte-order mark, and Excel's line "sep=;".
  absl::Status ReadStart() {
    ByteStream stream(file_, packing_);
    TROUPE_RETURN_IF_ERROR(stream.GrowTo(4096).status());
    absl::string_view start = stream.buffered();
    if (absl::ConsumePrefix(&start, "\xFF\xFE")) {
      common_.set_encoding(Dialect::UTF16_LITTLE);
    } else if (absl::ConsumePrefix(&start, "\xFE\xFF")) {
      common_.set_encoding(Dialect::UTF16_BIG);
    }
    while (common_.encoding() == Dialect::UTF8 &&
           absl::ConsumePrefix(&start, "\xEF\xBB\xBF")) {
    }
    if (common_.encoding() == Dialect::UTF8
            ? absl::StrContains(start.substr(0, 256), '\0')
            : absl::StartsWith(start, absl::string_view("\0\0", 2)))
      return InvalidArgument(
          "this is not text in UTF-8, nor in UTF-16 with a byte-order mark; "
          "save the table as \"CSV UTF-8\"");
    common_.set_header_end(std::ssize(stream.buffered()) - std::ssize(start));

    Dialect whole_lines = common_;
    whole_lines.set_delimiter('\0');
    const Sample first = Take(whole_lines, 1);
    if (first.rows.empty() || first.rows[0].cells.empty())
      return absl::OkStatus();
    const SampleRow& row = first.rows[0];
    const std::string& line = row.cells[0];
    if (!absl::StartsWithIgnoreCase(line, "sep=")) return absl::OkStatus();
    const char named = line.size() > 4 ? line[4] : '\t';  // libcsv trims a tab.
    if (line.find_first_not_of(named, 4) != std::string::npos || named == '"')
      return absl::OkStatus();
    delimiters_ = {named};
    common_.set_header_end(row.end);
    common_.set_header_number(row.number);
    return absl::OkStatus();
  }

  // The rows after `dialect`'s header_end.
  Sample Take(const Dialect& dialect, size_t most_rows) const {
    Sample sample;
    ByteStream stream(file_, packing_);
    const CsvFormat format(dialect);
    CsvCells cells(dialect);
    FileRecord record = {.number = dialect.header_number()};
    const auto read = [&]() -> absl::Status {
      TROUPE_RETURN_IF_ERROR(stream.Skip(dialect.header_end()));
      // However long the rows are, there is room for a title and a header.
      while (sample.rows.size() < most_rows &&
             (sample.rows.size() < 8 ||
              stream.offset() - dialect.header_end() < kSampleBytes)) {
        TROUPE_ASSIGN_OR_RETURN(const bool has_row,
                                format.Next(stream, record));
        if (!has_row) break;
        SampleRow row = {.number = record.number, .end = stream.offset()};
        TROUPE_RETURN_IF_ERROR(
            cells.ForEach(record.bytes, [&](absl::string_view cell) {
              if (row.cells.size() <= kMostColumns)
                row.cells.emplace_back(cell);
              if (!cell.empty()) row.width = row.cells.size();
            }));
        sample.rows.push_back(std::move(row));
      }
      return absl::OkStatus();
    };
    sample.error = read();
    return sample;
  }

  static bool IsAsWideAsThoseBelow(absl::Span<const SampleRow> rows) {
    const absl::Span<const SampleRow> below = rows.subspan(1, kRowsForWidth);
    const auto wider = std::ranges::count_if(
        below, [&](const SampleRow& row) { return row.width > rows[0].width; });
    return 2 * wider < std::ssize(below) || wider == 0;
  }

  static Reading FindHeader(absl::Span<const SampleRow> rows,
                            absl::Span<const std::string> wanted) {
    Reading best;
    for (; !rows.empty(); rows.remove_prefix(1)) {
      const ColumnNames names(rows[0].cells);
      const int64_t found = std::ranges::count_if(
          wanted, [&](const std::string& name) { return names.Has(name); });
      const bool is_wide = IsAsWideAsThoseBelow(rows);
      if (std::pair(found, is_wide) > std::pair(best.names_found, best.is_wide))
        best = {.header = rows[0], .names_found = found, .is_wide = is_wide};
      if (is_wide && found == std::ssize(wanted)) break;
    }
    return best;
  }

  // The decimal marks that some cells show.
  struct Marks {
    void Add(absl::string_view cell, Dialect::Decimals shown) {
      whole_number |=
          !cell.empty() && std::ranges::all_of(cell, absl::ascii_isdigit);
      any_point |= absl::StrContains(cell, '.');
      point |= shown == Dialect::POINT;
      comma |= shown == Dialect::COMMA;
    }

    bool point = false;
    bool comma = false;
    bool whole_number = false;
    bool any_point = false;
  };

  // A column's own cells decide. Failing that the file's do, and are trusted
  // for thousands only if the delimiter is the one that goes with their mark.
  static Dialect::Decimals DecimalsOf(Marks column, Marks file, int delimiter) {
    if (column.point && column.comma) return Dialect::UNKNOWN;
    if (column.point) return Dialect::POINT;
    if (column.comma) return Dialect::COMMA;
    if (file.point && !file.comma)
      return delimiter == ',' ? Dialect::POINT : Dialect::LIKELY_POINT;
    if (file.comma && !file.point)
      return delimiter == ';' ? Dialect::COMMA : Dialect::LIKELY_COMMA;
    // "873" beside "2.147" is how a spreadsheet may write whole numbers.
    const bool may_be_thousands = delimiter == ';' || file.comma ||
                                  (column.whole_number && column.any_point);
    return delimiter != ',' && may_be_thousands ? Dialect::UNKNOWN
                                                : Dialect::LIKELY_POINT;
  }

  absl::StatusOr<Dialect> Complete(Reading reading) const {
    Dialect& dialect = reading.dialect;
    const SampleRow& header = reading.header;
    if (header.cells.size() > kMostColumns)
      return ResourceExhausted("it has more than ", kMostColumns, " columns");
    dialect.set_header_cells(static_cast<int>(header.cells.size()));
    dialect.set_header_end(header.end);
    dialect.set_header_number(header.number);
    std::vector<Marks> marks(header.width);
    std::vector<double> bytes(header.width);
    Marks of_file;
    double all_bytes = 1;
    for (const SampleRow& row : Take(dialect, SIZE_MAX).rows) {
      for (size_t i = 0; i < std::min(row.width, header.width); ++i) {
        const Dialect::Decimals shown = DecimalsShownBy(row.cells[i]);
        marks[i].Add(row.cells[i], shown);
        of_file.Add(row.cells[i], shown);
        bytes[i] += static_cast<double>(row.cells[i].size());
        all_bytes += static_cast<double>(row.cells[i].size() + 1);
      }
    }
    for (size_t i = 0; i < header.width; ++i) {
      Dialect::Column& column = *dialect.add_column();
      column.set_name(header.cells[i]);
      column.set_decimals(DecimalsOf(marks[i], of_file, dialect.delimiter()));
      column.set_part_of_text(bytes[i] / all_bytes);
    }
    return std::move(dialect);
  }

  const DataFile& file_;
  const pb::RecordIndex::Packing packing_;
  // Until the header is found, its end and number are those of what precedes
  // the rows: a byte-order mark, or a line that names the delimiter.
  Dialect common_;
  std::string delimiters_{kDelimiters};
};

}  // namespace

absl::StatusOr<pb::CsvDialect> FindCsvDialect(
    const DataFile& file, pb::RecordIndex::Packing packing,
    absl::Span<const std::string> wanted) {
  return Sniffer(file, packing).Run(wanted);
}

}  // namespace troupe
