#include "cluster/scoring/partial_results.h"

#include <fcntl.h>

#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/device/files/data_file.h"
#include "runtime/device/machine.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr absl::string_view kPartialMagic = "troupe scores\n\r\n";
constexpr uint64_t kPartialVersion = 1;
// What a crash of the machine, unlike one of the process, may cost.
constexpr auto kSyncInterval = std::chrono::seconds(10);

void AppendWord(uint64_t word, std::string& bytes) {
  absl::StrAppend(&bytes, BytesOfValue(word));
}

// False if `bytes` is too short, as for the others that take from it.
template <typename Word>
bool TakeWord(absl::string_view& bytes, Word& word) {
  static_assert(sizeof(Word) == sizeof(uint64_t));
  if (bytes.size() < sizeof(word)) return false;
  std::memcpy(&word, bytes.data(), sizeof(word));
  bytes.remove_prefix(sizeof(word));
  return true;
}

bool TakeBytes(absl::string_view& bytes, uint64_t count,
               absl::string_view& taken) {
  if (bytes.size() < count) return false;
  taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return true;
}

void AppendElements(const Tensor& tensor, std::string& bytes) {
  if (tensor.dtype() != DType::kString) {
    bytes.append(tensor.raw(), tensor.bytes());
    return;
  }
  for (const std::string& text : tensor.flat<std::string>()) {
    AppendWord(text.size(), bytes);
    bytes += text;
  }
}

absl::StatusOr<Tensor> TakeElements(absl::string_view& bytes, DType dtype,
                                    const Shape& shape) {
  const auto cut_short = [] { return DataLoss("a record is cut short"); };
  const bool is_text = dtype == DType::kString;
  if (static_cast<uint64_t>(NumElements(shape)) >
      bytes.size() / (is_text ? sizeof(uint64_t) : ElementSize(dtype)))
    return cut_short();
  TROUPE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape));
  if (!is_text) {
    bytes.remove_prefix(bytes.copy(tensor.raw(), tensor.bytes()));
    return tensor;
  }
  for (std::string& text : tensor.flat<std::string>()) {
    uint64_t size = 0;
    absl::string_view taken;
    if (!TakeWord(bytes, size) || !TakeBytes(bytes, size, taken))
      return cut_short();
    text.assign(taken.data(), taken.size());
  }
  return tensor;
}

constexpr int64_t kFrameBytes = 2 * sizeof(uint64_t);

struct StoredRecord {
  BatchRange batches;
  std::vector<Shape> row_shapes;
  absl::string_view elements;
};

// The body of the record at `offset`. Empty unless it is there and intact.
absl::StatusOr<std::string> RecordBodyAt(const DataFile& file, int64_t offset) {
  std::array<uint64_t, 2> frame{};  // Its size and its checksum.
  const int64_t start = offset + kFrameBytes;
  if (start > file.bytes()) return "";
  TROUPE_RETURN_IF_ERROR(file.Read(
      offset, {reinterpret_cast<char*>(frame.data()), sizeof(frame)}));
  if (std::cmp_greater(frame[0],
                       std::min(file.bytes() - start, AvailableMemory())))
    return "";
  std::string body(frame[0], '\0');
  TROUPE_RETURN_IF_ERROR(file.Read(start, absl::MakeSpan(body)));
  if (Crc32c().Add(body).Masked() != frame[1]) body.clear();
  return body;
}

std::optional<StoredRecord> ParseRecord(absl::string_view body,
                                        size_t columns) {
  StoredRecord record;
  if (!TakeWord(body, record.batches.first) ||
      !TakeWord(body, record.batches.end))
    return std::nullopt;
  record.row_shapes.resize(columns);
  for (Shape& shape : record.row_shapes) {
    uint64_t rank = 0;
    if (!TakeWord(body, rank) || rank >= kMaxRank) return std::nullopt;
    while (shape.size() < rank) {
      if (!TakeWord(body, shape.emplace_back())) return std::nullopt;
    }
    // A negative count, for one that overflows, is too large as well.
    if (static_cast<uint64_t>(NumElements(shape)) > body.size())
      return std::nullopt;
  }
  record.elements = body;
  return record;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PartialResults>> PartialResults::Open(
    Options options, const FileSystem& disk) {
  std::unique_ptr<PartialResults> results(
      new PartialResults(std::move(options), disk));
  const LockGuard lock(results->mutex_);
  if (results->options_.resumes) TROUPE_RETURN_IF_ERROR(results->Recover());
  const bool is_new = results->size_ == 0;
  TROUPE_ASSIGN_OR_RETURN(
      results->file_, OpenFile::Open(disk, results->path(),
                                     O_WRONLY | O_CREAT | O_NOFOLLOW |
                                         O_NONBLOCK | (is_new ? O_TRUNC : 0)));
  OpenFile& file = *results->file_;
  if (is_new) {
    // Another job's records must be gone before this one's header is there.
    TROUPE_RETURN_IF_ERROR(file.Sync());
    TROUPE_RETURN_IF_ERROR(file.Write(results->Header()));
    TROUPE_RETURN_IF_ERROR(disk.SyncFolder(ParentFolder(results->path())));
    results->size_ = std::ssize(results->Header());
  }
  TROUPE_RETURN_IF_ERROR(file.Seek(results->size_));
  results->next_sync_ = Clock::now() + kSyncInterval;
  return results;
}

std::string PartialResults::Header() const {
  std::string header(kPartialMagic);
  const auto& [model, data, request] = options_.identity;
  for (const uint64_t word : {kPartialVersion, model, data, request})
    AppendWord(word, header);
  return header;
}

absl::StatusOr<bool> PartialResults::HasOwnHeader(
    absl::string_view file) const {
  uint64_t version = 0;
  ScoringIdentity stored;
  if (!absl::ConsumePrefix(&file, kPartialMagic) || !TakeWord(file, version))
    return false;
  if (version > kPartialVersion)
    return FailedPrecondition(path(), " has version ", version,
                              ", from a later release of Troupe; finish the "
                              "job with that, or remove the file");
  if (version != kPartialVersion || !TakeWord(file, stored.model) ||
      !TakeWord(file, stored.data) || !TakeWord(file, stored.request))
    return false;
  const ScoringIdentity& own = options_.identity;
  const char* changed = stored.model != own.model ? "the model has"
                        : stored.data != own.data ? "the input has"
                        : stored.request != own.request
                            ? "the batch size or another setting has"
                            : nullptr;
  if (changed != nullptr && !file.empty())
    options_.log(absl::StrCat("warning: ", changed, " changed since ", path(),
                              " was written, so all rows are scored again"));
  return changed == nullptr;
}

absl::Status PartialResults::Recover() {
  TROUPE_ASSIGN_OR_RETURN(const bool exists, disk_.Exists(path()));
  if (!exists) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path()));
  const absl::StatusOr<std::string> header =
      file.ReadStart(std::ssize(Header()) + 1);
  TROUPE_RETURN_IF_ERROR(Annotate(header.status(), path()));
  TROUPE_ASSIGN_OR_RETURN(const bool is_own, HasOwnHeader(*header));
  if (!is_own) return absl::OkStatus();
  size_ = std::ssize(Header());
  while (true) {
    const absl::StatusOr<std::string> body = RecordBodyAt(file, size_);
    if (!body.ok() || !TakeUp(*body)) return Annotate(body.status(), path());
  }
}

bool PartialResults::TakeUp(absl::string_view body) {
  const std::optional<StoredRecord> record = ParseRecord(body, columns_.size());
  if (!record) return false;
  const auto [first, end] = record->batches;
  if (first < 0 || end <= first || end > batching().count()) return false;
  // New records overwrite a damaged one, and may end just where an old one
  // starts whose batches they have done again.
  const auto later = places_.lower_bound(end);
  if (later != places_.begin() && std::prev(later)->second.end_batch > first)
    return false;
  if (shaped_by_ && !std::ranges::equal(columns_, record->row_shapes, {},
                                        &ResultColumn::row_shape))
    return false;
  for (size_t i = 0; i < columns_.size(); ++i)
    columns_[i].row_shape = record->row_shapes[i];
  shaped_by_ = first;
  places_[first] = {end, size_};
  size_ += kFrameBytes + std::ssize(body);
  return true;
}

std::vector<ResultColumn> PartialResults::columns() const {
  const LockGuard lock(mutex_);
  return columns_;
}

int64_t PartialResults::stored_batches() const {
  int64_t batches = batching().count();
  for (const BatchRange& range : Missing()) batches -= range.size();
  return batches;
}

int64_t PartialResults::stored_rows() const {
  int64_t rows = batching().rows;
  for (const BatchRange& range : Missing())
    rows -=
        (range.size() - 1) * batching().size + batching().RowsOf(range.end - 1);
  return rows;
}

std::vector<BatchRange> PartialResults::Missing() const {
  const LockGuard lock(mutex_);
  std::vector<BatchRange> missing;
  int64_t next = 0;
  for (const auto& [first, place] : places_) {
    if (next < first) missing.push_back({next, first});
    next = place.end_batch;
  }
  if (next < batching().count()) missing.push_back({next, batching().count()});
  return missing;
}

absl::Status PartialResults::CheckShapes(int64_t batch,
                                         absl::Span<const Tensor> results) {
  const LockGuard lock(mutex_);
  for (size_t i = 0; i < results.size(); ++i) {
    ResultColumn& column = columns_[i];
    const Shape row(results[i].shape().begin() + 1, results[i].shape().end());
    if (!shaped_by_) column.row_shape = row;
    if (row != column.row_shape)
      return InvalidArgument(
          "the output '", column.name, "' has the shape ", row, " for each of ",
          batching().RowsText(batch), ", but ", column.row_shape,
          " for each of ", batching().RowsText(*shaped_by_),
          "; a file needs one shape for all rows, so pad the output in the "
          "model, or fetch only the others");
  }
  if (!shaped_by_) shaped_by_ = batch;
  return absl::OkStatus();
}

absl::Status PartialResults::Add(int64_t batch,
                                 absl::Span<const Tensor> results,
                                 Record& record) {
  TROUPE_RETURN_IF_ERROR(CheckShapes(batch, results));
  if (record.batches.size() == 0) record.batches.first = batch;
  record.batches.end = batch + 1;
  for (const Tensor& result : results) AppendElements(result, record.elements);
  return absl::OkStatus();
}

absl::Status PartialResults::Store(Record& record) {
  const BatchRange batches = std::exchange(record.batches, {});
  if (batches.size() == 0) return absl::OkStatus();
  std::string start;
  AppendWord(batches.first, start);
  AppendWord(batches.end, start);
  for (const ResultColumn& column : columns()) {
    AppendWord(column.row_shape.size(), start);
    for (const int64_t dim : column.row_shape) AppendWord(dim, start);
  }
  std::string frame;
  AppendWord(start.size() + record.elements.size(), frame);
  AppendWord(Crc32c().Add(start).Add(record.elements).Masked(), frame);
  frame += start;

  const LockGuard lock(mutex_);
  if (status_.ok()) status_ = file_->Write(frame);
  if (status_.ok()) status_ = file_->Write(record.elements);
  if (status_.ok()) {
    places_[batches.first] = {batches.end, size_};
    size_ += std::ssize(frame) + std::ssize(record.elements);
  }
  record.elements.clear();
  if (status_.ok() && Clock::now() > next_sync_) {
    status_ = file_->Sync();
    next_sync_ = Clock::now() + kSyncInterval;
  }
  return status_;
}

absl::Status PartialResults::Close() {
  const LockGuard lock(mutex_);
  if (file_ == nullptr) return status_;
  status_.Update(file_->Sync());
  status_.Update(std::exchange(file_, nullptr)->Close());
  return status_;
}

absl::Status PartialResults::Remove() { return disk_.Remove(path()); }

absl::StatusOr<std::vector<Tensor>> PartialResults::Reader::Next() {
  std::vector<Tensor> tensors;
  if (batches_.first == results_.batching().count()) return tensors;
  if (batches_.size() == 0) {
    columns_ = results_.columns();
    TROUPE_ASSIGN_OR_RETURN(const DataFile file,
                            DataFile::Open(results_.path()));
    const LockGuard lock(results_.mutex_);
    const Place& place = results_.places_.at(batches_.first);
    absl::StatusOr<std::string> body = RecordBodyAt(file, place.offset);
    TROUPE_RETURN_IF_ERROR(Annotate(body.status(), results_.path()));
    body_ = std::make_shared<std::string>(*std::move(body));
    const std::optional<StoredRecord> record =
        ParseRecord(*body_, columns_.size());
    if (!record || record->batches.first != batches_.first ||
        record->batches.end != place.end_batch)
      return DataLoss(results_.path(),
                      " was damaged while the job ran; run the job again, "
                      "which scores those rows anew");
    batches_ = record->batches;
    elements_ = record->elements;
  }
  const int64_t rows = results_.batching().RowsOf(batches_.first++);
  for (const ResultColumn& column : columns_) {
    Shape shape = column.row_shape;
    shape.insert(shape.begin(), rows);
    absl::StatusOr<Tensor> tensor =
        TakeElements(elements_, column.dtype, shape);
    TROUPE_RETURN_IF_ERROR(Annotate(tensor.status(), results_.path()));
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

}  // namespace troupe
