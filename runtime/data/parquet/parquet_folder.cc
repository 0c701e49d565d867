#include "runtime/data/parquet/parquet_folder.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/data/parquet/stored_values.h"
#include "runtime/data/table/column_names.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

constexpr absl::string_view kNullPartition = "__HIVE_DEFAULT_PARTITION__";

bool IsPartition(absl::string_view name) {
  return absl::StrContains(name, '=') && name.front() != '=';
}

// Adds the parts at any depth to `parts`, and all else to `others`.
absl::Status ListParts(const std::filesystem::path& folder,
                       const FileSystem& disk, std::vector<std::string>& parts,
                       std::vector<std::string>& others) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.ListIfPresent(folder));
  for (const std::string& name : names) {
    if (name.front() == '.' || (name.front() == '_' && !IsPartition(name)))
      continue;
    const std::string path = folder / name;
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk.KindOfEntry(path));
    if (kind == FileKind::kFolder && IsPartition(name)) {
      TROUPE_RETURN_IF_ERROR(ListParts(path, disk, parts, others));
    } else if (kind != FileKind::kFolder &&
               absl::EndsWithIgnoreCase(name, ".parquet")) {
      parts.push_back(path);
    } else {
      others.push_back(path);
    }
  }
  return absl::OkStatus();
}

// Writers put "%2F" for "/", and so on.
std::string WithoutPercentEscapes(absl::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const std::optional<char> byte = PercentEscapeAt(text);
    plain += byte.value_or(text[0]);
    text.remove_prefix(byte ? 3 : 1);
  }
  return plain;
}

class PartitionedFile final : public TableFile {
 public:
  PartitionedFile(std::unique_ptr<TableFile> part,
                  const std::filesystem::path& folder)
      : part_(std::move(part)), columns_(part_->columns()) {
    // The nearest folder counts, if two name one column.
    for (auto above = folder; above.has_relative_path();
         above = above.parent_path()) {
      const std::string name = above.filename();
      if (!IsPartition(name)) break;
      const size_t equals = name.find('=');
      std::string column = WithoutPercentEscapes(name.substr(0, equals));
      if (ColumnNames(columns_).Has(column)) continue;
      columns_.push_back(std::move(column));
      values_.push_back(WithoutPercentEscapes(name.substr(equals + 1)));
    }
  }

  const std::vector<std::string>& columns() const override { return columns_; }
  int64_t rows() const override { return part_->rows(); }
  int64_t block_rows() const override { return part_->block_rows(); }

  absl::StatusOr<Shape> CellShape(const Request& request) const override {
    if (ValueOf(request.column) != nullptr) return Shape();
    return part_->CellShape(request);
  }

  int64_t TextBytes(int column) const override {
    const std::string* value = ValueOf(column);
    return value ? std::ssize(*value) * rows() : part_->TextBytes(column);
  }

  absl::StatusOr<std::vector<Cells>> Read(
      int64_t begin, int64_t end, absl::Span<const Request> requests,
      const StopSignal& stop) const override {
    std::vector<Request> stored(requests.begin(), requests.end());
    std::erase_if(stored, [&](const Request& request) {
      return ValueOf(request.column) != nullptr;
    });
    TROUPE_ASSIGN_OR_RETURN(std::vector<Cells> cells,
                            part_->Read(begin, end, stored, stop));
    for (size_t i = 0; i < requests.size(); ++i) {
      if (ValueOf(requests[i].column) == nullptr) continue;
      TROUPE_ASSIGN_OR_RETURN(*cells.emplace(cells.begin() + i),
                              Repeated(requests[i], begin, end));
    }
    return cells;
  }

 private:
  // Null for one of the part's own columns.
  const std::string* ValueOf(int column) const {
    const int64_t index = column - std::ssize(part_->columns());
    return index < 0 ? nullptr : &values_[index];
  }

  absl::StatusOr<Cells> Repeated(const Request& request, int64_t begin,
                                 int64_t end) const {
    const std::string& value = *ValueOf(request.column);
    if (value == kNullPartition) return Cells{.first_missing = 0};
    TROUPE_ASSIGN_OR_RETURN(Tensor texts,
                            Tensor::Allocate(DType::kString, {end - begin, 1}));
    std::ranges::fill(texts.flat<std::string>(), value);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor values,
        ValuesAs(request.dtype, {.name = columns_[request.column]}, texts,
                 begin));
    return Cells{.values = std::move(values)};
  }

  const std::unique_ptr<TableFile> part_;
  std::vector<std::string> columns_;
  std::vector<std::string> values_;  // Of those that follow the part's own.
};

}  // namespace

absl::StatusOr<std::vector<std::string>> ListParquetFolder(
    const std::string& folder, const FileSystem& disk) {
  std::vector<std::string> parts;
  std::vector<std::string> others;
  TROUPE_RETURN_IF_ERROR(ListParts(folder, disk, parts, others));
  if (!parts.empty() && !others.empty())
    return InvalidArgument(folder, " has Parquet files, but also ",
                           others.front(),
                           "; move that, or name the files with a pattern such "
                           "as \"*.parquet\"");
  return parts;
}

std::unique_ptr<TableFile> WithPartitionColumns(std::unique_ptr<TableFile> part,
                                                const std::string& path) {
  const auto folder = std::filesystem::path(path).parent_path();
  if (!IsPartition(folder.filename().string())) return part;
  return std::make_unique<PartitionedFile>(std::move(part), folder);
}

}  // namespace troupe
