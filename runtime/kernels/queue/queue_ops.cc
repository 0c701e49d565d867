// Queues of tuples of tensors between steps. The first versions' string
// references are handles here, so one kernel serves both versions of an op.
#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "runtime/core/mutex.h"
#include "runtime/device/string_memory.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/queue/queue_kernels.h"
#include "runtime/kernels/queue/waiting_kernel.h"
#include "runtime/kernels/random/philox.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/holder.h"

namespace troupe {
namespace {

using Tuple = std::vector<Tensor>;
// Those who wait, of whom only the first may go on.
using Line = std::vector<const Kernel*>;

enum class QueueOrder : uint8_t { kArrival, kPadded, kPriority, kShuffled };

struct QueueOptions {
  bool operator==(const QueueOptions&) const = default;

  QueueOrder order;
  std::vector<DType> types;
  std::vector<PartialShape> shapes;  // None, or one for each type.
  int64_t capacity;
  int64_t kept;  // While it is open, so many tuples stay to be shuffled.
};

struct Queue final : public Holder {
  static constexpr char kKind[] = "queue";

  Queue(std::string name, QueueOptions options, Philox seeded)
      : Holder(std::move(name)), options(std::move(options)), draws(seeded) {}

  void Push(Tuple tuple) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    auto place = tuples.end();
    if (options.order == QueueOrder::kPriority) {
      place = std::partition_point(
          tuples.begin(), tuples.end(), [&](const Tuple& other) {
            return other[0].scalar<int64_t>() <= tuple[0].scalar<int64_t>();
          });
    }
    tuples.insert(place, std::move(tuple));
  }

  Tuple Pop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const bool shuffles = options.order == QueueOrder::kShuffled;
    if (shuffles) tuples[draws.Word() % tuples.size()].swap(tuples.back());
    Tuple tuple = std::move(shuffles ? tuples.back() : tuples.front());
    shuffles ? tuples.pop_back() : tuples.pop_front();
    return tuple;
  }

  // Returns what was popped and will not be used.
  void Unpop(std::vector<Tuple> popped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    for (; !popped.empty(); popped.pop_back()) {
      if (options.order == QueueOrder::kPriority) {
        Push(std::move(popped.back()));
      } else {
        tuples.insert(tuples.begin(), std::move(popped.back()));
      }
    }
  }

  void Clear() override {
    const LockGuard hold(mutex);
    tuples.clear();
    is_closed = false;
  }

  absl::StatusOr<std::vector<Tensor>> HeldObjects() override {
    const LockGuard hold(mutex);
    std::vector<Tensor> held;
    for (const Tuple& tuple : tuples) {
      for (const Tensor& part : tuple) {
        if (CanOwnObjects(part.dtype())) held.push_back(part);
      }
    }
    return held;
  }

  const QueueOptions options;
  Mutex mutex;
  std::deque<Tuple> tuples ABSL_GUARDED_BY(mutex);
  WordReader draws ABSL_GUARDED_BY(mutex);
  bool is_closed ABSL_GUARDED_BY(mutex) = false;
  Line givers ABSL_GUARDED_BY(mutex);
  Line takers ABSL_GUARDED_BY(mutex);
};

class QueueHandle final : public Kernel {
 public:
  QueueHandle(KernelSetup& setup, QueueOrder order)
      : name_(setup.name),
        options_{order, setup.attrs.Types("component_types"),
                 setup.attrs.Shapes("shapes"), setup.attrs.Int("capacity"),
                 setup.attrs.Int("min_after_dequeue")},
        seeded_(Philox::FromParts(setup.attrs.Int("seed"), 0,
                                  setup.attrs.Int("seed2"))) {
    if (options_.capacity < 0) options_.capacity = INT32_MAX;
    if (order == QueueOrder::kPriority) {
      options_.types.insert(options_.types.begin(), DType::kInt64);
      if (!options_.shapes.empty() || options_.types.size() == 1)
        options_.shapes.insert(options_.shapes.begin(), PartialShape(Shape()));
    }
    if (order == QueueOrder::kShuffled && seeded_.key == 0 &&
        seeded_.counter == 0) {
      if (setup.attrs.Int(kReplicaAttr) > 0)
        setup.Fail(Unimplemented(
            "replicas would shuffle this queue differently; give it a seed"));
      std::random_device entropy;
      seeded_ = Philox::FromParts(entropy(), 0, entropy());
    }
    setup.Fail(CheckOptions());
    if (!setup.status.ok() ||
        setup.attrs.String("shared_name") == kAnonymousName)
      return;
    handle_ = SharedHandle<Queue>(setup, options_, seeded_);
    if (handle_.has_value() &&
        static_cast<Queue*>(ResourceOf(handle_))->options != options_)
      setup.Fail(InvalidArgument("the queue '", SharedName(setup),
                                 "' already exists with other attributes"));
  }

  absl::Status Compute(KernelContext& context) override {
    if (!handle_.has_value())
      return context.SetScalarOutput<ResourcePtr>(
          0, std::make_shared<Queue>(name_, options_, seeded_));
    context.SetOutput(0, handle_);
    return absl::OkStatus();
  }

 private:
  absl::Status CheckOptions() const {
    const bool pads = options_.order == QueueOrder::kPadded;
    if ((pads || !options_.shapes.empty()) &&
        options_.shapes.size() != options_.types.size())
      return InvalidArgument("shapes must have one for each component");
    for (const PartialShape& shape : options_.shapes) {
      if (pads ? !shape.has_rank() : !shape.IsFullyKnown())
        return InvalidArgument("the shape ", shape,
                               " is not known well enough");
    }
    if (options_.kept < 0 ||
        (options_.kept > 0 && options_.kept >= options_.capacity))
      return InvalidArgument("min_after_dequeue must be below the capacity");
    return absl::OkStatus();
  }

  const std::string name_;
  QueueOptions options_;
  Philox seeded_;
  Tensor handle_;  // No value if each call makes a new queue.
};

// Stands in one of a queue's lines from its first call until it has finished.
class QueueUser : public WaitingKernel {
 public:
  QueueUser(KernelSetup& setup, bool gives) : gives_(gives) {
    if (setup.attrs.Find("timeout_ms") != nullptr &&
        setup.attrs.Int("timeout_ms") != -1)
      setup.Fail(InvalidArgument(
          "timeout_ms is not supported; give the run a timeout"));
  }

  absl::Status Try(KernelContext& context) final {
    if (!is_waiting_) {
      TROUPE_ASSIGN_OR_RETURN(const Queue* queue,
                              Follow<Queue>(context.input(0)));
      TROUPE_RETURN_IF_ERROR(Begin(context, queue->options));
      queue_ = std::static_pointer_cast<Queue>(
          context.input(0).scalar<ResourcePtr>());
    }
    LockGuard hold(queue_->mutex);
    Line& line = gives_ ? queue_->givers : queue_->takers;
    if (!std::exchange(is_waiting_, true)) line.push_back(this);
    const absl::StatusOr<bool> is_done =
        Proceed(context, *queue_, line.front() == this);
    hold.unlock();
    if (!is_done.ok() || *is_done) GiveUp();
    return is_done.status();
  }

  void GiveUp() final {
    if (!std::exchange(is_waiting_, false)) return;
    const std::shared_ptr<Queue> queue = std::move(queue_);
    const LockGuard hold(queue->mutex);
    std::erase(gives_ ? queue->givers : queue->takers, this);
    queue->Unpop(std::exchange(taken_, {}));
  }

 protected:
  std::vector<Tuple> taken_;  // Goes back unless it is used.

 private:
  virtual absl::Status Begin(const KernelContext& context,
                             const QueueOptions& options) = 0;
  // Under the queue's lock. Says whether it has finished.
  virtual absl::StatusOr<bool> Proceed(KernelContext& context, Queue& queue,
                                       bool is_first) = 0;

  const bool gives_;
  std::shared_ptr<Queue> queue_;
};

absl::Status CheckComponentTypes(const std::vector<DType>& given,
                                 const QueueOptions& options) {
  if (given == options.types) return absl::OkStatus();
  return InvalidArgument(
      "the components differ in number or type from those of the queue");
}

// With `many`, each row of the inputs is a tuple.
class Enqueue final : public QueueUser {
 public:
  Enqueue(KernelSetup& setup, bool many)
      : QueueUser(setup, /*gives=*/true),
        many_(many),
        types_(setup.input_types.begin() + 1, setup.input_types.end()) {}

 private:
  absl::Status Begin(const KernelContext& context,
                     const QueueOptions& options) override {
    TROUPE_RETURN_IF_ERROR(CheckComponentTypes(types_, options));
    for (int i = 1; i < context.num_inputs(); ++i) {
      const Tensor& input = context.input(i);
      if (many_ &&
          (input.rank() == 0 || input.dim(0) != context.input(1).dim(0)))
        return InvalidArgument("all components must have the same rows");
      const PartialShape wanted =
          !options.shapes.empty() ? options.shapes[i - 1]
          : options.order == QueueOrder::kPriority && i == 1
              ? PartialShape(Shape())
              : PartialShape();
      if (!wanted.Accepts(ShapeOfPart(input)))
        return InvalidArgument("component ", i - 1, " must have shape ", wanted,
                               ", not ", ShapeOfPart(input));
      if (CanOwnObjects(input.dtype()))
        TROUPE_RETURN_IF_ERROR(
            static_cast<Queue*>(ResourceOf(context.input(0)))->Admit(input));
    }
    given_ = 0;
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Proceed(KernelContext& context, Queue& queue,
                               bool is_first) override {
    queue.mutex.AssertHeld();
    const int64_t count = many_ ? context.input(1).dim(0) : 1;
    if (queue.is_closed && count > 0)
      return Cancelled("the queue '", queue.name(), "' is closed");
    for (; is_first && given_ < count &&
           std::ssize(queue.tuples) < queue.options.capacity;
         ++given_) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      Tuple tuple(types_.size());
      for (int i = 0; i < std::ssize(tuple); ++i) {
        const Tensor& input = context.input(1 + i);
        TROUPE_ASSIGN_OR_RETURN(
            tuple[i], context.Allocate(input.dtype(), ShapeOfPart(input)));
        TROUPE_RETURN_IF_ERROR(CopyRange(input, given_ * tuple[i].size(),
                                         tuple[i], 0, tuple[i].size()));
      }
      queue.Push(std::move(tuple));
    }
    return given_ == count;
  }

  Shape ShapeOfPart(const Tensor& input) const {
    return {input.shape().begin() + (many_ ? 1 : 0), input.shape().end()};
  }

  const bool many_;
  const std::vector<DType> types_;
  int64_t given_ = 0;
};

// Copies `part` into the corner of one row of `batch`.
absl::Status CopyIntoRow(const Tensor& part, Tensor& batch, int64_t row) {
  const int64_t run = part.rank() > 0 ? part.shape().back() : 1;
  for (int64_t from = 0; from < part.size(); from += run) {
    int64_t to = 0;
    int64_t stride = 1;
    int64_t rest = from;
    for (int axis = part.rank() - 1; axis >= 0; --axis) {
      to += rest % part.dim(axis) * stride;
      rest /= part.dim(axis);
      stride *= batch.dim(axis + 1);
    }
    TROUPE_RETURN_IF_ERROR(
        CopyRange(part, from, batch, row * stride + to, run));
  }
  return absl::OkStatus();
}

enum class Portion : uint8_t { kOne, kMany, kUpTo };

class Dequeue final : public QueueUser {
 public:
  Dequeue(KernelSetup& setup, Portion portion)
      : QueueUser(setup, /*gives=*/false),
        portion_(portion),
        types_(setup.output_types) {}

 private:
  absl::Status Begin(const KernelContext& context,
                     const QueueOptions& options) override {
    TROUPE_RETURN_IF_ERROR(CheckComponentTypes(types_, options));
    if (portion_ == Portion::kOne) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(count_, ReadInt(context.input(1), "n"));
    if (count_ < 0) return InvalidArgument("cannot take ", count_, " tuples");
    if (!options.shapes.empty()) return absl::OkStatus();
    return InvalidArgument("only a queue with shapes can give several tuples");
  }

  absl::StatusOr<bool> Proceed(KernelContext& context, Queue& queue,
                               bool is_first) override {
    queue.mutex.AssertHeld();
    if (!is_first && count_ > 0) return false;
    const int64_t left = std::ssize(queue.tuples) + std::ssize(taken_);
    const int64_t least =
        portion_ == Portion::kUpTo ? std::min<int64_t>(count_, 1) : count_;
    if (queue.is_closed && left < least)
      return OutOfRange("the queue '", queue.name(), "' is closed and has ",
                        left, " tuples, but ", count_, " are wanted");
    // A batch that was taken bit by bit would not be in order of priority.
    if (queue.options.order == QueueOrder::kPriority && left < count_ &&
        !queue.is_closed)
      return false;
    const int64_t kept = queue.is_closed ? 0 : queue.options.kept;
    while (std::ssize(taken_) < count_ && std::ssize(queue.tuples) > kept)
      taken_.push_back(queue.Pop());
    if (std::ssize(taken_) < count_ && !queue.is_closed) return false;
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (portion_ == Portion::kOne) {
        context.SetOutput(i, taken_[0][i]);
      } else {
        TROUPE_RETURN_IF_ERROR(SetBatch(context, i, queue.options.shapes[i]));
      }
    }
    taken_.clear();
    return true;
  }

  // Each size that is not declared is the largest in the batch.
  absl::Status SetBatch(KernelContext& context, int index,
                        const PartialShape& declared) const {
    Shape shape = {std::ssize(taken_)};
    for (int axis = 0; axis < declared.rank(); ++axis) {
      shape.push_back(std::max<int64_t>(declared.dims()[axis], 0));
      for (const Tuple& tuple : taken_)
        shape.back() = std::max(shape.back(), tuple[index].dim(axis));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * batch,
                            context.AllocateOutput(index, shape));
    if (!declared.IsFullyKnown()) SetZero(*batch);
    for (int64_t row = 0; row < shape[0]; ++row)
      TROUPE_RETURN_IF_ERROR(CopyIntoRow(taken_[row][index], *batch, row));
    return absl::OkStatus();
  }

  const Portion portion_;
  const std::vector<DType> types_;
  int64_t count_ = 1;
};

// It lets those who wait to enqueue finish first, unless it cancels them.
class CloseQueue final : public QueueUser {
 public:
  explicit CloseQueue(KernelSetup& setup)
      : QueueUser(setup, /*gives=*/true),
        cancels_(setup.attrs.Bool("cancel_pending_enqueues")) {}

 private:
  absl::Status Begin(const KernelContext& /*context*/,
                     const QueueOptions& /*options*/) override {
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Proceed(KernelContext& /*context*/, Queue& queue,
                               bool is_first) override {
    queue.mutex.AssertHeld();
    if (!is_first && !cancels_) return false;
    if (std::exchange(queue.is_closed, true) && !cancels_)
      return Cancelled("the queue '", queue.name(), "' is already closed");
    return true;
  }

  const bool cancels_;
};

absl::Status QueueSize(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Queue * queue, Follow<Queue>(context.input(0)));
  const LockGuard hold(queue->mutex);
  return context.SetScalarOutput(0, static_cast<int32_t>(queue->tuples.size()));
}

absl::Status QueueIsClosed(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Queue * queue, Follow<Queue>(context.input(0)));
  const LockGuard hold(queue->mutex);
  return context.SetScalarOutput(0, queue->is_closed);
}

}  // namespace

void AddQueueKernels(KernelRegistry& kernels) {
  const auto add = [&](const std::string& op, const KernelFactory& factory) {
    kernels.Add(op, factory);
    kernels.Add(op + "V2", factory);
  };
  add("FIFOQueue", KernelOf<QueueHandle>(QueueOrder::kArrival));
  add("PaddingFIFOQueue", KernelOf<QueueHandle>(QueueOrder::kPadded));
  add("PriorityQueue", KernelOf<QueueHandle>(QueueOrder::kPriority));
  add("RandomShuffleQueue", KernelOf<QueueHandle>(QueueOrder::kShuffled));
  add("QueueIsClosed", KernelOf(QueueIsClosed));
  add("QueueSize", KernelOf(QueueSize));
}

void AddQueueUserKernels(WaitingFactories& factories) {
  const auto add = [&](const std::string& op, const KernelFactory& factory) {
    factories[op] = factories[op + "V2"] = factory;
  };
  add("QueueClose", KernelOf<CloseQueue>());
  add("QueueDequeue", KernelOf<Dequeue>(Portion::kOne));
  add("QueueDequeueMany", KernelOf<Dequeue>(Portion::kMany));
  add("QueueDequeueUpTo", KernelOf<Dequeue>(Portion::kUpTo));
  add("QueueEnqueue", KernelOf<Enqueue>(/*many=*/false));
  add("QueueEnqueueMany", KernelOf<Enqueue>(/*many=*/true));
}

}  // namespace troupe
