// Holds KernelCheck, and so `troupe inspect`, to what kernels really refuse. It
// replays the recorded cases, and tries the calls of kernels in them again with
// every type.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "absl/strings/str_join.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/kernels/queue/waiting_kernel.h"
#include "tests/kernel_types/survey.h"
#include "tests/support/recorded_cases.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

// Passes choose the types of their own ops, and a function's nodes are judged
// for themselves. A trial reaches no files, a placeholder is always fed, and
// any type can be forwarded or queued.
bool IsSurveyed(const OpSchema& schema) {
  const auto has = [&](AttrKind kind) {
    return std::ranges::count(schema.attrs, kind, &AttrSchema::kind) > 0;
  };
  return !schema.name.starts_with('_') && !has(AttrKind::kFunction) &&
         !schema.attrs.empty() && schema.traits.files == Files::kNone &&
         !schema.traits.placeholder && !schema.traits.forwards &&
         !MayWait(schema.name);
}

class WatchedKernel final : public Kernel {
 public:
  WatchedKernel(const OpSchema& schema, Attributes attrs,
                std::unique_ptr<Kernel> kernel, Survey& survey)
      : schema_(schema),
        attrs_(std::move(attrs)),
        kernel_(std::move(kernel)),
        survey_(survey) {}

  absl::Status Compute(KernelContext& context) override {
    if (!survey_.Wants(schema_, attrs_, context))
      return kernel_->Compute(context);
    const KernelCall call = KernelCall::Of(schema_, attrs_, context);
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(context));
    survey_.Add(call);
    return absl::OkStatus();
  }

 private:
  const OpSchema& schema_;
  const Attributes attrs_;
  const std::unique_ptr<Kernel> kernel_;
  Survey& survey_;
};

// The CPU, with kernels that show their calls to a survey.
class WatchedDevice final : public DeviceInterface {
 public:
  WatchedDevice(const KernelRegistry& kernels, const DeviceOptions& options,
                Survey& survey)
      : host_(kernels, options), survey_(survey) {}

  CpuDevice& host() override { return host_; }
  int64_t bytes_in_use() const override { return host_.bytes_in_use(); }
  absl::StatusOr<Tensor> CopyFromHost(const Tensor& tensor) override {
    return host_.CopyFromHost(tensor);
  }
  absl::StatusOr<Tensor> CopyToHost(const Tensor& tensor) override {
    return host_.CopyToHost(tensor);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(KernelSetup& setup) override {
    const OpSchema* schema = BuiltinOps().Find(setup.op);
    Attributes declared = setup.attrs;  // A factory may change its setup.
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel,
                            host_.Compile(setup));
    if (schema == nullptr || !IsSurveyed(*schema)) return kernel;
    return std::make_unique<WatchedKernel>(*schema, std::move(declared),
                                           std::move(kernel), survey_);
  }

 private:
  CpuDevice host_;
  Survey& survey_;
};

void ReplayRecordedCases(Survey& survey) {
  ClusterOptions cluster = {.cluster = "local://1", .threads = 1};
  cluster.device_factory = [&](const KernelRegistry& kernels,
                               const DeviceOptions& options) {
    return std::make_shared<WatchedDevice>(kernels, options, survey);
  };
  SessionOptions options = {.optimize = false};
  ASSERT_OK_AND_ASSIGN(options.on, Cluster::Connect(cluster));
  for (const std::string& family : RecordedFamilies()) {
    ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                         ReadRecordedCases(family));
    for (const pb::RecordedCases::Case& one : recorded.cases()) {
      ASSERT_OK_AND_ASSIGN(
          const std::unique_ptr<Session> session,
          Session::Create(one.graph().SerializeAsString(), options));
      for (const pb::RecordedCases::Step& step : one.step()) {
        std::vector<Tensor> results;
        // client_test checks the results.
        session
            ->Run(FeedsOf(step), FetchesOf(step),
                  {step.target().begin(), step.target().end()}, &results)
            .IgnoreError();
      }
    }
  }
}

TEST(KernelTypes, EveryRefusalIsKnownBeforeARun) {
  Survey survey;
  ReplayRecordedCases(survey);

  // TensorFlow's CPU runs none of these, so they can have no case.
  const std::set<std::string> unrecorded = {
      "Conv2DBackpropFilterV2", "Conv2DBackpropInputV2",
      "MaxPoolGradGradWithArgmax", "MutableDenseHashTable", "TopK"};
  std::vector<std::string> untried;
  for (const OpSchema* schema : BuiltinOps().All()) {
    if (IsSurveyed(*schema) && schema->traits.role == NodeRole::kOrdinary &&
        CpuKernels().Contains(schema->name) && !survey.Covers(schema->name) &&
        !unrecorded.contains(schema->name))
      untried.push_back(schema->name);
  }
  EXPECT_EQ(absl::StrJoin(untried, " "), "")
      << "record a small case of each in tests/fixtures/ops";

  std::set<std::string> faults;
  const LateTypes found = survey.Conclude(faults);
  EXPECT_EQ(absl::StrJoin(faults, "\n"), "")
      << "make such checks in the kernel's constructor";

  if (found != BuiltinLateTypes()) {
    const std::string path =
        absl::StrCat(testing::TempDir(), "late_types.", getpid());
    std::ofstream(path) << LateTypesText(found);
    ADD_FAILURE() << "kernels refuse other types than were listed; copy "
                  << path << " to runtime/kernels/late_types.txt";
  }
}

}  // namespace
}  // namespace troupe
