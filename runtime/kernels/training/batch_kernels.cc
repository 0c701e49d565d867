// A job's steps: counting them, reading their batches and watching their loss.
#include <cmath>
#include <functional>
#include <memory>

#include "runtime/data/batch/batch_reader.h"
#include "runtime/device/resource.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/training/source_tools.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// Lets the nodes that read one source on one device share a reader. They own
// it, so its thread ends with them, while the device is still there.
class SharedReader final : public Resource {
 public:
  using Resource::Resource;

  void Clear() override {}

  absl::StatusOr<std::shared_ptr<BatchReader>> Get(
      const std::string& description, const SourceTools& tools,
      const StopSignal& stop) {
    const LockGuard lock(mutex_);
    std::shared_ptr<BatchReader> reader = reader_.lock();
    if (reader == nullptr) {
      TROUPE_ASSIGN_OR_RETURN(reader,
                              BatchReader::Open(description, tools, stop));
      reader_ = reader;
    }
    return reader;
  }

 private:
  Mutex mutex_;
  std::weak_ptr<BatchReader> reader_ ABSL_GUARDED_BY(mutex_);
};

// Gives the rows [first_row, first_row + shape[0]) of a step's batch, of one
// field of the source that its second input describes, which is a constant. An
// epoch's last batch may be short, and is then read by a node with fewer rows.
class ReadBatch final : public Kernel {
 public:
  explicit ReadBatch(KernelSetup& setup)
      : environment_(setup.environment),
        shape_(setup.attrs.Shape("shape").dims()),
        field_(setup.attrs.Int("field")),
        first_row_(setup.attrs.Int("first_row")) {
    if (shape_.empty()) setup.Fail(InvalidArgument("a batch must have rows"));
  }

  absl::Status Compute(KernelContext& context) override {
    if (reader_ == nullptr) TROUPE_RETURN_IF_ERROR(Open(context));
    TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                            ReadInt(context.input(0), "the step"));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor batch,
        reader_->Read(step, first_row_, shape_[0], field_, context.stop()));
    if (batch.dtype() != context.output_type(0) || batch.shape() != shape_)
      return InvalidArgument("the data gives ", batch.dtype(), " of shape ",
                             batch.shape(), ", not what the node declares");
    context.SetOutput(0, std::move(batch));
    return absl::OkStatus();
  }

 private:
  absl::Status Open(const KernelContext& context) {
    if (context.input(1).rank() != 0)
      return InvalidArgument("the source's description must be a scalar");
    const auto& description = context.input(1).scalar<std::string>();
    TROUPE_ASSIGN_OR_RETURN(
        const auto shared,
        environment_.resources->FindOrCreate<SharedReader>(
            "troupe_readers",
            absl::StrCat(std::hash<std::string>()(description), "_",
                         description.size())));
    TROUPE_ASSIGN_OR_RETURN(
        reader_,
        shared->Get(description,
                    MakeSourceTools(context.device(), *environment_.files),
                    context.stop()));
    return absl::OkStatus();
  }

  const KernelEnvironment environment_;
  const Shape shape_;
  const int64_t field_;
  const int64_t first_row_;
  std::shared_ptr<BatchReader> reader_;
};

absl::Status CountSteps(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                          ReadInt(context.input(0), "the step"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t end,
                          ReadInt(context.input(1), "the end"));
  if (step >= end)
    return InvalidArgument("there are no steps from ", step, " to ", end);
  context.ForwardInput(0, 0);
  TROUPE_RETURN_IF_ERROR(context.SetScalarOutput<int64_t>(1, step + 1));
  return context.SetScalarOutput(2, step + 1 < end);
}

absl::Status CheckLoss(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                          ReadInt(context.input(1), "the step"));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor losses,
      context.Allocate(DType::kDouble, context.input(0).shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(context.input(0), losses));
  for (const double loss : losses.flat<double>()) {
    if (!std::isfinite(loss))
      return FailedPrecondition(
          "the loss became ", std::isnan(loss) ? "NaN" : "infinite",
          " at step ", static_cast<uint64_t>(step) + 1,
          "; lower the learning rate, or look for bad values in the data");
  }
  return absl::OkStatus();
}

}  // namespace

void AddBatchKernels(KernelRegistry& kernels) {
  kernels.Add("_CheckLoss", CheckLoss);
  kernels.Add("_CountSteps", CountSteps);
  kernels.Add("_ReadBatch", KernelOf<ReadBatch>());
}

}  // namespace troupe
