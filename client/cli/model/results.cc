#include "client/cli/model/results.h"

#include <algorithm>
#include <complex>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "runtime/data/array_file.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/small_types.h"

namespace troupe {
namespace {

constexpr int64_t kMaxPrintedElements = 20;
constexpr int64_t kMaxJsonElements = 10'000;

template <typename T>
Json::Value ElementJson(const T& element) {
  return element;
}

template <typename T>
Json::Value ElementJson(const std::complex<T>& element) {
  Json::Value parts;
  parts.append(element.real());
  parts.append(element.imag());
  return parts;
}

template <typename T>
Json::Value ElementsAs(const Tensor& tensor) {
  Json::Value values = Json::arrayValue;
  for (const T& element : tensor.flat<T>()) values.append(ElementJson(element));
  return values;
}

template <typename Wide>
Json::Value WidenedElements(const Tensor& tensor) {
  Tensor wide = Tensor::Allocate(kDTypeOf<Wide>, tensor.shape()).value();
  return ConvertElements(tensor, wide).ok() ? ElementsAs<Wide>(wide)
                                            : Json::Value();
}

// The first `limit` elements, or null for a type that has no form in JSON.
Json::Value Elements(const Tensor& tensor, int64_t limit) {
  const Tensor first =
      tensor.Reshaped({tensor.size()})->Rows(0, std::min(limit, tensor.size()));
  switch (tensor.dtype()) {
    case DType::kString:
      return ElementsAs<std::string>(first);
    case DType::kBool:
      return ElementsAs<bool>(first);
    case DType::kUint64:
      return ElementsAs<uint64_t>(first);
    case DType::kComplex64:
      return ElementsAs<std::complex<float>>(first);
    case DType::kComplex128:
      return ElementsAs<std::complex<double>>(first);
    default:
      if (IsInteger(OrdinaryType(tensor.dtype())))
        return WidenedElements<int64_t>(first);
      if (IsFloating(OrdinaryType(tensor.dtype())))
        return WidenedElements<double>(first);
      return {};
  }
}

std::string ElementText(const Json::Value& element) {
  switch (element.type()) {
    case Json::stringValue:
      return absl::StrCat("\"", absl::Utf8SafeCEscape(element.asString()),
                          "\"");
    case Json::realValue:
      return absl::StrFormat("%g", element.asDouble());
    case Json::arrayValue:
      return absl::StrFormat("%g%+gj", element[0].asDouble(),
                             element[1].asDouble());
    default:
      return element.asString();
  }
}

bool IsNpy(const std::string& path) { return path.ends_with(".npy"); }

}  // namespace

void PrintResults(const NamedTensors& results) {
  for (const auto& [label, tensor] : results) {
    std::cout << label << " " << DTypeName(tensor.dtype())
              << ShapeText(tensor.shape()) << ":";
    const Json::Value shown = Elements(tensor, kMaxPrintedElements);
    for (const Json::Value& element : shown)
      std::cout << " " << ElementText(element);
    std::cout << (shown.size() < tensor.size() ? " ...\n" : "\n");
  }
}

Json::Value ToJson(const NamedTensors& results) {
  Json::Value json = Json::objectValue;
  for (const auto& [label, tensor] : results) {
    Json::Value& result = json[label];
    result["dtype"] = DTypeName(tensor.dtype());
    Json::Value& shape = result["shape"] = Json::arrayValue;
    for (int64_t dim : tensor.shape()) shape.append(dim);
    if (tensor.size() > kMaxJsonElements) continue;
    if (Json::Value values = Elements(tensor, kMaxJsonElements);
        !values.isNull())
      result["values"] = std::move(values);
  }
  return json;
}

absl::Status CheckResultsFile(const std::string& path, size_t count) {
  if (!IsNpy(path) || count == 1) return absl::OkStatus();
  return InvalidArgument(path, " can hold one array, but there are ", count,
                         " results; name a .npz file, or --fetch just one");
}

absl::Status WriteResults(const NamedTensors& results,
                          const std::string& path) {
  TROUPE_RETURN_IF_ERROR(CheckResultsFile(path, results.size()));
  NamedTensors arrays = results;
  for (auto& [label, array] : arrays) {
    const DType dtype = OrdinaryType(array.dtype());
    if (dtype == array.dtype()) continue;
    TROUPE_ASSIGN_OR_RETURN(Tensor wide,
                            Tensor::Allocate(dtype, array.shape()));
    TROUPE_RETURN_IF_ERROR(ConvertElements(array, wide));
    array = wide;
  }
  return IsNpy(path) ? WriteNpy(path, arrays[0].second)
                     : WriteNpz(path, arrays);
}

}  // namespace troupe
