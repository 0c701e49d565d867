#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/executor/groups/group_kernels.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

class Prefetcher final : public Kernel, public IdleWork {
 public:
  Prefetcher(std::unique_ptr<Kernel> reader, FunctionSource& source)
      : reader_(std::move(reader)), source_(source) {
    source_.idle_work.push_back(this);
  }
  ~Prefetcher() override { std::erase(source_.idle_work, this); }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  absl::Status Compute(KernelContext& context) override {
    Tensor given = context.input(0);
    TROUPE_RETURN_IF_ERROR(ToHost(given));
    TROUPE_ASSIGN_OR_RETURN(const int64_t step, ReadInt(given, "the step"));
    if (dtypes_.empty()) {
      for (int i = 0; i < context.num_outputs(); ++i)
        dtypes_.push_back(context.output_type(i));
      for (int i = 0; i < context.num_inputs(); ++i)
        inputs_.push_back(context.input(i));
    }
    std::vector<Tensor> batch = std::exchange(next_batch_, {});
    if (step != next_step_ || batch.empty()) {
      TROUPE_ASSIGN_OR_RETURN(batch, Read(step));
    }
    std::ranges::move(batch, OutputsOf(context).begin());
    is_due_ = !__builtin_add_overflow(step, 1, &next_step_);
    return absl::OkStatus();
  }

 private:
  // If this fails, the step that needs the batch reads it again and says why.
  void Do() override {
    if (std::exchange(is_due_, false))
      next_batch_ = Read(next_step_).value_or(std::vector<Tensor>());
  }

  absl::StatusOr<std::vector<Tensor>> Read(int64_t step) {
    DeviceInterface& device = *source_.program.device;
    inputs_[0] = Tensor::Scalar(step);
    std::vector<KernelContext::Input> slots;
    slots.reserve(inputs_.size());
    for (Tensor& input : inputs_) slots.push_back({&input, /*last_use=*/false});
    std::vector<Tensor> batch(dtypes_.size());
    KernelContext context(slots, absl::MakeSpan(batch), dtypes_.data(),
                          device.host(), source_.stop);
    TROUPE_RETURN_IF_ERROR(reader_->Compute(context));
    for (Tensor& field : batch) {
      TROUPE_ASSIGN_OR_RETURN(field, device.CopyFromHost(field));
    }
    return batch;
  }

  const std::unique_ptr<Kernel> reader_;
  FunctionSource& source_;
  std::vector<DType> dtypes_;
  std::vector<Tensor> inputs_;  // The step, and then constants.
  int64_t next_step_ = 0;
  bool is_due_ = false;
  std::vector<Tensor> next_batch_;
};

}  // namespace

std::unique_ptr<Kernel> WithPrefetch(std::unique_ptr<Kernel> reader,
                                     FunctionSource& source) {
  return std::make_unique<Prefetcher>(std::move(reader), source);
}

}  // namespace troupe
