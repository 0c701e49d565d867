#include "runtime/kernels/array/rows.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_join.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

template <typename T>
void CombineRow(ScatterMode mode, const T* __restrict from, T* __restrict to,
                int64_t size) {
  // Integers wrap around.
  using Wrapping =
      typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                  std::type_identity<T>>::type;
  if (mode == ScatterMode::kAdd) {
    for (int64_t i = 0; i < size; ++i) to[i] += static_cast<Wrapping>(from[i]);
  } else if (mode == ScatterMode::kSub) {
    for (int64_t i = 0; i < size; ++i) to[i] -= static_cast<Wrapping>(from[i]);
  } else if (mode == ScatterMode::kMul) {
    for (int64_t i = 0; i < size; ++i) to[i] *= static_cast<Wrapping>(from[i]);
  } else if (mode == ScatterMode::kDiv) {
    for (int64_t i = 0; i < size; ++i) {
      const bool negates = std::is_signed_v<T> && from[i] == static_cast<T>(-1);
      to[i] = negates ? -static_cast<Wrapping>(to[i]) : to[i] / from[i];
    }
  } else if (mode == ScatterMode::kMin) {
    for (int64_t i = 0; i < size; ++i) to[i] = std::min(to[i], from[i]);
  } else {
    for (int64_t i = 0; i < size; ++i) to[i] = std::max(to[i], from[i]);
  }
}

// The type in which elements of `dtype` are combined.
DType ArithmeticType(DType dtype) {
  if (dtype == DType::kHalf || dtype == DType::kBfloat16) return DType::kFloat;
  const bool is_narrow = IsInteger(dtype) && dtype != DType::kInt32 &&
                         ElementSize(dtype) < sizeof(int64_t);
  return is_narrow || dtype == DType::kBool ? DType::kInt64 : dtype;
}

absl::Status CombineRows(ScatterMode mode, const Tensor& updates,
                         absl::Span<const int64_t> rows, int64_t row_size,
                         Tensor& target) {
  DType dtype = target.dtype();
  if (IsComplex(dtype) &&
      (mode == ScatterMode::kMul || mode == ScatterMode::kDiv)) {
    return Dispatch(FloatTypes(), PartType(dtype), [&]<typename T>() {
      const auto* from = updates.data<std::complex<T>>();
      for (const int64_t row : rows) {
        for (int64_t i = 0; row != kNoRow && i < row_size; ++i) {
          auto& to = target.data<std::complex<T>>()[row * row_size + i];
          to = mode == ScatterMode::kMul ? to * from[i] : to / from[i];
        }
        from += row_size;
      }
      return absl::OkStatus();
    });
  }
  if (IsComplex(dtype) &&
      (mode == ScatterMode::kAdd || mode == ScatterMode::kSub)) {
    dtype = PartType(dtype);
    row_size *= 2;
  }
  using Types = TypeList<float, double, int32_t, int64_t, uint64_t>;
  return Dispatch(Types(), dtype, [&]<typename T>() {
    if (std::is_integral_v<T> && mode == ScatterMode::kDiv &&
        std::count(updates.flat<T>().begin(), updates.flat<T>().end(), 0) > 0) {
      return InvalidArgument("integer division by zero");
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] == kNoRow) continue;
      CombineRow(mode, updates.data<T>() + i * row_size,
                 target.data<T>() + rows[i] * row_size, row_size);
    }
    return absl::OkStatus();
  });
}

}  // namespace

int64_t SizeSum(std::initializer_list<int64_t> sizes) {
  int64_t sum = 0;
  for (int64_t size : sizes) {
    if (size < 0 || __builtin_add_overflow(sum, size, &sum)) return -1;
  }
  return sum;
}

void AppendDims(const Shape& shape, int begin, int end, Shape& to) {
  for (int axis = begin; axis < end; ++axis) to.push_back(shape[axis]);
}

absl::StatusOr<Tensor> AsIndices(const KernelContext& context,
                                 const Tensor& tensor) {
  if (!IsInteger(tensor.dtype())) {
    return InvalidArgument("indices must be integers, not ", tensor.dtype());
  }
  // What has been checked must not change under the kernel.
  if (tensor.dtype() == DType::kInt64 && tensor.IsAliased()) {
    return context.device().allocator().Copy(tensor);
  }
  return Converted(context, tensor, DType::kInt64);
}

absl::StatusOr<Tensor> IndexVector(const KernelContext& context, int64_t count,
                                   int64_t value) {
  TROUPE_ASSIGN_OR_RETURN(Tensor vector,
                          context.Allocate(DType::kInt64, {count}));
  std::fill_n(vector.data<int64_t>(), count, value);
  return vector;
}

absl::Status CheckIndices(absl::Span<const int64_t> indices, int64_t limit,
                          absl::string_view what) {
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= limit) {
      return InvalidArgument(what, "[", i, "] = ", indices[i],
                             " is not in [0, ", limit, ")");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> FlatIndices(const KernelContext& context,
                                   const Tensor& indices, int64_t count,
                                   absl::Span<const int64_t> dims,
                                   BadIndices bad_indices) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide, AsIndices(context, indices));
  TROUPE_ASSIGN_OR_RETURN(Tensor positions,
                          context.Allocate(DType::kInt64, {count}));
  const int64_t* index = wide.data<int64_t>();
  for (int64_t i = 0; i < count; ++i, index += dims.size()) {
    int64_t position = 0;
    for (size_t axis = 0; axis < dims.size() && position != kNoRow; ++axis) {
      position = index[axis] >= 0 && index[axis] < dims[axis]
                     ? position * dims[axis] + index[axis]
                     : kNoRow;
    }
    if (position == kNoRow && bad_indices == BadIndices::kFail) {
      return InvalidArgument("indices[", i, "] = [",
                             absl::StrJoin(index, index + dims.size(), ","),
                             "] does not index into shape ", dims);
    }
    positions.data<int64_t>()[i] = position;
  }
  return positions;
}

absl::StatusOr<Tensor> ReadRowSplits(const KernelContext& context,
                                     const Tensor& splits, int64_t limit) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(splits, 1, "row splits"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide, AsIndices(context, splits));
  const absl::Span<const int64_t> values = wide.flat<int64_t>();
  if (values.empty() || values.front() != 0 || values.back() > limit ||
      !std::is_sorted(values.begin(), values.end())) {
    return InvalidArgument(
        "row splits must start at 0, never fall, and end at or below ", limit);
  }
  return wide;
}

absl::Status SetOutputToRows(KernelContext& context, int index,
                             absl::Span<const int64_t> shape,
                             const Tensor& from,
                             absl::Span<const int64_t> rows) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, shape));
  if (output->size() == 0) return absl::OkStatus();
  if (std::find(rows.begin(), rows.end(), kNoRow) != rows.end()) {
    SetZero(*output);
  }
  const auto count = static_cast<int64_t>(rows.size());
  return CopyRowsInParallel(context.device(), from, *output,
                            output->size() / count, count,
                            [&](const auto copy, int64_t begin, int64_t end) {
                              for (int64_t i = begin; i < end; ++i) {
                                if (rows[i] != kNoRow) copy(rows[i], i);
                              }
                            });
}

absl::Status ScatterRows(const KernelContext& context, ScatterMode mode,
                         const Tensor& updates, absl::Span<const int64_t> rows,
                         Tensor& target) {
  if (updates.size() == 0) return absl::OkStatus();
  const auto count = static_cast<int64_t>(rows.size());
  const int64_t row_size = updates.size() / count;
  if (mode == ScatterMode::kUpdate) {
    return CopyRows(updates, target, row_size, [&](const auto copy) {
      for (int64_t i = 0; i < count; ++i) {
        if (rows[i] != kNoRow) copy(i, rows[i]);
      }
    });
  }
  const DType dtype = ArithmeticType(target.dtype());
  if (dtype == target.dtype()) {
    return CombineRows(mode, updates, rows, row_size, target);
  }
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide_updates,
                          Converted(context, updates, dtype));
  TROUPE_ASSIGN_OR_RETURN(Tensor wide_target,
                          Converted(context, target, dtype));
  TROUPE_RETURN_IF_ERROR(
      CombineRows(mode, wide_updates, rows, row_size, wide_target));
  return ConvertElements(wide_target, target);
}

}  // namespace troupe
