#include "runtime/kernels/array/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "runtime/core/variant.h"
#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

// One axis of a copy. Steps are in elements.
struct Axis {
  int64_t extent = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

// The elements that are copied in one piece, and so the grain of threading.
constexpr int64_t kPieceSize = 16384;
// The side of the squares in which a transposition stays in the cache.
constexpr int64_t kTileSide = 64;

using PlaneCopier = void (*)(const char* from, char* to, Axis rows,
                             Axis columns);

// Transposes a square of 4 by 4 elements in registers.
void TransposeSquare(const uint32_t* from, int64_t from_step, uint32_t* to,
                     int64_t to_step) {
  using Row = uint32_t __attribute__((vector_size(16)));
  const auto load = [&](int row) -> Row {
    Row value;
    std::memcpy(&value, from + row * from_step, sizeof(value));
    return value;
  };
  const auto store = [&](int row, Row value) {
    std::memcpy(to + row * to_step, &value, sizeof(value));
  };
  const Row low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
  const Row high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
  const Row low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
  const Row high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
  store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

template <typename T>
void CopyRow(const T* __restrict from, T* __restrict to, Axis axis) {
  constexpr int64_t kWorthACall = 8;
  if constexpr (std::is_integral_v<T>) {
    if (axis.to_step == 1 && axis.extent >= kWorthACall) {
      if (axis.from_step == 1) {
        std::memcpy(to, from, axis.extent * sizeof(T));
        return;
      }
      if (axis.from_step == 0) {
        std::fill_n(to, axis.extent, *from);
        return;
      }
    }
  }
  for (int64_t i = 0; i < axis.extent; ++i) {
    to[i * axis.to_step] = from[i * axis.from_step];
  }
}

template <typename T>
void CopyPlane(const char* from_bytes, char* to_bytes, Axis rows,
               Axis columns) {
  const T* from = reinterpret_cast<const T*>(from_bytes);
  T* to = reinterpret_cast<T*>(to_bytes);
  int64_t row = 0;
  if constexpr (std::is_same_v<T, uint32_t>) {
    const bool transposes = rows.from_step == 1 && columns.to_step == 1;
    for (; transposes && row + 4 <= rows.extent; row += 4) {
      int64_t column = 0;
      for (; column + 4 <= columns.extent; column += 4) {
        TransposeSquare(from + row + column * columns.from_step,
                        columns.from_step, to + row * rows.to_step + column,
                        rows.to_step);
      }
      for (; column < columns.extent; ++column) {
        CopyRow(from + row + column * columns.from_step,
                to + row * rows.to_step + column, {4, 1, rows.to_step});
      }
    }
  }
  for (; row < rows.extent; ++row) {
    CopyRow(from + row * rows.from_step, to + row * rows.to_step, columns);
  }
}

PlaneCopier CopierFor(DType dtype) {
  if (dtype == DType::kResource) return CopyPlane<ResourcePtr>;
  return *DispatchBySize(
      dtype,
      []<typename T>() -> absl::StatusOr<PlaneCopier> { return CopyPlane<T>; });
}

// A copy as planes of rows and columns, repeated along the outer axes.
class CopyPlan {
 public:
  CopyPlan(absl::Span<const int64_t> extents, const Shape& from_strides,
           const Shape& to_strides) {
    for (size_t i = 0; i < extents.size(); ++i) {
      if (extents[i] > 1) Append({extents[i], from_strides[i], to_strides[i]});
    }
    if (!outer_.empty()) columns_ = Take(outer_.size() - 1);
    if (outer_.empty()) return;
    // Reading along the rows while writing along the columns is a
    // transposition.
    size_t row_axis = outer_.size() - 1;
    if (columns_.from_step > 1) {
      for (size_t i = 0; i < outer_.size(); ++i) {
        if (outer_[i].from_step != 1) continue;
        row_axis = i;
        transposes_ = true;
      }
    }
    rows_ = Take(row_axis);
  }

  void Run(const CpuDevice& device, DType dtype, const char* from,
           char* to) const {
    const PlaneCopier copy = CopierFor(dtype);
    if (outer_.empty() && rows_.extent * columns_.extent <= kPieceSize) {
      return copy(from, to, rows_, columns_);
    }
    const auto element_size = static_cast<int64_t>(ElementSize(dtype));
    const int64_t width = std::min(
        columns_.extent,
        transposes_ ? kTileSide * kTileSide / std::min(rows_.extent, kTileSide)
                    : kPieceSize);
    const int64_t height =
        std::min(rows_.extent,
                 (transposes_ ? kTileSide * kTileSide : kPieceSize) / width);
    const int64_t across = (columns_.extent + width - 1) / width;
    const int64_t down = (rows_.extent + height - 1) / height;
    int64_t pieces = across * down;
    for (const Axis& axis : outer_) pieces *= axis.extent;

    const auto copy_piece = [&](int64_t piece) {
      int64_t from_offset = 0;
      int64_t to_offset = 0;
      // Takes the next digit off `piece`, and moves that far along `axis`.
      const auto advance = [&](Axis axis, int64_t count, int64_t size) {
        if (count == 1) return axis;
        const int64_t start = piece % count * size;
        piece /= count;
        from_offset += start * axis.from_step;
        to_offset += start * axis.to_step;
        axis.extent = std::min(size, axis.extent - start);
        return axis;
      };
      const Axis columns = advance(columns_, across, width);
      const Axis rows = advance(rows_, down, height);
      for (auto axis = outer_.rbegin(); axis != outer_.rend(); ++axis) {
        advance(*axis, axis->extent, 1);
      }
      copy(from + from_offset * element_size, to + to_offset * element_size,
           rows, columns);
    };
    const int64_t cost = 20 + width * height * element_size / 8;
    device.ParallelFor(pieces, cost, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) copy_piece(piece);
    });
  }

 private:
  // Merges `axis` with the one before it if both tensors run through the two
  // without a gap.
  void Append(Axis axis) {
    if (!outer_.empty() &&
        outer_.back().from_step == axis.from_step * axis.extent &&
        outer_.back().to_step == axis.to_step * axis.extent) {
      axis.extent *= outer_.back().extent;
      outer_.back() = axis;
    } else {
      outer_.push_back(axis);
    }
  }

  Axis Take(size_t index) {
    const Axis axis = outer_[index];
    outer_.erase(outer_.begin() + index);
    return axis;
  }

  absl::InlinedVector<Axis, 8> outer_;
  Axis rows_;
  Axis columns_;
  bool transposes_ = false;
};

bool HasNoGaps(absl::Span<const int64_t> extents, const Layout& layout) {
  int64_t stride = 1;
  for (size_t axis = extents.size(); axis-- > 0;) {
    if (extents[axis] > 1 && layout.strides[axis] != stride) return false;
    stride *= extents[axis];
  }
  return true;
}

}  // namespace

Layout DenseLayout(absl::Span<const int64_t> shape) {
  Layout layout{Shape(shape.size())};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

void ForEachInBox(absl::Span<const int64_t> extents, const Layout& first,
                  const Layout& second,
                  absl::FunctionRef<void(int64_t, int64_t)> visit) {
  Shape index(extents.size(), 0);
  int64_t in_first = first.offset;
  int64_t in_second = second.offset;
  for (int64_t left = NumElements(extents); left > 0; --left) {
    visit(in_first, in_second);
    for (size_t axis = extents.size(); axis-- > 0;) {
      const bool carries = ++index[axis] == extents[axis];
      const int64_t steps = carries ? 1 - extents[axis] : 1;
      in_first += steps * first.strides[axis];
      in_second += steps * second.strides[axis];
      if (!carries) break;
      index[axis] = 0;
    }
  }
}

absl::Status CopyStrided(const CpuDevice& device,
                         absl::Span<const int64_t> extents, const Tensor& from,
                         const Layout& from_layout, Tensor& to,
                         const Layout& to_layout) {
  if (std::find(extents.begin(), extents.end(), 0) != extents.end())
    return absl::OkStatus();
  if (to.dtype() == DType::kString) [[unlikely]] {
    return SetStrings(to, [&](StringSetter set) {
      ForEachInBox(extents, from_layout, to_layout,
                   [&](int64_t source, int64_t target) {
                     set(target, {from.data<std::string>()[source]});
                   });
    });
  }
  const size_t element_size = ElementSize(to.dtype());
  CopyPlan(extents, from_layout.strides, to_layout.strides)
      .Run(device, to.dtype(), from.raw() + from_layout.offset * element_size,
           to.raw() + to_layout.offset * element_size);
  return absl::OkStatus();
}

absl::Status FillWith(const CpuDevice& device, const Tensor& value,
                      Tensor& to) {
  return CopyStrided(device, {to.size()}, value, {{0}}, to, {{1}});
}

absl::StatusOr<Layout> BroadcastLayout(absl::Span<const int64_t> from,
                                       absl::Span<const int64_t> to) {
  bool fits = from.size() <= to.size();
  Layout layout{Shape(to.size(), 0)};
  int64_t stride = 1;
  for (size_t back = 1; fits && back <= from.size(); ++back) {
    const int64_t dim = from[from.size() - back];
    if (dim == 1) continue;
    fits = dim == to[to.size() - back];
    layout.strides[to.size() - back] = stride;
    stride *= dim;
  }
  if (!fits)
    return InvalidArgument("cannot broadcast shape ", from, " to ", to);
  return layout;
}

absl::StatusOr<Tensor> Repeated(const KernelContext& context,
                                const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  TROUPE_ASSIGN_OR_RETURN(const Layout layout,
                          BroadcastLayout(tensor.shape(), shape));
  if (tensor.size() == NumElements(shape)) return tensor.Reshaped(shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          context.Allocate(tensor.dtype(), shape));
  TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), shape, tensor, layout,
                                     result, DenseLayout(shape)));
  return result;
}

absl::Status SetOutputToBox(KernelContext& context, int index,
                            absl::Span<const int64_t> shape,
                            absl::Span<const int64_t> extents,
                            const Tensor& from, const Layout& layout) {
  // A small view would keep a large tensor alive, and from being overwritten.
  constexpr int64_t kSmallestView = 1024;
  const int64_t size = NumElements(shape);
  if (size > 0 &&
      (size == from.size() || (size >= kSmallestView && !from.IsAliased() &&
                               !CanOwnObjects(from.dtype()))) &&
      HasNoGaps(extents, layout)) {
    context.SetOutput(index, from.Reinterpreted(from.dtype(), {from.size()})
                                 .Rows(layout.offset, layout.offset + size));
    return context.output(index).Reshape(shape);
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, shape));
  if (size == 0) return absl::OkStatus();
  if (size == 1) return CopyRange(from, layout.offset, *output, 0, 1);
  return CopyStrided(context.device(), extents, from, layout, *output,
                     DenseLayout(extents));
}

absl::StatusOr<Tensor*> SetOutputToWritableInput(KernelContext& context,
                                                 int input) {
  if (context.CanOverwrite(input) && !HasUncountedStrings(context.input(input)))
    return &context.ForwardInput(input, 0);
  TROUPE_ASSIGN_OR_RETURN(context.output(0), context.device().allocator().Copy(
                                                 context.input(input)));
  return &context.output(0);
}

}  // namespace troupe
