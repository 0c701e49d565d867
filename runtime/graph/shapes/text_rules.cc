// Ops that parse records and cut strings, and the sparse and ragged tensors
// that come of them. Mostly only the number of rows is known.
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

int64_t FirstDimOf(const PartialShape& shape) {
  return shape.rank() > 0 ? shape.dims()[0] : kUnknown;
}

// The rows that a vector of row splits describes.
int64_t RowsOfSplits(const PartialShape& splits) {
  return FirstDimOf(splits) > 0 ? FirstDimOf(splits) - 1 : kUnknown;
}

// The outputs of a sparse matrix, which are `stride` apart.
void SetSparseMatrix(ShapeContext& context, int first, int stride,
                     int64_t rows) {
  context.SetDims(first, {kUnknown, 2});
  context.SetDims(first + stride, {kUnknown});
  context.SetDims(
      first + 2 * stride, {2},
      {rows >= 0 ? std::optional(rows) : std::nullopt, std::nullopt});
}

void ParsedExamples(ShapeContext& context) {
  const Attributes& attrs = context.attrs();
  const std::vector<PartialShape>& shapes = attrs.Shapes("dense_shapes");
  const auto sparse = static_cast<int>(attrs.Types("sparse_types").size());
  const auto dense = static_cast<int>(shapes.size());
  const auto ragged =
      static_cast<int>(attrs.Types("ragged_value_types").size());
  if (context.Input(0).rank() != 1 ||
      context.num_outputs() != 3 * sparse + dense + 2 * ragged)
    return;
  const int64_t rows = FirstDimOf(context.Input(0));
  for (int i = 0; i < sparse; ++i) SetSparseMatrix(context, i, sparse, rows);
  for (int i = 0; i < dense; ++i) {
    if (shapes[i].has_rank())
      context.SetDims(3 * sparse + i, JoinDims({rows}, shapes[i].dims()));
  }
  for (int i = 0; i < ragged; ++i) {
    context.SetDims(3 * sparse + dense + i, {kUnknown});
    context.SetDims(3 * sparse + dense + ragged + i, {AddDims(rows, 1)});
  }
}

void OneForEachString(ShapeContext& context) {
  for (int output = 0; output < context.num_outputs(); ++output)
    context.Set(output, context.Input(0));
}

void Substrings(ShapeContext& context) {
  if (context.Input(1).rank() == 0) OneForEachString(context);
}

void SplitStrings(ShapeContext& context) {
  SetSparseMatrix(context, 0, 1, FirstDimOf(context.Input(0)));
}

void CrossedFeatures(ShapeContext& context) {
  const auto sparse = static_cast<int>(context.attrs().Int("N"));
  SetSparseMatrix(
      context, 0, 1,
      FirstDimOf(sparse > 0 ? context.AsShape(2 * sparse) : context.Input(0)));
}

void NGrams(ShapeContext& context) {
  context.SetDims(0, {kUnknown});
  context.Set(1, context.Input(1));
}

// Input 0 has the sizes that are given, and the inputs from 3 on the
// partitions.
void PaddedRagged(ShapeContext& context) {
  const std::vector<std::string>& kinds =
      context.attrs().Strings("row_partition_types");
  if (kinds.empty() || context.Input(1).rank() < 1) return;
  const bool has_count = kinds[0] == "FIRST_DIM_SIZE";
  const int64_t rank = std::ssize(kinds) - has_count + context.Input(1).rank();
  const std::optional<PartialElements> given = context.Elements(0);
  const bool lists_sizes = context.Input(0).rank() == 1;
  if (!given || given->empty() || !given->front() ||
      (lists_sizes && std::ssize(*given) != rank))
    return;
  Shape dims = lists_sizes ? context.AsShape(0).dims() : Shape(rank, kUnknown);
  if (dims[0] < 0 && has_count) dims[0] = context.AsDim(3);
  if (dims[0] < 0 && kinds[0] == "ROW_SPLITS")
    dims[0] = RowsOfSplits(context.Input(3));
  context.SetDims(0, std::move(dims));
}

// Each output has the shape of the messages, and one more axis.
void DecodedFields(ShapeContext& context) {
  if (!context.Input(0).has_rank()) return;
  for (int output = 0; output < context.num_outputs(); ++output) {
    context.SetDims(
        output, JoinDims(context.Input(0).dims(),
                         {output == 0 ? context.num_outputs() - 1 : kUnknown}));
  }
}

void Fingerprints(ShapeContext& context) {
  context.SetDims(0, {FirstDimOf(context.Input(0)), 8});
}

void DenseCounts(ShapeContext& context) {
  if (context.Input(0).rank() == 1) context.SetDims(0, {context.AsDim(1)});
  if (context.Input(0).rank() == 2)
    context.SetDims(0, {FirstDimOf(context.Input(0)), context.AsDim(1)});
}

void RaggedCounts(ShapeContext& context) {
  context.SetDims(0, {RowsOfSplits(context.Input(0)), context.AsDim(2)});
}

}  // namespace

void AddTextRules(ShapeRules& rules) {
  rules.Add("ParseExample ParseExampleV2", ParsedExamples);
  rules.Add("DecodeCSV RegexReplace UnicodeTranscode", OneForEachString);
  rules.Add("Substr", Substrings);
  rules.Add("StringSplit StringSplitV2", SplitStrings);
  rules.Add("DecodeProtoV2", DecodedFields);
  rules.Add("Fingerprint", Fingerprints);
  rules.Add("SerializeTensor", ScalarShape);
  rules.Add(
      "SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul "
      "SparseSoftmax",
      ShapeOfInput<1>);
  rules.Add("SparseCross SparseCrossHashed SparseCrossV2", CrossedFeatures);
  rules.Add("StringNGrams", NGrams);
  rules.Add("RaggedTensorToTensor", PaddedRagged);
  rules.Add("DenseBincount", DenseCounts);
  rules.Add("RaggedBincount", RaggedCounts);
}

}  // namespace troupe
