#include "tests/support/compare_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/strings/escaping.h"
#include "runtime/core/status.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

// Complex numbers count as two.
std::vector<double> AsDoubles(Tensor tensor) {
  if (!IsFloating(tensor.dtype())) {
    tensor = tensor.Reinterpreted(
        tensor.dtype() == DType::kComplex64 ? DType::kFloat : DType::kDouble,
        {2 * tensor.size()});
  }
  Tensor wide = Tensor::Allocate(DType::kDouble, {tensor.size()}).value();
  ConvertElements(tensor, wide).IgnoreError();  // Every float converts.
  return {wide.data<double>(), wide.data<double>() + wide.size()};
}

std::string FloatDifference(const Tensor& got, const Tensor& want,
                            double tolerance) {
  if (want.dtype() == DType::kHalf) tolerance = std::max(tolerance, 0x1p-8);
  if (want.dtype() == DType::kBfloat16) tolerance = std::max(tolerance, 0x1p-5);
  const std::vector<double> actual = AsDoubles(got);
  const std::vector<double> expected = AsDoubles(want);
  double scale = 0;
  for (double value : expected)
    scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] != expected[i] &&
        !(std::isnan(actual[i]) && std::isnan(expected[i])) &&
        !(std::abs(actual[i] - expected[i]) <= tolerance * scale))
      return absl::StrCat("element ", i, " is ", actual[i], ", not ",
                          expected[i], ", on a scale of ", scale);
  }
  return "";
}

std::string BytesAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString)
    return tensor.data<std::string>()[index];
  const size_t size = ElementSize(tensor.dtype());
  return {tensor.raw() + index * size, size};
}

}  // namespace

std::string Difference(const Tensor& got, const Tensor& want,
                       double tolerance) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape())
    return absl::StrCat("it is ", DTypeName(got.dtype()),
                        ShapeText(got.shape()), ", not ",
                        DTypeName(want.dtype()), ShapeText(want.shape()));
  if (IsFloating(want.dtype()) || want.dtype() == DType::kComplex64 ||
      want.dtype() == DType::kComplex128)
    return FloatDifference(got, want, tolerance);
  for (int64_t i = 0; i < want.size(); ++i) {
    if (BytesAt(got, i) != BytesAt(want, i))
      return absl::StrCat("element ", i, " is \"",
                          absl::CHexEscape(BytesAt(got, i)), "\", not \"",
                          absl::CHexEscape(BytesAt(want, i)), "\"");
  }
  return "";
}

}  // namespace troupe
