#include "runtime/data/parquet/stored_values.h"

#include <algorithm>
#include <string>

#include "runtime/core/status.h"
#include "runtime/data/table/cell_number.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

template <typename Number>
absl::StatusOr<Tensor> ParsedNumbers(const StoredColumn& column,
                                     const Tensor& texts, int64_t first_row) {
  const auto decimals = column.decimal_scale ? pb::CsvDialect::POINT
                                             : pb::CsvDialect::LIKELY_POINT;
  TROUPE_ASSIGN_OR_RETURN(Tensor numbers,
                          Tensor::Allocate(kDTypeOf<Number>, texts.shape()));
  for (int64_t i = 0; i < texts.size(); ++i) {
    const absl::Status parsed = ParseCell(texts.data<std::string>()[i],
                                          decimals, numbers.data<Number>()[i]);
    if (!parsed.ok())
      return Annotate(parsed,
                      CellName(first_row + i / texts.dim(1) + 1, column.name));
  }
  return numbers;
}

absl::StatusOr<Tensor> PrintedIntegers(const Tensor& integers) {
  TROUPE_ASSIGN_OR_RETURN(Tensor texts,
                          Tensor::Allocate(DType::kString, integers.shape()));
  const auto print = [&]<typename Integer>(Integer) {
    std::ranges::transform(integers.flat<Integer>(), texts.data<std::string>(),
                           [](Integer value) { return absl::StrCat(value); });
    return texts;
  };
  switch (integers.dtype()) {
    case DType::kInt32:
      return print(int32_t{});
    case DType::kUint32:
      return print(uint32_t{});
    case DType::kInt64:
      return print(int64_t{});
    default:
      return print(uint64_t{});
  }
}

}  // namespace

absl::Status CheckReadableAs(const StoredColumn& column, DType wanted) {
  if (column.dtype == DType::kInvalid)
    return Unimplemented(
        "column ", Quoted(column.name), " has the type ", column.type,
        ", which cannot be read; save it as numbers, strings or lists of them");
  const bool has_one_spelling =
      IsInteger(column.dtype) ||
      (column.dtype == DType::kString && !column.decimal_scale);
  if (wanted == DType::kString && !has_one_spelling)
    return InvalidArgument("column ", Quoted(column.name), " has the type ",
                           column.type,
                           ", but the model wants strings; save it as strings");
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ValuesAs(DType wanted, const StoredColumn& column,
                                const Tensor& stored, int64_t first_row) {
  if ((stored.dtype() == DType::kString) == (wanted == DType::kString))
    return stored;
  if (wanted == DType::kString) return PrintedIntegers(stored);
  return IsFloating(wanted) ? ParsedNumbers<double>(column, stored, first_row)
                            : ParsedNumbers<int64_t>(column, stored, first_row);
}

}  // namespace troupe
