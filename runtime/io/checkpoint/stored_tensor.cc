#include "runtime/io/checkpoint/stored_tensor.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr size_t kMaxVarintBytes = 10;

bool ConsumeVarint(absl::string_view& bytes, uint64_t& value) {
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t*>(bytes.data()),
      static_cast<int>(std::min(bytes.size(), kMaxVarintBytes)));
  if (!stream.ReadVarint64(&value)) return false;
  bytes.remove_prefix(stream.CurrentPosition());
  return true;
}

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
        outer_axes_(static_cast<int>(wanted_shape_.size())) {
    while (outer_axes_ > 0) {
      const int64_t length = shared_.lengths[--outer_axes_];
      run_ *= length;
      if (length != part_shape_[outer_axes_] ||
          length != wanted_shape_[outer_axes_])
        break;
    }
    if (dtype != DType::kString) return;
    first_.lengths = first_.text = {part.bytes.raw(), part.bytes.bytes()};
    uint64_t length = 0;
    for (int64_t i = NumElements(part_shape_); i > 0; --i)
      ConsumeVarint(first_.text, length);
    first_.text.remove_prefix(sizeof(uint32_t));  // The lengths' checksum.
    next_ = first_;
  }

  // `piece` is to hold the wanted elements from `begin` on.
  void CopyInto(Tensor& piece, int64_t begin) {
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
      if (start >= end) return;
      const int64_t first = std::max(start, begin);
      Copy(StartOf(run, part_.slice, part_shape_) + first - start, piece,
           first - begin, std::min(start + run_, end) - first);
    }
  }

 private:
  // Strings can only be found in order, so reading keeps its place.
  struct StringPlace {
    int64_t index = 0;
    absl::string_view lengths;
    absl::string_view text;
  };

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

  void Copy(int64_t from, Tensor& piece, int64_t to, int64_t count) {
    if (dtype_ != DType::kString) {
      const size_t size = ElementSize(dtype_);
      std::memcpy(piece.raw() + to * size, part_.bytes.raw() + from * size,
                  count * size);
      return;
    }
    if (from < next_.index) next_ = first_;
    for (uint64_t length = 0; next_.index < from + count; ++next_.index) {
      ConsumeVarint(next_.lengths, length);
      if (next_.index >= from)
        piece.data<std::string>()[to++].assign(next_.text.data(), length);
      next_.text.remove_prefix(length);
    }
  }

  DType dtype_;
  StoredPart part_;
  Shape part_shape_;
  TensorSlice wanted_;
  Shape wanted_shape_;
  TensorSlice shared_;
  int outer_axes_;   // The axes along which one run follows another.
  int64_t run_ = 1;  // In elements.
  StringPlace first_;
  StringPlace next_;
};

}  // namespace

bool AreIntactStrings(absl::string_view bytes, int64_t count,
                      uint32_t checksum) {
  absl::string_view text = bytes;
  Crc32c found;
  uint64_t length = 0;
  uint64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!ConsumeVarint(text, length) || length > bytes.size() - total)
      return false;
    AddStringLength(length, found);
    total += length;
  }
  const uint32_t of_lengths = found.Masked();
  return found.Add(text).Masked() == checksum &&
         absl::ConsumePrefix(&text, BytesOfValue(of_lengths)) &&
         text.size() == total;
}

TensorSource JoinStoredParts(DType dtype, const TensorSlice& wanted,
                             const std::vector<StoredPart>& parts) {
  TensorSource source = {dtype, wanted.shape()};
  source.bytes = source.size() * static_cast<int64_t>(ElementSize(dtype));
  if (dtype != DType::kString && parts.size() == 1 &&
      parts[0].slice.shape() == source.shape) {
    source.read = [dtype, bytes = parts[0].bytes](int64_t begin, int64_t end) {
      const auto size = static_cast<int64_t>(ElementSize(dtype));
      return bytes.Rows(begin * size, end * size)
          .Reinterpreted(dtype, {end - begin});
    };
    return source;
  }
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
    for (PartCopier& copier : *copiers) copier.CopyInto(piece, begin);
    return piece;
  };
  return source;
}

}  // namespace troupe
