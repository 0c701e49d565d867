#include "runtime/io/checkpoint/stored_tensor.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

// Reads the lengths with which an entry of strings starts.
class StringLengths {
 public:
  explicit StringLengths(const FileRange& bytes) : window_(bytes) {}

  int64_t offset() const { return offset_; }  // Of the next.
  void Rewind() { offset_ = 0; }

  // Too large for any file if no number stands there.
  absl::StatusOr<uint64_t> Next() {
    constexpr int kMaxVarintBytes = 10;
    TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes,
                            window_.At(offset_, kMaxVarintBytes));
    google::protobuf::io::CodedInputStream stream(
        reinterpret_cast<const uint8_t*>(bytes.data()),
        static_cast<int>(bytes.size()));
    uint64_t length = 0;
    if (!stream.ReadVarint64(&length)) return UINT64_MAX;
    offset_ += stream.CurrentPosition();
    return length;
  }

 private:
  FileWindow window_;
  int64_t offset_ = 0;
};

// Copies what one part has of a wanted slice. That is a series of runs, each of
// which is contiguous in both.
class PartCopier {
 public:
  PartCopier(DType dtype, const StoredPart& part, const TensorSlice& wanted)
      : dtype_(dtype),
        part_(part),
        part_shape_(part.slice.shape()),
        wanted_(wanted),
        wanted_shape_(wanted.shape()),
        shared_(part.slice.Intersect(wanted)),
        outer_axes_(static_cast<int>(wanted_shape_.size())),
        elements_(part.bytes),
        lengths_(part.bytes) {
    while (outer_axes_ > 0) {
      const int64_t length = shared_.lengths[--outer_axes_];
      run_ *= length;
      if (length != part_shape_[outer_axes_] ||
          length != wanted_shape_[outer_axes_])
        break;
    }
  }

  // `piece` is to hold the wanted elements from `begin` on.
  absl::Status CopyInto(Tensor& piece, int64_t begin) {
    const int64_t end = begin + piece.size();
    const int64_t runs = NumElements(shared_.lengths) / run_;
    int64_t run = 0;
    for (int64_t above = runs; run < above;) {
      const int64_t middle = run + (above - run) / 2;
      if (StartOf(middle, wanted_, wanted_shape_) + run_ <= begin) {
        run = middle + 1;
      } else {
        above = middle;
      }
    }
    for (; run < runs; ++run) {
      const int64_t start = StartOf(run, wanted_, wanted_shape_);
      if (start >= end) break;
      const int64_t first = std::max(start, begin);
      TROUPE_RETURN_IF_ERROR(
          Copy(StartOf(run, part_.slice, part_shape_) + first - start, piece,
               first - begin, std::min(start + run_, end) - first));
    }
    return absl::OkStatus();
  }

 private:
  // Where a run starts among the elements of `box`.
  int64_t StartOf(int64_t run, const TensorSlice& box,
                  const Shape& shape) const {
    int64_t start = 0;
    int64_t stride = 1;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      int64_t position = shared_.starts[axis] - box.starts[axis];
      if (axis < outer_axes_) {
        position += run % shared_.lengths[axis];
        run /= shared_.lengths[axis];
      }
      start += position * stride;
      stride *= shape[axis];
    }
    return start;
  }

  absl::Status Copy(int64_t from, Tensor& piece, int64_t to, int64_t count) {
    if (dtype_ == DType::kString) return CopyStrings(from, piece, to, count);
    const auto size = static_cast<int64_t>(ElementSize(dtype_));
    TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes,
                            elements_.At(from * size, count * size));
    bytes.copy(piece.raw() + to * size, bytes.size());
    return absl::OkStatus();
  }

  // Strings can only be found in order, so reading keeps its place.
  absl::Status CopyStrings(int64_t from, Tensor& piece, int64_t to,
                           int64_t count) {
    if (!first_text_) {
      StringLengths all(part_.bytes);
      for (int64_t i = NumElements(part_shape_); i > 0; --i)
        TROUPE_RETURN_IF_ERROR(all.Next().status());
      // The lengths' checksum follows them.
      first_text_ = next_text_ = all.offset() + int64_t{sizeof(uint32_t)};
    }
    if (from < next_index_) {
      lengths_.Rewind();
      next_index_ = 0;
      next_text_ = *first_text_;
    }
    while (next_index_ < from + count) {
      TROUPE_ASSIGN_OR_RETURN(const uint64_t length, lengths_.Next());
      std::string* const text =
          next_index_++ >= from ? &piece.data<std::string>()[to++] : nullptr;
      const int64_t start =
          std::exchange(next_text_, next_text_ + static_cast<int64_t>(length));
      if (text == nullptr) continue;
      TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes,
                              elements_.At(start, next_text_ - start));
      text->assign(bytes.data(), bytes.size());
    }
    return absl::OkStatus();
  }

  DType dtype_;
  StoredPart part_;
  Shape part_shape_;
  TensorSlice wanted_;
  Shape wanted_shape_;
  TensorSlice shared_;
  int outer_axes_;   // The axes along which one run follows another.
  int64_t run_ = 1;  // In elements.
  FileWindow elements_;

  StringLengths lengths_;
  std::optional<int64_t> first_text_;  // Offsets in the part.
  int64_t next_text_ = 0;
  int64_t next_index_ = 0;
};

}  // namespace

absl::StatusOr<bool> AreIntactStrings(const FileRange& bytes, int64_t count,
                                      uint32_t checksum) {
  StringLengths lengths(bytes);
  Crc32c found;
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    TROUPE_ASSIGN_OR_RETURN(const uint64_t length, lengths.Next());
    if (std::cmp_greater(length, bytes.size() - total)) return false;
    AddStringLength(length, found);
    total += static_cast<int64_t>(length);
  }
  const uint32_t of_lengths = found.Masked();
  const FileRange rest = bytes.Part(lengths.offset(), bytes.size());
  TROUPE_ASSIGN_OR_RETURN(const std::string stored,
                          rest.Part(0, sizeof(of_lengths)).Text());
  TROUPE_RETURN_IF_ERROR(AddFile(rest, found));
  return found.Masked() == checksum && stored == BytesOfValue(of_lengths) &&
         rest.size() - std::ssize(stored) == total;
}

TensorSource JoinStoredParts(DType dtype, const TensorSlice& wanted,
                             const std::vector<StoredPart>& parts) {
  TensorSource source = {dtype, wanted.shape()};
  source.bytes = source.size() * static_cast<int64_t>(ElementSize(dtype));
  if (dtype != DType::kString && parts.size() == 1 &&
      parts[0].slice.shape() == source.shape)
    return TensorSource::InFile(parts[0].bytes, dtype, source.shape);
  const auto copiers = std::make_shared<std::vector<PartCopier>>();
  for (const StoredPart& part : parts) {
    const int64_t shared = NumElements(part.slice.Intersect(wanted).lengths);
    if (shared == 0) continue;
    copiers->emplace_back(dtype, part, wanted);
    if (dtype == DType::kString)
      source.bytes +=
          part.bytes.size() / NumElements(part.slice.shape()) * shared;
  }
  source.read = [dtype, copiers](int64_t begin,
                                 int64_t end) -> absl::StatusOr<Tensor> {
    TROUPE_ASSIGN_OR_RETURN(Tensor piece,
                            Tensor::Allocate(dtype, {end - begin}));
    for (PartCopier& copier : *copiers)
      TROUPE_RETURN_IF_ERROR(copier.CopyInto(piece, begin));
    return piece;
  };
  return source;
}

}  // namespace troupe
