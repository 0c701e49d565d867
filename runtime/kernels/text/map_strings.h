#ifndef TROUPE_RUNTIME_KERNELS_TEXT_MAP_STRINGS_H_
#define TROUPE_RUNTIME_KERNELS_TEXT_MAP_STRINGS_H_

#include <string>
#include <type_traits>

#include "runtime/device/kernel.h"
#include "runtime/device/string_memory.h"

namespace troupe {

// Gives output 0 the shape of input 0, which holds strings, and calls
// `function(text, result)` for each pair of elements. It may return a Status.
// One whose result may be longer than its text calls CheckRoomForString first.
template <typename Result, typename Function>
absl::Status MapStrings(KernelContext& context, const Function& function) {
  const Tensor& input = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, input.shape()));
  for (int64_t i = 0; i < input.size(); ++i) {
    const std::string& text = input.data<std::string>()[i];
    Result result{};
    if constexpr (std::is_void_v<decltype(function(text, result))>) {
      function(text, result);
    } else {
      TROUPE_RETURN_IF_ERROR(function(text, result));
    }
    if constexpr (std::is_same_v<Result, std::string>) {
      TROUPE_RETURN_IF_ERROR(SetString(*output, i, {result}));
    } else {
      output->data<Result>()[i] = result;
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TEXT_MAP_STRINGS_H_
