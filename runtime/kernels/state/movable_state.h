#ifndef TROUPE_RUNTIME_KERNELS_STATE_MOVABLE_STATE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_MOVABLE_STATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"

namespace troupe {

// State whose value can be taken and replaced from outside a step. The value is
// a list of parts, which runtime/graph/state_kind.h gives for each kind.
// Thread-safe, also while steps use the state.
class MovableState {
 public:
  virtual ~MovableState() = default;

  // The value, which is not copied; no parts if there is none. A step that
  // changes the state while these are held first copies it, unless they are
  // volatile: then they change too.
  virtual std::vector<Tensor> Capture() = 0;

  // Frees the value ahead of Install, if that gives back `bytes` or more. Until
  // then a step that uses the state fails.
  virtual void Vacate(int64_t /*bytes*/) {}

  // Replaces the value by `parts`, which it keeps. A failure changes nothing.
  virtual absl::Status Install(std::vector<Tensor> parts,
                               Allocator& allocator) = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_MOVABLE_STATE_H_
