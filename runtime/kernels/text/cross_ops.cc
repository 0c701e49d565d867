// Crosses of features: every combination of one value from each column, for
// each row of a batch. The last column varies fastest.
#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/text/hashes.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

// Where a column is among a node's inputs.
struct ColumnInputs {
  enum Kind : char { kDense = 'D', kRagged = 'R', kSparse = 'S' };

  Kind kind;
  int values;
  int layout = 0;  // A ragged one's row splits, or a sparse one's indices.
  int shape = 0;   // A sparse one's.
};

struct CrossedColumn {
  int64_t begin(int64_t row) const { return splits.data<int64_t>()[row]; }
  int64_t width(int64_t row) const { return begin(row + 1) - begin(row); }

  Tensor values;  // Strings or int64.
  Tensor splits;
};

absl::StatusOr<Tensor> SplitsOfColumn(const KernelContext& context,
                                      const ColumnInputs& inputs) {
  const Tensor& values = context.input(inputs.values);
  const Tensor& layout = context.input(inputs.layout);
  const bool is_dense = inputs.kind == ColumnInputs::kDense;
  TROUPE_RETURN_IF_ERROR(ExpectRank(values, is_dense ? 2 : 1, "values"));
  if (inputs.kind == ColumnInputs::kRagged)
    return ReadRowSplits(context, layout, values.size());
  if (!is_dense) {
    TROUPE_RETURN_IF_ERROR(ExpectShape(layout, {values.size(), 2}, "indices"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(inputs.shape), {2}, "a sparse shape"));
  }
  const int64_t rows =
      is_dense ? values.dim(0) : context.input(inputs.shape).scalar<int64_t>();
  TROUPE_ASSIGN_OR_RETURN(Tensor splits,
                          IndexVector(context, SizeSum({rows, 1})));
  for (int64_t row = 0, at = 0; row < rows; ++row) {
    if (is_dense) at += values.dim(1);
    while (!is_dense && at < values.size() &&
           layout.data<int64_t>()[2 * at] == row)
      ++at;
    splits.data<int64_t>()[row + 1] = at;
  }
  return splits;
}

// How the values of a combination become one.
struct Crossing {
  absl::string_view separator = "_X_";  // This: for strings. The rest: hashes.
  int64_t buckets = 0;                  // Zero: as many as int64 can number.
  std::optional<uint64_t> key;          // The hash before the first column's.
  const int64_t* salt = nullptr;        // The two halves of SipHash's key.
};

// The result is ragged if the op has two outputs, and sparse if it has three.
class CrossKernel : public Kernel {
 public:
  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Crossing crossing, ReadCrossing(context));
    TROUPE_ASSIGN_OR_RETURN(std::vector<CrossedColumn> columns,
                            ReadColumns(context));
    const int64_t rows = columns[0].splits.size() - 1;
    TROUPE_ASSIGN_OR_RETURN(Tensor splits, IndexVector(context, rows + 1));
    int64_t* ends = splits.data<int64_t>() + 1;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t count = 1;
      for (const CrossedColumn& column : columns)
        count = NumElements({count, column.width(row)});
      ends[row] = SizeSum({ends[row - 1], count});
    }
    const bool is_ragged = context.num_outputs() == 2;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * values,
        context.AllocateOutput(is_ragged ? 0 : 1, {ends[rows - 1]}));
    const CrossedColumn result = {*values, splits};
    for (size_t i = 0; i < columns.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          columns[i].values,
          values->dtype() == DType::kString
              ? AsTexts(context, columns[i].values)
              : AsHashes(context, columns[i].values, crossing, inputs_[i]));
    }
    TROUPE_RETURN_IF_ERROR(Cross(columns, crossing, result, *values));
    return is_ragged ? SetIntVectorOutput(context, 1, splits.flat<int64_t>())
                     : SetIndicesAndShape(context, result);
  }

 protected:
  // Call this once the columns are known.
  void CheckColumns(KernelSetup& setup, int values_output, bool hashes) const {
    if (inputs_.empty()) setup.Fail(InvalidArgument("a cross needs columns"));
    for (const ColumnInputs& column : inputs_) {
      const DType dtype = setup.input_types[column.values];
      if (dtype != DType::kInt64 && dtype != DType::kString)
        setup.Fail(UnsupportedType(dtype));
    }
    if (setup.output_types[values_output] !=
        (hashes ? DType::kInt64 : DType::kString)) {
      setup.Fail(InvalidArgument(
          "the result's type must be int64 if hashed, or else string"));
    }
  }

  std::vector<ColumnInputs> inputs_;

 private:
  virtual absl::StatusOr<Crossing> ReadCrossing(
      const KernelContext& context) const = 0;

  absl::StatusOr<std::vector<CrossedColumn>> ReadColumns(
      const KernelContext& context) const {
    std::vector<CrossedColumn> columns(inputs_.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      columns[i].values = context.input(inputs_[i].values);
      TROUPE_ASSIGN_OR_RETURN(columns[i].splits,
                              SplitsOfColumn(context, inputs_[i]));
      if (columns[i].splits.size() != columns[0].splits.size())
        return InvalidArgument("columns 0 and ", i, " differ in batch size");
    }
    return columns;
  }

  static absl::StatusOr<Tensor> AsTexts(const KernelContext& context,
                                        const Tensor& values) {
    if (values.dtype() == DType::kString) return values;
    TROUPE_ASSIGN_OR_RETURN(Tensor texts,
                            context.Allocate(DType::kString, values.shape()));
    for (int64_t i = 0; i < values.size(); ++i)
      texts.data<std::string>()[i] = absl::StrCat(values.data<int64_t>()[i]);
    return texts;
  }

  // With a key, an integer is its own hash. Without one, TensorFlow hashes its
  // low four bytes, unless the column is dense and the hash is not salted.
  static absl::StatusOr<Tensor> AsHashes(const KernelContext& context,
                                         const Tensor& values,
                                         const Crossing& crossing,
                                         const ColumnInputs& inputs) {
    const bool is_text = values.dtype() == DType::kString;
    if (!is_text && (crossing.key || (inputs.kind == ColumnInputs::kDense &&
                                      crossing.salt == nullptr)))
      return values;
    TROUPE_ASSIGN_OR_RETURN(Tensor hashes,
                            context.Allocate(DType::kInt64, values.shape()));
    for (int64_t i = 0; i < values.size(); ++i) {
      const absl::string_view bytes =
          is_text ? values.data<std::string>()[i]
                  : absl::string_view(values.raw() + i * sizeof(int64_t), 4);
      hashes.data<uint64_t>()[i] =
          crossing.salt != nullptr
              ? SipHash24(crossing.salt[0], crossing.salt[1], bytes)
              : FarmHash64(bytes);
    }
    return hashes;
  }

  static absl::Status Cross(const std::vector<CrossedColumn>& columns,
                            const Crossing& crossing,
                            const CrossedColumn& result, Tensor& output) {
    const bool is_text = output.dtype() == DType::kString;
    const uint64_t buckets = crossing.buckets > 0
                                 ? crossing.buckets
                                 : std::numeric_limits<int64_t>::max();
    std::vector<absl::string_view> pieces(2 * columns.size() - 1,
                                          crossing.separator);
    for (int64_t row = 0, at = 0; at < output.size(); ++row) {
      for (int64_t number = 0; number < result.width(row); ++number, ++at) {
        int64_t period = result.width(row);
        std::optional<uint64_t> hash = crossing.key;
        for (size_t i = 0; i < columns.size(); ++i) {
          const CrossedColumn& column = columns[i];
          period /= column.width(row);
          const int64_t index =
              column.begin(row) + number / period % column.width(row);
          if (is_text) {
            pieces[2 * i] = column.values.data<std::string>()[index];
          } else {
            const uint64_t own = column.values.data<uint64_t>()[index];
            hash = hash ? JoinHashes(*hash, own) : own;
          }
        }
        if (is_text) {
          TROUPE_RETURN_IF_ERROR(SetString(output, at, pieces));
        } else {
          output.data<uint64_t>()[at] = hash.value_or(0) % buckets;
        }
      }
    }
    return absl::OkStatus();
  }

  static absl::Status SetIndicesAndShape(KernelContext& context,
                                         const CrossedColumn& result) {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * indices, context.AllocateOutput(0, {result.values.size(), 2}));
    int64_t* next = indices->data<int64_t>();
    const int64_t rows = result.splits.size() - 1;
    int64_t widest = 0;
    for (int64_t row = 0; row < rows; ++row) {
      widest = std::max(widest, result.width(row));
      for (int64_t i = 0; i < result.width(row); ++i) {
        *next++ = row;
        *next++ = i;
      }
    }
    return SetIntVectorOutput(context, 2, {rows, widest});
  }
};

// SparseCross has its settings in attributes. SparseCrossV2 and
// SparseCrossHashed have them in the inputs after the columns.
class SparseCrossKernel final : public CrossKernel {
 public:
  SparseCrossKernel(KernelSetup& setup, int setting_inputs)
      : setting_inputs_(setting_inputs),
        fixed_{.buckets = setup.attrs.Int("num_buckets"),
               .key = setup.attrs.Int("hash_key")} {
    const int sparse = static_cast<int>(setup.attrs.Int("N"));
    if (std::ssize(setup.attrs.Types("sparse_types")) != sparse) {
      setup.Fail(InvalidArgument("each sparse column needs values"));
      return;
    }
    for (int i = 0; i < sparse; ++i)
      inputs_.push_back({ColumnInputs::kSparse, sparse + i, i, 2 * sparse + i});
    for (int i = 3 * sparse; i + setting_inputs < std::ssize(setup.input_types);
         ++i)
      inputs_.push_back({ColumnInputs::kDense, i});
    CheckColumns(setup, 1,
                 setting_inputs > 1 || setup.attrs.Bool("hashed_output"));
  }

 private:
  absl::StatusOr<Crossing> ReadCrossing(
      const KernelContext& context) const override {
    if (setting_inputs_ == 0) return fixed_;
    const int first = context.num_inputs() - setting_inputs_;
    const Tensor& setting = context.input(first);
    if (setting_inputs_ == 1) {
      TROUPE_RETURN_IF_ERROR(ExpectRank(setting, 0, "sep"));
      return Crossing{.separator = setting.scalar<std::string>()};
    }
    const Tensor& is_strong = context.input(first + 1);
    const Tensor& salt = context.input(first + 2);
    TROUPE_RETURN_IF_ERROR(ExpectRank(setting, 0, "num_buckets"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(is_strong, 0, "strong_hash"));
    if (salt.size() != 2) return ExpectShape(salt, {2}, "salt");
    return Crossing{
        .buckets = setting.scalar<int64_t>(),
        .salt = is_strong.scalar<bool>() ? salt.data<int64_t>() : nullptr};
  }

  const int setting_inputs_;
  const Crossing fixed_;
};

// The attribute `input_order` has a letter for the kind of each column.
class RaggedCrossKernel final : public CrossKernel {
 public:
  explicit RaggedCrossKernel(KernelSetup& setup)
      : fixed_{.buckets = setup.attrs.Int("num_buckets"),
               .key = setup.attrs.Int("hash_key")} {
    const auto count = [&](const char* types) {
      return static_cast<int>(setup.attrs.Types(types).size());
    };
    const int ragged = count("ragged_values_types");
    const int sparse = count("sparse_values_types");
    const int dense = count("dense_types");
    const std::string order = setup.attrs.String("input_order");
    if (count("ragged_splits_types") != ragged ||
        setup.attrs.Int("Nsparse") != sparse ||
        std::ranges::count(order, ColumnInputs::kRagged) != ragged ||
        std::ranges::count(order, ColumnInputs::kSparse) != sparse ||
        std::ranges::count(order, ColumnInputs::kDense) != dense ||
        std::ssize(order) != ragged + sparse + dense) {
      setup.Fail(InvalidArgument("input_order '", order,
                                 "' does not suit the columns"));
      return;
    }
    int next_ragged = 0;
    int next_sparse = 2 * ragged;
    int next_dense = 2 * ragged + 3 * sparse;
    for (char kind : order) {
      if (kind == ColumnInputs::kRagged) {
        const int at = next_ragged++;
        inputs_.push_back({ColumnInputs::kRagged, at, ragged + at});
      } else if (kind == ColumnInputs::kSparse) {
        const int at = next_sparse++;
        inputs_.push_back(
            {ColumnInputs::kSparse, sparse + at, at, 2 * sparse + at});
      } else {
        inputs_.push_back({ColumnInputs::kDense, next_dense++});
      }
    }
    CheckColumns(setup, 0, setup.attrs.Bool("hashed_output"));
    if (const DType splits = setup.output_types[1];
        splits != DType::kInt32 && splits != DType::kInt64)
      setup.Fail(UnsupportedType(splits));
  }

 private:
  absl::StatusOr<Crossing> ReadCrossing(
      const KernelContext& /*context*/) const override {
    return fixed_;
  }

  const Crossing fixed_;
};

}  // namespace

void AddCrossKernels(KernelRegistry& kernels) {
  kernels.Add("RaggedCross", KernelOf<RaggedCrossKernel>());
  kernels.Add("SparseCross", KernelOf<SparseCrossKernel>(0));
  kernels.Add("SparseCrossHashed", KernelOf<SparseCrossKernel>(3));
  kernels.Add("SparseCrossV2", KernelOf<SparseCrossKernel>(1));
}

}  // namespace troupe
