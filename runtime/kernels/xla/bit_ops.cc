// The Xla ops that work on the bits of their elements, or draw them at random.
#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/random/philox.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// Rounds floats to what a format with fewer bits, and with no subnormal
// numbers, could hold.
class ReducePrecision final : public Kernel {
 public:
  explicit ReducePrecision(KernelSetup& setup)
      : exponent_bits_(setup.attrs.Int("exponent_bits")),
        fraction_bits_(setup.attrs.Int("mantissa_bits")) {
    if (!IsFloating(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
    if (exponent_bits_ < 1 || fraction_bits_ < 0)
      setup.Fail(InvalidArgument(
          "exponent_bits must be positive, and mantissa_bits not negative"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, x.shape()));
    const size_t size = ElementSize(x.dtype());
    const int exponent = x.dtype() == DType::kDouble ? 11
                         : x.dtype() == DType::kHalf ? 5
                                                     : 8;
    const int fraction = 8 * static_cast<int>(size) - 1 - exponent;
    for (size_t at = 0; at < x.bytes(); at += size) {
      uint64_t bits = 0;
      std::memcpy(&bits, x.raw() + at, size);
      bits = Reduced(bits, exponent, fraction);
      std::memcpy(y->raw() + at, &bits, size);
    }
    return absl::OkStatus();
  }

 private:
  // Of a float that has `exponent` and `fraction` bits.
  uint64_t Reduced(uint64_t bits, int exponent, int fraction) const {
    constexpr uint64_t kOne = 1;
    const uint64_t sign = bits & kOne << (exponent + fraction);
    const uint64_t infinity = ((kOne << exponent) - 1) << fraction;
    uint64_t magnitude = bits ^ sign;
    // NaN, which takes a bit of fraction to write.
    if (magnitude > infinity) return fraction_bits_ > 0 ? bits : infinity;
    if (const int64_t dropped = fraction - fraction_bits_; dropped > 0) {
      magnitude += (kOne << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
      magnitude = magnitude >> dropped << dropped;
    }
    if (exponent_bits_ < exponent) {
      const uint64_t bias = (kOne << (exponent - 1)) - 1;
      const uint64_t reach = (kOne << (exponent_bits_ - 1)) - 1;
      if (magnitude >> fraction > bias + reach) magnitude = infinity;
      if (magnitude >> fraction <= bias - reach) magnitude = 0;
    }
    return sign | magnitude;
  }

  const int64_t exponent_bits_;
  const int64_t fraction_bits_;
};

// Threefry 2x32 with 20 rounds. Each number holds two words, the first low.
uint64_t Threefry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1bd11bda;
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t keys[] = {low, high, low ^ high ^ kParity};
  uint32_t a = static_cast<uint32_t>(counter) + low;
  uint32_t b = static_cast<uint32_t>(counter >> 32) + high;
  for (uint32_t round = 1; round <= 20; ++round) {
    a += b;
    b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
    if (round % 4 != 0) continue;
    a += keys[round / 4 % 3];
    b += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return uint64_t{b} << 32 | a;
}

// The state is a key and then a counter, which moves on by the blocks that are
// drawn. So the op itself has no state.
class RandomBits final : public Kernel {
 public:
  explicit RandomBits(KernelSetup& setup) {
    const DType dtype = setup.output_types[1];
    if (dtype != DType::kUint32 && dtype != DType::kUint64)
      setup.Fail(UnsupportedType(dtype));
  }

  absl::Status Compute(KernelContext& context) override {
    enum Algorithm { kPhilox = 1, kThreefry = 2, kAutomatic = 3 };
    TROUPE_ASSIGN_OR_RETURN(const int64_t algorithm,
                            ReadInt(context.input(0), "algorithm"));
    if (algorithm < kPhilox || algorithm > kAutomatic)
      return InvalidArgument("there is no algorithm numbered ", algorithm);
    const Tensor& given = context.input(1);
    if (algorithm == kThreefry || given.shape() != Shape{2}) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(
          given, {algorithm == kThreefry ? 2 : 3}, "initial_state"));
    }
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(2), "shape"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * bits, context.AllocateOutput(1, shape));
    TROUPE_ASSIGN_OR_RETURN(context.output(0),
                            context.device().allocator().Copy(given));
    const auto state = context.output(0).flat<uint64_t>();
    if (bits->size() == 0) return absl::OkStatus();
    (algorithm == kThreefry ? ByThreefry : ByPhilox)(state, *bits);
    return absl::OkStatus();
  }

 private:
  // In a state of two numbers, the key is also the counter's high half.
  static void ByPhilox(absl::Span<uint64_t> state, Tensor& bits) {
    Philox stream =
        Philox::FromParts(state[0], state[1], state[2 % state.size()]);
    uint32_t block[4];
    for (size_t at = 0; at < bits.bytes(); at += sizeof(block)) {
      stream.Generate(1, block);
      ++stream.counter;
      std::memcpy(bits.raw() + at, block,
                  std::min(sizeof(block), bits.bytes() - at));
    }
    state[1] = stream.counter_low();
    if (state.size() > 2) state[2] = stream.counter_high();
  }

  // A block's two words go to neighbours along the first axis of even size, or
  // else along the longest.
  static void ByThreefry(absl::Span<uint64_t> state, Tensor& bits) {
    if (ElementSize(bits.dtype()) == 8) {
      for (uint64_t& element : bits.flat<uint64_t>())
        element = Threefry(state[0], state[1]++);
      return;
    }
    const Shape shape = bits.rank() > 0 ? bits.shape() : Shape{1};
    auto axis = std::find_if(shape.begin(), shape.end(),
                             [](int64_t dim) { return dim % 2 == 0; });
    if (axis == shape.end())
      axis = std::max_element(shape.begin(), shape.end());
    const int64_t run = NumElements(Shape(axis + 1, shape.end()));
    auto* const words = bits.data<uint32_t>();
    for (int64_t i = 0; i < bits.size(); ++i) {
      const int64_t place = i / run % *axis;
      if (place % 2 != 0) continue;
      const uint64_t block = Threefry(state[0], state[1]++);
      words[i] = static_cast<uint32_t>(block);
      if (place + 1 < *axis)
        words[i + run] = static_cast<uint32_t>(block >> 32);
    }
  }
};

}  // namespace
}  // namespace xla

void AddXlaBitKernels(KernelRegistry& kernels) {
  kernels.Add("XlaReducePrecision", KernelOf<xla::ReducePrecision>());
  kernels.Add("XlaRngBitGenerator", KernelOf<xla::RandomBits>());
}

}  // namespace troupe
