// Starting an embedding from a checkpoint that had another vocabulary.
#include <algorithm>
#include <map>
#include <string>

#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/table/table_kernels.h"
#include "runtime/kernels/text/text_lines.h"

namespace troupe {
namespace {

absl::StatusOr<std::string> ReadOneString(const Tensor& tensor,
                                          absl::string_view what) {
  if (tensor.size() == 1) return tensor.scalar<std::string>();
  return InvalidArgument(what, " must be one string, not of shape ",
                         tensor.shape());
}

// For some lines of the new vocabulary, their numbers in the old one or -1.
class RemapVocabulary final : public Kernel {
 public:
  explicit RemapVocabulary(KernelSetup& setup)
      : files_(setup.environment.files),
        first_(setup.attrs.Int("new_vocab_offset")),
        count_(setup.attrs.Int("num_new_vocab")),
        old_size_(setup.attrs.Int("old_vocab_size")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const auto words, ReadWords(context.input(0), -1));
    if (first_ > std::ssize(words) || count_ > std::ssize(words) - first_)
      return InvalidArgument("the new vocabulary has ", words.size(),
                             " words, which is too few for ", count_,
                             " from number ", first_, " on");
    TROUPE_ASSIGN_OR_RETURN(const auto old_words,
                            ReadWords(context.input(1), old_size_));
    std::map<absl::string_view, int64_t> numbers;
    for (const std::string& word : old_words) {
      if (!numbers.try_emplace(word, std::ssize(numbers)).second)
        return FailedPrecondition("line ", numbers.size() + 1,
                                  " of the old vocabulary repeats a word");
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, {count_}));
    int32_t present = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const auto found = numbers.find(words[first_ + i]);
      output->data<int64_t>()[i] = found == numbers.end() ? -1 : found->second;
      present += found == numbers.end() ? 0 : 1;
    }
    return context.SetScalarOutput(1, present);
  }

 private:
  // All of them if `count` is negative.
  absl::StatusOr<std::vector<std::string>> ReadWords(const Tensor& name,
                                                     int64_t count) const {
    TROUPE_ASSIGN_OR_RETURN(const std::string path,
                            ReadOneString(name, "a vocabulary's path"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor file, files_->Read(path));
    TextLines lines({file.raw(), file.bytes()});
    if (lines.count() == 0) return OutOfRange(path, ": the file is empty");
    if (count > lines.count())
      return InvalidArgument(path, " has ", lines.count(), " lines, not ",
                             count);
    std::vector<std::string> words(count < 0 ? lines.count() : count);
    for (std::string& word : words) {
      word = lines.Next();
      if (word.empty())
        return InvalidArgument(path, ": line ", &word - words.data() + 1,
                               " is empty");
    }
    return words;
  }

  const FileAccess* const files_;
  const int64_t first_;
  const int64_t count_;
  const int64_t old_size_;
};

// Rearranges the rows and columns of a saved matrix. Those that are numbered -1
// are new, and take the initial values in row-major order.
class LoadRemapped final : public Kernel {
 public:
  explicit LoadRemapped(KernelSetup& setup)
      : files_(setup.environment.files),
        rows_(setup.attrs.Int("num_rows")),
        columns_(setup.attrs.Int("num_cols")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& rows = context.input(2);
    const Tensor& columns = context.input(3);
    TROUPE_RETURN_IF_ERROR(ExpectShape(rows, {rows_}, "row_remapping"));
    if (columns.size() > 0)
      TROUPE_RETURN_IF_ERROR(ExpectShape(columns, {columns_}, "col_remapping"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor old, ReadMatrix(context));
    if (columns.size() == 0 && old.dim(1) != columns_)
      return InvalidArgument("without a col_remapping, the saved matrix must ",
                             "have ", columns_, " columns, but has shape ",
                             old.shape());
    TROUPE_RETURN_IF_ERROR(CheckRemapping(rows, old.dim(0), "row"));
    TROUPE_RETURN_IF_ERROR(CheckRemapping(columns, old.dim(1), "column"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, {rows_, columns_}));
    const Tensor& initial = context.input(4);
    int64_t missing = 0;
    float* next = output->data<float>();
    for (const int64_t row : rows.flat<int64_t>()) {
      for (int64_t i = 0; i < columns_; ++i, ++next) {
        const int64_t column =
            columns.size() > 0 ? columns.data<int64_t>()[i] : i;
        if (row >= 0 && column >= 0) {
          *next = old.data<float>()[row * old.dim(1) + column];
        } else if (++missing <= initial.size()) {
          *next = initial.data<float>()[missing - 1];
        }
      }
    }
    if (missing == initial.size()) return absl::OkStatus();
    return InvalidArgument(missing, " elements are new, but there are ",
                           initial.size(), " initializing_values");
  }

 private:
  absl::StatusOr<Tensor> ReadMatrix(const KernelContext& context) const {
    TROUPE_ASSIGN_OR_RETURN(const std::string prefix,
                            ReadOneString(context.input(0), "ckpt_path"));
    TROUPE_ASSIGN_OR_RETURN(const std::string name,
                            ReadOneString(context.input(1), "old_tensor_name"));
    TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                            CheckpointReader::Open(prefix, *files_));
    TROUPE_ASSIGN_OR_RETURN(Tensor matrix,
                            reader.Read(name, &context.device().allocator()));
    if (matrix.dtype() == DType::kFloat && matrix.rank() == 2) return matrix;
    return InvalidArgument("'", name, "' must be a matrix of float32, but is ",
                           matrix.dtype(), matrix.shape());
  }

  static absl::Status CheckRemapping(const Tensor& remapping, int64_t size,
                                     absl::string_view what) {
    for (const int64_t index : remapping.flat<int64_t>()) {
      if (index >= size)
        return InvalidArgument("the saved matrix has no ", what, " ", index);
    }
    return absl::OkStatus();
  }

  const FileAccess* const files_;
  const int64_t rows_;
  const int64_t columns_;
};

}  // namespace

void AddRemappingKernels(KernelRegistry& kernels) {
  kernels.Add("GenerateVocabRemapping", KernelOf<RemapVocabulary>());
  kernels.Add("LoadAndRemapMatrix", KernelOf<LoadRemapped>());
}

}  // namespace troupe
