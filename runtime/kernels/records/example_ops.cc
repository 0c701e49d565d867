// Ops that turn serialized Example records into dense, sparse and ragged
// tensors.
#include <string>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/records/feature_column.h"
#include "runtime/kernels/records/record_kernels.h"

namespace troupe {
namespace {

// Features are numbered in the order sparse, dense, ragged. Their names are the
// string inputs between the record names and the defaults, or are attributes.
class ParseExampleKernel : public Kernel {
 public:
  explicit ParseExampleKernel(KernelSetup& setup)
      : dense_shapes_(setup.attrs.Shapes("dense_shapes")),
        sparse_(std::ssize(setup.attrs.Types("sparse_types"))),
        dense_(std::ssize(setup.attrs.Types("Tdense"))),
        ragged_(std::ssize(setup.attrs.Types("ragged_value_types"))),
        names_(setup.attrs.Strings("sparse_keys")) {
    for (const std::string& name : setup.attrs.Strings("dense_keys"))
      names_.push_back(name);
    if (std::ssize(dense_shapes_) != dense_ ||
        setup.attrs.Int("num_sparse") + setup.attrs.Int("Nsparse") != sparse_ ||
        std::ssize(setup.output_types) != 3 * sparse_ + dense_ + 2 * ragged_) {
      setup.Fail(
          InvalidArgument("the features' counts, types and shapes disagree"));
    }
    for (const char* types : {"sparse_types", "Tdense", "ragged_value_types"})
      RequireFeatureTypes(setup, setup.attrs.Types(types));
    RequireSplitTypes(setup, setup.attrs.Types("ragged_split_types"));
    for (const PartialShape& shape : dense_shapes_) {
      if (!shape.has_rank())
        setup.Fail(InvalidArgument("a dense shape needs a rank"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& records = context.input(0);
    if (records.rank() > 1) return ExpectRank(records, 1, "serialized");
    std::vector<std::string> names = names_;
    for (int i = 2; i < context.num_inputs() - dense_ && names_.empty(); ++i) {
      const absl::Span<const std::string> keys =
          context.input(i).flat<std::string>();
      names.insert(names.end(), keys.begin(), keys.end());
    }
    if (std::ssize(names) != sparse_ + dense_ + ragged_) {
      return InvalidArgument("got ", names.size(), " keys for ",
                             sparse_ + dense_ + ragged_, " features");
    }
    TROUPE_ASSIGN_OR_RETURN(
        const ExampleBatch batch,
        ExampleBatch::Parse(records.flat<std::string>(), names));
    for (int feature = 0; feature < std::ssize(names); ++feature) {
      const absl::Status status =
          SetFeature(context, feature, batch.feature(feature));
      if (!status.ok())
        return Annotate(status, "feature '" + names[feature] + "'");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status SetFeature(KernelContext& context, int feature,
                          absl::Span<const FeatureValues> records) const {
    const int index = feature + (feature < sparse_ ? sparse_ : 2 * sparse_);
    TROUPE_ASSIGN_OR_RETURN(const FeatureColumn column,
                            CheckedColumn(records, context.input(0).rank() == 1,
                                          context.output_type(index)));
    TROUPE_RETURN_IF_ERROR(SetOutputs(context, feature, index, column));
    // At once, since any number of outputs may be copies of one feature.
    return context.output_type(index) == DType::kString
               ? CountStrings(context.output(index))
               : absl::OkStatus();
  }

  // `index` is the output of the feature's values.
  absl::Status SetOutputs(KernelContext& context, int feature, int index,
                          const FeatureColumn& column) const {
    const int dense = feature - sparse_;
    if (dense < 0 || dense >= dense_) {
      TROUPE_RETURN_IF_ERROR(SetValues(context, index, column));
      return dense < 0
                 ? SetSparseLayout(context, feature, index + sparse_, column)
                 : SetRowSplits(context, index + ragged_, column);
    }
    const Shape& shape = dense_shapes_[dense].dims();
    const Tensor& fallback =
        context.input(context.num_inputs() - dense_ + dense);
    return !shape.empty() && shape[0] == PartialShape::kUnknownDim
               ? SetPaddedDense(context, index, column, shape, fallback)
               : SetFixedDense(context, index, column, shape, fallback);
  }

  const std::vector<PartialShape> dense_shapes_;
  // This and below: how many features there are of each kind.
  const int sparse_;
  const int dense_;
  const int ragged_;
  std::vector<std::string> names_;
};

}  // namespace

void AddExampleKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"ParseExample", "ParseExampleV2", "ParseSingleExample"}) {
    kernels.Add(op, KernelOf<ParseExampleKernel>());
  }
}

}  // namespace troupe
