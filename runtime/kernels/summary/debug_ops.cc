// Ops that observe a run: its tensors' health, its time and its device.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <vector>

#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/summary/summary_kernels.h"

namespace troupe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

// How many of a tensor's elements are of each kind, and the moments of the
// finite ones. Those from a bound on count as infinite, but have moments.
struct Health {
  static absl::StatusOr<Health> Of(const KernelContext& context,
                                   double low = -kInfinity,
                                   double high = kInfinity) {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor values,
        Converted(context, context.input(0), DType::kDouble));
    Health health;
    double finite = 0;
    for (const double value : values.flat<double>()) {
      ++(std::isnan(value) ? health.nans
         : value <= low    ? health.lowest
         : value >= high   ? health.highest
         : value < 0       ? health.negative
         : value > 0       ? health.positive
                           : health.zeros);
      if (!std::isfinite(value)) continue;
      health.least = std::min(health.least, value);
      health.most = std::max(health.most, value);
      const double gap = value - health.mean;
      health.mean += gap / ++finite;
      health.variance += gap * (value - health.mean);
    }
    health.variance = finite > 0 ? health.variance / finite : kNoNumber;
    if (finite == 0) health.mean = kNoNumber;
    return health;
  }

  double nans = 0;
  double lowest = 0;
  double negative = 0;
  double zeros = 0;
  double positive = 0;
  double highest = 0;
  double least = kInfinity;
  double most = -kInfinity;
  double mean = 0;
  double variance = 0;
};

double TypeNumber(const Tensor& tensor) {
  return static_cast<int>(tensor.dtype());
}

using Observer = absl::Status (*)(KernelContext&, const Attributes&);

absl::Status WatchOnly(KernelContext& context, const Attributes& /*attrs*/) {
  context.ForwardInput(0, 0);
  return absl::OkStatus();
}

absl::Status CountNans(KernelContext& context, const Attributes& /*attrs*/) {
  TROUPE_ASSIGN_OR_RETURN(const Health health, Health::Of(context));
  return SetConvertedOutput(context, 0, Tensor::Vector<double>({health.nans}));
}

absl::Status Describe(KernelContext& context, const Attributes& attrs) {
  TROUPE_ASSIGN_OR_RETURN(const Health health,
                          Health::Of(context, attrs.Float("lower_bound"),
                                     attrs.Float("upper_bound")));
  const Tensor& input = context.input(0);
  std::vector<double> facts = {1,
                               static_cast<double>(input.size()),
                               health.nans,
                               health.lowest,
                               health.negative,
                               health.zeros,
                               health.positive,
                               health.highest,
                               health.least,
                               health.most,
                               health.mean,
                               health.variance,
                               TypeNumber(input),
                               static_cast<double>(input.rank())};
  for (const int64_t dim : input.shape())
    facts.push_back(static_cast<double>(dim));
  return SetConvertedOutput(context, 0, Tensor::Vector(facts));
}

enum DebugMode : uint8_t {
  kCurt = 2,
  kConcise = 3,
  kFull = 4,
  kSizes = 5,
  kThreeSlots = 8
};

absl::Status DescribeByMode(KernelContext& context, const Attributes& attrs) {
  TROUPE_ASSIGN_OR_RETURN(const Health health, Health::Of(context));
  const Tensor& input = context.input(0);
  const auto id = static_cast<double>(attrs.Int("tensor_id"));
  const auto size = static_cast<double>(input.size());
  const auto rank = static_cast<double>(input.rank());
  std::vector<double> facts;
  switch (attrs.Int("tensor_debug_mode")) {
    case kCurt:
      facts = {id, std::min(health.lowest + health.highest + health.nans, 1.0)};
      break;
    case kConcise:
      facts = {id, size, health.lowest, health.highest, health.nans};
      break;
    case kFull:
      facts = {id,
               -1,
               TypeNumber(input),
               rank,
               size,
               health.lowest,
               health.highest,
               health.nans,
               health.negative,
               health.zeros,
               health.positive};
      break;
    case kSizes:
      facts = {id, TypeNumber(input), rank, size};
      for (int axis = std::max(input.rank() - 6, 0); facts.size() < 10; ++axis)
        facts.push_back(
            axis < input.rank() ? static_cast<double>(input.dim(axis)) : 0);
      break;
    default:
      facts = {health.lowest > 0 ? -kInfinity : 0,
               health.highest > 0 ? kInfinity : 0,
               health.nans > 0 ? kNoNumber : 0};
  }
  return SetConvertedOutput(context, 0, Tensor::Vector(facts));
}

// Its place among `device_names`, or their number if it has none. An
// accelerator takes the CPU's branch too, which it can translate.
absl::Status DeviceIndex(KernelContext& context, const Attributes& attrs) {
  const std::vector<std::string>& names = attrs.Strings("device_names");
  return context.SetScalarOutput(
      0, static_cast<int32_t>(std::ranges::find(names, "CPU") - names.begin()));
}

absl::Status Timestamp(KernelContext& context) {
  const std::chrono::duration<double> now =
      std::chrono::system_clock::now().time_since_epoch();
  return context.SetScalarOutput(0, now.count());
}

class DebugKernel final : public Kernel {
 public:
  DebugKernel(KernelSetup& setup, Observer observe)
      : attrs_(setup.attrs), observe_(observe) {
    if (!attrs_.Strings("debug_urls").empty())
      setup.Fail(Unimplemented(
          "debug_urls is not supported, as nothing is sent to TensorFlow's "
          "debugger; export the model without dumping"));
    if (attrs_.Bool("gated_grpc"))
      setup.Fail(Unimplemented(
          "gated_grpc is not supported, as no debugger can open the gate; "
          "export the model without it"));
    const int64_t mode = attrs_.Int("tensor_debug_mode");
    if (observe == DescribeByMode && mode != kThreeSlots &&
        (mode < kCurt || mode > kSizes))
      setup.Fail(
          Unimplemented("tensor_debug_mode ", mode, " is not supported"));
  }

  absl::Status Compute(KernelContext& context) override {
    return observe_(context, attrs_);
  }

 private:
  const Attributes attrs_;
  const Observer observe_;
};

}  // namespace

void AddDebugKernels(KernelRegistry& kernels) {
  for (const char* op : {"DebugIdentity", "DebugIdentityV2", "DebugIdentityV3"})
    kernels.Add(op, KernelOf<DebugKernel>(WatchOnly));
  kernels.Add("DebugNanCount", KernelOf<DebugKernel>(CountNans));
  kernels.Add("DebugNumericSummary", KernelOf<DebugKernel>(Describe));
  kernels.Add("DebugNumericSummaryV2", KernelOf<DebugKernel>(DescribeByMode));
  kernels.Add("DeviceIndex", KernelOf<DebugKernel>(DeviceIndex));
  kernels.Add("Timestamp", Timestamp);
}

}  // namespace troupe
