#include "runtime/data/table/csv_records.h"

#include <csv.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;
constexpr size_t kMostRowBytes = 16 << 20;
constexpr char kDosEndOfFile = '\x1A';

// Or else the text's end. It goes by short spans, so that the search for an
// ending that the file does not use ends soon.
size_t FindLineEnd(absl::string_view text, size_t from) {
  constexpr size_t kSpanBytes = 512;
  for (; from < text.size(); from += kSpanBytes) {
    const absl::string_view span = text.substr(from, kSpanBytes);
    const size_t feed = span.find('\n');
    const size_t end = std::min(feed, span.substr(0, feed).find('\r'));
    if (end != kNowhere) return from + end;
  }
  return text.size();
}

// Where the quote is that closes a cell whose text starts at `from`.
size_t FindClosingQuote(absl::string_view text, size_t from) {
  size_t quote = text.find('"', from);
  while (quote != kNowhere && quote + 1 < text.size() && text[quote + 1] == '"')
    quote = text.find('"', quote + 2);
  return quote;
}

absl::Status InRow(int64_t number, const absl::Status& error) {
  return Annotate(error, absl::StrCat("row ", number));
}

}  // namespace

CsvFormat::CsvFormat(const pb::CsvDialect& dialect)
    : encoding_(dialect.encoding()),
      delimiter_(static_cast<char>(dialect.delimiter())),
      ignores_quotes_(dialect.ignores_quotes()),
      has_one_column_(dialect.header_cells() == 1) {}

bool CsvFormat::StartsCell(absl::string_view before) const {
  while (!before.empty() && IsSpace(before.back())) before.remove_suffix(1);
  return before.empty() || before.back() == delimiter_;
}

bool CsvFormat::IsEmpty(absl::string_view row) const {
  for (size_t at = 0; at < row.size(); ++at) {
    if (row[at] == delimiter_ || IsSpace(row[at]) || row[at] == kDosEndOfFile)
      continue;
    // With one column, "" is how a cell that is empty differs from no row.
    const absl::string_view rest = row.substr(at++);
    if (has_one_column_ || !absl::StartsWith(rest, "\"\"") ||
        absl::StartsWith(rest, "\"\"\""))
      return false;
  }
  return true;
}

absl::StatusOr<CsvFormat::Line> CsvFormat::Measure(absl::string_view text,
                                                   bool is_all) const {
  size_t end = FindLineEnd(text, 0);
  for (size_t at = 0; !ignores_quotes_ && at < end;) {
    const size_t quote = text.substr(0, end).find('"', at);
    if (quote == kNowhere) break;
    at = quote + 1;
    if (!StartsCell(text.substr(0, quote))) continue;  // As in: 5" nails.
    const size_t closing = FindClosingQuote(text, at);
    if (closing == kNowhere && !is_all) return Line();
    if (closing == kNowhere)
      return DataLoss(
          "a quote is opened and never closed; is the file cut short?");
    at = closing + 1;
    if (at > end) end = FindLineEnd(text, at);
    while (at < end && IsSpace(text[at])) ++at;
    if (at < end && text[at] != delimiter_)
      return InvalidArgument(
          "a cell goes on after its closing quote; within quotes, write a "
          "quote as two");
  }
  const absl::string_view rest = text.substr(end);
  if (!is_all && (rest.empty() || rest == "\r")) return Line();
  const size_t ending =
      absl::StartsWith(rest, "\r\n") ? 2 : std::min<size_t>(rest.size(), 1);
  return Line{end, end + ending, IsEmpty(text.substr(0, end))};
}

// Only ASCII characters matter, so it measures a copy with a byte for each.
absl::StatusOr<CsvFormat::Line> CsvFormat::MeasureUtf16(absl::string_view bytes,
                                                        bool is_all) const {
  if (is_all && bytes.size() % 2 != 0)
    return DataLoss("its UTF-16 is cut short");
  const size_t low = encoding_ == pb::CsvDialect::UTF16_BIG ? 1 : 0;
  const size_t units = bytes.size() / 2;
  std::string narrow;
  for (size_t wanted = 256;; wanted *= 2) {
    for (size_t at = narrow.size(); at < std::min(wanted, units); ++at)
      narrow += bytes[2 * at + 1 - low] == 0 ? bytes[2 * at + low] : 'x';
    absl::StatusOr<Line> line = Measure(narrow, is_all && wanted >= units);
    if (!line.ok() || line->with_ending > 0 || wanted >= units) return line;
  }
}

absl::StatusOr<bool> CsvFormat::Next(ByteStream& stream,
                                     FileRecord& record) const {
  const size_t width = encoding_ == pb::CsvDialect::UTF8 ? 1 : 2;
  for (bool is_all = false;;) {
    const absl::string_view bytes = stream.buffered();
    if (is_all && bytes.empty()) return false;
    const absl::StatusOr<Line> line =
        width == 1 ? Measure(bytes, is_all) : MeasureUtf16(bytes, is_all);
    if (!line.ok()) return InRow(record.number + 1, line.status());
    if (line->with_ending > 0) {
      stream.Consume(line->with_ending * width);
      record = {bytes.substr(0, line->length * width), record.number + 1};
      if (!line->is_empty) return true;
      continue;
    }
    if (bytes.size() > kMostRowBytes)
      return InRow(record.number + 1,
                   ResourceExhausted("it is longer than the limit of 16 MiB; "
                                     "is a quote in it left open?"));
    const absl::StatusOr<bool> has_grown = stream.Grow();
    if (!has_grown.ok()) return InRow(record.number + 1, has_grown.status());
    is_all = !*has_grown;
  }
}

CsvCells::CsvCells(const pb::CsvDialect& dialect)
    : encoding_(dialect.encoding()), parser_(std::make_unique<csv_parser>()) {
  csv_init(parser_.get(), 0);
  csv_set_delim(parser_.get(), static_cast<unsigned char>(dialect.delimiter()));
  // No row without quotes has a line's end in it.
  if (dialect.ignores_quotes()) csv_set_quote(parser_.get(), '\n');
  csv_set_blk_size(parser_.get(), 64 << 10);
}

CsvCells::~CsvCells() { csv_free(parser_.get()); }

absl::Status CsvCells::ForEach(absl::string_view row,
                               absl::FunctionRef<void(absl::string_view)> use) {
  if (encoding_ != pb::CsvDialect::UTF8) {
    TROUPE_ASSIGN_OR_RETURN(
        decoded_,
        Utf16ToUtf8(row, encoding_ == pb::CsvDialect::UTF16_BIG ? "UTF-16BE"
                                                                : "UTF-16LE"));
    row = decoded_;
  }
  const auto on_cell = [](void* text, size_t size, void* user) {
    (*static_cast<decltype(use)*>(user))({static_cast<char*>(text), size});
  };
  const size_t parsed =
      csv_parse(parser_.get(), row.data(), row.size(), on_cell, nullptr, &use);
  if (csv_fini(parser_.get(), on_cell, nullptr, &use) != 0 ||
      parsed != row.size())
    return ResourceExhausted("out of memory for a row's cells");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> CsvCells::Split(
    absl::string_view row) {
  std::vector<std::string> cells;
  TROUPE_RETURN_IF_ERROR(
      ForEach(row, [&](absl::string_view cell) { cells.emplace_back(cell); }));
  return cells;
}

}  // namespace troupe
