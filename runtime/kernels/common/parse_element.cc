#include "runtime/kernels/common/parse_element.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {

absl::Status ParseElement(absl::string_view text, Tensor& tensor,
                          int64_t index) {
  using Types = TypeList<float, double, int32_t, int64_t, uint32_t, uint64_t,
                         std::string>;
  const absl::StatusOr<bool> parsed = Dispatch(
      Types(), tensor.dtype(), [&]<typename T>() -> absl::StatusOr<bool> {
        T* value = tensor.data<T>() + index;
        if constexpr (std::is_same_v<T, std::string>) {
          *value = std::string(text);
          return true;
        } else if constexpr (std::is_same_v<T, float>) {
          return absl::SimpleAtof(text, value);
        } else if constexpr (std::is_same_v<T, double>) {
          return absl::SimpleAtod(text, value);
        } else {
          return absl::SimpleAtoi(text, value);
        }
      });
  if (!parsed.ok() || *parsed) return parsed.status();
  return InvalidArgument("'", absl::CHexEscape(text), "' is not a valid ",
                         tensor.dtype());
}

}  // namespace troupe
