// _Attention(queries, keys, values, operands) = steps(queries keys') values
//
// The attributes that end in `_axes` say where each tensor has the axes of its
// stack of matrices. The steps change the scores in turn, and take their inputs
// from the operands. Everything broadcasts as it would in separate ops. The
// scores exist only for a block of queries at a time, unless `keeps_weights`
// asks for their last values as the second output.
#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "runtime/device/work_note.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/nn/nn_kernels.h"
#include "runtime/kernels/nn/softmax.h"
#include "runtime/kernels/nn/strided_stack.h"

namespace troupe {
namespace {

constexpr int kFirstScoreOperand = 3;

// A block of scores should stay in the cache, but have rows enough to pay for
// arranging the keys and values.
constexpr int64_t kScoresInABlock = int64_t{64} << 10;
constexpr int64_t kLeastQueriesInABlock = 96;
constexpr int64_t kMostScoresInABlock = 1 << 20;
// So many stay in the first-level cache from one step to the next.
constexpr int64_t kScoresInAStep = 4096;

Shape AxesInOrder(size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Repeats a stack's one row, if a mask has more.
absl::Status PrepareRows(const KernelContext& context, StridedStack& stack,
                         int64_t rows) {
  if (stack.rows() != rows) {
    stack.sizes[stack.sizes.size() - 2] = rows;
    stack.strides[stack.strides.size() - 2] = 0;
  }
  return stack.Prepare(context);
}

// One run's tensors, checked and arranged.
struct AttentionWork {
  template <typename T>
  ScoreOperand<T> Operand(size_t number, int64_t matrix, int64_t row) const {
    const StridedStack& stack = operands[number];
    const int64_t row_stride = stack.rows() == 1 ? 0 : stack.row_stride();
    return {stack.tensor.data<T>() + stack.OffsetOf(batch, matrix) +
                row * row_stride,
            row_stride, stack.columns() == 1 ? 0 : 1};
  }

  StridedStack queries, keys, values;
  std::vector<StridedStack> operands;
  Shape scores;  // Their shape after the last step.
  // Whether only a later step gives the softmax's results their columns.
  bool softmax_has_one_column = false;
  Shape batch;  // Of the output.
};

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(KernelSetup& setup)
      : query_axes_(setup.attrs.Ints("query_axes")),
        key_axes_(setup.attrs.Ints("key_axes")),
        value_axes_(setup.attrs.Ints("value_axes")),
        output_axes_(setup.attrs.Ints("output_axes")),
        rank_(static_cast<int>(query_axes_.size())),
        keeps_weights_(setup.attrs.Bool("keeps_weights")) {
    const Shape axes = AxesInOrder(rank_);
    for (const auto* given :
         {&query_axes_, &key_axes_, &value_axes_, &output_axes_}) {
      if (rank_ < 2 || rank_ > kMaxRank ||
          !std::ranges::is_permutation(*given, axes) || output_axes_.empty() ||
          output_axes_.back() != rank_ - 1)
        setup.Fail(InvalidArgument("the attention's axes do not agree"));
    }
    std::vector<DType> types(kFirstScoreOperand, DType::kFloat);
    for (const std::string& name : setup.attrs.Strings("steps")) {
      constexpr absl::string_view kNames[] = {"add",    "subtract", "multiply",
                                              "divide", "select",   "softmax"};
      const auto* found = std::ranges::find(kNames, name);
      if (found == std::end(kNames)) {
        setup.Fail(Unimplemented("step '", name, "' is not supported"));
        return;
      }
      steps_.push_back(static_cast<ScoreStep>(found - kNames));
      if (steps_.back() == ScoreStep::kSelect) types.push_back(DType::kBool);
      if (steps_.back() != ScoreStep::kSoftmax) types.push_back(DType::kFloat);
    }
    if (types != setup.input_types)
      setup.Fail(InvalidArgument("the operands do not suit the steps"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(AttentionWork work, Read(context));
    const int64_t queries = work.scores[rank_ - 2];
    Shape sizes = work.batch;
    sizes.insert(sizes.end(), {queries, work.values.columns()});
    Shape shape(rank_);
    for (int i = 0; i < rank_; ++i) shape[output_axes_[i]] = sizes[i];
    TROUPE_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, shape));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor* weights,
        context.AllocateOutput(1, keeps_weights_ ? work.scores : Shape{0}));
    if (out->size() == 0 && weights->size() == 0) return absl::OkStatus();
    if (work.scores.back() == 0) {
      SetZero(*out);
      return absl::OkStatus();
    }
    TROUPE_RETURN_IF_ERROR(PrepareRows(context, work.queries, queries));
    TROUPE_RETURN_IF_ERROR(PrepareRows(context, work.keys, work.scores.back()));
    TROUPE_RETURN_IF_ERROR(work.values.Prepare(context));
    return Run(context, work);
  }

 private:
  absl::StatusOr<AttentionWork> Read(const KernelContext& context) const {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), rank_, "the queries"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), rank_, "the keys"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), rank_, "the values"));
    AttentionWork work = {StridedStack::Of(context.input(0), query_axes_),
                          StridedStack::Of(context.input(1), key_axes_),
                          StridedStack::Of(context.input(2), value_axes_)};
    TROUPE_ASSIGN_OR_RETURN(
        work.scores, BroadcastShapes(work.queries.batch(), work.keys.batch()));
    work.scores.insert(work.scores.end(),
                       {work.queries.rows(), work.keys.rows()});
    int input = kFirstScoreOperand;
    for (const ScoreStep step : steps_) {
      if (step == ScoreStep::kSoftmax) {
        work.softmax_has_one_column = work.scores.back() == 1;
        continue;
      }
      if (step == ScoreStep::kSelect)
        TROUPE_RETURN_IF_ERROR(AddOperand(context.input(input++), work));
      TROUPE_RETURN_IF_ERROR(AddOperand(context.input(input++), work));
    }
    const auto score_batch = absl::MakeConstSpan(work.scores).first(rank_ - 2);
    TROUPE_ASSIGN_OR_RETURN(work.batch,
                            BroadcastShapes(score_batch, work.values.batch()));
    if (work.queries.columns() != work.keys.columns() ||
        work.values.rows() != work.scores.back() ||
        (keeps_weights_ && !std::ranges::equal(work.batch, score_batch))) {
      return InvalidArgument("queries, keys and values of shapes ",
                             context.input(0).shape(), ", ",
                             context.input(1).shape(), " and ",
                             context.input(2).shape(), " do not fit together");
    }
    return work;
  }

  absl::Status AddOperand(Tensor operand, AttentionWork& work) const {
    if (operand.rank() > rank_) {
      return InvalidArgument("a mask of shape ", operand.shape(),
                             " has more axes than the scores");
    }
    TROUPE_ASSIGN_OR_RETURN(work.scores,
                            BroadcastShapes(work.scores, operand.shape()));
    Shape shape = operand.shape();
    shape.insert(shape.begin(), rank_ - operand.rank(), 1);
    TROUPE_RETURN_IF_ERROR(operand.Reshape(shape));
    work.operands.push_back(StridedStack::Of(operand, AxesInOrder(rank_)));
    return absl::OkStatus();
  }

  absl::Status Run(KernelContext& context, const AttentionWork& work) const {
    const int64_t queries = work.queries.rows();
    const int64_t keys = work.keys.rows();
    const int64_t most_rows = std::clamp<int64_t>(
        kMostScoresInABlock / keys, 1,
        std::max(kLeastQueriesInABlock, kScoresInABlock / keys));
    const int64_t blocks = (queries + most_rows - 1) / most_rows;
    const int64_t rows = (queries + blocks - 1) / blocks;
    const int64_t tasks = NumElements(work.batch) * blocks;
    const double scores = static_cast<double>(NumElements(work.batch)) *
                          static_cast<double>(queries) *
                          static_cast<double>(keys);
    const double flops =
        2 * scores *
        static_cast<double>(work.queries.columns() + work.values.columns());
    NoteWork("blocked attention", flops);
    const CpuDevice& device = context.device();
    const double cycles = flops / 32 + 2 * scores;
    const StridedStack out = StridedStack::Of(context.output(0), output_axes_);
    const int64_t out_stride = std::max(out.row_stride(), out.columns());
    float* const weights = context.output(1).data<float>();
    device.ForEachTask(tasks, cycles, [&](int64_t task) {
      const int64_t matrix = task / blocks;
      const int64_t first = task % blocks * rows;
      const int64_t count = std::min(rows, queries - first);
      if (count <= 0) return;
      float* block = keeps_weights_
                         ? weights + (matrix * queries + first) * keys
                         : ThreadScratch(ScratchSlot::kKernel, rows * keys);
      // A head is in small pieces, which the processor does not fetch ahead.
      std::array<Upcoming, 4> next;
      if (blocks == 1 && task + 1 < tasks) {
        next[0] = work.keys.Ahead(work.batch, matrix + 1, &next[1]);
        next[1] = work.queries.Ahead(work.batch, matrix + 1, &next[2]);
        next[2] = work.values.Ahead(work.batch, matrix + 1, &next[3]);
        next[3] = out.Ahead(work.batch, matrix + 1);
      }
      MatrixView<float> own = work.queries.Matrix(work.batch, matrix);
      own.data += first * own.row_stride;
      MultiplyOneOf(tasks, device,
                    {.rows = count,
                     .columns = keys,
                     .depth = work.queries.columns(),
                     .a = own,
                     .b = work.keys.Matrix(work.batch, matrix).Transposed(),
                     .out = block,
                     .out_stride = keys,
                     .upcoming = next.data()});
      const int64_t at_once = std::max<int64_t>(kScoresInAStep / keys, 1);
      for (int64_t row = 0; row < count; row += at_once)
        Weigh(work, matrix, first + row, std::min(at_once, count - row),
              block + row * keys);
      MultiplyOneOf(
          tasks, device,
          {.rows = count,
           .columns = out.columns(),
           .depth = keys,
           .a = {block, keys, 1},
           .b = work.values.Matrix(work.batch, matrix),
           .out = context.output(0).data<float>() +
                  out.OffsetOf(work.batch, matrix) + first * out_stride,
           .out_stride = out_stride,
           .upcoming = next.data()});
    });
    return absl::OkStatus();
  }

  // Turns the scores of `rows` queries, from `first` on, into their weights.
  void Weigh(const AttentionWork& work, int64_t matrix, int64_t first,
             int64_t rows, float* block) const {
    const int64_t keys = work.keys.rows();
    size_t next = 0;
    for (const ScoreStep step : steps_) {
      ScoreOperand<bool> mask;
      ScoreOperand<float> operand;
      if (step == ScoreStep::kSelect)
        mask = work.Operand<bool>(next++, matrix, first);
      if (step != ScoreStep::kSoftmax)
        operand = work.Operand<float>(next++, matrix, first);
      const bool is_narrow =
          step == ScoreStep::kSoftmax && work.softmax_has_one_column;
      const int64_t columns = is_narrow ? 1 : keys;
      TROUPE_FOR_ISA(ApplyScoreStep)
      (step, mask, operand, rows * keys / columns, columns, block);
    }
  }

  const std::vector<int64_t> query_axes_;
  const std::vector<int64_t> key_axes_;
  const std::vector<int64_t> value_axes_;
  const std::vector<int64_t> output_axes_;
  const int rank_;
  const bool keeps_weights_;
  std::vector<ScoreStep> steps_;
};

}  // namespace

void AddAttentionKernels(KernelRegistry& kernels) {
  kernels.Add("_Attention", KernelOf<AttentionKernel>());
}

}  // namespace troupe
