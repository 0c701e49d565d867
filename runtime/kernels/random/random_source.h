#ifndef TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_
#define TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "runtime/kernels/random/philox.h"
#include "runtime/kernels/state/movable_state.h"

namespace troupe {

class RandomStream;

// Where a random op's numbers come from.
class RandomSource {
 public:
  enum class Kind {
    kStateful,    // The session's stream for this node, from its attributes.
    kSeed,        // An input of two seeds.
    kKeyCounter,  // Three inputs: key, counter and algorithm.
    // The variable of a tf.random.Generator at input 0. An algorithm follows
    // it, unless there is only one more input.
    kGenerator,
  };

  // A stateless source starts at input `first_input`.
  RandomSource(KernelSetup& setup, Kind kind, int first_input);

  // The start of `blocks` blocks. A stateful source never gives them again.
  absl::StatusOr<Philox> Reserve(const KernelContext& context,
                                 uint64_t blocks) const;

  // Undoes a stateful source's Reserve, unless another has followed it.
  void GiveBack(Philox start, uint64_t blocks) const;

  // Calls `use` on what a stateful source's node has learnt from its inputs,
  // under a lock. That is a vector of int32, which has no value at first, and
  // is saved and started over with the stream.
  absl::Status WithCounts(absl::FunctionRef<absl::Status(Tensor&)> use) const;

 private:
  const Kind kind_;
  const int first_input_;
  std::shared_ptr<RandomStream> stream_;
};

// The stream of the random node `only`, or all of a session's streams on a
// device if that is empty. One that is installed without an entry goes back to
// its node's seeds.
absl::StatusOr<std::shared_ptr<MovableState>> OpenRandomStreams(
    ResourceStore& resources, const std::string& only);

// The one entry to install so that all of a device's streams, also those that
// are yet to be seeded, start over with numbers that only that turn has. Turn 0
// has those of their seeds.
std::string TurnOfRandomStreams(uint64_t turn);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_RANDOM_RANDOM_SOURCE_H_
