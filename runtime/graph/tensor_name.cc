#include "runtime/graph/tensor_name.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace troupe {

TensorName TensorName::Parse(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "^")) return {text, kControl};
  const size_t colon = text.rfind(':');
  int index = 0;
  if (colon != absl::string_view::npos &&
      absl::SimpleAtoi(text.substr(colon + 1), &index) && index >= 0) {
    return {text.substr(0, colon), index};
  }
  return {text, 0};
}

std::string TensorName::ToString() const {
  return index == kControl ? absl::StrCat("^", node)
                           : absl::StrCat(node, ":", index);
}

}  // namespace troupe
