// Ops that turn serialized SequenceExample records into tensors. The features
// of the context are as an Example's, and a feature list has one more axis.
#include <algorithm>
#include <string>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/records/feature_column.h"
#include "runtime/kernels/records/record_kernels.h"

namespace troupe {
namespace {

// One feature list in every record of a batch.
struct ListColumn {
  int64_t records() const { return std::ssize(splits) - 1; }
  absl::Span<const FeatureValues> steps_of(int64_t record) const {
    return steps.records.subspan(splits[record],
                                 splits[record + 1] - splits[record]);
  }
  // `inner`, after the batch's axis if there is one.
  Shape Batched(Shape inner) const {
    if (steps.is_batch) inner.insert(inner.begin(), records());
    return inner;
  }
  int64_t longest() const {
    int64_t most = 0;
    for (int64_t record = 0; record < records(); ++record)
      most = std::max(most, std::ssize(steps_of(record)));
    return most;
  }

  FeatureColumn steps;
  absl::Span<const int64_t> splits;
};

absl::Status SetListLayout(KernelContext& context, int indices_index,
                           int shape_index, const ListColumn& list) {
  const Shape shape = list.Batched({list.longest(), list.steps.widest});
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * indices,
      context.AllocateOutput(indices_index,
                             {list.steps.total, std::ssize(shape)}));
  int64_t* next = indices->data<int64_t>();
  for (int64_t record = 0; record < list.records(); ++record) {
    const absl::Span<const FeatureValues> steps = list.steps_of(record);
    for (int64_t step = 0; step < std::ssize(steps); ++step) {
      for (int64_t i = 0; i < steps[step].size; ++i) {
        if (list.steps.is_batch) *next++ = record;
        *next++ = step;
        *next++ = i;
      }
    }
  }
  return SetIntVectorOutput(context, shape_index, shape);
}

// Short lists are padded with zeros or empty strings.
absl::Status SetDenseList(KernelContext& context, int index,
                          const ListColumn& list, const Shape& step_shape) {
  const int64_t longest = list.longest();
  Shape shape = list.Batched({longest});
  shape.insert(shape.end(), step_shape.begin(), step_shape.end());
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, shape));
  SetZero(*output);
  const int64_t size = NumElements(step_shape);
  for (int64_t record = 0; record < list.records(); ++record) {
    const absl::Span<const FeatureValues> steps = list.steps_of(record);
    for (int64_t step = 0; step < std::ssize(steps); ++step) {
      if (steps[step].size != size) {
        return InvalidArgument("step ", step, " of record ", record, " has ",
                               steps[step].size, " values for shape ",
                               step_shape);
      }
      steps[step].CopyTo(*output, (record * longest + step) * size);
    }
  }
  return absl::OkStatus();
}

absl::Status SetListLengths(KernelContext& context, int index,
                            const ListColumn& list) {
  Shape lengths;
  for (int64_t record = 0; record < list.records(); ++record)
    lengths.push_back(std::ssize(list.steps_of(record)));
  return SetIntOutput(context, index, list.Batched({}), lengths);
}

// The context's features, or the lists: how many there are of each kind. They
// are numbered in the order sparse, dense, ragged, as their outputs are.
struct FeatureCounts {
  int size() const { return sparse + dense + ragged; }

  int sparse;
  int dense;
  int ragged;
  std::vector<PartialShape> dense_shapes;
};

FeatureCounts ReadFeatureCounts(KernelSetup& setup, const std::string& part,
                                const char* dense_types) {
  const auto count = [&](const std::string& attribute) {
    const std::vector<DType> types = setup.attrs.Types(attribute);
    RequireFeatureTypes(setup, types);
    return static_cast<int>(types.size());
  };
  FeatureCounts counts = {count(part + "_sparse_types"), count(dense_types),
                          count(part + "_ragged_value_types"),
                          setup.attrs.Shapes(part + "_dense_shapes")};
  const std::vector<DType> splits =
      setup.attrs.Types(part + "_ragged_split_types");
  RequireSplitTypes(setup, splits);
  const AttrValue* dense = setup.attrs.Find("N" + part + "_dense");
  if (setup.attrs.Int("N" + part + "_sparse") != counts.sparse ||
      (dense != nullptr && dense->ints[0] != counts.dense) ||
      std::ssize(counts.dense_shapes) != counts.dense ||
      std::ssize(splits) != counts.ragged) {
    setup.Fail(InvalidArgument("the counts, types and shapes of the ", part,
                               " features disagree"));
  }
  for (const PartialShape& shape : counts.dense_shapes) {
    if (!shape.IsFullyKnown() || NumElements(shape.dims()) < 0)
      setup.Fail(InvalidArgument("a dense shape cannot be ", shape));
  }
  return counts;
}

// The three ops differ in where they have the features' names.
enum class SequenceOp {
  kSingle,  // In an input each. It takes one record, and gives no lengths.
  kBatch,   // In attributes.
  kEither,  // In an input for each kind. It takes one record or a batch.
};

class ParseSequenceKernel final : public Kernel {
 public:
  ParseSequenceKernel(KernelSetup& setup, SequenceOp op)
      : op_(op),
        features_(ReadFeatureCounts(setup, "context", "Tcontext_dense")),
        lists_(ReadFeatureCounts(setup, "feature_list",
                                 "feature_list_dense_types")),
        optional_lists_(
            setup.attrs.Strings("feature_list_dense_missing_assumed_empty")) {
    for (const char* keys :
         {"context_sparse_keys", "context_dense_keys",
          "feature_list_sparse_keys", "feature_list_dense_keys"}) {
      for (const std::string& name : setup.attrs.Strings(keys))
        names_.push_back(name);
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& records = context.input(0);
    if (op_ != SequenceOp::kEither || records.rank() > 1) {
      TROUPE_RETURN_IF_ERROR(ExpectRank(
          records, op_ == SequenceOp::kSingle ? 0 : 1, "serialized"));
    }
    TROUPE_RETURN_IF_ERROR(ReadNames(context));
    const absl::Span<const std::string> names = names_;
    TROUPE_ASSIGN_OR_RETURN(
        const ExampleBatch batch,
        ExampleBatch::ParseSequences(records.flat<std::string>(),
                                     names.first(features_.size()),
                                     names.subspan(features_.size())));
    for (int i = 0; i < std::ssize(names); ++i) {
      const int list = i - features_.size();
      const absl::StatusOr<int> output =
          list < 0 ? SetFeature(context, i, batch.feature(i))
                   : SetList(context, list, batch.list(list));
      if (!output.ok()) {
        return Annotate(output.status(),
                        absl::StrCat(list < 0 ? "feature '" : "feature list '",
                                     names[i], "'"));
      }
      // At once, since any number of outputs may be copies of one feature.
      if (context.output_type(*output) == DType::kString)
        TROUPE_RETURN_IF_ERROR(CountStrings(context.output(*output)));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kFirstKeys = 2;
  static constexpr int kOptionalFlags = 8;  // This input is kEither's alone.

  int FirstDefault(const KernelContext& context) const {
    return context.num_inputs() - features_.dense -
           (op_ == SequenceOp::kSingle ? 1 : 0);
  }

  absl::Status ReadNames(const KernelContext& context) {
    if (op_ != SequenceOp::kBatch) {
      names_.clear();
      const int end =
          op_ == SequenceOp::kEither ? kOptionalFlags : FirstDefault(context);
      for (int i = kFirstKeys; i < end; ++i) {
        for (const std::string& name : context.input(i).flat<std::string>())
          names_.push_back(name);
      }
    }
    if (std::ssize(names_) != features_.size() + lists_.size()) {
      return InvalidArgument("got ", names_.size(), " keys for ",
                             features_.size() + lists_.size(), " features");
    }
    if (op_ == SequenceOp::kEither &&
        context.input(kOptionalFlags).size() != lists_.dense) {
      return ExpectShape(context.input(kOptionalFlags), {lists_.dense},
                         "feature_list_dense_missing_assumed_empty");
    }
    return absl::OkStatus();
  }

  bool MayBeMissing(const KernelContext& context, int list) const {
    if (op_ == SequenceOp::kEither)
      return context.input(kOptionalFlags).data<bool>()[list - lists_.sparse];
    const absl::Span<const std::string> optional =
        op_ == SequenceOp::kBatch ? optional_lists_
                                  : context.input(1).flat<std::string>();
    return std::ranges::count(optional, names_[features_.size() + list]) > 0;
  }

  // These two return the output that has the values.
  absl::StatusOr<int> SetFeature(
      KernelContext& context, int feature,
      absl::Span<const FeatureValues> records) const {
    const int sparse = features_.sparse;
    const int dense = feature - sparse;
    const int index = feature + (dense < 0 ? sparse : 2 * sparse);
    TROUPE_ASSIGN_OR_RETURN(const FeatureColumn column,
                            CheckedColumn(records, context.input(0).rank() == 1,
                                          context.output_type(index)));
    if (dense >= 0 && dense < features_.dense) {
      TROUPE_RETURN_IF_ERROR(SetFixedDense(
          context, index, column, features_.dense_shapes[dense].dims(),
          context.input(FirstDefault(context) + dense)));
      return index;
    }
    TROUPE_RETURN_IF_ERROR(SetValues(context, index, column));
    TROUPE_RETURN_IF_ERROR(
        dense < 0 ? SetSparseLayout(context, feature, index + sparse, column)
                  : SetRowSplits(context, index + features_.ragged, column));
    return index;
  }

  absl::StatusOr<int> SetList(KernelContext& context, int number,
                              const FeatureSteps& steps) const {
    const int first =
        3 * features_.sparse + features_.dense + 2 * features_.ragged + number;
    const int dense = number - lists_.sparse;
    const int index =
        first + (dense < 0              ? lists_.sparse
                 : dense < lists_.dense ? 2 * lists_.sparse
                                        : 2 * lists_.sparse + lists_.dense);
    ListColumn list = {.splits = steps.splits};
    TROUPE_ASSIGN_OR_RETURN(
        list.steps,
        CheckedColumn(steps.steps, context.input(0).rank() == 1,
                      context.output_type(index), "the batch's step"));
    if (dense < 0) {
      TROUPE_RETURN_IF_ERROR(SetValues(context, index, list.steps));
      TROUPE_RETURN_IF_ERROR(
          SetListLayout(context, first, index + lists_.sparse, list));
    } else if (dense >= lists_.dense) {
      TROUPE_RETURN_IF_ERROR(SetValues(context, index, list.steps));
      TROUPE_RETURN_IF_ERROR(
          SetIntVectorOutput(context, index + lists_.ragged, list.splits));
      TROUPE_RETURN_IF_ERROR(
          SetRowSplits(context, index + 2 * lists_.ragged, list.steps));
    } else if (steps.missing_from >= 0 && !MayBeMissing(context, number)) {
      return InvalidArgument("it is required, but missing from record ",
                             steps.missing_from);
    } else {
      TROUPE_RETURN_IF_ERROR(SetDenseList(context, index, list,
                                          lists_.dense_shapes[dense].dims()));
      if (op_ != SequenceOp::kSingle)
        TROUPE_RETURN_IF_ERROR(
            SetListLengths(context, index + lists_.dense, list));
    }
    return index;
  }

  const SequenceOp op_;
  const FeatureCounts features_;
  const FeatureCounts lists_;
  const std::vector<std::string> optional_lists_;
  std::vector<std::string> names_;  // Of the features, and then of the lists.
};

}  // namespace

void AddSequenceExampleKernels(KernelRegistry& kernels) {
  kernels.Add("ParseSequenceExample",
              KernelOf<ParseSequenceKernel>(SequenceOp::kBatch));
  kernels.Add("ParseSequenceExampleV2",
              KernelOf<ParseSequenceKernel>(SequenceOp::kEither));
  kernels.Add("ParseSingleSequenceExample",
              KernelOf<ParseSequenceKernel>(SequenceOp::kSingle));
}

}  // namespace troupe
