// Registers an op with its kernel, and runs a graph that uses it.
//
//   example_custom_op examples/models/clip.pbtxt [CLUSTER]
#include <troupe/custom_ops.h>
#include <troupe/session.h>

#include <cmath>
#include <iostream>
#include <memory>
#include <vector>

namespace {

class SoftClip final : public troupe::Kernel {
 public:
  explicit SoftClip(troupe::KernelSetup& setup)
      : limit_(setup.attrs.Float("limit")) {
    if (limit_ <= 0)
      setup.Fail(troupe::InvalidArgument("limit must be positive"));
  }

  absl::Status Compute(troupe::KernelContext& context) override {
    const troupe::Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(troupe::Tensor * y,
                            context.AllocateOutput(0, x.shape()));
    context.device().ParallelFor(x.size(), 30, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        y->data<float>()[i] = limit_ * std::tanh(x.data<float>()[i] / limit_);
    });
    return absl::OkStatus();
  }

 private:
  const float limit_;
};

absl::Status Run(const char* path, const char* cluster) {
  auto ops = std::make_shared<troupe::CustomOps>();
  TROUPE_RETURN_IF_ERROR(
      ops->Add("SoftClip(x: float32) -> (y: float32) [limit: float = 1]",
               troupe::KernelOf<SoftClip>()));
  TROUPE_ASSIGN_OR_RETURN(
      auto session,
      troupe::Session::Load(path, {.cluster = cluster, .custom_ops = ops}));
  std::vector<troupe::Tensor> fetches;
  TROUPE_RETURN_IF_ERROR(
      session->Run({{"x", troupe::Tensor::Vector<float>({-100, 0, 100})}},
                   {"y"}, {}, &fetches));
  for (const float y : fetches[0].flat<float>()) std::cout << y << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc < 2
          ? troupe::InvalidArgument("usage: example_custom_op MODEL [CLUSTER]")
          : Run(argv[1], argc > 2 ? argv[2] : "");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
