#ifndef TROUPE_CLUSTER_STATE_CAPTURED_VALUES_H_
#define TROUPE_CLUSTER_STATE_CAPTURED_VALUES_H_

#include <cstdint>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "cluster/state/worker_transfer.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

// What the sources of one StateStore::Capture share. It fetches their pieces, a
// few ahead, and follows which values are still wanted. The workers hold those
// until it goes, with its last source. For one thread at a time.
class CapturedValues : public std::enable_shared_from_this<CapturedValues> {
 public:
  ~CapturedValues();

  // Call it once.
  std::future<void> WhenStepsMayRun() { return steps_may_run_.get_future(); }

  // The sources of each value that one worker holds.
  std::vector<std::vector<TensorSource>> Add(
      std::unique_ptr<WorkerTransfer> transfer,
      const pb::CaptureStateReply& held);

  // Call it when all workers have been added.
  void Start();

 private:
  class Claim;

  // A value, a part of it, and the first and the end of its elements.
  using Range = std::tuple<uint32_t, uint32_t, int64_t, int64_t>;

  struct Value {
    std::vector<TensorSource> parts;  // Without readers.
    bool is_volatile = false;
    bool is_wanted = true;
  };

  struct Share {
    std::unique_ptr<WorkerTransfer> transfer;
    std::vector<Value> values;
    int64_t spare_bytes = 0;
    int64_t wanted_bytes = 0;
    int wanted_volatile = 0;
  };

  absl::StatusOr<Tensor> Read(Share& share, const Range& range);
  // `range`, and the pieces that are likely to be read after it.
  static pb::ReadStateRequest WithPiecesAhead(const Share& share,
                                              const Range& range);
  void Drop(Share& share, uint32_t value);
  void LetStepsRunIfSafe();

  std::deque<Share> shares_;
  const Share* fetched_from_ = nullptr;
  std::map<Range, Tensor> fetched_;
  std::promise<void> steps_may_run_;
  bool is_started_ = false;
  bool holds_steps_back_ = true;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_CAPTURED_VALUES_H_
