#ifndef TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_
#define TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_

#include <memory>

#include "runtime/kernels/random/philox.h"

namespace troupe {

class RandomStream;

// Where a random op's numbers come from.
class RandomSource {
 public:
  enum class Kind {
    kStateful,    // The session's stream for this node, from its attributes.
    kSeed,        // An input of two seeds.
    kKeyCounter,  // Three inputs: key, counter and algorithm.
  };

  // A stateless source starts at input `first_input`.
  RandomSource(KernelSetup& setup, Kind kind, int first_input);

  // The start of `blocks` blocks. A stateful source never gives them again.
  absl::StatusOr<Philox> Reserve(const KernelContext& context,
                                 uint64_t blocks) const;

 private:
  const Kind kind_;
  const int first_input_;
  std::shared_ptr<RandomStream> stream_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_
