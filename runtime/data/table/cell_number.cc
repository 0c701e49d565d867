#include "runtime/data/table/cell_number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

using Decimals = pb::CsvDialect::Decimals;

constexpr absl::string_view kNoBreakSpace = "\u00A0";
constexpr absl::string_view kThousandsMarks[] = {" ", "'", kNoBreakSpace,
                                                 "\u202F", "\u2019"};
// As spreadsheets write them in several languages.
constexpr absl::string_view kTrueWords[] = {"true",      "wahr", "vrai",
                                            "verdadero", "vero", "waar"};
constexpr absl::string_view kFalseWords[] = {"false", "falsch", "faux", "falso",
                                             "onwaar"};
constexpr absl::string_view kMissingWords[] = {
    "", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?"};

bool IsOneOf(absl::string_view cell,
             absl::Span<const absl::string_view> words) {
  return std::ranges::any_of(words, [&](absl::string_view word) {
    return absl::EqualsIgnoreCase(cell, word);
  });
}

template <typename T>
bool ParseWhole(absl::string_view text, T& number) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return stop == end && error == std::errc();
}

bool ParseFinite(absl::string_view text, double& number) {
  return ParseWhole(text, number) && std::isfinite(number);
}

absl::string_view WithoutBlanks(absl::string_view cell) {
  do {
    cell = absl::StripAsciiWhitespace(cell);
  } while (absl::ConsumePrefix(&cell, kNoBreakSpace) ||
           absl::ConsumeSuffix(&cell, kNoBreakSpace));
  return cell;
}

// A cell that is written again as from_chars takes it.
class Respelling {
 public:
  // The cell's value if `decimal` is its decimal mark, and the other of the two
  // sets off thousands.
  std::optional<double> Read(absl::string_view cell, char decimal) {
    size_ = 0;
    if (cell.size() > text_.size()) return std::nullopt;
    if (absl::ConsumePrefix(&cell, "-") ||
        absl::ConsumePrefix(&cell, "\u2212")) {
      text_[size_++] = '-';
    } else {
      absl::ConsumePrefix(&cell, "+");
    }
    if (cell.empty() || cell.front() == '-') return std::nullopt;
    const bool leads_with_zero = cell.front() == '0';
    const size_t first_digits = TakeDigits(cell);
    const absl::string_view other = decimal == '.' ? "," : ".";
    while (absl::ConsumePrefix(&cell, other) || TakeThousandsMark(cell)) {
      if (leads_with_zero || first_digits < 1 || first_digits > 3 ||
          TakeDigits(cell) != 3)
        return std::nullopt;
    }
    if (absl::ConsumePrefix(&cell, {&decimal, 1})) text_[size_++] = '.';
    for (const char c : cell) text_[size_++] = c;
    double number = 0;
    return ParseFinite(text(), number) ? std::optional(number) : std::nullopt;
  }

  absl::string_view text() const { return {text_.data(), size_}; }

 private:
  size_t TakeDigits(absl::string_view& cell) {
    size_t count = 0;
    for (; count < cell.size() && absl::ascii_isdigit(cell[count]); ++count)
      text_[size_++] = cell[count];
    cell.remove_prefix(count);
    return count;
  }

  static bool TakeThousandsMark(absl::string_view& cell) {
    if (cell.empty() || cell.front() == '.' || cell.front() == ',')
      return false;
    return std::ranges::any_of(kThousandsMarks, [&](absl::string_view mark) {
      return absl::ConsumePrefix(&cell, mark);
    });
  }

  std::array<char, 400> text_;  // NOLINT(*-member-init): only size_ are read.
  size_t size_ = 0;
};

absl::Status NotANumber(absl::string_view cell, Decimals decimals) {
  if (IsOneOf(cell, kMissingWords))
    return InvalidArgument(
        cell.empty() ? "the cell is empty" : "the cell is " + Quoted(cell),
        ", so its number is missing; fill it in, or remove the row");
  if (DecimalsShownBy(cell) != pb::CsvDialect::UNKNOWN)
    return InvalidArgument(
        Quoted(cell), " does not suit a column whose numbers have a decimal ",
        decimals == pb::CsvDialect::POINT ? "point" : "comma",
        "; write them all one way");
  double number = 0;
  return InvalidArgument(Quoted(cell), " is not a ",
                         ParseWhole(cell, number) ? "finite " : "", "number");
}

// Leaves the number's text in `spelling`.
absl::StatusOr<double> ReadAnyCell(absl::string_view cell, Decimals decimals,
                                   Respelling& spelling) {
  cell = WithoutBlanks(cell);
  const bool favours_comma = decimals == pb::CsvDialect::COMMA ||
                             decimals == pb::CsvDialect::LIKELY_COMMA;
  const char favoured = favours_comma ? ',' : '.';
  const char other = favours_comma ? '.' : ',';
  std::optional<double> number = spelling.Read(cell, favoured);
  const bool is_settled =
      decimals == pb::CsvDialect::POINT || decimals == pb::CsvDialect::COMMA ||
      (decimals != pb::CsvDialect::UNKNOWN && !absl::StrContains(cell, other));
  if (!is_settled && !number) {
    number = spelling.Read(cell, other);
  } else if (!is_settled) {
    const std::optional<double> rival = Respelling().Read(cell, other);
    if (rival && *rival != *number)
      return InvalidArgument(
          Quoted(cell), " is ambiguous: the file does not show whether its ",
          absl::StrContains(cell, ',') ? "comma" : "point",
          " is a decimal mark or a thousands separator; save the numbers "
          "without separators, with decimal points and commas between them");
  }
  if (number) return *number;
  if (IsOneOf(cell, kTrueWords)) return 1;
  if (IsOneOf(cell, kFalseWords)) return 0;
  return NotANumber(cell, decimals);
}

}  // namespace

Decimals DecimalsShownBy(absl::string_view cell) {
  cell = WithoutBlanks(cell);
  const bool suits_point = Respelling().Read(cell, '.').has_value();
  const bool suits_comma = Respelling().Read(cell, ',').has_value();
  if (suits_point == suits_comma) return pb::CsvDialect::UNKNOWN;
  return suits_point ? pb::CsvDialect::POINT : pb::CsvDialect::COMMA;
}

absl::Status ParseCell(absl::string_view cell, Decimals decimals,
                       double& number) {
  if ((decimals == pb::CsvDialect::POINT ||
       decimals == pb::CsvDialect::LIKELY_POINT) &&
      ParseFinite(cell, number))
    return absl::OkStatus();
  Respelling spelling;
  TROUPE_ASSIGN_OR_RETURN(number, ReadAnyCell(cell, decimals, spelling));
  return absl::OkStatus();
}

absl::Status ParseCell(absl::string_view cell, Decimals decimals,
                       int64_t& number) {
  constexpr double kFirstInexact = 0x1p53;
  if (ParseWhole(cell, number)) return absl::OkStatus();
  Respelling spelling;
  TROUPE_ASSIGN_OR_RETURN(const double value,
                          ReadAnyCell(cell, decimals, spelling));
  if (ParseWhole(spelling.text(), number)) return absl::OkStatus();
  if (std::abs(value) >= kFirstInexact)
    return InvalidArgument(Quoted(cell), " does not fit exactly in int64");
  if (value != std::trunc(value))
    return InvalidArgument(Quoted(cell),
                           " is not a whole number, as the input needs");
  number = static_cast<int64_t>(value);
  return absl::OkStatus();
}

}  // namespace troupe
