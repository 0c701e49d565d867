#include <optional>
#include <utility>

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
    dtype_ = context.output_type(0);
    description_ = context.input(1);
    Tensor batch = std::exchange(next_batch_, Tensor());
    if (step != next_step_ || !batch.has_value()) {
      TROUPE_ASSIGN_OR_RETURN(batch, Read(step));
    }
    context.SetOutput(0, std::move(batch));
    is_due_ = !__builtin_add_overflow(step, 1, &next_step_);
    return absl::OkStatus();
  }

 private:
  // If this fails, the step that needs the batch reads it again and says why.
  void Do() override {
    if (std::exchange(is_due_, false))
      next_batch_ = Read(next_step_).value_or(Tensor());
  }

  absl::StatusOr<Tensor> Read(int64_t step) {
    DeviceInterface& device = *source_.program.device;
    Tensor number = Tensor::Scalar(step);
    const KernelContext::Input inputs[] = {{&number, /*last_use=*/true},
                                           {&description_, /*last_use=*/false}};
    Tensor batch;
    KernelContext context(inputs, {&batch, 1}, &dtype_, device.host(),
                          source_.stop);
    TROUPE_RETURN_IF_ERROR(reader_->Compute(context));
    return device.CopyFromHost(batch);
  }

  const std::unique_ptr<Kernel> reader_;
  FunctionSource& source_;
  DType dtype_ = DType::kInvalid;
  Tensor description_;  // Of the source: a constant.
  int64_t next_step_ = 0;
  bool is_due_ = false;
  Tensor next_batch_;
};

}  // namespace

std::unique_ptr<Kernel> WithPrefetch(std::unique_ptr<Kernel> reader,
                                     FunctionSource& source) {
  return std::make_unique<Prefetcher>(std::move(reader), source);
}

}  // namespace troupe
