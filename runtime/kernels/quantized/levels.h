// How the integers of a quantised tensor, its levels, stand for real numbers.
// Kernels compute with levels as int32, whatever their type.
//
// A rounding that differs in its last bit can give another level. So each step
// here has the precision that it has in TensorFlow, which has two ways to
// convert and uses each in some of its ops.
#ifndef TROUPE_RUNTIME_KERNELS_QUANTIZED_LEVELS_H_
#define TROUPE_RUNTIME_KERNELS_QUANTIZED_LEVELS_H_

#include <cstdint>
#include <initializer_list>

#include "runtime/device/kernel_registry.h"

namespace troupe::quantized {

// These take only the quantised types.
int64_t LowestLevel(DType dtype);
int64_t HighestLevel(DType dtype);

// Drops the fraction. NaN and what does not fit become the lowest int32.
int32_t TruncatedToInt32(float value);

// The lowest level of `dtype` stands for `min`, and the highest for `max`.
struct Range {
  // The bounds are two inputs of one element each.
  static absl::StatusOr<Range> Read(const KernelContext& context, DType dtype,
                                    int min_input, int max_input);
  // That of the int32 products of two tensors' levels, counted from their
  // zeros.
  static Range OfProducts(const Range& a, const Range& b);

  // Sets outputs `first` and `first + 1` to the bounds.
  absl::Status SetBounds(KernelContext& context, int first = 1) const;

  // These compute in double.
  float ValueOf(int64_t level) const;
  int64_t UnclampedLevelOf(float value) const;
  int32_t LevelOf(float value) const;

  // These compute in float32, and give a tensor of the same shape.
  absl::StatusOr<Tensor> Values(const KernelContext& context,
                                const Tensor& levels) const;
  absl::StatusOr<Tensor> Levels(const KernelContext& context,
                                const Tensor& values) const;

  DType dtype;
  float min;
  float max;
};

// An int32 copy of a tensor's levels, which may be written to.
absl::StatusOr<Tensor> LevelsOf(const KernelContext& context, const Tensor& x);
// The levels less `zero`, as doubles, in which their products add up exactly.
absl::StatusOr<Tensor> Centered(const KernelContext& context, const Tensor& x,
                                int64_t zero);
// Sets output 0 to the levels, and the next two to the bounds.
absl::Status SetQuantizedOutput(KernelContext& context, const Tensor& levels,
                                const Range& range);

// Which of a tensor's parameters, such as its scales, each element has.
struct Channels {
  // There is one channel if `axis` is -1, and otherwise one for each place
  // along that axis.
  static absl::StatusOr<Channels> Along(const Shape& shape, int64_t axis);

  // Fails unless `x` has an element for each channel. With an axis it must be a
  // vector.
  absl::Status Expect(const Tensor& x, absl::string_view what) const;

  // Calls `visit(channel, begin, end)` for runs that cover all the elements.
  void ForEachRun(
      absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) const;

  bool has_axis = false;
  int64_t count = 1;
  int64_t run = 0;
  int64_t size = 0;
};

// Fails `setup` unless each of the type attributes is one of `allowed`.
void ExpectTypes(KernelSetup& setup, std::initializer_list<const char*> attrs,
                 std::initializer_list<DType> allowed);

// A kernel for which a function is enough, once `check` has seen its node.
KernelFactory Checked(KernelFunction function, void (*check)(KernelSetup&));

}  // namespace troupe::quantized

#endif  // TROUPE_RUNTIME_KERNELS_QUANTIZED_LEVELS_H_
