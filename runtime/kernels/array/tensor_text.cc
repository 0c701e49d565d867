#include "runtime/kernels/array/tensor_text.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

// The short form if it reads back as the same number, or else the long one.
template <typename T>
std::string FloatText(T value, int few_digits, int enough_digits) {
  std::string text = absl::StrFormat("%.*g", few_digits, value);
  if (static_cast<T>(std::strtod(text.c_str(), nullptr)) == value) return text;
  return absl::StrFormat("%.*g", enough_digits, value);
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kDouble) {
    return FloatText(tensor.data<double>()[index], 15, 17);
  }
  if (dtype == DType::kUint64) {
    return absl::StrCat(tensor.data<uint64_t>()[index]);
  }
  if (IsFloating(dtype) || IsInteger(dtype) || dtype == DType::kBool) {
    const Tensor element =
        tensor.Reinterpreted(dtype, {tensor.size()}).Rows(index, index + 1);
    Tensor wide =
        IsFloating(dtype) ? Tensor::Scalar(0.0F) : Tensor::Scalar(int64_t{0});
    if (ConvertElements(element, wide).ok()) {
      return IsFloating(dtype) ? FloatText(wide.scalar<float>(), 6, 9)
                               : absl::StrCat(wide.scalar<int64_t>());
    }
  }
  return absl::StrCat("<", DTypeName(dtype), ">");
}

bool AppendElement(const Tensor& tensor, int64_t index, int64_t max_bytes,
                   std::string& text) {
  if (tensor.dtype() == DType::kString) {
    // What lies further into a long string could only be given up on.
    const absl::string_view element = tensor.data<std::string>()[index];
    text += absl::Utf8SafeCEscape(element.substr(0, max_bytes + 1));
  } else {
    text += ElementText(tensor, index);
  }
  return std::ssize(text) <= max_bytes;
}

bool AppendNested(const Tensor& tensor, int64_t edge, int axis, int64_t offset,
                  int64_t max_bytes, std::string& text) {
  if (axis == tensor.rank()) {
    const char* quote = tensor.dtype() == DType::kString ? "\"" : "";
    text += quote;
    const bool fits = AppendElement(tensor, offset, max_bytes, text);
    text += quote;
    return fits;
  }
  const int inner_axes = tensor.rank() - axis - 1;
  const std::string gap = inner_axes == 0 ? " "
                                          : std::string(inner_axes, '\n') +
                                                std::string(axis + 1, ' ');
  const int64_t count = tensor.dim(axis);
  const int64_t stride = DimProduct(tensor.shape(), axis + 1, tensor.rank());
  text += '[';
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0 || edge == 0) text += gap;
    if (i == edge && count - edge > edge) {
      text += "...";
      i = count - edge - 1;
    } else if (!AppendNested(tensor, edge, axis + 1, offset + i * stride,
                             max_bytes, text)) {
      return false;
    }
  }
  text += ']';
  return true;
}

}  // namespace

bool AppendFlatText(const Tensor& tensor, int64_t limit, int64_t max_bytes,
                    std::string& text) {
  const int64_t count =
      limit < 0 ? tensor.size() : std::min(limit, tensor.size());
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += ' ';
    if (!AppendElement(tensor, i, max_bytes, text)) return false;
  }
  if (count < tensor.size()) text += "...";
  return true;
}

bool AppendNestedText(const Tensor& tensor, int64_t edge, int64_t max_bytes,
                      std::string& text) {
  if (tensor.size() == 0) edge = 0;
  if (edge == 0 && tensor.dtype() == DType::kBool)
    return true;  // As in TensorFlow.
  if (edge != 0 || tensor.rank() > 0)
    return AppendNested(tensor, edge, 0, 0, max_bytes, text);
  text += "...";
  return true;
}

}  // namespace troupe
