#ifndef TROUPE_RUNTIME_KERNELS_MATH_FOURIER_H_
#define TROUPE_RUNTIME_KERNELS_MATH_FOURIER_H_

#include <complex>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/device/cpu_device.h"

namespace troupe {

// The work on one line is kept outside the device's memory limit.
inline constexpr int64_t kMaxFourierLength = 1 << 22;

// The forward transforms of `count` lines of `length` points, on several
// threads. `fill` writes the line of a number, and `use` is given its spectrum.
void TransformLines(
    const CpuDevice& device, int64_t count, int64_t length,
    absl::FunctionRef<void(int64_t, std::complex<double>*)> fill,
    absl::FunctionRef<void(int64_t, const std::complex<double>*)> use);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_FOURIER_H_
