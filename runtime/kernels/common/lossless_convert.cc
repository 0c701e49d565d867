#include "runtime/kernels/common/lossless_convert.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/small_types.h"

namespace troupe {
namespace {

constexpr int64_t kChunk = 2048;  // Elements checked at a time, within cache.

bool IsReal(DType dtype) {
  dtype = OrdinaryType(dtype);
  return IsFloating(dtype) || IsInteger(dtype) || dtype == DType::kBool;
}

// True for the commonest pairs that need no check.
bool AlwaysFits(DType from, DType to) {
  return from == DType::kBool ||
         (from == DType::kUint8 && ElementSize(to) > 1) ||
         (to == DType::kDouble && ElementSize(from) <= 4);
}

absl::StatusOr<Tensor> Converted(const Tensor& from, DType dtype) {
  if (from.dtype() == dtype) return from;
  TROUPE_ASSIGN_OR_RETURN(Tensor to, Tensor::Allocate(dtype, from.shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(from, to));
  return to;
}

std::string ValueText(const Tensor& source, int64_t index, double value) {
  if (source.dtype() == DType::kInt64)
    return absl::StrCat(source.data<int64_t>()[index]);
  if (source.dtype() == DType::kUint64)
    return absl::StrCat(source.data<uint64_t>()[index]);
  char text[32];
  return {
      text,
      source.dtype() == DType::kFloat
          ? std::to_chars(text, std::end(text), static_cast<float>(value)).ptr
          : std::to_chars(text, std::end(text), value).ptr};
}

absl::Status CheckChunk(const Tensor& source, const Tensor& result) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor before,
                          Converted(source, DType::kDouble));
  TROUPE_ASSIGN_OR_RETURN(const Tensor after,
                          Converted(result, DType::kDouble));
  const double* wanted = before.data<double>();
  const double* got = after.data<double>();
  const bool may_round =
      IsFloating(source.dtype()) && IsFloating(OrdinaryType(result.dtype()));
  const auto is_changed = [&](int64_t i) {
    return may_round ? std::isinf(got[i]) != std::isinf(wanted[i]) ||
                           std::isnan(got[i]) != std::isnan(wanted[i])
                     : got[i] != wanted[i];
  };
  int64_t first = 0;
  while (first < source.size() && !is_changed(first)) ++first;
  // Doubles cannot tell large 64-bit integers apart; a round trip can.
  if (IsInteger(source.dtype()) && ElementSize(source.dtype()) == 8) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor back,
                            Converted(result, source.dtype()));
    const auto* bits = source.data<uint64_t>();
    first =
        std::mismatch(bits, bits + first, back.data<uint64_t>()).first - bits;
  }
  if (first == source.size()) return absl::OkStatus();
  return InvalidArgument("the ", source.dtype(), " value ",
                         ValueText(source, first, wanted[first]),
                         " does not fit in ", result.dtype());
}

}  // namespace

absl::StatusOr<Tensor> ConvertLosslessly(const Tensor& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  if (array.dtype() == DType::kComplex128 && dtype == DType::kComplex64) {
    const Tensor parts =
        array.Reinterpreted(DType::kDouble, {2 * array.size()});
    TROUPE_ASSIGN_OR_RETURN(const Tensor narrow,
                            ConvertLosslessly(parts, DType::kFloat));
    return narrow.Reinterpreted(dtype, array.shape());
  }
  if (array.dtype() == DType::kComplex64 && dtype == DType::kComplex128)
    return Converted(array, dtype);
  if (!IsReal(array.dtype()) || !IsReal(dtype))
    return InvalidArgument("cannot convert ", array.dtype(), " to ", dtype);
  TROUPE_ASSIGN_OR_RETURN(Tensor result, Converted(array, dtype));
  if (AlwaysFits(array.dtype(), dtype)) return result;
  const int64_t size = array.size();
  const Tensor from = array.Reinterpreted(array.dtype(), {size});
  const Tensor to = result.Reinterpreted(dtype, {size});
  for (int64_t begin = 0; begin < size; begin += kChunk) {
    const int64_t end = std::min(begin + kChunk, size);
    TROUPE_RETURN_IF_ERROR(
        CheckChunk(from.Rows(begin, end), to.Rows(begin, end)));
  }
  return result;
}

}  // namespace troupe
