// Axes' numbers and sizes, translated from one layout such as NHWC to another.
#include <algorithm>
#include <string>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

class DataFormatKernel final : public Kernel {
 public:
  DataFormatKernel(KernelSetup& setup, bool maps_axes)
      : maps_axes_(maps_axes),
        from_(setup.attrs.String("src_format")),
        to_(setup.attrs.String("dst_format")) {
    const DType dtype = setup.input_types[0];
    if (dtype != DType::kInt32 && dtype != DType::kInt64)
      setup.Fail(UnsupportedType(dtype));
    bool valid =
        from_.size() == to_.size() && (from_.size() == 4 || from_.size() == 5);
    for (const char axis : from_) {
      valid = valid && from_.find(axis) == from_.rfind(axis) &&
              to_.find(axis) != std::string::npos;
    }
    if (!valid) {
      setup.Fail(InvalidArgument(
          "src_format and dst_format must order the same 4 or 5 axes, but are ",
          from_, " and ", to_));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Shape values, ReadInts(input, "x"));
    if (maps_axes_) {
      MapAxes(values);
    } else {
      TROUPE_RETURN_IF_ERROR(Permute(input.shape(), values));
    }
    return SetIntOutput(context, 0, input.shape(), values);
  }

 private:
  void MapAxes(Shape& axes) const {
    const int64_t rank = std::ssize(from_);
    // TensorFlow takes what is below -rank for the last axis, unless it is a
    // multiple of the rank.
    for (int64_t& axis : axes) {
      const int64_t place = (axis < 0 ? axis + rank : axis) % rank;
      axis =
          static_cast<int64_t>(to_.find(from_[place < 0 ? rank - 1 : place]));
    }
  }

  // There is a value, or a pair of them, for each axis or each spatial one.
  absl::Status Permute(const Shape& shape, Shape& values) const {
    std::string from = from_;
    std::string to = to_;
    if (!shape.empty() && shape[0] == std::ssize(from) - 2) {
      const auto is_other = [](char axis) {
        return axis != 'D' && axis != 'H' && axis != 'W';
      };
      std::erase_if(from, is_other);
      std::erase_if(to, is_other);
    }
    const int64_t count = std::ssize(from);
    if (shape != Shape{count} && shape != Shape{count, 2}) {
      return InvalidArgument("x must have one or two values for each axis of ",
                             from_, " or each spatial one, but has shape ",
                             shape);
    }
    const Shape given = values;
    const int64_t width = std::ssize(given) / count;
    for (int64_t i = 0; i < std::ssize(given); ++i)
      values[to.find(from[i / width]) * width + i % width] = given[i];
    return absl::OkStatus();
  }

  const bool maps_axes_;
  const std::string from_;
  const std::string to_;
};

}  // namespace

void AddDataFormatKernels(KernelRegistry& kernels) {
  kernels.Add("DataFormatDimMap", KernelOf<DataFormatKernel>(true));
  kernels.Add("DataFormatVecPermute", KernelOf<DataFormatKernel>(false));
}

}  // namespace troupe
