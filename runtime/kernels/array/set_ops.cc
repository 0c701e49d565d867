// Sets, each of which is a row along a tensor's last axis. Keras 2 checks the
// shape of sample weights with them.
#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"

namespace troupe {
namespace {

template <typename T>
std::vector<T> SortedSet(const Tensor& sets, int64_t row) {
  const int64_t width = sets.shape().back();
  const T* first = sets.data<T>() + row * width;
  std::vector<T> set(first, first + width);
  std::sort(set.begin(), set.end());
  set.erase(std::unique(set.begin(), set.end()), set.end());
  return set;
}

// The result is a sparse tensor.
class DenseSetOperation final : public Kernel {
 public:
  explicit DenseSetOperation(KernelSetup& setup) {
    const std::string operation = setup.attrs.String("set_operation");
    keeps_first_ = operation == "union" || operation == "a-b";
    keeps_second_ = operation == "union" || operation == "b-a";
    keeps_shared_ = operation == "union" || operation == "intersection";
    if (!keeps_first_ && !keeps_second_ && !keeps_shared_)
      setup.Fail(
          InvalidArgument("there is no set_operation '", operation, "'"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 2, "set1"));
    TROUPE_RETURN_IF_ERROR(
        ExpectRank(context.input(1), context.input(0).rank(), "set2"));
    Shape shape = context.input(0).shape();
    shape.back() = context.input(1).shape().back();
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), shape, "set2"));
    shape.back() = 0;
    return Dispatch(TypeList<int32_t, int64_t, std::string>(),
                    context.input(0).dtype(),
                    [&]<typename T>() { return Combine<T>(context, shape); });
  }

 private:
  template <typename T>
  absl::Status Combine(KernelContext& context, Shape shape) const {
    const int last = static_cast<int>(shape.size()) - 1;
    const bool is_empty =
        context.input(0).size() == 0 && context.input(1).size() == 0;
    const int64_t rows = is_empty ? 0 : DimProduct(shape, 0, last);
    std::vector<int64_t> indices;
    std::vector<T> values;
    Shape index(shape.size());
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<T> first = SortedSet<T>(context.input(0), row);
      const std::vector<T> second = SortedSet<T>(context.input(1), row);
      std::vector<T> all;
      std::ranges::set_union(first, second, std::back_inserter(all));
      index[last] = 0;
      for (const T& value : all) {
        const bool keeps =
            !std::ranges::binary_search(second, value) ? keeps_first_
            : std::ranges::binary_search(first, value) ? keeps_shared_
                                                       : keeps_second_;
        if (!keeps) continue;
        values.push_back(value);
        indices.insert(indices.end(), index.begin(), index.end());
        shape[last] = std::max(shape[last], ++index[last]);
      }
      for (int axis = last - 1; axis >= 0 && ++index[axis] == shape[axis];
           --axis)
        index[axis] = 0;
    }
    TROUPE_RETURN_IF_ERROR(
        SetIntOutput(context, 0, {std::ssize(values), last + 1}, indices));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(1, {std::ssize(values)}));
    std::ranges::move(values, output->data<T>());
    return SetIntVectorOutput(context, 2, shape);
  }

  // Whether the result has what is only in the first set, only in the second,
  // and in both.
  bool keeps_first_;
  bool keeps_second_;
  bool keeps_shared_;
};

}  // namespace

void AddSetKernels(KernelRegistry& kernels) {
  kernels.Add("DenseToDenseSetOperation",
              Widened(KernelOf<DenseSetOperation>(), Widening::kFloatsAndInts));
}

}  // namespace troupe
