// Ops whose result at each position depends only on the inputs there. Each
// supplies a loop over consecutive elements for each of its types. Shapes,
// broadcasting, threads and the reuse of buffers are handled once, untyped:
//
//   kernels.Add("Atan2", Elementwise(Loops<2>(
//       FloatTypes(), [](auto y, auto x) { return std::atan2(y, x); })));
#ifndef TROUPE_RUNTIME_KERNELS_MATH_ELEMENTWISE_H_
#define TROUPE_RUNTIME_KERNELS_MATH_ELEMENTWISE_H_

#include <array>
#include <complex>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>

#include "runtime/device/kernel_registry.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {

inline constexpr int kMaxElementwiseInputs = 3;

// Computes `count` results. `output` may be one of the inputs, but overlaps
// them in no other way.
using Loop = void (*)(const void* const* inputs, void* output, int64_t count,
                      float parameter);

// An op's loops, by the type of its last input.
class LoopTable {
 public:
  LoopTable(std::initializer_list<std::pair<DType, Loop>> loops);

  Loop Find(DType dtype) const;  // Null if there is none.

  // The loops of both; those of `other` take precedence.
  LoopTable operator|(const LoopTable& other) const;

 private:
  std::array<Loop, static_cast<int>(DType::kUint64) + 1> loops_{};
};

// Rough cycles for each element.
inline constexpr int kCheapElement = 1;
inline constexpr int kVectorMathElement = 3;
inline constexpr int kScalarMathElement = 30;

struct ElementwiseOptions {
  int cost = kCheapElement;
  // The float attribute to pass to the loop, if any.
  const char* parameter = nullptr;
  // Refuses inputs for reasons other than that they do not broadcast.
  absl::Status (*check)(const KernelContext&) = nullptr;
  // If this input is a vector, it lies along `vector_axis` of the
  // highest-ranked input instead of along the last axis. `check` sees that the
  // axis exists.
  int vector_input = -1;
  int vector_axis = 0;
  // If set, shapes that do not broadcast give this scalar instead of an error.
  std::optional<bool> mismatch_result;
};

// Narrow types that have no loop of their own are widened.
KernelFactory Elementwise(const LoopTable& loops,
                          const ElementwiseOptions& options = {});
// With one loop whatever the types.
KernelFactory Elementwise(Loop loop, const ElementwiseOptions& options);

// Checks, for ops that broadcast nothing, or only scalars.
absl::Status ExpectSameShapes(const KernelContext& context);
absl::Status ExpectSameShapesOrScalars(const KernelContext& context);

using ComplexTypes = TypeList<std::complex<float>, std::complex<double>>;
using RealTypes = TypeList<float, double, int32_t, int64_t, uint64_t>;
using WideIntegerTypes = TypeList<int32_t, int64_t, uint64_t>;
using FieldTypes =
    TypeList<float, double, std::complex<float>, std::complex<double>>;
using ArithmeticTypes = TypeList<float, double, int32_t, int64_t, uint64_t,
                                 std::complex<float>, std::complex<double>>;

namespace internal {

template <typename Function, typename... Inputs>
auto CallWithParameter(float parameter, const Inputs&... inputs) {
  if constexpr (std::is_invocable_v<Function, Inputs...>) {
    return Function()(inputs...);
  } else {
    return Function()(inputs..., parameter);
  }
}

template <typename Function, typename T, size_t... kInput>
void MapLoop(const void* const* inputs, void* output, int64_t count,
             float parameter) {
  const T* const sources[] = {static_cast<const T*>(inputs[kInput])...};
  using Result =
      decltype(CallWithParameter<Function>(parameter, *sources[kInput]...));
  auto* results = static_cast<Result*>(output);
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i)
    results[i] = CallWithParameter<Function>(parameter, sources[kInput][i]...);
}

template <typename Function, typename T, size_t... kInput>
constexpr Loop MapLoopFor(std::index_sequence<kInput...> /*inputs*/) {
  return &MapLoop<Function, T, kInput...>;
}

}  // namespace internal

// Loops that call a stateless function on kArity elements of one type, and on
// the parameter if it takes one more argument. It must return exactly the
// output's element type.
template <int kArity, typename... Types, typename Function>
LoopTable Loops(TypeList<Types...> /*types*/, Function /*function*/) {
  return {{kDTypeOf<Types>, internal::MapLoopFor<Function, Types>(
                                std::make_index_sequence<kArity>())}...};
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_ELEMENTWISE_H_
