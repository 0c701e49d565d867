#ifndef TROUPE_RUNTIME_GRAPH_TENSOR_NAME_H_
#define TROUPE_RUNTIME_GRAPH_TENSOR_NAME_H_

#include <string>

#include "absl/strings/string_view.h"

namespace troupe {

// "node", "node:1" or "^node", taken apart. It views the text that it came
// from.
struct TensorName {
  static constexpr int kControl = -1;

  static TensorName Parse(absl::string_view text);

  // The one spelling of each: "node:0" or "^node".
  std::string ToString() const;

  absl::string_view node;
  int index = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_TENSOR_NAME_H_
