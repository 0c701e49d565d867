// Sobol's quasi-random points, with Joe and Kuo's direction numbers. Boost has
// those for the first 3,667 dimensions.
#include <array>
#include <bit>
#include <limits>

#include "boost/random/detail/sobol_table.hpp"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

using SobolTable = boost::random::detail::qrng_tables::sobol;

// Binary fractions, one for each bit of a point's number.
std::array<uint32_t, 32> SobolDirections(int64_t dimension) {
  const unsigned polynomial =
      dimension == 0 ? 0 : SobolTable::polynomial(dimension - 1);
  const int degree = static_cast<int>(std::bit_width(polynomial)) - 1;
  std::array<uint32_t, 32> directions;
  for (int i = 0; i < 32; ++i) {
    if (dimension == 0 || i < degree) {
      const uint32_t odd =
          dimension == 0 ? 1 : SobolTable::minit(dimension - 1, i);
      directions[i] = odd << (31 - i);
      continue;
    }
    directions[i] = directions[i - degree] >> degree;
    for (int back = 1; back <= degree; ++back) {
      if ((polynomial >> (degree - back) & 1) != 0)
        directions[i] ^= directions[i - back];
    }
  }
  return directions;
}

absl::Status SobolSample(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i)
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(i), 0, "each input"));
  const int64_t dimensions = context.input(0).scalar<int32_t>();
  const int64_t count = context.input(1).scalar<int32_t>();
  const int64_t skip = context.input(2).scalar<int32_t>();
  if (dimensions < 1 || count < 1 || skip < 0 ||
      count + skip >= std::numeric_limits<int32_t>::max()) {
    return InvalidArgument("cannot take ", count, " points of ", dimensions,
                           " dimensions after skipping ", skip);
  }
  if (dimensions > SobolTable::max_dimension) {
    return Unimplemented("dim is ", dimensions, ", but the limit is ",
                         int64_t{SobolTable::max_dimension});
  }
  TROUPE_ASSIGN_OR_RETURN(
      Tensor points, context.Allocate(DType::kDouble, {count, dimensions}));
  for (int64_t j = 0; j < dimensions; ++j) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    const std::array<uint32_t, 32> directions = SobolDirections(j);
    // In Gray's code, each number differs in one bit from the one before.
    uint32_t fraction = 0;
    for (uint32_t bits = skip ^ skip >> 1; bits != 0; bits &= bits - 1)
      fraction ^= directions[std::countr_zero(bits)];
    for (int64_t i = 0; i < count; ++i) {
      fraction ^= directions[std::countr_one<uint32_t>(skip + i)];
      points.data<double>()[i * dimensions + j] = fraction * 0x1p-32;
    }
  }
  return SetConvertedOutput(context, 0, points);
}

}  // namespace

void AddSobolKernels(KernelRegistry& kernels) {
  kernels.Add("SobolSample", [](KernelSetup& setup) {
    if (!IsFloating(setup.output_types[0]))
      setup.Fail(UnsupportedType(setup.output_types[0]));
    return KernelOf(SobolSample)(setup);
  });
}

}  // namespace troupe
