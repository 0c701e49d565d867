#include "runtime/executor/decode_kernel.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/data/batch/read_ahead.h"
#include "runtime/device/one_thread.h"
#include "runtime/executor/program.h"
#include "runtime/io/tensor_source.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

// A function of the program, bound to the host's kernels for one thread.
class HostFunction {
 public:
  static absl::StatusOr<std::unique_ptr<HostFunction>> Bind(
      const Program& program, const std::string& name, size_t results) {
    auto function = std::make_unique<HostFunction>(program, results);
    const Graph* body = function->source_.FindFunction(name);
    if (body == nullptr)
      return Internal("the plan lacks function '", name, "'");
    TROUPE_ASSIGN_OR_RETURN(function->routine_, function->source_.Bind(*body));
    return function;
  }

  HostFunction(const Program& program, size_t results)
      : source_(program), results_(results) {
    source_.uses_groups = false;
  }

  size_t results() const { return results_; }

  absl::StatusOr<std::vector<Tensor>> Call(std::vector<Tensor> args,
                                           const StopSignal& stop) {
    source_.stop = stop;
    std::vector<Tensor> results(results_);
    TROUPE_RETURN_IF_ERROR(
        routine_->Call(absl::MakeSpan(args), absl::MakeSpan(results)));
    return results;
  }

 private:
  FunctionSource source_;
  const size_t results_;
  std::unique_ptr<Routine> routine_;
};

class DecodeBatch final : public Kernel {
 public:
  explicit DecodeBatch(CpuDevice& device) : device_(device) {}

  absl::Status Bind(const KernelSetup& setup) {
    const Program& program = setup.functions->program;
    const auto name_of = [&](const char* attr) {
      return setup.attrs.Find(attr)->functions[0].name;
    };
    TROUPE_ASSIGN_OR_RETURN(
        read_, HostFunction::Bind(program, name_of("read"),
                                  setup.attrs.Types("Tread").size()));
    for (int thread = 0; thread < device_.threads(); ++thread) {
      TROUPE_ASSIGN_OR_RETURN(decoders_.emplace_back(),
                              HostFunction::Bind(program, name_of("decode"),
                                                 setup.output_types.size()));
    }
    return absl::OkStatus();
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor given = context.input(0);
    TROUPE_RETURN_IF_ERROR(ToHost(given));
    TROUPE_ASSIGN_OR_RETURN(const int64_t step, ReadInt(given, "the step"));
    if (ahead_ == nullptr) return ComputeInStep(step, context);
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(Tensor decoded,
                              ahead_->Take(step, i, context.stop()));
      context.SetOutput(i, std::move(decoded));
    }
    return absl::OkStatus();
  }

 private:
  // The first batch shows how much memory one takes. A device's limit is for
  // its steps, so under one nothing is done ahead.
  absl::Status ComputeInStep(int64_t step, KernelContext& context) {
    TROUPE_ASSIGN_OR_RETURN(std::vector<RowBatch> batches,
                            Decode({step}, context.stop()));
    int64_t bytes = 1;
    for (int i = 0; i < context.num_outputs(); ++i) {
      bytes += TensorSource::Of(batches[0].fields[i]).bytes;
      context.SetOutput(i, std::move(batches[0].fields[i]));
    }
    if (!device_.allocator().has_own_limit())
      ahead_ = std::make_unique<ReadAhead>(
          std::bind_front(&DecodeBatch::Decode, this),
          [](int64_t) { return true; }, StepsAhead(bytes));
    return absl::OkStatus();
  }

  // Enough to keep every thread busy, and to make waking them pay.
  int64_t StepsAhead(int64_t batch_bytes) const {
    constexpr int64_t kWorthWakingBytes = 1 << 20;
    constexpr int64_t kMostBytes = 128 << 20;
    constexpr int64_t kMostSteps = 256;
    const int64_t wanted = std::max<int64_t>(
        4 * int64_t{device_.threads()},
        std::min(kWorthWakingBytes / batch_bytes, kMostSteps));
    return std::clamp<int64_t>(kMostBytes / batch_bytes, 1, wanted);
  }

  // Of several steps, one that fails has fields without values, and is then
  // asked for alone. It may be one that the data has no batch for.
  absl::StatusOr<std::vector<RowBatch>> Decode(absl::Span<const int64_t> steps,
                                               const StopSignal& stop) {
    std::vector<absl::StatusOr<std::vector<Tensor>>> work;
    work.reserve(steps.size());
    for (const int64_t step : steps)
      work.push_back(read_->Call({Tensor::Scalar(step)}, stop));
    std::atomic<size_t> next = 0;
    const auto decode_some = [&](int64_t thread) {
      // The step has the device's own threads.
      const OneThread alone;
      for (size_t i = next++; i < work.size(); i = next++) {
        if (work[i].ok())
          work[i] = decoders_[thread]->Call(*std::move(work[i]), stop);
      }
      return absl::OkStatus();
    };
    TROUPE_RETURN_IF_ERROR(SourceTools{.device = &device_}.ForEach(
        std::min(std::ssize(work), std::ssize(decoders_)), decode_some));
    std::vector<RowBatch> batches(work.size());
    for (size_t i = 0; i < work.size(); ++i) {
      if (!work[i].ok() && work.size() == 1) return work[i].status();
      batches[i].fields = std::move(work[i]).value_or(
          std::vector<Tensor>(decoders_[0]->results()));
    }
    return batches;
  }

  CpuDevice& device_;
  std::unique_ptr<HostFunction> read_;
  std::vector<std::unique_ptr<HostFunction>> decoders_;  // For each thread.
  // Once it exists, only its thread uses the functions. It goes before them.
  std::unique_ptr<ReadAhead> ahead_;
};

absl::StatusOr<std::unique_ptr<Kernel>> MakeDecodeKernel(KernelSetup& setup) {
  if (setup.functions == nullptr)
    return FailedPrecondition(setup.op, " runs only in a plan");
  auto kernel = std::make_unique<DecodeBatch>(*setup.environment.device);
  TROUPE_RETURN_IF_ERROR(kernel->Bind(setup));
  return kernel;
}

}  // namespace

void AddDecodeKernel(KernelRegistry& kernels) {
  kernels.Add("_DecodeBatch", MakeDecodeKernel);
}

}  // namespace troupe
