// A job's steps: counting them, reading their batches and watching their loss.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "runtime/data/array_file.h"
#include "runtime/device/file_access.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/lossless_convert.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// The finalizer of SplitMix64.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

// A permutation of [0, size) that needs no table: a Feistel cipher on the next
// power of four, applied until its result is in range. Checkpoints rely on it,
// so a change needs a new version of their format.
int64_t Shuffled(int64_t index, int64_t size, uint64_t key) {
  constexpr int kRounds = 8;
  const int half_bits =
      (static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t high = index >> half_bits;
    uint64_t low = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round)
      high = std::exchange(low, high ^ (Mix(key + (low * kRounds + round) *
                                                      0x9e3779b97f4a7c15U) &
                                        mask));
    index = static_cast<int64_t>(high << half_bits | low);
  } while (index >= size);
  return index;
}

// Gathers rows [first_row, first_row + shape[0]) of a step's batch from arrays
// that are laid end to end. Which rows make a batch depends only on the step,
// so a job's place in its data is one number. An epoch's last batch may be
// short, and is then read by a node with fewer rows.
class ReadBatch final : public Kernel {
 public:
  explicit ReadBatch(KernelSetup& setup)
      : files_(setup.environment.files),
        paths_(setup.attrs.Strings("files")),
        members_(setup.attrs.Strings("arrays")),
        shape_(setup.attrs.Shape("shape").dims()),
        batch_size_(setup.attrs.Int("batch_size")),
        steps_an_epoch_(setup.attrs.Int("steps_an_epoch")),
        first_row_(setup.attrs.Int("first_row")),
        seed_(setup.attrs.Int("seed")),
        shuffle_(setup.attrs.Bool("shuffle")) {
    if (paths_.size() != members_.size() || shape_.empty() || shape_[0] < 0 ||
        shape_[0] > batch_size_ - first_row_)
      setup.Fail(
          InvalidArgument("the files, shape and batch size do not agree"));
  }

  absl::Status Compute(KernelContext& context) override {
    if (parts_.empty()) TROUPE_RETURN_IF_ERROR(Load(context));
    TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                            ReadInt(context.input(0), "the step"));
    if (!HasBatch(step))
      return OutOfRange(paths_[0], " has ", rows_,
                        " rows, and so no batch for step ", step);
    TROUPE_ASSIGN_OR_RETURN(Tensor * batch, context.AllocateOutput(0, shape_));
    for (int64_t i = 0; i < shape_[0]; ++i) {
      const auto [part, row] = Locate(step, i);
      char* target = batch->raw() + i * row_size_ * ElementSize(batch->dtype());
      if (part->array.dtype() == batch->dtype()) {
        CopyElements(batch->dtype(), part->Row(row), target, row_size_);
      } else {
        TROUPE_ASSIGN_OR_RETURN(
            const Tensor converted,
            Convert(*part, part->array.Rows(row, row + 1), batch->dtype()));
        CopyElements(batch->dtype(), converted.raw(), target, row_size_);
      }
    }
    if (bytes_ > kResidentBytes && step < std::numeric_limits<int64_t>::max() &&
        HasBatch(step + 1))
      Prefetch(step + 1);
    return absl::OkStatus();
  }

 private:
  // Data up to this size is converted at once, and kept in memory.
  static constexpr size_t kResidentBytes = size_t{256} << 20;

  struct Part {
    const char* Row(int64_t row) const { return array.raw() + row * row_bytes; }

    std::string path;
    Tensor array;
    int64_t first_row = 0;
    int64_t row_bytes = 0;
  };

  static absl::StatusOr<Tensor> Convert(const Part& part, const Tensor& rows,
                                        DType dtype) {
    absl::StatusOr<Tensor> converted = ConvertLosslessly(rows, dtype);
    if (!converted.ok()) return Annotate(converted.status(), part.path);
    return converted;
  }

  absl::Status Load(const KernelContext& context) {
    std::vector<Part> parts;
    rows_ = 0;
    bytes_ = 0;
    row_size_ = NumElements(absl::MakeConstSpan(shape_).subspan(1));
    for (size_t i = 0; i < paths_.size(); ++i) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      Part part = {.path = paths_[i], .first_row = rows_};
      TROUPE_ASSIGN_OR_RETURN(const std::string resolved,
                              files_->Resolve(part.path));
      TROUPE_ASSIGN_OR_RETURN(part.array, ReadArray(resolved, members_[i]));
      if (part.array.rank() == 0 ||
          DimProduct(part.array.shape(), 1, part.array.rank()) != row_size_ ||
          part.array.dim(0) > std::numeric_limits<int64_t>::max() / 8 - rows_)
        return InvalidArgument(part.path, " has shape ", part.array.shape(),
                               ", which does not give batches of ", shape_);
      bytes_ += part.array.bytes();
      if (bytes_ <= kResidentBytes) {
        TROUPE_ASSIGN_OR_RETURN(
            part.array, Convert(part, part.array, context.output_type(0)));
        // So that the file may be written again while the job runs.
        if (part.array.IsVolatile()) {
          TROUPE_ASSIGN_OR_RETURN(part.array, part.array.Clone());
        }
      }
      part.row_bytes =
          row_size_ * static_cast<int64_t>(ElementSize(part.array.dtype()));
      rows_ += part.array.dim(0);
      parts.push_back(std::move(part));
    }
    parts_ = std::move(parts);
    return absl::OkStatus();
  }

  bool HasBatch(int64_t step) const {
    const int64_t latest_start = rows_ - first_row_ - shape_[0];
    return step >= 0 && latest_start >= 0 &&
           step % steps_an_epoch_ <= latest_start / batch_size_;
  }

  // The part and row that give row `index` of the output.
  std::pair<const Part*, int64_t> Locate(int64_t step, int64_t index) const {
    int64_t row = step % steps_an_epoch_ * batch_size_ + first_row_ + index;
    if (shuffle_)
      row = Shuffled(row, rows_, Mix(Mix(seed_) + step / steps_an_epoch_));
    const Part& part =
        *std::prev(std::ranges::upper_bound(parts_, row, {}, &Part::first_row));
    return {&part, row - part.first_row};
  }

  // Has the system read a step's rows from disk while the step before it
  // computes.
  void Prefetch(int64_t step) const {
    const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    for (int64_t i = 0; i < shape_[0]; ++i) {
      const auto [part, row] = Locate(step, i);
      const char* start = part->Row(row);
      const uintptr_t lead = reinterpret_cast<uintptr_t>(start) % page;
      madvise(const_cast<char*>(start - lead), lead + part->row_bytes,
              MADV_WILLNEED);
    }
  }

  FileAccess* const files_;
  const std::vector<std::string> paths_;
  const std::vector<std::string> members_;
  const Shape shape_;
  const int64_t batch_size_;
  const int64_t steps_an_epoch_;
  const int64_t first_row_;
  const uint64_t seed_;
  const bool shuffle_;

  std::vector<Part> parts_;
  int64_t rows_ = 0;
  int64_t row_size_ = 0;  // In elements.
  size_t bytes_ = 0;
};

absl::Status CountSteps(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                          ReadInt(context.input(0), "the step"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t end,
                          ReadInt(context.input(1), "the end"));
  if (step >= end)
    return InvalidArgument("there are no steps from ", step, " to ", end);
  context.ForwardInput(0, 0);
  TROUPE_RETURN_IF_ERROR(context.SetScalarOutput<int64_t>(1, step + 1));
  return context.SetScalarOutput(2, step + 1 < end);
}

absl::Status CheckLoss(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                          ReadInt(context.input(1), "the step"));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor losses,
      context.Allocate(DType::kDouble, context.input(0).shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(context.input(0), losses));
  for (const double loss : losses.flat<double>()) {
    if (!std::isfinite(loss))
      return FailedPrecondition(
          "the loss became ", std::isnan(loss) ? "NaN" : "infinite",
          " at step ", static_cast<uint64_t>(step) + 1,
          "; lower the learning rate, or look for bad values in the data");
  }
  return absl::OkStatus();
}

}  // namespace

void AddBatchKernels(KernelRegistry& kernels) {
  kernels.Add("_CheckLoss", CheckLoss);
  kernels.Add("_CountSteps", CountSteps);
  kernels.Add("_ReadBatch", KernelOf<ReadBatch>());
}

}  // namespace troupe
