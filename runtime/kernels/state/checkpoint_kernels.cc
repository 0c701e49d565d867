// The ops that touch files. Every path goes through the session's FileAccess.
#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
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

// A constant whose elements are the first bytes of a file.
class ConstantInFile final : public Kernel {
 public:
  explicit ConstantInFile(KernelSetup& setup)
      : files_(setup.environment.files),
        path_(setup.attrs.String("memory_region_name")),
        shape_(setup.attrs.Shape("shape").dims()) {
    if (!IsPlain(setup.output_types[0]))
      setup.Fail(Unimplemented("a file cannot hold the elements of a ",
                               setup.output_types[0], " constant"));
    if (path_.starts_with("memmapped_package://"))
      setup.Fail(
          Unimplemented("memory_region_name names a memmapped package; "
                        "use the frozen graph that it was made from"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const FileRange file, files_->Open(path_));
    TROUPE_ASSIGN_OR_RETURN(Tensor * value, context.AllocateOutput(0, shape_));
    if (std::cmp_less(file.size(), value->bytes()))
      return DataLoss(path_, " has ", file.size(),
                      " bytes, but the constant needs ", value->bytes());
    TROUPE_RETURN_IF_ERROR(file.ReadInto(0, {value->raw(), value->bytes()}));
    if (value->dtype() == DType::kBool) {
      for (uint8_t& flag : value->flat<uint8_t>()) flag = flag != 0 ? 1 : 0;
    }
    return absl::OkStatus();
  }

 private:
  const FileAccess* const files_;
  const std::string path_;
  const Shape shape_;
};

// The paths that match any of the shell's patterns, sorted.
class MatchFiles final : public Kernel {
 public:
  explicit MatchFiles(KernelSetup& setup) : files_(setup.environment.files) {}

  absl::Status Compute(KernelContext& context) override {
    if (context.input(0).rank() > 0)
      TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "pattern"));
    std::vector<std::string> found;
    for (const std::string& pattern : context.input(0).flat<std::string>())
      TROUPE_RETURN_IF_ERROR(Match(pattern, context.stop(), found));
    std::sort(found.begin(), found.end());
    context.SetOutput(0, Tensor::Vector(found));
    return absl::OkStatus();
  }

 private:
  absl::Status Match(const std::string& pattern, const StopSignal& stop,
                     std::vector<std::string>& found) const {
    const FileSystem& disk = FileSystem::Local();
    std::vector<std::string> paths = {""};
    bool is_first = true;
    for (const absl::string_view piece : absl::StrSplit(pattern, '/')) {
      const std::string part(piece);
      std::vector<std::string> longer;
      for (std::string& path : paths) {
        TROUPE_RETURN_IF_ERROR(stop.Check());
        if (!is_first) path += '/';
        if (part.find_first_of("*?[\\") == std::string::npos) {
          longer.push_back(path + part);
          continue;
        }
        TROUPE_ASSIGN_OR_RETURN(const std::string folder,
                                files_->Resolve(path.empty() ? "." : path));
        TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk.KindOf(folder));
        if (kind != FileKind::kFolder) continue;
        TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
        for (const std::string& name : names) {
          if (fnmatch(part.c_str(), name.c_str(), 0) == 0)
            longer.push_back(path + name);
        }
      }
      paths = std::move(longer);
      is_first = false;
    }
    for (std::string& path : paths) {
      if (path.empty()) continue;
      TROUPE_ASSIGN_OR_RETURN(const std::string resolved,
                              files_->Resolve(path));
      TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(resolved));
      if (exists) found.push_back(std::move(path));
    }
    return absl::OkStatus();
  }

  const FileAccess* const files_;
};

}  // namespace

void AddCheckpointKernels(KernelRegistry& kernels) {
  kernels.Add("ImmutableConst", KernelOf<ConstantInFile>());
  kernels.Add("MatchingFiles", KernelOf<MatchFiles>());
  kernels.Add("MergeV2Checkpoints", KernelOf<MergeKernel>());
  kernels.Add("ReadFile", KernelOf<FileKernel>(&ReadContents));
  kernels.Add("RestoreV2", KernelOf<FileKernel>(&Restore));
  kernels.Add("SaveV2", KernelOf<FileKernel>(&Save));
  kernels.Add("WriteFile", KernelOf<FileKernel>(&WriteContents));
}

}  // namespace troupe
