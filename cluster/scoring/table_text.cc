#include "cluster/scoring/table_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

// The type whose text a type's elements get, or kInvalid if they have none.
DType PrintedAs(DType dtype) {
  if (dtype == DType::kString || dtype == DType::kBool ||
      dtype == DType::kDouble || dtype == DType::kUint64)
    return dtype;
  return IsFloating(dtype)  ? DType::kFloat
         : IsInteger(dtype) ? DType::kInt64
                            : DType::kInvalid;
}

// Spreadsheets may trim spaces, and some take the full-width signs too.
// Apostrophes are looked past so that a reader can tell ours from the text's.
bool MayStartFormula(absl::string_view text) {
  text = absl::ClippedSubstr(text, text.find_first_not_of(" '"));
  return std::ranges::any_of(
      std::initializer_list<absl::string_view>{"=", "+", "-", "@", "\t", "\r",
                                               "\n", "＝", "＋", "－", "＠"},
      [&](absl::string_view sign) { return absl::StartsWith(text, sign); });
}

// Quotes are all that CSV has to say that "007" or "1-2" is text.
void AppendQuoted(absl::string_view text, std::string& line) {
  absl::StrAppend(&line, MayStartFormula(text) ? "\"'" : "\"",
                  absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

// Whether a cell is a number, which "007" and "+49" are not meant to be. Nor
// is an id with more digits than a spreadsheet keeps.
bool IsTypedNumber(absl::string_view cell) {
  constexpr size_t kMostDigits = 15;
  if (cell.size() > kMostDigits &&
      std::ranges::all_of(cell, absl::ascii_isdigit))
    return false;
  absl::ConsumePrefix(&cell, "-");
  if (cell.empty() || !(absl::ascii_isdigit(cell[0]) || cell[0] == '.') ||
      (cell.size() > 1 && cell[0] == '0' && absl::ascii_isdigit(cell[1])))
    return false;
  double value = 0;
  return std::from_chars(cell.begin(), cell.end(), value).ptr == cell.end();
}

bool IsBareName(absl::string_view name) {
  return !name.empty() && absl::ascii_isalpha(name[0]) &&
         std::ranges::all_of(name, [](char letter) {
           return absl::ascii_isalnum(letter) || letter == '_';
         });
}

template <typename T>
void AppendNumber(T value, std::string& line) {
  char text[32];
  char* end = std::to_chars(text, std::end(text), value).ptr;
  if constexpr (std::is_same_v<T, float>) {
    // Most readers round to a double first, which can change the last bit.
    double read = 0;
    std::from_chars(text, end, read);
    if (static_cast<float>(read) != value)
      end = std::to_chars(text, std::end(text), double{value}).ptr;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) end = std::copy_n("nan", 3, text);
  }
  line.append(text, end);
}

void AppendCell(const ResultColumn& column, const Tensor& values, int64_t index,
                std::string& line) {
  switch (values.dtype()) {
    case DType::kFloat:
      return AppendNumber(values.data<float>()[index], line);
    case DType::kDouble:
      return AppendNumber(values.data<double>()[index], line);
    case DType::kInt64:
      return AppendNumber(values.data<int64_t>()[index], line);
    case DType::kUint64:
      return AppendNumber(values.data<uint64_t>()[index], line);
    case DType::kBool:
      line += values.data<uint8_t>()[index] != 0 ? "true" : "false";
      return;
    default:
      break;
  }
  const std::string& text = values.data<std::string>()[index];
  if (column.holds_cells && IsTypedNumber(text)) {
    line += text;
  } else {
    AppendQuoted(text, line);
  }
}

std::string NameOfElement(const ResultColumn& column, int64_t index) {
  std::string suffix;
  for (auto dim = column.row_shape.rbegin(); dim != column.row_shape.rend();
       index /= *dim++) {
    if (*dim > 1) suffix = absl::StrCat("_", index % *dim, suffix);
  }
  return column.name + suffix;
}

}  // namespace

absl::StatusOr<std::string> HeaderLine(absl::Span<const ResultColumn> columns,
                                       char separator) {
  constexpr int64_t kMaxCells = 1'000'000;
  std::string line;
  std::set<std::string> names;
  for (const ResultColumn& column : columns) {
    if (PrintedAs(column.dtype) == DType::kInvalid)
      return Unimplemented("a table cannot hold '", column.name,
                           "', which is of type ", column.dtype,
                           "; name a .npy or .npz file");
    const int64_t count = NumElements(column.row_shape);
    if (count < 0 || count > kMaxCells - std::ssize(names))
      return InvalidArgument("'", column.name, "' has rows of shape ",
                             column.row_shape, ", and a table at most ",
                             kMaxCells, " columns; name a .npy or .npz file");
    for (int64_t i = 0; i < count; ++i) {
      const std::string name = NameOfElement(column, i);
      if (!names.insert(name).second)
        return InvalidArgument("two columns would be called '", name,
                               "'; fetch or keep only one of them");
      if (IsBareName(name)) {
        line += name;
      } else {
        AppendQuoted(name, line);
      }
      line += separator;
    }
  }
  if (line.empty())
    return InvalidArgument("the outputs have no elements to make columns of");
  line.back() = '\n';
  return line;
}

absl::StatusOr<std::string> LinesOfBatch(absl::Span<const ResultColumn> columns,
                                         std::vector<Tensor> batch,
                                         char separator) {
  for (Tensor& values : batch) {
    if (PrintedAs(values.dtype()) == values.dtype()) continue;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor wide,
        Tensor::Allocate(PrintedAs(values.dtype()), values.shape()));
    TROUPE_RETURN_IF_ERROR(ConvertElements(values, wide));
    values = std::move(wide);
  }
  std::string lines;
  const int64_t rows = batch[0].dim(0);
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < batch.size(); ++i) {
      const int64_t width = batch[i].size() / rows;
      for (int64_t index = row * width; index < (row + 1) * width; ++index) {
        AppendCell(columns[i], batch[i], index, lines);
        lines += separator;
      }
    }
    lines.back() = '\n';
  }
  return lines;
}

}  // namespace troupe
