#include "runtime/data/table/csv_file.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "runtime/core/status.h"
#include "runtime/data/table/cell_number.h"
#include "runtime/data/table/column_names.h"
#include "runtime/data/table/csv_records.h"

namespace troupe {
namespace {

// What spreadsheets and people call such a row, as FoldName gives it.
constexpr absl::string_view kTotalsWords[] = {
    "total",   "totals", "grandtotal",   "subtotal",       "sum",
    "summe",   "gesamt", "gesamtsumme",  "gesamtergebnis", "ergebnis",
    "totale",  "totaal", "totalgénéral", "somme",          "suma",
    "average", "mean",   "итого",        "合计",           "合計"};

absl::Status ParseText(absl::string_view cell, std::string& text) {
  if (!IsUtf8(cell))
    return InvalidArgument(
        Quoted(cell), " is not UTF-8 text; save the file as \"CSV UTF-8\"");
  text.assign(cell.data(), cell.size());
  if (absl::StrContains(cell, '\r'))
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return absl::OkStatus();
}

// Puts the cells of some rows where they were asked for.
class CsvRowParser {
 public:
  explicit CsvRowParser(const pb::CsvDialect& dialect)
      : dialect_(dialect),
        cells_(dialect),
        first_target_(dialect.column_size(), -1) {}

  // Gives the tensors that Parse fills.
  absl::StatusOr<std::vector<TableFile::Cells>> Prepare(
      absl::Span<const TableFile::Request> requests, int64_t rows) {
    std::vector<TableFile::Cells> results(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      const auto [column, wanted] = requests[i];
      const DType dtype = wanted == DType::kString ? wanted
                          : IsFloating(wanted)     ? DType::kDouble
                                                   : DType::kInt64;
      TROUPE_ASSIGN_OR_RETURN(results[i].values,
                              Tensor::Allocate(dtype, {rows, 1}));
      targets_.push_back(
          {dtype, dialect_.column(column).decimals(), results[i].values.raw(),
           std::exchange(first_target_[column], static_cast<int>(i))});
    }
    return results;
  }

  absl::Status Parse(const FileRecord& record) {
    const int named = dialect_.column_size();
    int count = 0;
    int width = 0;  // Without the empty cells at the end.
    absl::Status of_cell;
    const absl::Status split =
        cells_.ForEach(record.bytes, [&](absl::string_view cell) {
          const int column = count++;
          if (!cell.empty()) width = count;
          if (column >= named) return;
          for (int i = first_target_[column]; i >= 0; i = targets_[i].next) {
            const absl::Status stored = Store(cell, targets_[i]);
            if (!stored.ok() && of_cell.ok()) [[unlikely]]
              of_cell = Annotate(stored, NameOf(record, column));
          }
        });
    ++row_;
    if (!split.ok())
      return Annotate(split, absl::StrCat("row ", record.number));
    // Either may mean that the cells are in the wrong columns.
    if (count < named)
      return InvalidArgument(NameOf(record, count),
                             ": the cell is missing, as the row has only ",
                             count, " of the header's ", named,
                             "; complete the row, or remove it");
    if (width > named && count > dialect_.header_cells())
      return InvalidArgument(
          "row ", record.number, ": it has ", width,
          " cells, but the header names ", named, " columns; a cell with ",
          Quoted(std::string(1, static_cast<char>(dialect_.delimiter()))),
          " in it must be in quotes");
    return of_cell;
  }

 private:
  struct Target {
    DType dtype;
    pb::CsvDialect::Decimals decimals;
    void* values;
    int next;  // For the same column, or -1.
  };

  std::string NameOf(const FileRecord& record, int column) const {
    return CellName(record.number, dialect_.column(column).name());
  }

  absl::Status Store(absl::string_view cell, const Target& target) const {
    if (target.dtype == DType::kDouble)
      return ParseCell(cell, target.decimals,
                       static_cast<double*>(target.values)[row_]);
    if (target.dtype == DType::kInt64)
      return ParseCell(cell, target.decimals,
                       static_cast<int64_t*>(target.values)[row_]);
    return ParseText(cell, static_cast<std::string*>(target.values)[row_]);
  }

  const pb::CsvDialect& dialect_;
  CsvCells cells_;
  std::vector<Target> targets_;
  std::vector<int> first_target_;  // For each column, or -1.
  int64_t row_ = 0;
};

class CsvFile final : public TableFile {
 public:
  CsvFile(std::string path, DataFile::Stamp stamp,
          const pb::SourceFile& described, PausedReads& paused)
      : described_(described),
        records_(std::move(path), stamp, described,
                 std::make_unique<CsvFormat>(described.dialect()), paused) {
    for (const pb::CsvDialect::Column& column : described.dialect().column())
      columns_.push_back(column.name());
  }

  const std::vector<std::string>& columns() const override { return columns_; }
  int64_t rows() const override { return described_.rows(); }
  int64_t block_rows() const override { return described_.block_rows(); }
  absl::StatusOr<Shape> CellShape(const Request& /*request*/) const override {
    return Shape();
  }
  int64_t TextBytes(int column) const override {
    return static_cast<int64_t>(
        described_.dialect().column(column).part_of_text() *
        static_cast<double>(described_.unpacked_bytes()));
  }

  absl::StatusOr<std::vector<Cells>> Read(
      int64_t begin, int64_t end, absl::Span<const Request> requests,
      const StopSignal& stop) const override {
    CsvRowParser parser(described_.dialect());
    TROUPE_ASSIGN_OR_RETURN(std::vector<Cells> cells,
                            parser.Prepare(requests, end - begin));
    TROUPE_RETURN_IF_ERROR(records_.Read(
        begin, end, stop,
        [&](const FileRecord& record) { return parser.Parse(record); }));
    return cells;
  }

  int64_t RowNumber(int64_t row) const override {
    int64_t number = row + 1;
    records_
        .Read(row, row + 1, {},
              [&](const FileRecord& record) {
                number = record.number;
                return absl::OkStatus();
              })
        .IgnoreError();  // The caller has an error to report already.
    return number;
  }

  // Such a row would pass for data if its label is in a column that is not
  // read. A label that the rows just above have too is a column's plain value.
  absl::Status CheckHasNoTotals() const {
    constexpr int64_t kRowsCompared = 1000;
    if (rows() < 2) return absl::OkStatus();
    CsvCells splitter(described_.dialect());
    std::vector<std::string> last;
    int64_t number = 0;
    TROUPE_RETURN_IF_ERROR(records_.Read(
        rows() - 1, rows(), {}, [&](const FileRecord& record) -> absl::Status {
          number = record.number;
          TROUPE_ASSIGN_OR_RETURN(last, splitter.Split(record.bytes));
          return absl::OkStatus();
        }));
    const auto label = std::ranges::find_if_not(last, &std::string::empty);
    if (label == last.end()) return absl::OkStatus();
    std::string word = FoldName(*label);
    if (word.ends_with(':')) word.pop_back();
    if (std::ranges::count(kTotalsWords, word) == 0) return absl::OkStatus();
    const auto column = static_cast<size_t>(label - last.begin());
    bool is_value = false;
    TROUPE_RETURN_IF_ERROR(records_.Read(
        std::max<int64_t>(rows() - 1 - kRowsCompared, 0), rows() - 1, {},
        [&](const FileRecord& record) -> absl::Status {
          TROUPE_ASSIGN_OR_RETURN(const auto cells,
                                  splitter.Split(record.bytes));
          is_value |= column < cells.size() && cells[column] == *label;
          return absl::OkStatus();
        }));
    if (is_value) return absl::OkStatus();
    return InvalidArgument("row ", number, ": it starts with ", Quoted(*label),
                           " and so looks like a row of totals; remove it, or "
                           "if it is data, move it up from the end");
  }

 private:
  const pb::SourceFile& described_;
  const RecordFile records_;
  std::vector<std::string> columns_;
};

}  // namespace

absl::Status IndexCsv(const DataFile& file, int64_t source_bytes,
                      const StopSignal& stop, pb::SourceFile& described) {
  const pb::CsvDialect& dialect = described.dialect();
  TROUPE_RETURN_IF_ERROR(
      IndexRecords(file, CsvFormat(dialect), dialect.header_end(),
                   dialect.header_number(), source_bytes, stop, described));
  PausedReads paused(0);
  return CsvFile(described.path(), file.stamp(), described, paused)
      .CheckHasNoTotals();
}

std::unique_ptr<TableFile> OpenCsv(std::string path, DataFile::Stamp stamp,
                                   const pb::SourceFile& described,
                                   PausedReads& paused) {
  return std::make_unique<CsvFile>(std::move(path), stamp, described, paused);
}

}  // namespace troupe
