#include "runtime/stablehlo/tensor_type.h"

#include "absl/strings/str_cat.h"

namespace troupe {

absl::string_view ElementText(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return "i1";
    case DType::kInt8:
      return "i8";
    case DType::kInt16:
      return "i16";
    case DType::kInt32:
      return "i32";
    case DType::kInt64:
      return "i64";
    case DType::kUint8:
      return "ui8";
    case DType::kUint16:
      return "ui16";
    case DType::kUint32:
      return "ui32";
    case DType::kUint64:
      return "ui64";
    case DType::kHalf:
      return "f16";
    case DType::kBfloat16:
      return "bf16";
    case DType::kFloat:
      return "f32";
    case DType::kDouble:
      return "f64";
    default:
      return "";
  }
}

std::string TensorType::Text() const {
  std::string text = "tensor<";
  for (const int64_t dim : shape) absl::StrAppend(&text, dim, "x");
  absl::StrAppend(&text, ElementText(dtype), ">");
  return text;
}

}  // namespace troupe
