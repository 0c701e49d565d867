#include "runtime/data/source/input_data.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/source/file_format.h"
#include "runtime/data/source/source_kinds.h"

namespace troupe {
namespace {

// Up to these sizes, data is read before its job starts.
constexpr int64_t kMostCheckedElements = 1 << 20;  // Of an array.
constexpr int64_t kMostCheckedBytes = 8 << 20;     // Of a table.

Shape WithoutOnes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

absl::string_view KindName(const pb::SourceFile& file) {
  if (file.format() == pb::SourceFile::ARRAY) return "an array";
  return file.format() == pb::SourceFile::TFRECORD ? "a file of TFRecords"
                                                   : "a table";
}

absl::StatusOr<InputData> DescribeFiles(const InputRequest& request,
                                        const SourceTools& tools,
                                        DataCatalog& catalog,
                                        pb::Source& source) {
  for (const std::string& path : request.files) {
    TROUPE_ASSIGN_OR_RETURN(*source.add_file(), IdentifyFile(path, request));
  }
  if (source.file().empty()) return InvalidArgument("no file is named");
  const pb::SourceFile& first = source.file(0);
  for (const pb::SourceFile& file : source.file()) {
    if (KindName(file) != KindName(first))
      return InvalidArgument(file.path(), " is not ", KindName(first), ", as ",
                             first.path(), " is; narrow the pattern");
  }
  const bool is_array = first.format() == pb::SourceFile::ARRAY;
  if (!is_array && !request.array.empty())
    return InvalidArgument(first.path(), " is ", KindName(first),
                           ", so it has no array '", request.array, "'");
  if (!is_array && first.format() != pb::SourceFile::TFRECORD)
    return DescribeTables(request, tools, catalog, source);
  if (!request.columns.empty())
    return InvalidArgument(first.path(), " is ", KindName(first),
                           ", so it has no columns; remove `column`");
  return is_array ? DescribeArrays(request, source)
                  : DescribeTfRecords(request, tools, catalog, source);
}

// Records were verified while they were indexed, and pictures when they were
// listed.
bool IsWorthChecking(const pb::Source& source, const InputData& data) {
  if (source.has_images() ||
      source.file(0).format() == pb::SourceFile::TFRECORD)
    return false;
  const int64_t elements =
      NumElements({data.rows, NumElements(data.row_shape)});
  if (elements <= 0) return false;
  if (source.file(0).format() == pb::SourceFile::ARRAY)
    return elements <= kMostCheckedElements;
  int64_t bytes = 0;
  for (const pb::SourceFile& file : source.file())
    bytes += file.unpacked_bytes();
  return std::max(bytes, elements) <= kMostCheckedBytes;
}

absl::Status ReadAllRows(pb::Source source, const InputData& data,
                         const SourceTools& tools) {
  constexpr int64_t kBytesAtOnce = 256 << 10;
  const int64_t at_once =
      1 + kBytesAtOnce / std::max<int64_t>(data.field.row_bytes(), 8);
  *source.add_field() = data.field;
  source.mutable_pieces()->set_rows(at_once);
  source.mutable_pieces()->set_run(1);
  source.mutable_pieces()->set_most_kept(1);
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<RowSource> opened,
                          RowSource::Open(source, tools, {}));
  for (int64_t begin = 0; begin < data.rows; begin += at_once) {
    std::vector<int64_t> rows(std::min(at_once, data.rows - begin));
    std::iota(rows.begin(), rows.end(), begin);
    TROUPE_ASSIGN_OR_RETURN(
        RowBatch batch,
        RowBatch::Allocate(source, std::move(rows), tools.device->allocator()));
    TROUPE_RETURN_IF_ERROR(opened->Read({&batch, 1}, {}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DataCatalog::Complete(pb::SourceFile& file, int64_t source_bytes,
                                   absl::FunctionRef<absl::Status()> index) {
  std::string key = absl::StrCat(source_bytes, " ", file.SerializeAsString());
  LockGuard lock(mutex_);
  if (const auto found = files_.find(key); found != files_.end()) {
    file = found->second;
    return absl::OkStatus();
  }
  lock.unlock();
  TROUPE_RETURN_IF_ERROR(index());
  lock.lock();
  files_.emplace(std::move(key), file);
  return absl::OkStatus();
}

std::vector<std::string> FilesOf(const InputData& data) {
  std::vector<std::string> paths;
  for (const pb::SourceFile& file : data.source->file())
    paths.push_back(file.path());
  const pb::ImageFolder& folder = data.source->images();
  for (const absl::string_view picture : PicturesOf(folder))
    paths.push_back(absl::StrCat(folder.path(), "/", picture));
  return paths;
}

int64_t StoredBytesOf(const pb::Source& source) {
  int64_t bytes = 0;
  for (const pb::SourceFile& file : source.file()) bytes += file.bytes();
  return bytes;
}

std::optional<Shape> FitRow(const Shape& row, const PartialShape& batch) {
  if (!batch.has_rank()) return row;
  const PartialShape wanted(
      Shape(batch.dims().begin() + 1, batch.dims().end()));
  if (wanted.Accepts(row)) return row;
  const bool fits =
      wanted.IsFullyKnown() && NumElements(wanted.dims()) == NumElements(row) &&
      (wanted.rank() == 1 || WithoutOnes(wanted.dims()) == WithoutOnes(row));
  return fits ? std::optional(wanted.dims()) : std::nullopt;
}

absl::StatusOr<InputData> DescribeInput(const InputRequest& request,
                                        const SourceTools& tools,
                                        DataCatalog& catalog) {
  const auto source = std::make_shared<pb::Source>();
  TROUPE_ASSIGN_OR_RETURN(InputData data,
                          request.images.empty()
                              ? DescribeFiles(request, tools, catalog, *source)
                              : DescribeImages(request, tools, *source));
  for (const pb::SourceFile& file : source->file()) {
    if (__builtin_add_overflow(data.rows, file.rows(), &data.rows) ||
        data.rows > INT64_MAX / 8)
      return InvalidArgument(file.path(), " has too many rows");
  }
  data.rows = RowsOf(*source);
  data.source = source;
  pb::SourceField& field = data.field;
  field.set_dtype(static_cast<int>(request.dtype));
  field.mutable_row_shape()->Add(data.row_shape.begin(), data.row_shape.end());
  const int64_t bytes =
      NumElements({NumElements(data.row_shape),
                   static_cast<int64_t>(ElementSize(request.dtype))});
  if (bytes < 0 || bytes > INT64_MAX / 8)
    return InvalidArgument("a row of shape ", data.row_shape, " is too large");
  field.set_row_bytes(field.row_bytes() + bytes);
  if (IsWorthChecking(*source, data))
    TROUPE_RETURN_IF_ERROR(ReadAllRows(*source, data, tools));
  return data;
}

}  // namespace troupe
