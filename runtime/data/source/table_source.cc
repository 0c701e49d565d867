// Tables as a source: what CSV and Parquet have in common.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/data/parquet/parquet_file.h"
#include "runtime/data/parquet/parquet_folder.h"
#include "runtime/data/records/described_file.h"
#include "runtime/data/source/piece_source.h"
#include "runtime/data/source/source_kinds.h"
#include "runtime/data/table/column_names.h"
#include "runtime/data/table/csv_dialect.h"
#include "runtime/data/table/csv_file.h"

namespace troupe {
namespace {

absl::StatusOr<std::unique_ptr<TableFile>> OpenTableFile(
    const std::string& path, DataFile::Stamp stamp,
    const pb::SourceFile& described, PausedReads& paused,
    std::shared_ptr<PausedCursors> cursors) {
  if (described.format() == pb::SourceFile::CSV)
    return OpenCsv(path, stamp, described, paused);
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path));
  TROUPE_RETURN_IF_ERROR(file.CheckUnchanged(stamp));
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<TableFile> table,
                          OpenParquet(path, file, std::move(cursors)));
  return WithPartitionColumns(std::move(table), described.path());
}

// Where a field's values are in one file.
struct FieldColumns {
  static absl::StatusOr<FieldColumns> Find(const pb::SourceField& field,
                                           const TableFile& table,
                                           const ColumnNames& names) {
    FieldColumns found;
    for (const std::string& name : field.column()) {
      TROUPE_ASSIGN_OR_RETURN(const int column, names.Find(name));
      found.requests.push_back({column, static_cast<DType>(field.dtype())});
      TROUPE_ASSIGN_OR_RETURN(const Shape cell,
                              table.CellShape(found.requests.back()));
      if (cell.size() > 1 && field.column_size() == 1) found.nesting = cell;
      const int64_t width = NumElements(cell);
      found.widths.push_back(width);
      found.width += width;
    }
    return found;
  }

  std::vector<TableFile::Request> requests;
  std::vector<int64_t> widths;
  int64_t width = 0;  // Their sum.
  Shape nesting;      // Empty, unless the only column has lists of lists.
};

// Copies a column's values to a place in each row of `to`.
template <typename From, typename To>
void Interleave(Tensor& from, Tensor& to, int64_t place) {
  const int64_t width = ElementsInRow(from);
  const int64_t stride = ElementsInRow(to);
  From* value = from.data<From>();
  To* row = to.data<To>() + place;
  for (int64_t left = to.dim(0); left > 0; --left, row += stride) {
    for (int64_t i = 0; i < width; ++i)
      row[i] = static_cast<To>(std::move(*value++));
  }
}

class TableShard final : public PieceSource::Shard {
 public:
  TableShard(std::unique_ptr<TableFile> table, std::vector<FieldColumns> fields,
             const SourceTools& tools)
      : table_(std::move(table)), fields_(std::move(fields)), tools_(tools) {
    for (const FieldColumns& field : fields_)
      requests_.insert(requests_.end(), field.requests.begin(),
                       field.requests.end());
  }

  absl::Status Read(int64_t begin, absl::Span<Tensor> fields,
                    const StopSignal& stop) const override {
    const int64_t rows = fields[0].dim(0);
    TROUPE_ASSIGN_OR_RETURN(std::vector<TableFile::Cells> cells,
                            table_->Read(begin, begin + rows, requests_, stop));
    absl::Span<TableFile::Cells> rest = absl::MakeSpan(cells);
    for (size_t i = 0; i < fields.size(); ++i) {
      TROUPE_RETURN_IF_ERROR(Assemble(begin, fields_[i], rest, fields[i]));
      rest.remove_prefix(fields_[i].requests.size());
    }
    return absl::OkStatus();
  }

 private:
  // Numbers are gathered in the widest type of their kind. So a whole number
  // rounds to a float as its text would, whatever the format stores.
  static DType WideType(DType dtype) {
    if (dtype == DType::kString || dtype == DType::kUint64) return dtype;
    return IsFloating(dtype) ? DType::kDouble : DType::kInt64;
  }

  absl::Status Assemble(int64_t begin, const FieldColumns& field,
                        absl::Span<TableFile::Cells> cells, Tensor& to) const {
    const DType wide_type = WideType(to.dtype());
    Tensor wide = to;
    if (wide_type != to.dtype()) {
      TROUPE_ASSIGN_OR_RETURN(wide, Tensor::Allocate(wide_type, to.shape()));
    }
    int64_t place = 0;
    for (size_t i = 0; i < field.requests.size(); ++i) {
      if (cells[i].first_missing >= 0)
        return Blame(begin + cells[i].first_missing, field, place,
                     InvalidArgument("the value is missing; fill it in, or "
                                     "remove the row"));
      Tensor& values = cells[i].values;
      if (values.rank() != 2 || values.dim(0) != to.dim(0) ||
          values.dim(1) != field.widths[i])
        return FileHasChanged();
      TROUPE_RETURN_IF_ERROR(Widen(begin, field, place, values, wide));
      place += field.widths[i];
    }
    if (wide_type == DType::kDouble) {
      const absl::Span<double> all = wide.flat<double>();
      const int64_t bad =
          std::ranges::find_if_not(
              all, [](double value) { return std::isfinite(value); }) -
          all.begin();
      if (bad < wide.size())
        return Blame(begin + bad / field.width, field, bad % field.width,
                     InvalidArgument(std::isnan(all[bad])
                                         ? "the value is NaN, and so missing"
                                         : "the value is not finite",
                                     "; fill it in, or remove the row"));
    }
    if (wide_type == to.dtype()) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(const Tensor narrow,
                            Convert(begin, field, 0, wide, to.dtype()));
    CopyRows(narrow, 0, to, 0, to.dim(0));
    return absl::OkStatus();
  }

  absl::Status Widen(int64_t begin, const FieldColumns& field, int64_t place,
                     Tensor& values, Tensor& wide) const {
    const auto is = [&](DType from, DType to) {
      return values.dtype() == from && wide.dtype() == to;
    };
    if (is(DType::kString, DType::kString)) {
      Interleave<std::string, std::string>(values, wide, place);
    } else if (is(DType::kFloat, DType::kDouble)) {
      Interleave<float, double>(values, wide, place);
    } else if (is(DType::kInt64, DType::kDouble)) {
      Interleave<int64_t, double>(values, wide, place);
    } else if (is(DType::kUint64, DType::kDouble)) {
      Interleave<uint64_t, double>(values, wide, place);
    } else {
      TROUPE_ASSIGN_OR_RETURN(
          values, Convert(begin, field, place, values, wide.dtype()));
      if (wide.dtype() == DType::kDouble) {
        Interleave<double, double>(values, wide, place);
      } else {
        Interleave<uint64_t, uint64_t>(values, wide, place);
      }
    }
    return absl::OkStatus();
  }

  // `values` are those from `place` on in each of the field's rows.
  absl::StatusOr<Tensor> Convert(int64_t begin, const FieldColumns& field,
                                 int64_t place, const Tensor& values,
                                 DType dtype) const {
    absl::StatusOr<Tensor> converted = tools_.convert(values, dtype);
    if (converted.ok()) return converted;
    TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                            values.Reshaped({values.size()}));
    const int64_t width = ElementsInRow(values);
    for (int64_t i = 0; i < flat.size(); ++i) {
      const absl::Status one =
          tools_.convert(flat.Rows(i, i + 1), dtype).status();
      if (!one.ok())
        return Blame(begin + i / width, field, place + i % width, one);
    }
    return converted;
  }

  absl::Status Blame(int64_t row, const FieldColumns& field, int64_t place,
                     const absl::Status& error) const {
    size_t i = 0;
    while (i + 1 < field.widths.size() && place >= field.widths[i])
      place -= field.widths[i++];
    return Annotate(error,
                    CellName(table_->RowNumber(row),
                             table_->columns()[field.requests[i].column]));
  }

  const std::unique_ptr<TableFile> table_;
  const std::vector<FieldColumns> fields_;
  const SourceTools& tools_;
  std::vector<TableFile::Request> requests_;  // Of all the fields.
};

class TableSource final : public PieceSource {
 public:
  using PieceSource::PieceSource;

 private:
  absl::StatusOr<std::unique_ptr<Shard>> OpenShard(
      const std::string& path, DataFile::Stamp stamp,
      const pb::SourceFile& described, PausedReads& paused) const override {
    TROUPE_ASSIGN_OR_RETURN(
        std::unique_ptr<TableFile> table,
        OpenTableFile(path, stamp, described, paused, cursors_));
    if (table->rows() != described.rows()) return FileHasChanged();
    const ColumnNames names(table->columns());
    std::vector<FieldColumns> fields;
    for (const pb::SourceField& field : source().field()) {
      TROUPE_ASSIGN_OR_RETURN(fields.emplace_back(),
                              FieldColumns::Find(field, *table, names));
      if (fields.back().width != NumElements(field.row_shape()))
        return FileHasChanged();
    }
    return std::make_unique<TableShard>(std::move(table), std::move(fields),
                                        tools());
  }

  const std::shared_ptr<PausedCursors> cursors_ =
      std::make_shared<PausedCursors>();
};

// An input that names no columns takes the one with its own name. A Keras
// export puts "x_" or "y_" before the keys of a dict.
std::vector<std::string> NamesToSeek(const InputRequest& request) {
  if (!request.columns.empty()) return request.columns;
  std::vector<std::string> names = {request.name};
  if (absl::StartsWith(request.name, "x_") ||
      absl::StartsWith(request.name, "y_"))
    names.push_back(request.name.substr(2));
  return names;
}

// Looks at one file, and indexes it if it has the columns.
class TableSurvey {
 public:
  TableSurvey(const InputRequest& request, pb::SourceFile& described)
      : request_(request), described_(described) {}

  absl::Status Run(int64_t source_bytes, DataCatalog& catalog) {
    TROUPE_ASSIGN_OR_RETURN(const DataFile file,
                            DataFile::Open(described_.path()));
    return Annotate(Look(file, source_bytes, catalog), described_.path());
  }

  const pb::SourceField& field() const { return field_; }
  int64_t width() const { return columns_.width; }
  const Shape& nesting() const { return columns_.nesting; }
  // Such as "4 values", for an error.
  std::string Contents() const {
    if (!nesting().empty()) return "lists of shape " + ShapeText(nesting());
    return absl::StrCat(width(), width() == 1 ? " value" : " values");
  }
  int64_t text_bytes() const { return text_bytes_; }

 private:
  absl::Status Look(const DataFile& file, int64_t source_bytes,
                    DataCatalog& catalog) {
    const bool is_csv = described_.format() == pb::SourceFile::CSV;
    if (is_csv) {
      TROUPE_ASSIGN_OR_RETURN(*described_.mutable_dialect(),
                              FindCsvDialect(file, described_.index().packing(),
                                             NamesToSeek(request_)));
    }
    PausedReads paused(0);
    TROUPE_ASSIGN_OR_RETURN(
        const std::unique_ptr<TableFile> table,
        OpenTableFile(described_.path(), file.stamp(), described_, paused,
                      std::make_shared<PausedCursors>()));
    TROUPE_RETURN_IF_ERROR(FindColumns(*table));
    TROUPE_RETURN_IF_ERROR(catalog.Complete(described_, source_bytes, [&] {
      return is_csv ? IndexCsv(file, source_bytes, request_.stop, described_)
                    : NoteFooter(file, *table);
    }));
    for (const TableFile::Request& column : columns_.requests) {
      if (column.dtype == DType::kString)
        text_bytes_ += table->TextBytes(column.column);
    }
    return absl::OkStatus();
  }

  absl::Status FindColumns(const TableFile& table) {
    const ColumnNames names(table.columns());
    field_.set_dtype(static_cast<int>(request_.dtype));
    for (const std::string& name : NamesToSeek(request_)) {
      if (!request_.columns.empty() ||
          (field_.column().empty() && names.Has(name)))
        field_.add_column(name);
    }
    if (field_.column().empty())
      return InvalidArgument(
          "it has no column ", Quoted(request_.name),
          "; say which the input takes with column: [\"a\", \"b\"], out of ",
          names.List());
    TROUPE_ASSIGN_OR_RETURN(columns_, FieldColumns::Find(field_, table, names));
    return absl::OkStatus();
  }

  // A Parquet file ends with its own index.
  absl::Status NoteFooter(const DataFile& file, const TableFile& table) {
    constexpr int64_t kCheckedBytes = 64 << 10;
    described_.set_rows(table.rows());
    described_.set_block_rows(table.block_rows());
    described_.set_unpacked_bytes(file.bytes());
    described_.set_checked_begin(
        std::max<int64_t>(file.bytes() - kCheckedBytes, 0));
    described_.set_checked_end(file.bytes());
    TROUPE_ASSIGN_OR_RETURN(
        const uint32_t checksum,
        ChecksumOfBytes(file, described_.checked_begin(), file.bytes(), {}));
    described_.set_checksum(checksum);
    return absl::OkStatus();
  }

  const InputRequest& request_;
  pb::SourceFile& described_;
  pb::SourceField field_;
  FieldColumns columns_;
  int64_t text_bytes_ = 0;
};

// The values are in order, so they fill a row of any shape that has as many.
// But lists of lists have axes, which must suit the model's as an array's do.
std::optional<Shape> ShapeOfColumns(const TableSurvey& survey,
                                    const PartialShape& batch) {
  if (!survey.nesting().empty()) return FitRow(survey.nesting(), batch);
  const int64_t width = survey.width();
  if (!batch.has_rank()) return width == 1 ? Shape() : Shape({width});
  Shape row(batch.dims().begin() + 1, batch.dims().end());
  if (NumElements(row) == width) return row;
  return FitRow({width}, batch);
}

}  // namespace

absl::StatusOr<InputData> DescribeTables(const InputRequest& request,
                                         const SourceTools& tools,
                                         DataCatalog& catalog,
                                         pb::Source& source) {
  const DType dtype = request.dtype;
  if (!IsFloating(dtype) && !IsInteger(dtype) && dtype != DType::kBool &&
      dtype != DType::kString)
    return InvalidArgument(source.file(0).path(), " is a table, whose cells ",
                           "cannot give the ", dtype, " of '", request.name,
                           "'");
  std::vector<TableSurvey> surveys;
  surveys.reserve(source.file_size());
  for (pb::SourceFile& file : *source.mutable_file())
    surveys.emplace_back(request, file);
  const int64_t source_bytes = StoredBytesOf(source);
  TROUPE_RETURN_IF_ERROR(tools.ForEach(source.file_size(), [&](int64_t index) {
    return surveys[index].Run(source_bytes, catalog);
  }));
  // Only a row shows how long a column's lists are.
  int first = 0;
  while (first + 1 < source.file_size() && source.file(first).rows() == 0)
    ++first;
  const std::optional<Shape> row =
      ShapeOfColumns(surveys[first], request.shape);
  if (!row || surveys[first].width() == 0)
    return InvalidArgument(
        source.file(first).path(), " gives ", surveys[first].Contents(),
        " for each row from the columns that are named, "
        "but '",
        request.name, "' takes batches of shape ", request.shape);
  InputData data = {.row_shape = *row, .field = surveys[0].field()};
  double text_bytes = 0;
  double rows = 0;
  for (int i = 0; i < source.file_size(); ++i) {
    if (source.file(i).rows() > 0 &&
        ShapeOfColumns(surveys[i], request.shape) != row)
      return InvalidArgument(source.file(i).path(), " gives ",
                             surveys[i].Contents(), " for each row, but ",
                             source.file(first).path(), " gives ",
                             surveys[first].Contents());
    text_bytes += static_cast<double>(surveys[i].text_bytes());
    rows += static_cast<double>(source.file(i).rows());
  }
  data.field.set_row_bytes(static_cast<int64_t>(
      std::clamp(text_bytes / std::max(rows, 1.0), 0.0, 0x1p40)));
  return data;
}

absl::StatusOr<std::unique_ptr<RowSource>> OpenTables(
    const pb::Source& source, const SourceTools& tools) {
  if (!PieceSource::HasPieces(source)) return MalformedSource();
  for (const pb::SourceField& field : source.field()) {
    if (NumElements(field.row_shape()) == 0) return MalformedSource();
  }
  return std::make_unique<TableSource>(source, tools);
}

}  // namespace troupe
