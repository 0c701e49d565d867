// The ops that touch files. Every path goes through the session's FileAccess.
#include <string>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/output_file.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/state_kernels.h"

namespace troupe {
namespace {

// The first input of all but MergeV2Checkpoints is one path.
using FileFunction = absl::Status (*)(KernelContext&, FileAccess&,
                                      const std::string& path);

absl::StatusOr<std::string> ReadPath(const Tensor& tensor) {
  if (tensor.size() == 1) return tensor.scalar<std::string>();
  return InvalidArgument("the path must be one string, not of shape ",
                         tensor.shape());
}

class FileKernel final : public Kernel {
 public:
  FileKernel(KernelSetup& setup, FileFunction function)
      : files_(setup.environment.files), function_(function) {
    for (DType dtype : setup.attrs.Types("dtypes")) {
      if (!IsPlain(dtype) && dtype != DType::kString)
        setup.Fail(Unimplemented("a checkpoint cannot hold the type ", dtype));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const std::string path, ReadPath(context.input(0)));
    return function_(context, *files_, path);
  }

 private:
  FileAccess* files_;
  FileFunction function_;
};

// Inputs of SaveV2 and RestoreV2.
constexpr int kNames = 1;
constexpr int kSlices = 2;
constexpr int kFirstSaved = 3;

absl::Status CheckNamesAndSlices(const KernelContext& context, int count) {
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(kNames), {count}, "tensor_names"));
  return ExpectShape(context.input(kSlices), {count}, "shape_and_slices");
}

absl::Status Save(KernelContext& context, FileAccess& files,
                  const std::string& prefix) {
  const int count = context.num_inputs() - kFirstSaved;
  TROUPE_RETURN_IF_ERROR(CheckNamesAndSlices(context, count));
  CheckpointWriter writer(prefix, files);
  for (int i = 0; i < count; ++i) {
    const Tensor& tensor = context.input(kFirstSaved + i);
    const std::string& text = context.input(kSlices).data<std::string>()[i];
    TROUPE_ASSIGN_OR_RETURN(const TensorSlice slice,
                            TensorSlice::ParseOrWhole(text, tensor.shape()));
    TROUPE_RETURN_IF_ERROR(writer.AddSlice(
        context.input(kNames).data<std::string>()[i], slice, tensor));
  }
  return writer.Finish();
}

absl::Status Restore(KernelContext& context, FileAccess& files,
                     const std::string& prefix) {
  TROUPE_RETURN_IF_ERROR(CheckNamesAndSlices(context, context.num_outputs()));
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                          CheckpointReader::Open(prefix, files));
  for (int i = 0; i < context.num_outputs(); ++i) {
    const std::string& name = context.input(kNames).data<std::string>()[i];
    const std::string& text = context.input(kSlices).data<std::string>()[i];
    TROUPE_ASSIGN_OR_RETURN(
        const TensorSource source,
        reader.SourceToRestore(name, text, context.output_type(i)));
    TROUPE_ASSIGN_OR_RETURN(Tensor tensor,
                            source.ReadAll(&context.device().allocator()));
    context.SetOutput(i, std::move(tensor));
  }
  return absl::OkStatus();
}

class MergeKernel final : public Kernel {
 public:
  explicit MergeKernel(KernelSetup& setup)
      : files_(setup.environment.files),
        options_{.skip_missing = setup.attrs.Bool("allow_missing_files"),
                 .remove_empty_folders = setup.attrs.Bool("delete_old_dirs")} {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(
        ExpectRank(context.input(0), 1, "checkpoint_prefixes"));
    TROUPE_ASSIGN_OR_RETURN(const std::string destination,
                            ReadPath(context.input(1)));
    const auto sources = context.input(0).flat<std::string>();
    return MergeCheckpoints({sources.begin(), sources.end()}, destination,
                            options_, *files_);
  }

 private:
  FileAccess* files_;
  MergeOptions options_;
};

absl::Status ReadContents(KernelContext& context, FileAccess& files,
                          const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor file, files.Read(path));
  TROUPE_ASSIGN_OR_RETURN(Tensor * contents, context.AllocateOutput(0, {}));
  return SetString(*contents, 0, {absl::string_view(file.raw(), file.bytes())});
}

absl::Status WriteContents(KernelContext& context, FileAccess& files,
                           const std::string& path) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "contents"));
  TROUPE_ASSIGN_OR_RETURN(const std::string resolved, files.Resolve(path));
  return WriteFile(resolved, {context.input(1).scalar<std::string>()});
}

}  // namespace

void AddCheckpointKernels(KernelRegistry& kernels) {
  kernels.Add("MergeV2Checkpoints", KernelOf<MergeKernel>());
  kernels.Add("ReadFile", KernelOf<FileKernel>(&ReadContents));
  kernels.Add("RestoreV2", KernelOf<FileKernel>(&Restore));
  kernels.Add("SaveV2", KernelOf<FileKernel>(&Save));
  kernels.Add("WriteFile", KernelOf<FileKernel>(&WriteContents));
}

}  // namespace troupe
