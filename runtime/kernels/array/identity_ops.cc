// Ops that pass values on as they are, check them or print them.
#include <atomic>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/strings/match.h"
#include "runtime/device/resource.h"
#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/tensor_text.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

class ConstKernel : public Kernel {
 public:
  explicit ConstKernel(KernelSetup& setup)
      : value_(setup.attrs.TensorValue("value")) {
    const DType dtype = setup.attrs.Type("dtype");
    if (!value_.has_value()) {
      setup.Fail(
          Unimplemented("a constant of dtype ", dtype, " is not supported"));
    } else if (value_.dtype() != dtype) {
      setup.Fail(InvalidArgument("the constant's value is ", value_.dtype(),
                                 " but its dtype is ", dtype));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    context.output(0) = value_;
    return absl::OkStatus();
  }

 private:
  const Tensor value_;
};

absl::Status Identity(KernelContext& context) {
  for (int i = 0; i < context.num_outputs(); ++i) context.ForwardInput(i, i);
  return absl::OkStatus();
}

// Only a value that can change under its holder needs memory of its own.
absl::Status Snapshot(KernelContext& context) {
  if (!context.input(0).IsVolatile()) return Identity(context);
  TROUPE_ASSIGN_OR_RETURN(context.output(0),
                          context.device().allocator().Copy(context.input(0)));
  return absl::OkStatus();
}

class PlaceholderKernel : public Kernel {
 public:
  explicit PlaceholderKernel(KernelSetup& setup)
      : error_(InvalidArgument("you must feed a value for placeholder '",
                               setup.name, "' with dtype ",
                               setup.attrs.Type("dtype"), " and shape ",
                               setup.attrs.Shape("shape"))) {}

  absl::Status Compute(KernelContext& /*context*/) override { return error_; }

 private:
  const absl::Status error_;
};

class EnsureShapeKernel : public Kernel {
 public:
  explicit EnsureShapeKernel(KernelSetup& setup)
      : shape_(setup.attrs.Shape("shape")) {}

  absl::Status Compute(KernelContext& context) override {
    if (shape_.Accepts(context.input(0).shape())) return Identity(context);
    return InvalidArgument("shape ", context.input(0).shape(),
                           " is not compatible with the expected shape ",
                           shape_);
  }

 private:
  const PartialShape shape_;
};

// The inputs after the first, each in brackets. A long text is cut short.
std::string DataText(const KernelContext& context, int64_t summarize,
                     absl::string_view gap) {
  constexpr int64_t kMaxBytes = int64_t{16} << 20;
  std::string text;
  for (int i = 1; i < context.num_inputs(); ++i) {
    absl::StrAppend(&text, i > 1 ? gap : "", "[");
    if (!AppendFlatText(context.input(i), summarize, kMaxBytes, text))
      return text.substr(0, kMaxBytes) + "...";
    text += ']';
  }
  return text;
}

class AssertKernel : public Kernel {
 public:
  explicit AssertKernel(KernelSetup& setup)
      : summarize_(setup.attrs.Int("summarize")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "condition"));
    if (context.input(0).scalar<bool>()) return absl::OkStatus();
    return InvalidArgument("assertion failed: ",
                           DataText(context, summarize_, " "));
  }

 private:
  const int64_t summarize_;
};

// A stream that cannot be written to is no reason to fail a step.
void Write(const std::string& text, std::FILE* stream) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

struct CallCount : Resource {
  using Resource::Resource;
  void Clear() override { count = 0; }

  std::atomic<int64_t> count = 0;
};

class PrintKernel : public Kernel {
 public:
  explicit PrintKernel(KernelSetup& setup)
      : message_(setup.attrs.String("message")),
        first_n_(setup.attrs.Int("first_n")),
        summarize_(setup.attrs.Int("summarize")) {
    auto calls = setup.environment.resources->FindOrCreate<CallCount>(
        "_print", setup.name);
    setup.Fail(calls.status());
    if (calls.ok()) calls_ = *std::move(calls);
  }

  absl::Status Compute(KernelContext& context) override {
    if (first_n_ < 0 || calls_->count++ < first_n_) {
      Write(absl::StrCat(message_, DataText(context, summarize_, ""), "\n"),
            stderr);
    }
    return Identity(context);
  }

 private:
  const std::string message_;
  const int64_t first_n_;
  const int64_t summarize_;
  std::shared_ptr<CallCount> calls_;
};

class PrintV2Kernel : public Kernel {
 public:
  explicit PrintV2Kernel(KernelSetup& setup) : end_(setup.attrs.String("end")) {
    const std::string stream = setup.attrs.String("output_stream");
    if (stream == "stdout") {
      stream_ = stdout;
    } else if (stream != "stderr" && !absl::StartsWith(stream, "log(")) {
      setup.Fail(Unimplemented("output_stream '", stream,
                               "' is not supported; use stdout or stderr"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "input"));
    Write(context.input(0).scalar<std::string>() + end_, stream_);
    return absl::OkStatus();
  }

 private:
  const std::string end_;
  std::FILE* stream_ = stderr;
};

}  // namespace

void AddIdentityKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"DebugGradientIdentity", "DebugGradientRefIdentity", "GuaranteeConst",
        "Identity", "IdentityN", "LoopCond", "NoOp", "PlaceholderWithDefault",
        "PreventGradient", "RefIdentity", "StopGradient", "SyncDevice",
        "XlaOptimizationBarrier", "XlaSetBound", "XlaSharding"}) {
    kernels.Add(op, Identity);
  }
  kernels.Add("Assert", KernelOf<AssertKernel>());
  kernels.Add("Const", KernelOf<ConstKernel>());
  for (const char* op : {"Copy", "CopyHost", "DeepCopy"})
    kernels.Add(op, Snapshot);
  kernels.Add("EnsureShape", KernelOf<EnsureShapeKernel>());
  kernels.Add("HostConst", KernelOf<ConstKernel>());
  kernels.Add("Placeholder", KernelOf<PlaceholderKernel>());
  kernels.Add("PlaceholderV2", KernelOf<PlaceholderKernel>());
  kernels.Add("Print", KernelOf<PrintKernel>());
  kernels.Add("PrintV2", KernelOf<PrintV2Kernel>());
  kernels.Add("Snapshot", Snapshot);
}

}  // namespace troupe
