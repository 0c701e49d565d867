#include "runtime/kernels/common/small_types.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace troupe {
namespace {

struct Float8Format {
  int fraction_bits;
  int bias;
  int largest;   // The bits of the largest finite value.
  int overflow;  // Those of what is larger.
  int nan;       // If it is kSignBit, there is no negative zero.
};

constexpr int kSignBit = 0x80;

// In the order of the types' numbers.
constexpr Float8Format kFloat8Formats[] = {{2, 15, 0x7b, 0x7c, 0x7e},
                                           {3, 7, 0x7e, 0x7f, 0x7f},
                                           {3, 8, 0x7f, kSignBit, kSignBit},
                                           {3, 11, 0x7f, kSignBit, kSignBit},
                                           {2, 16, 0x7f, kSignBit, kSignBit}};

const Float8Format& FormatOf(DType dtype) {
  return kFloat8Formats[static_cast<int>(dtype) -
                        static_cast<int>(DType::kFloat8E5m2)];
}

double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

}  // namespace

double DecodeSmall(DType dtype, uint8_t bits) {
  if (dtype == DType::kUint4) return bits & 15;
  if (dtype == DType::kInt4) return (bits & 7) - (bits & 8);
  const Float8Format& format = FormatOf(dtype);
  const int code = bits & ~kSignBit;
  const int exponent = std::max(code >> format.fraction_bits, 1);
  double magnitude = (code - ((exponent - 1) << format.fraction_bits)) *
                     PowerOfTwo(exponent - format.bias - format.fraction_bits);
  if (code > format.largest || bits == format.nan) {
    magnitude =
        code == format.overflow && code != format.nan ? INFINITY : std::nan("");
  }
  return code == bits ? magnitude : -magnitude;
}

uint8_t EncodeFloat8(DType dtype, double value) {
  const Float8Format& format = FormatOf(dtype);
  const double magnitude = std::fabs(value);
  int code = std::isnan(value) ? format.nan : format.overflow;
  if (magnitude < 0x1p20) {
    const int exponent = std::max(
        static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023,
        1 - format.bias);
    // The leading one of a normal number carries into the exponent's bits.
    code = ((exponent + format.bias - 1) << format.fraction_bits) +
           static_cast<int>(std::nearbyint(
               magnitude * PowerOfTwo(format.fraction_bits - exponent)));
    if (code > format.largest) code = format.overflow;
  }
  const bool has_sign =
      std::signbit(value) && (code != 0 || format.nan != kSignBit);
  return static_cast<uint8_t>(has_sign ? code | kSignBit : code);
}

int Float8FractionBits(DType dtype) { return FormatOf(dtype).fraction_bits; }

DType OrdinaryType(DType dtype) {
  if (IsFloat8(dtype)) return DType::kFloat;
  if (dtype == DType::kInt4) return DType::kInt8;
  return dtype == DType::kUint4 ? DType::kUint8 : StorageType(dtype);
}

}  // namespace troupe
