// The Xla ops that sort. All of them keep equal elements in their order.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/xla/arrays.h"
#include "runtime/kernels/xla/scalar_function.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// Sorts all its operands alike, which are its first inputs.
class SortBase : public Kernel {
 protected:
  absl::Status SortAlong(KernelContext& context, int64_t axis) {
    const Shape shape = context.input(0).shape();
    TROUPE_ASSIGN_OR_RETURN(Shape order, OtherAxes({axis}, std::ssize(shape)));
    order.push_back(axis);
    for (int i = 0; i < context.num_outputs(); ++i)
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(i), shape, "each input"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor flat, Counting(context, shape));
    const Layout rows = {ItemsAt(DenseLayout(shape).strides, order)};
    TROUPE_ASSIGN_OR_RETURN(const Tensor targets,
                            BoxOf(context, flat, ItemsAt(shape, order), rows));
    TROUPE_ASSIGN_OR_RETURN(Tensor sources,
                            context.device().allocator().Copy(targets));
    if (sources.size() > 0)
      TROUPE_RETURN_IF_ERROR(SortRows(context, shape[axis], sources));
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          const Tensor sorted,
          Taken(context, context.input(i), sources.flat<int64_t>()));
      TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                              context.AllocateOutput(i, shape));
      Put(sorted, targets.flat<int64_t>(), *output);
    }
    return absl::OkStatus();
  }

 private:
  // Each row of `places` has `length` rising flat indices into the operands.
  virtual absl::Status SortRows(const KernelContext& context, int64_t length,
                                Tensor& places) = 0;
};

// By the first operand, along the last axis. Floats are in their total order,
// in which -0 comes before 0 and a NaN's sign puts it at one end.
class SortByKey final : public SortBase {
 public:
  explicit SortByKey(KernelSetup& setup) {
    ExpectPlainTypes(setup);
    const DType dtype = setup.input_types[0];
    if (!IsFloating(dtype) && !IsInteger(dtype) && dtype != DType::kBool)
      setup.Fail(UnsupportedType(dtype));
  }

  absl::Status Compute(KernelContext& context) override {
    return SortAlong(context, context.input(0).rank() - 1);
  }

 private:
  absl::Status SortRows(const KernelContext& context, int64_t length,
                        Tensor& places) override {
    const DType dtype = context.input(0).dtype();
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor wide,
        Converted(context, context.input(0),
                  IsFloating(dtype) ? DType::kDouble : DType::kInt64));
    const auto key = [&](int64_t place) {
      int64_t bits = 0;
      std::memcpy(&bits, wide.raw() + place * sizeof(bits), sizeof(bits));
      if (dtype == DType::kUint64) bits ^= INT64_MIN;
      if (IsFloating(dtype) && bits < 0) bits ^= INT64_MAX;
      return std::pair(bits, place);
    };
    for (int64_t row = 0; row < places.size(); row += length) {
      int64_t* const first = places.data<int64_t>() + row;
      std::sort(first, first + length,
                [&](int64_t a, int64_t b) { return key(a) < key(b); });
    }
    return absl::OkStatus();
  }
};

std::vector<DType> EachTwice(const std::vector<DType>& types) {
  std::vector<DType> twice(2 * types.size());
  for (size_t i = 0; i < twice.size(); ++i) twice[i] = types[i / 2];
  return twice;
}

// By Batcher's merge exchange. Its comparisons come in few rounds, within which
// none depends on another, and a comparator that contradicts itself can only
// give a strange order.
class SortByFunction final : public SortBase {
 public:
  explicit SortByFunction(KernelSetup& setup)
      : less_(setup, "comparator", EachTwice(setup.output_types),
              {DType::kBool}) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const int64_t axis,
        ReadInt(context.input(context.num_outputs()), "dimension"));
    return SortAlong(context, axis == -1 ? context.input(0).rank() - 1 : axis);
  }

 private:
  absl::Status SortRows(const KernelContext& context, int64_t length,
                        Tensor& places) override {
    const auto top =
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)) / 2);
    for (int64_t bit = top; bit > 0; bit /= 2) {
      TROUPE_RETURN_IF_ERROR(Exchange(context, length, bit, 0, bit, places));
      for (int64_t span = top; span > bit; span /= 2) {
        TROUPE_RETURN_IF_ERROR(
            Exchange(context, length, bit, bit, span - bit, places));
      }
    }
    return absl::OkStatus();
  }

  // In each row, puts item i and item i + distance in order, for each i whose
  // `bit` is as in `wanted`.
  absl::Status Exchange(const KernelContext& context, int64_t length,
                        int64_t bit, int64_t wanted, int64_t distance,
                        Tensor& places) {
    const int64_t most = places.size() / 2;
    TROUPE_ASSIGN_OR_RETURN(Tensor scratch,
                            context.Allocate(DType::kInt64, {3, most}));
    auto* const items = places.data<int64_t>();
    auto* const slots = scratch.data<int64_t>();
    int64_t* const earlier = slots + most;
    int64_t* const later = earlier + most;
    size_t count = 0;
    for (int64_t row = 0; row < places.size(); row += length) {
      for (int64_t i = 0; i + distance < length; ++i) {
        if ((i & bit) != wanted) continue;
        slots[count] = row + i;
        earlier[count] = std::min(items[row + i], items[row + i + distance]);
        later[count++] = std::max(items[row + i], items[row + i + distance]);
      }
    }
    // The one that came later in the input goes first only if it is less.
    std::vector<Tensor> arguments;
    for (int i = 0; i < context.num_outputs(); ++i) {
      for (const int64_t* side : {later, earlier}) {
        TROUPE_ASSIGN_OR_RETURN(
            arguments.emplace_back(),
            Taken(context, context.input(i), {side, count}));
      }
    }
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                            less_.Apply(context, arguments));
    for (size_t pair = 0; pair < count; ++pair) {
      const bool swaps = results[0].data<bool>()[pair];
      items[slots[pair]] = (swaps ? later : earlier)[pair];
      items[slots[pair] + distance] = (swaps ? earlier : later)[pair];
    }
    return absl::OkStatus();
  }

  ScalarFunction less_;
};

}  // namespace
}  // namespace xla

void AddXlaSortKernels(KernelRegistry& kernels) {
  kernels.Add("XlaKeyValueSort", KernelOf<xla::SortByKey>());
  kernels.Add("XlaSort", KernelOf<xla::SortByKey>());
  kernels.Add("XlaVariadicSort", KernelOf<xla::SortByFunction>());
}

}  // namespace troupe
