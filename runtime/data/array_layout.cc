#include "runtime/data/array_layout.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "runtime/core/status.h"
#include "runtime/io/utf8.h"

namespace troupe {
namespace {

// The size of the units whose bytes have an order.
int64_t WordBytes(const ArrayLayout& layout) {
  if (layout.dtype == DType::kString) return layout.is_utf32 ? 4 : 1;
  const bool is_complex =
      layout.dtype == DType::kComplex64 || layout.dtype == DType::kComplex128;
  return is_complex ? layout.item_bytes / 2 : layout.item_bytes;
}

void CopyColumnMajor(const ArrayLayout& layout, const char* from, Tensor& to) {
  const int rank = static_cast<int>(layout.shape.size());
  Shape strides(rank, layout.item_bytes);
  for (int axis = 1; axis < rank; ++axis)
    strides[axis] = strides[axis - 1] * layout.shape[axis - 1];
  Shape index(rank, 0);
  int64_t source = 0;
  for (int64_t target = 0; target < to.size(); target += layout.item_bytes) {
    std::memcpy(to.raw() + target, from + source, layout.item_bytes);
    for (int axis = rank - 1; axis >= 0; --axis) {
      source += strides[axis];
      if (++index[axis] < layout.shape[axis]) break;
      source -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

// The elements' bytes, aligned, row-major and in this machine's byte order.
absl::StatusOr<Tensor> NativeBytes(const Tensor& stored,
                                   const ArrayLayout& layout) {
  const int64_t word = WordBytes(layout);
  const bool swap = layout.big_endian && word > 1;
  const bool transpose = layout.column_major && layout.shape.size() > 1;
  if (!swap && !transpose &&
      reinterpret_cast<uintptr_t>(stored.raw()) % word == 0)
    return stored;
  TROUPE_ASSIGN_OR_RETURN(Tensor bytes,
                          Tensor::Allocate(DType::kUint8, stored.shape()));
  if (transpose) {
    CopyColumnMajor(layout, stored.raw(), bytes);
  } else {
    std::memcpy(bytes.raw(), stored.raw(), stored.bytes());
  }
  for (int64_t at = 0; swap && at < bytes.size(); at += word)
    std::reverse(bytes.raw() + at, bytes.raw() + at + word);
  return bytes;
}

absl::StatusOr<Tensor> DecodeStrings(const Tensor& bytes,
                                     const ArrayLayout& layout) {
  TROUPE_ASSIGN_OR_RETURN(Tensor strings,
                          Tensor::Allocate(DType::kString, layout.shape));
  const char* item = bytes.raw();
  for (std::string& text : strings.flat<std::string>()) {
    const size_t length =
        absl::string_view(item, layout.item_bytes).find_last_not_of('\0') + 1;
    if (!layout.is_utf32) text.assign(item, length);
    for (size_t at = 0; layout.is_utf32 && at < length; at += 4) {
      uint32_t code = 0;
      std::memcpy(&code, item + at, sizeof(code));
      if (!AppendUtf8(code, text))
        return InvalidArgument("a string holds ", code,
                               ", which is not a character");
    }
    item += layout.item_bytes;
  }
  return strings;
}

}  // namespace

absl::StatusOr<Tensor> DecodeArray(const Tensor& file,
                                   const ArrayLayout& layout) {
  const int64_t count = NumElements(layout.shape);
  if (count == 0) return Tensor::Allocate(layout.dtype, layout.shape);
  const int64_t wanted = NumElements({count, layout.item_bytes});
  if (count < 0 || wanted <= 0 || layout.shape.size() > kMaxRank)
    return InvalidArgument("no array can have the shape ", layout.shape,
                           " and items of ", layout.item_bytes, " bytes");
  const int64_t present = file.size() - layout.offset;
  if (present != wanted) {
    return DataLoss(
        present < wanted ? "the file is cut short"
                         : "the file has bytes after its array",
        ": shape ", layout.shape, " of ", layout.dtype, " takes ", wanted,
        " bytes",
        present < wanted ? absl::StrCat(", and there are ", present) : "");
  }
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor bytes,
      NativeBytes(file.Rows(layout.offset, file.size()), layout));
  if (layout.dtype == DType::kString) return DecodeStrings(bytes, layout);
  if (layout.dtype == DType::kBool &&
      std::ranges::max(bytes.flat<uint8_t>()) > 1)
    return DataLoss("a bool is neither 0 nor 1");
  return bytes.Reinterpreted(layout.dtype, layout.shape);
}

}  // namespace troupe
