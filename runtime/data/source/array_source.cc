// Arrays as a source: in memory, or if they are large, read a row at a time.
#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/core/status.h"
#include "runtime/data/archive.h"
#include "runtime/data/array_file.h"
#include "runtime/data/source/source_kinds.h"
#include "runtime/device/files/data_file.h"

namespace troupe {
namespace {

// Arrays up to this size are kept in memory, and are converted once if they
// then still have no more.
constexpr int64_t kMostResidentBytes = 256 << 20;

// Whether the rows lie in the file as they would in a tensor.
absl::StatusOr<bool> HasPlainRows(const DataFile& file,
                                  const ArrayLayout& layout) {
  TROUPE_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(8));
  return !IsGzip(start) && !IsZip(start) && IsPlain(layout.dtype) &&
         (!layout.big_endian || layout.item_bytes == 1) &&
         (!layout.column_major || layout.shape.size() == 1) &&
         file.bytes() - layout.offset ==
             NumElements({NumElements(layout.shape), layout.item_bytes});
}

class ArraySource final : public RowSource {
 public:
  ArraySource(const pb::Source& source, const SourceTools& tools)
      : source_(source),
        tools_(tools),
        joined_files_(source),
        dtype_(static_cast<DType>(source.field(0).dtype())),
        row_elements_(NumElements(source.field(0).row_shape())) {}

  absl::Status Load(const StopSignal& stop) {
    const bool is_small = StoredBytesOf(source_) <= kMostResidentBytes;
    const int64_t converted =
        NumElements({RowsOf(source_), row_elements_,
                     static_cast<int64_t>(ElementSize(dtype_))});
    for (const pb::SourceFile& file : source_.file()) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      TROUPE_ASSIGN_OR_RETURN(
          Part part,
          LoadPart(file, is_small,
                   converted >= 0 && converted <= kMostResidentBytes));
      is_in_memory_ &= part.array.has_value() && part.dtype == dtype_;
      parts_.push_back(std::move(part));
    }
    return absl::OkStatus();
  }

  bool is_in_memory() const override { return is_in_memory_; }

  absl::Status Read(absl::Span<RowBatch> batches,
                    const StopSignal& stop) override {
    if (!is_in_memory_)
      return tools_.ForEach(std::ssize(batches), [&](int64_t index) {
        return ReadByParts(batches[index], stop);
      });
    for (RowBatch& batch : batches) {
      for (int64_t i = 0; i < std::ssize(batch.rows); ++i) {
        const auto [file, row] = joined_files_.Locate(batch.rows[i]);
        CopyRows(parts_[file].array, row, batch.fields[0], i);
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Part {
    std::string path;
    DType dtype = DType::kInvalid;
    Tensor array;  // Without one, the rows are in the file, from `offset` on.
    int64_t offset = 0;
    DataFile::Stamp stamp;
  };

  absl::StatusOr<Part> LoadPart(const pb::SourceFile& described, bool is_small,
                                bool converts) const {
    Part part;
    TROUPE_ASSIGN_OR_RETURN(part.path, tools_.files->Resolve(described.path()));
    TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(part.path));
    TROUPE_ASSIGN_OR_RETURN(const ArrayLayout layout,
                            DescribeArray(part.path, described.member()));
    const auto check_shape = [&](const Shape& shape) {
      return !shape.empty() && shape[0] == described.rows() &&
                     NumElements(absl::MakeSpan(shape).subspan(1)) ==
                         row_elements_
                 ? absl::OkStatus()
                 : Annotate(FileHasChanged(), part.path);
    };
    TROUPE_RETURN_IF_ERROR(check_shape(layout.shape));
    part.dtype = layout.dtype;
    part.offset = layout.offset;
    part.stamp = file.stamp();
    TROUPE_ASSIGN_OR_RETURN(const bool is_plain, HasPlainRows(file, layout));
    if (is_plain && !is_small) return part;

    TROUPE_ASSIGN_OR_RETURN(part.array,
                            ReadArray(part.path, described.member()));
    TROUPE_RETURN_IF_ERROR(check_shape(part.array.shape()));
    if (converts) {
      absl::StatusOr<Tensor> converted = tools_.convert(part.array, dtype_);
      TROUPE_RETURN_IF_ERROR(Annotate(converted.status(), part.path));
      part.array = *std::move(converted);
    }
    part.dtype = part.array.dtype();
    return part;
  }

  // Reads the rows that one file has together, and converts them at once.
  absl::Status ReadByParts(RowBatch& batch, const StopSignal& stop) const {
    std::vector<std::pair<int64_t, int64_t>> wanted;  // A row, and its place.
    wanted.reserve(batch.rows.size());
    for (const int64_t row : batch.rows)
      wanted.emplace_back(row, std::ssize(wanted));
    std::ranges::sort(wanted);
    for (size_t first = 0; first < wanted.size();) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      const int file = joined_files_.Locate(wanted[first].first).file;
      std::vector<int64_t> rows;
      for (size_t i = first; i < wanted.size(); ++i) {
        const JoinedFiles::Place place = joined_files_.Locate(wanted[i].first);
        if (place.file != file) break;
        rows.push_back(place.row);
      }
      const absl::StatusOr<Tensor> read = ReadPart(parts_[file], rows);
      TROUPE_RETURN_IF_ERROR(Annotate(read.status(), parts_[file].path));
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        CopyRows(*read, i, batch.fields[0], wanted[first++].second);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> ReadPart(const Part& part,
                                  absl::Span<const int64_t> rows) const {
    TROUPE_ASSIGN_OR_RETURN(Tensor stored,
                            tools_.device->allocator().Allocate(
                                part.dtype, {std::ssize(rows), row_elements_}));
    if (part.array.has_value()) {
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        CopyRows(part.array, rows[i], stored, i);
    } else {
      TROUPE_RETURN_IF_ERROR(ReadFromFile(part, rows, stored));
    }
    return tools_.convert(stored, dtype_);
  }

  // The disk is asked for all the rows before any is waited for.
  static absl::Status ReadFromFile(const Part& part,
                                   absl::Span<const int64_t> rows,
                                   Tensor& stored) {
    TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(part.path));
    const size_t row_bytes = stored.bytes() / rows.size();
    std::vector<std::pair<int64_t, absl::Span<char>>> pending;
    for (size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
      while (++end < rows.size() && rows[end] == rows[end - 1] + 1) {
      }
      const int64_t offset =
          part.offset + rows[begin] * static_cast<int64_t>(row_bytes);
      const absl::Span<char> to(stored.raw() + begin * row_bytes,
                                (end - begin) * row_bytes);
      if (!file.ReadIfCached(offset, to)) pending.emplace_back(offset, to);
    }
    for (const auto& [offset, to] : pending)
      TROUPE_RETURN_IF_ERROR(file.Read(offset, to));
    TROUPE_RETURN_IF_ERROR(file.CheckUnchanged(part.stamp));
    if (part.dtype == DType::kBool &&
        std::ranges::any_of(stored.flat<uint8_t>(),
                            [](uint8_t byte) { return byte > 1; }))
      return DataLoss("a bool is neither 0 nor 1");
    return absl::OkStatus();
  }

  const pb::Source& source_;
  const SourceTools tools_;
  const JoinedFiles joined_files_;
  const DType dtype_;
  const int64_t row_elements_;
  std::vector<Part> parts_;
  bool is_in_memory_ = true;
};

}  // namespace

absl::StatusOr<InputData> DescribeArrays(const InputRequest& request,
                                         pb::Source& source) {
  InputData data;
  for (pb::SourceFile& file : *source.mutable_file()) {
    const std::string& path = file.path();
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> members,
                            ListArrays(path));
    file.set_member(request.array.empty() && members.size() > 1
                        ? request.name
                        : request.array);
    TROUPE_ASSIGN_OR_RETURN(const ArrayLayout layout,
                            DescribeArray(path, file.member()));
    const std::optional<Shape> row =
        layout.shape.empty()
            ? std::nullopt
            : FitRow(Shape(layout.shape.begin() + 1, layout.shape.end()),
                     request.shape);
    if (!row || NumElements(layout.shape) < 0)
      return InvalidArgument(path, " has shape ", layout.shape, ", but '",
                             request.name, "' takes batches of shape ",
                             request.shape);
    if (&file != &source.file(0) && *row != data.row_shape)
      return InvalidArgument(path, " has rows of shape ", *row, ", but ",
                             source.file(0).path(), " has ", data.row_shape);
    data.row_shape = *row;
    file.set_rows(layout.shape[0]);
  }
  return data;
}

absl::StatusOr<std::unique_ptr<RowSource>> OpenArrays(const pb::Source& source,
                                                      const SourceTools& tools,
                                                      const StopSignal& stop) {
  if (source.field_size() != 1) return MalformedSource();
  auto arrays = std::make_unique<ArraySource>(source, tools);
  TROUPE_RETURN_IF_ERROR(arrays->Load(stop));
  return arrays;
}

}  // namespace troupe
