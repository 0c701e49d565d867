#include "runtime/kernels/common/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <limits>
#include <type_traits>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/small_types.h"

namespace troupe {
namespace {

using ConvertibleTypes =
    TypeList<float, double, int32_t, int64_t, bool, uint8_t, int8_t, int16_t,
             uint16_t, uint32_t, uint64_t, Half, Bfloat16, std::complex<float>,
             std::complex<double>>;

template <typename T>
constexpr bool kIsComplex = std::is_same_v<T, std::complex<float>> ||
                            std::is_same_v<T, std::complex<double>>;

float HalfToFloat(Half value) {
  const int32_t magnitude = value.bits & 0x7fff;
  // No step has a subnormal float, which a kernel's thread would take for zero.
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t rebiased = (static_cast<uint32_t>(magnitude) << 13) +
                            ((magnitude >= 0x7c00 ? 224U : 112U) << 23);
  const uint32_t is_subnormal = magnitude < 0x400 ? ~0U : 0U;
  const uint32_t bits = (subnormal & is_subnormal) | (rebiased & ~is_subnormal);
  return std::bit_cast<float>(bits | (value.bits & 0x8000U) << 16);
}

// Both narrowings round to nearest, ties to even.
Half FloatToHalf(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const float magnitude = std::fabs(value);
  uint32_t bits = std::bit_cast<uint32_t>(magnitude);
  if (std::isnan(value)) {
    bits = 0x7e00U;
  } else if (magnitude >= 65520.0F) {
    bits = 0x7c00U;
  } else if (magnitude < 0x1p-14F) {
    bits = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    bits = (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1U)) >> 13;
  }
  return {static_cast<uint16_t>(sign | bits)};
}

Bfloat16 FloatToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return {static_cast<uint16_t>(bits >> 16 | 0x40U)};
  return {static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16)};
}

// C++ leaves a float out of an integer's range undefined. This gives what the
// x86 instructions give, as TensorFlow does.
template <typename To, typename From>
To FloatToInteger(From value) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (value >= From{0x1p63} && value < From{0x1p64})
      return static_cast<uint64_t>(value);
  }
  using Wide = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>,
                                  int32_t, int64_t>;
  constexpr Wide kLowest = std::numeric_limits<Wide>::min();
  const bool fits = std::fabs(value) < -static_cast<From>(kLowest);
  return static_cast<To>(fits ? static_cast<Wide>(value) : kLowest);
}

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half>) {
    return Convert<To>(HalfToFloat(value));
  } else if constexpr (std::is_same_v<From, Bfloat16>) {
    return Convert<To>(std::bit_cast<float>(uint32_t{value.bits} << 16));
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return Convert<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return FloatToHalf(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bfloat16>) {
    return FloatToBfloat16(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> &&
                       std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    return FloatToInteger<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

bool IsSmall(DType dtype) { return IsFloat8(dtype) || IsFourBit(dtype); }

// Either tensor is of a small type. A part at a time goes through a type that
// holds its values.
absl::Status ConvertSmall(const Tensor& from, Tensor& to) {
  constexpr int64_t kPart = 4096;
  const DType middle = IsFloat8(from.dtype()) || IsFloat8(to.dtype())
                           ? DType::kDouble
                           : DType::kInt64;
  const Tensor source = from.Reinterpreted(from.dtype(), {from.size()});
  const Tensor target = to.Reinterpreted(to.dtype(), {to.size()});
  // An empty tensor is one part, so that its type is checked too.
  for (int64_t begin = 0; begin == 0 || begin < from.size(); begin += kPart) {
    const int64_t count = std::min(kPart, from.size() - begin);
    const Tensor in = source.Rows(begin, begin + count);
    Tensor out = target.Rows(begin, begin + count);
    TROUPE_ASSIGN_OR_RETURN(Tensor wide, Tensor::Allocate(middle, {count}));
    if (!IsSmall(in.dtype())) TROUPE_RETURN_IF_ERROR(ConvertElements(in, wide));
    for (int64_t i = 0; IsSmall(in.dtype()) && i < count; ++i) {
      const double value = DecodeSmall(in.dtype(), in.data<uint8_t>()[i]);
      if (middle == DType::kDouble) {
        wide.data<double>()[i] = value;
      } else {
        wide.data<int64_t>()[i] = static_cast<int64_t>(value);
      }
    }
    if (IsFloat8(out.dtype())) {
      for (int64_t i = 0; i < count; ++i)
        out.data<uint8_t>()[i] =
            EncodeFloat8(out.dtype(), wide.data<double>()[i]);
    } else if (IsFourBit(out.dtype())) {
      Tensor bytes = out.Reinterpreted(DType::kUint8, {count});
      TROUPE_RETURN_IF_ERROR(ConvertElements(wide, bytes));
      for (uint8_t& byte : bytes.flat<uint8_t>()) byte &= 15;
    } else {
      TROUPE_RETURN_IF_ERROR(ConvertElements(wide, out));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ConvertElements(const Tensor& from, Tensor& to) {
  if (IsSmall(from.dtype()) || IsSmall(to.dtype())) [[unlikely]]
    return ConvertSmall(from, to);
  return Dispatch(
      ConvertibleTypes(), StorageType(from.dtype()), [&]<typename From>() {
        return Dispatch(
            ConvertibleTypes(), StorageType(to.dtype()), [&]<typename To>() {
              // Loads of bool are not vectorised.
              using Stored =
                  std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
              const Stored* __restrict source = from.data<Stored>();
              To* __restrict target = to.data<To>();
              for (int64_t i = 0, count = from.size(); i < count; ++i)
                target[i] = Convert<To>(source[i]);
              return absl::OkStatus();
            });
      });
}

}  // namespace troupe
