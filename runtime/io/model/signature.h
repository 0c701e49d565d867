#ifndef TROUPE_RUNTIME_IO_MODEL_SIGNATURE_H_
#define TROUPE_RUNTIME_IO_MODEL_SIGNATURE_H_

#include <string>
#include <vector>

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"

namespace troupe {

// A sparse value under the key "x" appears as "x.dense_shape", "x.indices" and
// "x.values", and any other composite as "x.0", "x.1" and so on.
struct SignatureTensor {
  std::string key;     // What callers call it.
  std::string tensor;  // Its name in the graph.
  DType dtype = DType::kInvalid;
  PartialShape shape;
};

// A way to call a model. Both lists are sorted by key.
struct Signature {
  std::vector<SignatureTensor> inputs;
  std::vector<SignatureTensor> outputs;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_MODEL_SIGNATURE_H_
